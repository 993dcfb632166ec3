"""Region-level features: first-order, 3-D co-occurrence and run length (Ayyad 2022).

Only voxels inside the mask contribute. Definitions follow the IBSI.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..common.errors import InputError
from ..volume import compute_bounding_box
from .jit import compile_kernel
from .texture import glcm_formulas
from .texture.arguments import (
    Array,
    MaskedImage,
    ValueRange,
    validate_feature_names,
    validate_levels,
)
from .texture.windows import compute_count_log_count

_PERCENTILES = tuple(range(10, 101, 10))
_CDF_PERCENTS = tuple(range(5, 100, 10))  # of the value range; at its top the CDF is always 1
STATISTICS_NAMES = (
    *("mean", "median", "variance", "standard_deviation", "skewness", "kurtosis"),
    *("entropy", "uniformity", "voxel_count", "minimum", "range", "interquartile_range"),
    *("mean_absolute_deviation", "robust_mean_absolute_deviation"),
    *("coefficient_of_variation", "root_mean_square"),
    *(f"percentile_{percent}" for percent in _PERCENTILES),
    *(f"cdf_{percent}" for percent in _CDF_PERCENTS),
)
# The paper has both Σp², which is `energy` throughout this package, and its root.
GLCM_NAMES = ("contrast", "correlation", "energy", "root_energy", "dissimilarity", "homogeneity")
RUN_LENGTH_NAMES = (
    "short_run_emphasis",
    "long_run_emphasis",
    "low_grey_level_run_emphasis",
    "high_grey_level_run_emphasis",
    "short_run_low_grey_level_emphasis",
    "short_run_high_grey_level_emphasis",
    "long_run_low_grey_level_emphasis",
    "long_run_high_grey_level_emphasis",
    "grey_level_non_uniformity",
    "grey_level_non_uniformity_normalised",
    "run_length_non_uniformity",
    "run_length_non_uniformity_normalised",
    "run_percentage",
    "grey_level_variance",
    "run_length_variance",
    "run_entropy",
)
# (slice, row, column) steps, one of each opposite pair.
DIRECTIONS = tuple(step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0))


def statistics_features(
    image: ArrayLike, mask: ArrayLike, levels: int = 256, value_range: ValueRange | None = None
) -> dict[str, float]:
    """Compute 36 statistics of the intensities in a region.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
        The region is where `mask` is not zero. It must not be empty.
    levels : int
        The number of equal bins, from 2 to 256, for `entropy` and `uniformity`.
    value_range : (low, high), optional
        Range that the bins span; by default the whole image's range.

    Returns
    -------
    dict of float
        The features in STATISTICS_NAMES. Moments divide by n, and kurtosis is the excess.

    Examples
    --------
    >>> image = np.arange(8).reshape(2, 2, 2)
    >>> statistics_features(image, image > 2)["mean"]
    5.0
    """
    region = _validate_region(image, mask, value_range)
    sorted_values = np.sort(region.image[region.mask])
    histogram = np.bincount(region.quantise(sorted_values, validate_levels(levels)))
    values, count = sorted_values.astype(np.float64), sorted_values.size
    mean = values[0] + np.mean(values - values[0])  # exact if the region is flat
    centred = values - mean
    squares = centred * centred
    variance = squares.mean()
    ranks = np.array([25, 75, *_PERCENTILES]) * (count - 1) / 100
    lower_quartile, upper_quartile, *deciles = np.interp(ranks, np.arange(count), values)
    central_values = values[(values >= deciles[0]) & (values <= deciles[-2])]
    cdf_thresholds = region.range_min + region.range_width * np.array(_CDF_PERCENTS) / 100
    statistics = (
        mean,
        deciles[4],
        variance,
        np.sqrt(variance),
        np.mean(squares * centred) / variance**1.5 if variance else 0,
        np.mean(squares * squares) / variance**2 - 3 if variance else 0,
        (compute_count_log_count(np.array(count)) - compute_count_log_count(histogram).sum())
        / count,
        np.sum((histogram / count) ** 2),
        count,
        values[0],
        values[-1] - values[0],
        upper_quartile - lower_quartile,
        np.abs(centred).mean(),
        np.abs(central_values - central_values.mean()).mean() if central_values.size else 0,
        np.sqrt(variance) / mean if mean else 0,
        np.sqrt(variance + mean**2),
        *deciles,
        *np.searchsorted(values, cdf_thresholds, "right") / count,
    )
    return dict(zip(STATISTICS_NAMES, map(float, statistics), strict=True))


def glcm_features(
    image: ArrayLike,
    mask: ArrayLike,
    levels: int = 256,
    value_range: ValueRange | None = None,
    features: Iterable[str] | None = None,
    *,
    merged: bool = True,
) -> dict[str, float]:
    """Compute co-occurrence features of a region, in 13 directions.

    Parameters
    ----------
    image, mask, levels, value_range
        As for `statistics_features`. At least two of the region's voxels must be neighbours.
    features : list of str, optional
        GLCM_NAMES by default. Any feature of `glcm_maps` but `max_correlation` may be named.
    merged : bool
        Count all the directions in one matrix. If false, average each feature over those
        directions that have a pair.

    Returns
    -------
    dict of float

    Examples
    --------
    >>> stripes = np.array([[[0, 1], [0, 1]]])  # four of its six pairs differ by one level
    >>> round(glcm_features(stripes, stripes >= 0, levels=2)["contrast"], 3)
    0.667
    """
    names = validate_feature_names(features, GLCM_NAMES, (*glcm_formulas.ROW_NAMES, "root_energy"))
    grey_levels, offsets, level_offset = _quantise_bounding_box(
        _validate_region(image, mask, value_range), levels, DIRECTIONS
    )
    counts = np.zeros((1 if merged else len(offsets), *[int(grey_levels.max()) + 1] * 2), np.int64)
    _count_pairs(grey_levels.ravel(), offsets, counts)
    matrices = counts[:, 1:, 1:] + counts[:, 1:, 1:].transpose(0, 2, 1)
    if not matrices.any():
        raise InputError("Co-occurrence features need two neighbouring voxels in the mask.")
    table = glcm_formulas.compute_matrix_features(matrices, level_offset + 1)
    values = dict(zip(glcm_formulas.ROW_NAMES, table.mean(axis=0).tolist(), strict=True))
    values["root_energy"] = float(np.sqrt(table[:, glcm_formulas.ROW_NAMES.index("energy")]).mean())
    return {name: values[name] for name in names}


def run_length_features(
    image: ArrayLike,
    mask: ArrayLike,
    levels: int = 256,
    value_range: ValueRange | None = None,
    directions: Iterable[tuple[int, ...]] = DIRECTIONS,
    *,
    merged: bool = True,
) -> dict[str, float]:
    """Compute the IBSI's 16 run-length features of a region.

    Parameters
    ----------
    image, mask, levels, value_range
        As for `statistics_features`.
    directions : list of (slice, row, column) steps, optional
        Some of the 13 in DIRECTIONS.
    merged : bool
        Count all the directions in one matrix. If false, average each feature over them.

    Returns
    -------
    dict of float
        The features in RUN_LENGTH_NAMES.

    Examples
    --------
    >>> image = np.array([[[0, 0, 0, 1]]])  # two runs in four voxels
    >>> run_length_features(image, image >= 0, directions=[(0, 0, 1)])["run_percentage"]
    0.5
    """
    directions = sorted(set(map(tuple, directions)))
    if not directions or not set(directions) <= set(DIRECTIONS):
        raise InputError(
            f"directions must be a non-empty subset of {DIRECTIONS}, not {directions}."
        )
    grey_levels, offsets, level_offset = _quantise_bounding_box(
        _validate_region(image, mask, value_range), levels, directions
    )
    counts = np.zeros(
        (1 if merged else len(offsets), int(grey_levels.max()) + 1, max(grey_levels.shape)),
        np.int64,
    )
    _count_runs(grey_levels.ravel(), offsets, counts)
    counts = counts[:, :, : np.flatnonzero(counts.any(axis=(0, 1)))[-1] + 1][:, 1:, 1:]
    run_counts = counts.sum(axis=(1, 2))
    p = counts / run_counts[:, None, None]
    level, length = np.arange(1.0, p.shape[1] + 1) + level_offset, np.arange(1.0, p.shape[2] + 1)
    by_level, by_length = p.sum(axis=2), p.sum(axis=1)
    level_uniformity, length_uniformity = (by_level**2).sum(axis=1), (by_length**2).sum(axis=1)
    powers = ((0, -2), (0, 2), (-2, 0), (2, 0), (-2, -2), (2, -2), (-2, 2), (2, 2))
    values = (
        *(p @ length**b @ level**a for a, b in powers),
        *(
            level_uniformity * run_counts,
            level_uniformity,
            length_uniformity * run_counts,
            length_uniformity,
        ),
        1 / (by_length @ length),
        *(
            np.sum(
                probabilities * (axis_values - (probabilities @ axis_values)[:, None]) ** 2, axis=1
            )
            for probabilities, axis_values in ((by_level, level), (by_length, length))
        ),
        (compute_count_log_count(run_counts) - compute_count_log_count(counts).sum(axis=(1, 2)))
        / run_counts,
    )
    return dict(zip(RUN_LENGTH_NAMES, np.mean(values, axis=1).tolist(), strict=True))


def _validate_region(
    image: ArrayLike, mask: ArrayLike, value_range: ValueRange | None
) -> MaskedImage:
    region = MaskedImage.from_arrays(image, mask, value_range)
    if not region.mask.any():
        raise InputError("The mask is empty: region features need at least one voxel.")
    return region


def _quantise_bounding_box(
    region: MaskedImage, levels: int, directions: ArrayLike
) -> tuple[Array, Array, int]:
    """Return the quantised region, each direction as a flat offset, and the level offset.

    The lowest level present becomes 1. Voxels outside the mask and a one-voxel border are 0.
    """
    box = compute_bounding_box(region.mask)
    cropped_mask = region.mask[box]
    quantised = region.quantise(region.image[box][cropped_mask], validate_levels(levels))
    grey_levels = np.zeros(np.add(cropped_mask.shape, 2), np.uint16)
    grey_levels[1:-1, 1:-1, 1:-1][cropped_mask] = quantised - quantised.min() + np.uint16(1)
    return (
        grey_levels,
        np.array(directions, np.int64) @ grey_levels.strides // grey_levels.itemsize,
        int(quantised.min()),
    )


@compile_kernel
def _count_pairs(grey_levels: Array, offsets: Array, counts: Array) -> None:
    """Count pairs in one matrix per direction, or all in one if `counts` has length 1."""
    voxels = np.flatnonzero(grey_levels)
    for k, step in enumerate(offsets):
        matrix = counts[k % len(counts)]
        for index in voxels:
            matrix[grey_levels[np.uintp(index)], grey_levels[np.uintp(index + step)]] += 1


@compile_kernel
def _count_runs(grey_levels: Array, offsets: Array, counts: Array) -> None:
    """Count runs by grey level and length, with matrices as in `_count_pairs`."""
    voxels = np.flatnonzero(grey_levels)
    for k, step in enumerate(offsets):
        matrix = counts[k % len(counts)]
        lengths = np.zeros(grey_levels.size, np.uint16)  # of the run so far; steps lead forwards
        for index in voxels:
            current, previous, following = (
                np.uintp(index),
                np.uintp(index - step),
                np.uintp(index + step),
            )
            lengths[current] = 1 + lengths[previous] * (
                grey_levels[previous] == grey_levels[current]
            )
            matrix[grey_levels[current], lengths[current]] += (
                grey_levels[following] != grey_levels[current]
            )
