"""The module's state in the scene: its settings, and one case for each T2.

All of a patient's data is referenced from the case, so selecting another T2 changes all of it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import slicer

from ..errors import InputError
from .files import list_node_files
from .identity import check_same_study, get_identity, store_original_path
from .images import Node

MODULE = "ProstateTextureCAD"
DIFFUSION_ROLES = ("adc", "high_b", "dwi", "dti")
STUDY_ATTRIBUTE = f"{MODULE}.Study"  # shared by the images that were loaded as one study
GENERATED_ATTRIBUTE = f"{MODULE}.Made"  # marks the module's results, which are never inputs

_PARAMETER_NODE_CLASS = "vtkMRMLScriptedModuleNode"
_OWNER_ROLE = f"{MODULE}.Owner"
_CASE_ATTRIBUTE = f"{MODULE}.Case"  # saved scenes store these names
_HIGH_B_VALUE_ATTRIBUTE = f"{MODULE}.HighBValue"


@dataclass(frozen=True)
class ParameterRecord:
    """JSON values and node references that are saved with the scene. An unset value is None."""

    node: Node

    def __getitem__(self, key: str) -> Any:
        return json.loads(self.node.GetParameter(key) or "null")

    def __setitem__(self, key: str, value: Any) -> None:
        self.node.SetParameter(key, json.dumps(value))

    def get_reference(self, role: str) -> Node:
        """Return the node referenced as `role`, or None."""
        return self.node.GetNodeReference(role)

    def set_reference(self, role: str, node: Node) -> None:
        """Reference `node` as `role`; with None, remove the reference."""
        self.node.SetNodeReferenceID(role, node.GetID() if node else None)

    def get_references(self) -> dict[str, Node]:
        """Return the referenced nodes by role."""
        count = self.node.GetNumberOfNodeReferenceRoles()
        roles = map(self.node.GetNthNodeReferenceRole, range(count))
        return {role: node for role in roles if (node := self.get_reference(role))}


def get_settings() -> ParameterRecord:
    """Return the module's parameter node: the method, the display and the current case."""
    node = slicer.mrmlScene.GetSingletonNode(MODULE, _PARAMETER_NODE_CLASS)
    if node is None:
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag(MODULE)
        node.SetName(MODULE)
        node.SetModuleName(MODULE)
        node = slicer.mrmlScene.AddNode(node)
    return ParameterRecord(node)


class SceneCase(ParameterRecord):
    """One study. Its `image` is a T2 or an ultrasound image, according to `kind`."""

    @classmethod
    def list_all(cls) -> list[SceneCase]:
        """Return every case in the scene."""
        return [
            cls(n)
            for n in slicer.util.getNodesByClass(_PARAMETER_NODE_CLASS)
            if n.GetAttribute(_CASE_ATTRIBUTE)
        ]

    @classmethod
    def get_current(cls) -> SceneCase | None:
        """Return the case that the panel shows, or None."""
        node = get_settings().get_reference("case")
        return cls(node) if node and node.GetNodeReference("image") else None

    @classmethod
    def get_or_create(cls, image: Node, kind: str = "t2") -> SceneCase:
        """Return the case of `image`, creating it if necessary."""
        for case in cls.list_all():
            if case.image is image and case.kind == kind:
                return case
        case = cls(slicer.vtkMRMLScriptedModuleNode())
        case.node.SetName(f"{MODULE} case")
        case.node.SetAttribute(_CASE_ATTRIBUTE, "true")
        case["kind"] = kind
        case.set_reference("image", image)
        store_original_path(image)
        slicer.mrmlScene.AddNode(case.node)
        return case

    @property
    def kind(self) -> str:
        """The input name of `image`: "t2" or "ultrasound"."""
        return self["kind"]

    @property
    def image(self) -> Node:
        """The primary image; None once it is removed from the scene."""
        return self.get_reference("image")

    @property
    def images(self) -> dict[str, Node]:
        """The input nodes, by the engine's name for each. The case's own image comes first."""
        return {
            self.kind if role == "image" else role: node
            for role, node in sorted(
                self.get_references().items(), key=lambda item: item[0] != "image"
            )
            if is_image(node)
        }

    def get_numbers(self, names: Iterable[str]) -> dict[str, float]:
        """Return the values of those number inputs in `names` that are set."""
        values = {name: self[name] for name in names}
        values["high_b_value"] = get_high_b_value(self.get_reference("high_b"))
        return {name: value for name, value in values.items() if value}

    @property
    def patient_id(self) -> str:
        """The key that links this patient's studies in a training set and a follow-up."""
        return self["patient_id"] or get_identity(self.image).key

    @property
    def date(self) -> str:
        """The study's date, YYYY-MM-DD; empty if it is not known."""
        return self["date"] or get_identity(self.image).date

    def list_t2_files(self) -> list[str]:
        """Return the DICOM files of the T2 that still exist."""
        dicom = (self["origin"] or {}).get("dicom") or {}
        paths = dicom.get("t2_files") or list_node_files(self.image)
        return [path for path in paths if any(map(Path.is_file, (Path(path), *Path(path).parents)))]

    def describe_invalid_number(self) -> str:
        """Return the error message of a number that was typed wrongly, or an empty string."""
        return next((each["message"] for each in (self["invalid numbers"] or {}).values()), "")

    def get_revision(self) -> list[int]:
        """Return modification times that change with any node of the case. It reads no voxels."""
        nodes = (self.node, *self.get_references().values())
        return [time for node in nodes for time in _get_modification_times(node)]

    def set_input(self, role: str, node: Node) -> None:
        """Use `node`, which may be None, as `role`. Preselection no longer changes that input."""
        self.set_reference(role, node)
        self[f"chose {role}"] = True

    def adopt_node(self, node: Node) -> None:
        """Have `remove` also remove `node`, even after it was replaced as an input."""
        node.SetNodeReferenceID(_OWNER_ROLE, self.node.GetID())

    def remove(self) -> None:
        """Remove the case from the scene, with its results and any images that only it uses."""
        shared = [n for case in self.list_all() if case != self for n in case.images.values()]
        adopted = [
            n for n in slicer.mrmlScene.GetNodes() if n.GetNodeReference(_OWNER_ROLE) is self.node
        ]
        nodes = [n for n in (*self.get_references().values(), *adopted) if n not in shared]
        nodes = [n for n in nodes if is_image(n) or n.GetAttribute(GENERATED_ATTRIBUTE)]
        for node in (self.node, *reversed(nodes)):
            remove_node(node)

    def get_or_create_node(self, role: str, class_name: str, title: str) -> Node:
        """Return the generated node for `role`. A new one gets the image's parent transform.

        Parameters
        ----------
        role : str
            The name of the reference, which scenes store.
        class_name : str
            The MRML class of a new node.
        title : str
            The start of the name of a new node.
        """
        node = self.get_reference(role)
        if node is None:
            name = slicer.mrmlScene.GenerateUniqueName(f"{title} ({self.image.GetName()})")
            node = slicer.mrmlScene.AddNewNodeByClass(class_name, name)
            node.SetAttribute(GENERATED_ATTRIBUTE, "true")
            node.SetAndObserveTransformNodeID(self.image.GetTransformNodeID())
            self.set_reference(role, node)
        return node

    def check_same_study(self, *others: Node) -> None:
        """Raise `InputError` if any inputs or `others` are of different patients or studies."""
        for first, second in combinations((*self.images.values(), *others), 2):
            if first is self.image:
                check_same_study(get_identity(first), get_identity(second), second.GetName())
            if is_same_study(first, second) is False:
                raise InputError(
                    f"{second.GetName()} and {first.GetName()} are from different studies."
                )


