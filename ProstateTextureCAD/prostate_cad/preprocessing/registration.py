"""Register images of different contrast by the directions of their edges.

The measure is the correlation of normalised gradient fields (Haber and Modersitzki 2006), which
ignores intensity scale, bias and which side of an edge is bright. Every translation in range is
evaluated at once, so the result does not depend on where the moving image started. Newton steps
then refine it on the moving image's own voxels, which are never resampled.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
from scipy import ndimage

from ..volume import Array, Grid, Mask, Volume

TransformType = Literal["translation", "rigid", "affine"]

MAX_SHIFT_MM = 12.0  # the largest shift looked for, along each axis
MIN_CORRELATION = 0.2  # about what another patient's prostate reaches

_SCALE_MM = 1.3  # both images are blurred to about this width, their voxels' own included
_MIN_WEIGHT = 0.02  # voxels with a lower weight are skipped
_PEAK_SEPARATION_MM = 5.5
_MAX_STEPS = 15
_STEP_TOLERANCE_MM = 0.02
# Rotation and strain are measured by how far they move a point at this radius.
_REFERENCE_RADIUS_MM = 20.0
# Their penalty, as a fraction of the curvature of the correlation along a translation.
_REGULARISATION_WEIGHT = 0.1

_AFFINE_BASIS = np.eye(9).reshape(9, 3, 3)
_ROTATION_BASIS = _AFFINE_BASIS[[1, 2, 5]] - _AFFINE_BASIS[[3, 6, 7]]
_REFINEMENT_BASES = {
    "translation": (),
    "rigid": (_ROTATION_BASIS,),
    "affine": (_ROTATION_BASIS, _AFFINE_BASIS),
}


@dataclass(frozen=True, eq=False)
class EdgeField:
    """In-plane edges, (slice, row, column, 2): twice their angle as a vector of length under 1."""

    array: Array
    grid: Grid
    valid: Mask

    def correlate(self, other: EdgeField) -> float:
        """Return the correlation with `other`, an edge field on the same grid."""
        norms = np.linalg.norm(self.array) * np.linalg.norm(other.array)
        return float(np.vdot(self.array, other.array) / norms) if norms else 0.0


@dataclass(frozen=True, eq=False)
class RegistrationResult:
    """The output of `register_edges`."""

    transform: Array  # 4 × 4, from where the moving image lies in LPS to where it belongs
    translation_lps_mm: Array  # the best shift alone, before rotation and strain
    correlation: float  # the correlation of the edges, up to 1
    # The correlation at the best distant translation, as a fraction of the peak.
    second_peak_ratio: float
    succeeded: bool  # if not, the transform is the identity


def compute_edge_field(image: Volume, valid: Mask, axes: Array) -> EdgeField:
    """Compute the normalised in-plane gradient field of an image.

    Parameters
    ----------
    image : Volume
    valid : ndarray of bool
        The voxels that have a measurement.
    axes : ndarray
        3 × 3 LPS directions, whose slice plane defines the angles.

    Returns
    -------
    EdgeField
    """
    grid, spacing = image.grid, image.grid.spacing_mm[1:]
    # A voxel and a central difference together blur by a variance of 5/12 voxel².
    sigma = np.sqrt(np.maximum((_SCALE_MM / spacing) ** 2 - 5 / 12, 0))
    smooth = ndimage.gaussian_filter(image.array, (0, *sigma), mode="nearest", truncate=3)
    smooth /= np.abs(smooth).max() or 1  # so that squares stay within float32
    valid = ndimage.minimum_filter(valid, (1, 3, 3))
    rows, columns = _differentiate(smooth, 1), _differentiate(smooth, 2)
    rotation = (axes[:, 1:].T @ grid.directions[:, 1:] / spacing).astype(np.float32)
    row_gradient, column_gradient = (valid * (a * rows + b * columns) for a, b in rotation)
    strength = row_gradient**2 + column_gradient**2
    # Edges weaker than the median are mostly noise, and are attenuated.
    strength += 2 * np.median(strength[strength > 0]) if strength.any() else 1
    field = np.stack(
        [
            (row_gradient**2 - column_gradient**2) / strength,
            2 * row_gradient * column_gradient / strength,
        ],
        axis=-1,
    )
    return EdgeField(field, grid, valid)


def register_edges(
    fixed: EdgeField,
    weight: Array,
    moving: EdgeField,
    transform_type: TransformType,
    max_shift_mm: float = MAX_SHIFT_MM,
) -> RegistrationResult:
    """Register two edge fields in stages: translation, rigid, affine.

    A stage that lowers the correlation is discarded.

    Parameters
    ----------
    fixed : EdgeField
    weight : ndarray
        On the fixed grid. It should decay to 0 at `max_shift_mm` from the borders.
    moving : EdgeField
    transform_type : {"translation", "rigid", "affine"}
        The last stage.
    max_shift_mm : float
        The search range along each axis.

    Returns
    -------
    RegistrationResult
    """
    weight = (weight * fixed.valid).astype(np.float32)
    if not (weight.any() and moving.array.any()):
        return RegistrationResult(np.eye(4), np.zeros(3), 0.0, 1.0, succeeded=False)
    start = np.eye(4)
    start[:3, 3], second_peak_ratio = _search_translation(fixed, weight, moving, max_shift_mm)
    optimiser = _NewtonOptimiser(fixed, weight, moving, start)
    transform, correlation = optimiser.refine(start, _AFFINE_BASIS[:0])
    shift = transform[:3, 3]
    if (
        correlation < MIN_CORRELATION
        or np.abs(shift @ fixed.grid.directions).max() > max_shift_mm + 1
    ):
        return RegistrationResult(
            np.eye(4), np.zeros(3), correlation, second_peak_ratio, succeeded=False
        )
    for basis in _REFINEMENT_BASES[transform_type]:
        refined, refined_correlation = optimiser.refine(transform, basis)
        if refined_correlation > correlation:
            transform, correlation = refined, refined_correlation
    return RegistrationResult(transform, shift, correlation, second_peak_ratio, succeeded=True)


def _search_translation(
    fixed: EdgeField, weight: Array, moving: EdgeField, max_shift_mm: float
) -> tuple[Array, float]:
    """Return the best whole-voxel translation in mm, and its second peak ratio."""
    spacing, axes = fixed.grid.spacing_mm, (0, 1, 2)
    radii = np.minimum(np.rint(max_shift_mm / spacing), np.subtract(weight.shape, 1)).astype(int)
    padded_grid = fixed.grid.crop(
        (slice(-radii[0], weight.shape[0] + radii[0]), *(slice(0, n) for n in weight.shape[1:]))
    )
    size = [-(-n // 8) * 8 for n in padded_grid.shape]
    spectrum = sum(
        np.fft.rfftn(fixed.array[..., k] * weight, size, axes)
        * np.fft.rfftn(
            Volume(moving.array[..., k], moving.grid).resample_array(padded_grid), size, axes
        ).conj()
        for k in range(2)
    )
    steps = [np.arange(-n, n + 1) for n in radii]
    scores = np.fft.irfftn(spectrum, size, axes)[np.ix_(steps[0] - radii[0], *steps[1:])]
    best = np.unravel_index(scores.argmax(), scores.shape)
    distance_mm = np.linalg.norm(
        (np.moveaxis(np.indices(scores.shape), 0, -1) - best) * spacing, axis=3
    )
    second_peak_ratio = scores[distance_mm > _PEAK_SEPARATION_MM].max(initial=0) / max(
        scores.max(), 1e-9
    )
    return fixed.grid.affine[:3, :3] @ (best - radii), float(second_peak_ratio)


class _NewtonOptimiser:
    """Maximises the correlation at the moving voxels that fall in the weighted region."""

    def __init__(self, fixed: EdgeField, weight: Array, moving: EdgeField, start: Array) -> None:
        self.grid = fixed.grid
        self.centre = fixed.grid.to_lps(ndimage.center_of_mass(weight))
        inside = moving.valid & (
            Volume(weight, fixed.grid).resample_array(moving.grid.apply_transform(start))
            > _MIN_WEIGHT
        )
        if moving.grid.spacing_mm[1:].max() < _SCALE_MM:  # the blurred field is oversampled
            inside[:, 1::2] = inside[:, :, 1::2] = False
        self.points = moving.grid.to_lps(np.argwhere(inside))
        self.values = moving.array[inside]
        self.gradients = _compute_gradients_lps(moving.array, moving.grid)[inside]
        gradients = _compute_gradients_lps(fixed.array, fixed.grid).reshape(*weight.shape, 6)
        table = np.concatenate([weight[..., None], fixed.array, gradients], axis=-1)
        self.table = np.pad(table, ((1, 1), (1, 1), (1, 1), (0, 0)))

    def refine(self, start: Array, basis: Array) -> tuple[Array, float]:
        """Optimise a translation and `basis` from `start`; return the transform and correlation."""
        transform, correlation, hessian = start.copy(), 0.0, None
        strain, previous_step, step_size = np.zeros(len(basis)), np.zeros(3 + len(basis)), 1.0
        for _ in range(_MAX_STEPS):
            points = self.points @ transform[:3, :3].T + transform[:3, 3]
            samples = self._interpolate(points)
            weight, values, gradients = (
                samples[:, :1],
                samples[:, 1:3],
                samples[:, 3:].reshape(-1, 2, 3),
            )
            cross_term = float((weight * values * self.values).sum())
            if cross_term <= 0:
                return start, 0.0
            power = float((weight * values**2).sum())
            correlation = cross_term / np.sqrt(power * float((weight * self.values**2).sum()))
            offsets = ((points - self.centre) / _REFERENCE_RADIUS_MM).astype(np.float32)
            if hessian is None:
                hessian, penalty = self._compute_hessian(weight, gradients, offsets, basis)
            residual = weight * (self.values - cross_term / power * values)
            point_gradients = np.einsum("nc,nci->ni", residual, gradients)
            basis_gradient = (basis * np.einsum("ni,nj->ij", point_gradients, offsets)).sum(
                axis=(1, 2)
            )
            ascent = np.concatenate(
                [point_gradients.sum(axis=0), basis_gradient - penalty * strain]
            )
            step = np.linalg.solve(hessian, ascent)
            step /= max(1.0, np.abs(step).max())  # at most a millimetre at a time
            # Far from the optimum the curvature is underestimated, and full steps overshoot.
            if step_size * step @ previous_step < -0.3 * previous_step @ previous_step:
                step_size /= 2
            previous_step = step = step_size * step
            strain += step[3:]
            update = np.eye(4)
            change = np.tensordot(step[3:], basis, 1) / _REFERENCE_RADIUS_MM
            update[:3, :3] += change + change @ change / 2  # to second order a rotation stays rigid
            update[:3, 3] = self.centre + step[:3] - update[:3, :3] @ self.centre
            transform = update @ transform
            if np.abs(step).max() < _STEP_TOLERANCE_MM:
                break
        return transform, correlation

    def _compute_hessian(
        self, weight: Array, gradients: Array, offsets: Array, basis: Array
    ) -> tuple[Array, float]:
        """Return the positive definite Hessian approximation, and the weight of the penalty.

        Using one gradient from each image cancels their noise, which would shorten every step.
        """

        def compute_jacobian(part: Array) -> Array:
            outer = (
                (part[..., None] * offsets[:, None, None]).reshape(-1, 9) if len(basis) else None
            )
            flat = part.reshape(-1, 3)
            return flat if outer is None else np.hstack([flat, outer @ basis.reshape(-1, 9).T])

        cross_product = compute_jacobian(gradients * weight[..., None]).T @ compute_jacobian(
            self.gradients
        )
        eigenvalues, axes = np.linalg.eigh((cross_product + cross_product.T).astype(float) / 2)
        mean_curvature = max(abs(float(np.trace(cross_product[:3, :3]))) / 3, 1e-9)
        hessian = axes * np.maximum(np.abs(eigenvalues), 0.05 * mean_curvature) @ axes.T
        hessian[3:, 3:] += _REGULARISATION_WEIGHT * mean_curvature * np.eye(len(basis))
        return hessian, _REGULARISATION_WEIGHT * mean_curvature

    def _interpolate(self, points_lps_mm: Array) -> Array:
        """Interpolate every channel of `table` linearly, with 0 one voxel outside the grid."""
        shape = np.array(self.table.shape[:3])
        indices = np.clip(self.grid.to_index(points_lps_mm) + 1, 0, shape - 1.0001)
        corner = indices.astype(np.intp)
        upper = (indices - corner).astype(np.float32).T
        axis_weights = (1 - upper, upper)
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        rows, first = self.table.reshape(-1, self.table.shape[3]), corner @ strides
        samples = np.zeros((len(first), rows.shape[1]), np.float32)
        for i, j, k in product((0, 1), repeat=3):
            corner_weight = axis_weights[i][0] * axis_weights[j][1] * axis_weights[k][2]
            samples += corner_weight[:, None] * rows.take(first + strides @ (i, j, k), axis=0)
        return samples


def _differentiate(array: Array, axis: int) -> Array:
    return np.gradient(array, axis=axis) if array.shape[axis] > 1 else np.zeros_like(array)


def _compute_gradients_lps(field: Array, grid: Grid) -> Array:
    """Return the derivatives of `field` per millimetre along L, P and S, as a last axis."""
    gradients = np.stack([_differentiate(field, axis) for axis in range(3)], axis=-1)
    to_index = np.linalg.inv(grid.affine[:3, :3]).astype(np.float32)
    return (gradients.reshape(-1, 3) @ to_index).reshape(gradients.shape)
