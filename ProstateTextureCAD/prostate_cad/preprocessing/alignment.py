"""Align diffusion images with the T2, and resample them to a working grid."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from ..diagnostics import Flag, FlagCode
from ..features.local import apply_masked_gaussian
from ..study import Study
from ..volume import Array, Box, Grid, Mask, Volume
from .decay import compute_enclosing_box
from .grid import build_working_grid, get_region_mask
from .registration import MAX_SHIFT_MM, TransformType, compute_edge_field, register_edges

RegistrationMode = TransformType | Literal["none", "fine-translation"]

# Echo-planar distortion varies by a few millimetres across the gland, so no smaller translation
# is right everywhere.
_MIN_SHIFT_MM = 4.0
_MIN_FINE_SHIFT_MM = 0.5
_MIN_SHIFT_COMPONENT_MM = (0, 2, 2)  # along the images' slices, rows and columns
_MAX_UNFLAGGED_OFFSET_MM = 7.0
# No pair of images from different patients has met both limits.
_MIN_CONFIDENT_CORRELATION, _MAX_CONFIDENT_PEAK_RATIO = 0.27, 0.75
# The displacement that rotation and strain cause at the gland's radius.
_MIN_STRAIN_MM, _GLAND_RADIUS_MM = 2.5, 20.0

_PIXEL_MM = 1.6
_MARGIN_MM = 16.0
_FADE_MM = 3.0
_LOCAL_MEAN_SIGMA_MM = 6.0
_IMPUTATION_SIGMA_MM = 2.0
_IMPUTATION_PRIOR_WEIGHT = 0.02  # below this weight of valid neighbours, the median dominates


@dataclass(frozen=True, eq=False)
class T2Alignment:
    """The position of diffusion images after alignment, and their residual offset from the T2."""

    grid: Grid  # the images' own voxels, after `transform`
    # 4 × 4, from a T2 position to where the images show that tissue; two if that is uncertain.
    transforms_from_t2: tuple[Array, ...]
    shift_mm: float = 0.0  # the length of the applied translation
    notes: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    transform: Array | None = None  # 4 × 4, in LPS; None if the images were not moved

    def map_mask(self, mask: Volume, grid: Grid) -> Mask:
        """Return the voxels of `grid` where the images may show the tissue of the T2's `mask`."""
        moved_grids = map(mask.grid.apply_transform, self.transforms_from_t2)
        return np.any([Volume(mask.array, each).resample_array(grid) for each in moved_grids], 0)


@dataclass(frozen=True, eq=False)
class RegistrationTarget:
    """The fixed image of a registration, and the mask that weights it."""

    t2: Volume
    mask: Volume  # the gland, or the PZ alone
    grid: Grid  # on which the edge fields are compared

    @classmethod
    def from_study(cls, study: Study) -> RegistrationTarget:
        """Create the target from the T2 and the gland or PZ mask of `study`."""
        return cls(
            study.image, get_region_mask(study), build_working_grid(study, _PIXEL_MM, _MARGIN_MM)
        )

    def compute_source_box(self, source: Grid, grid: Grid) -> Box:
        """Return the box of `source` needed for registration and for resampling to `grid`."""
        corners = np.vstack([grid.get_corners_lps(), self.grid.get_corners_lps()])
        return compute_enclosing_box(source, corners, np.array([MAX_SHIFT_MM, 2, 2]))

    def compute_weights(self, grid: Grid, fade_mm: float = _FADE_MM) -> Array:
        """Return weights on `grid`: 1 inside the mask, decaying outside with sigma `fade_mm`."""
        fraction = Volume(self.mask.array.astype(np.float32), self.mask.grid).resample_array(grid)
        blurred = ndimage.gaussian_filter(fraction, fade_mm / grid.spacing_mm, truncate=3)
        return np.minimum(4 * blurred / (blurred.max() or 1), 1)


