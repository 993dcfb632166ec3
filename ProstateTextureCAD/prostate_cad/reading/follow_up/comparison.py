"""The content of `follow-up.json`: each lesion's measurements and changes, visit by visit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import chain, combinations
from typing import Any

import numpy as np

from .alignment import align_glands
from .pairing import Timeline, Track
from .repeatability import REPEAT_RATIOS
from .review import PRECISE_SCALE, FollowUpReview
from .visit import MEASURES, Visit

# The 20 real patients with two studies all exceed this; most pairs of different men do not.
_MIN_GLAND_DICE = 0.8
_AGE_TOLERANCE_YEARS = 2
_VISIT_KEYS = (
    "lesions_from",
    "model",
    "psa",
    "gland_volume_ml",
    "psa_density",
    "patient_score",
    "automatic",
    "flags",
)


def align_visits(visits: Sequence[Visit]) -> list[dict[str, Any]]:
    """Return each visit's transforms to the first of `visits`, and the glands' Dice after them."""
    first = visits[0]
    later = [
        align_glands(visit.gland, visit.volumes.get("pz"), first.gland, first.volumes.get("pz"))
        for visit in visits[1:]
    ]
    transforms = [(np.eye(4), np.eye(4), 1.0), *((a.rigid, a.affine, a.gland_dice) for a in later)]
    return [
        {"to_first_lps": rigid.tolist(), "affine_to_first_lps": affine.tolist(), "gland_dice": dice}
        for rigid, affine, dice in transforms
    ]


def compare_visits(
    patient: str,
    visits: Sequence[Visit],
    entries: Sequence[Mapping[str, Any]],
    review: FollowUpReview,
    flags: Sequence[str] = (),
) -> dict[str, Any]:
    """Pair the lesions of a patient, and compute their changes.

    Parameters
    ----------
    patient : str
        The name of the patient's directory.
    visits : sequence of Visit
        Oldest first.
    entries : sequence of mapping
        For each visit, its `title`, `date`, `days` and the result of `align_visits`.
    review : FollowUpReview
    flags : sequence of str
        Messages to list before those found here.

    Returns
    -------
    dict
        The content of `follow-up.json`.
    """
    indices = {visit.case: index for index, visit in enumerate(visits)}
    corrections = [{indices[case]: label for case, label in pair.items()} for pair in review.pairs]
    transforms = [np.array(entry["affine_to_first_lps"]) for entry in entries]
    timeline = Timeline(visits, transforms, corrections)
    tracks = timeline.pair_lesions()
    return {
        "patient": patient,
        "synthetic": any(visit.synthetic for visit in visits),
        "flags": [
            *flags,
            *_check_visits(visits, entries),
            *_check_lesion_coverage(timeline, tracks),
        ],
        "visits": [
            {"case": visit.case, "folder": visit.case, **entry}
            | {name: getattr(visit, name) for name in _VISIT_KEYS}
            | {"precise": review.precise.get(visit.case)}
            for visit, entry in zip(visits, entries, strict=True)
        ],
        "change": {
            name: _compute_changes([getattr(visit, name) for visit in visits])
            for name in ("psa", "gland_volume_ml", "psa_density")
        },
        "lesions": [
            {"number": row + 1, **_describe_lesion(timeline, tracks[row]), **changes}
            for row, changes in enumerate(_compute_lesion_changes(timeline, tracks))
        ],
        "review": asdict(review),
        "precise_scale": PRECISE_SCALE,
        "repeat_ratios": REPEAT_RATIOS,
    }


def _describe_lesion(timeline: Timeline, track: Track) -> dict[str, Any]:
    indices = range(len(timeline.visits))
    labels = [track.get(index) for index in indices]
    lesions = [v.lesions[n] if n else {} for v, n in zip(timeline.visits, labels, strict=True)]
    return {
        "label": labels,
        "status": [timeline.get_status(track, index).value for index in indices],
        "corrected": any(each.items() <= track.items() for each in timeline.corrections),
        **{name: [lesion.get(name) for lesion in lesions] for name in (*MEASURES, "score", "zone")},
        "outline_from": [n if labels[n] else timeline.find_reference(track, n)[0] for n in indices],
        "position_lps_mm": [
            list(
                lesions[index].get("centroid_lps_mm")
                or timeline.project_lesion(track, index).mean(axis=0).tolist()
            )
            for index in indices
        ],
    }


def _compute_lesion_changes(timeline: Timeline, tracks: Sequence[Track]) -> list[dict[str, Any]]:
    """Return the `change` and `is_combined` entries of each track.

    Across a merge or a split, only the total volume of the lesions involved is comparable.
    """
    intervals = _list_intervals(len(timeline.visits))
    groups = {
        interval: timeline.group_tracks(tracks, *interval)
        for interval in {*chain.from_iterable(intervals.values())}
    }

    def is_combined(row: int, interval: tuple[int, int]) -> bool:
        return all(map(tracks[row].get, interval)) and len(groups[interval][row]) > 1

    def compute_change(row: int, measure: str, interval: tuple[int, int]) -> float | None:
        is_paired = all(map(tracks[row].get, interval))
        if not is_paired or (measure != "volume_ml" and is_combined(row, interval)):
            return None
        before, after = (
            sum(
                timeline.visits[index].lesions[label][measure] or 0
                for member in groups[interval][row]
                if (label := member.get(index))
            )
            for index in interval
        )
        return _compute_relative_change(before, after)

    return [
        {
            "change": {
                measure: {
                    key: [None, *(compute_change(row, measure, each) for each in intervals[key])]
                    for key in intervals
                }
                for measure in MEASURES
            },
            "is_combined": {
                key: [False, *(is_combined(row, each) for each in intervals[key])]
                for key in intervals
            },
        }
        for row in range(len(tracks))
    ]


def _compute_changes(values: Sequence[float | None]) -> dict[str, list[float | None]]:
    return {
        key: [None, *(_compute_relative_change(values[a], values[b]) for a, b in intervals)]
        for key, intervals in _list_intervals(len(values)).items()
    }


def _list_intervals(visit_count: int) -> dict[str, list[tuple[int, int]]]:
    """Return the pairs of visit indices that each kind of change compares."""
    later = range(1, visit_count)
    return {"from_first": [(0, n) for n in later], "from_previous": [(n - 1, n) for n in later]}


def _compute_relative_change(before: float | None, after: float | None) -> float | None:
    """Return 0.6 for +60%, or None if either value is unknown."""
    return after / before - 1 if before and after else None


def _check_visits(visits: Sequence[Visit], entries: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the flags of the comparison, and those of each visit."""
    flags, first = [], visits[0]
    for number, (visit, entry) in enumerate(zip(visits, entries, strict=True), 1):
        if entry["gland_dice"] < _MIN_GLAND_DICE:
            flags.append(
                f"The gland at visit {number} does not fit that at visit 1 (Dice "
                f"{entry['gland_dice']:.2f}). Check that this is the same patient, and check both "
                "segmentations: the pairing may be wrong."
            )
        years = entry["days"] / 365.25
        if visit.age and first.age and abs(visit.age - first.age - years) > _AGE_TOLERANCE_YEARS:
            flags.append(
                f"The ages at visits 1 and {number} do not fit their dates. Check the dates, and "
                "that this is the same patient."
            )
        flags += [f"Visit {number}: {flag}" for flag in visit.flags]
    for (first_number, before), (second_number, after) in combinations(enumerate(visits, 1), 2):
        if before.image_hash == after.image_hash:
            flags.append(
                f"Visits {first_number} and {second_number} have the very same T2: one scan, "
                "given twice."
            )
    if len({visit.model for visit in visits}) > 1:
        sources = (f"{n} by {visit.model or 'the reader'}" for n, visit in enumerate(visits, 1))
        flags.append(
            f"Lesions were segmented at visit {', '.join(sources)}. That alone changes their size, "
            "and which are seen."
        )
    return flags


def _check_lesion_coverage(timeline: Timeline, tracks: Sequence[Track]) -> list[str]:
    return [
        f"At visit {index + 1}, much of the location of lesion {number} was not assessed, so it "
        "may be larger than measured."
        for number, track in enumerate(tracks, 1)
        for index, label in sorted(track.items())
        if label and timeline.find_reference(track, index)[0] != index
        if not timeline.is_assessed(track, index)
    ]
