"""Conversion between volume nodes and arrays in patient space. Slicer is RAS; the engine is LPS."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from ..errors import InputError
from ..exchange import Array, ImageMessage

Node = Any

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # between RAS and LPS
_REVERSED_AXES = [2, 1, 0, 3]  # between (column, row, slice) and (slice, row, column)
_B_VALUES_ATTRIBUTE = "ProstateTextureCAD.BValues"
_FRAME_LABELS = "MultiVolume.FrameLabels"
_FRAME_MEANING = "MultiVolume.FrameIdentifyingDICOMTagName"


def get_matrix(getter: Any) -> Array:
    """Return the matrix that a method such as `GetIJKToRASMatrix` writes into its argument."""
    matrix = vtk.vtkMatrix4x4()
    getter(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def get_voxels(data: Any) -> Array:
    """Return a view of vtkImageData as (slice, row, column), and components if it has several."""
    values = vtk_to_numpy(data.GetPointData().GetScalars() or data.GetPointData().GetTensors())
    return values.reshape(*data.GetDimensions()[::-1], *values.shape[1:])


def set_voxels(data: Any, array: Array, corner: Any = (0, 0, 0)) -> Any:
    """Fill vtkImageData with a copy of `array`, its first voxel at the index `corner`."""
    data.SetExtent([int(corner[a] + end) for a in (2, 1, 0) for end in (0, array.shape[a] - 1)])
    values = numpy_to_vtk(array.reshape(math.prod(array.shape[:3]), -1), deep=True)
    (data.GetPointData().SetTensors if array.ndim == 5 else data.GetPointData().SetScalars)(values)
    return data


def get_shape(node: Node) -> tuple[int, ...]:
    """Return a volume's shape as (slice, row, column)."""
    return node.GetImageData().GetDimensions()[::-1]


def get_parent_transform(node: Node) -> Node:
    """Return a node's parent transform. A sequence has that of its proxy volume."""
    if not node.IsA("vtkMRMLSequenceNode"):
        return node.GetParentTransformNode()
    for browser in slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode"):
        if browser.IsSynchronizedSequenceNode(node, True) and browser.GetProxyNode(node):
            return browser.GetProxyNode(node).GetParentTransformNode()
    return None


