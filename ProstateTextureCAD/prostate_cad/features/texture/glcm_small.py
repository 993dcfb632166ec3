"""Co-occurrence counts of one direction in a small window, with no histogram.

When a window moves, what each leaving or entering pair does to the sums depends only on how many
of the other pairs equal it. Those are counted by comparing bytes, in many windows at once, which
is faster than updating a histogram one pair at a time. Two pairs share a cell of the matrix
when both their sums and their differences are equal.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ..jit import compile_kernel
from .arguments import Array
from .windows import compute_count_log_count, to_fixed_point

_ROW_COUNT = 9  # of pairs; a window with fewer is padded with a value that equals no pair's
_PADDING_KEY = 255
_MAX_PAIR_COUNT = _ROW_COUNT * (_ROW_COUNT - 1)  # pairs in a window
_TILE_SIZE = 512  # window steps per tile
_LINE_LENGTH = _TILE_SIZE + 64
_DIFFERENCE_OFFSET = _ROW_COUNT * _LINE_LENGTH  # where the differences follow the sums

_Counts = tuple[np.uint8, np.uint8, np.uint8]


def is_supported(window: int, levels: int) -> bool:
    """Return whether `window` fits in the scratch arrays and sums of levels fit in a byte."""
    return window <= _ROW_COUNT and 2 * (levels - 1) < _PADDING_KEY


def compute_count_sums(grey_levels: Array, pairs: Array, table: Array) -> None:
    """Fill the same five rows of `table` as `glcm_counts.compute_count_sums`.

    Parameters
    ----------
    grey_levels : (window, column) uint8 array
        A quantised band; see `windows`.
    pairs : (pair, 5) int array
        Row and column of both pixels, and the number of shifts that fit in a window.
    table : array
    """
    initial_sum = float(compute_count_log_count(pairs[:, 4].sum()))
    changes, unit = _build_change_table()
    _slide_window(grey_levels, pairs, changes, unit, round(initial_sum / unit), table)


@cache
def _build_change_table() -> tuple[Array, float]:
    """Tabulate the change in Σ c log₂ c when one bin grows from a and another shrinks to b."""
    bits, unit = to_fixed_point(compute_count_log_count(np.arange(_MAX_PAIR_COUNT + 1)))
    return np.subtract.outer(np.diff(bits), np.diff(bits)).ravel(), unit


@compile_kernel
def _slide_window(
    grey_levels: Array, pairs: Array, changes: Array, unit: float, initial_sum: int, table: Array
) -> None:
    """Start from a flat window to the left of the band, and move it right across the band.

    Scratch arrays hold a tile's values for cells, for sums and for differences, end to end.
    """
    rows, width = len(pairs), pairs[0, 4]
    windows = grey_levels.shape[1] - grey_levels.shape[0] + 1
    keys = np.full(2 * _DIFFERENCE_OFFSET, _PADDING_KEY, np.uint8)
    matches = np.zeros(6 * _LINE_LENGTH, np.uint8)
    indices = np.zeros((3 * _ROW_COUNT, _TILE_SIZE), np.uint16)
    bits, totals = np.zeros((3, _TILE_SIZE), np.int64), np.zeros(2 * _TILE_SIZE, np.int16)
    peaks = np.zeros(windows + 3 * width + _TILE_SIZE, np.uint8)
    joint = sums = differences = initial_sum
    diagonal, squares = rows * width, 4 * (rows * width) ** 2
    for start in range(-width, windows + width - 1, _TILE_SIZE):
        _fill_keys(grey_levels, pairs, start, keys)
        totals[:] = 0
        for row in range(rows):
            _count_matches(keys, row, width, matches, peaks[start + width + 1 :])
            for kind in range(3):
                leaving_counts, entering_counts = (
                    matches[kind * _LINE_LENGTH :],
                    matches[(kind + 3) * _LINE_LENGTH :],
                )
                for i in range(_TILE_SIZE):
                    indices[kind * _ROW_COUNT + row, i] = (
                        entering_counts[i] * _MAX_PAIR_COUNT + leaving_counts[i]
                    )
            # A cell off the diagonal represents two, and one on it counts each pair twice.
            differences_row = keys[_DIFFERENCE_OFFSET + row * _LINE_LENGTH :]
            for i in range(_TILE_SIZE):
                leaves, enters = differences_row[i] == 0, differences_row[np.uintp(i + width)] == 0
                decrement, increment = 4 * matches[i] + 2, 4 * matches[i + 3 * _LINE_LENGTH] + 2
                totals[i] += enters - leaves
                totals[i + _TILE_SIZE] += (
                    increment + increment * enters - decrement - decrement * leaves
                )
        for kind in range(3):
            index = indices[kind * _ROW_COUNT :].ravel()
            for i in range(_TILE_SIZE):
                change = (
                    changes[index[i]]
                    + changes[index[i + _TILE_SIZE]]
                    + changes[index[i + 2 * _TILE_SIZE]]
                )
                for row in range(3, _ROW_COUNT if rows > 3 else 0):
                    change += changes[index[i + row * _TILE_SIZE]]
                bits[kind, i] = change
        for i in range(min(_TILE_SIZE, windows - start)):
            x = np.uintp(max(start + i, 0))
            table[0, x] = 2 * (joint * unit + diagonal)
            table[1, x], table[2, x], table[3, x] = sums * unit, differences * unit, squares
            joint, sums, differences = (
                joint + bits[0, i],
                sums + bits[1, i],
                differences + bits[2, i],
            )
            diagonal, squares = diagonal + totals[i], squares + totals[i + _TILE_SIZE]
    for i in range(windows):
        table[4, i] = peaks[np.uintp(i + 2 * width)]


@compile_kernel
def _fill_keys(grey_levels: Array, pairs: Array, start: int, keys: Array) -> None:
    """Write rows of the pairs' sums, then of their differences, from column `start`."""
    skipped = max(-start, 0)
    for row in range(len(pairs)):
        first = grey_levels[pairs[row, 0], start + skipped + pairs[row, 1] :]
        second = grey_levels[pairs[row, 2], start + skipped + pairs[row, 3] :]
        line = keys[row * _LINE_LENGTH :]
        for i in range(skipped):
            line[i] = line[i + _DIFFERENCE_OFFSET] = 0
        line = line[skipped:]
        for i in range(min(_LINE_LENGTH - skipped, first.size, second.size)):
            low, high = min(first[i], second[i]), max(first[i], second[i])
            line[i], line[i + _DIFFERENCE_OFFSET] = high + low, high - low