def get_scene_revision() -> list[Any]:
    """Return values that change whenever the panel needs refreshing. It reads no voxels."""
    nodes = [get_settings().node, *slicer.util.getNodesByClass("vtkMRMLVolumeNode")]
    mode = slicer.app.applicationLogic().GetInteractionNode().GetCurrentInteractionMode()
    case = SceneCase.get_current()
    times = [*map(_get_modification_times, nodes), case and case.get_revision()]
    return [slicer.mrmlScene.GetNumberOfNodes(), mode, *times]


def _get_modification_times(node: Node) -> list[int]:
    times = [node.GetMTime()]
    if node.IsA("vtkMRMLTransformableNode") and (parent := node.GetParentTransformNode()):
        times.append(parent.GetTransformToWorldMTime())
    if node.IsA("vtkMRMLVolumeNode") and node.GetImageData():
        times.append(node.GetImageData().GetMTime())
    elif node.IsA("vtkMRMLMarkupsNode"):
        times.append(node.GetNumberOfDefinedControlPoints())
    elif node.IsA("vtkMRMLSegmentationNode"):
        segmentation = node.GetSegmentation()
        for segment in map(segmentation.GetSegment, segmentation.GetSegmentIDs()):
            labels = segment.GetRepresentation("Binary labelmap")
            times += [segment.GetMTime(), labels.GetMTime() if labels else 0]
    return times


def remove_node(node: Node) -> None:
    """Remove `node` and its display nodes from the scene."""
    display_count = node.GetNumberOfNodeReferences("display")
    for part in (node, *[node.GetNthNodeReference("display", n) for n in range(display_count)]):
        if part and part.GetScene():
            slicer.mrmlScene.RemoveNode(part)


def is_image(node: Node) -> bool:
    """Return whether `node` can be an input: a volume or sequence that is not generated."""
    is_voxels = node.IsA("vtkMRMLVolumeNode") or node.IsA("vtkMRMLSequenceNode")
    return is_voxels and not node.GetAttribute(GENERATED_ATTRIBUTE)


def is_same_study(first: Node, second: Node) -> bool | None:
    """Return whether two nodes are from one study, or None if that is unknown."""
    study_uids = [get_identity(node).study_uid for node in (first, second)]
    study_keys = [node.GetAttribute(STUDY_ATTRIBUTE) for node in (first, second)]
    return next((pair[0] == pair[1] for pair in (study_uids, study_keys) if all(pair)), None)


def get_high_b_value(node: Node) -> float | None:
    """Return the b-value in s/mm² that was set on `node`, or else the only one in its name."""
    if node is None:
        return None
    if (stored := node.GetAttribute(_HIGH_B_VALUE_ATTRIBUTE)) is not None:
        return float(stored) or None
    name = node.GetName().lower()
    matches = re.findall(r"(?<![a-z])b(?:val(?:ue)?)?[ =_-]?(\d{3,4})(?!\d)(?![ _-]\d{3})", name)
    return float(matches[0]) if len(matches) == 1 and "calc" not in name else None


def set_high_b_value(node: Node, value: float | None) -> None:
    """Set the b-value of a high-b image in s/mm²; None means unknown."""
    node.SetAttribute(_HIGH_B_VALUE_ATTRIBUTE, str(value or 0))
