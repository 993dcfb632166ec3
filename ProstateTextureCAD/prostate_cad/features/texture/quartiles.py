"""The minimum, quartiles and maximum of a sliding window, by a sorting network.

A network has no branches, so one instruction serves many windows. Each column is sorted once, and
sorted columns are merged in twos, fours and so on, each merge serving every window that holds it.
An odd square is one more than a multiple of four, so every quartile is one of the pixels.
"""

from __future__ import annotations

from functools import cache
from itertools import zip_longest

import numpy as np

from ..jit import compile_kernel
from .arguments import Array
from .windows import allocate_aligned

NAMES = (
    *("minimum", "percentile_25", "median", "percentile_75", "maximum"),
    *("range", "interquartile_range"),
)
_LANE_COUNT = 96  # columns sorted side by side


def compute_window_quartiles(band: Array, table: Array) -> None:
    """Compute the order statistics of each window of a band.

    Parameters
    ----------
    band : (window, column) array
    table : array
        Output, with one row for each of NAMES.
    """
    window = len(band)
    _run_sorting_network(
        band,
        *_build_sorting_network(window),
        allocate_aligned(((window**2 + 1) * _LANE_COUNT,), band.dtype),
        table,
    )


@cache
def _build_sorting_network(window: int) -> tuple[Array, Array]:
    """Return the network's steps, and the lines that then contain the five results.

    A step (a, b, 0) puts the minimum of lines a and b in a, and the maximum in b. A step (a, b, n)
    copies b to a, shifted by n columns.
    """
    steps: list[tuple[int, int, int]] = []

    def merge_lines(first: list[int], second: list[int]) -> list[int]:
        """Batcher's odd-even merge (Knuth 5.3.4) of two lists of lines in order."""
        if not (first and second):
            return first + second
        if len(first) == len(second) == 1:
            steps.append((first[0], second[0], 0))
            return first + second
        even, odd = merge_lines(first[::2], second[::2]), merge_lines(first[1::2], second[1::2])
        steps.extend((a, b, 0) for a, b in zip(odd, even[1:], strict=False))
        return [line for pair in zip_longest(even, odd) for line in pair if line is not None]

    def sort_lines(lines: list[int]) -> list[int]:
        half = len(lines) // 2
        return merge_lines(sort_lines(lines[:half]), sort_lines(lines[half:])) if half else lines

    def copy_lines(lines: list[int], shift: int) -> list[int]:
        copies = [next(free_lines) for _ in lines]
        steps.extend((copy, line, shift) for copy, line in zip(copies, lines, strict=True))
        return copies

    free_lines = iter(range(window, window**2))
    lines, parts, covered = sort_lines(list(range(window))), [], 0
    for width in (2**bit for bit in range(window.bit_length() - 1)):
        if window & width:  # a window is made of parts as its width is of powers of two
            covered += width
            parts.append(copy_lines(lines, window - covered))
        lines = merge_lines(lines, copy_lines(lines, width))
    for part in parts:
        lines = merge_lines(lines, part)
    results = lines[:: window**2 // 4]
    live_lines, live_steps = set(results), []
    for a, b, shift in reversed(steps):
        if a in live_lines or (b in live_lines and not shift):
            live_lines.update((a, b))
            live_steps.append((a * _LANE_COUNT, b * _LANE_COUNT, shift))
    return np.array(live_steps[::-1], np.uint32), np.array(results) * _LANE_COUNT


@compile_kernel
def _run_sorting_network(
    band: Array, steps: Array, results: Array, lanes: Array, table: Array
) -> None:
    window, columns = band.shape
    lanes[:] = 0
    # Without the zero added, a swap compiles to a masked store, six times slower on AMD.
    zero = np.float32(0)
    for start in range(0, columns - window + 1, _LANE_COUNT - window + 1):
        width = min(_LANE_COUNT, columns - start)
        for row in range(window):
            for i in range(width):
                lanes[np.uintp(row * _LANE_COUNT + i)] = band[row, np.uintp(start + i)]
        for step in range(len(steps)):
            a, b, shift = steps[step, 0], steps[step, 1], steps[step, 2]
            if shift:
                for i in range(_LANE_COUNT):
                    lanes[np.uintp(a + i)] = lanes[np.uintp(b + shift + i)]
            else:
                for i in range(_LANE_COUNT):
                    first, second = lanes[np.uintp(a + i)], lanes[np.uintp(b + i)]
                    lanes[np.uintp(a + i)] = min(first, second) + zero
                    lanes[np.uintp(b + i)] = max(first, second) + zero
        for row, line in enumerate(results):
            for i in range(width - window + 1):
                table[row, np.uintp(start + i)] = lanes[np.uintp(line + i)]
    for i in range(columns - window + 1):
        table[5, i] = table[4, i] - table[0, i]
        table[6, i] = table[3, i] - table[1, i]
