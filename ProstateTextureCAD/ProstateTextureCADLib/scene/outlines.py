"""A case's gland, PZ and lesions: one segmentation, each segment tagged with its role."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import slicer

from ..errors import InputError
from ..exchange import Patch
from . import colours
from .case import SceneCase
from .files import check_not_truncated
from .images import Node, get_voxels
from .segments import get_tag, list_segment_ids, read_label, read_segment, set_tag, write_segment

ROLES = ("gland", "pz", "lesion", "reference")

_SEGMENT_NAMES = {
    "gland": "Prostate",
    "pz": "Peripheral zone",
    "lesion": "Lesion",
    "reference": "Reference tissue",
}
_AUTOMATIC_SUFFIX = " (automatic)"


@dataclass(frozen=True)
class Outlines:
    """Reads and writes the segmentation of `case`."""

    case: SceneCase

    @property
    def node(self) -> Node:
        """The segmentation node, created with empty segments on first use."""
        if node := self.case.get_reference("outlines"):
            return node
        node = self.case.get_or_create_node("outlines", "vtkMRMLSegmentationNode", "Segmentation")
        node.SetReferenceImageGeometryParameterFromVolumeNode(self.case.image)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetOpacity2DFill(0)  # a fill would hide the tissue
        for role in ("gland", "pz", "lesion") if self.case.kind == "t2" else ("gland", "lesion"):
            self.add_segment(role)
        return node

    def get_segment(self, segment_id: str) -> Any:
        """Return the vtkSegment with this ID."""
        return self.node.GetSegmentation().GetSegment(segment_id)

    def get_role(self, segment_id: str) -> str:
        """Return one of `ROLES` or "rejected". A segment added in another module is a lesion."""
        return get_tag(self.get_segment(segment_id), "Role") or "lesion"

    def get_segment_ids(self, *roles: str) -> list[str]:
        """Return the IDs of the segments that have any of `roles`."""
        return [
            i
            for i in list_segment_ids(self.case.get_reference("outlines"))
            if self.get_role(i) in roles
        ]

    def add_segment(self, role: str) -> str:
        """Add an empty segment with `role`, and return its ID."""
        name, colour = _SEGMENT_NAMES[role], colours.get_line_colour(role)
        segmentation = self.node.GetSegmentation()
        if role == "lesion":
            names = (f"{name} {number}" for number in count(1))
            name = next(n for n in names if not segmentation.GetSegmentIdBySegmentName(n))
        segment_id = segmentation.AddEmptySegment("", name, colour)
        set_tag(self.get_segment(segment_id), "Role", role)
        return segment_id

    def get_or_add_segment(self, role: str) -> str:
        """Return the ID of the role's segment; for "lesion", of an empty one with no scores."""
        self.node  # noqa: B018
        for segment_id in self.get_segment_ids(role):
            if role != "lesion":
                return segment_id
            if self.read_mask(segment_id).is_empty:
                self._clear_tags(segment_id)
                return segment_id
        return self.add_segment(role)

    def read_mask(self, segment_id: str) -> Patch:
        """Return a segment's mask on the image's grid."""
        return read_segment(self.node, segment_id, self.case.image)

    def write_mask(self, segment_id: str, mask: Patch) -> None:
        """Replace a segment's mask, and clear the tags that described the previous one."""
        write_segment(self.node, segment_id, mask, self.case.image)
        self._clear_tags(segment_id)

    def _clear_tags(self, segment_id: str) -> None:
        for tag in ("Proposed", "Finding", "PIRADS", "Grade", "Scores", "Number"):
            set_tag(self.get_segment(segment_id), tag, None)

    def get_union(self, role: str) -> Patch | None:
        """Return the union of the masks with `role`, or None if all are empty."""
        masks = [
            mask for i in self.get_segment_ids(role) if not (mask := self.read_mask(i)).is_empty
        ]
        return compute_union(masks) if masks else None

    def write_automatic_mask(self, role: str, mask: Patch, basis: str = "") -> None:
        """Store an automatic mask. `basis` identifies what it was derived from."""
        segment_id = self.get_or_add_segment(role)
        self.write_mask(segment_id, mask)
        segment = self.get_segment(segment_id)
        set_tag(segment, "Proposed", mask.checksum)
        set_tag(segment, "Basis", basis)
        segment.SetName(_SEGMENT_NAMES[role] + _AUTOMATIC_SUFFIX)

    def get_automatic_basis(self, role: str, mask: Patch | None) -> str | None:
        """Return the basis of the role's `mask`, or None if it is not, or no longer, automatic."""
        for segment in map(self.get_segment, self.get_segment_ids(role)):
            if mask and get_tag(segment, "Proposed") == mask.checksum:
                return get_tag(segment, "Basis")
            if segment.GetName().endswith(_AUTOMATIC_SUFFIX):
                segment.SetName(segment.GetName().removesuffix(_AUTOMATIC_SUFFIX))
        return None

    def import_from(self, source: Node, choices: Mapping[str, Sequence[str]]) -> None:
        """Copy segments or labels into this segmentation.

        Parameters
        ----------
        source : vtkMRMLSegmentationNode or vtkMRMLLabelMapVolumeNode
        choices : dict of list of str
            IDs from `parts_of`, keyed by one of `ROLES` or by "tz", which forms the gland
            together with the PZ.

        Raises
        ------
        InputError
            If `source` is of another study, or a part is empty or outside the image.
        """
        self.case.check_same_study(source)
        check_not_truncated(source)
        choices = dict(choices)
        if (tz_parts := choices.pop("tz", None)) and "gland" not in choices:
            if "pz" not in choices:
                raise InputError("A transition zone makes a prostate only with a peripheral zone.")
            choices["gland"] = [*tz_parts, *choices["pz"]]
        masks = {
            role: [self._read_source_mask(source, part) for part in parts]
            for role, parts in choices.items()
        }
        for role, parts in masks.items():
            if role == "lesion":
                checksums = [self.read_mask(i).checksum for i in self.get_segment_ids(role)]
                parts = [mask for mask in parts if mask.checksum not in checksums]
            elif parts:
                parts = [compute_union(parts)]
            for mask in parts:
                self.write_mask(self.get_or_add_segment(role), mask)

    def _read_source_mask(self, source: Node, part: str) -> Patch:
        image = self.case.image
        if source.IsA("vtkMRMLSegmentationNode"):
            mask = read_segment(source, part, image)
        else:
            mask = read_label(source, float(part), image)
        if mask.is_empty:
            raise InputError(
                f'"{parts_of(source).get(part, part)}" in {source.GetName()} is empty, or lies '
                f"outside {image.GetName()}: is it from the same study?"
            )
        return mask


