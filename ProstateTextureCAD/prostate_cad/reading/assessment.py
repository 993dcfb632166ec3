"""A reading joined to its measured lesions: categories, numbers, and what prevents signing."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from ..anatomy.sectors import SectorMap, get_sector_zone
from ..common.errors import InputError
from ..common.pirads import (
    INADEQUATE,
    SCORING_TABLES,
    SIZE_THRESHOLD_MM,
    Score,
    adjust_score_for_size,
    derive_category,
)
from ..common.reading import MAX_LESION_NUMBER, LesionScores, Reading
from ..lesions.candidates import label_components
from ..lesions.measure import Lesion, extract_drawn_lesions
from ..pipeline.result import Result
from ..study import LesionPart, Study
from ..volume import Volume
from .impression import generate_impression
from .lesion import AssessedLesion, describe_key_slice, measure_lesion_size
from .technique import check_prerequisites, get_protocol

# Below this fraction of a lesion on one side of the PZ's border, its zone is doubtful.
_MIN_ZONE_FRACTION = 0.7


@dataclass(frozen=True, eq=False)
class Assessment:
    """A reading with all that follows from it. With no lesions it is negative."""

    reading: Reading  # dated, if signed
    lesions: tuple[AssessedLesion, ...]  # the index lesion first
    pirads: Score | None  # None only while a lesion of a draft has no category
    protocol: str
    draft: str  # generated sentences
    problems: tuple[str, ...]  # what prevents signing
    notes: tuple[str, ...]  # reminders to the reader, which the report omits

    @property
    def impression(self) -> str:
        """The reader's own text, or else `draft`."""
        return self.reading.impression or self.draft

    def to_json(self) -> dict[str, Any]:
        """Return the `reading` object of `findings.json`."""
        return self.reading.to_json() | {
            "pirads": self.pirads,
            "protocol": self.protocol,
            "impression": self.impression,
            "draft": self.draft,
            "problems": list(self.problems),
            "notes": list(self.notes),
            "lesions": [lesion.to_json() for lesion in self.lesions],
        }


def assess_reading(result: Result) -> Assessment | None:
    """Join the reading of a result's study to its drawn lesions.

    Parameters
    ----------
    result : Result

    Returns
    -------
    Assessment or None
        None if the study has no reading. An unfinished draft lists its `problems`.

    Raises
    ------
    InputError
        If the reading's entries do not match the lesion masks, or it is signed and has problems.
    """
    study, reading = result.study, result.study.reading
    if reading is None:
        return None
    if reading.signed and not (study.t2 and result.maps):
        raise InputError("A reading needs an MRI study, and a method that gives maps.")
    if reading.signed and not reading.date:
        reading = replace(reading, date=datetime.date.today().isoformat())
    # Only the parts have the segments' full names: a measured lesion's name is redacted.
    matched_scores = match_lesion_scores(reading, study.lesion_parts or result.drawn_lesions)
    numbers = assign_lesion_numbers(matched_scores, result.drawn_lesions)
    masks = [mask for *_, mask in extract_drawn_lesions(study)]
    unsorted = (
        _assess_lesion(number, _apply_inadequate_sequences(scores, reading), measured, mask, study)
        for number, scores, measured, mask in zip(
            numbers, matched_scores, result.drawn_lesions, masks, strict=True
        )
    )
    lesions = tuple(sorted(unsorted, key=_get_rank_key))
    pirads = _derive_study_category(reading, lesions)
    problems = tuple(_list_problems(reading, lesions, pirads))
    if reading.signed and problems:
        raise InputError(f"The reading cannot be signed. {' '.join(problems)}")
    notes = [note for lesion in lesions for note in _list_lesion_notes(lesion, study)]
    notes += _list_study_notes(reading, lesions, pirads, study)
    draft = generate_impression(reading, lesions, pirads, study)
    protocol = get_protocol(reading, study)
    return Assessment(reading, lesions, pirads, protocol, draft, problems, tuple(notes))


