"""Keeping each case's maps and contours on that case's own images, whichever module is open."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import slicer
import vtk

from . import layouts, segment_display, views, visit_views
from .additional_images import SERIES_TITLES
from .annotations import get_annotations
from .case import GENERATED_ATTRIBUTE, SceneCase
from .images import Node, get_matrix, get_shape
from .results import VOLUME_ROLES, Results
from .snapshot import compute_voxel_checksum

_ALL_FLAGS = 0xFFFFFFFF
_LAYERS = ("Label", "Foreground", "Background")


class SceneGuard:
    """Observes the scene and the views for as long as the application runs."""

    def __init__(self) -> None:
        self._observer_tags: dict[Node, list[int]] = {}
        self._voxel_times: dict[Node, int] = {}
        self._is_updating = False
        scene = slicer.mrmlScene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            scene.AddObserver(event, self.synchronize)
        scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._on_removing, 1.0)
        # The priority puts these after the main window's own observers, which make the views.
        scene.AddObserver(scene.NodeRemovedEvent, self._on_removed, -1.0)
        scene.AddObserver(scene.EndBatchProcessEvent, self._on_scene_opened, -1.0)
        if layouts.get_layout_node():
            views.register_layouts()
            visit_views.register_layouts()
        self.synchronize()

    def synchronize(self, changed: Node = None, _event: Any = None) -> None:
        """Restore the invariants between cases and views after a change to the scene."""
        if self._is_updating or slicer.mrmlScene.IsBatchProcessing():
            return
        self._is_updating = True
        try:
            if changed in visit_views.list_linked_views():
                visit_views.synchronize_views(changed)
            else:
                self._synchronize_cases()
        finally:
            self._is_updating = False

    def _synchronize_cases(self) -> None:
        cases = SceneCase.list_all()
        composites = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
        overlays = [
            n.GetDisplayNode() for case in cases if (n := case.get_reference("probability"))
        ]
        observed = [
            *composites,
            *overlays,
            *visit_views.list_linked_views(),
            *(c.image for c in cases),
        ]
        self._observe_nodes(list(filter(None, observed)) if cases else [])
        for display in filter(None, overlays):
            display.SetWindowLevelMinMax(0, 1)  # the legend and the colours depend on it
        for case in cases:
            if case.image and case.image.GetImageData():
                _propagate_transform(case)
                self._clear_results_if_image_replaced(case)
            views.restrict_to_own_views(case)
        for composite in composites:
            _protect_layers(composite, bool(cases))
            if (annotations := get_annotations(composite.GetLayoutName())).case not in cases:
                annotations.show_case(None)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_removing(self, _scene: Any, _event: Any, node: Node) -> None:
        """By default a view switches to the next volume, which may be another patient's."""
        if node.IsA("vtkMRMLVolumeNode") and SceneCase.list_all():
            for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
                for layer in _LAYERS:
                    volume_id = getattr(composite, f"Get{layer}VolumeID")() or ""
                    volume = slicer.mrmlScene.GetNodeByID(volume_id)
                    if volume and node in (volume, volume.GetNodeReference("source")):
                        getattr(composite, f"Set{layer}VolumeID")(None)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_removed(self, _scene: Any, _event: Any, node: Node) -> None:
        if node.IsA("vtkMRMLSegmentationNode") and not slicer.mrmlScene.IsBatchProcessing():
            _restore_segment_visibility()

    def _on_scene_opened(self, *_: Any) -> None:
        """A scene that was saved with no main window has no views of its own."""
        if (case := SceneCase.get_current()) and not case["placed"]:
            views.show_case(case)
        _restore_segment_visibility()
        self.synchronize()
        if case and views.is_3d_shown():
            for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
                camera.ResetClippingRange()  # it was set while the camera was still far away

    def _observe_nodes(self, nodes: list[Node]) -> None:
        for node in self._observer_tags.keys() - nodes:
            self._voxel_times.pop(node, None)
            for tag in self._observer_tags.pop(node):
                node.RemoveObserver(tag)
        events = (
            vtk.vtkCommand.ModifiedEvent,
            slicer.vtkMRMLTransformableNode.TransformModifiedEvent,
            slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent,
        )
        for node in nodes - self._observer_tags.keys():
            self._observer_tags[node] = [
                node.AddObserver(event, self.synchronize) for event in events
            ]

    def _clear_results_if_image_replaced(self, case: SceneCase) -> None:
        """A node can be filled with another patient's voxels."""
        image, results = case.image, Results(case)
        changed = image.GetImageData().GetMTime()
        if self._voxel_times.get(image) != changed and results.findings:
            self._voxel_times[image] = changed
            if compute_voxel_checksum(image) != case["signature"][case.kind]["voxels"]:
                results.clear()


@cache
def get_guard() -> SceneGuard:
    """Return the application's only guard, which the first call creates."""
    return SceneGuard()


def _restore_segment_visibility() -> None:
    for case in SceneCase.list_all() if layouts.get_layout_node() else ():
        segment_display.restore_visibility(case)


def _propagate_transform(case: SceneCase) -> None:
    """Move the case's generated nodes with its image, when that is transformed or hardened."""
    image, previous = case.image, case["position"]
    matrix, parent = get_matrix(image.GetIJKToRASMatrix), image.GetParentTransformNode()
    current = {"matrix": matrix.tolist(), "shape": list(get_shape(image))}
    old_parent = case.get_reference("parent")
    is_moved = bool(previous) and not np.allclose(previous["matrix"], matrix, atol=1e-3)
    if previous and not is_moved and old_parent is parent and previous["shape"] == current["shape"]:
        return
    if previous and previous["shape"] == current["shape"]:
        change = slicer.util.vtkMatrixFromArray(matrix @ np.linalg.inv(previous["matrix"]))
        for role in (*VOLUME_ROLES, *SERIES_TITLES, *segment_display.SEGMENTATION_ROLES):
            node = case.get_reference(role)
            if node is None or node.GetParentTransformNode() is not old_parent:
                continue  # the user has transformed it separately
            if is_moved and role in VOLUME_ROLES:
                node.CopyOrientation(image)
            elif is_moved:
                node.ApplyTransformMatrix(change)
            if is_moved and node.IsA("vtkMRMLSegmentationNode"):
                node.SetReferenceImageGeometryParameterFromVolumeNode(image)
            node.SetAndObserveTransformNodeID(image.GetTransformNodeID())
    case["position"] = current
    case.set_reference("parent", parent)


def _protect_layers(composite: Node, has_cases: bool) -> None:
    """Link only the views' position and zoom, and make window/level act on the background."""
    if has_cases:
        composite.SetInteractionFlagsModifier(0)
    else:
        composite.ResetInteractionFlagsModifier()
    if node := layouts.get_slice_node(composite.GetLayoutName()):
        flags = node.OrientationFlag | node.ResetOrientationFlag | node.MultiplanarReformatFlag
        flags |= node.RotateToBackgroundVolumePlaneFlag
        node.SetInteractionFlagsModifier(_ALL_FLAGS & ~flags if has_cases else _ALL_FLAGS)
    manager = slicer.app.layoutManager()
    if widget := manager and manager.sliceWidget(composite.GetLayoutName()):
        foreground = slicer.mrmlScene.GetNodeByID(composite.GetForegroundVolumeID() or "")
        bar = widget.sliceView().displayableManagerByClassName("vtkMRMLScalarBarDisplayableManager")
        bar.GetWindowLevelWidget().SetForegroundVolumeEditable(
            not (foreground and foreground.GetAttribute(GENERATED_ATTRIBUTE))
        )
