"""Frame stacks: the frames of a series that have one contrast and lie in parallel planes."""

from __future__ import annotations

import datetime
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...volume import Array
from ..limits import MAX_VOXELS, validate_voxel_count
from .classification import (
    FrameKind,
    classify_frame,
    format_series_name,
    get_b_value,
    get_echo_time_ms,
    get_image_types,
    get_single_volume_b_value,
    is_calculated,
    is_unusable,
)
from .geometry import POSITION_TOLERANCE_MM, compute_normal, get_plane
from .header import DicomHeader, create_corrupt_file_error, translate_read_errors

MIN_DIRECTIONS = 6
MIN_HIGH_B = 600

_MAX_LOW_B = 200
_TYPICAL_ECHO_TIME_MS = 100
_GEOMETRY_TOLERANCE_MM = 1.0
_DATE_TIME = re.compile(r"(\d{8})?(\d\d)(\d\d)(\d\d(?:\.\d*)?)(?![\d.])")


@dataclass(frozen=True, eq=False)
class FrameStack:
    """Frames that can be assembled into one or more volumes."""

    kind: FrameKind
    frames: tuple[DicomHeader, ...]
    series_uid: str = ""  # shared by the stacks of one series
    is_multi_echo: bool = False  # the series has the same slices at other echo times
    error: str | None = None  # why a file of the series could not be read
    parts: tuple[FrameStack, ...] = ()  # the stacks that it was merged from

    @property
    def first_frame(self) -> DicomHeader:
        return self.frames[0]

    @cached_property
    def name(self) -> str:
        """The redacted name of its series, or of each series that it was merged from."""
        by_number = {frame.get_number("SeriesNumber"): frame for frame in reversed(self.frames)}
        return " + ".join(map(format_series_name, reversed(by_number.values())))

    @property
    def series_number(self) -> int | None:
        return self.first_frame.get_integer("SeriesNumber")

    @property
    def frame_of_reference(self) -> str:
        return self.first_frame.get_text("FrameOfReferenceUID")

    @property
    def is_tiled(self) -> bool:
        """Whether each file is a mosaic of a volume, as Siemens and United Imaging can write."""
        tile_count = self.first_frame.get_number("UIHTileCount") or 0
        return "MOSAIC" in get_image_types(self.first_frame) or tile_count > 1

    @property
    def is_original(self) -> bool:
        return "ORIGINAL" in get_image_types(self.first_frame)

    @cached_property
    def start_time_s(self) -> float | None:
        """The earliest acquisition time of its frames; see `get_acquisition_time_s`."""
        times_s = [get_acquisition_time_s(frame) for frame in self.frames]
        return min((time_s for time_s in times_s if time_s is not None), default=None)

    @cached_property
    def acquisition_order(self) -> tuple[float, float, int]:
        """A key that sorts stacks chronologically."""
        stored_s = _parse_time_s(self.first_frame, "SeriesDate", "SeriesTime") or 0
        return self.start_time_s or stored_s, stored_s, self.series_number or 0

    @cached_property
    def depths_mm(self) -> Array:
        """Each frame's position along the slice normal."""
        corners = [frame.get_values("ImagePositionPatient") for frame in self.frames]
        return np.array(corners, float) @ compute_normal(self.first_frame)

    @cached_property
    def b_values(self) -> list[float | None]:
        """Each frame's b-value."""
        stated = [get_b_value(frame) for frame in self.frames]
        if len(set(stated)) > 1:
            return [value or 0 for value in stated]  # GE omits the tag where b is 0
        if self.kind == "weighted" and len(self._volume_frame_indices) == 1:
            return [get_single_volume_b_value(self.first_frame)] * len(stated)
        return stated

    @cached_property
    def volume_b_values(self) -> list[float | None]:
        """Each volume's b-value, including repeats."""
        return [self.b_values[index] for index in self._volume_frame_indices]

    @property
    def volume_count(self) -> int:
        return len(self._volume_frame_indices)

    @cached_property
    def shells(self) -> list[float]:
        """The distinct b-values, ascending."""
        return sorted({value for value in self.b_values if value is not None})

    @property
    def may_be_dti(self) -> bool:
        """Whether a b-value repeats often enough. Directions vary it by a few percent."""
        counts = Counter(round(b / 100) for b in self.volume_b_values if b and b >= 150)
        return max(counts.values(), default=0) >= MIN_DIRECTIONS

    def has_same_geometry(self, other: FrameStack) -> bool:
        """Return whether both stacks have the same orientation and centre, at any resolution."""
        cosine = abs(compute_normal(self.first_frame) @ compute_normal(other.first_frame))
        offsets_mm = np.abs(self._centre_lps_mm - other._centre_lps_mm)
        pixel_mm = max(max(s.first_frame.get_values("PixelSpacing")) for s in (self, other))
        return bool(cosine > 0.9999 and offsets_mm.max() <= max(_GEOMETRY_TOLERANCE_MM, pixel_mm))

    @cached_property
    def _centre_lps_mm(self) -> Array:
        first, ends = self.first_frame, (self.depths_mm.argmin(), self.depths_mm.argmax())
        corners = np.array([self.frames[i].get_values("ImagePositionPatient") for i in ends], float)
        row_and_column_axes = np.reshape(first.get_values("ImageOrientationPatient"), (2, 3))[::-1]
        half_field_mm = np.multiply(first.shape, first.get_values("PixelSpacing")) / 2
        return corners.mean(axis=0) + half_field_mm @ row_and_column_axes

    @cached_property
    def _volume_frame_indices(self) -> list[int]:
        """The index of one frame of each volume: those of the slice with the median count."""
        if self.is_tiled:
            indices = np.arange(len(self.frames))
        else:
            order = np.argsort(self.depths_mm, kind="stable")
            starts = np.flatnonzero(np.diff(self.depths_mm[order]) > POSITION_TOLERANCE_MM) + 1
            slices = sorted(np.split(order, starts), key=len)
            indices = np.sort(slices[(len(slices) - 1) // 2])
        return list({self.frames[index].instance_key: int(index) for index in indices}.values())


def get_acquisition_time_s(frame: DicomHeader) -> float | None:
    """Return a frame's acquisition time in seconds from an arbitrary origin, or None."""
    return (
        _parse_time_s(frame, "FrameAcquisitionDateTime")
        or _parse_time_s(frame, "AcquisitionDate", "AcquisitionTime")
        or _parse_time_s(frame, "AcquisitionDateTime")
    )


def get_frames(header: DicomHeader) -> list[DicomHeader]:
    """Return the frames of an image file. Raises InputError if it is too large or incomplete."""
    shape = (header.frame_count, *header.shape)
    if math.prod(shape) > MAX_VOXELS:  # formatting the name is slow
        validate_voxel_count(shape, f"DICOM {format_series_name(header)}")
    with translate_read_errors(header.path):
        frames = header.split_frames()
    if len(frames) != header.frame_count:
        raise create_corrupt_file_error(header.path)
    return frames


def split_series(
    frames: Sequence[DicomHeader], series_uid: str, error: str | None
) -> list[FrameStack]:
    """Split a series' frames into one stack for each plane, matrix, echo time and contrast.

    Parameters
    ----------
    frames : sequence of DicomHeader
        Those without a valid geometry are ignored.
    series_uid : str
    error : str or None
        Why a file of the series is unreadable. Each stack gets it.
    """
    frames_by_plane: dict[tuple[tuple[float, ...], tuple[int, int]], list[DicomHeader]] = {}
    for frame in frames:
        if (plane := get_plane(frame)) is None:
            continue
        key = (plane, frame.shape)
        if key not in frames_by_plane:
            similar = (k for k in frames_by_plane if np.allclose(k[0], plane, atol=1e-3))
            key = (next(similar, key)[0], frame.shape)
        frames_by_plane.setdefault(key, []).append(frame)

    stacks = []
    for parallel_frames in frames_by_plane.values():
        # A localiser that shares the series must not affect the other frames' classification.
        usable = [frame for frame in parallel_frames if not is_unusable(frame)]
        has_several_b_values = len({get_b_value(frame) or 0 for frame in usable}) > 1
        is_multi_echo = len({round(get_echo_time_ms(frame) or 0) for frame in usable}) > 1
        groups: dict[tuple[FrameKind, float | None], list[DicomHeader]] = defaultdict(list)
        for frame in parallel_frames:
            kind = classify_frame(frame, has_several_b_values)
            groups[kind, get_echo_time_ms(frame) if kind == "t2" else None].append(frame)
        stacks += [
            FrameStack(kind, tuple(group), series_uid, is_multi_echo, error)
            for (kind, _), group in groups.items()
        ]
    return sorted(
        stacks, key=lambda s: abs((get_echo_time_ms(s.first_frame) or 0) - _TYPICAL_ECHO_TIME_MS)
    )


def merge_split_b_values(stacks: Sequence[FrameStack]) -> list[FrameStack]:
    """Return one multi-b stack for each acquisition that was stored as a series per b-value.

    The parts must have the same geometry, matrix and echo time, since otherwise their signal ratio
    does not measure diffusion. A b-value that repeats starts the next acquisition.
    """
    groups: list[list[FrameStack]] = []
    for stack in sorted(filter(_is_partial_dwi, stacks), key=lambda s: s.acquisition_order):
        group = next((g for g in reversed(groups) if _has_same_protocol(g[0], stack)), None)
        if group is None or any(set(part.shells) & set(stack.shells) for part in group):
            groups.append([stack])
        else:
            group.append(stack)
    return [
        replace(
            group[0],
            frames=tuple(frame for part in group for frame in part.frames),
            series_uid="+".join(part.series_uid for part in group),
            error=next((part.error for part in group if part.error), None),
            parts=tuple(group),
        )
        for group in groups
        if len(group) > 1 and min(part.shells[0] for part in group) < MIN_HIGH_B
    ]


def _is_partial_dwi(stack: FrameStack) -> bool:
    if stack.kind != "weighted" or stack.is_tiled or is_calculated(stack.first_frame):
        return False
    return bool(stack.shells) and (stack.shells[0] > _MAX_LOW_B or stack.shells[-1] < MIN_HIGH_B)


def _has_same_protocol(first: FrameStack, second: FrameStack) -> bool:
    protocols = {
        (stack.first_frame.shape, round(get_echo_time_ms(stack.first_frame) or 0))
        for stack in (first, second)
    }
    return len(protocols) == 1 and first.has_same_geometry(second)


def _parse_time_s(frame: DicomHeader, *keywords: str) -> float | None:
    """Parse a DT attribute, or a DA and a TM attribute. The study's date is the default."""
    *date, time = (frame.get_text(keyword).replace(":", "") for keyword in keywords)
    if not (match := _DATE_TIME.match(time)):
        return None
    try:
        day = datetime.date.fromisoformat(match[1] or "".join(date) or frame.get_text("StudyDate"))
    except ValueError:
        day = datetime.date.min
    return ((day.toordinal() * 24 + int(match[2])) * 60 + int(match[3])) * 60 + float(match[4])
