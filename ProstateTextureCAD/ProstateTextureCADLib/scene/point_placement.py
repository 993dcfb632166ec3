"""Collecting clicks in the views: the gland's six extreme points, or a lesion's seed point."""

from __future__ import annotations

from typing import Any

import slicer

from .case import SceneCase

SIDES = ("right edge", "left edge", "front", "back", "top (base)", "bottom (apex)")

_POINT_COUNTS = {"clicks": len(SIDES), "seed": 1}  # by the node's role in its case
_POINT_NODE_CLASS = "vtkMRMLMarkupsFiducialNode"


def start_placement(case: SceneCase, role: str = "clicks") -> None:
    """Make clicks in the views add points to the case's node for `role`."""
    points = case.get_or_create_node(role, _POINT_NODE_CLASS, "Clicks")
    points.CreateDefaultDisplayNodes()
    points.SetControlPointLabelFormat("%d" if role == "clicks" else "")
    points.SetMaximumNumberOfControlPoints(_POINT_COUNTS[role])
    application = slicer.app.applicationLogic()
    application.GetSelectionNode().SetReferenceActivePlaceNodeClassName(_POINT_NODE_CLASS)
    application.GetSelectionNode().SetActivePlaceNodeID(points.GetID())
    application.GetInteractionNode().SwitchToPersistentPlaceMode()


def stop_placement(case: SceneCase, role: str = "clicks") -> None:
    """Leave the placement mode, and remove the points."""
    slicer.app.applicationLogic().GetInteractionNode().SwitchToViewTransformMode()
    slicer.mrmlScene.RemoveNode(case.get_reference(role))


def is_placing() -> bool:
    """Return whether a click places a point. A right-click ends that mode without an event."""
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    return interaction.GetCurrentInteractionMode() == interaction.Place


def count_points(case: SceneCase, role: str = "clicks") -> int | None:
    """Return the number of placed points, or None if none are being collected."""
    points = case.get_reference(role)
    return points.GetNumberOfDefinedControlPoints() if points else None


def get_positions(case: SceneCase, role: str = "clicks") -> list[Any]:
    """Return the placed points in world RAS."""
    points, point_count = case.get_reference(role), count_points(case, role) or 0
    return [tuple(points.GetNthControlPointPositionWorld(index)) for index in range(point_count)]


def format_instruction(point_count: int) -> str:
    """Return the prompt for the next of the six points."""
    return (
        f"Click {point_count + 1} of {len(SIDES)}: the prostate's {SIDES[point_count]}, "
        "on the slice where it reaches furthest."
    )