def align_to_t2(
    target: RegistrationTarget,
    image: Volume,
    covered: Mask,
    registration: RegistrationMode,
    name: str,
) -> T2Alignment:
    """Register an unweighted diffusion image to the T2, and move it only on clear evidence.

    If the image is not moved, masks are mapped to it instead. An offset then changes where a lesion
    is displayed, but not its score.

    Parameters
    ----------
    target : RegistrationTarget
    image : Volume
    covered : ndarray of bool
        The field of view of `image`.
    registration : {"none", "translation", "fine-translation", "rigid", "affine"}
        "fine-translation" also corrects small offsets, for a method that compares the T2 and the
        diffusion images voxel by voxel.
    name : str
        The name of the image in messages.

    Returns
    -------
    T2Alignment
    """
    grid = target.grid
    if registration == "none":
        return T2Alignment(image.grid, (np.eye(4),))
    t2 = target.t2.resample_array(grid)
    fixed = compute_edge_field(Volume(t2, grid), t2 != 0, grid.directions)
    # Dividing by the local mean keeps shading from creating or weakening edges.
    local_mean = apply_masked_gaussian(
        image.array, image.array > 0, (0, *_LOCAL_MEAN_SIGMA_MM / image.grid.spacing_mm[1:])
    )
    normalised = Volume(
        np.divide(image.array, local_mean, np.zeros_like(local_mean), where=local_mean > 0),
        image.grid,
    )
    fit = register_edges(
        fixed,
        target.compute_weights(grid),
        compute_edge_field(normalised, covered, grid.directions),
        "translation" if registration == "fine-translation" else registration,
    )
    shift_mm = float(np.linalg.norm(fit.translation_lps_mm))
    strain_mm = float(np.linalg.norm(fit.transform[:3, :3] - np.eye(3), 2)) * _GLAND_RADIUS_MM
    offset_mm, transform, correction = max(shift_mm, strain_mm), fit.transform, fit.transform
    if strain_mm < _MIN_STRAIN_MM:
        components_mm = fit.translation_lps_mm @ image.grid.directions
        transform = _build_translation(fit.translation_lps_mm)
        correction = _build_translation(
            image.grid.directions
            @ (components_mm * (abs(components_mm) >= _MIN_SHIFT_COMPONENT_MM))
        )
    is_far = offset_mm >= _MIN_SHIFT_MM
    is_moved = (
        is_far
        and fit.correlation >= _MIN_CONFIDENT_CORRELATION
        and fit.second_peak_ratio <= _MAX_CONFIDENT_PEAK_RATIO
    )
    applied = correction if is_moved else np.eye(4)
    is_fine = registration == "fine-translation" and shift_mm >= _MIN_FINE_SHIFT_MM
    if is_fine and fit.succeeded and (is_moved or not is_far):
        applied = transform
    applied = _snap_to_slices(image.grid.apply_transform(applied), grid) @ applied
    residual_transform = applied @ np.linalg.inv(transform)
    notes, flags = [], []
    if not fit.succeeded:
        message = (
            f"The {name} images could not be matched to the T2, and were left where their "
            "header puts them. Check that they are this patient's, and not badly distorted."
        )
        flags.append(Flag(FlagCode.REGISTRATION_FAILED, message))
    elif is_moved and offset_mm <= _MAX_UNFLAGGED_OFFSET_MM:
        notes.append(f"The {name} images were moved {shift_mm:.1f} mm to match the T2.")
    elif is_far:
        message = (
            f"The {name} images seem to lie {offset_mm:.0f} mm from the T2, and were "
            f"{'moved to match it' if is_moved else 'not moved, since the match is unsure'}. Both "
            "positions of the gland were searched: check on the images where each finding lies."
        )
        if offset_mm > _MAX_UNFLAGGED_OFFSET_MM:
            flags.append(Flag(FlagCode.LARGE_OFFSET, message))
        else:
            notes.append(message)
    is_uncertain = bool(flags) or (is_far and not is_moved)
    return T2Alignment(
        image.grid.apply_transform(applied),
        (residual_transform, applied) if is_uncertain else (residual_transform,),
        shift_mm * is_moved,
        tuple(notes),
        tuple(flags),
        transform=None if np.allclose(applied, np.eye(4), atol=0.05) else applied,
    )


def impute_invalid_voxels(images: Iterable[Array], valid: Mask, grid: Grid) -> list[Array]:
    """Replace invalid voxels by the Gaussian-weighted mean of their valid neighbours.

    Parameters
    ----------
    images : iterable of ndarray
    valid : ndarray of bool
    grid : Grid
        The grid of `images` and `valid`.

    Returns
    -------
    list of ndarray
    """
    sigma = _IMPUTATION_SIGMA_MM / grid.spacing_mm

    def smooth(values: Array) -> Array:
        return ndimage.gaussian_filter(values, sigma, output=np.float32, truncate=2)

    weight = smooth(valid.astype(np.float32)) + _IMPUTATION_PRIOR_WEIGHT
    imputed = []
    for image in images:
        median = np.median(image[valid]) if valid.any() else 0
        estimate = (smooth(image * valid) + _IMPUTATION_PRIOR_WEIGHT * median) / weight
        imputed.append(np.where(valid, image, estimate))
    return imputed


def resample_masks(valid: Mask, covered: Mask, source: Grid, grid: Grid) -> tuple[Mask, Mask]:
    """Resample `valid` and `covered` from `source` to `grid`, keeping the first in the second."""
    inside = Volume(covered, source).resample_array(grid)
    return Volume(valid, source).resample_array(grid) & inside, inside


def _build_translation(offset_lps_mm: Array) -> Array:
    transform = np.eye(4)
    transform[:3, 3] = offset_lps_mm
    return transform


def _snap_to_slices(source: Grid, t2: Grid) -> Array:
    """Return the translation that puts the slices of `source` on the nearest of `t2`.

    Interpolating between thick slices would blur a small lesion. The result is the identity if the
    two stacks differ in slice spacing or orientation.
    """
    to_t2_slice = np.linalg.solve(t2.affine, source.affine)[0]
    if np.abs(to_t2_slice[:3] - (1, 0, 0)) @ source.shape >= 0.5:
        return np.eye(4)
    centre_slice = to_t2_slice @ (source.shape[0] // 2, source.shape[1] / 2, source.shape[2] / 2, 1)
    return _build_translation((np.floor(centre_slice + 0.501) - centre_slice) * t2.affine[:3, 0])
