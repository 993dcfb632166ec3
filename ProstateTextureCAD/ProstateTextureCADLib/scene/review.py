"""The reader's decisions. Each is a segment, so it is saved with the scene and survives a rerun."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field, replace
from datetime import date
from enum import StrEnum
from itertools import count
from typing import Any

from prostate_cad.common.pirads import Score
from prostate_cad.common.reading import LesionScores, Reading, parse_lesion_scores

from .. import preferences
from ..errors import InputError, translate_input_errors
from ..exchange import Patch
from ..messages import Json
from .case import SceneCase
from .outlines import Outlines
from .results import Results
from .segments import get_tag, set_tag

# The fields of `LesionScores` in a segment's "Scores" tag.
SCORE_NAMES = ("t2", "dwi", "dce", "epe", "zone", "scoring_table", "comment")
# The fields of `Reading` that a case stores under their own names.
READING_KEYS = (
    *("label", "pirads", "pi_qual", "protocol", "inadequate_sequences", "indication"),
    *("seminal_vesicles", "lymph_nodes", "bones", "other_findings"),
)

_DEFAULT_NAME = re.compile(r"Lesion ([1-9]\d?)")
_REJECTED_SUFFIX = " (rejected)"


class ItemStatus(StrEnum):
    """The reader's decision on a `ReviewItem`."""

    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    EDITED = "edited"
    REJECTED = "rejected"
    DRAWN = "drawn"
    COVERED = "covered"  # a finding that one of the reader's lesions overlaps


_STATUS_BY_ORIGIN = {
    "reader": ItemStatus.DRAWN,
    "model": ItemStatus.ACCEPTED,
    "edited": ItemStatus.EDITED,
}


@dataclass(frozen=True, eq=False)
class ReviewItem:
    """One of the model's findings, or a lesion that the reader segmented."""

    title: str
    mask: Patch
    status: ItemStatus
    finding: Json | None = None  # an entry of `lesions` in findings.json
    segment_id: str | None = None
    origin: str = "model"  # of the mask: "model", "edited" or "reader"
    scores: LesionScores = field(default_factory=LesionScores)
    grade: int | None = None  # of its biopsy: 0 for benign, otherwise the ISUP grade group
    measured: Json | None = None  # an entry of `reading.lesions` in findings.json

    @property
    def is_lesion(self) -> bool:
        """Whether the reader accepted, edited or drew it."""
        return self.status in _STATUS_BY_ORIGIN.values()

    @property
    def category(self) -> Score | None:
        """The PI-RADS category, either set by the reader or derived from the scores."""
        return self.scores.pirads or (self.measured or {}).get("pirads")

    @property
    def key(self) -> str:
        """Identifies the segment and its voxels."""
        return f"{self.segment_id} {self.mask.checksum}"


