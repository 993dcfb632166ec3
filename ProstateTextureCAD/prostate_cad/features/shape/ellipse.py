"""Location of a 2-D region, and its contour's deviation from an ellipse (Han et al. 2008)."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ...volume import Array, Mask, compute_bounding_box

NAMES = ("depth", "off_centre", "ellipse_deviation")
_ANGLES = np.linspace(0, 2 * np.pi, 60, endpoint=False)
_SAMPLES_PER_RAY = 48  # along each ray


def compute_ellipse_deviation(region: Mask) -> float:
    """Compute ∫ |r_ellipse − r_contour| dθ / ∫ r_ellipse dθ.

    The ellipse's axes are the region's longest chord and its width perpendicular to that chord.

    Parameters
    ----------
    region : (row, column) bool array
        Must not be empty.

    Returns
    -------
    float
        0 for an ellipse of any size.
    """
    region = np.pad(region[compute_bounding_box(region)], 1)
    boundary = np.argwhere(region & ~ndimage.binary_erosion(region))
    rays = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    major_angle = _ANGLES[np.ptp(boundary @ rays, axis=0).argmax()]
    axes = np.array(
        [[np.cos(major_angle), -np.sin(major_angle)], [np.sin(major_angle), np.cos(major_angle)]]
    )
    projected = boundary @ axes
    centre = axes @ (projected.max(0) + projected.min(0)) / 2
    half_axes = (np.ptp(projected, axis=0) + 1) / 2
    ellipse_radii = 1 / np.linalg.norm(rays / half_axes[:, None], axis=0)

    radii = np.linspace(0, np.hypot(*half_axes), _SAMPLES_PER_RAY)
    points = centre[:, None, None] + (axes @ rays)[:, :, None] * radii
    inside = ndimage.map_coordinates(region.astype(np.float32), points, order=1) >= 0.5
    contour_radii = (inside * (radii + radii[1] / 2)).max(axis=1)
    return float(np.abs(ellipse_radii - contour_radii).sum() / ellipse_radii.sum())


def compute_region_features(label_map: Array, reference_mask: Mask) -> Array:
    """Compute the features in NAMES for each labelled region.

    Parameters
    ----------
    label_map : (row, column) int array
        Consecutive labels from 1.
    reference_mask : (row, column) bool array
        Locations are relative to its bounding box: `depth` from 0 at the top to 1 at the bottom,
        and `off_centre` from 0 at the midline to 1 at either side.

    Returns
    -------
    (region, 3) float32 array
    """
    box = compute_bounding_box(reference_mask)
    origin = np.array([extent.start - 0.5 for extent in box])
    size = np.array([extent.stop - extent.start for extent in box])
    rows = []
    for label, extent in enumerate(ndimage.find_objects(label_map), 1):
        region = label_map[extent] == label
        centre = np.argwhere(region).mean(0) + [side.start for side in extent]
        depth, lateral = (centre - origin) / size
        rows.append((depth, abs(2 * lateral - 1), compute_ellipse_deviation(region)))
    return np.array(rows, np.float32).reshape(-1, len(NAMES))