def match_lesion_scores(
    reading: Reading, drawn: Sequence[Lesion | LesionPart]
) -> list[LesionScores]:
    """Match a reading's entries one to one with the drawn lesions.

    Parameters
    ----------
    reading : Reading
    drawn : list of Lesion or LesionPart

    Returns
    -------
    list of LesionScores
        In the order of `drawn`.

    Raises
    ------
    InputError
        If an entry matches no single lesion, or a lesion has no entry or several. Messages omit
        segment names, which may identify the patient.
    """
    if reading.lesions and not drawn:
        raise InputError("The reading lists lesions, but none is segmented: give the lesion input.")
    scores_by_index: dict[int, LesionScores] = {}
    for entry_number, scores in enumerate(reading.lesions, 1):
        indices = _find_labelled_lesions(scores.label, drawn)
        if len(indices) != 1:
            cause = 'no "label"' if scores.label is None else 'a "label" of no single lesion'
            raise InputError(
                f"Entry {entry_number} of the reading's lesions has {cause}. The lesion input has "
                f"the labels {', '.join(str(lesion.label) for lesion in drawn)}."
            )
        if indices[0] in scores_by_index:
            raise InputError(f"The reading lists label {drawn[indices[0]].label} twice.")
        scores_by_index[indices[0]] = scores
    if unlisted := [lesion for index, lesion in enumerate(drawn) if index not in scores_by_index]:
        raise InputError(
            f"The reading does not list label {', '.join(str(each.label) for each in unlisted)} of "
            "the lesion input. Score every lesion, or select the reader's with FILE:LABEL."
        )
    return [scores_by_index[index] for index in range(len(drawn))]


def assign_lesion_numbers(
    matched_scores: Sequence[LesionScores], drawn: Sequence[Lesion], reserved: Sequence[int] = ()
) -> list[int]:
    """Give each lesion a report number that does not depend on any score.

    Parameters
    ----------
    matched_scores : list of LesionScores
        From `match_lesion_scores`.
    drawn : list of Lesion
    reserved : list of int
        Numbers that only an entry's own `number` may take.

    Returns
    -------
    list of int
        For each lesion, the first that is unused of: its entry's `number`, the N of a segment
        named "Lesion N", its label, and 1, 2, 3...
    """
    numbers = {index: each.number for index, each in enumerate(matched_scores) if each.number}
    names = [re.match(r"lesion[ _]?(\d{1,2})\b", each.name or "", re.IGNORECASE) for each in drawn]
    for candidates in ([name and int(name[1]) for name in names], [each.label for each in drawn]):
        for index, number in enumerate(candidates):
            is_unused = number not in (*numbers.values(), *reserved)
            if number and 1 <= number <= MAX_LESION_NUMBER and is_unused:
                numbers.setdefault(index, number)
    unused = (number for number in count(1) if number not in (*numbers.values(), *reserved))
    return [numbers.get(index) or next(unused) for index in range(len(drawn))]


def _find_labelled_lesions(
    label: int | str | None, drawn: Sequence[Lesion | LesionPart]
) -> list[int]:
    """Return the indices of the lesions with this label, or else this name; all for None."""
    text = str(label).casefold()
    indices = [
        index for index, each in enumerate(drawn) if label is None or text == str(each.label)
    ]
    return indices or [i for i, each in enumerate(drawn) if text == (each.name or "").casefold()]


def _apply_inadequate_sequences(scores: LesionScores, reading: Reading) -> LesionScores:
    unscored = [name for name in reading.inadequate_sequences if getattr(scores, name) is None]
    changes: dict[str, Any] = dict.fromkeys(unscored, INADEQUATE)
    return replace(scores, **changes)


