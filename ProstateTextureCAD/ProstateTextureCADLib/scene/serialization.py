"""A case's review as JSON, so that it can be restored when the study is opened again."""

from __future__ import annotations

from collections.abc import Iterable

from ..exchange import Patch
from ..messages import Json
from .case import SceneCase
from .outlines import ROLES, Outlines
from .review import READING_KEYS
from .segments import get_tag, set_tag

_READER_KEYS = (
    *READING_KEYS,
    *("impression", "no_lesion", "grade", "patient_id", "date", "follow-up", "sources", "signed"),
)
_VALUE_KEYS = (*_READER_KEYS, "reader", "read on", "proposed gland", "max lesion number")
_TAGS = ("Role", "Finding", "PIRADS", "Grade", "Scores", "Number", "Proposed", "Basis")


def serialize_review(case: SceneCase, number_names: Iterable[str]) -> Json:
    """Return the segments with their tags, the reading's values and the edited numbers.

    A number that is as it was loaded is left out, so that a corrected table is not overridden.
    """
    segmentation, segments = Outlines(case), []
    for segment_id in segmentation.get_segment_ids(*ROLES, "rejected"):
        segment, mask = segmentation.get_segment(segment_id), segmentation.read_mask(segment_id)
        if not mask.is_empty:
            tags = {tag: get_tag(segment, tag) for tag in _TAGS}
            segments.append({"name": segment.GetName(), "tags": tags, "mask": mask.to_json()})
    loaded_numbers = case["loaded numbers"] or {}
    edited_names = [name for name in number_names if case[name] != loaded_numbers.get(name)]
    values = {key: case[key] for key in (*_VALUE_KEYS, *edited_names)}
    return {"values": values, "segments": segments}


def has_reader_input(content: Json) -> bool:
    """Return whether a serialized review has anything that opening the study again would lose."""
    values = content["values"]
    return any(values[key] for key in values.keys() - _VALUE_KEYS | set(_READER_KEYS)) or any(
        segment["tags"]["Proposed"] != Patch.from_json(segment["mask"]).checksum
        for segment in content["segments"]
    )


def restore_review(case: SceneCase, content: Json) -> None:
    """Replace the segments and values of `case` with `content`, from `serialize_review`."""
    segmentation = Outlines(case)
    for segment_id in segmentation.get_segment_ids("lesion", "rejected"):
        segmentation.node.GetSegmentation().RemoveSegment(segment_id)
    for stored in content["segments"]:
        role = stored["tags"]["Role"] or "lesion"
        segment_id = segmentation.get_or_add_segment("lesion" if role == "rejected" else role)
        segmentation.write_mask(segment_id, Patch.from_json(stored["mask"]))
        segmentation.get_segment(segment_id).SetName(stored["name"])
        for tag, value in stored["tags"].items():
            set_tag(segmentation.get_segment(segment_id), tag, value)
        if role == "rejected":
            segmentation.node.GetDisplayNode().SetSegmentVisibility(segment_id, False)
    for key, value in ({"max lesion number": None} | content["values"]).items():
        case[key] = value
