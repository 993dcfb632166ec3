"""A case's inputs as arrays, and a signature that shows when any of them has changed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..exchange import Array, ImageMessage, Patch, compute_checksum
from ..messages import AutomaticMasks, LoadedStudy, SceneStudy, StudyOrigin
from .case import STUDY_ATTRIBUTE, SceneCase, set_high_b_value
from .dicom_database import find_study_files
from .files import check_not_truncated, list_node_files, set_source
from .identity import get_study_uid, set_identity
from .images import Node, add_image, get_reference_frame, get_transform_between, read_image
from .outlines import Outlines

Signature = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The images, masks and numbers of `case` at one moment."""

    case: SceneCase
    images: dict[str, ImageMessage]
    masks: dict[str, Patch]
    numbers: dict[str, float]
    signature: Signature

    @classmethod
    def capture(
        cls, case: SceneCase, numbers: Iterable[str] = (), with_lesions: bool = False
    ) -> Snapshot:
        """Read a case's images, masks and `numbers`; with `with_lesions`, the lesion masks too."""
        if case.image is None:
            raise InputError("The image was removed from the scene.")
        frame = get_reference_frame(case.image)
        images = {role: read_image(node, frame) for role, node in case.images.items()}
        roles = ("gland", "pz", "reference", *(("lesion",) if with_lesions else ()))
        masks = {role: mask for role in roles if (mask := Outlines(case).get_union(role))}
        signature: Signature = {
            role: _compute_image_signature(image) for role, image in images.items()
        }
        signature |= {role: mask.checksum for role, mask in masks.items()}
        values = case.get_numbers(numbers)
        return cls(case, images, masks, values, signature | values)

    def to_message(self) -> SceneStudy:
        """Validate the inputs, and return them in the form that the worker takes."""
        case, segmentation = self.case, Outlines(self.case)
        case.check_same_study()
        if message := case.describe_invalid_number():
            raise InputError(message)
        names = {role: node.GetName() for role, node in case.images.items()}
        images = {role: self._validate_image(role, name) for role, name in names.items()}
        masks = dict(self.masks)
        bases = {
            role: segmentation.get_automatic_basis(role, masks.get(role))
            for role in ("gland", "pz")
        }
        automatic = {role: basis for role, basis in bases.items() if basis is not None}
        if "pz" in automatic:
            # An automatic PZ follows the gland: once that is edited, it is derived again.
            automatic["pz"], _, gland = automatic["pz"].partition(" ")
            if gland != self.signature.get("gland"):
                del automatic["pz"], masks["pz"]
        (origin, files), stored = self._get_origin(), case["proposed gland"]
        if stored and stored["checksum"] == self.signature.get("gland"):
            notes, flags = origin.notes + stored["notes"], origin.flags + stored["flags"]
            origin = replace(origin, notes=notes, flags=flags, gland_is_cut=stored["cut"])
        study_files = find_study_files(get_study_uid(case.image))
        return SceneStudy(images, masks, self.numbers, names, automatic, origin, files, study_files)

    def check_same_image(self) -> None:
        """Raise `InputError` if the primary image was changed or removed since the capture."""
        image, previous = self.case.image, self.signature[self.case.kind]["voxels"]
        if image is None or compute_voxel_checksum(image) != previous:
            raise InputError("The image was changed or removed while it was being analysed.")

    def store_automatic_masks(self, automatic_masks: AutomaticMasks) -> Signature:
        """Store each automatic mask, unless it was edited meanwhile. Return the new signature."""
        segmentation, signature = Outlines(self.case), dict(self.signature)
        for role, mask in automatic_masks.masks.items():  # the gland comes first
            current = segmentation.get_union(role)
            if (current and current.checksum) == signature.get(role):
                basis = f"{automatic_masks.pz_kind} {signature['gland']}" if role == "pz" else ""
                segmentation.write_automatic_mask(role, mask, basis)
            signature[role] = mask.checksum
        if "gland" in automatic_masks.masks:
            metadata = {
                "notes": automatic_masks.notes,
                "flags": automatic_masks.flags,
                "cut": automatic_masks.gland_is_cut,
            }
            self.case["proposed gland"] = metadata | {"checksum": signature["gland"]}
        return signature

    def _validate_image(self, role: str, name: str) -> ImageMessage:
        node = self.case.images[role]
        check_not_truncated(node)
        image = replace(self.images[role], key=f"{node.GetID()} {self.signature[role]['voxels']}")
        if role == "ultrasound":
            spacing = np.linalg.norm(image.affine[:3, 1:3], axis=0)
            if np.allclose(spacing, 1) and not self.case["pixel_mm"]:
                raise InputError(f"{name} does not record its pixel size: enter it under Inputs.")
            if image.array.ndim == 4:  # RGB
                return ImageMessage(image.array[:3].mean(axis=0, dtype=np.float32), image.affine)
        elif role not in ("dwi", "dti"):
            if image.array.ndim != 3:
                raise InputError(f"{name} holds several volumes where a single one is expected.")
        elif image.array.ndim == 3:
            raise InputError(f"{name} is a single volume, not a diffusion series.")
        elif image.array.ndim == 4 and image.b_values is None:
            raise InputError(f"{name} does not record its b-values: enter them under Inputs.")
        return image

    def _get_origin(self) -> tuple[StudyOrigin, dict[str, list[str]]]:
        """Return the metadata from loading that still applies, and the other images' files."""
        origin = self.case["origin"] or {"signature": {}}
        images, loaded = self.case.images, origin["signature"]
        changed = find_differences(loaded, {role: self.signature[role] for role in images})
        files = {role: list_node_files(images[role]) if role in images else [] for role in changed}
        if not loaded or self.case.kind in changed:
            return StudyOrigin(synthetic=origin.get("synthetic", False)), files
        notes = [] if changed & loaded.keys() else origin["notes"]
        flags = origin.get("flags", [])
        return StudyOrigin(origin["dicom"], notes, flags, origin["synthetic"]), files


