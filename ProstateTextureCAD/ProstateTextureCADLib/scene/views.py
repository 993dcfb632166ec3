"""One study in the views: T2 with its overlay, plain T2, ADC and high-b, linked, in the T2's plane.

Every function does nothing when Slicer has no main window.
"""

from __future__ import annotations

from itertools import product

import numpy as np
import slicer

from ..exchange import Array, Patch
from . import layouts, segment_display
from .additional_images import REGISTERED_ROLES, SERIES_TITLES, get_registered_image
from .annotations import get_annotations, set_case_labels
from .case import SceneCase, get_settings, is_same_study
from .images import Node, get_matrix, get_parent_transform, get_shape, get_transform_between
from .layouts import PLANE_VIEWS, get_composite_node, get_slice_node
from .outlines import Outlines
from .rendering import pause_rendering
from .results import VOLUME_ROLES, Results
from .windowing import set_windows_from_gland

OVERLAY_VIEW = "Red"
DEFAULT_OPACITY = 0.6

_AXIAL_VIEWS = (OVERLAY_VIEW, "Slice4", "Green", "Yellow")
_FEATURE_OPACITY = 0.7
_CAMERA_DISTANCE_MM = 150  # from the gland, which then fills the 3-D view


@pause_rendering()
def show_case(case: SceneCase) -> None:
    """Show `case` in the views. If it is shown already, they keep their position and zoom."""
    if layouts.get_layout_node() is None:
        return
    images = get_displayed_images(case)
    has_diffusion = bool(images.keys() & {"adc", "high_b"})
    layout_id = _get_layout_id(has_diffusion, is_3d_shown(), are_planes_shown(case))
    is_new = not case["placed"] or get_settings().get_reference("shown") is not case.node
    # The user's own choice of layout stays, for as long as the case needs no other.
    is_changed = is_new or case["placed"] != layout_id
    if is_changed or not get_slice_node(OVERLAY_VIEW).IsMappedInLayout():
        layouts.set_layout(layout_id)
    case["placed"] = layout_id
    get_settings().set_reference("shown", case.node)
    source = get_slice_node(OVERLAY_VIEW)
    if is_new:
        with slicer.util.NodeModify(source):
            layouts.align_view(source, case)
            source.JumpSliceByCentering(*get_gland_centre(case))
            for mask in Results(case).get_finding_masks()[:1]:
                source.JumpSliceByOffsetting(*_index_to_ras(case, find_central_voxel(mask)))
        _aim_camera(case)
    for node in filter(None, map(get_slice_node, _AXIAL_VIEWS[1:])):
        if is_changed or layouts.are_parallel(node, source):  # or the user has turned one
            layouts.copy_view_geometry(node, source)
    if are_planes_shown(case) and (is_changed or not case["placed planes"]):
        _align_plane_views(case, images)
    # The views are moved first and the contours come last, so that each is drawn only once.
    set_windows_from_gland(case, images)
    _set_layers(case, images, "Slice4" if has_diffusion else "Yellow")
    layouts.discard_slider_events()
    refresh_segments(case)


def update_layers(case: SceneCase) -> None:
    """Show images that were added to `case`, unless another layout or case is in the views."""
    is_shown = get_settings().get_reference("shown") is case.node
    if is_shown and layouts.get_layout_node() and get_slice_node(OVERLAY_VIEW).IsMappedInLayout():
        show_case(case)


@pause_rendering()
def refresh_segments(case: SceneCase) -> None:
    """Redraw a case's contours, surfaces and labels, leaving the layout and images unchanged."""
    if layouts.get_layout_node():
        set_case_labels(case, segment_display.update_display(case))
        restrict_to_own_views(case)


def restrict_to_own_views(case: SceneCase) -> None:
    """Remove a case's maps, contours and labels from every view that does not show the case."""
    map_ids = {node.GetID() for node in filter(None, map(case.get_reference, VOLUME_ROLES))}
    composites, view_names = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"), []
    for composite in composites:
        background = slicer.mrmlScene.GetNodeByID(composite.GetBackgroundVolumeID() or "")
        annotations = get_annotations(composite.GetLayoutName())
        if background and case.image and _is_shown_over(case, background):
            view_names.append(composite.GetLayoutName())
            annotations.show_case(case)
            continue
        if annotations.case == case:
            annotations.show_case(None)
        if composite.GetForegroundVolumeID() in map_ids:
            composite.SetForegroundVolumeID(None)
            _redraw_legends()
        if composite.GetLabelVolumeID() in map_ids:
            composite.SetLabelVolumeID(None)
    if composites:
        segment_display.restrict_to_views(case, view_names, OVERLAY_VIEW)


