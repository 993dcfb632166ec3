"""Assemble a frame stack into volumes, and verify that no slice is missing or duplicated."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from ...common.errors import InputError
from ...study import DiffusionSeries
from ...volume import Array
from ..limits import validate_voxel_count
from .geometry import SliceGeometry
from .header import DicomHeader
from .pixels import read_pixels
from .stack import FrameStack, get_acquisition_time_s

_Image = tuple[DicomHeader, Array]

_PHILIPS_RESCALE_CREATOR = "PHILIPS MR IMAGING DD 005"


def assemble_volumes(
    stack: FrameStack, name: str, *, is_dynamic: bool = False
) -> tuple[DiffusionSeries, list[list[DicomHeader]]]:
    """Read the pixels of a stack, in the scanner's units.

    Parameters
    ----------
    stack : FrameStack
    name : str
        What error messages call it.
    is_dynamic : bool
        Whether each slice has several time points.

    Returns
    -------
    series : DiffusionSeries
        The volumes by ascending b-value, which is 0 unless they are diffusion-weighted, then by
        storage order, or by time if `is_dynamic`.
    frames : list of list of DicomHeader
        The frame of each volume and slice.

    Raises
    ------
    InputError
        If a file is unreadable, or a slice is missing, duplicated or displaced.
    """
    geometry = SliceGeometry.from_frames(stack.frames, name)
    spacing_mm = _compute_slice_spacing_mm(geometry, name)
    grid = geometry.build_grid(spacing_mm)
    validate_voxel_count((stack.volume_count, *grid.shape), name)
    is_weighted = stack.kind == "weighted"
    b_values = [b or 0 for b in stack.b_values] if is_weighted else [0] * len(stack.frames)
    has_repeats = is_dynamic or (is_weighted and stack.volume_count > len(stack.shells))

    images: dict[tuple[float, int], list[_Image]] = defaultdict(list)
    slice_indices = geometry.get_slice_indices(spacing_mm)
    for image, b, index in zip(_read_rescaled_frames(stack), b_values, slice_indices, strict=True):
        if not any(_is_duplicate(image, other, has_repeats) for other in images[b, index]):
            images[b, index].append(image)

    volumes: list[tuple[_Image, ...]] = []
    volume_b_values: list[float] = []
    sort_key = _get_temporal_order if is_dynamic else _get_storage_order
    for b in sorted(set(b_values)):
        slices = [sorted(images[b, index], key=sort_key) for index in range(grid.shape[0])]
        counts = list(map(len, slices))
        _validate_image_counts(counts, b if is_weighted else None, is_weighted or is_dynamic, name)
        # Repeats of a b-value are averages or directions, stored in the same order on each slice.
        volumes += zip(*slices, strict=True)
        volume_b_values += [b] * counts[0]
    array = np.array([[pixels for _, pixels in volume] for volume in volumes], np.float32)
    frames = [[frame for frame, _ in volume] for volume in volumes]
    return DiffusionSeries(array, grid, np.array(volume_b_values, float)), frames


def _compute_slice_spacing_mm(geometry: SliceGeometry, name: str) -> float:
    depths_mm, frame = geometry.distinct_depths_mm, geometry.first_frame
    if len(depths_mm) == 1:
        return geometry.nominal_spacing_mm or 1.0
    gaps_mm = np.diff(depths_mm)
    typical_mm = float(np.sort(gaps_mm)[(len(gaps_mm) - 1) // 2])
    nominal_mm = max(geometry.nominal_spacing_mm or 0, frame.get_number("SliceThickness") or 0)
    if frame.get_number("SpacingBetweenSlices") and typical_mm > 1.9 * nominal_mm > 0:
        typical_mm = nominal_mm  # most slices are missing, so the median gap spans missing ones
    widest = int(gaps_mm.argmax())
    if gaps_mm[widest] > 1.5 * typical_mm:
        raise InputError(
            f"{name} is missing a slice: there is a gap of {gaps_mm[widest]:.1f} mm after "
            f"slice {widest + 1} of {len(depths_mm)}, where slices are {typical_mm:.1f} mm apart."
        )
    if not geometry.matches_spacing(float(gaps_mm.mean())):
        raise InputError(
            f"{name} has unevenly spaced slices, from {gaps_mm.min():.1f} to "
            f"{gaps_mm.max():.1f} mm apart."
        )
    return float(gaps_mm.mean())


def _read_rescaled_frames(stack: FrameStack) -> Iterator[_Image]:
    """Yield each frame with its pixels in the scanner's units."""
    slopes, intercepts = np.transpose([_get_rescale(frame) for frame in stack.frames])
    # Philips' displayed values are comparable between frames only if this gain is constant.
    gains = slopes * [frame.get_number("PhilipsScaleSlope") or np.nan for frame in stack.frames]
    if (gains > 0).all() and stack.kind != "adc":
        corrections = (gains[0] / gains).round(4)
        slopes, intercepts = slopes * corrections, intercepts * corrections
    rescales = zip(slopes.astype(np.float32), intercepts.astype(np.float32), strict=True)
    for _, file_frames in groupby(stack.frames, key=lambda frame: frame.path):
        frames = list(file_frames)
        stored = read_pixels(frames[0])
        for frame, (slope, intercept) in zip(frames, rescales, strict=False):
            pixels = _apply_lookup_table(stored[frame.frame_index], frame)
            if (slope, intercept) != (1, 0):
                pixels = pixels.astype(np.float32) * slope + intercept
            yield frame, pixels