def find_differences(previous: Signature, current: Signature) -> set[str]:
    """Return the names of the inputs that differ by more than the rounding in a saved scene."""

    def is_same(first: Any, second: Any) -> bool:
        if not all(isinstance(part, dict) and "voxels" in part for part in (first, second)):
            return first == second
        return (
            first["voxels"] == second["voxels"]
            and len(first["numbers"]) == len(second["numbers"])
            and np.allclose(first["numbers"], second["numbers"], atol=1e-3)
        )

    names = previous.keys() | current.keys()
    return {name for name in names if not is_same(previous.get(name), current.get(name))}


def add_study(study: LoadedStudy) -> SceneCase:
    """Create a case from a study that the worker has read."""
    nodes = {role: add_image(image, study.names[role]) for role, image in study.images.items()}
    kind = "t2" if "t2" in nodes else "ultrasound"
    case = SceneCase.get_or_create(nodes[kind], kind)
    for role, node in nodes.items():
        node.SetAttribute(STUDY_ATTRIBUTE, study.key)
        set_identity(node, study.identity)
        set_source(node, {"default": role}, [])
        case.adopt_node(node)
        if role != kind:
            case.set_reference(role, node)
    if "high_b" in nodes:
        set_high_b_value(nodes["high_b"], study.numbers.get("high_b_value"))
    numbers = {name: value for name, value in study.numbers.items() if name != "high_b_value"}
    for name, value in numbers.items():
        case[name] = value
    case["loaded numbers"] = numbers
    images = Snapshot.capture(case).signature
    case["origin"] = vars(study.origin) | {"signature": {role: images[role] for role in nodes}}
    segmentation = Outlines(case)
    for role, masks in study.masks.items():
        for mask in masks:
            segmentation.write_mask(segmentation.get_or_add_segment(role), mask)
    return case


def convert_points_to_lps(image: Node, points_ras: Any) -> Array:
    """Convert world RAS positions to LPS in the frame that `image` is sent in."""
    to_frame = get_transform_between(None, get_reference_frame(image))
    return np.array([to_frame.TransformPoint(point) for point in points_ras]) * [-1, -1, 1]


def compute_voxel_checksum(image: Node) -> str:
    """Return the checksum of a node's voxels, regardless of its transform."""
    return compute_checksum(read_image(image, image.GetParentTransformNode()).array)


def _compute_image_signature(image: ImageMessage) -> dict[str, Any]:
    parts = (part for part in (image.affine, image.b_values, image.gradients) if part is not None)
    numbers = np.concatenate([part.ravel() for part in parts])
    return {"voxels": compute_checksum(image.array), "numbers": numbers.tolist()}
