"""Patient-level validation: the cohort table, 2 × 2 tables, calibration and net benefit.

The unit is the study. Counts are means over the cross-validation repeats.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..learning.logistic import apply_sigmoid, compute_logit, fit_logistic
from ..volume import Array, Mask
from .feature_cache import CachedExample
from .intervals import Z_SCORE, estimate_proportion
from .scoring import CaseScore

DECISION_THRESHOLDS = np.arange(1, 51) / 100
_PATIENT_SCORE_THRESHOLDS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
_PIRADS_THRESHOLDS = (3, 4)
_PSA_DENSITY_THRESHOLD = 0.15  # ng/ml²
_SCORE_EPSILON = 1e-6  # keeps the logit of a score of 0 or 1 finite
_NUMERIC_CHARACTERISTICS = {
    "age": "Age, years",
    "psa": "PSA, ng/ml",
    "gland_volume_ml": "Gland volume, ml",
    "psa_density": "PSA density, ng/ml²",
}
MISSING_VALUE = "missing"


def count_repeats(scores: Sequence[CaseScore]) -> int:
    """Return the number of cross-validation repeats in `scores`."""
    return len({score.repeat for score in scores})


def evaluate_decision_rule(
    scores: Sequence[CaseScore], is_positive: Callable[[CaseScore], bool]
) -> dict[str, Any]:
    """Compute the 2 × 2 table of a rule for referring to biopsy.

    Parameters
    ----------
    scores : sequence of CaseScore
    is_positive : callable
        Whether the rule refers a study.

    Returns
    -------
    dict
        The four counts, then each proportion as NAME with its 95% NAME_interval.
    """
    positive = np.array([is_positive(score) for score in scores], bool)
    cancer = np.array([score.case.cancer for score in scores], bool)
    patients, repeat_count = np.array([s.case.patient for s in scores]), count_repeats(scores)
    cells = {
        "true_positives": positive & cancer,
        "false_positives": positive & ~cancer,
        "false_negatives": ~positive & cancer,
        "true_negatives": ~positive & ~cancer,
    }
    table: dict[str, Any] = {"cases": len({score.case.name for score in scores})}
    for name, cell in cells.items():
        count = int(cell.sum())
        table[name] = count / repeat_count if count % repeat_count else count // repeat_count
    every_study = np.ones(len(scores), bool)
    proportions = {  # the outcome, and the studies in the denominator
        "sensitivity": (positive, cancer),
        "specificity": (~positive, ~cancer),
        "ppv": (cancer, positive),
        "npv": (~cancer, ~positive),
        "accuracy": (positive == cancer, every_study),
        "biopsies_avoided": (~positive, every_study),
        "cancers_missed": (~positive, cancer),
    }
    for name, (outcomes, included) in proportions.items():
        table[name], table[f"{name}_interval"] = estimate_proportion(
            outcomes[included], patients[included].tolist(), repeat_count
        )
    return table


def summarise_confusion(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Return the patient-level proportions at the operating point, keyed as in `metrics.json`."""
    table = evaluate_decision_rule(scores, lambda score: score.is_positive)
    unless_clear = evaluate_decision_rule(scores, _is_not_clear)
    sources = {
        **{f"patient_{n}": (table, n) for n in ("sensitivity", "specificity", "accuracy")},
        **{f"patient_{n}": (table, n) for n in ("ppv", "npv")},
        "benign_cleared": (unless_clear, "specificity"),
        "cancers_cleared": (unless_clear, "cancers_missed"),
    }
    summary = {
        key + suffix: source[name + suffix]
        for key, (source, name) in sources.items()
        for suffix in ("", "_interval")
    }
    patients = [score.case.patient for score in scores]
    for name, outcomes in (
        ("prevalence", [score.case.cancer for score in scores]),
        ("flagged", [score.case.is_flagged for score in scores]),
    ):
        summary[name], summary[f"{name}_interval"] = estimate_proportion(
            outcomes, patients, count_repeats(scores)
        )
    return summary


