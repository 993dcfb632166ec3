"""List and select the segments of label maps, Slicer segmentations, DICOM SEG and RTSTRUCT."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..common.segment_roles import SEGMENT_LIST_PREFIX, get_segment_role
from ..volume import Array, Grid, Volume
from . import dicom
from .label_maps import extract_labels
from .selectors import parse_index
from .volumes import is_volume_file, read_volume_stack

_MAX_LISTED_SEGMENTS = 30


@dataclass(frozen=True)
class StoredSegment:
    """One segment or label of a file. `get_mask` decodes it, and may raise InputError."""

    name: str  # free text; empty in a plain label map
    label: float  # 0 for the only, empty segment of an empty label map
    get_mask: Callable[[], Volume]
    stored_grid: Grid | None = None  # of a label map, whose masks are cropped

    def __str__(self) -> str:
        return '"{}"'.format(self.name.replace('"', "'")) if self.name else f"{self.label:g}"


def list_segments(
    path: Path, t2_files: Sequence[Path] = (), image_grid: Grid | None = None
) -> list[StoredSegment]:
    """List the segments of a file.

    Parameters
    ----------
    path : Path
        A label map, a `.seg.nrrd`, a DICOM SEG or an RTSTRUCT.
    t2_files : sequence of Path
        The DICOM T2, whose patient and frame of reference a SEG or RTSTRUCT must have.
    image_grid : Grid, optional
        The grid on which contours are rasterised, and an interpolated mask is thresholded.

    Returns
    -------
    list of StoredSegment
        An empty label map has one empty segment.

    Raises
    ------
    InputError
        If the file is unreadable, is not a segmentation, or belongs to another study.
    """
    if path.is_file() and not is_volume_file(path):
        return [StoredSegment(*s) for s in dicom.read_segments(path, tuple(t2_files), image_grid)]
    layers, grid, metadata = read_volume_stack(path)
    if named := _list_named_segments(layers, grid, metadata, path):
        return named
    if len(layers) > 1:
        raise InputError(f"{path} contains {len(layers)} volumes, so it is not a label map.")
    return list_label_segments(Volume(layers[0], grid), image_grid, path)


def list_label_segments(
    label_map: Volume, image_grid: Grid | None, name: object
) -> list[StoredSegment]:
    """Return one segment for each label of `label_map`; see `extract_labels`."""
    masks = extract_labels(label_map, image_grid, name)
    masks = masks or {0: Volume(np.zeros(label_map.grid.shape, bool), label_map.grid)}
    return [
        StoredSegment("", label, partial(replace, mask), label_map.grid)
        for label, mask in masks.items()
    ]


def select_segments(
    segments: Sequence[StoredSegment], selector: str, role: str, name: object
) -> list[StoredSegment]:
    """Select segments by name or label.

    Parameters
    ----------
    segments : sequence of StoredSegment
    selector : str
        A name, a label, several of these separated by commas, or `all`. If it is empty, the
        segments whose names denote `role` are selected.
    role : str
        The input that they are for.
    name : object
        What error messages call the file.

    Returns
    -------
    list of StoredSegment

    Raises
    ------
    InputError
        If the selection is empty or ambiguous. The message lists the segments.
    """
    if not selector or [segment.label for segment in segments] == [0]:
        matches = [segment for segment in segments if get_segment_role(segment.name) == role]
        if len(matches) == 1 or (matches and role == "lesion"):
            return matches
        if len(segments) == 1 and get_segment_role(segments[0].name) is None:
            return list(segments)
        raise InputError(
            f"In {name} it is not clear which is the {role}: select it with FILE:NAME or "
            f"FILE:LABEL. {_format_segment_list(segments)}"
        )
    if selector.lower() == "all" and not _match_segments(segments, selector):
        return list(segments)
    selected = []
    for term in [selector] if _match_segments(segments, selector) else selector.split(","):
        matches = _match_segments(segments, term)
        if len(matches) != 1:
            count = "more than one segment" if matches else "no segment"
            raise InputError(f"{name} has {count} that matches. {_format_segment_list(segments)}")
        selected += matches
    return selected


def _match_segments(segments: Sequence[StoredSegment], term: str) -> list[StoredSegment]:
    """Match `term` by name; or else by label; or else by the role that it denotes."""
    text, index, role = term.strip().casefold(), parse_index(term), get_segment_role(term)
    return (
        [segment for segment in segments if segment.name.strip().casefold() == text != ""]
        or [
            segment
            for segment in segments
            if segment.label == index or f"{segment.label:g}" == text
        ]
        or [segment for segment in segments if role and get_segment_role(segment.name) == role]
    )


def _format_segment_list(segments: Sequence[StoredSegment]) -> str:
    listed = ", ".join(map(str, segments[:_MAX_LISTED_SEGMENTS]))
    return SEGMENT_LIST_PREFIX + listed + (", …" if len(segments) > _MAX_LISTED_SEGMENTS else ".")


def _list_named_segments(
    layers: Array, grid: Grid, metadata: Mapping[str, str], path: Path
) -> list[StoredSegment]:
    """List the segments in the header of a Slicer `.seg.nrrd`."""
    segments: list[StoredSegment] = []
    while (prefix := f"Segment{len(segments)}_") + "ID" in metadata:
        try:
            # Slicer before 4.11 gave each segment a layer of its own, and wrote neither field.
            layer = layers[int(metadata.get(prefix + "Layer", len(segments)))]
            label = int(metadata.get(prefix + "LabelValue", 1))
        except (ValueError, IndexError) as error:
            raise InputError(f"{path} has a damaged list of segments.") from error
        get_mask = partial(_extract_label, layer, label, grid)
        segments.append(StoredSegment(metadata.get(prefix + "Name", ""), label, get_mask, grid))
    return segments


def _extract_label(layer: Array, label: float, grid: Grid) -> Volume:
    return Volume(layer == label, grid)
