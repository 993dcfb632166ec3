"""The main window's layouts, and the geometry of its slice views."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np
import qt
import slicer

from .case import SceneCase
from .images import Node, get_shape

THREE_D_VIEW = "1"  # the name of Slicer's first 3-D view

PLANE_VIEWS = {"Sagittal": "t2_sagittal", "Coronal": "t2_coronal"}  # with each one's image role

Rows = Sequence[Sequence[str]]

_FIELD_OF_VIEW_MM = 100  # the prostate and its surroundings
_FIRST_LAYOUT_ID = 1_000_000  # of our layouts, far above Slicer's own


def get_composite_node(view: str) -> Node:
    """Return the node with a slice view's layers, or None if there is no such view."""
    return slicer.mrmlScene.GetSingletonNode(view, "vtkMRMLSliceCompositeNode")


def get_slice_node(view: str) -> Node:
    """Return the node with a slice view's position and zoom, or None if there is no such view."""
    return slicer.mrmlScene.GetSingletonNode(view, "vtkMRMLSliceNode")


def get_layout_node() -> Node:
    """Return the main window's layout node, or None if there is no main window."""
    return (
        slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode") if get_slice_node("Red") else None
    )


def register_layout(rows: Rows) -> int:
    """Register a layout with these rows of named views, and return its ID.

    A scene stores only the ID, so it is a hash of the layout's description.
    """
    description = _format_layout_xml(
        "vertical",
        [_format_layout_xml("horizontal", list(map(_format_view_xml, row))) for row in rows],
    )
    layout_id = _FIRST_LAYOUT_ID + zlib.crc32(description.encode()) % _FIRST_LAYOUT_ID
    if not get_layout_node().IsLayoutDescription(layout_id):
        get_layout_node().AddLayoutDescription(layout_id, description)
    return layout_id


def set_layout(layout_id: int) -> None:
    """Switch to a layout, and resize its views now: the zoom is computed from their sizes."""
    get_layout_node().SetViewArrangement(layout_id)
    if slicer.app.layoutManager():
        for _ in range(3):  # each round reaches one more level of nested layouts
            qt.QCoreApplication.sendPostedEvents(None, qt.QEvent.LayoutRequest)


def discard_slider_events() -> None:
    """Discard the slice sliders' queued signals. Call this once the views are positioned.

    A slider emits its old position when its image changes, which would move all linked views back.
    """
    if manager := slicer.app.layoutManager():
        for widget in map(manager.sliceWidget, manager.sliceViewNames()):
            for controller in (widget.sliceController(), widget.sliceVerticalController()):
                qt.QCoreApplication.removePostedEvents(controller, qt.QEvent.MetaCall)


def align_view(node: Node, case: SceneCase, volume: Node = None) -> None:
    """Reset a view's plane and zoom to the slices of `volume`, by default the case's image.

    Painting across the image's slices would leave stripes.
    """
    node.SetOrientation(_get_orientation(node.GetLayoutName()))
    node.RotateToVolumePlane(volume or case.image)
    node.SetXYZOrigin(0, 0, 0)
    extent_mm = max(np.multiply(get_shape(case.image)[::-1], case.image.GetSpacing()))
    field_mm = min(extent_mm, _FIELD_OF_VIEW_MM) if case.kind == "t2" else extent_mm
    width, height, _ = node.GetDimensions()
    _set_zoom(node, field_mm / max(min(width, height), 1))


def are_parallel(first: Node, second: Node) -> bool:
    """Return whether two views' planes are within 45 degrees of each other."""
    normals = [slicer.util.arrayFromVTKMatrix(n.GetSliceToRAS())[:3, 2] for n in (first, second)]
    return bool(abs(normals[0] @ normals[1]) > np.sqrt(0.5))


def copy_view_geometry(node: Node, source: Node, to_node: np.ndarray | None = None) -> None:
    """Copy the plane, position and zoom of `source`. `to_node` maps its RAS to that of `node`."""
    plane = slicer.util.arrayFromVTKMatrix(source.GetSliceToRAS())
    with slicer.util.NodeModify(node):
        plane = plane if to_node is None else to_node @ plane
        slicer.util.updateVTKMatrixFromArray(node.GetSliceToRAS(), plane)
        node.SetXYZOrigin(*source.GetXYZOrigin())
        _set_zoom(node, source.GetFieldOfView()[1] / max(node.GetDimensions()[1], 1))
        node.UpdateMatrices()


def _set_zoom(node: Node, mm_per_pixel: float) -> None:
    width, height, _ = node.GetDimensions()
    node.SetFieldOfView(width * mm_per_pixel, height * mm_per_pixel, node.GetFieldOfView()[2])


def _format_layout_xml(direction: str, parts: list[str]) -> str:
    return f'<layout type="{direction}">{"".join(f"<item>{p}</item>" for p in parts)}</layout>'


def _format_view_xml(name: str) -> str:
    if name == THREE_D_VIEW:
        return f'<view class="vtkMRMLViewNode" singletontag="{name}"/>'
    properties = {"orientation": _get_orientation(name)}
    if name in PLANE_VIEWS:
        properties |= {"viewlabel": name[:3], "viewcolor": "#8c8c8c"}
    elements = (
        f'<property name="{k}" action="default">{v}</property>' for k, v in properties.items()
    )
    return f'<view class="vtkMRMLSliceNode" singletontag="{name}">{"".join(elements)}</view>'


def _get_orientation(view_name: str) -> str:
    return view_name if view_name in PLANE_VIEWS else "Axial"