def compare_decision_rules(scores: Sequence[CaseScore]) -> list[dict[str, Any]]:
    """Evaluate the model's decision rules beside the reader's PI-RADS and PSA density.

    Parameters
    ----------
    scores : sequence of CaseScore

    Returns
    -------
    list of dict
        Each rule's `rule` (a code), `label` and `evaluate_decision_rule` table. A comparator that
        some studies lack is followed by the model on the studies that have it.
    """
    rows = []

    def add_rule(
        code: str,
        label: str,
        is_positive: Callable[[Any], bool],
        subset: Sequence[CaseScore] = scores,
    ) -> None:
        rows.append({"rule": code, "label": label, **evaluate_decision_rule(subset, is_positive)})

    add_rule("model", "Model, at its operating point", lambda score: score.is_positive)
    if any(score.case.is_flagged and not score.is_positive for score in scores):
        add_rule("model_or_flag", "Model, or any flag", _is_not_clear)
    comparators = (
        ("pirads", "PI-RADS", _PIRADS_THRESHOLDS),
        ("psa_density", "PSA density", (_PSA_DENSITY_THRESHOLD,)),
    )
    for key, label, thresholds in comparators:
        subset = [score for score in scores if getattr(score.case, key) is not None]
        for threshold in thresholds if subset else ():
            add_rule(
                f"{key}>={threshold}",
                f"{label} ≥ {threshold}",
                _create_threshold_rule(f"case.{key}", threshold),
                subset,
            )
        if 0 < len(subset) < len(scores):
            label = f"Model, on the studies with a {label}"
            add_rule(f"model_with_{key}", label, lambda score: score.is_positive, subset)
    for threshold in _PATIENT_SCORE_THRESHOLDS:
        add_rule(
            f"patient_score>={threshold}",
            f"Patient score ≥ {threshold:.2f}",
            _create_threshold_rule("patient_score", threshold),
        )
    return rows


