"""First-order statistics in a sliding window (Gholizadeh 2020)."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ..jit import compile_kernel
from . import quartiles
from .arguments import (
    Array,
    MaskedImage,
    ValueRange,
    validate_feature_names,
    validate_levels,
    validate_window,
)
from .windows import (
    FeatureTables,
    allocate_aligned,
    compute_count_log_count,
    compute_window_maps,
    to_fixed_point,
)

NAMES = (
    "mean",
    "percentile_25",
    "percentile_75",
    "variance",
    "standard_deviation",
    "median",
    "interquartile_range",
    "mode",
    "minimum",
    "maximum",
    "range",
    "skewness",
    "kurtosis",
    "entropy",
    "energy",
)

# Each group is one kernel's rows, in the order that it writes them.
_MOMENT_NAMES = ("mean", "variance", "skewness", "kurtosis", "standard_deviation")
_HISTOGRAM_NAMES = ("entropy", "energy", "mode")

_TILE_SIZE = 256  # windows whose sums stay in the first-level cache


def first_order_maps(
    image: ArrayLike,
    mask: ArrayLike,
    window: int = 9,
    levels: int = 32,
    features: Iterable[str] | None = None,
    value_range: ValueRange | None = None,
) -> dict[str, Array]:
    """Compute statistics of the in-plane square window centred on each mask voxel.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
        Windows are centred where `mask` is not zero. They include the voxels outside it, and
        each slice is mirrored at its edges.
    window : int
        The window's width in pixels: odd, from 3 to 51.
    levels : int
        The number of equal bins, from 2 to 256, for `entropy` (bits), `energy` (Σp²) and `mode`.
    features : list of str, optional
        Compute only these, of the 15 in NAMES.
    value_range : (low, high), optional
        Range that the bins span; by default the whole image's range.

    Returns
    -------
    dict of arrays
        For each feature, a value for each mask voxel, in the order of `image[mask]`.
        Moments divide by n and kurtosis is the excess; a flat window has skewness and kurtosis 0.
        `mode` is the middle of the most frequent bin; the lowest, in a tie.

    Examples
    --------
    >>> image = np.arange(9).reshape(1, 3, 3)
    >>> maps = first_order_maps(image, image == 4, window=3)
    >>> maps["mean"], maps["range"]
    (array([4.]), array([8.]))
    """
    names = validate_feature_names(features, NAMES)
    window, levels = validate_window(window), validate_levels(levels)
    region = MaskedImage.from_arrays(image, mask, value_range)
    requested_names = set(names)

    def compute_tables(band: Array) -> FeatureTables:
        table = np.empty((len(quartiles.NAMES), band.shape[1]))
        if requested_names.intersection(_MOMENT_NAMES):
            _compute_moments(band, allocate_aligned((12 * _TILE_SIZE,)), table)
            yield _MOMENT_NAMES, table
        if requested_names.intersection(quartiles.NAMES):
            quartiles.compute_window_quartiles(band, table)
            yield quartiles.NAMES, table
        if requested_names.intersection(_HISTOGRAM_NAMES):
            grey_levels, bin_width = region.quantise(band, levels), region.range_width / levels
            bins = allocate_aligned(
                (-(-levels // 32) * 32,), np.uint32
            )  # padded to the vector width
            _slide_histogram(
                grey_levels,
                *_build_entropy_increments(window**2),
                region.range_min,
                bin_width,
                bins,
                table,
            )
            yield _HISTOGRAM_NAMES, table

    return compute_window_maps(region, window, names, compute_tables)


@compile_kernel(forceinline=True)
def _shift_power_sums(
    n: float, s1: float, s2: float, s3: float, s4: float, shift: float
) -> tuple[float, float, float, float]:
    """Return the sums of the first four powers of `n` values after adding `shift` to each."""
    return (
        s1 + shift * n,
        s2 + shift * (2 * s1 + shift * n),
        s3 + shift * (3 * s2 + shift * (3 * s1 + shift * n)),
        s4 + shift * (4 * s3 + shift * (6 * s2 + shift * (4 * s1 + shift * n))),
    )


@compile_kernel
def _compute_moments(band: Array, sums: Array, table: Array) -> None:
    """Sum each column once, and combine the column sums of each window.

    Powers are centred on a pixel of the column, and then of the window, so that a large offset
    loses no precision and a constant window gives exact zeros.
    """
    window, columns = band.shape
    half, n = window // 2, float(window * window)
    column_sums, window_sums = sums[: 8 * _TILE_SIZE], sums[8 * _TILE_SIZE :]
    for start in range(0, columns - window + 1, _TILE_SIZE):
        count = min(_TILE_SIZE, columns - window + 1 - start)
        for i in range(sums.size):
            sums[i] = 0.0
        middle = band[half, start:]
        for r in range(window):
            row = band[r, start:]
            for i in range(count + window - 1):
                d = np.float64(row[i]) - middle[i]
                column_sums[i] += d
                column_sums[i + 2 * _TILE_SIZE] += d * d
                column_sums[i + 4 * _TILE_SIZE] += d * d * d
                column_sums[i + 6 * _TILE_SIZE] += (d * d) * (d * d)
        centre = middle[half:]
        for c in range(window):
            shifted_sums, pixel = column_sums[c:], middle[c:]
            for i in range(count):
                s1, s2, s3, s4 = _shift_power_sums(
                    float(window),
                    shifted_sums[i],
                    shifted_sums[i + 2 * _TILE_SIZE],
                    shifted_sums[i + 4 * _TILE_SIZE],
                    shifted_sums[i + 6 * _TILE_SIZE],
                    np.float64(pixel[i]) - centre[i],
                )
                window_sums[i] += s1
                window_sums[i + _TILE_SIZE] += s2
                window_sums[i + 2 * _TILE_SIZE] += s3
                window_sums[i + 3 * _TILE_SIZE] += s4
        for i in range(count):
            offset = window_sums[i] / n
            _, s2, s3, s4 = _shift_power_sums(
                n,
                window_sums[i],
                window_sums[i + _TILE_SIZE],
                window_sums[i + 2 * _TILE_SIZE],
                window_sums[i + 3 * _TILE_SIZE],
                -offset,
            )
            deviation, scale = np.sqrt(s2 / n), 1 / s2
            index = np.uintp(start + i)
            table[0, index] = centre[i] + offset
            table[1, index] = s2 / n
            table[2, index] = s3 * scale / deviation if s2 > 0 else 0.0
            table[3, index] = s4 * scale * scale * n - 3 if s2 > 0 else 0.0
            table[4, index] = deviation


@cache
def _build_entropy_increments(size: int) -> tuple[Array, float]:
    """Return the fixed-point increase of Σ c log₂ c when a bin goes from c to c + 1."""
    count_log_sum, unit = to_fixed_point(compute_count_log_count(np.arange(size + 2)))
    return np.diff(count_log_sum), unit


@compile_kernel
def _slide_histogram(
    grey_levels: Array,
    increments: Array,
    unit: float,
    range_min: float,
    bin_width: float,
    bins: Array,
    table: Array,
) -> None:
    """Update the histogram incrementally, removing and adding one column per step.

    A bin stores 256 × count + 255 − level, so that the maximum is the lowest mode.
    """
    window, columns = grey_levels.shape
    n = window * window
    for level in range(bins.size):
        bins[level] = 255 - level
    count_log_sum, equal_pairs = 0, np.intp(0)  # n log₂ n − Σ c log₂ c, and Σ c (c − 1) / 2
    for k in range(n):
        c = _update_bin(bins, grey_levels[k % window, k // window], 1)
        count_log_sum += increments[k] - increments[c]
        equal_pairs += np.intp(c)
    for x in range(columns - window + 1):
        max_state = np.uint32(0)
        for level in range(bins.size):
            max_state = max(max_state, bins[level])
        table[0, x] = count_log_sum * (unit / n)
        table[1, x] = (2 * equal_pairs + n) * (1 / (n * n))
        table[2, x] = range_min + (255.5 - (max_state & 255)) * bin_width
        for r in range(window if x + window < columns else 0):
            removed_count = _update_bin(bins, grey_levels[r, x], -1) - np.uintp(1)
            added_count = _update_bin(bins, grey_levels[r, np.uintp(x + window)], 1)
            count_log_sum += increments[removed_count] - increments[added_count]
            equal_pairs += np.intp(added_count) - np.intp(removed_count)


@compile_kernel(forceinline=True)
def _update_bin(bins: Array, level: int, change: int) -> np.uintp:
    """Add `change` to a bin's count, and return the previous count."""
    state = bins[level]
    bins[level] = state + 256 * change
    return np.uintp(state >> 8)
