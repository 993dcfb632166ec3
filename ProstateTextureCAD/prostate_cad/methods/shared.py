"""Intensity standardisation and score smoothing that the papers' methods share."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ..features.brightness import estimate_adc_scale
from ..features.local import apply_masked_gaussian
from ..pipeline.contract import Features
from ..pipeline.images import PreprocessedImages
from ..preprocessing.grid import get_region_mask
from ..preprocessing.normalisation import compute_tissue_level
from ..volume import Array, Mask

AdcScale = Literal["gland", "scanner"]

# A slice's statistics are shrunk towards the volume's, which weigh as much as this area of tissue.
_LEVEL_PRIOR_MM2 = 30.0
_Z_SCORE_PRIOR_MM2 = 10.0


def compute_adc_factor(images: PreprocessedImages, adc_scale: AdcScale) -> np.float32:
    """Return the factor by which a method multiplies the ADC.

    Parameters
    ----------
    images : PreprocessedImages
    adc_scale : {"gland", "scanner"}
        "gland" makes the gland's upper quartile the same for every vendor. "scanner" keeps the
        values, with factor 1.

    Returns
    -------
    numpy.float32
    """
    if adc_scale == "scanner":
        return np.float32(1)
    source = images.diffusion.acquired
    gland = images.diffusion.alignment.map_mask(get_region_mask(images.study), source.grid)
    return np.float32(estimate_adc_scale(source.adc, source.valid, gland, source.grid.spacing_mm))


def compute_slice_levels(image: Array, tissue: Mask, pixel_mm: float) -> Array:
    """Compute a tissue's median plus interquartile range in each slice.

    Parameters
    ----------
    image, tissue : (slice, row, column) arrays
    pixel_mm : float

    Returns
    -------
    (slice, 1, 1) float32 array
        A slice with little or no `tissue` gets the level of the whole volume.
    """
    areas_mm2 = tissue.sum(axis=(1, 2)) * pixel_mm**2
    slice_levels = [
        compute_tissue_level(plane[mask]) if mask.any() else 0.0
        for plane, mask in zip(image, tissue, strict=True)
    ]
    prior = _LEVEL_PRIOR_MM2 * compute_tissue_level(image[tissue])
    levels = (areas_mm2 * slice_levels + prior) / (areas_mm2 + _LEVEL_PRIOR_MM2)
    return levels.astype(np.float32)[:, None, None]


def normalise_slices(z_scores: Array, tissue: Mask, pixel_mm: float) -> Array:
    """Give a tissue zero mean and unit variance in each slice.

    Parameters
    ----------
    z_scores : (slice, row, column) array
        An image with zero mean and unit variance over all of `tissue`.
    tissue : (slice, row, column) bool array
    pixel_mm : float

    Returns
    -------
    float32 array
        A slice with little or no `tissue` is left nearly unchanged.
    """
    prior_count = _Z_SCORE_PRIOR_MM2 / pixel_mm**2
    counts = tissue.sum(axis=(1, 2), keepdims=True) + prior_count
    centred = z_scores - (z_scores * tissue).sum(axis=(1, 2), keepdims=True) / counts
    variances = ((centred**2 * tissue).sum(axis=(1, 2), keepdims=True) + prior_count) / counts
    return (centred / np.sqrt(variances)).astype(np.float32)


def smooth_scores(features: Features, scores: Array, sigma_mm: float) -> Array:
    """Smooth voxel scores by a Gaussian within the assessed region.

    Parameters
    ----------
    features : Features
    scores : array
        One value per row of `features`.
    sigma_mm : float
        0 returns `scores` unchanged.

    Returns
    -------
    array
        One value per row.
    """
    if not sigma_mm:
        return scores
    image, sigma = features.scatter_to_image(scores), sigma_mm / features.grid.spacing_mm
    return apply_masked_gaussian(image, features.region, sigma)[features.mask]
