"""In-plane downsampling by summing blocks of pixels."""

from __future__ import annotations

import numpy as np

from ..volume import Array, Grid


def compute_block_shape(grid: Grid, pixel_mm: float) -> Array:
    """Return the largest (rows, columns) of `grid` that span at most `pixel_mm`; at least 1."""
    return np.clip(pixel_mm / grid.spacing_mm[1:] + 0.01, 1, grid.shape[1:]).astype(int)


def downsample_grid(grid: Grid, block: Array) -> Grid:
    """Return the grid of `sum_blocks` for an image on `grid` and a `block` of (rows, columns)."""
    scale = np.diag([1.0, *block, 1])
    scale[1:3, 3] = (block - 1) / 2
    return Grid((grid.shape[0], *(grid.shape[1:] // block).tolist()), grid.affine @ scale)


def sum_blocks(image: Array, block: Array) -> Array:
    """Return the float32 sum of `image` over each complete `block` of (rows, columns)."""
    height, width = block
    rows, columns = image.shape[1] // height * height, image.shape[2] // width * width
    strips = image[:, :rows].reshape(len(image), -1, height, image.shape[2]).sum(2, np.float32)
    return np.sum([strips[..., j:columns:width] for j in range(width)], axis=0)
