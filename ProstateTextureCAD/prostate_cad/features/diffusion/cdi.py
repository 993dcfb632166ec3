"""Correlated diffusion imaging (Wong, Glaister, Cameron and Haider, 2013)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ...volume import Array, Mask

_MIN_SIGNAL_RATIO = 1e-3  # relative to the median; lower signal is noise


def compute_log_ratio(image: Array, reference_mask: Mask) -> Array:
    """Compute log(image / its median in `reference_mask`), which is independent of intensity units.

    Parameters
    ----------
    image, reference_mask : arrays of one shape

    Returns
    -------
    float32 array
    """
    return np.log(
        np.maximum(image / (np.median(image[reference_mask]) or 1), _MIN_SIGNAL_RATIO),
        dtype=np.float32,
    )


def compute_correlated_diffusion(
    log_images: Sequence[Array], valid_mask: Mask, spacing_mm: ArrayLike, size_mm: float = 7.0
) -> Array:
    """Compute the log of the local mean of the product of b-value images, divided by their count.

    Parameters
    ----------
    log_images : sequence of (slice, row, column) arrays
        Logarithms of the b-value images.
    valid_mask : bool array
        Voxels that contribute to the mean. With none in its cube, a voxel keeps its own product.
    spacing_mm : (3,) array
    size_mm : float
        Side of the averaging cube. Voxels are weighted by their overlap with it, so that the result
        is independent of the grid.

    Returns
    -------
    float32 array
    """
    product = np.exp(np.sum(log_images, axis=0, dtype=float))
    sums = np.stack([product * valid_mask, valid_mask])
    for axis, width in enumerate(size_mm / np.asarray(spacing_mm), 1):
        radius = int(np.ceil(width / 2 - 0.5))
        weights = np.minimum(width / 2 + 0.5 - np.abs(np.arange(-radius, radius + 1)), 1)
        sums = ndimage.correlate1d(sums, weights, axis, mode="constant")
    mean = np.divide(sums[0], sums[1], out=product, where=sums[1] > 0)
    return (np.log(mean) / len(log_images)).astype(np.float32)
