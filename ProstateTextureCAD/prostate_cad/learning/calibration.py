"""From scores to probabilities and operating points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..volume import Array, Mask
from .checks import check_condition, check_numbers
from .logistic import apply_sigmoid, compute_logit, fit_logistic
from .metrics import compute_roc_counts
from .risk import ClinicalModel, ClinicalValues, RiskGroup
from .storage import storable

OPERATING_POINTS = ("sensitive", "balanced", "specific")
_PATIENT_L2_PENALTY = 25.0  # a prior standard deviation of 0.2 on the ratio of slopes
_MAX_LISTING_THRESHOLDS = (0, 0.08, 0.5)  # a lesion with this score is listed at that point
_MIN_SLOPE = 0.01  # per standard deviation of the scores
_PRIOR_CANCER_COUNT = 40  # a prior sigmoid weighs as much as this many cancers
_MIN_LISTING_OFFSET = -1.0  # log-odds: reassuring clinical values must not hide an obvious lesion
_FALSE_FINDINGS_PER_STUDY = (np.inf, 0.5, 0.15)  # at each operating point
_MAX_CLEARED_CANCER_FRACTION = (0, 0.05, 0.3)


@storable
@dataclass(frozen=True)
class Sigmoid:
    """A probability that rises with the score."""

    stored_name: ClassVar[str] = "Sigmoid"

    slope: float
    intercept: float

    def __post_init__(self) -> None:
        check_numbers("slope", self.slope)
        check_numbers("intercept", self.intercept)
        check_condition(self.slope > 0, f"slope must be positive, not {self.slope}")

    def compute_log_odds(self, scores: ArrayLike) -> Array:
        """Compute the log-odds of `scores`."""
        return np.multiply(scores, self.slope) + self.intercept

    def invert(self, probability: float) -> float:
        """Return the score that has `probability`."""
        return float((compute_logit(probability, 0) - self.intercept) / self.slope)

    def __call__(self, scores: ArrayLike) -> Array:
        return apply_sigmoid(self.compute_log_odds(scores))


@storable
@dataclass(frozen=True)
class Calibration:
    """Probabilities of voxels from their scores, and of lesions and patients from a `peak`.

    A `peak` is the highest ranking score in a lesion, and an `offset` is the log-odds from
    `compute_clinical_terms`. A patient-level model uses `voxel` for its one score, and leaves the
    other two sigmoids as identities.
    """

    stored_name: ClassVar[str] = "Calibration"
    stored_field_names: ClassVar = {"min_listing_scores": "least_scores"}

    voxel: Sigmoid
    thresholds: Mapping[str, float]  # the binary map's probability at each operating point
    lesion: Sigmoid
    patient: Sigmoid
    min_listing_scores: Mapping[str, float]  # the lowest listing score at each operating point
    # Model files without `clinical` use PSA density alone, and list lesions by the images alone.
    psa_weight: float = 0.0
    psa_centre: float = 0.0
    clinical: ClinicalModel | None = None
    patient_risk_groups: tuple[RiskGroup, ...] = ()
    lesion_risk_groups: tuple[RiskGroup, ...] = ()

    def __post_init__(self) -> None:
        sigmoids = (self.voxel, self.lesion, self.patient)
        groups = (*self.patient_risk_groups, *self.lesion_risk_groups)
        check_condition(
            all(isinstance(sigmoid, Sigmoid) for sigmoid in sigmoids)
            and all(isinstance(group, RiskGroup) for group in groups)
            and isinstance(self.clinical, ClinicalModel | None),
            "a field of the calibration has the wrong type",
        )
        check_condition(
            all(
                0 < self.thresholds[point] < 1 and 0 <= self.min_listing_scores[point] <= 1
                for point in OPERATING_POINTS
            ),
            "thresholds must be probabilities",
        )
        check_numbers("psa_weight", self.psa_weight)
        check_numbers("psa_centre", self.psa_centre)

    def compute_clinical_terms(self, values: ClinicalValues) -> dict[str, float]:
        """Compute the log-odds that each clinical value adds to lesion and patient scores."""
        if self.psa_weight:
            model = ClinicalModel(
                {"psa_density": self.psa_weight}, {"psa_density": self.psa_centre}
            )
            return model.compute_terms(values)
        return self.clinical.compute_terms(values) if self.clinical else {}

    def compute_lesion_score(self, peak: ArrayLike, offset: ArrayLike = 0.0) -> Array:
        """Compute the probability that a lesion is significant cancer."""
        return apply_sigmoid(self.lesion.compute_log_odds(peak) + offset)

    def compute_listing_score(self, peak: ArrayLike, offset: ArrayLike = 0.0) -> Array:
        """Compute the score that decides whether a lesion is listed."""
        offset = np.maximum(offset, _MIN_LISTING_OFFSET) if self.clinical else 0.0
        return self.compute_lesion_score(peak, offset)

    def compute_patient_score(self, peak: ArrayLike, offset: ArrayLike = 0.0) -> Array:
        """Compute a patient's score from their best lesion's `peak`; never below that lesion's."""
        log_odds = np.maximum(
            self.patient.compute_log_odds(peak), self.lesion.compute_log_odds(peak)
        )
        return apply_sigmoid(log_odds + offset)


