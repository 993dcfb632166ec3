"""Validation of the six extreme points from which a gland can be segmented."""

from __future__ import annotations

from itertools import permutations

import numpy as np

from ..common.errors import InputError
from ..volume import Array, Grid

EXTREME_NAMES = ("apex", "base", "front", "back", "right edge", "left edge")
EXTREME_DIRECTIONS = np.kron(np.eye(3), [[-1], [1]])  # along (slice, row, column)
_AXIS_NAMES = ("from apex to base", "from front to back", "from right to left")
_SPAN_LIMITS_MM = (8, 150)
_MIN_SEPARATION_MM = 1.0
_MAX_OUTSIDE_MM = 3.0
_MAX_SHORTFALL = 0.25  # how far another point may exceed an extreme one, as a fraction of the span
_REMEDY = "Place one point on each of the gland's apex, base, front, back, right and left."


def validate_points(points_lps_mm: Array, grid: Grid, display_name: str) -> Array:
    """Validate six extreme points, and sort them into the order of `EXTREME_NAMES`.

    Parameters
    ----------
    points_lps_mm
        (6, 3) LPS coordinates, in any order.
    grid
        The T2's grid, with its axes in LPS order.
    display_name
        What error messages call the points.

    Returns
    -------
    Array
        (6, 3) millimetres along the axes of `grid`, from its first voxel.

    Raises
    ------
    InputError
        If there are not six distinct points in the T2, or they cannot be a prostate's extremes.
    """
    if np.shape(points_lps_mm) != (6, 3):
        raise InputError(f"{display_name} holds {len(points_lps_mm)} points, not six. {_REMEDY}")
    indices = grid.to_index(points_lps_mm)
    margin = 0.5 + _MAX_OUTSIDE_MM / grid.spacing_mm
    is_inside = ((indices > -margin) & (indices < np.subtract(grid.shape, 1) + margin)).all(axis=1)
    if not is_inside.all():
        raise InputError(
            f"{display_name}: point {is_inside.argmin() + 1} lies outside the T2. "
            "Check that the points were placed on this image."
        )
    points = indices * grid.spacing_mm
    distances = np.linalg.norm(points - points[:, None], axis=2)
    duplicates = np.argwhere(np.triu(distances < _MIN_SEPARATION_MM, 1))
    if len(duplicates):
        first, second = duplicates[0] + 1
        raise InputError(f"{display_name}: points {first} and {second} coincide. {_REMEDY}")
    spans = np.ptp(points, axis=0)
    for axis_name, span in zip(_AXIS_NAMES, spans, strict=True):
        if not _SPAN_LIMITS_MM[0] <= span <= _SPAN_LIMITS_MM[1]:
            raise InputError(
                f"{display_name}: the points span {span:.0f} mm {axis_name}, and a prostate spans "
                f"{_SPAN_LIMITS_MM[0]} to {_SPAN_LIMITS_MM[1]} mm. {_REMEDY}"
            )
    points = _sort_points(points)
    projections = points @ EXTREME_DIRECTIONS.T
    shortfall = (projections.max(axis=0) - projections.diagonal()) / spans.repeat(2)
    if shortfall.max() > _MAX_SHORTFALL:
        extreme = EXTREME_NAMES[shortfall.argmax()]
        raise InputError(
            f"{display_name} has no point of its own on the gland's {extreme}. {_REMEDY}"
        )
    return points


def _sort_points(points_mm: Array) -> Array:
    """Assign the points to `EXTREME_DIRECTIONS` so that the sum of projections is greatest."""
    points_mm = points_mm[np.lexsort(points_mm.T.round(3))]  # makes ties independent of the order
    orders = np.array(list(permutations(range(6))))
    totals = (points_mm[orders] * EXTREME_DIRECTIONS).sum(axis=(1, 2))
    return points_mm[orders[totals.round(3).argmax()]]
