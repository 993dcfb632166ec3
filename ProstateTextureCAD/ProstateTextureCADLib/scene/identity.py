"""The patient and study of a node. This stays in the scene: no result file contains it."""

from __future__ import annotations

import json
from dataclasses import dataclass

import slicer

from ..errors import InputError
from .dicom_database import format_iso_date
from .files import get_node_path
from .images import Node

_IDENTITY_ATTRIBUTE = "ProstateTextureCAD.Identity"
_ORIGINAL_FILE_ATTRIBUTE = "ProstateTextureCAD.FirstFile"
_BUNDLE_DIRECTORY = "Data"  # where a scene bundle stores every node's file


@dataclass(frozen=True)
class SceneIdentity:
    """From the DICOM headers. For any other file, `name` is its directory and `study` its name.

    Scenes store these fields by name.
    """

    name: str = ""
    patient_id: str = ""
    date: str = ""  # YYYY-MM-DD
    study: str = ""
    key: str = ""  # the ID and its issuer, which link one patient's studies
    study_uid: str = ""

    @property
    def patient(self) -> str:
        """The name and the ID, for display."""
        name, patient_id = " ".join(self.name.replace("^", " ").split()), self.patient_id
        has_both = name and patient_id and name != patient_id
        return f"{name} ({patient_id})" if has_both else name or patient_id

    @property
    def visit(self) -> str:
        """The date and the study's description, for display."""
        return ", ".join(filter(None, [self.date, self.study]))


def check_same_study(expected: SceneIdentity, actual: SceneIdentity, subject: str) -> None:
    """Raise `InputError`, naming `subject`, if two headers state different patients or studies."""
    for field in ("patient_id", "study_uid", "date"):
        values = getattr(expected, field), getattr(actual, field)
        if all(values) and values[0] != values[1]:
            raise InputError(
                f"{subject} is of {actual.patient}, {actual.visit}, and the T2 is of "
                f"{expected.patient}, {expected.visit}: they are from different studies."
            )


def set_identity(node: Node, fields: dict[str, str]) -> None:
    """Store the fields of a `SceneIdentity` on `node`."""
    node.SetAttribute(_IDENTITY_ATTRIBUTE, json.dumps(fields))


def get_identity(node: Node) -> SceneIdentity:
    """Return the identity stored on `node`, or else in the subject hierarchy, or else its path."""
    if stored := node.GetAttribute(_IDENTITY_ATTRIBUTE):
        return SceneIdentity(**json.loads(stored))
    if study_uid := get_study_uid(node):
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        item = hierarchy.GetItemByDataNode(node)
        tags = ("PatientName", "PatientID", "StudyDate", "StudyDescription")
        levels = ("Patient", "Patient", "Study", "Study")
        name, patient_id, date, study = (
            hierarchy.GetAttributeFromItemAncestor(item, f"DICOM.{tag}", level)
            for tag, level in zip(tags, levels, strict=True)
        )
        return SceneIdentity(name, patient_id, format_iso_date(date), study, patient_id, study_uid)
    path = get_node_path(node)
    if path and path.parent.name != _BUNDLE_DIRECTORY:
        return SceneIdentity(path.parent.name, study=path.name)
    original = node.GetAttribute(_ORIGINAL_FILE_ATTRIBUTE)
    return SceneIdentity(**json.loads(original)) if original else SceneIdentity(node.GetName())


def store_original_path(node: Node) -> None:
    """Store the names of the node's directory and file, which saving a bundle would lose."""
    if (path := get_node_path(node)) and path.parent.name != _BUNDLE_DIRECTORY:
        fields = {"name": path.parent.name, "study": path.name}
        node.SetAttribute(_ORIGINAL_FILE_ATTRIBUTE, json.dumps(fields))


def get_study_uid(node: Node) -> str:
    """Return the study UID of a node that Slicer's DICOM module loaded, or an empty string."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    study_item = item and hierarchy.GetItemAncestorAtLevel(item, "Study")
    return hierarchy.GetItemUID(study_item, "DICOM") if study_item else ""