def add_segmentation(name: str, masks: Sequence[tuple[str, Patch]], image: Node) -> Node:
    """Add named masks as a hidden segmentation to import from. It belongs to no case."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.SetAndObserveTransformNodeID(image.GetTransformNodeID())
    node.SetReferenceImageGeometryParameterFromVolumeNode(image)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetVisibility(False)
    for title, mask in masks:
        write_segment(node, node.GetSegmentation().AddEmptySegment("", title), mask, image)
    return node


def parts_of(source: Node) -> dict[str, str]:
    """Return the names of a segmentation's segments by ID, or of a label map's values."""
    if source.IsA("vtkMRMLSegmentationNode"):
        segmentation = source.GetSegmentation()
        return {i: segmentation.GetSegment(i).GetName() for i in list_segment_ids(source)}
    values = get_voxels(source.GetImageData()) if source.GetImageData() else np.zeros(1)
    labels = np.unique(values[values > 0])
    if len(labels) > 255:
        raise InputError(f"{source.GetName()} has {len(labels)} values: it is not a label map.")
    if len(labels) == 1:
        return {f"{labels[0]:g}": source.GetName()}
    return {f"{label:g}": f"Label {label:g}" for label in labels}


def compute_union(masks: Sequence[Patch]) -> Patch:
    """Return the union of masks on one grid."""
    first = np.min([mask.corner for mask in masks], axis=0)
    last = np.max([mask.corner + mask.array.shape for mask in masks], axis=0)
    box = tuple(map(slice, first, last))
    return Patch(np.logical_or.reduce([mask.extract_box(box) for mask in masks]), first)
