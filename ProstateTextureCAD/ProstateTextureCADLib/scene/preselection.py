"""Preselecting unambiguous inputs. Any other choice is left to the user."""

from __future__ import annotations

import re
from pathlib import Path

import slicer

from .case import DIFFUSION_ROLES, GENERATED_ATTRIBUTE, SceneCase, is_same_study
from .files import get_node_path
from .images import Node, count_volumes, get_b_values_text

_IMAGE_NAME_PATTERNS = {  # the first that matches a volume's name decides
    None: r"\b(sag|cor|eadc|exp|fa|mask|seg|label)|t2(tse|w)?(sag|cor)",
    "adc": r"adc|apparent diffusion",
    "high_b": r"\bhbv\b|high ?b|calc ?b|\bb ?(800|[12]\d00)\b",
    "t2": r"t2",
}


def infer_image_role(node: Node) -> str | None:
    """Return the input that a node's class or name indicates, or None."""
    if (
        node.GetHideFromEditors()
        or node.GetAttribute(GENERATED_ATTRIBUTE)
        or not count_volumes(node)
    ):
        return None
    if node.IsA("vtkMRMLDiffusionTensorVolumeNode"):
        return "dti"
    if node.IsA("vtkMRMLDiffusionWeightedVolumeNode"):
        directions = {node.GetDiffusionGradient(n) for n in range(node.GetNumberOfGradients())}
        return "dti" if len(directions) > 6 else "dwi"
    name = _normalize_name(node.GetName())
    if count_volumes(node) > 1:
        return "dwi" if get_b_values_text(node) or re.search("dwi|diff", name) else None
    if node.GetClassName() != "vtkMRMLScalarVolumeNode":
        return None
    return next(
        (role for role, names in _IMAGE_NAME_PATTERNS.items() if re.search(names, name)), None
    )


def find_unique_t2() -> Node:
    """Return the scene's only T2, or None."""
    candidates = _list_candidates()["t2"]
    return candidates[0] if len(candidates) == 1 else None


def preselect_inputs(case: SceneCase) -> None:
    """Set each diffusion input that the user has not chosen, if exactly one node matches."""
    candidates = _list_candidates()
    used_nodes = [
        node for other in SceneCase.list_all() if other != case for node in other.images.values()
    ]
    is_alone = all(node is case.image for node in candidates["t2"])
    for role in DIFFUSION_ROLES:
        if case.kind == "t2" and not case[f"chose {role}"]:
            matches = [
                n
                for n in candidates[role]
                if _belongs_to_study(n, case.image, is_alone, n in used_nodes)
            ]
            if role == "dwi" and case.get_reference("adc") and case.get_reference("high_b"):
                matches = list(
                    filter(get_b_values_text, matches)
                )  # without them it would block Apply
            if case.get_reference(role) is None and len(matches) == 1:
                case.set_reference(role, matches[0])


def _list_candidates() -> dict[str | None, list[Node]]:
    candidates: dict[str | None, list[Node]] = {role: [] for role in (None, "t2", *DIFFUSION_ROLES)}
    for kind in ("vtkMRMLVolumeNode", "vtkMRMLSequenceNode"):
        for node in slicer.util.getNodesByClass(kind):
            candidates[infer_image_role(node)].append(node)
    return candidates


def _belongs_to_study(node: Node, t2: Node, is_only_t2: bool, is_used_by_other_case: bool) -> bool:
    """Return whether `node` is certainly from the study of `t2`."""
    if (is_same := is_same_study(node, t2)) is not None:
        return is_same
    path, t2_path = get_node_path(node), get_node_path(t2)
    if is_used_by_other_case or not (path and t2_path):
        return is_only_t2 and not is_used_by_other_case and not (path or t2_path)
    return path.parent == t2_path.parent and _extract_numbers(t2_path) <= _extract_numbers(path)


def _extract_numbers(path: Path) -> set[str]:
    """Return the numbers in a file's name, which distinguish the patients in one directory."""
    return set(re.findall(r"\d+", re.sub("t2", "", path.name.lower())))


def _normalize_name(name: str | None) -> str:
    return " ".join(re.findall(r"[^\W_]+", (name or "").lower()))
