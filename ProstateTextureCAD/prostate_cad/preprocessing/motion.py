"""Correct a diffusion series for motion and eddy currents."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..study import DiffusionSeries
from ..volume import Array, Grid, Volume
from .decay import group_shells
from .registration import TransformType, compute_edge_field, register_edges

_MAX_SHIFT_MM = 9.0
_BLUR_MM = 2.0  # a single direction's finest edges are noise
_MIN_DISPLACEMENT_MM = 0.75  # below this, interpolation costs more than correction gains


def correct_motion(series: DiffusionSeries, weight: Array) -> DiffusionSeries:
    """Register each volume to the image of the lowest b-value.

    A single weighted volume is too noisy to register directly. Each is registered, rigid then
    affine, to the mean of the others of its b-value, and that mean is translated to the lowest
    b-value's image. Gradient directions are rotated accordingly (Leemans 2009).

    Parameters
    ----------
    series : DiffusionSeries
        With gradient directions.
    weight : ndarray
        The weight of each voxel in the registration.

    Returns
    -------
    DiffusionSeries
    """
    assert series.gradients is not None
    grid = series.grid
    points = grid.to_lps(np.argwhere(weight >= weight.max() / 2))
    volumes, gradients = series.array.astype(np.float32), series.gradients.astype(float)
    reference = None
    for _, volume_indices in group_shells(series):
        total = volumes[volume_indices].sum(axis=0)
        if reference is None:
            reference, shell_to_reference = total, np.eye(4)
        else:
            shell_to_reference = _estimate_transform(reference, total, grid, weight, "translation")
        for index in volume_indices:
            volume, transform = series.array[index], shell_to_reference
            if len(volume_indices) > 2:
                transform = shell_to_reference @ _estimate_transform(
                    total - volume, volume, grid, weight, "affine"
                )
            elif index != volume_indices[0]:  # registering both would swap their positions
                first = series.array[volume_indices[0]]
                transform = shell_to_reference @ _estimate_transform(
                    first, volume, grid, weight, "affine"
                )
            displacements = points @ (transform[:3, :3].T - np.eye(3)) + transform[:3, 3]
            if np.linalg.norm(displacements, axis=1).mean() > _MIN_DISPLACEMENT_MM:
                volumes[index] = Volume(volume, grid.apply_transform(transform)).resample_array(
                    grid, extend=True
                )
                left, _, right = np.linalg.svd(transform[:3, :3])
                gradients[index] = left @ right @ gradients[index]
    return DiffusionSeries(volumes, grid, series.b_values, gradients)


def _estimate_transform(
    fixed: Array, moving: Array, grid: Grid, weight: Array, transform_type: TransformType
) -> Array:
    valid = np.ones(grid.shape, bool)
    sigma = (0, *_BLUR_MM / grid.spacing_mm[1:])
    fixed_edges, moving_edges = (
        compute_edge_field(
            Volume(ndimage.gaussian_filter(image, sigma), grid), valid, grid.directions
        )
        for image in (fixed, moving)
    )
    return register_edges(
        fixed_edges, weight, moving_edges, transform_type, _MAX_SHIFT_MM
    ).transform
