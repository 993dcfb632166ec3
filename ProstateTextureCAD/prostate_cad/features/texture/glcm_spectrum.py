"""Haralick's maximal correlation coefficient in a sliding window.

It is the largest |eigenvalue| of P(i, j) / √(p(i) p(j)) once the trivial one, 1, is taken out.
Each window's matrix holds only the grey levels that occur in it. Many windows are solved side by
side, in the last axis, so that every loop vectorises: Householder reduction, then bisection.
"""

from __future__ import annotations

import numpy as np

from ..jit import compile_kernel
from .arguments import Array
from .windows import allocate_aligned

_LANE_COUNT = 64
_BISECTION_STEPS = 30


def compute_max_correlation(grey_levels: Array, pairs: Array, levels: int, out: Array) -> None:
    """Compute the maximal correlation coefficient of each window of a band.

    Parameters
    ----------
    grey_levels : (window, column) uint8 array
        A quantised band; see `windows`.
    pairs : (pair, 5) int array
        Row and column of both pixels, and the number of shifts that fit in a window.
    levels : int
    out : array
        Output; 1 for a constant window.
    """
    size = min(levels, grey_levels.shape[0] ** 2)
    _solve_windows(
        grey_levels,
        pairs,
        np.zeros((levels + 2, levels), np.int32),  # pairs, then the levels present, then pixels
        allocate_aligned((size * (size + 1) // 2 * _LANE_COUNT,)),
        allocate_aligned((size * _LANE_COUNT,)),
        allocate_aligned((4 * _LANE_COUNT,)),
        out,
    )


@compile_kernel
def _solve_windows(
    grey_levels: Array,
    pairs: Array,
    counts: Array,
    matrix: Array,
    vector: Array,
    scratch: Array,
    out: Array,
) -> None:
    window, columns = grey_levels.shape
    for x in range(window - 1):
        _advance_window(grey_levels, pairs, x, counts)
    for start in range(0, columns - window + 1, _LANE_COUNT):
        lanes, size = min(_LANE_COUNT, columns - window + 1 - start), 0
        for lane in range(lanes):
            _advance_window(grey_levels, pairs, start + lane + window - 1, counts)
            level_count = _copy_to_lane(counts, lane, size, matrix)
            size = max(size, level_count)
            out[start + lane] = 1.0 if level_count == 1 else 0.0
        _normalise_matrix(matrix, size, vector, scratch)
        _tridiagonalise_matrix(matrix, size, vector, scratch)
        for sign in (1.0, -1.0):
            _bisect_eigenvalue(matrix, size, sign, scratch, out[start : start + lanes])


@compile_kernel
def _advance_window(grey_levels: Array, pairs: Array, x: int, counts: Array) -> None:
    """Make `x` the window's last column. The last row of `counts` counts its pixels."""
    window, pixels = grey_levels.shape[0], counts[-1]
    for r in range(window):
        pixels[grey_levels[r, x]] += 1
        if x >= window:
            pixels[grey_levels[r, np.uintp(x - window)]] -= 1
    for p in range(pairs.shape[0]):
        r1, c1, r2, c2 = np.uintp(pairs[p, 0]), pairs[p, 1], np.uintp(pairs[p, 2]), pairs[p, 3]
        index = x - window + pairs[p, 4]
        if index >= 0:
            counts[
                grey_levels[r1, np.uintp(index + c1)], grey_levels[r2, np.uintp(index + c2)]
            ] += 1
        index = x - window
        if index >= 0:
            counts[
                grey_levels[r1, np.uintp(index + c1)], grey_levels[r2, np.uintp(index + c2)]
            ] -= 1


@compile_kernel(forceinline=True)
def _get_cell_offset(i: int, j: int) -> int:
    """Return the offset of the lanes of cell (i, j), for j ≤ i."""
    return (i * (i + 1) // 2 + j) * _LANE_COUNT


@compile_kernel
def _copy_to_lane(counts: Array, lane: int, cleared: int, matrix: Array) -> int:
    """Copy the levels that occur into a lane, and return their number. Spare rows are zero."""
    pixels, present = counts[-1], counts[-2]
    size = 0
    for level in range(pixels.size):
        present[np.uintp(size)] = level
        size += pixels[level] > 0
    for index in range(_get_cell_offset(cleared, 0), _get_cell_offset(size, 0)):
        matrix[np.uintp(index)] = 0.0
    for i in range(size):
        a, index = np.uintp(present[i]), _get_cell_offset(i, 0) + lane
        for j in range(i + 1):
            b = np.uintp(present[j])
            matrix[np.uintp(index + j * _LANE_COUNT)] = counts[a, b] + counts[b, a]
    return size


@compile_kernel
def _normalise_matrix(matrix: Array, size: int, roots: Array, total: Array) -> None:
    """Convert counts to P(i, j) / √(p(i) p(j)) − √(p(i) p(j))."""
    for index in range(size * _LANE_COUNT):
        roots[index] = 0.0
    for i in range(size):
        for j in range(size):
            cell, root = matrix[_get_cell_offset(max(i, j), min(i, j)) :], roots[i * _LANE_COUNT :]
            for n in range(_LANE_COUNT):
                root[n] += cell[n]
    for n in range(_LANE_COUNT):
        total[n] = 0.0
    for i in range(size):
        root = roots[i * _LANE_COUNT :]
        for n in range(_LANE_COUNT):
            total[n] += root[n]
            root[n] = np.sqrt(root[n])
    for i in range(size):
        for j in range(i + 1):
            cell, first, second = (
                matrix[_get_cell_offset(i, j) :],
                roots[i * _LANE_COUNT :],
                roots[j * _LANE_COUNT :],
            )
            for n in range(_LANE_COUNT):
                root_product = first[n] * second[n]
                value = (cell[n] * total[n] - root_product * root_product) / (
                    root_product * total[n]
                )
                cell[n] = value if root_product > 0 else 0.0


@compile_kernel(fastmath={"contract"})
def _tridiagonalise_matrix(matrix: Array, size: int, product: Array, scratch: Array) -> None:
    """Leave the diagonal in place, and the squares of the subdiagonal below it."""
    norm, scale, shift = scratch, scratch[_LANE_COUNT:], scratch[2 * _LANE_COUNT :]
    for i in range(size - 1, 0, -1):
        row, last = matrix[_get_cell_offset(i, 0) :], matrix[_get_cell_offset(i, i - 1) :]
        for n in range(_LANE_COUNT):
            norm[n] = shift[n] = 0.0
        for j in range(i):
            u, p = row[j * _LANE_COUNT :], product[j * _LANE_COUNT :]
            for n in range(_LANE_COUNT):
                norm[n] += u[n] * u[n]
                p[n] = 0.0
        for n in range(_LANE_COUNT):
            length = np.sqrt(norm[n])
            scale[n] = 1 / (norm[n] + abs(last[n]) * length) if norm[n] > 1e-60 else 0.0
            last[n] += length if last[n] > 0 else -length
        for j in range(i):
            p = product[j * _LANE_COUNT :]
            for k in range(i):
                cell, u = matrix[_get_cell_offset(max(j, k), min(j, k)) :], row[k * _LANE_COUNT :]
                for n in range(_LANE_COUNT):
                    p[n] += cell[n] * u[n]
            u = row[j * _LANE_COUNT :]
            for n in range(_LANE_COUNT):
                p[n] *= scale[n]
                shift[n] += p[n] * u[n]
        for j in range(i):
            u, p = row[j * _LANE_COUNT :], product[j * _LANE_COUNT :]
            for n in range(_LANE_COUNT):
                p[n] -= shift[n] * scale[n] * u[n] / 2
            for k in range(j + 1):
                cell, v, q = (
                    matrix[_get_cell_offset(j, k) :],
                    row[k * _LANE_COUNT :],
                    product[k * _LANE_COUNT :],
                )
                for n in range(_LANE_COUNT):
                    cell[n] -= u[n] * q[n] + p[n] * v[n]
        for n in range(_LANE_COUNT):
            last[n] = norm[n]


@compile_kernel
def _bisect_eigenvalue(matrix: Array, size: int, sign: float, scratch: Array, out: Array) -> None:
    """Raise `out` to the largest eigenvalue of sign × T.

    A bound b is above every eigenvalue when all the pivots of b − sign × T are positive. The
    first round tries `out` itself, which nearly always settles the negative side.
    """
    bound, pivot = scratch, scratch[_LANE_COUNT:]
    for n in range(_LANE_COUNT):
        bound[n] = out[n] if n < out.size else 1.0
    step = 0.5
    for iteration in range(_BISECTION_STEPS + 1):
        for n in range(_LANE_COUNT):
            pivot[n] = bound[n] - sign * matrix[n]
        for i in range(1, size):
            square, diagonal = (
                matrix[_get_cell_offset(i, i - 1) :],
                matrix[_get_cell_offset(i, i) :],
            )
            for n in range(_LANE_COUNT):
                following = bound[n] - sign * diagonal[n] - square[n] / pivot[n]
                pivot[n] = following if pivot[n] > 0 else 0.0
        if iteration == 0:
            has_converged = True
            for n in range(out.size):
                has_converged &= pivot[n] > 0
            if has_converged:
                return
        for n in range(_LANE_COUNT):
            if iteration == 0:
                bound[n] = step
            elif iteration < _BISECTION_STEPS:
                bound[n] += -step if pivot[n] > 0 else step
            elif pivot[n] <= 0:
                bound[n] += 2 * step
        step /= 2
    for n in range(out.size):
        out[n] = max(out[n], bound[n])
