"""The reader's part in a follow-up: corrected pairings and PRECISE scores."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import starmap
from math import dist, isclose
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...io.output import is_intact, write_atomically
from .visit import Visit

REVIEW_FILE = "review.json"
# Moore et al., European Urology 2017; 3-V, 3-NonV and X are from version 2 (Englman et al. 2024).
PRECISE_SCALE = {
    "1": "Earlier suspicious features have resolved",
    "2": "Suspicious features are smaller or less conspicuous",
    "3": "Stable",
    "3-V": "Stable, with a visible lesion",
    "3-NonV": "Stable, with no visible lesion",
    "4": "Suspicious features are significantly larger or more conspicuous, or new",
    "5": "Progression to stage T3a or beyond",
    "X": "The images are too poor to score",
}

_CENTROID_TOLERANCE_MM = 2.0
_VOLUME_TOLERANCE = 0.02  # relative


@dataclass(frozen=True)
class FollowUpReview:
    """The reader's corrections and scores. The field names are the keys of `review.json`.

    Attributes
    ----------
    reader : str
        The latest reader.
    pairs : sequence of mapping
        For each corrected lesion, its label by case; None where it is absent.
    precise : mapping
        A key of `PRECISE_SCALE` by case, for visits after the first.
    scored_by : mapping
        For each case in `precise`, the `score` and the `reader` who gave it.
    """

    reader: str = ""
    pairs: Sequence[Mapping[str, int | None]] = ()
    precise: Mapping[str, str] = field(default_factory=dict)
    scored_by: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, value: Any) -> FollowUpReview:
        """Parse the JSON object `value`. Raises InputError if it has another form.

        A score that `scored_by` does not hold unchanged is attributed to `reader`.
        """
        defaults: dict[str, Any] = {"reader": "", "pairs": [], "precise": {}, "scored_by": {}}
        match defaults | value if isinstance(value, dict) else None:
            case {
                "reader": str(reader),
                "pairs": [*pairs],
                "precise": dict(scores),
                "scored_by": dict(authors),
                **unknown,
            } if not unknown and all(map(_is_pair, pairs)):
                reader = reader.strip()
                precise = {case: _parse_precise_score(s) for case, s in scores.items() if s}
                scored_by = {
                    case: {"score": score, "reader": _get_author(authors.get(case), score, reader)}
                    for case, score in precise.items()
                }
                return cls(reader, pairs, precise, scored_by)
        raise InputError(
            'A follow-up review looks like {"reader": "AB", "pairs": [{"CASE": 1, "LATER CASE": '
            '2}], "precise": {"LATER CASE": "4"}}, with a label in every pair.'
        )

    def validate(self, visits: Sequence[Visit]) -> None:
        """Raise InputError unless everything that the review names is among `visits`."""
        by_case = {visit.case: visit for visit in visits}
        for case in (*self.precise, *(case for pair in self.pairs for case in pair)):
            if case not in by_case:
                raise InputError(f"There is no visit {case}: they are {', '.join(by_case)}.")
        if visits[0].case in self.precise:
            raise InputError("PRECISE scores a change, so the first visit has no score.")
        pair_counts = Counter(entry for pair in self.pairs for entry in pair.items() if entry[1])
        for (case, label), count in pair_counts.items():
            if label not in by_case[case].lesions:
                raise InputError(f"The visit {case} has no lesion {label}.")
            if count > 1:
                raise InputError(f"Lesion {label} of the visit {case} is in {count} pairs.")


def save_follow_up_review(review: FollowUpReview, visits: Sequence[Visit], directory: Path) -> None:
    """Write a review with a snapshot of the visits that it applies to.

    The review that it replaces is appended to the file's `history`.

    Parameters
    ----------
    review : FollowUpReview
    visits : sequence of Visit
        Oldest first.
    directory : Path
        The patient's directory.

    Raises
    ------
    InputError
        If the review names a visit or a lesion that does not exist.
    """
    review.validate(visits)
    previous = _read_review_file(directory)
    history = [*previous.pop("history", []), previous] if previous else []
    snapshots = {visit.case: _create_snapshot(visit) for visit in visits}
    _write_review_file(asdict(review) | {"seen": snapshots, "history": history}, directory)


def load_follow_up_review(
    visits: Sequence[Visit], directory: Path
) -> tuple[FollowUpReview, list[str]]:
    """Read the part of the saved review that still applies.

    A pairing applies while its images and lesion positions are unchanged. A PRECISE score
    applies while its visit and all earlier ones have the same order, images and lesion masks.

    Parameters
    ----------
    visits : sequence of Visit
        Oldest first.
    directory : Path
        The patient's directory.

    Returns
    -------
    review : FollowUpReview
    flags : list of str
        One message if part of the review no longer applies.
    """
    if not (stored := _read_review_file(directory)):
        return FollowUpReview(), []
    snapshots = stored.pop("seen")
    stored.pop("history", None)
    saved = FollowUpReview.from_json(stored)
    same_images = {
        visit.case: visit
        for visit in visits
        if snapshots.get(visit.case, {}).get("image") == visit.image_hash
    }

    def is_lesion_unmoved(case: str, label: int | None) -> bool:
        return case in same_images and (
            label is None or _has_same_centroid(same_images[case], snapshots[case], label)
        )

    scorable_cases = []
    for visit, case in zip(visits, snapshots, strict=False):
        if visit.case != case or not _matches_snapshot(visit, snapshots[case]):
            break
        scorable_cases.append(case)
    scored_cases = [case for case in saved.precise if case in scorable_cases[1:]]
    review = FollowUpReview(
        saved.reader,
        [pair for pair in saved.pairs if all(starmap(is_lesion_unmoved, pair.items()))],
        {case: saved.precise[case] for case in scored_cases},
        {case: saved.scored_by[case] for case in scored_cases},
    )
    review.validate(visits)
    message = (
        "Part of the reader's review is not applied: its visits, images or lesion masks have "
        "changed since."
    )
    return review, [] if review == saved else [message]


def migrate_follow_up_review(directory: Path) -> None:
    """Add lesion volumes to a review of version 0.2, from the visits still in `directory`."""
    stored = _read_review_file(directory)
    if not stored or "history" in stored:
        return
    for case, snapshot in stored["seen"].items():
        if is_intact(directory / case, "visit"):
            visit = Visit.read(directory / case)
            if _matches_snapshot(visit, snapshot):
                stored["seen"][case] = _create_snapshot(visit)
    _write_review_file(stored | {"history": []}, directory)


def _read_review_file(directory: Path) -> dict[str, Any]:
    if not (path := directory / REVIEW_FILE).exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        if not all({"image", "centres"} <= snapshot.keys() for snapshot in stored["seen"].values()):
            raise KeyError("seen")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{REVIEW_FILE} is damaged: move it away, and review again.") from error
    return stored


def _write_review_file(content: Mapping[str, Any], directory: Path) -> None:
    write_atomically(directory / REVIEW_FILE, json.dumps(content, indent=2).encode())


def _create_snapshot(visit: Visit) -> dict[str, Any]:
    lesions = visit.lesions.items()
    return {
        "image": visit.image_hash,
        "centres": {label: lesion["centroid_lps_mm"] for label, lesion in lesions},
        "volumes_ml": {label: lesion["volume_ml"] for label, lesion in lesions},
    }


def _matches_snapshot(visit: Visit, snapshot: Mapping[str, Any]) -> bool:
    return (
        snapshot["image"] == visit.image_hash
        and len(snapshot["centres"]) == len(visit.lesions)
        and all(_has_same_centroid(visit, snapshot, label) for label in visit.lesions)
        and all(
            isclose(visit.lesions[int(label)]["volume_ml"], volume_ml, rel_tol=_VOLUME_TOLERANCE)
            for label, volume_ml in snapshot.get("volumes_ml", {}).items()
        )
    )


def _has_same_centroid(visit: Visit, snapshot: Mapping[str, Any], label: int) -> bool:
    lesion, centroid = visit.lesions.get(label), snapshot["centres"].get(str(label))
    return bool(
        lesion and centroid and dist(lesion["centroid_lps_mm"], centroid) <= _CENTROID_TOLERANCE_MM
    )


def _get_author(attribution: object, score: str, default: str) -> str:
    match attribution:
        case {"score": attributed_score, "reader": str(reader)} if attributed_score == score:
            return reader
    return default


def _is_pair(pair: Any) -> bool:
    labels = [x for x in pair.values() if x is not None] if isinstance(pair, dict) else []
    return bool(labels) and all(type(label) is int and label > 0 for label in labels)


def _parse_precise_score(value: object) -> str:
    for score in PRECISE_SCALE:
        if score.casefold() == str(value).strip().casefold():
            return score
    raise InputError(
        f'The PRECISE score is "{value}": it must be one of {", ".join(PRECISE_SCALE)}.'
    )
