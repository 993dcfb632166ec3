"""Per-voxel contrast at several scales, left-right asymmetry, and position in the gland.

Arrays are (slice, row, column) in LPS order, and each scale is in millimetres.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..volume import Array, Mask
from .local import apply_masked_gaussian

_IN_PLANE = np.array([0.0, 1.0, 1.0])
_OUTSIDE_WEIGHT = np.float32(0.02)  # of a voxel outside the gland in a local mean
_MAX_DISTANCE_MM = 15.0
_ZONE_SIGMA_MM = 3.0  # the uncertainty of the border between the zones


def smooth_in_plane(image: Array, sigma_mm: float, spacing_mm: Array) -> Array:
    """Apply a Gaussian filter with standard deviation `sigma_mm` within each slice."""
    sigma = sigma_mm * _IN_PLANE / spacing_mm
    return ndimage.gaussian_filter(image, sigma, mode="nearest", truncate=3)


def compute_contrast_maps(
    image: Array, gland: Mask, pz: Mask, spacing_mm: Array
) -> dict[str, Array]:
    """Compute 19 maps of local intensity, contrast, asymmetry and shape.

    Parameters
    ----------
    image : ndarray
        A normalised image. Every map but `z_score` is in its unit.
    gland, pz : ndarray of bool
        The gland, which must not be empty, and its peripheral zone.
    spacing_mm : ndarray
        Voxel size along each axis.

    Returns
    -------
    dict of str to ndarray
        One map for each feature name, with the shape of `image`.
    """
    weights = gland + _OUTSIDE_WEIGHT
    mean_1 = smooth_in_plane(image, 1.2, spacing_mm)
    mean_2, mean_4, mean_8 = (
        apply_masked_gaussian(image, weights, sigma_mm / spacing_mm) for sigma_mm in (2.4, 4, 8)
    )
    moment_1, moment_2 = (smooth_in_plane(image**n, 2.4, spacing_mm) for n in (1, 2))
    mirror = _find_mirror_columns(gland)
    window_3, window_4 = (_compute_window(radius_mm, spacing_mm) for radius_mm in (3, 4.5))
    pz_weight = apply_masked_gaussian(pz, gland, 1.5 / spacing_mm)
    pz_median, tz_median = (
        np.median(image[zone if zone.any() else gland]) for zone in (pz, gland & ~pz)
    )
    gradient_y, gradient_x = np.gradient(moment_1, *spacing_mm[1:], axis=(1, 2))
    hessian_yy, hessian_xy = np.gradient(gradient_y, *spacing_mm[1:], axis=(1, 2))
    hessian_xx = np.gradient(gradient_x, spacing_mm[2], axis=2)
    mean_curvature = (hessian_yy + hessian_xx) / 2
    anisotropy = np.hypot((hessian_yy - hessian_xx) / 2, hessian_xy)
    padded = np.pad(moment_1, ((1, 1), (0, 0), (0, 0)), "edge")
    return {
        "mean_1mm": mean_1,
        "mean_2mm": mean_2,
        "mean_4mm": mean_4,
        "mean_8mm": mean_8,
        "contrast_1mm": mean_1 - mean_2,
        "contrast_2mm": mean_2 - mean_8,
        "standard_deviation": np.sqrt(np.maximum(moment_2 - moment_1**2, 0)),
        "asymmetry_2mm": mean_2 - mean_2[..., mirror],
        "asymmetry_4mm": mean_4 - mean_4[..., mirror],
        "asymmetry_to_minimum": mean_2 - ndimage.minimum_filter(mean_2, window_3)[..., mirror],
        "below_local_maximum": ndimage.maximum_filter(mean_1, window_4) - mean_1,
        "above_local_minimum": mean_2 - ndimage.minimum_filter(mean_2, (3, *window_4[1:])),
        "zone_contrast": mean_2 - pz_weight * pz_median - (1 - pz_weight) * tz_median,
        "z_score": (mean_2 - np.median(mean_2[gland])) / max(mean_2[gland].std(), 1e-3),
        "gradient": np.hypot(gradient_y, gradient_x),
        "max_curvature": mean_curvature + anisotropy,
        "min_curvature": mean_curvature - anisotropy,
        "adjacent_slice_minimum": np.minimum(padded[2:], padded[:-2]),
        "adjacent_slice_maximum": np.maximum(padded[2:], padded[:-2]),
    }


def compute_fine_texture(image: Array, gland: Mask, spacing_mm: Array) -> Array:
    """Compute the local amplitude of detail from 0.6 to 1.5 mm, relative to its mean in `gland`."""
    detail = np.abs(
        smooth_in_plane(image, 0.6, spacing_mm) - smooth_in_plane(image, 1.5, spacing_mm)
    )
    return smooth_in_plane(detail, 2, spacing_mm) / max(detail[gland].mean(), 1e-6)


def compute_position_maps(gland: Mask, pz: Mask, spacing_mm: Array) -> dict[str, Array]:
    """Compute each voxel's position relative to the gland, never to the field of view.

    Parameters
    ----------
    gland, pz : ndarray of bool
        The gland, which must not be empty, and its peripheral zone.
    spacing_mm : ndarray
        Voxel size along each axis.

    Returns
    -------
    dict of str to ndarray
        Signed depths in mm, the local fraction of peripheral zone, and offsets from the centroid
        in units of about one gland radius.
    """
    voxels = np.argwhere(gland)
    centroid, radius = voxels.mean(axis=0), np.maximum(2 * voxels.std(axis=0), 1)
    superior, posterior, left = np.indices(gland.shape) - centroid[:, None, None, None]
    pz_depth_mm = _compute_signed_distance_mm(pz, spacing_mm)
    return {
        "depth_mm": _compute_signed_distance_mm(gland, spacing_mm),
        "pz_depth_mm": np.clip(pz_depth_mm, -_MAX_DISTANCE_MM, _MAX_DISTANCE_MM),
        "pz_fraction": apply_masked_gaussian(pz, gland, _ZONE_SIGMA_MM / spacing_mm),
        "superior": superior / radius[0],
        "posterior": posterior / radius[1],
        "lateral": np.abs(left) / radius[2],
        "midline_distance_mm": np.minimum(np.abs(left) * spacing_mm[2], _MAX_DISTANCE_MM),
    }


def _compute_signed_distance_mm(mask: Mask, spacing_mm: Array) -> Array:
    """Compute the distance to the surface of `mask`, positive inside it."""
    if not mask.any():
        return np.full(mask.shape, -_MAX_DISTANCE_MM)
    inside, outside = (ndimage.distance_transform_edt(part, spacing_mm) for part in (mask, ~mask))
    return inside - outside


def _find_mirror_columns(gland: Mask) -> Array:
    """Find each column's reflection about the centroid of `gland`."""
    columns = np.arange(gland.shape[2])
    midline = np.average(columns, weights=gland.sum(axis=(0, 1)))
    return np.clip(np.rint(2 * midline - columns).astype(int), 0, columns[-1])


def _compute_window(radius_mm: float, spacing_mm: Array) -> tuple[int, ...]:
    return tuple(2 * np.rint(radius_mm * _IN_PLANE / spacing_mm).astype(int) + 1)
