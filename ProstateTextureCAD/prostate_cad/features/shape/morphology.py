"""The size and shape of a region, as the IBSI defines them."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ...volume import Array, Mask, compute_bounding_box


def compute_morphology_features(mask: Mask, spacing_mm: ArrayLike) -> dict[str, float | None]:
    """Compute the volume, surface area, diameter and axes of a region.

    The surface is the marching-cubes mesh at level 0.5.

    Parameters
    ----------
    mask : (slice, row, column) bool array
        Must not be empty.
    spacing_mm : (3,) array

    Returns
    -------
    dict
        Units are in the keys. `elongation` and `flatness` are None for a single voxel.
    """
    from scipy.spatial.distance import pdist
    from skimage.measure import marching_cubes

    spacing, padded = np.asarray(spacing_mm, float), np.pad(mask[compute_bounding_box(mask)], 1)
    nodes, faces, _, _ = marching_cubes(padded, 0.5, method="lorensen")
    first, second, third = (nodes * spacing)[faces.T]
    normals = np.cross(second - first, third - first)
    volume_mm3 = abs(float(np.vdot(first, normals))) / 6
    area_mm2 = float(np.linalg.norm(normals, axis=1).sum()) / 2
    centres = np.argwhere(padded) * spacing
    covariance = np.cov(centres.T) if len(centres) > 1 else np.zeros((3, 3))
    smallest, minor, major = (4 * np.sqrt(np.linalg.eigvalsh(covariance).clip(0))).tolist()
    return {
        "volume_ml": len(centres) * float(spacing.prod()) / 1000,
        "mesh_volume_ml": volume_mm3 / 1000,
        "surface_area_mm2": area_mm2,
        "surface_to_volume_per_mm": area_mm2 / volume_mm3,
        "sphericity": (36 * np.pi * volume_mm3**2) ** (1 / 3) / area_mm2,
        "maximum_diameter_mm": float(pdist(_select_extreme_nodes(nodes) * spacing).max()),
        "major_axis_mm": major,
        "minor_axis_mm": minor,
        "least_axis_mm": smallest,
        "elongation": minor / major if major else None,
        "flatness": smallest / major if major else None,
    }


def _select_extreme_nodes(nodes: Array) -> Array:
    """Keep nodes that are extreme on each axis-aligned line; they include the farthest pair."""
    points = np.rint(2 * nodes).astype(int)
    for axis in range(3):
        line = tuple(np.delete(points, axis, axis=1).T)
        low, high = (np.full(np.max(line, axis=1) + 1, end) for end in (points.max(), 0))
        np.minimum.at(low, line, points[:, axis])
        np.maximum.at(high, line, points[:, axis])
        points = points[(points[:, axis] == low[line]) | (points[:, axis] == high[line])]
    return points / 2
