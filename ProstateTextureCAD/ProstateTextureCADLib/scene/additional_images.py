"""Images that are only displayed: the other T2 planes, DCE, and registered diffusion."""

from __future__ import annotations

import json

import numpy as np
import slicer

from ..exchange import Array
from ..messages import AdditionalSeries
from .case import GENERATED_ATTRIBUTE, MODULE, SceneCase
from .identity import get_identity
from .images import LPS_TO_RAS, Node, add_image, get_ijk_to_world, get_reference_frame, read_image

SERIES_TITLES = {
    "t2_sagittal": "Sagittal T2",
    "t2_coronal": "Coronal T2",
    "dce_subtraction": "DCE subtraction",
}
REGISTERED_ROLES = {"adc": "registered_adc", "high_b": "registered_high_b"}

_SOURCE_MATRIX_ATTRIBUTE = f"{MODULE}.SourceMatrix"


def store_additional_series(case: SceneCase, additional: AdditionalSeries) -> None:
    """Store the study's list of series on `case`, and add a node for each additional image."""
    identity = get_identity(case.image)
    case["series"] = additional.series
    for role, image in additional.images.items():
        node = add_image(image, f"{SERIES_TITLES[role]} {identity.patient_id or identity.name}")
        node.SetAttribute(GENERATED_ATTRIBUTE, "true")
        node.SetAndObserveTransformNodeID(case.image.GetTransformNodeID())
        case.set_reference(role, node)
    case["placed planes"] = False


def store_registered_images(case: SceneCase, to_t2_lps: Array | None) -> None:
    """Add copies of the ADC and the high-b, moved by a 4 × 4 LPS matrix; with None, remove them."""
    frame = get_reference_frame(case.image)
    for role, registered_role in REGISTERED_ROLES.items():
        source = case.get_reference(role)
        if to_t2_lps is None or source is None:
            if node := case.get_reference(registered_role):
                slicer.mrmlScene.RemoveNode(node)
            continue
        image = read_image(source, frame)
        if image.array.shape != source.GetImageData().GetDimensions()[::-1]:
            continue
        node = case.get_or_create_node(registered_role, "vtkMRMLScalarVolumeNode", "Registered")
        node.SetName(f"{source.GetName()}, registered")
        node.SetAndObserveTransformNodeID(frame.GetID() if frame else None)
        ijk_to_ras = (LPS_TO_RAS @ to_t2_lps @ image.affine)[:, [2, 1, 0, 3]]
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras))
        node.SetAndObserveImageData(source.GetImageData())
        node.SetNodeReferenceID("source", source.GetID())
        node.SetAttribute(_SOURCE_MATRIX_ATTRIBUTE, json.dumps(get_ijk_to_world(source).tolist()))


def get_registered_image(case: SceneCase, role: str) -> Node:
    """Return the registered copy of an input, or None if that was changed or moved since."""
    node, source = case.get_reference(REGISTERED_ROLES[role]), case.get_reference(role)
    if node is None or source is None or node.GetNodeReference("source") is not source:
        return None
    matrix = json.loads(node.GetAttribute(_SOURCE_MATRIX_ATTRIBUTE))
    return node if np.allclose(matrix, get_ijk_to_world(source), atol=1e-3) else None
