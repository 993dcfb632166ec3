"""Local averages restricted to a mask."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..volume import Array, Mask, compute_bounding_box

_GLOBAL_MEAN_WEIGHT = 1e-3  # the global mean dominates far from any weighted voxel
_BAND_PASS_SIGMAS_MM = (2.0, 10.0)


def apply_masked_gaussian(
    image: Array, weights: Array, sigma: ArrayLike, global_mean_weight: float = _GLOBAL_MEAN_WEIGHT
) -> Array:
    """Smooth an image by normalised Gaussian convolution.

    Parameters
    ----------
    image : array
    weights : array
        A mask, or weights from 0 to 1, in the shape of `image`.
    sigma : float or sequence of float
        In voxels.
    global_mean_weight : float
        Weight of the global mean, which is the result where no weighted voxel is near.

    Returns
    -------
    array
    """
    weights = weights.astype(np.float32)
    global_mean = np.sum(image * weights) / weights.sum() if weights.any() else image.mean()
    weighted_sum, weight_sum = (
        ndimage.gaussian_filter(array, sigma, mode="constant", truncate=3)
        for array in (image * weights, weights)
    )
    return (weighted_sum + global_mean_weight * global_mean) / (weight_sum + global_mean_weight)


def apply_band_pass(image: Array, mask: Mask, spacing_mm: Array) -> Array:
    """Subtract the 10 mm in-plane mean from the 2 mm mean, to suppress noise and coil shading.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    spacing_mm : (3,) array

    Returns
    -------
    array
        One value per mask voxel, in the order of `image[mask]`.
    """
    box = compute_bounding_box(mask)
    fine, coarse = (
        apply_masked_gaussian(image[box], mask[box], (0, *(mm / spacing_mm[1:])))
        for mm in _BAND_PASS_SIGMAS_MM
    )
    return (fine - coarse)[mask[box]]
