"""Clinical risk factors, and risk groups with the cancer rate observed in each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..volume import Array
from .checks import check_condition, check_numbers
from .storage import storable

RISK_GROUP_NAMES = ("low", "intermediate", "high")
HIGH_RISK_SCORE = 0.4

# Each value is clipped to the range that has enough data, and enters as its logarithm.
CLINICAL_RANGES = {
    "psa_density": (0.02, 2.0),
    "gland_volume_ml": (25.0, 150.0),
    "age": (50.0, 80.0),
}

ClinicalValues = Mapping[str, float | None]  # by the keys of `CLINICAL_RANGES`; None if unknown


@storable
@dataclass(frozen=True)
class ClinicalModel:
    """The log-odds that PSA density, gland volume and age add to a score from the images."""

    stored_name: ClassVar[str] = "ClinicalModel"

    weights: Mapping[str, float]  # log-odds per unit of log value
    centres: Mapping[str, float]  # the log value that adds nothing

    def __post_init__(self) -> None:
        for name, weight in self.weights.items():
            check_condition(name in CLINICAL_RANGES, f"{name} is not a clinical value")
            check_numbers(f"{name} weight", weight)
            check_numbers(f"{name} centre", self.centres[name])

    def compute_terms(self, values: ClinicalValues) -> dict[str, float]:
        """Compute the log-odds of each known value that the model uses."""
        return {
            name: float(weight * (transform_clinical_value(name, value) - self.centres[name]))
            for name, weight in self.weights.items()
            if (value := values.get(name)) is not None
        }


@storable
@dataclass(frozen=True)
class RiskGroup:
    """The scores from `min_score` up to the next group's, and their out-of-fold outcomes."""

    stored_name: ClassVar[str] = "RiskGroup"

    name: str
    min_score: float
    count: int  # of studies or lesions
    cancer_rate: float | None  # weighted to the model's prevalence; None if `count` is 0

    def __post_init__(self) -> None:
        check_condition(self.name in RISK_GROUP_NAMES, f"{self.name} is not a risk group")
        check_numbers("min_score", self.min_score)
        check_condition(0 <= (self.cancer_rate or 0) <= 1, "cancer_rate must be from 0 to 1")


def transform_clinical_value(name: str, value: ArrayLike) -> Array:
    """Clip `value` to `CLINICAL_RANGES[name]` and take its logarithm."""
    return np.log(np.clip(value, *CLINICAL_RANGES[name]))


def tabulate_risk_groups(
    min_scores: Sequence[float],
    scores: Array,
    labels: Array,
    weights: Array,
    prior_groups: Sequence[RiskGroup] = (),
) -> tuple[RiskGroup, ...]:
    """Count the outcomes in each risk group.

    Parameters
    ----------
    min_scores : sequence of float
        The lower limit of each of `RISK_GROUP_NAMES`, ascending from 0.
    scores, labels, weights : ndarray
        Each study's or lesion's out-of-fold score, whether it is cancer, and its sample weight.
    prior_groups : sequence of RiskGroup, optional
        Outcomes of other patients in the same groups, to pool with these.

    Returns
    -------
    tuple of RiskGroup
    """
    indices = np.searchsorted(min_scores, scores, "right") - 1
    groups = []
    for index, (name, min_score) in enumerate(zip(RISK_GROUP_NAMES, min_scores, strict=True)):
        rows = indices == index
        rate = float(np.average(labels[rows], weights=weights[rows])) if rows.any() else None
        group = RiskGroup(name, float(min_score), int(rows.sum()), rate)
        groups.append(_pool_groups(group, prior_groups[index]) if prior_groups else group)
    return tuple(groups)


def find_risk_group(groups: Sequence[RiskGroup], score: float | None) -> RiskGroup | None:
    """Find the group that contains `score`; None without a score or without groups."""
    if score is None:
        return None
    return next((group for group in reversed(groups) if score >= group.min_score), None)


def _pool_groups(group: RiskGroup, other: RiskGroup) -> RiskGroup:
    count = group.count + other.count
    cancer_count = sum(part.count * (part.cancer_rate or 0) for part in (group, other))
    return replace(group, count=count, cancer_rate=cancer_count / count if count else None)
