"""Window and level, set from the gland: Slicer's own leave it nearly black on a high-b image."""

from __future__ import annotations

import numpy as np

from ..exchange import Array
from .case import MODULE, SceneCase
from .images import Node, get_ijk_to_world, get_shape, get_voxels
from .outlines import Outlines

_WINDOW_ATTRIBUTE = f"{MODULE}.Window"  # the window that this module last set
_MAX_SAMPLE_COUNT = 20_000
_CENTRAL_BOX_MM = 40  # sampled until the gland is segmented


def set_windows_from_gland(case: SceneCase, volumes: dict[str, Node]) -> None:
    """Set the window of each volume, keyed by role, unless the user has changed it."""
    points = _sample_gland_points(case)
    for role, volume in volumes.items():
        volume.CreateDefaultDisplayNodes()
        display = volume.GetDisplayNode()
        if display.GetAttribute(_WINDOW_ATTRIBUTE) not in (None, _format_window(display)):
            continue
        # On a high-b image the gland is dark, and a lesion is the brightest tissue.
        window = _compute_window(_sample_volume(volume, points), 2.2 if role == "high_b" else 1.7)
        if window:
            display.AutoWindowLevelOff()
            display.SetWindowLevelMinMax(*window)
            display.SetAttribute(_WINDOW_ATTRIBUTE, _format_window(display))


def _compute_window(values: Array, headroom: float) -> tuple[float, float] | None:
    """Return a window whose upper end is at least `headroom` times the median."""
    values = values[np.isfinite(values) & (values != 0)]
    if not values.size:
        return None
    min_value, median, max_value = np.percentile(values, (0.5, 50, 99))
    low, high = min_value, max_value
    if min_value > 0:  # as scanners write them. A bladder or an artefact must not dim the gland.
        low = min(min_value, median / 4)
        high = np.clip(1.15 * max_value, headroom * median, (headroom + 2) * median)
    return (float(low), float(high)) if low < high else None


def _format_window(display: Node) -> str:
    return f"{display.GetWindow():.3g} {display.GetLevel():.3g}"


def _sample_gland_points(case: SceneCase) -> Array:
    """Return positions inside the gland as the columns of a 4 × n array in RAS."""
    if gland := Outlines(case).get_union("gland"):
        indices = np.argwhere(gland.array) + gland.corner
        indices = indices[:: len(indices) // _MAX_SAMPLE_COUNT + 1]
    else:
        shape = np.array(get_shape(case.image))
        extent = np.minimum(_CENTRAL_BOX_MM / np.array(case.image.GetSpacing()[::-1]), shape - 1)
        steps = np.mgrid[-0.5:0.5:21j, -0.5:0.5:21j, -0.5:0.5:21j].reshape(3, -1).T
        indices = (shape - 1) / 2 + steps * (extent if case.kind == "t2" else shape - 1)
    return get_ijk_to_world(case.image) @ np.vstack([indices.T[::-1], np.ones(len(indices))])


def _sample_volume(volume: Node, points: Array) -> Array:
    array = get_voxels(volume.GetImageData())
    index = np.rint(np.linalg.inv(get_ijk_to_world(volume)) @ points)[2::-1].T.astype(int)
    return array[tuple(index[((index >= 0) & (index < array.shape[:3])).all(axis=1)].T)]
