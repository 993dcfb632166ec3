"""Cohort metrics from per-study scores.

Each metric is computed under many weightings of the studies at once: the cohort itself, then
bootstrap samples of its patients. NaN means undefined, and becomes None in the output.

Ranking metrics use uncalibrated ranks, which are comparable across folds. NAME_pooled is the same
metric from each fold's calibrated scores.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..learning.metrics import compute_roc_counts
from ..volume import Array
from .clinical import (
    compute_calibration_line,
    compute_decision_curve,
    count_repeats,
    summarise_confusion,
)
from .intervals import (
    Interval,
    compute_auc_score_interval,
    compute_constant_interval,
    compute_percentile_interval,
    compute_rate_interval,
    estimate_proportion,
)
from .scoring import (
    RELIABILITY_BIN_EDGES,
    ROC_FALSE_POSITIVE_RATES,
    CaseScore,
    LesionMatch,
    compute_reliability_bins,
)

BOOTSTRAP_SAMPLES = 1000
# Per-study metrics, averaged within and then over patients.
MEAN_METRICS = (
    "voxel_auc",
    "voxel_auc_in_gland",
    "pz_voxel_auc",
    "sensitivity",
    "specificity",
    "accuracy",
    "dice",
    "false_lesions_per_case",
    "false_lesions_per_benign_case",
    "voxel_brier",
)
_PER_PATIENT_TESTS = (
    "voxel_auc",
    "voxel_auc_in_gland",
    "sensitivity",
    "specificity",
    "accuracy",
    "dice",
)
_BOOTSTRAP_TESTS = ("lesion_ap", "patient_auc", "lesion_sensitivity", "false_lesions_per_case")
_MIN_BOOTSTRAP_CLASS_SIZE = 10  # with fewer patients, an AUC's bootstrap interval is too narrow
_CHUNK_SIZE = 100  # weightings at a time, which bounds the memory for thousands of lesions

Estimates = dict[str, Array]


def summarise(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Compute every metric of a cohort, averaged over the cross-validation repeats.

    Parameters
    ----------
    scores : sequence of CaseScore

    Returns
    -------
    dict
        Each metric as NAME, and its 95% interval as NAME_interval; None where undefined.
    """
    scores = _drop_one_class_localisation(scores)
    summary: dict[str, Any] = {
        "cases": len({score.case.name for score in scores}),
        "patients": _count_patients(scores),
        "with_cancer": _count_patients(scores, lambda score: score.case.cancer),
        "with_cancer_in_region": len(compute_patient_means(scores, "voxel_auc")),
    }
    for name, estimates in estimate_metrics(scores).items():
        summary[name] = None if np.isnan(estimates[0]) else float(estimates[0])
        summary[f"{name}_interval"] = _compute_interval(name, estimates, scores)
    lesions = [(m.rank > 0, s.case.patient) for s in scores for m in s.matches if m.is_cancer]
    summary["lesion_sensitivity_interval"] = estimate_proportion(
        [is_found for is_found, _ in lesions], [p for _, p in lesions], count_repeats(scores)
    )[1]
    return summary | summarise_confusion(scores) | compute_calibration_line(scores)


def estimate_metrics(scores: Sequence[CaseScore]) -> Estimates:
    """Compute each metric on the cohort and on its bootstrap samples.

    Parameters
    ----------
    scores : sequence of CaseScore
        The same patients always get the same samples, so two methods' estimates are paired.

    Returns
    -------
    dict of ndarray
        The point estimate, followed by `BOOTSTRAP_SAMPLES` replicates.
    """
    patients, indices = np.unique([score.case.patient for score in scores], return_inverse=True)
    count = len(patients)
    samples = np.random.default_rng(0).multinomial(count, [1 / count] * count, BOOTSTRAP_SAMPLES)
    patient_weights = np.vstack([np.ones(count), samples])
    repeats = []
    for repeat in sorted({score.repeat for score in scores}):
        rows = [row for row, score in enumerate(scores) if score.repeat == repeat]
        selected, weights = [scores[row] for row in rows], patient_weights[:, indices[rows]]
        repeats.append(
            _estimate_voxel_metrics(selected, weights)
            | _estimate_lesion_metrics(selected, weights)
            | _estimate_patient_metrics(selected, weights)
        )
    stacks = {name: np.stack([estimates[name] for estimates in repeats]) for name in repeats[0]}
    return {
        name: _divide(np.nansum(stack, axis=0), np.isfinite(stack).sum(axis=0))
        for name, stack in stacks.items()
    }


