"""Comparing a newly trained model with the one in use."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..execution.cases import CaseSource
from ..execution.executors import ProgressCallback, TaskExecutor
from ..methods.registry import list_bundled_models
from .aggregation import UNSEEN_PROTOCOL, aggregate_results, stage_evaluation
from .dataset import Cohort
from .experiments import Experiment, ModelSource, create_model_experiments
from .metrics import compute_differences, summarise
from .validation import (
    CrossValidationPlan,
    Splits,
    ValidationResult,
    count_patients,
    prevent_parent_leakage,
    run_validation,
)

_MIN_CANCER_PATIENTS = 5
# Each deciding metric's label, and its sign of improvement. Voxel AUC is not one of them, because
# it hardly changes when lesions are lost.
_DECIDING_METRICS = {
    "lesion_sensitivity": ("cancers found", 1),
    "false_lesions_per_case": ("false findings", -1),
    "lesion_ap": ("the ranking of findings", 1),
    "patient_auc": ("the ranking of patients", 1),
}


def compare(
    cases: CaseSource,
    new: ModelSource,
    current: ModelSource | None = None,
    out: str | Path | None = None,
    *,
    skip_unusable: bool = False,
    cache: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Compare two models on patients that neither was trained on.

    If too few patients are new to both, `new` is refitted without each patient that it scores.

    Parameters
    ----------
    cases, out, skip_unusable, cache, jobs, scheduler, progress
        As for `evaluate`.
    new : Model, str or Path
    current : Model, str or Path, optional
        By default the bundled model of the same method.

    Returns
    -------
    dict
        The metrics of `new` and `current`, the `notes`, and the conclusion as `verdict`.

    Raises
    ------
    InputError
        If no patient can be scored by both models.
    """
    (candidate,) = create_model_experiments([new])
    candidate, reference = create_model_experiments([new, current or _find_bundled(candidate)])
    refitted = replace(candidate, label=f"{candidate.label}, refitted", model=None)
    with stage_evaluation(out) as staging, TaskExecutor(jobs, scheduler, progress) as executor:
        cohort = Cohort(cases, executor, cache, skip_unusable)
        refitted, candidate, reference = cohort.extract_features([refitted, candidate, reference])
        patients = {example.patient for example in reference.examples}
        unseen = patients - reference.training_patients - candidate.training_patients
        splits: Splits = [(0, unseen)]
        protocol = UNSEEN_PROTOCOL
        unseen_cancers = [e for e in reference.examples if e.cancer and e.patient in unseen]
        if count_patients(unseen_cancers) < _MIN_CANCER_PATIENTS and (
            candidate.training_patients - reference.training_patients
        ):
            candidate, notes = prevent_parent_leakage(refitted)
            cohort.notes += notes
            plan = CrossValidationPlan.from_options(len(patients), None)
            seen = candidate.training_patients | reference.training_patients
            protocol, splits = str(plan), plan.create_splits(candidate.examples, seen)
        if not any(test_patients for _, test_patients in splits):
            raise InputError(
                "These patients were all used in training: add new ones to compare on."
            )
        results = run_validation(
            cohort, [candidate, reference], splits, render_misses=out is not None
        )
        # A case that one model could not score must not count for the other.
        unscored = {name for result in results for name in result.unscored_cases}
        for result in results:
            result.scores = [score for score in result.scores if score.case.name not in unscored]
        if not results[0].scores:
            raise InputError("There are too few patients to compare the models on: add more.")
        metrics = aggregate_results(cohort, results, protocol, "balanced", staging)
    first, second = ({k: v for k, v in row.items() if k != "curves"} for row in metrics["methods"])
    return {
        **{key: metrics[key] for key in ("patients", "with_cancer", "protocol", "left_out")},
        "new": first,
        "current": second,
        "notes": [*metrics["flags"], *metrics["notes"], *filter(None, [metrics["caution"]])],
        "verdict": summarise_comparison(*results),
    }


def summarise_comparison(new: ValidationResult, current: ValidationResult) -> str:
    """State which model is better, followed by the counts.

    A model is better or worse only where an interval excludes 0, and is never better if it finds
    fewer cancers.

    Parameters
    ----------
    new, current : ValidationResult
        Scores of the same cases.
    """
    new_metrics, current_metrics = summarise(new.scores), summarise(current.scores)
    cohort = (
        f"{new_metrics['patients']} patients that neither model had seen "
        f"({new_metrics['with_cancer']} with cancer)"
    )
    gains, losses = [], []
    for row in compute_differences(new.scores, current.scores, new.experiment.method.source.test):
        if row["figure"] in _DECIDING_METRICS and row["difference_interval"]:
            label, sign = _DECIDING_METRICS[row["figure"]]
            low, high = sorted(sign * bound for bound in row["difference_interval"])
            gains += [label] * (low > 0)
            losses += [label] * (high < 0)
    new_hits, new_false, lesion_count = _count_lesions(new)
    current_hits, current_false, _ = _count_lesions(current)
    if new_metrics["with_cancer"] < _MIN_CANCER_PATIENTS:
        summary = f"{cohort} are too few to tell which model is better."
    elif losses:
        suffix = f", though better in {' and '.join(gains)}" if gains else ""
        summary = f"On {cohort}, the new model is worse in {' and '.join(losses)}{suffix}."
    elif new_hits < current_hits or (
        not lesion_count
        and new_metrics["patient_sensitivity"] < current_metrics["patient_sensitivity"]
    ):
        summary = f"On {cohort}, the new model finds fewer cancers: keep the current one."
    elif gains:
        summary = f"On {cohort}, the new model is better in {' and '.join(gains)}."
    else:
        summary = f"On {cohort}, the new model cannot be told from the current one."
    if all(m["false_lesions_per_case"] is not None for m in (new_metrics, current_metrics)):
        summary += (
            f" It finds {new_hits} of {lesion_count} cancers, against {current_hits}, with "
            f"{new_false} false findings, against {current_false}."
        )
    aucs = [new_metrics["patient_auc"], current_metrics["patient_auc"]]
    if None not in aucs:
        summary += " Its patient AUC is {:.2f}, against {:.2f}.".format(*aucs)
    return summary


def _find_bundled(experiment: Experiment) -> Path:
    """Return the method's bundled model with the most inputs, all among the experiment's own."""
    method_type, inputs = type(experiment.method), set(experiment.method.required_inputs)
    bundled = list_bundled_models(method_type)
    paths = [path for name, path in bundled.items() if inputs >= {*method_type.variants[name]}]
    if not paths:
        raise InputError(f"No bundled model is like {experiment.label}: name one to compare with.")
    return paths[-1]


def _count_lesions(result: ValidationResult) -> tuple[int, int, int]:
    """Return the number of hits, of false findings and of true lesions."""
    matches = [match for score in result.scores for match in score.matches]
    lesions = [match for match in matches if match.is_cancer]
    return sum(match.rank > 0 for match in lesions), len(matches) - len(lesions), len(lesions)