def get_transform_between(source: Node, target: Node) -> Any:
    """Return the transform between two transform nodes' frames; None is the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def get_ijk_to_world(volume: Node) -> Array:
    """Return the 4 × 4 matrix from IJK to world RAS, ignoring a non-linear parent transform."""
    ijk_to_ras, parent = get_matrix(volume.GetIJKToRASMatrix), volume.GetParentTransformNode()
    if parent and parent.IsTransformToWorldLinear():
        return get_matrix(parent.GetMatrixTransformToWorld) @ ijk_to_ras
    return ijk_to_ras


def get_reference_frame(t2: Node) -> Node:
    """Return the frame to work in: None for the world, unless that needs the T2 resampled."""
    parent = get_parent_transform(t2)
    return (
        None
        if _transform_ijk_to_ras(t2, get_transform_between(parent, None)) is not None
        else parent
    )


def read_image(node: Node, frame: Node = None) -> ImageMessage:
    """Read a volume, DWI, tensor, sequence or multi-volume node.

    Parameters
    ----------
    node : vtkMRMLNode
    frame : vtkMRMLTransformNode, optional
        The frame of the result's coordinates; the world by default.

    Returns
    -------
    ImageMessage
        Resampled if the transform to `frame` is not rigid.

    Raises
    ------
    InputError
        If `node` is empty, its volumes are on different grids, or it has diffusion directions
        and a non-rigid transform.
    """
    volumes = _list_volumes(node)
    transform = get_transform_between(get_parent_transform(node), frame)
    arrays = [get_voxels(volume.GetImageData()) for volume in volumes]
    ijk_to_ras = _transform_ijk_to_ras(volumes[0], transform)
    gradients = _get_gradients(node)
    is_tensors = node.IsA("vtkMRMLDiffusionTensorVolumeNode")
    if ijk_to_ras is None:
        if is_tensors or (gradients is not None and np.linalg.matrix_rank(gradients) > 1):
            raise InputError(
                f"{node.GetName()} is under a non-rigid transform, which would "
                "falsify its diffusion directions: use a rigid transform."
            )
        arrays, ijk_to_ras = _resample_volumes(volumes, transform)
    affine = (LPS_TO_RAS @ ijk_to_ras)[:, _REVERSED_AXES]
    if is_tensors:
        return ImageMessage(arrays[0].reshape(*arrays[0].shape[:3], 3, 3), affine)
    if len(arrays) == 1 and arrays[0].ndim == 3:
        return ImageMessage(arrays[0], affine)
    if gradients is not None:
        rotation = affine[:3, 2::-1] @ np.linalg.inv(get_matrix(node.GetIJKToRASMatrix)[:3, :3])
        gradients = gradients @ rotation.T
    stack = np.stack(arrays) if len(arrays) > 1 else np.moveaxis(arrays[0], -1, 0)
    return ImageMessage(stack, affine, _parse_b_values(node), gradients)


def count_volumes(node: Node) -> int:
    """Return the number of volumes in a sequence, or of components in a volume."""
    if node.IsA("vtkMRMLSequenceNode"):
        return node.GetNumberOfDataNodes()
    return node.GetImageData().GetNumberOfScalarComponents() if node.GetImageData() else 0


def get_b_values_text(node: Node) -> str:
    """Return the b-values that the user typed, or else those stored with the series."""
    if stored := node.GetAttribute(_B_VALUES_ATTRIBUTE):
        return stored
    if node.IsA("vtkMRMLDiffusionWeightedVolumeNode"):
        values = np.array([node.GetBValue(n) for n in range(node.GetNumberOfGradients())])
        return _format_values(values.round(1)) if np.isfinite(values).all() and values.any() else ""
    if "B-value" in (node.GetAttribute(_FRAME_MEANING) or ""):
        # Slicer's importer reads a private tag of unknown type as hexadecimal: 50 becomes 35.
        labels = node.GetAttribute(_FRAME_LABELS) or ""
        return labels if re.search(r"(?<![.\d])\d{3}", labels) else ""
    is_sequence = node.IsA("vtkMRMLSequenceNode")
    if is_sequence and re.fullmatch(r"b(\W?values?)?", node.GetIndexName(), re.I):
        return ", ".join(map(node.GetNthIndexValue, range(count_volumes(node))))
    return ""


def set_b_values(node: Node, text: str) -> None:
    """Store typed b-values, such as "50, 400, 800", on their series' node."""
    node.SetAttribute(_B_VALUES_ATTRIBUTE, text.strip() or None)


def _parse_b_values(node: Node) -> Array | None:
    text = get_b_values_text(node)
    try:
        return np.array(re.findall(r"[^\s,;]+", text), float) if text else None
    except ValueError as error:
        raise InputError(f'"{text}" is not a list of b-values, such as 50, 400, 800.') from error


def add_image(image: ImageMessage, name: str) -> Node:
    """Add `image` as a node of the class that Slicer's own readers would create."""
    scene, array = slicer.mrmlScene, image.array
    name = scene.GenerateUniqueName(name)
    if array.ndim == 4 and (image.gradients is None or not image.gradients.any()):
        return _add_sequence(image, name)
    kind = {3: "Scalar", 4: "DiffusionWeighted", 5: "DiffusionTensor"}[array.ndim]
    node = scene.AddNewNodeByClass(f"vtkMRML{kind}VolumeNode", name)
    if array.ndim == 3:
        _set_initial_window(node, array)
    _fill_volume(node, np.moveaxis(array, 0, -1) if array.ndim == 4 else array, image.affine)
    if array.ndim == 4:
        assert image.gradients is not None and image.b_values is not None
        lengths = np.linalg.norm(image.gradients, axis=1, keepdims=True)
        node.SetNumberOfGradients(len(array))
        for index, gradient in enumerate(image.gradients / np.where(lengths > 0, lengths, 1)):
            node.SetDiffusionGradient(index, gradient @ LPS_TO_RAS[:3, :3])
            node.SetBValue(index, float(image.b_values[index]))
        # A saved scene encodes b in each gradient's length, and so loses it where there is none.
        set_b_values(node, _format_values(image.b_values))
    node.CreateDefaultDisplayNodes()
    return node


