"""Readers' reviews of a study, and the training label that follows from them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Literal

import numpy as np

from ..common.errors import InputError
from ..common.pirads import INADEQUATE, SCORING_TABLES, Score, derive_category
from ..common.reading import CHOICES, LesionScores, Reading, parse_reading
from ..volume import Grid, Mask, Volume, compute_dice

SIGNIFICANT_GRADE = 2  # the ISUP grade group from which cancer is clinically significant
BENIGN_CATEGORIES = (1, 2)  # without a biopsy, a lesion of these PI-RADS categories is not cancer


@dataclass(frozen=True, eq=False)
class Finding:
    """One lesion: the model's, as the reader left it, or one that the reader drew.

    Parameters
    ----------
    mask : Volume
    status : {"accepted", "rejected", "unreviewed"}
    proposed : Volume, optional
        The model's own mask, if the model found it.
    pirads : int or "X", optional
    grade : int, optional
        Of a targeted biopsy: 0 if benign, else the ISUP grade group.
    """

    mask: Volume
    status: Literal["accepted", "rejected", "unreviewed"] = "accepted"
    proposed: Volume | None = None
    pirads: Score | None = None
    grade: int | None = None

    def __post_init__(self) -> None:
        if self.status not in ("accepted", "rejected", "unreviewed"):
            raise InputError(
                f'status is "{self.status}". It must be accepted, rejected or unreviewed.'
            )
        _validate_scores(self.pirads, self.grade)

    def get_mask_origin(self, grid: Grid) -> Literal["reader", "model", "edited"]:
        """Return who drew the mask, comparing it with `proposed` on `grid`."""
        if self.proposed is None:
            return "reader"
        mask, proposed = (resample_binary_mask(each, grid) for each in (self.mask, self.proposed))
        return "model" if np.array_equal(mask, proposed) else "edited"


@dataclass(frozen=True, eq=False, init=False)
class Review:
    """One reader's decisions on one study.

    Parameters
    ----------
    reader : str
    findings : list of Finding
    no_lesion : bool
    pirads : int or "X", optional
        The study's category.
    grade : int, optional
        The highest grade of all the study's biopsies.
    model : str, optional
        The model that proposed the findings.
    reading : Reading or dict, optional
        With one entry for each accepted finding. Label n is the n-th accepted finding.

    Raises
    ------
    InputError
        If a value is invalid, or the arguments contradict each other.

    Examples
    --------
    >>> Review("AB", no_lesion=True).is_complete
    True
    """

    reader: str
    findings: Sequence[Finding]
    no_lesion: bool
    pirads: Score | None
    grade: int | None
    model: str | None
    reading: Reading | None  # its lesions are in the order of the accepted findings

    def __init__(
        self,
        reader: str,
        findings: Sequence[Finding] = (),
        no_lesion: bool = False,
        pirads: Score | None = None,
        grade: int | None = None,
        model: str | None = None,
        reading: Reading | Mapping[str, Any] | None = None,
    ) -> None:
        if not reader.strip():
            raise InputError("A review needs the reader's name or initials.")
        accepted_count = sum(finding.status == "accepted" for finding in findings)
        if no_lesion and accepted_count:
            raise InputError(f"no_lesion is set, but {accepted_count} findings are accepted.")
        _validate_scores(pirads, grade)
        if isinstance(reading, Mapping):
            reading = parse_reading({"signed": False, **reading}) if reading else None
        vars(self).update(
            reader=reader,
            findings=findings,
            no_lesion=no_lesion,
            pirads=pirads,
            grade=grade,
            model=model,
            reading=reading and _order_lesions(reading, accepted_count),
        )

    @property
    def study_category(self) -> Score | None:
        """`pirads`, or else the reading's."""
        return self.pirads or (self.reading.pirads if self.reading else None)

    @property
    def is_complete(self) -> bool:
        """Whether every finding is decided, or the study is marked as having no lesion."""
        statuses = [finding.status for finding in self.findings]
        return self.no_lesion or (bool(statuses) and "unreviewed" not in statuses)

    def get_accepted_categories(self) -> dict[Finding, Score | None]:
        """Map each accepted finding to its own category, or else to what the reading implies."""
        accepted = [finding for finding in self.findings if finding.status == "accepted"]
        entries = self.reading.lesions if self.reading else [LesionScores()] * len(accepted)
        upper_bound = self.study_category if self.study_category in BENIGN_CATEGORIES else None
        return {
            finding: finding.pirads or _find_max_category(scores) or upper_bound
            for finding, scores in zip(accepted, entries, strict=True)
        }


@dataclass(frozen=True, eq=False)
class TrainingLabel:
    """A study's ground truth for training."""

    cancer: bool | None  # None excludes the study: it must not count as a negative
    lesion: Mask | None = None
    reason: str = ""  # why `cancer` or `lesion` is None
    reader_dice: float | None = None


