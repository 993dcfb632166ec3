"""Align two visits on the surfaces of the gland and of its transition zone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from ...volume import Array, Grid, Mask, Volume, compute_dice

_VOXEL_MM = 1.25
_MARGIN_MM = 8
_SURFACE_POINT_COUNT = 500  # on each surface
_ROBUST_LOSS_SCALE_MM = 1.5  # the loss of a larger distance is linear
# A gland is nearly spherical, so its surface constrains rotation poorly. These are the penalties
# for one radian and for a strain of 1, as a distance in mm at every point.
_ROTATION_PENALTY_MM = 1.0
_STRAIN_PENALTY_MM = 3.0


@dataclass(frozen=True, eq=False)
class VisitAlignment:
    """Two 4 × 4 transforms from a later visit's LPS millimetres to an earlier visit's."""

    rigid: Array  # for pictures: it keeps sizes
    affine: Array  # for pairing: it also follows the gland's growth and compression
    gland_dice: float  # after the rigid transform


@threadpool_limits.wrap(1, "blas")  # threads only slow its small matrices down
def align_glands(
    gland: Volume, pz: Volume | None, to_gland: Volume, to_pz: Volume | None
) -> VisitAlignment:
    """Register the gland of one visit to that of another.

    Lesions are not used, so their growth cannot bias the alignment.

    Parameters
    ----------
    gland, pz : Volume
        The masks of the moving visit. `pz` may be None.
    to_gland, to_pz : Volume
        The masks of the fixed visit. `to_pz` may be None.

    Returns
    -------
    VisitAlignment
    """
    has_zones = pz is not None and to_pz is not None
    moving = _GlandShape.from_masks(gland, pz if has_zones else None)
    fixed = _GlandShape.from_masks(to_gland, to_pz if has_zones else None)

    def build_transform(parameters: Array, start: Array, *, strained: bool = True) -> Array:
        strain = np.zeros((3, 3))
        strain[np.triu_indices(3)] = parameters[6:] * strained
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(parameters[:3]).as_matrix() @ start
        matrix[:3, :3] = matrix[:3, :3] @ (np.eye(3) + strain + np.triu(strain, 1).T)
        matrix[:3, 3] = fixed.centre + parameters[3:6] - matrix[:3, :3] @ moving.centre
        return matrix

    def compute_residuals(parameters: Array, start: Array) -> Array:
        matrix = build_transform(parameters, start)
        distances = np.r_[
            moving.compute_distances(fixed, matrix),
            fixed.compute_distances(moving, np.linalg.inv(matrix)),
        ]
        distances /= (1 + (distances / _ROBUST_LOSS_SCALE_MM) ** 2) ** 0.25 * np.sqrt(
            len(distances)
        )
        return np.r_[
            distances, _ROTATION_PENALTY_MM * parameters[:3], _STRAIN_PENALTY_MM * parameters[6:]
        ]

    # The patient may have lain as before, or the slices may have been angled to the gland.
    grid_rotation = to_gland.grid.directions @ gland.grid.directions.T
    starts = [np.eye(3), grid_rotation] if 0 < np.trace(grid_rotation) < 2.98 else [np.eye(3)]
    scales = np.repeat([0.05, 1, 0.05], [3, 3, 6])
    fits = [
        least_squares(compute_residuals, np.zeros(12), args=(start,), x_scale=scales, ftol=1e-4)
        for start in starts
    ]
    fit, start = min(zip(fits, starts, strict=True), key=lambda pair: pair[0].cost)
    rigid = build_transform(fit.x, start, strained=False)
    aligned_gland = Volume(
        moving.gland.array, moving.gland.grid.apply_transform(rigid)
    ).resample_array(fixed.gland.grid)
    return VisitAlignment(
        rigid, build_transform(fit.x, start), compute_dice(aligned_gland, fixed.gland.array) or 0.0
    )


def transform_points(points_mm: ArrayLike, transform: Array) -> Array:
    """Apply the 4 × 4 `transform` to `points_mm`, which has one point in each row."""
    return np.asarray(points_mm) @ transform[:3, :3].T + transform[:3, 3]


@dataclass(frozen=True, eq=False)
class _GlandShape:
    gland: Volume
    centre: Array
    surfaces: list[tuple[Array, Array]]  # points on each, and the signed distance to it in mm

    @classmethod
    def from_masks(cls, gland: Volume, pz: Volume | None) -> _GlandShape:
        cropped = gland.crop_to_foreground().grid
        size_mm = cropped.spacing_mm * cropped.shape + 2 * _MARGIN_MM
        affine = np.eye(4)
        affine[:3, :3] = cropped.directions * _VOXEL_MM
        affine[:3, 3] = cropped.to_lps(-0.5 - _MARGIN_MM / cropped.spacing_mm)
        grid = Grid(tuple(np.ceil(size_mm / _VOXEL_MM).astype(int).tolist()), affine)
        gland_mask = gland.resample_array(grid)
        tz_mask = gland_mask & ~pz.resample_array(grid) if pz else gland_mask
        masks = [gland_mask, tz_mask if tz_mask.any() else gland_mask] if pz else [gland_mask]
        centre = grid.to_lps(np.argwhere(gland_mask).mean(axis=0))
        # A mask boundary at the image border is truncation, not the surface of the gland.
        surfaces = [_extract_surface(mask, grid, gland.grid) for mask in masks]
        return cls(Volume(gland_mask, grid), centre, surfaces)

    def compute_distances(self, other: _GlandShape, transform: Array) -> Array:
        """Return the signed distance of each transformed point from the surface of `other`."""
        to_index = np.linalg.solve(other.gland.grid.affine, transform)
        return np.concatenate(
            [
                ndimage.map_coordinates(
                    field, transform_points(points, to_index).T, order=1, mode="nearest"
                )
                for (points, _), (_, field) in zip(self.surfaces, other.surfaces, strict=True)
            ]
        )


def _extract_surface(mask: Mask, grid: Grid, image: Grid) -> tuple[Array, Array]:
    outside, inside = ndimage.distance_transform_edt(~mask), ndimage.distance_transform_edt(mask)
    distance_mm = _VOXEL_MM * np.where(mask, 0.5 - inside, outside - 0.5)
    faces = [np.argwhere(np.diff(mask, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)]
    points = grid.to_lps(np.concatenate(faces))
    index = image.to_index(points)
    is_inside_image = ((index > 0) & (index < np.array(image.shape) - 1)).all(axis=1)
    points = points[is_inside_image] if is_inside_image.any() else points
    return np.random.default_rng(0).permutation(points)[:_SURFACE_POINT_COUNT], distance_mm