def _set_initial_window(node: Node, array: Array) -> None:
    """Call this before the node has voxels, or Slicer computes a histogram of them all."""
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().AutoWindowLevelOff()
    sample = np.nan_to_num(array[:, ::8, ::8].astype(np.float32))
    node.GetDisplayNode().SetWindowLevelMinMax(*np.percentile(sample, (0.1, 99.9)))


def _add_sequence(image: ImageMessage, name: str) -> Node:
    sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
    sequence.SetIndexName("volume")
    sequence.SetIndexUnit("")
    for index, array in enumerate(image.array):
        volume = slicer.vtkMRMLScalarVolumeNode()
        _fill_volume(volume, array, image.affine)
        sequence.SetDataNodeAtValue(volume, str(index))
    if image.b_values is not None:
        set_b_values(sequence, _format_values(image.b_values))
    return sequence


def _format_values(values: Array) -> str:
    return ", ".join(f"{value:.10g}" for value in values)


def _fill_volume(node: Node, array: Array, affine: Array) -> None:
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(LPS_TO_RAS @ affine[:, _REVERSED_AXES]))
    node.SetAndObserveImageData(set_voxels(vtk.vtkImageData(), array))


def _list_volumes(node: Node) -> list[Node]:
    is_sequence = node.IsA("vtkMRMLSequenceNode")
    volumes = (
        [node.GetNthDataNode(n) for n in range(count_volumes(node))] if is_sequence else [node]
    )
    if not volumes or not all(v.IsA("vtkMRMLVolumeNode") and v.GetImageData() for v in volumes):
        raise InputError(f"{node.GetName()} holds no image.")
    first = volumes[0]
    for volume in volumes[1:]:
        matrices = get_matrix(volume.GetIJKToRASMatrix), get_matrix(first.GetIJKToRASMatrix)
        if get_shape(volume) != get_shape(first) or not np.allclose(*matrices, atol=0.01):
            raise InputError(f"The volumes of {node.GetName()} are not all on one grid.")
    return volumes


def _get_gradients(node: Node) -> Array | None:
    """Return the diffusion directions in the node's own RAS."""
    if not node.IsA("vtkMRMLDiffusionWeightedVolumeNode"):
        return None
    gradients = np.nan_to_num(vtk_to_numpy(node.GetDiffusionGradients()))
    return gradients @ get_matrix(node.GetMeasurementFrameMatrix)[:3, :3].T


def _transform_ijk_to_ras(volume: Node, transform: Any) -> Array | None:
    """Return the IJK to RAS matrix after `transform`, or None if it shears or is non-linear."""
    linear = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        return None
    original = get_matrix(volume.GetIJKToRASMatrix)
    transformed = slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ original
    axes = [m[:3, :3] / np.linalg.norm(m[:3, :3], axis=0) for m in (original, transformed)]
    return transformed if np.allclose(axes[0].T @ axes[0], axes[1].T @ axes[1], atol=1e-4) else None


def _resample_volumes(volumes: list[Node], transform: Any) -> tuple[list[Array], Array]:
    """Resample onto the volumes' own grid, translated to where `transform` maps its centre."""
    ijk_to_ras = get_matrix(volumes[0].GetIJKToRASMatrix)
    centre = (ijk_to_ras @ [*((np.array(get_shape(volumes[0])[::-1]) - 1) / 2), 1])[:3]
    shifted = ijk_to_ras.copy()
    shifted[:3, 3] += np.array(transform.TransformPoint(centre)) - centre
    to_source = vtk.vtkGeneralTransform()
    to_source.PostMultiply()
    to_source.Concatenate(shifted.ravel())
    to_source.Concatenate(transform.GetInverse())
    to_source.Concatenate(np.linalg.inv(ijk_to_ras).ravel())
    arrays = []
    for volume in volumes:
        reslice = vtk.vtkImageReslice()
        reslice.SetInputData(volume.GetImageData())
        reslice.SetResliceTransform(to_source)
        reslice.TransformInputSamplingOff()
        reslice.SetInterpolationModeToLinear()
        reslice.Update()
        arrays.append(get_voxels(reslice.GetOutput()).copy())
    return arrays, shifted