def _is_shown_over(case: SceneCase, volume: Node) -> bool:
    """Only one case is shown over a volume, even if the scene has two copies of its study."""
    cases = [each for each in SceneCase.list_all() if each.image]
    candidates = [each for each in cases if volume in each.get_references().values()]
    candidates = candidates or [each for each in cases if is_same_study(volume, each.image)]
    current = SceneCase.get_current()
    return case == current if current in candidates else candidates[-1:] == [case]


def register_layouts() -> None:
    """Register our layouts with Slicer, so that a saved scene can refer to them."""
    for has_diffusion, with_3d, with_planes in product((False, True), repeat=3):
        _get_layout_id(has_diffusion, with_3d, with_planes)


def get_opacity() -> float:
    """Return the probability overlay's opacity, from 0 to 1."""
    value = get_settings()["opacity"]
    return DEFAULT_OPACITY if value is None else value


def set_opacity(value: float) -> None:
    """Set the probability overlay's opacity, from 0 to 1."""
    get_settings()["opacity"] = value
    _show_current()


def is_overlay_hidden() -> bool:
    """Return whether the current case's maps and contours are hidden."""
    return bool((case := SceneCase.get_current()) and case["hidden"])


def set_overlay_hidden(is_hidden: bool) -> None:
    """Hide or show the current case's maps and contours. A new result is never hidden."""
    if case := SceneCase.get_current():
        case["hidden"] = is_hidden
        show_case(case)


def is_3d_shown() -> bool:
    """Return whether the 3-D view replaces the plain T2."""
    return bool(get_settings()["3d"])


def set_3d_shown(is_shown: bool) -> None:
    """Show the gland, the findings and the reader's lesions in 3-D, in place of the plain T2."""
    get_settings()["3d"] = is_shown
    get_settings()["dce"] = get_settings()["dce"] and not is_shown
    if case := _show_current():
        _aim_camera(case)


def are_planes_shown(case: SceneCase) -> bool:
    """Return whether the layout of `case` has the sagittal and coronal views."""
    return bool(get_settings()["planes"]) and case.kind == "t2"


def set_planes_shown(is_shown: bool) -> None:
    """Add or remove the sagittal and coronal views."""
    get_settings()["planes"] = is_shown
    _show_current()


def is_dce_shown(case: SceneCase) -> bool:
    """Return whether the early subtraction image of `case` replaces its plain T2."""
    return bool(get_settings()["dce"] and case.get_reference("dce_subtraction"))


def set_dce_shown(is_shown: bool) -> None:
    """Show the early subtraction image, where there is one, in place of the plain T2."""
    get_settings()["dce"] = is_shown
    get_settings()["3d"] = is_3d_shown() and not is_shown  # they use the same view
    _show_current()


@pause_rendering()
def jump_to(case: SceneCase, index: Array) -> None:
    """Move the views to the voxel at `index` (slice, row, column), panning only if necessary."""
    position = _index_to_ras(case, index)
    for node in filter(None, map(get_slice_node, (*_AXIAL_VIEWS, *PLANE_VIEWS))):
        pixel = np.linalg.inv(slicer.util.arrayFromVTKMatrix(node.GetXYToRAS())) @ [*position, 1]
        is_in_view = (np.abs(pixel[:2] / node.GetDimensions()[:2] - 0.5) < 0.45).all()
        (node.JumpSliceByOffsetting if is_in_view else node.JumpSliceByCentering)(*position)


def find_central_voxel(mask: Patch) -> Array:
    """Return the index of the mask's voxel nearest the centroid of its largest slice."""
    slice_index = int(mask.array.sum(axis=(1, 2)).argmax())
    indices = np.argwhere(mask.array[slice_index])
    nearest = indices[np.linalg.norm(indices - indices.mean(axis=0), axis=1).argmin()]
    return mask.corner + np.array([slice_index, *nearest])


def get_gland_centre(case: SceneCase) -> Array:
    """Return the gland's centre in RAS, or the image's until the gland is segmented."""
    gland = Outlines(case).get_union("gland")
    return _index_to_ras(
        case, find_central_voxel(gland) if gland else (np.array(get_shape(case.image)) - 1) // 2
    )


def get_displayed_images(case: SceneCase) -> dict[str, Node]:
    """Return the volumes to display by role: "image", "adc", "high_b" and additional series."""
    nodes = {"image": case.image} | {role: case.get_reference(role) for role in SERIES_TITLES}
    for role in REGISTERED_ROLES:
        original = case.get_reference(role) or case.get_reference(f"computed_{role}")
        nodes[role] = get_registered_image(case, role) or original
    volumes = {role: node for role, node in nodes.items() if node and node.IsA("vtkMRMLVolumeNode")}
    return {role: node for role, node in volumes.items() if node.GetImageData()}


