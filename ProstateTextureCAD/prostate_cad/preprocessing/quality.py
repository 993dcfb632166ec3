"""Quality checks of a study's diffusion images. docs/flags.md explains each flag."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..study import Study
from ..volume import Array, Mask, Volume
from .diffusion import DiffusionMaps
from .grid import get_region_mask

# The training studies have 2 mm pixels, slices of 3 to 4.5 mm, and values well within the rest.
_MAX_PIXEL_MM = 3.0
_MAX_SLICE_MM = 5.5
_FLAGGED_NOISE, _REJECTED_NOISE = 0.25, 0.8
_FLAGGED_VALID_FRACTION, _REJECTED_VALID_FRACTION = 0.8, 0.3
_FLAGGED_COVERED_FRACTION = 0.97


def check_diffusion_quality(study: Study, maps: DiffusionMaps) -> tuple[Flag, ...]:
    """Check coverage, noise and resolution over the gland.

    Parameters
    ----------
    study : Study
        With its gland or PZ mask.
    maps : DiffusionMaps

    Returns
    -------
    tuple of Flag
        Those of `maps`, then those found here.

    Raises
    ------
    InputError
        If the gland has no signal, or almost only noise or missing values.
    """
    gland = get_region_mask(study).resample_array(maps.grid)
    if not gland.any():
        raise InputError("The segmented region is too small to assess.")
    input_name, tissue = maps.input_names[-1], gland & maps.covered
    display_name = study.get_display_name(input_name)
    if not tissue.any():
        raise InputError(f"{display_name} has no signal in the segmented region.")
    in_view = gland & Volume(maps.acquired.covered, maps.alignment.grid).resample_array(maps.grid)
    valid_fraction, covered_fraction = maps.valid[in_view].mean(), in_view[gland].mean()
    image = maps.weighted if maps.has_weighted_images else maps.adc
    noise = estimate_relative_noise(image, maps.grid.spacing_mm, tissue)
    if valid_fraction < _REJECTED_VALID_FRACTION or noise > _REJECTED_NOISE:
        raise InputError(f"{display_name} holds little but noise or holes over the prostate.")
    messages = {}
    if covered_fraction < _FLAGGED_COVERED_FRACTION:
        messages[FlagCode.INCOMPLETE_COVERAGE] = (
            f"There is no diffusion in {1 - covered_fraction:.0%} of the prostate: it is unknown."
        )
    if noise > _FLAGGED_NOISE:
        messages[FlagCode.LOW_SNR] = (
            "The diffusion signal is low against its noise: expect false lesions."
        )
    if valid_fraction < _FLAGGED_VALID_FRACTION:
        messages[FlagCode.ADC_SPARSE] = (
            f"The ADC is missing in {1 - valid_fraction:.0%} of the prostate."
        )
    slice_mm, *pixel_mm = getattr(study, input_name).grid.spacing_mm
    if max(pixel_mm) > _MAX_PIXEL_MM or slice_mm > _MAX_SLICE_MM:
        messages[FlagCode.COARSE_RESOLUTION] = (
            f"The diffusion voxels ({max(pixel_mm):.1f} mm wide, {slice_mm:.1f} mm thick) are far "
            "coarser than the model has seen: small lesions may be missed."
        )
    return (*maps.flags, *(Flag(code, message) for code, message in messages.items()))


def estimate_relative_noise(image: Array, spacing_mm: Array, tissue: Mask) -> float:
    """Return the robust standard deviation of `image` over its 3 mm local mean, in `tissue`."""
    smooth = ndimage.gaussian_filter(image, (0, *(3 / spacing_mm[1:])), truncate=2)[tissue]
    return float(1.48 * np.median(np.abs(image[tissue] / np.maximum(smooth, 1e-30) - 1)))