def _assess_lesion(
    number: int, scores: LesionScores, measured: Lesion, mask: Volume, study: Study
) -> AssessedLesion:
    pz_fraction = _measure_pz_fraction(mask, study)
    majority_table = None if pz_fraction is None else "PZ" if pz_fraction >= 0.5 else "TZ"
    measured, problem = _resolve_zone(scores, measured, mask, study)
    table = measured.zone if measured.zone in SCORING_TABLES else scores.scoring_table
    table = table or majority_table
    derived = None
    try:
        derived = derive_category(table, scores.t2, scores.dwi, scores.dce, scores.epe)
    except InputError as error:
        if scores.pirads is None:
            problem = problem or f"has no category: {error}. Or give its PI-RADS category."
    is_clear = pz_fraction is not None and max(pz_fraction, 1 - pz_fraction) >= _MIN_ZONE_FRACTION
    is_doubtful = not (is_clear and measured.zone == majority_table)
    if is_doubtful and (alternative := _derive_alternative_category(scores, table, derived)):
        problem = problem or (
            f"lies at a zone's border: it is PI-RADS {derived} by the {table} table and "
            f"{alternative} by the other. Confirm its zone."
        )
    if scores.scoring_table not in (None, table):
        problem = problem or f"lies in the {table}: only a CZ or AFS lesion has a choice of table."
    return AssessedLesion(
        number=number,
        pirads=scores.pirads or derived,
        derived_pirads=derived,
        scoring_table=table,
        scores=scores,
        measured=measured,
        mask=mask,
        size=measure_lesion_size(mask, measured),
        location=describe_key_slice(mask, study),
        problem=f"Lesion {number} {problem}" if problem else "",
    )


def _measure_pz_fraction(mask: Volume, study: Study) -> float | None:
    """Return the fraction of a lesion's voxels within the gland that lie in the PZ."""
    if study.pz is None:
        return None
    in_pz = study.pz.resample_array(mask.grid)[mask.array]
    in_gland = in_pz | study.gland.resample_array(mask.grid)[mask.array] if study.gland else in_pz
    return float(np.count_nonzero(in_pz) / np.count_nonzero(in_gland)) if in_gland.any() else None


def _resolve_zone(
    scores: LesionScores, measured: Lesion, mask: Volume, study: Study
) -> tuple[Lesion, str]:
    """Return the lesion with a zone that agrees with its first sector, and any problem."""
    if not (study.gland and study.pz) or measured.sectors is None:
        return replace(measured, zone=scores.zone or measured.zone), ""
    if not measured.sectors:
        distance_mm = SectorMap.from_masks(study.gland, study.pz).measure_distance_mm(mask)
        return measured, (
            f"lies {distance_mm:.0f} mm outside the gland, in no PI-RADS sector. Correct its "
            "segmentation or the gland's, or describe it under other findings."
        )
    sector_zone = get_sector_zone(measured.sectors[0])
    if scores.zone in (None, sector_zone):
        return replace(measured, zone=sector_zone), ""
    sectors = SectorMap.from_masks(study.gland, study.pz).find_sectors(mask, scores.zone)
    # A sector's name starts with its side and level, which no choice of zone may change.
    positions = [name.split()[:2] for name in measured.sectors]
    if get_sector_zone(sectors[0]) != scores.zone or sectors[0].split()[:2] not in positions:
        return (
            measured,
            f"lies in the {measured.sectors[0]}, so its zone cannot be {scores.zone}.",
        )
    return replace(measured, zone=scores.zone, sectors=sectors), ""


def _derive_alternative_category(
    scores: LesionScores, table: str | None, category: Score | None
) -> int | None:
    """Return the other table's category if it differs, and the reader has not settled the zone."""
    if table and category and not (scores.zone or scores.scoring_table or scores.pirads):
        with suppress(InputError):  # the lesion was not scored for the other table
            other_table = "TZ" if table == "PZ" else "PZ"
            other = derive_category(other_table, scores.t2, scores.dwi, scores.dce, scores.epe)
            return other if other != category else None
    return None


def _get_rank_key(lesion: AssessedLesion) -> tuple[float, ...]:
    """The index lesion has the highest category; extension and then size break ties."""
    category = lesion.pirads if isinstance(lesion.pirads, int) else 0
    return -category, lesion.scores.epe != "definite", -lesion.size.max_mm, lesion.number


def _derive_study_category(reading: Reading, lesions: Sequence[AssessedLesion]) -> Score | None:
    if lesions:
        return lesions[0].pirads if all(lesion.pirads for lesion in lesions) else None
    is_inadequate = reading.pi_qual == 1 or {"t2", "dwi"} & set(reading.inadequate_sequences)
    return reading.pirads or (INADEQUATE if is_inadequate else 1)