@dataclass(frozen=True)
class Review:
    """Reads and changes the reader's decisions on the findings and lesions of `case`."""

    case: SceneCase

    def items(self) -> list[ReviewItem]:
        """Return the model's findings by descending score, then the reader's other lesions."""
        segmentation, results = Outlines(self.case), Results(self.case)
        segment_ids = segmentation.get_segment_ids("lesion", "rejected")
        masks = {i: mask for i in segment_ids if not (mask := segmentation.read_mask(i)).is_empty}
        self._assign_numbers([i for i in masks if segmentation.get_role(i) == "lesion"])
        others = {i: self._read_item(i, mask) for i, mask in masks.items()}
        measured = [item.measured for item in others.values() if item.is_lesion and item.measured]
        covered_numbers = {number for lesion in measured for number in lesion["findings"]}
        reviewed_ids = {get_tag(segmentation.get_segment(i), "Finding"): i for i in others}
        findings = results.findings["lesions"] if results.findings else []
        items = []
        for number, (finding, mask) in enumerate(
            zip(findings, results.get_finding_masks(), strict=False), 1
        ):
            title = f"Finding {number}"
            if mask.checksum in reviewed_ids:
                item = others.pop(reviewed_ids[mask.checksum])
                title = item.title if item.is_lesion else title
                items.append(replace(item, title=title, finding=finding))
            else:
                status = ItemStatus.COVERED if number in covered_numbers else ItemStatus.UNREVIEWED
                items.append(ReviewItem(title, mask, status, finding))
        return [*items, *others.values()]

    def accept(self, item: ReviewItem) -> str:
        """Make `item` a lesion segment, and return the segment's ID."""
        self.case["no_lesion"] = False
        return self._set_role(item, "lesion")

    def reject(self, item: ReviewItem) -> None:
        """Mark `item` as not a lesion. Its segment is kept, hidden."""
        self._set_role(item, "rejected")

    def add_lesion(self, mask: Patch) -> str:
        """Add `mask` as a lesion drawn by the reader, and return the segment's ID."""
        segmentation = Outlines(self.case)
        segment_id = segmentation.get_or_add_segment("lesion")
        segmentation.write_mask(segment_id, mask)
        self.case["no_lesion"] = False
        self._record_change()
        return segment_id

    def score(
        self, item: ReviewItem, pirads: Score | None, grade: int | None, **scores: Any
    ) -> None:
        """Score an accepted, drawn or rejected item.

        Parameters
        ----------
        item : ReviewItem
        pirads : int, "X" or None
            The category. With None it is derived from the scores.
        grade : int or None
            The biopsy result: 0 for benign, otherwise the ISUP grade group.
        **scores
            Any of `SCORE_NAMES`. Those that are omitted keep their values.

        Raises
        ------
        InputError
            If `item` is unreviewed, or a value is invalid.
        """
        if unknown_names := scores.keys() - SCORE_NAMES:
            raise TypeError(f"score() has no score {', '.join(sorted(unknown_names))}")
        if (segment_id := self._find_segment_id(item)) is None:
            raise InputError(f"Accept or reject {item.title} before scoring it.")
        segment = Outlines(self.case).get_segment(segment_id)
        values = json.loads(get_tag(segment, "Scores") or "{}") | scores
        with translate_input_errors():
            parsed = parse_lesion_scores(values | {"pirads": pirads}, item.title)
        # The comment is stored as typed: parsing strips the space before the next word.
        stored = {name: getattr(parsed, name) for name in SCORE_NAMES}
        set_tag(segment, "Scores", json.dumps(stored | {"comment": values.get("comment")}))
        set_tag(segment, "PIRADS", parsed.pirads and json.dumps(parsed.pirads))
        set_tag(segment, "Grade", grade)
        self._record_change()

    def mark_no_lesion(self, is_marked: bool = True) -> None:
        """Mark the study as having no lesion, which rejects every item, or remove that mark."""
        for item in self.items() if is_marked else ():
            self.reject(item)
        self.case["no_lesion"] = is_marked
        self._record_change()

    def import_reading(self, reading: Reading) -> None:
        """Store `reading` as a draft. Its lesions are in the order of the case's segments."""
        for item, scores in zip(self.items(), reading.lesions, strict=True):
            self.score(item, scores.pirads, None, **{n: getattr(scores, n) for n in SCORE_NAMES})
            assert item.segment_id is not None
            segment = Outlines(self.case).get_segment(item.segment_id)
            set_tag(segment, "Number", scores.number or item.scores.number)
        for key in ("reader", *READING_KEYS):
            self.case[key] = getattr(reading, key)
        self.case["no_lesion"], self.case["read on"] = not reading.lesions, reading.date
        self.case["impression"] = reading.impression and {"text": reading.impression}

    @property
    def reader(self) -> str:
        """The name entered for this case, or else the last one entered on this computer."""
        name = self.case["reader"]
        return preferences.get_preference("reader") if name is None else name

    def describe_undecided(self, items: list[ReviewItem]) -> str:
        """Return what the reader has yet to decide about `items`, or an empty string."""
        if titles := [item.title for item in items if item.status is ItemStatus.UNREVIEWED]:
            return f"Accept or reject each finding first: {', '.join(titles)}."
        if not any(item.is_lesion for item in items) and not self.case["no_lesion"]:
            return 'Add a lesion, or tick "No lesion".'
        return ""

    def _assign_numbers(self, segment_ids: list[str]) -> None:
        """Give each lesion segment without a number its own, which it keeps from then on."""
        segments = list(map(Outlines(self.case).get_segment, segment_ids))
        tags = [int(get_tag(segment, "Number") or 0) for segment in segments]
        numbers = [tag if tag not in tags[:index] else 0 for index, tag in enumerate(tags)]
        max_number = self.case["max lesion number"] or 0
        # The reader's text or a signed report may refer to a lesion that was removed since.
        is_referenced = self.case["impression"] or self.case["signed"]
        used = {*numbers, *range(max_number + 1 if is_referenced else 1)}
        for segment, number in zip(segments, numbers, strict=True):
            default_name = _DEFAULT_NAME.fullmatch(segment.GetName())
            if not number:
                candidates = [int(default_name[1])] if default_name else []
                candidates.append(next(n for n in count(1) if n not in used))
                used.add(number := next(n for n in candidates if n not in used))
                set_tag(segment, "Number", number)
            if default_name and int(default_name[1]) != number:
                segment.SetName(f"Lesion {number}")
            max_number = max(max_number, number)
        if segments:
            self.case["max lesion number"] = max_number

    def _read_item(self, segment_id: str, mask: Patch) -> ReviewItem:
        segmentation = Outlines(self.case)
        segment = segmentation.get_segment(segment_id)
        checksum = get_tag(segment, "Finding")
        origin = "reader" if not checksum else "model" if checksum == mask.checksum else "edited"
        pirads, grade, values, number = (
            json.loads(get_tag(segment, tag) or "null")
            for tag in ("PIRADS", "Grade", "Scores", "Number")
        )
        scores = LesionScores(**values or {}, pirads=pirads, number=number)
        title, status = f"Lesion {number}", _STATUS_BY_ORIGIN[origin]
        if segmentation.get_role(segment_id) == "rejected":
            title, status = "Not a lesion", ItemStatus.REJECTED
        item = ReviewItem(title, mask, status, None, segment_id, origin, scores, grade)
        stored = self.case["assessment"]
        is_current = stored and stored["token"] == self.case["token"]
        return replace(item, measured=stored["lesions"].get(item.key)) if is_current else item

    def _find_segment_id(self, item: ReviewItem) -> str | None:
        """The caller may hold an item from before it was accepted or rejected."""
        if item.segment_id is not None:
            return item.segment_id
        matches = (other for other in self.items() if other.mask.checksum == item.mask.checksum)
        return next(matches, item).segment_id

    def _set_role(self, item: ReviewItem, role: str) -> str:
        segmentation, segment_id = Outlines(self.case), self._find_segment_id(item)
        if segment_id is None:
            segment_id = segmentation.get_or_add_segment("lesion")
            segmentation.write_mask(segment_id, item.mask)
            set_tag(segmentation.get_segment(segment_id), "Finding", item.mask.checksum)
        segment = segmentation.get_segment(segment_id)
        other_ids = set(segmentation.get_segment_ids("lesion")) - {segment_id}
        other_numbers = {get_tag(segmentation.get_segment(i), "Number") for i in other_ids}
        if get_tag(segment, "Number") in other_numbers:  # reused while this one was rejected
            set_tag(segment, "Number", None)
        set_tag(segment, "Role", role)
        name = segment.GetName().removesuffix(_REJECTED_SUFFIX)
        segment.SetName(name if role == "lesion" else name + _REJECTED_SUFFIX)
        segmentation.node.GetDisplayNode().SetSegmentVisibility(segment_id, role == "lesion")
        self._record_change()
        return segment_id

    def _record_change(self) -> None:
        self.case["reader"] = self.reader or None
        self.case["read on"] = date.today().isoformat()
