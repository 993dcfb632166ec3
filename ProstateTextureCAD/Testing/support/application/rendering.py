"""What the views show, as arrays of pixels with their rows running downward."""

import numpy as np
import slicer
import vtk

from ProstateTextureCADLib.scene import colours, images, layouts


def render_slice(view):
    """A slice view's blended volumes as RGB, with no line or text, and each pixel's position."""
    logic = slicer.app.layoutManager().sliceWidget(view).sliceLogic()
    node, connection = logic.GetSliceNode(), logic.GetImageDataConnection()
    width, height, _ = node.GetDimensions()
    y, x = np.mgrid[height - 1 : -1 : -1, :width]
    to_ras = slicer.util.arrayFromVTKMatrix(node.GetXYToRAS())
    ras = np.stack([x, y, 0 * x, 0 * x + 1], axis=-1) @ to_ras[:3].T
    if connection is None:
        return np.zeros((height, width, 3), np.uint8), ras
    connection.GetProducer().Update()
    picture = images.get_voxels(connection.GetProducer().GetOutputDataObject(0))
    return picture[0, ::-1, :, :3].copy(), ras


def capture_view(view):
    """A slice view or the 3-D view as it is on the screen."""
    manager = slicer.app.layoutManager()
    is_3d = view == layouts.THREE_D_VIEW
    widget = (
        manager.threeDWidget(0).threeDView() if is_3d else manager.sliceWidget(view).sliceView()
    )
    assert widget.isVisible(), f"{view} is not in the layout"
    slicer.app.processEvents()
    widget.forceRender()
    capture = vtk.vtkWindowToImageFilter()
    capture.SetInput(widget.renderWindow())
    capture.Update()
    return images.get_voxels(capture.GetOutput())[0, ::-1].copy()


def find_line_pixels(view, role):
    """The pixels of a view that have the colour of a role's line."""
    return (
        np.abs(capture_view(view) - 255 * np.array(colours.get_line_colour(role))).max(axis=-1) < 4
    )


def crop_to_common_size(*pictures):
    """Pictures cut to one size, since the views of a layout can differ by a pixel."""
    height, width = np.min([picture.shape[:2] for picture in pictures], axis=0)
    return [picture[:height, :width] for picture in pictures]


def find_coloured_pixels(picture):
    """The pixels that are not grey."""
    return np.ptp(picture.astype(int), axis=-1) > 20


def sample_volume(volume, ras):
    """An engine Volume's nearest voxels at RAS positions, by the engine's own geometry."""
    index = np.rint(volume.grid.to_index(ras * [-1, -1, 1])).astype(int)
    inside = ((index >= 0) & (index < volume.grid.shape)).all(axis=-1)
    index[~inside] = 0
    return np.where(inside, volume.array[tuple(np.moveaxis(index, -1, 0))], 0)


def get_layers(view):
    """The volumes in a view's background and foreground; for a registered copy, its source."""
    composite = layouts.get_composite_node(view)
    ids = composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID()
    nodes = (slicer.mrmlScene.GetNodeByID(node_id or "") for node_id in ids)
    return tuple(node and (node.GetNodeReference("source") or node) for node in nodes)


def get_colour_bar(volume, view="Red"):
    """The actor that draws a volume's legend in a view; None if the view does not show it."""
    window = slicer.app.layoutManager().sliceWidget(view).sliceView().renderWindow()
    title = slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(volume).GetTitleText()
    props = (prop for renderer in window.GetRenderers() for prop in renderer.GetViewProps())
    bars = (prop for prop in props if prop.IsA("vtkScalarBarActor") and prop.GetVisibility())
    return next((bar for bar in bars if bar.GetTitle() == title), None)


def get_texts(view):
    """The module's annotations in a slice view, with each one's position in pixels."""
    window = slicer.app.layoutManager().sliceWidget(view).sliceView().renderWindow()
    props = window.GetRenderers().GetFirstRenderer().GetViewProps()
    actors = (prop for prop in props if prop.IsA("vtkTextActor") and prop.GetVisibility())
    return {actor.GetInput(): actor.GetPosition() for actor in actors if actor.GetInput()}
