"""Read the inputs that annotate a study's images: masks, extreme points and the reading."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..common.reading import parse_reading, read_reading
from ..study import SEGMENT_INPUTS, InputSource, LesionPart, Study
from ..volume import Array, Volume
from .attributes import HeaderAttributes, apply_header_attributes
from .diffusion_series import read_number_table
from .limits import read_limited_bytes, validate_voxel_count, validate_voxel_size
from .segments import StoredSegment, list_label_segments, list_segments, select_segments
from .selectors import split_selector
from .ultrasound import RASTER_SUFFIXES, read_raster_image
from .volumes import convert_sitk_input, hash_arrays, hash_source, read_metadata

MAX_LESIONS = 100

_MAX_UNSELECTED_LESIONS_ML = 10


def read_segmentations(
    study: Study, names: Mapping[str, str] | None = None, **inputs: Any
) -> Study:
    """Replace a study's masks, `points` or `reading`, without validating their anatomy.

    Parameters
    ----------
    study : Study
    names, **inputs
        As for `prostate_cad.load_study`. None removes an input, and `lesion` may also be a sequence
        of `LesionPart`.

    Returns
    -------
    Study
        With the masks on the grid of its image.

    Raises
    ------
    InputError
        If an input is unreadable or ambiguous, or a mask is empty or lies outside the image.
    """
    provided = {name: value for name, value in inputs.items() if value is not None}
    paths = {name: str(value) for name, value in provided.items() if isinstance(value, str | Path)}
    cleared: dict[str, Any] = {"points_lps_mm" if n == "points" else n: None for n in inputs}
    study = replace(
        study,
        **cleared,
        is_gland_truncated=study.is_gland_truncated and "gland" not in inputs,
        lesion_parts=() if "lesion" in inputs else study.lesion_parts,
        automatic=tuple(name for name in study.automatic if name not in inputs),
        sources={name: source for name, source in study.sources.items() if name not in inputs}
        | {name: InputSource((names or {}).get(name) or paths.get(name, "")) for name in provided},
    )
    if "reading" in provided:
        study = _read_reading(study, provided["reading"])
    for name in SEGMENT_INPUTS:
        if name in provided:
            study = _read_mask(study, name, provided[name])
    if "points" in provided:
        source = provided["points"]
        points = read_points(Path(source)) if "points" in paths else np.asarray(source)
        study = replace(study, points_lps_mm=points)
        study = study.update_source("points", sha256=hash_arrays(points))
    return study


def read_points(path: Path) -> Array:
    """Read the gland's six extreme points.

    Parameters
    ----------
    path : Path
        Slicer markups (`.mrk.json`), or a text file of three columns.

    Returns
    -------
    (6, 3) ndarray
        In LPS millimetres.

    Raises
    ------
    InputError
        If the file is unreadable, or does not contain six points.
    """
    points = _read_markups(path) if path.suffix.lower() == ".json" else read_number_table(path)
    if points.shape != (6, 3) or not np.isfinite(points).all():
        raise InputError(f"{path} should contain six points, one on each extreme of the gland.")
    return points


def _read_markups(path: Path) -> Array:
    content = read_limited_bytes(path)
    try:
        positions = [
            np.multiply(
                point["position"], (-1, -1, 1) if markup.get("coordinateSystem") == "RAS" else 1
            )
            for markup in json.loads(content)["markups"]
            for point in markup["controlPoints"]
            if point.get("positionStatus", "defined") == "defined"
        ]
        return np.array(positions, float)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a Slicer markups file.") from error


def _read_reading(study: Study, source: Any) -> Study:
    is_file = isinstance(source, str | Path)
    reading = read_reading(Path(source)) if is_file else parse_reading(source)
    digest = hashlib.sha256(json.dumps(reading.to_json(), sort_keys=True).encode()).hexdigest()
    return replace(study, reading=reading).update_source("reading", sha256=digest)


def _read_mask(study: Study, input_name: str, source: Any) -> Study:
    name, grid = study.get_display_name(input_name), study.image.grid
    segments, digest = _read_selected_segments(study, input_name, source)
    study = apply_header_attributes(
        study, input_name, HeaderAttributes.from_itk(read_metadata(source))
    )
    if input_name == "lesion" and len(segments) > MAX_LESIONS:
        raise InputError(f"{name} has {len(segments)} lesions, over the limit of {MAX_LESIONS}.")
    parts = [
        LesionPart(round(segment.label), segment.name, mask.crop_to_foreground(margin_mm=1))
        for segment in segments
        if (mask := segment.get_mask()).array.any()
    ]
    for part in parts if study.t2 else ():
        validate_voxel_size(part.mask.grid, "segment", name)
    if not parts and input_name != "lesion":
        raise InputError(f"{name} is empty: it has no foreground voxel.")
    if len({part.label for part in parts}) < len(parts):
        parts = [replace(part, label=label) for label, part in enumerate(parts, 1)]
    if len(parts) > 1 and input_name != "lesion":  # resampling each part would leave a seam
        parts = [LesionPart(1, "", _merge_masks([part.mask for part in parts], name))]

    union, resampled_parts = np.zeros(grid.shape, bool), []
    for part in parts:
        mask = part.mask.resample_to(grid)
        if mask.array.any() and not _is_outside_field(part.mask, study.image):
            resampled_parts.append(replace(part, mask=mask))
            union |= mask.array
        else:
            note = f"Drawn lesion {part.label} covers no voxel of the image, and is left out."
            study = study.add_notes(note)
    if parts and not resampled_parts:
        image_name = study.get_display_name("t2" if study.t2 else "ultrasound")
        raise InputError(
            f"{name} lies outside {image_name}: is it from the same study, and has it kept its "
            "geometry?"
        )
    fields: dict[str, Any] = {input_name: Volume(union, grid)}
    if input_name == "lesion":
        fields["lesion_parts"] = tuple(resampled_parts)
    stored_grid = segments[0].stored_grid if parts else None
    return replace(study, **fields).update_source(
        input_name, sha256=digest, stored_grid=stored_grid
    )


def _read_selected_segments(
    study: Study, input_name: str, source: Any
) -> tuple[list[StoredSegment], str]:
    """Return the segments that an input selects, and its SHA-256."""
    name, grid, selector = study.get_display_name(input_name), study.image.grid, ""
    if isinstance(source, list | tuple):
        digest = hash_arrays(*(a for p in source for a in (p.mask.array, p.mask.grid.affine)))
        return [StoredSegment(p.name, p.label, partial(replace, p.mask)) for p in source], digest
    if not isinstance(source, str | Path):
        source = convert_sitk_input(input_name, source)
        segments = list_label_segments(source, grid, name)
    else:
        source, selector = split_selector(source)
        if study.ultrasound and source.suffix.lower() in RASTER_SUFFIXES and source.is_file():
            pixels = read_raster_image(source)
            if pixels.shape != grid.shape:
                raise InputError(
                    f"{name} is not the size of {study.get_display_name('ultrasound')}."
                )
            segments = list_label_segments(Volume(pixels > pixels.max() / 2, grid), grid, name)
        else:
            segments = list_segments(source, study.dicom.t2_files if study.dicom else (), grid)
    if input_name == "lesion" and not selector and not any(segment.name for segment in segments):
        # Each label is a lesion, unless one of them could be a gland or a zone.
        volume_ml = sum(segment.get_mask().volume_ml for segment in segments)
        is_small = study.t2 and volume_ml <= _MAX_UNSELECTED_LESIONS_ML
        selector = "all" if is_small or study.reading is not None else ""
    return select_segments(segments, selector, input_name, name), hash_source(source)


def _merge_masks(masks: Sequence[Volume], name: str) -> Volume:
    """Return the union of `masks`, on an extension of the grid of the first."""
    first = masks[0].grid
    corners = np.rint(first.to_index(np.concatenate([m.grid.get_corners_lps() for m in masks])))
    grid = first.crop(tuple(map(slice, corners.min(axis=0), corners.max(axis=0) + 1)))
    validate_voxel_count(grid.shape, name)
    union = np.zeros(grid.shape, bool)
    for mask in masks:
        union |= mask.resample_array(grid)
    return Volume(union, grid)


def _is_outside_field(mask: Volume, image: Volume) -> bool:
    """Return whether a mask's centroid is outside the image in plane; it may have fewer slices."""
    profiles = (np.count_nonzero(mask.array, axis) for axis in ((1, 2), (0, 2), (0, 1)))
    centroid = [np.average(np.arange(len(counts)), weights=counts) for counts in profiles]
    index = image.grid.to_index(mask.grid.to_lps(centroid))[1:]
    return bool((index < -0.5).any() or (index > np.array(image.grid.shape[1:]) - 0.5).any())
