"""The contours and surfaces of a case: its segmentation, its findings and the assessed region."""

from __future__ import annotations

import numpy as np
import slicer

from . import colours
from .annotations import LesionLabel
from .case import SceneCase, get_settings
from .images import Node, get_ijk_to_world
from .layouts import THREE_D_VIEW
from .outlines import Outlines
from .review import Review, ReviewItem
from .segments import list_segment_ids, write_segment

SEGMENTATION_ROLES = ("outlines", "findings", "region")

_SURFACE_OPACITIES = {"gland": 0.25, "pz": 0.2, "reference": 0.0}


def update_display(case: SceneCase) -> list[LesionLabel]:
    """Update the findings' segments, the styles and the surfaces. Return the views' labels."""
    items = Review(case).items()
    _update_finding_segments(case, items)
    if case.get_reference("outlines"):
        _style_segments(Outlines(case))
    for node in filter(None, map(case.get_reference, ("outlines", "findings"))):
        if get_settings()["3d"] and list_segment_ids(node):
            node.GetDisplayNode().SetPreferredDisplayRepresentationName2D("Binary labelmap")
            node.CreateClosedSurfaceRepresentation()
    return [_create_label(case, item) for item in items if item.is_lesion or not item.segment_id]


def _create_label(case: SceneCase, item: ReviewItem) -> LesionLabel:
    indices = (np.argwhere(item.mask.array) + item.mask.corner)[:, ::-1]
    text = item.title if item.is_lesion else item.title.replace("Finding ", "F")
    colour = colours.get_line_colour("lesion" if item.is_lesion else "finding")
    indices = np.column_stack([indices, np.ones(len(indices))])
    ijk_to_ras = get_ijk_to_world(case.image)
    return LesionLabel(text, colour, f"{item.mask.checksum} {ijk_to_ras}", indices, ijk_to_ras)


def restrict_to_views(case: SceneCase, views: list[str], overlay_view: str) -> None:
    """Show a case's contours only in the named slice views, and in 3-D only if it is current."""
    views = [] if case["hidden"] else views
    is_in_3d = bool(get_settings()["3d"]) and case == SceneCase.get_current()
    for role in SEGMENTATION_ROLES:
        if (node := case.get_reference(role)) is None:
            continue
        # The region's contour would only distract on the plain images.
        expected = [view for view in views if role != "region" or view == overlay_view]
        ids = [f"vtkMRMLViewNode{THREE_D_VIEW}", *(f"vtkMRMLSliceNode{view}" for view in expected)]
        for index in range(node.GetNumberOfDisplayNodes()):
            display = node.GetNthDisplayNode(index)
            with slicer.util.NodeModify(display):
                display.SetVisibility2D(bool(expected))
                display.SetVisibility3D(is_in_3d and role != "region" and index == 0)
                if sorted(display.GetViewNodeIDs()) != sorted(ids):
                    display.SetViewNodeIDs(ids)


def restore_visibility(case: SceneCase) -> None:
    """Show every segment but the rejected ones.

    Each view's controller has a hidden list of segments. When a scene opens or a segmentation is
    removed, that list moves on to another segmentation, and may switch its segments off.
    """
    rejected = Outlines(case).get_segment_ids("rejected")
    for node in filter(None, map(case.get_reference, SEGMENTATION_ROLES)):
        if display := node.GetDisplayNode():
            with slicer.util.NodeModify(display):
                for segment_id in list_segment_ids(node):
                    display.SetSegmentVisibility(segment_id, segment_id not in rejected)
                display.Modified()  # a 3-D view misses the surfaces of a scene that has opened
    if case.get_reference("outlines"):
        _style_segments(Outlines(case))


def _update_finding_segments(case: SceneCase, items: list[ReviewItem]) -> None:
    """A finding has a segment until it is reviewed; an accepted one is then a lesion."""
    expected = {item.mask.checksum: item for item in items if item.segment_id is None}
    if not (expected or case.get_reference("findings")):
        return
    node = case.get_or_create_node("findings", "vtkMRMLSegmentationNode", "Findings")
    if node.GetDisplayNode() is None:
        node.SetReferenceImageGeometryParameterFromVolumeNode(case.image)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetVisibility2DFill(False)
        node.GetDisplayNode().SetSliceIntersectionThickness(2)
    segmentation, existing = node.GetSegmentation(), set(list_segment_ids(node))
    for checksum in existing - expected.keys():
        segmentation.RemoveSegment(checksum)
    for checksum, item in expected.items():
        if checksum not in existing:
            segmentation.AddEmptySegment(checksum, item.title, colours.get_line_colour("finding"))
            write_segment(node, checksum, item.mask, case.image)
        elif segmentation.GetSegment(checksum).GetName() != item.title:
            segmentation.GetSegment(checksum).SetName(item.title)


def _style_segments(segmentation: Outlines) -> None:
    """Slicer draws overlapping contours in no fixed order, so a second display thickens some."""
    node = segmentation.node
    display, thick = node.GetDisplayNode(), node.GetNthDisplayNode(1) or _add_thick_display(node)
    # Every view redraws all its contours at each change, so the changes are made as one.
    with slicer.util.NodeModify(display), slicer.util.NodeModify(thick):
        for segment_id in list_segment_ids(node):
            role = segmentation.get_role(segment_id)
            if display.GetAttribute(f"Role.{segment_id}") != role:  # Undo restores the role alone
                display.SetAttribute(f"Role.{segment_id}", role)
                display.SetSegmentVisibility(segment_id, role != "rejected")
                display.SetSegmentOpacity3D(segment_id, _SURFACE_OPACITIES.get(role, 1))
            is_shown = display.GetVisibility() and display.GetSegmentVisibility(segment_id)
            thick.SetSegmentVisibility(segment_id, is_shown and role in ("gland", "lesion"))


def _add_thick_display(node: Node) -> Node:
    display = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationDisplayNode")
    display.SetVisibility2D(False)  # until `restrict_to_views` has named its views
    display.SetVisibility2DFill(False)
    display.SetVisibility3D(False)
    display.SetPreferredDisplayRepresentationName2D("Binary labelmap")
    display.SetSliceIntersectionThickness(2)
    node.AddAndObserveDisplayNodeID(display.GetID())
    return display
