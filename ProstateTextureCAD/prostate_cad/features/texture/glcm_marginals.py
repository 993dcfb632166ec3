"""The entropy of the co-occurrence matrix's row sums in a sliding window.

The row sums count the grey levels at both ends of each pair. In any direction those are the
window's pixels twice, less some of its edges, so all four come from three histograms: of its top
row, its bottom row and the rows between. Several bins are packed in each 64-bit word, so one
addition moves them all, and one look-up gives the Σ c log₂ c of the bins in 16 of its bits.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ..jit import compile_kernel
from .arguments import Array
from .windows import compute_count_log_count

_TILE_SIZE = 128


def compute_marginal_sums(grey_levels: Array, levels: int, merged: bool) -> Array:
    """Compute Σ c log₂ c of the matrix's row sums in each window of a band.

    Parameters
    ----------
    grey_levels : (window, column) uint8 array
        A quantised band; see `windows`.
    levels : int
    merged : bool
        Whether the four directions share one matrix.

    Returns
    -------
    (1 or 4, window) array
    """
    window, columns = grey_levels.shape
    max_count = 2 * window * (window - 1) * (4 if merged else 1)
    bits = np.zeros((1 if merged else 4, columns - window + 1))
    _accumulate_marginal_sums(grey_levels, *_build_packing_tables(levels, max_count), bits)
    return bits


@cache
def _build_packing_tables(levels: int, max_count: int) -> tuple[Array, Array, Array]:
    """Return each level's word index and increment, and Σ c log₂ c for each 16-bit field.

    A field packs as many counts as fit, as digits in base `max_count + 1`.
    """
    digits = int(16 / np.log2(max_count + 1))
    field, digit = np.divmod(np.arange(levels), digits)
    unit = ((max_count + 1) ** digit << 16 * (field % 4)).astype(np.uint64)
    bits = compute_count_log_count(np.indices([max_count + 1] * digits)).sum(axis=0)
    return (field // 4).astype(np.uintp), unit, bits.ravel()


@compile_kernel
def _accumulate_marginal_sums(
    grey_levels: Array, word_indices: Array, unit: Array, field_bits: Array, bits: Array
) -> None:
    window, columns = grey_levels.shape
    strips = np.zeros((3, np.intp(word_indices[-1]) + 1, _TILE_SIZE), np.uint64)
    for start in range(0, columns - window + 1, _TILE_SIZE - window + 1):
        width = min(_TILE_SIZE, columns - start)
        for row in range(window):
            strip = (row > 0) + (row == window - 1)
            for i in range(width):
                level = grey_levels[row, np.uintp(start + i)]
                strips[strip, word_indices[level], i] += unit[level]
        for word in range(strips.shape[1]):
            tops, middles, bottoms = strips[0, word], strips[1, word], strips[2, word]
            if not (tops.any() or middles.any() or bottoms.any()):
                continue
            # Without the window's last column; those with "_right" are without its first.
            top = middle = bottom = np.uint64(0)
            for i in range(window - 1):
                top, middle, bottom = top + tops[i], middle + middles[i], bottom + bottoms[i]
            for i in range(width - window + 1):
                x, last = np.uintp(start + i), np.uintp(i + window - 1)
                top_all, bottom_all = top + tops[last], bottom + bottoms[last]
                middle_all = middle + middles[last]
                top_right, bottom_right = top_all - tops[i], bottom_all - bottoms[i]
                middle_right = middle_all - middles[i]
                rising, falling = bottom + top_right, top + bottom_right
                shared = middle + middle_right
                at_0, at_45, at_135 = shared + rising + falling, shared + rising, shared + falling
                at_90 = top_all + middle_all + middle_all + bottom_all
                if len(bits) == 1:
                    bits[0, x] += _sum_word_fields(at_0 + at_45 + at_90 + at_135, field_bits)
                else:
                    for index, counts in enumerate((at_0, at_45, at_90, at_135)):
                        bits[index, x] += _sum_word_fields(counts, field_bits)
                top, middle, bottom = top_right, middle_right, bottom_right
            tops[:] = middles[:] = bottoms[:] = 0


@compile_kernel(forceinline=True)
def _sum_word_fields(word: int, field_bits: Array) -> float:
    low = field_bits[np.uint16(word)] + field_bits[np.uint16(word >> 16)]
    return low + (field_bits[np.uint16(word >> 32)] + field_bits[np.uint16(word >> 48)])
