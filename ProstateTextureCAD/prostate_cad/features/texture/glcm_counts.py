"""Incremental co-occurrence counts of a sliding window.

A band's pairs are listed column by column. A window is then a contiguous range of that list, and
each step removes one column's pairs and adds the next column's.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ..jit import compile_kernel
from .arguments import Array
from .windows import allocate_aligned, compute_count_log_count, to_fixed_point

_DIFFERENCE_BINS = 512  # they follow the sums' bins
_SCAN_WIDTH = 64  # cells searched by one round of vector instructions


def compute_count_sums(
    grey_levels: Array, pairs: Array, levels: int, needs_max: bool, table: Array
) -> None:
    """Compute the count-based sums of each window of a band.

    Parameters
    ----------
    grey_levels : (window, column) uint8 array
        A quantised band; see `windows`.
    pairs : (pair, 5) int array
        Row and column of both pixels, and the number of shifts that fit in a window.
    levels : int
    needs_max : bool
        Whether to compute the last row.
    table : array
        Output in five rows: Σ c log₂ c of the matrix, of the sum histogram and of the difference
        histogram; Σ c² of the matrix; and its maximum c.
    """
    window, columns = grey_levels.shape
    pair_count = int(pairs[:, 4].sum())
    pair_codes = np.empty(pair_count + (columns - window) * len(pairs), np.uint64)
    _encode_pairs(grey_levels, pairs, _build_pair_codes(levels), pair_codes)
    cells = allocate_aligned(
        (-(-levels * (levels + 1) // (2 * _SCAN_WIDTH)) * _SCAN_WIDTH,), np.uint16
    )
    _slide_window(
        pair_codes,
        len(pairs),
        pair_count,
        *_build_increment_tables(pair_count),
        levels,
        needs_max,
        cells,
        table,
    )


@cache
def _build_pair_codes(levels: int) -> Array:
    """Pack four 16-bit fields for each pair of grey levels.

    They are the lower-triangle cell, the sum bin, the difference bin and the cell's state
    increment.
    """
    i, j = np.indices((levels, levels))
    low, high = np.minimum(i, j), np.maximum(i, j)
    fields = high * (high + 1) // 2 + low, i + j, _DIFFERENCE_BINS + high - low, 2 + 2 * (i == j)
    return (np.stack(fields, -1) << (0, 16, 32, 48)).sum(axis=-1).astype(np.uint64)


@cache
def _build_increment_tables(pair_count: int) -> tuple[Array, Array, Array, float]:
    """Tabulate what one more pair adds to Σ c log₂ c and Σ c², by cell state and bin count.

    An off-diagonal cell represents two symmetric cells, and a diagonal cell counts each pair twice.
    A cell's state is 2c, plus 1 on the diagonal.
    """
    state = np.arange(4 * pair_count + 2)
    c, diagonal = state // 2, state % 2
    next_count, multiplicity = c + 1 + diagonal, 2 - diagonal
    bits, unit = to_fixed_point(compute_count_log_count(state))
    return (
        multiplicity * (bits[next_count] - bits[c]),
        multiplicity * (next_count**2 - c**2),
        np.diff(bits),
        unit,
    )


@compile_kernel
def _encode_pairs(grey_levels: Array, pairs: Array, codes: Array, pair_codes: Array) -> None:
    window, columns = grey_levels.shape
    stride = pairs.shape[0]
    for start in range(0, columns, 64):  # in pieces, so that the writes stay in the cache
        for p in range(stride):
            first = grey_levels[pairs[p, 0], start + pairs[p, 1] :]
            second = grey_levels[pairs[p, 2], start + pairs[p, 3] :]
            for i in range(min(64, columns - window + pairs[p, 4] - start)):
                pair_codes[np.uintp((start + i) * stride + p)] = codes[first[i], second[i]]


@compile_kernel
def _slide_window(
    pair_codes: Array,
    stride: int,
    pair_count: int,
    cell_bits: Array,
    cell_squares: Array,
    bin_bits: Array,
    unit: float,
    levels: int,
    needs_max: bool,
    cells: Array,
    table: Array,
) -> None:
    bins = np.zeros(_DIFFERENCE_BINS + levels, np.int64)
    cells[:] = 0
    for level in range(levels):
        cells[level * (level + 3) // 2] = 1
    joint = squares = sums = differences = 0
    for pair in range(pair_count):
        cell, level_sum, difference, step = _unpack_code(pair_codes[pair])
        state = _increment_count(cells, cell, step)
        joint += cell_bits[state]
        squares += cell_squares[state]
        sums += bin_bits[_increment_count(bins, level_sum, 1)]
        differences += bin_bits[_increment_count(bins, difference, 1)]
    last = (pair_codes.size - pair_count) // stride
    for x in range(last + 1):
        max_state = np.uint16(0)
        for i in range(cells.size if needs_max else 0):
            max_state = max(max_state, cells[i])
        table[0, x], table[1, x], table[2, x] = joint * unit, sums * unit, differences * unit
        table[3, x], table[4, x] = squares, max_state >> 1
        for pair in range(x * stride, min(x + 1, last) * stride):
            leaving, entering = pair_codes[np.uintp(pair)], pair_codes[np.uintp(pair + pair_count)]
            cell, level_sum, difference, step = _unpack_code(leaving)
            state = _decrement_count(cells, cell, step)
            joint -= cell_bits[state]
            squares -= cell_squares[state]
            sums -= bin_bits[_decrement_count(bins, level_sum, 1)]
            differences -= bin_bits[_decrement_count(bins, difference, 1)]
            cell, level_sum, difference, step = _unpack_code(entering)
            state = _increment_count(cells, cell, step)
            joint += cell_bits[state]
            squares += cell_squares[state]
            sums += bin_bits[_increment_count(bins, level_sum, 1)]
            differences += bin_bits[_increment_count(bins, difference, 1)]


@compile_kernel(forceinline=True)
def _increment_count(counts: Array, index: int, step: int) -> np.uintp:
    """Add `step` to a count, and return the previous value."""
    count = counts[index]
    counts[index] = count + step
    return np.uintp(count)


@compile_kernel(forceinline=True)
def _decrement_count(counts: Array, index: int, step: int) -> np.uintp:
    """Subtract `step` from a count, and return the new value."""
    count = np.uintp(counts[index] - step)
    counts[index] = count
    return count


@compile_kernel(forceinline=True)
def _unpack_code(code: int) -> tuple[np.uint16, ...]:
    return np.uint16(code), np.uint16(code >> 16), np.uint16(code >> 32), np.uint16(code >> 48)
