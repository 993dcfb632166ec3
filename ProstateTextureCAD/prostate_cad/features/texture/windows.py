"""Sliding windows over a mask, laid out as bands for the kernels.

Each horizontal run of mask voxels is copied with the pixels that its windows cover, and the copies
are concatenated into a *band*, one window high. Kernels then need no mask, border or slice logic:
window `i` is columns `i` to `i + window - 1`, and loops are long enough to vectorise. Windows that
span two runs are computed and discarded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from ..jit import compile_kernel
from ..threads import run_in_threads
from .arguments import Array, MaskedImage

# A band is long enough to amortise the Python overhead, and short enough to stay in cache.
_BAND_COLUMNS, _TALL_BAND_COLUMNS = 8000, 2000
_FIXED_POINT_SCALE = 2.0**40

FeatureTables = Iterator[tuple[tuple[str, ...], Array]]


def compute_window_maps(
    region: MaskedImage,
    window: int,
    names: Sequence[str],
    compute_tables: Callable[[Array], FeatureTables],
) -> dict[str, Array]:
    """Compute features of the window centred on each mask voxel, band by band.

    Parameters
    ----------
    region : MaskedImage
    window : int
        Odd width in pixels.
    names : sequence of str
    compute_tables : callable
        Takes a band and yields (row names, float64 table). A table has one column per band column.
        Its last `window - 1` columns, and rows not in `names`, are ignored.

    Returns
    -------
    dict of arrays
        For each feature, one value per mask voxel, in the order of `image[mask]`.
    """
    starts, lengths = _find_runs(region.mask)
    run_offsets = np.concatenate([[0], np.cumsum(lengths)])
    column_offsets = run_offsets + (window - 1) * np.arange(run_offsets.size)
    maps = np.empty((len(names), run_offsets[-1]), region.image.dtype)
    # An even number of equal bands balances two threads.
    band_count = 2 * -(
        -int(column_offsets[-1]) // (2 * (_BAND_COLUMNS if window <= 9 else _TALL_BAND_COLUMNS))
    )
    band_starts = np.searchsorted(
        column_offsets, np.arange(band_count + 1) * column_offsets[-1] // max(band_count, 1)
    ).tolist()

    @cache
    def get_map_indices(rows: tuple[str, ...]) -> Array:
        return np.array([names.index(row) if row in names else -1 for row in rows])

    def process_band(index: int, _: int) -> None:
        first, last = band_starts[index : index + 2]
        if first < last:
            band = np.empty(
                (window, column_offsets[last] - column_offsets[first]), region.image.dtype
            )
            _gather_band(region.image, starts[first:last], lengths[first:last], band)
            for rows, table in compute_tables(band):
                _scatter_table(
                    table, get_map_indices(rows), run_offsets[first : last + 1], window, maps
                )

    if names:
        run_in_threads(process_band, band_count)
    return dict(zip(names, maps, strict=True))


def compute_count_log_count(counts: Array) -> Array:
    """Return c log₂ c. A histogram of n items has entropy log₂ n − Σ c log₂ c / n."""
    return counts * np.log2(np.maximum(counts, 1))


def to_fixed_point(values: Array) -> tuple[Array, float]:
    """Return `values` as int64, and the value of one unit.

    Integer running sums do not drift, so a window's value is independent of where its band starts.
    """
    return np.rint(values * _FIXED_POINT_SCALE).astype(np.int64), 1 / _FIXED_POINT_SCALE


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype | type = np.float64) -> Array:
    """Allocate an uninitialised array on a 64-byte boundary, for aligned vector access."""
    size = np.dtype(dtype).itemsize
    for length in shape:
        size *= length
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def _find_runs(mask: Array) -> tuple[Array, Array]:
    """Return each run's flat start index, in rows padded by one column, and its length."""
    width = mask.shape[2]
    padded = np.zeros(1 + mask.size // width * (width + 1), bool)
    padded[1:].reshape(-1, width + 1)[:, :width] = mask.reshape(-1, width)
    changes = np.flatnonzero(padded[1:] != padded[:-1])
    return changes[::2].copy(), changes[1::2] - changes[::2]


@compile_kernel
def _reflect_index(index: int, length: int) -> int:
    while index < 0 or index >= length:
        index = -1 - index if index < 0 else 2 * length - 1 - index
    return index


@compile_kernel
def _gather_band(image: Array, starts: Array, lengths: Array, band: Array) -> None:
    _, height, width = image.shape
    window = band.shape[0]
    band_offset = 0
    for run in range(starts.size):
        line, column = divmod(starts[run], width + 1)
        slice_index, row = divmod(line, height)
        left, count = column - window // 2, lengths[run] + window - 1
        for r in range(window):
            y = _reflect_index(row + r - window // 2, height)
            if left >= 0 and left + count <= width:
                for i in range(count):
                    band[r, np.uintp(band_offset + i)] = image[slice_index, y, np.uintp(left + i)]
            else:
                for i in range(count):
                    band[r, band_offset + i] = image[
                        slice_index, y, _reflect_index(left + i, width)
                    ]
        band_offset += count


@compile_kernel
def _scatter_table(
    table: Array, map_indices: Array, run_offsets: Array, window: int, maps: Array
) -> None:
    """Copy each row with a non-negative map index to `maps`, skipping columns between runs."""
    for row, map_index in enumerate(map_indices):
        for run in range(run_offsets.size - 1 if map_index >= 0 else 0):
            map_offset = run_offsets[run]
            band_offset = map_offset - run_offsets[0] + run * (window - 1)
            for i in range(run_offsets[run + 1] - map_offset):
                maps[map_index, np.uintp(map_offset + i)] = table[row, np.uintp(band_offset + i)]
