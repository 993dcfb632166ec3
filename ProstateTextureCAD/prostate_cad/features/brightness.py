"""How far diffusion is restricted, from the ADC and a high-b image together.

The ADC is independent of the coil, but its scale depends on the scanner and it is also low in
fibrous tissue. High-b signal separates tumour from fibrous tissue, but it has no unit and follows
the coil. So the rescaled ADC sets the reference level of high-b, and caps each voxel's signal.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..volume import Array, Mask
from .local import apply_masked_gaussian

BENIGN_ADC = 1300.0  # 10⁻⁶ mm²/s: the median of a usual gland
_RESTRICTED_ADC = (900.0, 1050.0)  # wholly under the first, not at all over the second
_ADC_SMOOTHING_MM = 1.5
_B_VALUE = 1400e-6  # in the reciprocal of the ADC's unit
_USUAL_SLOPE = 850e-6  # of log signal against ADC in benign tissue, at that b-value
_MIN_EXCESS = 0.05  # below this, differences between benign voxels mean nothing
_USUAL_EXCESS = 0.135
_MIN_TUMOUR_BRIGHTNESS = 0.2  # the log brightness that tells restricted tissue from fibre

REFERENCE_ADC = 1550.0  # 10⁻⁶ mm²/s: the 75th percentile of a usual gland
_SURROUNDINGS_MM = (3.0, 15.0)  # from the gland's surface
_GLAND_TO_SURROUNDINGS = (0.66, 0.8)  # the lowest ratio of their references, and a typical one
_MIN_TISSUE_TO_FLUID = 0.38  # a lower median is that of unmasked fat
_MIN_SURROUNDINGS_ML = 5.0
_SURROUNDINGS_ADC = 1900.0  # assumed where they were not measured


def estimate_adc_scale(adc: Array, valid: Mask, gland: Mask, spacing_mm: Array) -> float:
    """Estimate the factor that takes a scanner's ADC to the scale of a usual gland.

    The reference is the gland's 75th percentile. If that is too low for the surrounding tissue, as
    in a gland full of tumour, it is taken from the surroundings instead.

    Parameters
    ----------
    adc : ndarray
        In 10⁻⁶ mm²/s.
    valid, gland : ndarray of bool
        The measured voxels, and the gland.
    spacing_mm : ndarray
        Voxel size along each axis.

    Returns
    -------
    float
        `REFERENCE_ADC` over the reference; 1 if no voxel of the gland is valid.
    """
    if not (gland & valid).any():
        return 1.0
    reference = np.percentile(adc[gland & valid], 75)
    distance_mm = ndimage.distance_transform_edt(~gland, spacing_mm)
    ring = adc[valid & (distance_mm > _SURROUNDINGS_MM[0]) & (distance_mm < _SURROUNDINGS_MM[1])]
    surroundings = _SURROUNDINGS_ADC
    if ring.size * spacing_mm.prod() >= 1000 * _MIN_SURROUNDINGS_ML:
        # The geometric mean of soft tissue and fluid varies less than either.
        tissue, fluid = np.percentile(ring, (50, 97))
        surroundings = np.sqrt(max(tissue, _MIN_TISSUE_TO_FLUID * fluid) * fluid)
    lowest, typical = np.multiply(_GLAND_TO_SURROUNDINGS, surroundings)
    return float(REFERENCE_ADC / max(reference, min(2 * lowest - reference, typical)))


def compute_restriction(adc: Array, weights: Array, spacing_mm: Array) -> Array:
    """Map the smoothed `adc` to 0 for benign tissue and 1 for tumour, under `weights`."""
    smooth = apply_masked_gaussian(adc, weights, _ADC_SMOOTHING_MM / spacing_mm)
    return np.interp(smooth, _RESTRICTED_ADC, (1, 0)).astype(np.float32)


def compute_relative_signal(
    high_b: Array, adc: Array, restricted: Array, gland: Mask, shading: float = 0.0
) -> Array:
    """Compute the b = 1400 signal over that of benign tissue, capped by what the ADC supports.

    The benign level is the median that the gland would have if its restricted voxels had a benign
    ADC, so it does not depend on how much of the gland is tumour.

    Parameters
    ----------
    high_b : ndarray
        The image at b = 1400 s/mm².
    adc : ndarray
        In 10⁻⁶ mm²/s, on the scale of a usual gland.
    restricted : ndarray
        From `compute_restriction`.
    gland : ndarray of bool
        The voxels that set the benign level.
    shading : float
        From 0 to 1; higher values tighten the cap.

    Returns
    -------
    ndarray
    """
    deficit = restricted * np.maximum(BENIGN_ADC - adc, 0)
    level = np.median((high_b * np.exp(-_B_VALUE * deficit))[gland]) or 1
    explained = _USUAL_SLOPE * (np.median((adc + deficit)[gland]) - adc)
    allowance = (1 - 0.9 * shading) * (0.2 * (1 - shading) + np.maximum(explained, 0))
    return np.minimum(high_b / level, np.exp(explained + allowance))


def compute_brightness_and_excess(
    signal: Array, weights: Array, sigma: Array
) -> tuple[Array, Array]:
    """Compute the logarithms of two Gaussian means of the relative `signal`; `sigma` is in voxels.

    Brightness is the plain mean. Excess is the root mean square of the signal above 1, over its
    usual value. It keeps a small lesion that the plain mean dilutes, and ignores dark spots.
    """
    mean = np.maximum(apply_masked_gaussian(signal, weights, sigma), 1e-3)
    squares = apply_masked_gaussian(np.maximum(signal - 1, 0) ** 2, weights, sigma)
    return np.log(mean), np.log(np.sqrt(squares + _MIN_EXCESS**2) / _USUAL_EXCESS)


def compute_extent_ml(brightness: Array, restricted: Array, voxel_ml: float) -> Array:
    """Compute the volume of the bright, restricted component that each voxel is in, or 0."""
    components, _ = ndimage.label(
        (brightness > _MIN_TUMOUR_BRIGHTNESS) & (restricted > 0.5), np.ones((3, 3, 3))
    )
    return (np.bincount(components.ravel()) * voxel_ml)[components] * (components > 0)