def fit_platt(
    scores: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike = 1.0,
    offsets: ArrayLike = 0.0,
    prior: Sigmoid | None = None,
) -> Sigmoid:
    """Fit Platt's sigmoid (1999), with his smoothed targets and a positive slope.

    Parameters
    ----------
    scores, labels : array_like
        Each row's out-of-fold score, and whether it is cancer.
    weights : array_like, optional
        Sample weights, which restore the true prevalence.
    offsets : array_like, optional
        Fixed log-odds that are added to the sigmoid's.
    prior : Sigmoid, optional
        A sigmoid from other patients, which weighs as much as 40 cancers.

    Returns
    -------
    Sigmoid
    """
    scores, labels, weights, offsets = np.broadcast_arrays(scores, labels, weights, offsets)
    targets = labels if prior else _compute_platt_targets(labels > 0, weights)
    table = np.array([scores, targets, weights, offsets], float)
    if prior:
        table = np.hstack([table, _create_pseudo_samples(prior)])
    if not table.size:
        return Sigmoid(1.0, 0.0)
    scores, targets, weights, offsets = table
    fitted = fit_logistic(scores[:, None], targets, weights, l2=1e-6, offset=offsets)
    min_slope = _MIN_SLOPE / (scores.std() or 1.0)
    if fitted.coefficients[0] >= min_slope:
        return Sigmoid(float(fitted.coefficients[0]), fitted.intercept)
    offsets = offsets + min_slope * scores
    fitted = fit_logistic(np.empty((len(scores), 0)), targets, weights, offset=offsets)
    return Sigmoid(float(min_slope), fitted.intercept)


def fit_patient_sigmoid(
    lesion: Sigmoid,
    peaks: ArrayLike,
    cancer: ArrayLike,
    offsets: ArrayLike = 0.0,
    weights: ArrayLike = 1.0,
) -> Sigmoid:
    """Fit the patient sigmoid, with a free intercept and a slope shrunk towards `lesion`'s.

    Parameters
    ----------
    lesion : Sigmoid
        The fitted lesion sigmoid.
    peaks, cancer : array_like
        Each study's highest lesion peak, and whether it has cancer.
    offsets, weights : array_like, optional
        Each study's clinical log-odds and sample weight.

    Returns
    -------
    Sigmoid
    """
    positive = np.asarray(cancer, bool)
    weights = np.broadcast_to(weights, positive.shape)
    log_odds = lesion.compute_log_odds(peaks)[:, None]
    targets = _compute_platt_targets(positive, weights)
    fitted = fit_logistic(
        log_odds, targets, weights, l2=_PATIENT_L2_PENALTY, prior=1.0, offset=offsets
    )
    ratio = max(float(fitted.coefficients[0]), _MIN_SLOPE)
    return Sigmoid(ratio * lesion.slope, ratio * lesion.intercept + fitted.intercept)


