"""The colour tables of maps, and the colours of contours. They are those of the report."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer

from prostate_cad.common.colours import COLOURS, PROBABILITY

from ..exchange import Array
from .case import get_settings

_PROBABILITY = {probability: rgba[:3] for probability, rgba in PROBABILITY}
_CONTOURS: dict[str, Any] = COLOURS | {"reference": "#ccb380"}
_FEATURE = {0.0: (30, 40, 130), 0.5: (30, 160, 140), 1.0: (250, 235, 40)}


def get_line_colour(role: str) -> list[float]:
    """Return the red, green and blue of a role's contour, between 0 and 1."""
    return [channel / 255 for channel in bytes.fromhex(_CONTOURS[role][1:])]


def get_probability_table_id() -> str:
    """Return the ID of the probability map's colour table."""
    return _get_table_id("Probability colours", _interpolate_colours(_PROBABILITY))


def get_feature_table_id() -> str:
    """Return the ID of the feature maps' colour table, which is distinct from the probability's."""
    return _get_table_id("Feature colours", _interpolate_colours(_FEATURE))


def get_binary_table_id() -> str:
    """Return the ID of the binary map's colour table."""
    return _get_table_id("Threshold colours", np.array([[0, 0, 0, 0], [1, 1, 1, 1]]))


def _interpolate_colours(stops: dict[float, tuple[int, int, int]]) -> Array:
    steps = np.linspace(0, 1, 256)
    channels = [np.interp(steps, list(stops), ends) for ends in zip(*stops.values(), strict=True)]
    return np.column_stack([*channels, np.full(256, 255)]) / 255


def _get_table_id(name: str, rgba: Array) -> str:
    role = name.replace(" ", "")
    if (table := get_settings().get_reference(role)) is None:
        table = slicer.vtkMRMLColorTableNode()
        table.SetName(name)
        table.SetTypeToUser()
        table.SetHideFromEditors(False)  # or it is not saved with the scene
        table.SetNumberOfColors(len(rgba))
        for index, colour in enumerate(rgba.tolist()):
            table.SetColor(index, str(index), *colour)
        get_settings().set_reference(role, slicer.mrmlScene.AddNode(table))
    return table.GetID()
