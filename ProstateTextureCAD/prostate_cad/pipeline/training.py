"""Train any method: its fit, then a calibration on out-of-fold scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..learning.calibration import (
    Calibration,
    Sigmoid,
    compute_min_lesion_scores,
    compute_operating_points,
    compute_prevalence_weights,
    compute_triage_thresholds,
    fit_patient_sigmoid,
    fit_platt,
)
from ..learning.folds import assign_patient_folds
from ..learning.risk import HIGH_RISK_SCORE, ClinicalModel, tabulate_risk_groups
from ..learning.storage import locate_bundled_file, read_archive
from ..lesions.candidates import match_ground_truth
from ..volume import Array, Mask
from .contract import Features, Fit, Method, TrainingExample, load_parent_model
from .model import Model
from .prediction import compute_clinical_offset, find_ranked_candidates

CLINICAL_MODEL_PATH = Path(__file__).parents[1] / "methods" / "models" / "psa-density.npz"

_FOLD_COUNT = 5
_ROWS_PER_CLASS = 2000  # of one study, for the sigmoid; weights restore the rest
_MAX_CACHED_SCORES = 50_000_000  # beyond this many, out-of-fold scores are computed twice
_MIN_TRIAGE_STUDY_COUNT = 10  # with cancer and without, for triage thresholds and risk groups
_IDENTITY = Sigmoid(1.0, 0.0)


def fit_model(method: Method, examples: Sequence[TrainingExample]) -> Model:
    """Select, tune, train and calibrate on `examples` alone.

    Parameters
    ----------
    method : Method
    examples : sequence of TrainingExample

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If there are too few patients to calibrate on held-out ones.
    """
    patients, cancer = [e.patient for e in examples], [e.cancer for e in examples]
    has_parent = load_parent_model(method) is not None
    if len(set(compress(patients, cancer))) < (1 if has_parent else 2) or len(set(patients)) < 2:
        raise InputError(
            f"Training needs at least two patients, {'one' if has_parent else 'both'} with cancer, "
            "so that probabilities can be calibrated on a patient who was left out."
        )
    fit = method.fit(examples)
    folds = assign_patient_folds(patients, cancer, _FOLD_COUNT)
    fold_fits = [
        method.fit(list(compress(examples, folds != fold)), warm_start=fit)
        for fold in range(folds.max() + 1)
    ]
    return calibrate_model(method, fit, examples, [fold_fits[fold] for fold in folds])


def calibrate_model(
    method: Method, fit: Fit, examples: Sequence[TrainingExample], held_out_fits: Sequence[Fit]
) -> Model:
    """Calibrate `fit` on out-of-fold scores.

    A method with a parent keeps the parent's voxel calibration and thresholds, and takes its
    lesion and patient sigmoids as priors, so that a few cases cannot move them far.

    Parameters
    ----------
    method : Method
    fit : Fit
        The model's own fit.
    examples : sequence of TrainingExample
    held_out_fits : sequence of Fit
        For each example, a fit that was trained without its patient.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If no segmented cancer lies in the assessed region.
    """
    scores, parent = _OutOfFoldScores(method, examples, held_out_fits), load_parent_model(method)
    cancer = np.array([example.cancer for example in examples])
    weights = compute_prevalence_weights(cancer, method.get_prevalence())
    if method.output_level == "patient":
        patient_scores = np.array([values[0] for _, _, values, _ in scores])
        calibration = _calibrate_voxels(patient_scores, cancer, weights)
    elif parent:
        calibration = parent.calibration
        if not cancer.all():  # cancers alone would only raise every score
            outcomes = _collect_outcomes(scores, calibration, cancer, weights)
            calibration = _adapt_calibration(calibration, outcomes)
    else:
        samples = zip(*_sample_voxel_scores(scores, weights), strict=True)
        calibration = _calibrate_voxels(*map(np.concatenate, samples))
        if method.get_prevalence():
            calibration = replace(calibration, clinical=load_clinical_model())
        outcomes = _collect_outcomes(scores, calibration, cancer, weights)
        calibration = _calibrate_findings(calibration, outcomes)
    return Model.create(method, fit, calibration, scores_patients=bool(parent) or not cancer.all())


def load_clinical_model() -> ClinicalModel:
    """Load the bundled weights of PSA density, gland volume and age."""
    return read_archive(locate_bundled_file(CLINICAL_MODEL_PATH))[1]


class _OutOfFoldScores:
    """Each example with its features, its held-out fit, and that fit's scores."""

    def __init__(
        self, method: Method, examples: Sequence[TrainingExample], fits: Sequence[Fit]
    ) -> None:
        self.method, self._examples, self._fits = method, examples, fits
        self._cache: dict[int, Array] = {}

    def __iter__(self) -> Iterator[tuple[TrainingExample, Features, Array, Fit]]:
        capacity = _MAX_CACHED_SCORES - sum(map(len, self._cache.values()))
        for index, (example, fit) in enumerate(zip(self._examples, self._fits, strict=True)):
            features = example.features
            scores = self._cache.get(index)
            if scores is None:
                scores = np.asarray(self.method.score(fit, features), np.float32)
                if (capacity := capacity - len(scores)) > 0:
                    self._cache[index] = scores
            yield example, features, scores, fit