def compute_patient_means(scores: Sequence[CaseScore], metric: str) -> dict[str, float]:
    """Average a per-study `metric` over each patient's studies and repeats, where defined."""
    values: dict[str, list[float]] = {}
    for score in scores:
        if metric in score.metrics:
            values.setdefault(score.case.patient, []).append(score.metrics[metric])
    return {patient: sum(each) / len(each) for patient, each in values.items()}


def compute_curves(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Compute the ROC, FROC, reliability and decision curves, with the repeats pooled.

    Parameters
    ----------
    scores : sequence of CaseScore

    Returns
    -------
    dict
        Each defined curve as [x, y], and `reliability` as a list of bins for each level.
    """
    scores = _drop_one_class_localisation(scores)
    cancer = np.array([score.case.cancer for score in scores])
    curves: dict[str, Any] = {}
    if voxel_rocs := [score.voxel_roc for score in scores if score.voxel_roc]:
        mean_roc = np.mean(voxel_rocs, axis=0)
        curves["voxel_roc"] = [ROC_FALSE_POSITIVE_RATES.tolist(), mean_roc.tolist()]
    patient_scores = np.array([score.patient_score for score in scores])
    if cancer.any() and not cancer.all():
        counts = compute_roc_counts(cancer, [score.patient_rank for score in scores])[:2]
        curves["patient_roc"] = [[0, *(count / count[-1]).tolist()] for count in counts]
        curves["decision"] = compute_decision_curve(cancer, patient_scores)
    _, is_cancer, _, rank, _ = _tabulate_matches([score.sensitive_matches for score in scores])
    if is_cancer.any():
        false_count, true_count, _ = compute_roc_counts(is_cancer[rank > 0], rank[rank > 0])
        study_count = sum("true_ml" in score.metrics for score in scores)
        curves["froc"] = [
            [0, *(false_count / study_count).tolist()],
            [0, *(true_count / is_cancer.sum()).tolist()],
        ]
    _, is_cancer, lesion_score, rank, _ = _tabulate_matches([score.matches for score in scores])
    empty_bins = np.zeros((3, len(RELIABILITY_BIN_EDGES) - 1))
    bins = {
        "voxels": sum((np.array(s.voxel_bins) for s in scores if s.voxel_bins), empty_bins),
        "lesions": compute_reliability_bins(is_cancer[rank > 0], lesion_score[rank > 0]),
    }
    curves["reliability"] = {
        level: [
            {"count": round(count), "predicted": predicted / count, "observed": observed / count}
            for count, predicted, observed in table.T.tolist()
            if count
        ]
        for level, table in bins.items()
    } | {"patients": _bin_patients(scores, patient_scores)}
    return curves


def compute_differences(
    first: Sequence[CaseScore], second: Sequence[CaseScore], test: str, same_region: bool = True
) -> list[dict[str, Any]]:
    """Compare two methods on the studies that both scored.

    Parameters
    ----------
    first, second : sequence of CaseScore
    test : {"wilcoxon", "t-test", "mann-whitney"}
        For the metrics that each patient has. It gets one value per patient, because folds and
        repeats share training data. Cohort-level metrics get the paired bootstrap.
    same_region : bool
        False compares a gland method with a PZ method, so only on the PZ's voxels.

    Returns
    -------
    list of dict
        For each metric: first minus second, its interval, the test and a two-sided p-value.
    """
    common = {(s.case.name, s.repeat) for s in first} & {(s.case.name, s.repeat) for s in second}
    if not common:
        return []
    first, second = (
        _drop_one_class_localisation([s for s in scores if (s.case.name, s.repeat) in common])
        for scores in (first, second)
    )
    first_estimates, second_estimates = estimate_metrics(first), estimate_metrics(second)
    rows = []
    for name in (*(_PER_PATIENT_TESTS if same_region else ("pz_voxel_auc",)), *_BOOTSTRAP_TESTS):
        difference = first_estimates[name] - second_estimates[name]
        if np.isnan(difference[0]):
            continue
        p_value: float | None
        if name in _BOOTSTRAP_TESTS:
            replicates = difference[1:][np.isfinite(difference[1:])]
            tail_count = min((replicates <= 0).sum(), (replicates >= 0).sum())
            p_value = min(1.0, float(2 * (tail_count + 1) / (replicates.size + 1)))
        else:
            means = (compute_patient_means(scores, name) for scores in (first, second))
            p_value = _compute_p_value(test, *means)
        rows.append(
            {
                "figure": name,
                "difference": float(difference[0]),
                "difference_interval": _compute_interval(name, difference, first, True),
                "test": "bootstrap" if name in _BOOTSTRAP_TESTS else test,
                "p": p_value,
            }
        )
    return rows


def _drop_one_class_localisation(scores: Sequence[CaseScore]) -> Sequence[CaseScore]:
    """Remove the voxel and lesion scores if there are cancers but none has a mask.

    They would come from the benign studies alone, yet read as the whole cohort's.
    """
    cancers = [score for score in scores if score.case.cancer]
    if not cancers or any(score.metrics or score.matches for score in cancers):
        return scores
    return [
        replace(
            score,
            metrics={k: v for k, v in score.metrics.items() if k.endswith("per_benign_case")},
            matches=(),
            sensitive_matches=(),
            voxel_bins=(),
        )
        for score in scores
    ]


def _count_patients(
    scores: Sequence[CaseScore], predicate: Callable[[CaseScore], object] = lambda _: True
) -> int:
    return len({score.case.patient for score in scores if predicate(score)})


def _compute_interval(
    name: str, estimates: Array, scores: Sequence[CaseScore], is_difference: bool = False
) -> Interval | None:
    """Return the bootstrap interval or, where the replicates do not vary, an analytic one."""
    if np.isnan(value := float(estimates[0])):
        return None
    if name in MEAN_METRICS:
        counts = [len(compute_patient_means(scores, name))]
    elif name.startswith(("lesion_ap", "lesion_sensitivity")):
        counts = [_count_patients(scores, lambda s: any(m.is_cancer for m in s.matches))]
    elif name == "dice_found":
        counts = [_count_patients(scores, lambda s: any(m.dice for m in s.matches))]
    elif "_auc" in name or name.startswith("gain_over_"):
        comparator = next((key for key in ("psa_density", "pirads") if key in name), "cancer")
        known = [score.case for score in scores if getattr(score.case, comparator) is not None]
        counts = [len({c.patient for c in known if c.cancer == label}) for label in (True, False)]
    else:
        counts = [_count_patients(scores)]
    if max(counts) < 2:  # one patient has no sampling distribution
        return None
    interval = compute_percentile_interval(estimates)
    is_difference = is_difference or name.startswith("gain_over_")
    is_auc = len(counts) == 2 and not is_difference
    if is_auc and (interval is None or min(counts) < _MIN_BOOTSTRAP_CLASS_SIZE):
        limits = [*compute_auc_score_interval(value, *counts), *(interval or ())]
        return [min(limits), max(limits)]
    if interval:
        return interval
    is_rate = name.startswith("false_lesions")
    if is_difference:
        bounds = (value - 1, value + 1) if is_rate else (-1, 1)
        return compute_constant_interval(value, min(counts), bounds)
    if is_rate:
        return compute_rate_interval(value, counts[0])
    return (
        None if name == "probability_over_volume" else compute_constant_interval(value, counts[0])
    )


def _bin_patients(scores: Sequence[CaseScore], patient_scores: Array) -> list[dict[str, Any]]:
    """Bin the studies by quantile of score, with 3 to 10 bins of about 20 studies."""
    repeat_count = count_repeats(scores)
    bin_count = int(np.clip(len(scores) // repeat_count // 20, 3, 10))
    edges = np.quantile(patient_scores, np.arange(1, bin_count) / bin_count)
    indices, bins = np.searchsorted(edges, patient_scores), []
    for index in np.unique(indices):
        cases = [scores[row].case for row in np.flatnonzero(indices == index).tolist()]
        observed, interval = estimate_proportion(
            [case.cancer for case in cases], [case.patient for case in cases], repeat_count
        )
        predicted = float(patient_scores[indices == index].mean())
        row = {"count": len(cases), "predicted": predicted, "observed": observed}
        bins.append(row | {"observed_interval": interval})
    return bins


def _compute_p_value(test: str, first: dict[str, float], second: dict[str, float]) -> float | None:
    from scipy import stats

    pairs = np.array([(first[name], second[name]) for name in first if name in second])
    if len(pairs) < 2:
        return None
    differences = pairs[:, 0] - pairs[:, 1]
    if not differences.any():
        return 1.0
    if test == "mann-whitney":
        return float(stats.mannwhitneyu(*pairs.T).pvalue)
    if test == "t-test":
        return float(stats.ttest_rel(*pairs.T).pvalue) if np.ptp(differences) else None
    # Zero differences carry no rank, and would make scipy use a slow permutation test.
    return float(stats.wilcoxon(differences[differences != 0]).pvalue)


def _estimate_voxel_metrics(scores: Sequence[CaseScore], weights: Array) -> Estimates:
    """`weights` has the shape (weighting, study), here and below."""
    estimates = {}
    for name in MEAN_METRICS:
        study_counts = Counter(score.case.patient for score in scores if name in score.metrics)
        factors = [1 / study_counts[s.case.patient] if name in s.metrics else 0 for s in scores]
        values = np.array([score.metrics.get(name, 0) for score in scores])
        estimates[name] = _compute_mean(values, np.array(factors), weights)
    predicted_ml, true_ml = (
        weights @ [score.metrics.get(name, 0) for score in scores]
        for name in ("predicted_ml", "true_ml")
    )
    return estimates | {"probability_over_volume": _divide(predicted_ml, true_ml)}


def _tabulate_matches(matches: Sequence[Sequence[LesionMatch]]) -> Array:
    """Return five rows: each match's study index, then the fields of `LesionMatch`."""
    rows = [(index, *match) for index, study in enumerate(matches) for match in study]
    return np.array(rows, float).reshape(-1, 5).T


def _estimate_lesion_metrics(scores: Sequence[CaseScore], weights: Array) -> Estimates:
    study, is_cancer, score, rank, dice = _tabulate_matches([each.matches for each in scores])
    sensitive = _tabulate_matches([each.sensitive_matches for each in scores])
    is_listed = rank > 0

    def estimate_chunk(chunk: Array) -> Estimates:
        lesion_weights = chunk[:, study.astype(int)]
        return {
            "lesion_ap": _compute_average_precision(is_cancer, rank, lesion_weights),
            "lesion_ap_pooled": _compute_average_precision(is_cancer, score, lesion_weights),
            "lesion_ap_sensitive": _compute_average_precision(
                sensitive[1], sensitive[3], chunk[:, sensitive[0].astype(int)]
            ),
            "lesion_sensitivity": _compute_mean(is_listed, is_cancer, lesion_weights),
            "dice_found": _compute_mean(dice, is_cancer * is_listed, lesion_weights),
            "lesion_brier": _compute_mean((score - is_cancer) ** 2, is_listed, lesion_weights),
        }

    starts = range(0, len(weights), _CHUNK_SIZE)
    chunks = [estimate_chunk(weights[start : start + _CHUNK_SIZE]) for start in starts]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _estimate_patient_metrics(scores: Sequence[CaseScore], weights: Array) -> Estimates:
    cancer, psa_density, pirads = np.array(
        [(s.case.cancer, s.case.psa_density, s.case.pirads) for s in scores], float
    ).T
    score, rank, top_lesion_rank = np.array(
        [(s.patient_score, s.patient_rank, s.top_lesion_rank) for s in scores], float
    ).T
    estimates = {
        "patient_auc": _compute_auc(cancer, rank, weights),
        "patient_auc_pooled": _compute_auc(cancer, score, weights),
        "top_lesion_auc": _compute_auc(cancer, top_lesion_rank, weights),
        "patient_brier": _compute_mean((score - cancer) ** 2, np.ones(len(scores)), weights),
        "mean_patient_score": _compute_mean(score, np.ones(len(scores)), weights),
    }
    for name, comparator in (("psa_density", psa_density), ("pirads", pirads)):
        estimates[f"{name}_auc"] = _compute_auc(cancer, comparator, weights)
        # The gain is taken on the studies that have the comparator.
        model_auc = _compute_auc(cancer, np.where(np.isnan(comparator), np.nan, rank), weights)
        estimates[f"gain_over_{name}"] = model_auc - estimates[f"{name}_auc"]
    return estimates


def _compute_auc(labels: Array, scores: Array, weights: Array) -> Array:
    is_known = ~np.isnan(scores)
    true, false, _ = _sum_by_score(labels[is_known], scores[is_known], weights[:, is_known])
    concordant_pairs = (false * (true.cumsum(axis=1) - true / 2)).sum(axis=1)
    return _divide(concordant_pairs, true.sum(axis=1) * false.sum(axis=1))


def _compute_average_precision(labels: Array, scores: Array, weights: Array) -> Array:
    """A score of 0 marks a missed lesion, which only lowers the recall."""
    true, false, levels = _sum_by_score(labels, scores, weights)
    precision = true.cumsum(axis=1) / np.maximum((true + false).cumsum(axis=1), 1)
    return _divide((true * precision)[:, levels > 0].sum(axis=1), true.sum(axis=1))


def _sum_by_score(labels: Array, scores: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return each class's weight at each distinct score, and those scores, descending."""
    order = np.argsort(-scores)
    levels, starts = np.unique(-scores[order], return_index=True)
    true, false = (
        np.add.reduceat(weights[:, order] * indicator[order], starts, axis=1)
        for indicator in (labels, 1 - labels)
    )
    return true, false, -levels


def _compute_mean(values: Array, factors: Array, weights: Array) -> Array:
    return _divide(weights @ (values * factors), weights @ factors)


def _divide(numerator: Array, denominator: Array) -> Array:
    undefined = np.full(np.shape(numerator), np.nan)
    return np.divide(numerator, denominator, out=undefined, where=denominator > 0)