def resample_binary_mask(mask: Volume, grid: Grid) -> Mask:
    """Resample the non-zero voxels of `mask` to `grid`."""
    return Volume(mask.array.astype(bool), mask.grid).resample_array(grid)


def intersect_masks(masks: Sequence[Mask]) -> tuple[Mask, float | None]:
    """Return the intersection of masks on one grid, and the mean Dice of their pairs."""
    dices = [dice for pair in combinations(masks, 2) if (dice := compute_dice(*pair)) is not None]
    return np.logical_and.reduce(masks), float(np.mean(dices)) if dices else None


def is_same_lesion(first: Mask, second: Mask) -> bool:
    """Return whether two masks on one grid share at least a quarter of the smaller one."""
    shared, *sizes = (int(np.count_nonzero(mask)) for mask in (first & second, first, second))
    return shared > 0 and 4 * shared >= min(sizes)


def combine_reviews(reviews: Sequence[Review], grid: Grid) -> TrainingLabel:
    """Derive a study's label: the intersection of the readers' lesions, overridden by biopsies.

    Parameters
    ----------
    reviews : list of Review
        One for each reader.
    grid : Grid
        Of the label's mask.

    Returns
    -------
    TrainingLabel
    """
    complete = [review for review in reviews if review.is_complete]
    if not complete:
        return TrainingLabel(None, reason="no reader has finished reviewing it")

    def unite(parts: Iterable[Mask]) -> Mask:
        return np.logical_or.reduce([np.zeros(grid.shape, bool), *parts])

    masks = {f: resample_binary_mask(f.mask, grid) for review in reviews for f in review.findings}
    biopsied = [(f.grade, mask) for f, mask in masks.items() if f.grade is not None]
    malignant = [mask for grade, mask in biopsied if grade >= SIGNIFICANT_GRADE]
    benign = [mask for grade, mask in biopsied if grade < SIGNIFICANT_GRADE]
    study_grade = max((each.grade for each in reviews if each.grade is not None), default=None)

    def is_cancer(mask: Mask, category: Score | None) -> bool:
        if any(is_same_lesion(mask, other) for other in malignant):
            return True
        if study_grade is not None and study_grade < SIGNIFICANT_GRADE:
            return False
        is_cleared = any(is_same_lesion(mask, other) for other in benign)
        return not is_cleared and category not in BENIGN_CATEGORIES

    categories = [review.get_accepted_categories() for review in complete]
    reader_dice = intersect_masks([unite(masks[f] for f in each) for each in categories])[1]
    suspected = [
        unite(masks[f] for f in each if is_cancer(masks[f], each[f])) for each in categories
    ]
    agreed = intersect_masks(suspected)[0] & ~(unite(benign) & ~unite(malignant))
    lesion = unite([agreed, *(mask for mask in malignant if not is_same_lesion(mask, agreed))])
    if lesion.any():
        return TrainingLabel(True, lesion, reader_dice=reader_dice)
    if study_grade is not None and study_grade >= SIGNIFICANT_GRADE:
        reason = "the biopsy found cancer, but no suspicious lesion is segmented"
        return TrainingLabel(True, None, reason, reader_dice)
    if unite(suspected).any():
        return TrainingLabel(None, None, "the readers have no lesion in common", reader_dice)
    if study_grade is None and all(each.study_category == INADEQUATE for each in complete):
        return TrainingLabel(None, None, "it cannot be assessed (PI-RADS X)", reader_dice)
    return TrainingLabel(False, lesion, reader_dice=reader_dice)


def _order_lesions(reading: Reading, accepted_count: int) -> Reading:
    """Sort the entries by label if the labels are 1 to `accepted_count`, and then label them so."""
    entries, labels = list(reading.lesions), {str(n) for n in range(1, accepted_count + 1)}
    if len(entries) != accepted_count:
        raise InputError(
            f"The reading lists {len(entries)} lesions, but it must list each accepted finding: "
            f"there are {accepted_count}."
        )
    if {str(scores.label) for scores in entries} == labels:
        entries.sort(key=lambda scores: int(scores.label or 0))
    labelled = (replace(scores, label=label) for label, scores in enumerate(entries, 1))
    return replace(reading, lesions=tuple(labelled))


def _find_max_category(scores: LesionScores) -> Score | None:
    """Return the entry's category; with an unknown zone, the higher of those its scores give."""
    table = scores.zone if scores.zone in SCORING_TABLES else scores.scoring_table
    categories = []
    for candidate in [table] if table else SCORING_TABLES:
        with suppress(InputError):  # the lesion was not scored for this table
            categories.append(
                derive_category(candidate, scores.t2, scores.dwi, scores.dce, scores.epe)
            )
    return scores.pirads or max(categories, default=None)


def _validate_scores(pirads: Score | None, grade: int | None) -> None:
    if pirads not in (None, *CHOICES["pirads"]):
        raise InputError(f'pirads is {pirads!r}. It must be from 1 to 5, or "X".')
    if grade not in (None, *range(6)):
        raise InputError(f"grade is {grade!r}. It must be from 0 (benign) to 5.")
