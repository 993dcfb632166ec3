"""Linear filtering for the gradient, edge, Gabor and Kirsch maps."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..jit import compile_kernel
from .arguments import Array, MaskedImage
from .windows import FeatureTables, compute_window_maps

_TILE_SIZE = 1024  # sums that stay in the first-level cache


def correlate_stencils(source: Array, stencils: Array) -> Array:
    """Compute Σ stencil[r, c] × source[y + r, x + c] for each stencil.

    Parameters
    ----------
    source : (row, column) array
    stencils : (stencil, height, width) array

    Returns
    -------
    (stencil, row − height + 1, column) array
        The last `width - 1` columns are undefined; keeping them makes the loop contiguous.
    """
    count, height, _ = stencils.shape
    out = np.empty((count, source.shape[0] - height + 1, source.shape[1]))
    source = np.ascontiguousarray(source, np.float64)
    _correlate_flat(source.ravel(), source.shape[1], stencils, out.reshape(count, -1))
    return out


def compute_stencil_maps(
    region: MaskedImage, names: tuple[str, ...], stencils: Mapping[str, tuple[Array, ...]]
) -> dict[str, Array]:
    """Apply named 3 × 3 stencils at each mask voxel.

    Parameters
    ----------
    region : MaskedImage
    names : tuple of str
    stencils : mapping
        For each name, one stencil for its response, or two for the magnitude of their responses.

    Returns
    -------
    dict of arrays
        For each feature, one value per mask voxel, in the order of `image[mask]`.
    """
    stacks = [np.array(stencils[name], np.float64) for name in names]

    def compute_tables(band: Array) -> FeatureTables:
        band, table = band.astype(np.float64), np.empty((len(names), band.shape[1]))
        for row, stack in zip(table, stacks, strict=True):
            if len(stack) == 1:
                _correlate_flat(band.ravel(), band.shape[1], stack, row[None])
            else:
                compute_magnitude(*correlate_stencils(band, stack)[:, 0], row)
        yield names, table

    return compute_window_maps(region, 3, names, compute_tables)


@compile_kernel
def compute_magnitude(first: Array, second: Array, out: Array) -> None:
    """Write the element-wise √(first² + second²) to `out`."""
    for i in range(out.size):
        out[i] = np.sqrt(first[i] * first[i] + second[i] * second[i])


@compile_kernel
def _correlate_flat(source: Array, stride: int, stencils: Array, out: Array) -> None:
    """Accumulate four taps per pass, since the loop is limited by stores."""
    count, height, width = stencils.shape
    for start in range(0, out.shape[1], _TILE_SIZE):
        source_tile = source[start:]
        for index in range(count):
            total, stencil = out[index, start : start + _TILE_SIZE], stencils[index]
            for i in range(total.size):
                total[i] = 0.0
            for k in range(0, height * width, 4):
                a, offset_a = _get_tap(stencil, k, stride)
                b, offset_b = _get_tap(stencil, k + 1, stride)
                c, offset_c = _get_tap(stencil, k + 2, stride)
                d, offset_d = _get_tap(stencil, k + 3, stride)
                if a != 0 or b != 0 or c != 0 or d != 0:
                    for i in range(min(total.size, out.shape[1] - width + 1 - start)):
                        n = np.uintp(i)
                        total[i] += (
                            a * source_tile[offset_a + n] + b * source_tile[offset_b + n]
                        ) + (c * source_tile[offset_c + n] + d * source_tile[offset_d + n])


@compile_kernel(forceinline=True)
def _get_tap(stencil: Array, k: int, stride: int) -> tuple[float, np.uintp]:
    """Return the k-th weight and its source offset, or weight 0 beyond the last tap."""
    r, c = divmod(k, stencil.shape[1])
    return (stencil[r, c], np.uintp(r * stride + c)) if k < stencil.size else (0.0, np.uintp(0))