def _show_current() -> SceneCase | None:
    if case := SceneCase.get_current():
        show_case(case)
    return case


def _get_layout_id(has_diffusion: bool, with_3d: bool, with_planes: bool) -> int:
    """The 3-D view replaces the plain T2."""
    node, sagittal, coronal = layouts.get_layout_node(), *PLANE_VIEWS
    plain_view = layouts.THREE_D_VIEW if with_3d else "Slice4" if has_diffusion else "Yellow"
    if with_planes and has_diffusion:
        rows = [[OVERLAY_VIEW, plain_view, sagittal], ["Green", "Yellow", coronal]]
        return layouts.register_layout(rows)
    if with_planes:
        return layouts.register_layout([[OVERLAY_VIEW, plain_view], [sagittal, coronal]])
    if has_diffusion:
        return node.SlicerLayoutFourUpView if with_3d else node.SlicerLayoutTwoOverTwoView
    if with_3d:
        return layouts.register_layout([[OVERLAY_VIEW, plain_view]])
    return node.SlicerLayoutSideBySideView


def _align_plane_views(case: SceneCase, images: dict[str, Node]) -> None:
    """Without an acquired series, a view shows the axial T2 reformatted."""
    for view, role in PLANE_VIEWS.items():
        with slicer.util.NodeModify(node := get_slice_node(view)):
            layouts.align_view(node, case, images.get(role))
            node.JumpSliceByCentering(*get_gland_centre(case))
            for mask in Results(case).get_finding_masks()[:1]:
                node.JumpSliceByOffsetting(*_index_to_ras(case, find_central_voxel(mask)))
    case["placed planes"] = True


def _set_layers(case: SceneCase, images: dict[str, Node], plain_view: str) -> None:
    roles = {
        OVERLAY_VIEW: "image",
        "Green": "adc",
        "Yellow": "high_b",
    }
    roles[plain_view] = "dce_subtraction" if is_dce_shown(case) else "image"
    roles |= {view: role if role in images else "image" for view, role in PLANE_VIEWS.items()}
    overlays = {
        OVERLAY_VIEW: ("probability", get_opacity()),
        plain_view: ("feature", _FEATURE_OPACITY),
    }
    for view in (*_AXIAL_VIEWS, *PLANE_VIEWS):  # hidden ones must not keep the last patient
        if (composite := get_composite_node(view)) is None:
            continue
        role, opacity = ("", 0) if case["hidden"] else overlays.get(view, ("", 0))
        overlay = case.get_reference(role) if role else None
        binary = case.get_reference("binary") if role == "probability" else None
        with slicer.util.NodeModify(composite):
            composite.SetBackgroundVolumeID(_get_node_id(images.get(roles.get(view, ""))))
            composite.SetForegroundVolumeID(_get_node_id(overlay))
            composite.SetForegroundOpacity(opacity)
            composite.SetLabelVolumeID(_get_node_id(binary))
            composite.SetLinkedControl(True)
            composite.SetHotLinkedControl(True)
        get_slice_node(view).SetUseLabelOutline(True)
    _redraw_legends()


def _redraw_legends() -> None:
    """A colour legend is not updated when code, rather than the user, changes the layers."""
    for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode"):
        legend.Modified()


def _aim_camera(case: SceneCase) -> None:
    """Point the camera at the gland from inferior and slightly anterior."""
    view = slicer.mrmlScene.GetSingletonNode(layouts.THREE_D_VIEW, "vtkMRMLViewNode")
    if not (is_3d_shown() and view and slicer.app.layoutManager()):
        return
    view.SetBoxVisible(False)
    view.SetAxisLabelsVisible(False)
    view.SetOrientationMarkerType(view.OrientationMarkerTypeCube)
    view.SetOrientationMarkerSize(view.OrientationMarkerSizeSmall)
    view.SetBackgroundColor(0, 0, 0)
    view.SetBackgroundColor2(0.1, 0.1, 0.15)
    camera, centre = (
        slicer.modules.cameras.logic().GetViewActiveCameraNode(view),
        get_gland_centre(case),
    )
    camera.SetFocalPoint(centre)
    camera.SetPosition(centre + _CAMERA_DISTANCE_MM * np.array([0, 0.5, -0.87]))
    camera.SetViewUp(0, 0.87, 0.5)
    camera.ResetClippingRange()


def _index_to_ras(case: SceneCase, index: Array) -> Array:
    local = get_matrix(case.image.GetIJKToRASMatrix) @ [*index[::-1], 1]
    return np.array(
        get_transform_between(get_parent_transform(case.image), None).TransformPoint(local[:3])
    )


def _get_node_id(node: Node) -> str | None:
    return node.GetID() if node else None