def compute_prevalence_weights(cancer: Mask, prevalence: float | None) -> Array:
    """Compute sample weights, with a mean of 1, under which `prevalence` of the rows are cancer.

    They are all 1 if `prevalence` is None or if there is one class only.
    """
    observed = cancer.mean()
    if prevalence is None or observed in (0, 1):
        return np.ones(len(cancer))
    return np.where(cancer, prevalence / observed, (1 - prevalence) / (1 - observed))


def compute_min_lesion_scores(true_scores: Array) -> dict[str, float]:
    """Compute each operating point's lowest listed score from the cancers found out of fold.

    The balanced point lists nine in ten of `true_scores`, and the specific one two in three.
    Both are capped, in case every cancer in the training set was obvious.
    """
    levels = np.quantile(true_scores, (0, 0.1, 1 / 3)) if len(true_scores) else 0
    capped = np.minimum(levels, _MAX_LISTING_THRESHOLDS).tolist()
    return dict(zip(OPERATING_POINTS, capped, strict=True))


def compute_triage_thresholds(
    false_scores: Array, false_weights: Array, cancer_study_scores: Array
) -> dict[str, float]:
    """Compute each operating point's lowest listed score from its rate of false findings.

    The balanced point allows 0.5 false findings a study, and the specific one 0.15. They allow
    more where they would otherwise list nothing in over 5% and 30% of the studies with cancer.

    Parameters
    ----------
    false_scores, false_weights : ndarray
        Each false finding's listing score, and its study's fraction of the cohort's weight.
    cancer_study_scores : ndarray
        The highest listing score in each study with cancer.

    Returns
    -------
    dict of str to float
    """
    order = np.argsort(-false_scores)
    ranks = np.searchsorted(np.cumsum(false_weights[order]), _FALSE_FINDINGS_PER_STUDY)
    by_false_findings = np.append(false_scores[order], 0)[ranks]
    by_cancers = np.quantile(cancer_study_scores, _MAX_CLEARED_CANCER_FRACTION)
    levels = np.minimum(by_false_findings, by_cancers).tolist()
    return dict(zip(OPERATING_POINTS, levels, strict=True))


def compute_operating_points(
    probabilities: Array, labels: Mask, weights: Array
) -> dict[str, float]:
    """Compute the binary map's thresholds: the best Youden index, the best Dice, and halfway.

    A weak score's optima can lie anywhere. So the first marks at least half of the cancer, and
    none marks over half of the other voxels unless that requires it.
    """
    false, true, thresholds = compute_roc_counts(labels, probabilities, weights)
    too_few = true < true[-1] / 2
    too_many = false > max(false[-1] / 2, false[~too_few][0])
    youden = np.where(too_few | too_many, -2, true / true[-1] - false / max(false[-1], 1e-9))
    dice = np.where(too_many, -1, 2 * true / (true + false + true[-1]))
    best = np.clip(thresholds[[youden.argmax(), dice.argmax()]], 1e-6, 1 - 1e-6)
    low, high = np.sort(compute_logit(best, 0))
    levels = apply_sigmoid([low, (low + high) / 2, high]).astype(np.float32)
    return dict(zip(OPERATING_POINTS, levels.tolist(), strict=True))


def _compute_platt_targets(positive: Mask, weights: Array) -> Array:
    cancer, benign = weights[positive].sum(), weights[~positive].sum()
    return np.where(positive, (cancer + 1) / (cancer + 2), 1 / (benign + 2))


def _create_pseudo_samples(prior: Sigmoid) -> Array:
    """Create scores, fractional labels, weights and zero offsets that are fitted by `prior`."""
    log_odds = np.linspace(-4, 3, 15)
    labels = apply_sigmoid(log_odds)
    scores = (log_odds - prior.intercept) / prior.slope
    # As among real findings, low scores are the commonest.
    weights = np.exp(-log_odds / 2)
    weights *= _PRIOR_CANCER_COUNT / (weights @ labels)
    return np.array([scores, labels, weights, np.zeros_like(labels)])