@compile_kernel
def _count_matches(keys: Array, row: int, width: int, matches: Array, peaks: Array) -> None:
    """Count the pairs that match the leaving and the entering pair of `row` at each step.

    Matches are counted by cell, sum and difference, among the rows above and the retained columns.
    The partial counts of the leaving pair also update `peaks`.
    """
    leaving, entering = keys[row * _LINE_LENGTH :], keys[row * _LINE_LENGTH + width :]
    matches[: 3 * _LINE_LENGTH] = 0
    for above in range(row):
        other = keys[above * _LINE_LENGTH :]
        for i in range(_LINE_LENGTH):
            _store_counts(_add_match(_load_counts(matches, i), leaving, i, other, i), matches, i)
    for i in range(3 * _LINE_LENGTH - width):
        matches[i + 3 * _LINE_LENGTH] = matches[np.uintp(i + width)]
    for column in range(width):
        other, peak = keys[column:], peaks[column:]
        for i in range(_TILE_SIZE if column else 0):
            leaving_counts, entering_counts = (
                _load_counts(matches, i),
                _load_counts(matches, i + 3 * _LINE_LENGTH),
            )
            for line in range(_ROW_COUNT):
                leaving_counts = _add_match(
                    leaving_counts, leaving, i, other, i + line * _LINE_LENGTH
                )
                entering_counts = _add_match(
                    entering_counts, entering, i, other, i + line * _LINE_LENGTH
                )
            _store_counts(leaving_counts, matches, i)
            _store_counts(entering_counts, matches, i + 3 * _LINE_LENGTH)
        for i in range(_TILE_SIZE):
            count = np.uint8(matches[i] + 1)
            peak[i] = max(peak[i], np.uint8(count + count * (leaving[i + _DIFFERENCE_OFFSET] == 0)))


@compile_kernel(forceinline=True)
def _add_match(counts: _Counts, keys: Array, i: int, other: Array, j: int) -> _Counts:
    """Increment `counts` where the pair at `keys[i]` matches that at `other[j]`."""
    same_sum, same_difference = (
        keys[i] == other[j],
        keys[i + _DIFFERENCE_OFFSET] == other[j + _DIFFERENCE_OFFSET],
    )
    cells, sums, differences = (
        counts[0] + (same_sum & same_difference),
        counts[1] + same_sum,
        counts[2] + same_difference,
    )
    return np.uint8(cells), np.uint8(sums), np.uint8(differences)


@compile_kernel(forceinline=True)
def _load_counts(matches: Array, i: int) -> _Counts:
    return matches[i], matches[i + _LINE_LENGTH], matches[i + 2 * _LINE_LENGTH]


@compile_kernel(forceinline=True)
def _store_counts(counts: _Counts, matches: Array, i: int) -> None:
    matches[i], matches[i + _LINE_LENGTH], matches[i + 2 * _LINE_LENGTH] = counts
