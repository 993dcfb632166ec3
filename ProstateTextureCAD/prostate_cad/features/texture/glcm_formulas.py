"""Haralick's features from sums over pixel pairs, for windows and whole regions alike.

The co-occurrence matrix is symmetric, so most features depend only on the sum s = i + j and the
difference d = |i − j| of each pair's grey levels (Unser 1986). Definitions follow the IBSI.
"""

from __future__ import annotations

import numpy as np

from ..jit import compile_kernel
from .arguments import Array

# From the sums of `_compute_pair_terms` over the pairs.
MOMENT_NAMES = (
    *("sum_average", "sum_variance", "cluster_shade", "cluster_prominence"),
    *("dissimilarity", "contrast", "homogeneity", "inverse_difference_moment"),
    *("difference_variance", "variance", "standard_deviation", "correlation", "autocorrelation"),
)
# From Σ c log₂ c of the matrix and of the histograms of s and d, Σ c², and the largest c.
COUNT_NAMES = ("entropy", "sum_entropy", "difference_entropy", "energy", "max_probability")
# From those, and Σ c log₂ c of the matrix's row sums.
INFORMATION_NAME = "information_correlation"
# A table has these rows. They hold the sums at first, and the formulas work in place.
ROW_NAMES = (*MOMENT_NAMES, *COUNT_NAMES, INFORMATION_NAME)
FIRST_COUNT_ROW = len(MOMENT_NAMES)

_TERM_COUNT = 8
_TILE_SIZE = 256  # columns whose sums stay in the first-level cache


@compile_kernel(forceinline=True)
def _compute_pair_terms(i: float, j: float) -> tuple[float, ...]:
    """Return the summands of one pair of grey levels, numbered from 1."""
    s, d = i + j, abs(i - j)
    reciprocal = 1 / ((1 + d) * (1 + d * d))  # one division serves the two reciprocals
    return (
        s,
        s * s,
        s * s * s,
        (s * s) * (s * s),
        d,
        d * d,
        reciprocal * (1 + d * d),
        reciprocal * (1 + d),
    )


@compile_kernel(fastmath={"contract"})
def compute_window_sums(grey_levels: Array, pairs: Array, table: Array) -> None:
    """Sum the pair terms once per column, and then over each window's columns.

    Parameters
    ----------
    grey_levels : (window, column) uint8 array
        A quantised band; see `windows`.
    pairs : (pair, 5) int array
        Row and column of both pixels, and the number of shifts that fit in a window.
    table : array
        Output, in the first eight rows.
    """
    window, columns = grey_levels.shape
    sums = np.zeros(_TERM_COUNT * _TILE_SIZE)
    for start in range(0, columns - window + 1, _TILE_SIZE - window + 1):
        count = min(_TILE_SIZE, columns - start) - window + 1
        for p in range(len(pairs)):
            first = grey_levels[pairs[p, 0], start + pairs[p, 1] :]
            second = grey_levels[pairs[p, 2], start + pairs[p, 3] :]
            width = pairs[p, 4]
            for i in range(count + width - 1):
                for t, term in enumerate(_compute_pair_terms(first[i] + 1.0, second[i] + 1.0)):
                    sums[i + t * _TILE_SIZE] += term
            if p + 1 == len(pairs) or pairs[p + 1, 4] != width:
                for t in range(_TERM_COUNT):
                    totals = table[t, start : start + count]
                    if width == pairs[0, 4]:
                        totals[:] = 0.0
                    _add_moving_sums(sums[t * _TILE_SIZE :], width, totals)
                sums[:] = 0.0


@compile_kernel(forceinline=True)
def _add_moving_sums(sums: Array, width: int, totals: Array) -> None:
    """Add each `width` consecutive values of `sums` to `totals`, unrolled by four."""
    for c in range(0, width - 3, 4):
        shifted = sums[c:]
        for i in range(totals.size):
            totals[i] += (shifted[i] + shifted[i + 1]) + (shifted[i + 2] + shifted[i + 3])
    for c in range(width - width % 4, width):
        for i in range(totals.size):
            totals[i] += sums[np.uintp(c + i)]