def _list_problems(
    reading: Reading, lesions: Sequence[AssessedLesion], pirads: Score | None
) -> Iterator[str]:
    for lesion in sorted(lesions, key=lambda lesion: lesion.number):
        if lesion.problem:
            yield lesion.problem
        for name in reading.inadequate_sequences:
            if getattr(lesion.scores, name) != INADEQUATE:
                yield f"Lesion {lesion.number} has a {name.upper()} score, but it is inadequate."
        if reading.protocol == "biparametric" and lesion.scores.dce not in (None, INADEQUATE):
            yield f"Lesion {lesion.number} has a DCE score, but the study is biparametric."
    if lesions and pirads and reading.pirads not in (None, pirads):
        yield f"The study is given PI-RADS {reading.pirads}, but its highest lesion is {pirads}."
    if not lesions and pirads not in (1, 2, INADEQUATE):
        yield f"The study is given PI-RADS {pirads}, but the reading lists no lesion."
    if pirads in (1, 2) and reading.seminal_vesicles not in (None, "none"):
        yield f"The study is PI-RADS {pirads}, but the seminal vesicles are invaded."


def _list_lesion_notes(lesion: AssessedLesion, study: Study) -> Iterator[str]:
    scores, name, size_mm = lesion.scores, f"Lesion {lesion.number}", lesion.size.max_mm
    expected = _derive_category_for_size(lesion)
    if expected != lesion.pirads and round(size_mm) >= SIZE_THRESHOLD_MM:
        yield (
            f"{name} measures {size_mm:.0f} mm. From {SIZE_THRESHOLD_MM} mm a score of 4 is a 5, "
            f"which would make it PI-RADS {expected}."
        )
    elif expected != lesion.pirads and scores.epe != "definite":
        yield (
            f"{name} measures {size_mm:.0f} mm. A score of 5 needs {SIZE_THRESHOLD_MM} mm, or "
            f"definite extension or invasive behaviour; otherwise it is PI-RADS {expected}."
        )
    if lesion.pirads in (1, 2, 3, 4) and scores.epe == "definite":
        yield f"{name} has definite extraprostatic extension, yet is PI-RADS {lesion.pirads}."
    alternative = _derive_alternative_category(scores, lesion.scoring_table, lesion.pirads)
    if alternative and "pz" in study.automatic and not lesion.problem:
        yield (
            f"{name}'s zone comes from the automatic segmentation. "
            f"By the other zone's table it would be PI-RADS {alternative}."
        )
    if lesion.measured.sectors and lesion.measured.zone is None:
        yield f"{name} lies outside the gland, where the {lesion.measured.sectors[0]} usually is."
    if (component_count := label_components(lesion.mask.array)[1]) > 1:
        yield f"{name} has {component_count} separate pieces, which were measured as one."


def _derive_category_for_size(lesion: AssessedLesion) -> Score | None:
    """Return the category if each 4 or 5 followed the lesion's size."""
    scores, size_mm = lesion.scores, lesion.size.max_mm
    if lesion.derived_pirads == lesion.pirads and lesion.pirads:
        t2, dwi = (adjust_score_for_size(s, size_mm, scores.epe) for s in (scores.t2, scores.dwi))
        return derive_category(lesion.scoring_table or "PZ", t2, dwi, scores.dce, scores.epe)
    # A category that was given directly. A 4 may be an upgraded 3, which size does not change.
    dominant = (
        scores.dwi if lesion.scoring_table == "PZ" and scores.dwi != INADEQUATE else scores.t2
    )
    if lesion.pirads == 4 and dominant == 3:
        return 4
    return adjust_score_for_size(lesion.pirads, size_mm, scores.epe)


def _list_study_notes(
    reading: Reading, lesions: Sequence[AssessedLesion], pirads: Score | None, study: Study
) -> Iterator[str]:
    mentioned = set(map(int, re.findall(r"(?i)\blesion (\d{1,2})\b", reading.impression or "")))
    for number in sorted(mentioned - {lesion.number for lesion in lesions}):
        yield f"The impression mentions lesion {number}, which the reading does not list."
    if reading.pi_qual == 1 and pirads in (1, 2):
        yield f"PI-QUAL 1 images cannot rule out cancer, yet the study is PI-RADS {pirads}."
    if reading.pi_qual == 3 and any(each.is_met is False for each in check_prerequisites(study)):
        yield "The study is PI-QUAL 3, yet a technical prerequisite is not met."
