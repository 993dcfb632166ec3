"""Split a label map into masks, and recognise one that was interpolated."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..volume import Array, Box, Grid, Volume, compute_bounding_box

MAX_LABELS = 255

_INTEGER_TOLERANCE = 0.02  # integers that were stored with a scale factor read as 1.00002
_MIN_INTERPOLATED_PEAK = 10  # integer labels below this are never taken as fractions
_MIN_RAMP_FRACTION = 0.8
_MIN_PLATEAU_FRACTION = 0.1


def extract_labels(label_map: Volume, image_grid: Grid | None, name: object) -> dict[float, Volume]:
    """Split a label map into one mask for each positive value.

    A binary mask that was resampled with linear interpolation is thresholded at half its peak, and
    has the label 1.

    Parameters
    ----------
    label_map : Volume
    image_grid : Grid or None
        The grid on which an interpolated mask is thresholded. Thresholding it before it is
        resampled would bias its size.
    name : object
        What error messages call it.

    Returns
    -------
    dict of float to Volume
        Each label's mask, cropped to its bounding box and a margin. Empty if no value is positive.

    Raises
    ------
    InputError
        If `label_map` is an image, or an interpolated map of several labels.
    """
    array = label_map.array
    if not (foreground := array > 0).any():
        return {}
    box = compute_bounding_box(foreground, 1)
    values, grid = np.where(foreground[box], array[box], 0), label_map.grid.crop(box)
    peak = float(values.max())
    if np.count_nonzero(values) == np.count_nonzero(values == values.max()):
        is_integer = abs(peak - round(peak)) <= _INTEGER_TOLERANCE < peak
        return {round(peak) if is_integer else peak: Volume(values > 0, grid)}

    rounded = np.rint(values) if values.dtype.kind == "f" else values
    is_integer = bool(rounded.any()) and np.abs(values - rounded).max() <= _INTEGER_TOLERANCE
    labels = np.unique(rounded[rounded > 0])
    if (not is_integer or peak >= _MIN_INTERPOLATED_PEAK) and _is_edge_ramp(values):
        if _has_single_plateau(values):
            fractions = Volume(values / np.float32(peak), grid).resample_to(image_grid or grid)
            return {1: Volume(fractions.array >= 0.5, fractions.grid)}
    elif is_integer and len(labels) <= MAX_LABELS:
        indices = np.searchsorted(labels, rounded, side="right")
        return {
            float(label): _crop_label(indices, index, box, grid)
            for index, (label, box) in enumerate(
                zip(labels, ndimage.find_objects(indices), strict=True), 1
            )
        }
    raise InputError(
        f"{name} has {len(np.unique(values))} different values: it is an image or an interpolated "
        "label map, not a mask. Resample label maps with nearest-neighbour interpolation."
    )


def _crop_label(indices: Array, index: int, box: Box, grid: Grid) -> Volume:
    padded = tuple(
        slice(max(s.start - 1, 0), min(s.stop + 1, n)) for s, n in zip(box, grid.shape, strict=True)
    )
    return Volume(indices[padded] == index, grid.crop(padded))


def _is_edge_ramp(values: Array) -> bool:
    """Return whether the intermediate values lie between a lower and a higher neighbour.

    That holds on an interpolated edge, but not inside the regions of a label map.
    """
    is_intermediate = (values > 0) & (values < 0.98 * values.max())
    values = values.astype(np.float32)
    has_higher = ndimage.maximum_filter(values, 3) > values
    has_lower = ndimage.minimum_filter(values, 3, mode="constant") < values
    is_ramp = (has_higher & has_lower)[is_intermediate]
    return not is_ramp.size or bool(is_ramp.mean() >= _MIN_RAMP_FRACTION)


def _has_single_plateau(values: Array) -> bool:
    """Return whether every region rises to the same level, and stays near it."""
    peak = values.max()
    regions, count = ndimage.label(values > 0.25 * peak, np.ones((3, 3, 3)))
    high_regions = np.unique(regions[values > 0.6 * peak])
    sizes = np.bincount(regions.ravel(), minlength=count + 1)
    has_low_region = sizes[high_regions].sum() < 0.98 * sizes[1:].sum()
    plateau_fraction = np.count_nonzero(values >= 0.9 * peak) / np.count_nonzero(values >= peak / 2)
    return not has_low_region and bool(plateau_fraction >= _MIN_PLATEAU_FRACTION)
