"""A case's review as a `Reading`: its assessment by the engine, and its signature."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from prostate_cad.common.reading import Reading, parse_reading

from ..errors import InputError, translate_input_errors
from ..messages import Json, ReadingMessage
from .case import SceneCase
from .results import Results
from .review import READING_KEYS, SCORE_NAMES, ItemStatus, Review, ReviewItem


class ReadingState(StrEnum):
    """How far a reading has progressed. A worklist's progress.json stores the values."""

    UNREAD = ""
    STARTED = "begun"
    COMPLETE = "read"
    SIGNED = "signed"


@dataclass(frozen=True)
class SceneReading:
    """The reading of `case`. It reads the segments once: create another after they change."""

    case: SceneCase

    @cached_property
    def items(self) -> list[ReviewItem]:
        """The model's findings and the reader's lesions."""
        return Review(self.case).items()

    @property
    def lesions(self) -> list[ReviewItem]:
        """The reader's lesions. The n-th has the label n in `draft`."""
        return [item for item in self.items if item.is_lesion]

    @property
    def is_supported(self) -> bool:
        """Whether the result can have a reading, which needs MRI and a method with maps."""
        return self.case.kind == "t2" and Results(self.case).has_maps

    @property
    def is_started(self) -> bool:
        """Whether the reader has made any decision."""
        return bool(self.case["no_lesion"]) or any(item.segment_id for item in self.items)

    @property
    def overrides_model(self) -> bool:
        """Whether exporting the model's findings would misrepresent the reader's decisions."""
        statuses = {item.status for item in self.items} & {ItemStatus.REJECTED, ItemStatus.EDITED}
        scores = [getattr(item.scores, name) for item in self.items for name in SCORE_NAMES]
        problems = [x.measured["problem"] for x in self.lesions if x.measured and x.category]
        return bool(self.case["no_lesion"] or statuses or any(scores) or any(problems))

    @property
    def state(self) -> ReadingState:
        """How far the reading has progressed."""
        if self.is_signed:
            return ReadingState.SIGNED
        if not self.describe_missing_step():
            return ReadingState.COMPLETE
        return ReadingState.STARTED if self.is_started else ReadingState.UNREAD

    @cached_property
    def draft(self) -> Reading:
        """The unsigned reading. After a signature it has the next version number."""
        values = {key: value for key in READING_KEYS if (value := self.case[key])}
        if self.lesions or values.get("pirads") not in (1, 2, "X"):
            values.pop("pirads", None)  # with lesions, the study's category is their highest
        return Reading(
            reader=Review(self.case).reader,
            lesions=tuple(replace(x.scores, label=n) for n, x in enumerate(self.lesions, 1)),
            date=self.case["read on"],
            impression=self.impression or None,
            version=self.last_signed.version + 1 if self.last_signed else 1,
            **values,
        )

    def to_message(self, reading: Reading | None) -> ReadingMessage:
        """Return the lesion masks and `reading` in the form that the worker takes."""
        return ReadingMessage(
            [item.mask for item in self.lesions], reading.to_json() if reading else None
        )

    # The engine's assessment

    @property
    def is_measured(self) -> bool:
        """Whether the stored assessment is of the current draft and result."""
        stored = self.case["assessment"]
        return bool(stored) and stored["key"] == self.compute_assessment_key()

    def compute_assessment_key(self) -> str:
        """Return a hash of everything that the assessment depends on."""
        content = replace(self.draft, reader="", label=None, date=None, version=1).to_json()
        return _compute_hash(self.case["token"], [item.key for item in self.lesions], content)

    def store_assessment(self, assessment: Json, token: str, key: str) -> None:
        """Store the engine's `assessment` of `draft`, made on the result cached under `token`."""
        if self.case.image is None:
            raise InputError("The image was removed from the scene.")
        lesions = {self.lesions[each["label"] - 1].key: each for each in assessment["lesions"]}
        stored = {"token": token, "key": key, "lesions": lesions, "reading": assessment}
        self.case["assessment"] = stored

    @property
    def assessment(self) -> Json:
        """The last `reading` object from the engine, current only if `is_measured`; or {}."""
        stored = self.case["assessment"]
        return stored["reading"] if stored and self.is_started else {}

    @property
    def summary(self) -> Json | None:
        """`assessment`, once every finding is decided and the study has a category."""
        is_decided = self.is_measured and not Review(self.case).describe_undecided(self.items)
        return self.assessment if is_decided and self.assessment.get("pirads") else None

    def describe_missing_step(self, reader: str | None = None) -> str:
        """Return the next step before the reading can be signed, or an empty string."""
        if undecided := Review(self.case).describe_undecided(self.items):
            return undecided
        if self.is_measured and (problems := self.assessment["problems"]):
            return " ".join(problems)
        if titles := [item.title for item in self.lesions if not item.category]:
            return f"Score {', '.join(titles)}."
        if self.is_impression_stale:
            return "The lesions have changed since you wrote your impression: check it."
        if invalid_number := self.case.describe_invalid_number():
            return invalid_number
        return "" if (reader or self.draft.reader).strip() else "Enter the reader's name."

    # The reader's own text

    @property
    def impression(self) -> str:
        """The reader's own text. It never contains generated sentences."""
        return (self.case["impression"] or {}).get("text") or ""

    def set_impression(self, text: str | None) -> None:
        """Store the reader's own text, as written about the current lesions."""
        self.case["impression"] = {"text": text, "draft": self._hash_lesions()} if text else None

    @property
    def is_impression_stale(self) -> bool:
        """Whether a lesion or its scores changed after the impression was last edited."""
        written_for = (self.case["impression"] or {}).get("draft")
        return bool(self.impression.strip()) and written_for not in (None, self._hash_lesions())

    # Signing

    @cached_property
    def last_signed(self) -> Reading | None:
        """The last signed version, even if the review has changed since."""
        return parse_reading(signed["reading"]) if (signed := self.case["signed"]) else None

    @property
    def is_signed(self) -> bool:
        """Whether the review and the inputs of the result are exactly as last signed."""
        return bool(signed := self.case["signed"]) and signed["key"] == self.compute_content_key()

    def compute_content_key(self) -> str:
        """Return a hash of what a signature covers: the reading, its masks and the inputs."""
        inputs = {
            name: value["voxels"] if isinstance(value, dict) else value
            for name, value in (self.case["signature"] or {}).items()
            if name != "choice"
        }
        content = replace(self.draft, lesions=(), date=None, version=1).to_json()
        return _compute_hash(self._hash_lesions(), content, inputs)

    def create_signed(self) -> Reading:
        """Return the signed reading. Raises `InputError` if the reading is incomplete."""
        if self.last_signed and self.is_signed:
            return self.last_signed
        if not self.is_supported:
            raise InputError("A reading needs MRI, and a method that gives a map.")
        if missing_step := self.describe_missing_step():
            raise InputError(f"The reading cannot be signed yet. {missing_step}")
        with translate_input_errors():
            return self.draft.sign()

    def store_signature(self, reading: Reading, content_key: str, directory: Path) -> None:
        """Record that `reading` was signed and written to `directory`."""
        is_same = self.last_signed == reading
        self.case["reader"] = Review(self.case).reader
        self.case["signed"] = {
            "reading": reading.to_json(),
            "key": content_key,
            "directory": str(directory),
            "destinations": self.case["signed"]["destinations"] if is_same else [],
        }

    # Output

    def get_exported_reading(self) -> Reading | None:
        """Return the reading for the report and the exported files.

        Returns
        -------
        Reading or None
            The signed reading, or else the complete draft. None stands for the model's findings,
            marked as unreviewed.

        Raises
        ------
        InputError
            If the reading is incomplete but already contradicts the model's findings.
        """
        if not self.is_supported:
            return None
        if self.is_signed:
            return self.last_signed
        if not (missing_step := self.describe_missing_step()):
            return self.draft
        if self.overrides_model or self.last_signed:
            raise InputError(f"The reading is not finished. {missing_step}")
        return None

    def to_training_review(self, reader: str) -> Json:
        """Return the keywords of `annotations.Review`, with each finding as a dict."""
        if undecided := Review(self.case).describe_undecided(self.items):
            raise InputError(undecided)
        findings = self.case["findings"]
        categories = [item.category for item in self.lesions if isinstance(item.category, int)]
        is_complete = self.is_supported and not self.describe_missing_step(reader)
        return {
            "reader": reader,
            "findings": [
                {name: getattr(item, name) for name in ("mask", "is_lesion", "origin", "grade")}
                | {"pirads": item.category}
                for item in self.items
                if item.status is not ItemStatus.COVERED
            ],
            "no_lesion": not self.lesions,
            "pirads": max(categories, default=self.draft.pirads),
            "grade": self.case["grade"],
            "model": findings["provenance"]["model_sha256"] if findings else None,
            "reading": replace(self.draft, reader=reader).to_json() if is_complete else None,
        }

    def _hash_lesions(self) -> str:
        """Independent of the order of the segments, which restoring a review may change."""
        lesions = {x.scores.number: [x.mask.checksum, x.scores.to_json()] for x in self.lesions}
        return _compute_hash(lesions)


def _compute_hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]