@dataclass(frozen=True, eq=False)
class _Outcomes:
    """Out-of-fold results, with one row for each study or for each candidate lesion."""

    peaks: Array
    labels: Mask  # whether the row is cancer
    weights: Array
    offsets: Array  # clinical log-odds


def _collect_outcomes(
    scores: _OutOfFoldScores, calibration: Calibration, cancer: Mask, weights: Array
) -> tuple[_Outcomes, _Outcomes]:
    """Find each study's candidates; return the outcomes of the studies and of the candidates."""
    top_peaks, offsets, peaks, labels = [], [], [], []
    for example, features, values, fit in scores:
        candidates, top_peak, _ = find_ranked_candidates(
            scores.method, fit, calibration, values, features
        )
        ground_truth = example.lesion & features.region
        top_peaks.append(top_peak)
        offsets.append(compute_clinical_offset(calibration, features, example.psa_density))
        peaks.append(candidates.peaks)
        labels.append(match_ground_truth(candidates.labels, len(candidates.peaks), ground_truth))
    counts = list(map(len, peaks))
    return _Outcomes(np.array(top_peaks), cancer, weights, np.array(offsets)), _Outcomes(
        np.concatenate(peaks),
        np.concatenate(labels),
        np.repeat(weights, counts),
        np.repeat(offsets, counts),
    )


def _calibrate_findings(
    calibration: Calibration, outcomes: tuple[_Outcomes, _Outcomes]
) -> Calibration:
    """Fit the lesion and patient sigmoids, the listing thresholds and the risk groups."""
    studies, lesions = outcomes
    lesion = fit_platt(lesions.peaks, lesions.labels, lesions.weights, lesions.offsets)
    patient = fit_patient_sigmoid(
        lesion, studies.peaks, studies.labels, studies.offsets, studies.weights
    )
    calibration = replace(calibration, lesion=lesion, patient=patient)
    scores = calibration.compute_listing_score(lesions.peaks, lesions.offsets)
    min_class_count = np.bincount(studies.labels, minlength=2).min()
    if not calibration.clinical or min_class_count < _MIN_TRIAGE_STUDY_COUNT:
        return replace(
            calibration, min_listing_scores=compute_min_lesion_scores(scores[lesions.labels])
        )
    thresholds = compute_triage_thresholds(
        scores[~lesions.labels],
        lesions.weights[~lesions.labels] / studies.weights.sum(),
        calibration.compute_listing_score(studies.peaks, studies.offsets)[studies.labels],
    )
    return _add_risk_groups(replace(calibration, min_listing_scores=thresholds), outcomes)


def _adapt_calibration(parent: Calibration, outcomes: tuple[_Outcomes, _Outcomes]) -> Calibration:
    patient, lesion = (
        fit_platt(rows.peaks, rows.labels, rows.weights, rows.offsets, prior)
        for rows, prior in zip(outcomes, (parent.patient, parent.lesion), strict=True)
    )
    return _add_risk_groups(replace(parent, lesion=lesion, patient=patient), outcomes)


def _add_risk_groups(
    calibration: Calibration, outcomes: tuple[_Outcomes, _Outcomes]
) -> Calibration:
    """Pool `outcomes` with any risk groups of `calibration`. Low risk is below its listing."""
    studies, lesions = outcomes
    lesion_limit = np.clip(calibration.min_listing_scores["balanced"], 1e-6, HIGH_RISK_SCORE / 2)
    peak = calibration.lesion.invert(lesion_limit)
    patient_limit = min(float(calibration.compute_patient_score(peak)), HIGH_RISK_SCORE / 2)
    patient_groups = tabulate_risk_groups(
        (0, patient_limit, HIGH_RISK_SCORE),
        calibration.compute_patient_score(studies.peaks, studies.offsets),
        studies.labels,
        studies.weights,
        calibration.patient_risk_groups,
    )
    lesion_groups = tabulate_risk_groups(
        (0, lesion_limit, HIGH_RISK_SCORE),
        calibration.compute_lesion_score(lesions.peaks, lesions.offsets),
        lesions.labels,
        lesions.weights,
        calibration.lesion_risk_groups,
    )
    return replace(
        calibration, patient_risk_groups=patient_groups, lesion_risk_groups=lesion_groups
    )


def _sample_voxel_scores(
    scores: _OutOfFoldScores, weights: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield evenly ranked scores of each class of assessed voxel, their labels and weights."""
    for (example, features, values, _), weight in zip(scores, weights, strict=True):
        assessed, cancer = features.region[features.mask], example.lesion[features.mask]
        for label in (True, False):
            ranked = np.sort(values[assessed & (cancer == label)])
            if count := min(len(ranked), _ROWS_PER_CLASS):
                sample = ranked[((np.arange(count) + 0.5) * len(ranked) / count).astype(int)]
                yield sample, np.full(count, label), np.full(count, weight * len(ranked) / count)


def _calibrate_voxels(scores: Array, labels: Array, weights: Array) -> Calibration:
    if not labels.any():
        raise InputError("No segmented cancer lies in the region that this method assesses.")
    voxel = fit_platt(scores, labels, weights)
    thresholds = compute_operating_points(voxel(scores), labels, weights)
    return Calibration(
        voxel, thresholds, _IDENTITY, _IDENTITY, compute_min_lesion_scores(np.empty(0))
    )
