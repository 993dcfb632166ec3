"""Conversion between segments and masks on an image's grid."""

from __future__ import annotations

from typing import Any

import numpy as np
import slicer
import vtk

from ..exchange import Patch
from .images import Node, get_matrix, get_shape, get_transform_between, get_voxels, set_voxels

_LABELMAP = "Binary labelmap"
_EMPTY_MASK = Patch.crop(np.zeros((1, 1, 1), bool))


def list_segment_ids(node: Node) -> list[str]:
    """Return the IDs of a segmentation's segments; with `node` None, an empty list."""
    return list(node.GetSegmentation().GetSegmentIDs()) if node else []


def get_tag(segment: Any, name: str) -> str:
    """Return one of this module's tags of `segment`, or an empty string."""
    value = vtk.reference("")
    return str(value) if segment.GetTag(f"ProstateTextureCAD.{name}", value) else ""


def set_tag(segment: Any, name: str, value: object) -> None:
    """Set one of this module's tags of `segment`; None clears it."""
    text = "" if value is None else str(value)
    if text != get_tag(segment, name):  # each change updates every view and list
        segment.SetTag(f"ProstateTextureCAD.{name}", text)


def read_segment(node: Node, segment_id: str, image: Node) -> Patch:
    """Return a segment's mask on the grid of `image`."""
    if not node.GetSegmentation().ContainsRepresentation(_LABELMAP):
        node.CreateBinaryLabelmapRepresentation()
    segment = node.GetSegmentation().GetSegment(segment_id)
    labels = segment.GetRepresentation(_LABELMAP)
    if labels is None or labels.IsEmpty() or labels.GetPointData().GetScalars() is None:
        return _EMPTY_MASK
    return _map_to_image_grid(labels, segment.GetLabelValue(), node, image)


def read_label(node: Node, label: float, image: Node) -> Patch:
    """Return the mask of one value of a label map, on the grid of `image`."""
    return _map_to_image_grid(_to_oriented_image(node), label, node, image)


def write_segment(node: Node, segment_id: str, mask: Patch, image: Node) -> None:
    """Replace a segment with `mask`, which is on the grid of `image`. Overlapping segments stay.

    Parameters
    ----------
    node : vtkMRMLSegmentationNode
    segment_id : str
    mask : Patch
    image : vtkMRMLVolumeNode
    """
    segmentation = node.GetSegmentation()
    segmentation.SeparateSegmentLabelmap(segment_id)
    labels = slicer.vtkOrientedImageData()
    if not mask.is_empty:
        set_voxels(labels, mask.array.astype(np.uint8), mask.corner)
    labels.SetImageToWorldMatrix(_get_ijk_to_ras(image))
    if node.GetParentTransformNode() is not image.GetParentTransformNode() and not mask.is_empty:
        to_node = get_transform_between(
            image.GetParentTransformNode(), node.GetParentTransformNode()
        )
        slicer.vtkOrientedImageDataResample.TransformOrientedImage(labels, to_node)
    segment = segmentation.GetSegment(segment_id)
    segment.SetLabelValue(1)
    stored = segment.GetRepresentation(_LABELMAP)
    stored.DeepCopy(labels)
    stored.Modified()


def _get_ijk_to_ras(volume: Node) -> Any:
    matrix = vtk.vtkMatrix4x4()
    volume.GetIJKToRASMatrix(matrix)
    return matrix


def _to_oriented_image(volume: Node) -> Any:
    data = slicer.vtkOrientedImageData()
    data.ShallowCopy(volume.GetImageData())
    data.SetImageToWorldMatrix(_get_ijk_to_ras(volume))
    return data


def _map_to_image_grid(labels: Any, label: float, node: Node, image: Node) -> Patch:
    mask = Patch.crop(get_voxels(labels) == label, labels.GetExtent()[4::-2])
    if mask.is_empty:
        return mask
    source, target = node.GetParentTransformNode(), image.GetParentTransformNode()
    to_image = get_matrix(image.GetRASToIJKMatrix) @ get_matrix(labels.GetImageToWorldMatrix)
    shift = np.rint(to_image[:3, 3])
    is_shifted_only = np.allclose(to_image[:3], np.column_stack([np.eye(3), shift]), atol=1e-4)
    if source is target and is_shifted_only:
        mask = Patch(mask.array, mask.corner + shift[::-1].astype(int))
    else:
        mask = _resample_mask(mask, labels, get_transform_between(source, target), image)
    if (mask.corner < 0).any() or (mask.corner + mask.array.shape > get_shape(image)).any():
        return Patch.crop(mask.expand(get_shape(image)))
    return mask


def _resample_mask(mask: Patch, labels: Any, transform: Any, image: Node) -> Patch:
    """Interpolate linearly and threshold at 0.5, as the engine does for a mask in a file."""
    to_labels = vtk.vtkGeneralTransform()
    to_labels.PostMultiply()
    to_labels.Concatenate(_get_ijk_to_ras(image))
    to_labels.Concatenate(transform.GetInverse())
    to_labels.Concatenate(get_matrix(labels.GetWorldToImageMatrix).ravel())
    padded = np.pad(mask.array, 1).astype(np.float32)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(set_voxels(vtk.vtkImageData(), padded, mask.corner - 1))
    reslice.SetResliceTransform(to_labels)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent(image.GetImageData().GetExtent())
    reslice.SetInterpolationModeToLinear()
    reslice.Update()
    return Patch.crop(get_voxels(reslice.GetOutput()) >= 0.5)