def compute_calibration_line(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Compute the calibration slope and intercept of the patient scores, with Wald intervals.

    Parameters
    ----------
    scores : sequence of CaseScore

    Returns
    -------
    dict
        `calibration_slope` (ideally 1) regresses the label on the score's logit; it is None if the
        scores separate the classes. `calibration_intercept` (ideally 0) is fitted with the slope
        fixed at 1.
    """
    cancer = np.array([score.case.cancer for score in scores], bool)
    logits = compute_logit([score.patient_score for score in scores], _SCORE_EPSILON)
    line: dict[str, Any] = {
        f"calibration_{name}{suffix}": None
        for name in ("slope", "intercept")
        for suffix in ("", "_interval")
    }
    if cancer.all() or not cancer.any():
        return line
    # Repeats and further studies of one patient are not independent observations.
    row_counts = np.unique([score.case.patient for score in scores], return_counts=True)[1]
    design_effect = np.sum(row_counts**2) / row_counts.sum()

    def add_parameter(name: str, value: float, design: Array, fitted_logits: Array) -> None:
        probability = apply_sigmoid(fitted_logits)
        information = (design.T * (probability * (1 - probability))) @ design
        margin = Z_SCORE * float(np.sqrt(design_effect * np.linalg.pinv(information)[0, 0]))
        line[name], line[f"{name}_interval"] = value, [value - margin, value + margin]

    ones = np.ones((len(scores), 1))
    intercept = fit_logistic(ones[:, :0], cancer, offset=logits).intercept
    add_parameter("calibration_intercept", intercept, ones, logits + intercept)
    positive, negative = logits[cancer], logits[~cancer]
    if positive.min() < negative.max() and negative.min() < positive.max():
        fit = fit_logistic(logits[:, None], cancer, l2=0)
        slope, design = float(fit.coefficients[0]), np.column_stack([logits, ones])
        add_parameter("calibration_slope", slope, design, fit.score(logits[:, None]))
    return line


def compute_decision_curve(cancer: Mask, probabilities: Array) -> list[list[float]]:
    """Compute the net benefit of biopsy at each threshold probability (Vickers and Elkin, 2006).

    Parameters
    ----------
    cancer : ndarray of bool
    probabilities : ndarray
        A study is referred where this reaches the threshold. Give 0 or 1 for a binary rule.

    Returns
    -------
    list
        `DECISION_THRESHOLDS`, and the net benefit at each in true positives per study.
    """
    referred = probabilities >= DECISION_THRESHOLDS[:, None]
    odds = DECISION_THRESHOLDS / (1 - DECISION_THRESHOLDS)
    net_benefit = (referred & cancer).mean(axis=1) - odds * (referred & ~cancer).mean(axis=1)
    return [DECISION_THRESHOLDS.tolist(), net_benefit.tolist()]


def compute_reference_decision_curves(scores: Sequence[CaseScore]) -> dict[str, list[list[float]]]:
    """Return the decision curves of biopsy for all and, if every study has one, of PI-RADS."""
    cancer = np.array([score.case.cancer for score in scores], bool)
    if cancer.all() or not cancer.any():
        return {}
    rules = {"Biopsy for all": np.ones(len(scores))}
    # Net benefit depends on prevalence, so a curve from a subset would not be comparable.
    if all(score.case.pirads for score in scores):
        pirads = np.array([score.case.pirads for score in scores])
        rules |= {f"PI-RADS ≥ {n}": (pirads >= n).astype(float) for n in _PIRADS_THRESHOLDS}
    return {label: compute_decision_curve(cancer, rule) for label, rule in rules.items()}


def build_cohort_table(
    examples: Sequence[CachedExample], groups: Mapping[str, Mapping[str, str]]
) -> list[dict[str, Any]]:
    """Describe the scored studies: all, those with cancer, and the benign ones.

    Parameters
    ----------
    examples : sequence of CachedExample
    groups : mapping
        For each grouping column, each case's value.

    Returns
    -------
    list of dict
        Each row's `characteristic` and `statistic` (count, median, q1 or q3), with the values
        `all`, `cancer` and `benign`.
    """
    subsets = {
        "all": examples,
        "cancer": [example for example in examples if example.cancer],
        "benign": [example for example in examples if not example.cancer],
    }
    rows = []

    def add_row(characteristic: str, statistic: str, values: Mapping[str, Any]) -> None:
        rows.append({"characteristic": characteristic, "statistic": statistic, **values})

    def add_counts(characteristic: str, names: set[str]) -> None:
        counts = {key: sum(e.name in names for e in subset) for key, subset in subsets.items()}
        add_row(characteristic, "count", counts)

    add_row("Studies", "count", {key: len(subset) for key, subset in subsets.items()})
    add_row("Patients", "count", {k: len({e.patient for e in s}) for k, s in subsets.items()})
    for field, label in _NUMERIC_CHARACTERISTICS.items():
        values = {e.name: v for e in examples if (v := getattr(e.metadata, field)) is not None}
        if not values:
            continue
        known = {k: [values[e.name] for e in s if e.name in values] for k, s in subsets.items()}
        for statistic, level in (("median", 0.5), ("q1", 0.25), ("q3", 0.75)):
            quantiles = {k: float(np.quantile(v, level)) if v else None for k, v in known.items()}
            add_row(label, statistic, quantiles)
        if missing := {example.name for example in examples} - values.keys():
            add_counts(f"{label}: {MISSING_VALUE}", missing)
    categories = dict(groups)
    if any(e.pirads for e in examples) and "pirads" not in map(str.casefold, groups):
        pirads = {example.name: str(example.pirads or MISSING_VALUE) for example in examples}
        categories = {"PI-RADS": pirads} | categories
    for column, labels in categories.items():
        for value in sort_group_values({labels[example.name] for example in examples}):
            add_counts(f"{column}: {value}", {name for name in labels if labels[name] == value})
    return rows


def sort_group_values(values: set[str]) -> list[str]:
    """Sort a column's values: integers by size, then text, then the missing value."""
    return sorted(
        values, key=lambda v: (v == MISSING_VALUE, not v.isdecimal(), v.isdecimal() * len(v), v)
    )


def _create_threshold_rule(attribute: str, threshold: float) -> Callable[[CaseScore], bool]:
    return lambda score: attrgetter(attribute)(score) >= threshold


def _is_not_clear(score: CaseScore) -> bool:
    return score.is_positive or score.case.is_flagged
