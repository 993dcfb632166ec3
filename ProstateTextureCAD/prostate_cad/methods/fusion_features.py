"""The features of `fusion`: T2 and ADC at several scales, position, and high-b brightness."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from ..features.brightness import (
    REFERENCE_ADC,
    compute_brightness_and_excess,
    compute_extent_ml,
    compute_relative_signal,
    compute_restriction,
    estimate_adc_scale,
)
from ..features.multiscale import compute_contrast_maps, compute_fine_texture, compute_position_maps
from ..pipeline.contract import Features, stack_columns
from ..pipeline.images import PreprocessedImages
from ..preprocessing.grid import build_working_grid, dilate_region, get_region_mask
from ..volume import Array, Mask, Volume

if TYPE_CHECKING:
    from .fusion import Fusion

NETWORK_GROUPS = ("adc", "t2", "position", "dti")  # a network's input is named GROUP_NAME
BRIGHTNESS = "high_b_brightness"
EXTENT = "extent_ml"
OUTSIDE = "outside_mm"
MEASURED_ADC = "measured_adc"

_MAX_RELATIVE_ADC = 1.5  # fluid; more says nothing about cancer
# A large tumour lowers its gland's reference by up to this factor. Where high-b can confirm
# restriction, so slight a rescaling is therefore not applied.
_SCALE_TOLERANCE = 1.15
_MAX_T2_Z_SCORE = 4.0
_RECTAL_MARGIN_MM = 1.6  # the rectal wall begins about this far behind the capsule
_RECTAL_HALF_WIDTH_MM = 15.0


def extract_fusion_features(method: Fusion, images: PreprocessedImages) -> Features:
    """Compute every feature of the gland and its margin, short of the rectal wall.

    Parameters
    ----------
    method : Fusion
        The settings and the variant.
    images : PreprocessedImages

    Returns
    -------
    Features
        Its `extras` hold the age and gland volume, where they are known.
    """
    study, grid, diffusion = images.study, images.grid, images.diffusion
    assert study.pz is not None
    spacing_mm, gland_mask = grid.spacing_mm, get_region_mask(study)
    # If the position of the diffusion images is uncertain, the masks cover both possibilities.
    gland, pz = (diffusion.alignment.map_mask(mask, grid) for mask in (gland_mask, study.pz))
    region, outside_mm = dilate_region(study, grid, method.margin_mm, gland)
    rectum = Volume(_find_rectal_wall(gland, spacing_mm), grid).resample_array(region.grid)
    rectum &= ~gland_mask.resample_array(region.grid)
    assessed = images.restrict_to_coverage(Volume(region.array & ~rectum, region.grid))
    mask = assessed.resample_array(grid)

    source = diffusion.acquired
    source_gland = diffusion.alignment.map_mask(gland_mask, source.grid)
    scale = estimate_adc_scale(source.adc, source.valid, source_gland, source.grid.spacing_mm)
    adc = diffusion.adc * np.float32(scale)
    t2, t2_texture = _normalise_t2(images)
    relative_adc = np.minimum(adc / REFERENCE_ADC, _MAX_RELATIVE_ADC)
    groups = {
        "adc": compute_contrast_maps(relative_adc, gland, pz, spacing_mm),
        "t2": compute_contrast_maps(t2, gland, pz, spacing_mm) | {"fine_texture": t2_texture},
        "position": compute_position_maps(gland, pz, spacing_mm),
        "dti": images.dti.maps if "dti" in method.required_inputs else {},
    }
    maps = {f"{group}_{name}": image for group in groups for name, image in groups[group].items()}

    # Fat and the scanner's noise mask have a low ADC, and would otherwise pass for tumour.
    tissue = diffusion.valid & (adc > method.least_adc) & mask
    weights = tissue * np.exp(-outside_mm)
    if diffusion.has_weighted_images:
        adc = adc / np.float32(np.clip(scale, 1, _SCALE_TOLERANCE))
    restricted = compute_restriction(adc, weights, spacing_mm)
    brightness = np.ones_like(adc)
    if diffusion.has_weighted_images:
        reference = gland & tissue if (gland & tissue).any() else mask
        high_b = _compute_high_b(images, adc)
        signal = compute_relative_signal(
            high_b, adc, restricted, reference, diffusion.contrast.shading
        )
        sigma = method.smoothing_mm / spacing_mm
        maps[BRIGHTNESS] = brightness = compute_brightness_and_excess(signal, weights, sigma)[0]
    # Without high-b, the muscle and fat beside the gland would join a restricted region.
    extent_mask = mask & (outside_mm <= (2 if diffusion.has_weighted_images else 0))
    maps[EXTENT] = compute_extent_ml(brightness, restricted * extent_mask, grid.voxel_ml)
    maps |= {OUTSIDE: outside_mm, MEASURED_ADC: diffusion.adc}

    volume_ml = None if study.is_gland_truncated else study.gland_volume_ml
    clinical = {"age": study.age, "gland_volume_ml": volume_ml}
    extras = {name: np.array(value) for name, value in clinical.items() if value}
    columns = stack_columns({name: image[mask] for name, image in maps.items()})
    return Features(grid, mask, *columns, assessed, extras)


def _normalise_t2(images: PreprocessedImages) -> tuple[Array, Array]:
    """Return the T2's z-score over the gland and its fine texture, both on the working grid."""
    study = images.study
    grid = build_working_grid(study, images.grid.spacing_mm[1] / 2)
    t2 = study.image.resample_array(grid, extend=True)
    gland = get_region_mask(study).resample_array(grid)
    t2 = (t2 - t2[gland].mean()) / (t2[gland].std() or 1)
    t2 = np.clip(t2, -_MAX_T2_Z_SCORE, _MAX_T2_Z_SCORE)
    z_score, texture = (
        Volume(image, grid).resample_array(images.grid, extend=True)
        for image in (t2, compute_fine_texture(t2, gland, grid.spacing_mm))
    )
    return z_score, texture


def _compute_high_b(images: PreprocessedImages, adc: Array) -> Array:
    """Extrapolate the highest acquired b-value to the method's, with the rescaled `adc`."""
    diffusion = images.diffusion
    nearest = min(diffusion.corrected.images, key=lambda b_value: abs(b_value - diffusion.b_value))
    decay = np.exp(np.float32((nearest - diffusion.b_value) * 1e-6) * np.minimum(adc, 2500))
    return diffusion.compute_weighted_image(nearest) * decay


def _find_rectal_wall(gland: Mask, spacing_mm: Array) -> Mask:
    """Find the voxels near the midline that lie behind the gland, beyond a thin margin."""
    indices = np.indices(gland.shape)
    distance_mm, nearest = ndimage.distance_transform_edt(~gland, spacing_mm, return_indices=True)
    behind_mm = (indices[1] - nearest[1]) * spacing_mm[1]
    lateral_mm = np.abs(indices[2] - indices[2][gland].mean()) * spacing_mm[2]
    is_behind = (distance_mm > _RECTAL_MARGIN_MM) & (behind_mm > 0)
    return is_behind & (lateral_mm <= _RECTAL_HALF_WIDTH_MM)