@compile_kernel
def apply_moment_formulas(table: Array, column_count: int, pair_count: float) -> None:
    """Convert sums over pairs to the features in MOMENT_NAMES, in place.

    Parameters
    ----------
    table : array
        The output of `compute_window_sums`.
    column_count : int
        Number of columns to convert.
    pair_count : float
        Number of pairs in each sum.
    """
    inverse_count = 1 / pair_count
    for i in range(column_count):
        s1, s2, s3, s4 = table[0, i], table[1, i], table[2, i], table[3, i]
        mean = s1 / pair_count
        table[0, i] = mean
        table[1, i] = (s2 - mean * s1) * inverse_count
        table[2, i] = (s3 - mean * (3 * s2 - 2 * mean * s1)) * inverse_count
        table[3, i] = (s4 - mean * (4 * s3 - mean * (6 * s2 - 3 * mean * s1))) * inverse_count
    for i in range(column_count):
        mean = table[4, i] / pair_count
        table[8, i] = (table[5, i] - mean * table[4, i]) * inverse_count
        table[4, i] = mean
        for row in range(5, 8):
            table[row, i] *= inverse_count
    for i in range(column_count):
        sum_average, sum_variance, contrast = table[0, i], table[1, i], table[5, i]
        variance, covariance = (sum_variance + contrast) / 4, (sum_variance - contrast) / 4
        table[9, i] = variance
        table[10, i] = np.sqrt(variance)
        table[11, i] = covariance / variance if variance > 0 else 1.0
        table[12, i] = covariance + sum_average * sum_average / 4


@compile_kernel
def apply_count_formulas(
    table: Array, column_count: int, pair_count: float, needs_information: bool
) -> None:
    """Convert count sums to the features in COUNT_NAMES, in place.

    Parameters
    ----------
    table : array
        The rows from FIRST_COUNT_ROW on. The matrix contains each pair twice.
    column_count : int
        Number of columns to convert.
    pair_count : float
        Number of pairs in each sum.
    needs_information : bool
        Whether to compute INFORMATION_NAME too.
    """
    inverse_count, bits = 1 / pair_count, np.log2(pair_count)
    for row in range(3):
        max_entropy, scale = (bits + 1, inverse_count / 2) if row == 0 else (bits, inverse_count)
        for i in range(column_count):
            entropy = max_entropy - table[row, i] * scale
            table[row, i] = entropy if entropy > 1e-11 else 0.0  # rounding, in a flat window
    for i in range(column_count):
        table[3, i] *= inverse_count * inverse_count / 4
        table[4, i] *= inverse_count / 2
    for i in range(column_count if needs_information else 0):
        marginal = bits + 1 - table[5, i] * inverse_count / 2
        table[5, i] = table[0, i] / marginal - 2 if marginal > 1e-11 else 0.0


@compile_kernel
def compute_matrix_features(matrices: Array, first_level: int) -> Array:
    """Compute the features in ROW_NAMES from co-occurrence matrices.

    Parameters
    ----------
    matrices : (matrix, level, level) array
        Symmetric counts.
    first_level : int
        Grey level of row 0.

    Returns
    -------
    (matrix, feature) array
        Empty matrices are skipped.
    """
    size, features, filled_count = matrices.shape[1], np.zeros((len(matrices), len(ROW_NAMES))), 0
    for matrix in matrices:
        table, pair_count = features[filled_count].reshape(-1, 1), 0.0
        count_rows, histograms = table[FIRST_COUNT_ROW:], np.zeros((3, 2 * size))
        for i in range(size):
            for j in range(size):
                count = float(matrix[i, j])
                if count:
                    pair_count += count / 2
                    for t, term in enumerate(
                        _compute_pair_terms(float(i + first_level), float(j + first_level))
                    ):
                        table[t, 0] += term * count / 2
                    count_rows[0, 0] += count * np.log2(count)
                    count_rows[3, 0] += count * count
                    count_rows[4, 0] = max(count_rows[4, 0], count)
                    histograms[0, i + j] += count / 2
                    histograms[1, abs(i - j)] += count / 2
                    histograms[2, i] += count
        for kind, row in enumerate((1, 2, 5)):
            for total in histograms[kind]:
                count_rows[row, 0] += total * np.log2(total) if total else 0.0
        if pair_count:
            apply_moment_formulas(table, 1, pair_count)
            apply_count_formulas(count_rows, 1, pair_count, True)
            filled_count += 1
    return features[:filled_count]