def _get_rescale(frame: DicomHeader) -> tuple[float, float]:
    """Return the slope and intercept from stored to real values."""
    for mapping in [*frame.get_items("RealWorldValueMappingSequence"), frame]:
        if slope := mapping.get_number("RealWorldValueSlope"):
            return slope, mapping.get_number("RealWorldValueIntercept") or 0.0
        if mapping.has_attribute("RealWorldValueLUTData"):
            return 1.0, 0.0
    public = frame.get_number("RescaleSlope") or 1.0, frame.get_number("RescaleIntercept") or 0.0
    if public != (1, 0):
        return public
    # Some Philips exports keep the rescale in (2005,140A) and (2005,1409) only.
    slope, intercept = (
        frame.get_private_number(0x2005, _PHILIPS_RESCALE_CREATOR, offset, default_block=0x14)
        for offset in (0x0A, 0x09)
    )
    return (slope, intercept or 0.0) if slope and slope > 0 else public


def _apply_lookup_table(stored: Array, frame: DicomHeader) -> Array:
    """Apply a real-world value mapping that is a table instead of a slope."""
    mapping = next(iter(frame.get_items("RealWorldValueMappingSequence")), frame)
    if not (table := mapping.get_values("RealWorldValueLUTData")):
        return stored
    indices = stored.astype(int) - (mapping.get_integer("RealWorldValueFirstValueMapped") or 0)
    return np.take(np.array(table, np.float32), indices, mode="clip")


def _is_duplicate(image: _Image, other: _Image, has_repeats: bool) -> bool:
    """Repeats outside the body have equal pixels too, so their instance numbers are compared."""
    if has_repeats and _get_temporal_order(image) != _get_temporal_order(other):
        return False
    return np.array_equal(image[1], other[1])


def _get_storage_order(image: _Image) -> tuple[float, ...]:
    return image[0].get_number("InstanceNumber") or 0, image[0].frame_index


def _get_temporal_order(image: _Image) -> tuple[float, ...]:
    keywords = ("TemporalPositionIndex", "TemporalPositionIdentifier", "TriggerTime")
    numbers = [image[0].get_number(keyword) or 0 for keyword in (*keywords, "SeriesNumber")]
    return get_acquisition_time_s(image[0]) or 0, *numbers, *_get_storage_order(image)


def _validate_image_counts(
    counts: list[int], b_value: float | None, may_repeat: bool, name: str
) -> None:
    """Raise InputError unless each slice has the same image count, which is 1 without repeats."""
    expected = Counter(filter(None, counts)).most_common(1)[0][0] if may_repeat else 1
    for number, count in enumerate(counts, 1):
        location = f"slice {number} of {len(counts)}"
        location += "" if b_value is None else f" at b = {b_value:g}"
        if count < expected:
            raise InputError(f"{name} is missing an image: there is a gap at {location}.")
        if count > expected:
            raise InputError(
                f"{name} has a duplicated slice: {count} different images of {location}."
            )
