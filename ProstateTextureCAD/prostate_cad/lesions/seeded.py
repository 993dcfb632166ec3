"""Segmenting a lesion from one point inside it, as a first mask for the reader to edit."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..common.errors import InputError
from ..volume import Volume

_MAX_RADIUS_MM = 10.0
_RADIUS_MM = 8.0  # of the mask in uniform tissue
_CORE_RADIUS_MM = 2.0
_SMOOTHING_MM = 1.0
_T2_WEIGHT = 0.6  # the rest is the ADC's
_CONTRAST_WEIGHT = 2.0
_MIN_CONTRAST = -0.05
_MIN_CORE_INTENSITY = 0.3


def segment_from_seed(
    t2: Volume, adc: Volume | None, gland: Volume | None, seed_lps_mm: ArrayLike
) -> Volume:
    """Segment the connected tissue near a point that is about as dark as that point.

    A voxel's cost is its brightness above the seed's, plus its squared distance from the seed,
    plus a penalty for crossing the capsule. The mask is the seed's component of cost below 1.

    Parameters
    ----------
    t2 : Volume
        Axial.
    adc : Volume, optional
        Aligned with `t2`, and 0 where it was not measured.
    gland : Volume, optional
    seed_lps_mm : array of 3 floats

    Returns
    -------
    Volume
        A boolean mask on a crop of the grid of `t2`. It contains the seed.

    Raises
    ------
    InputError
        If `seed_lps_mm` lies outside `t2`.
    """
    seed, spacing_mm = np.rint(t2.grid.to_index(seed_lps_mm)).astype(int), t2.grid.spacing_mm
    if (seed < 0).any() or (seed >= t2.grid.shape).any():
        raise InputError("The point lies outside the T2.")
    margin = np.ceil((_MAX_RADIUS_MM + 3 * _SMOOTHING_MM) / spacing_mm).astype(int)
    start = np.maximum(seed - margin, 0)
    box = tuple(map(slice, start, np.minimum(seed + margin + 1, t2.grid.shape)))
    grid, seed_index = t2.grid.crop(box), tuple(seed - start)
    intensity = _normalise_intensity(t2, gland).resample_array(grid)
    if adc is not None:
        adc_values = _normalise_intensity(adc, gland).resample_array(grid)
        blended = _T2_WEIGHT * intensity + (1 - _T2_WEIGHT) * adc_values
        intensity = np.where(adc_values > 0, blended, intensity)
    sigma = (0, *(_SMOOTHING_MM / spacing_mm[1:]))
    intensity = ndimage.gaussian_filter(intensity, sigma)
    offsets_mm = (np.moveaxis(np.indices(grid.shape), 0, -1) - seed_index) * spacing_mm
    distance_mm = np.linalg.norm(offsets_mm, axis=-1)
    is_core = (distance_mm <= _CORE_RADIUS_MM) & (offsets_mm[..., 0] == 0)
    core = intensity[is_core].mean()
    contrast = np.maximum((intensity - core) / max(core, _MIN_CORE_INTENSITY), _MIN_CONTRAST)
    cost = _CONTRAST_WEIGHT * contrast + (distance_mm / _RADIUS_MM) ** 2
    if gland is not None and (inside := gland.resample_array(grid))[is_core].any():
        cost += 1 - ndimage.gaussian_filter(inside.astype(np.float32), sigma)
    labels, _ = ndimage.label((cost < 1) | is_core)
    return Volume(labels == labels[seed_index], grid)


def _normalise_intensity(image: Volume, gland: Volume | None) -> Volume:
    """Divide by the median of the positive voxels in the gland, or else in the image."""
    values = image.array[gland.resample_array(image.grid)] if gland else image.array
    values = values[values > 0]
    return Volume(image.array / np.float32(np.median(values) if values.size else 1), image.grid)
