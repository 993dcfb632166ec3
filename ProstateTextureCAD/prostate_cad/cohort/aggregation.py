"""From validation results to the metrics and tables of `evaluate` and `compare`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..common.errors import InputError
from ..io.output import stage_output_directory
from ..pipeline.settings import get_settings
from ..report.evaluation import write_evaluation
from ..report.messages import format_sample_size_caution
from .clinical import build_cohort_table, compare_decision_rules, compute_reference_decision_curves
from .dataset import Cohort
from .experiments import Experiment
from .metrics import compute_curves, compute_differences, summarise
from .scoring import CaseScore
from .validation import ValidationResult

UNSEEN_PROTOCOL = "trained models, on patients they have not seen"
_MAX_PAIRWISE_EXPERIMENTS = 5  # with more, only the first is compared with each other one
_MAX_CORRELATED_FEATURES = 20
_MAX_CORRELATED_CASES = 50
_CORRELATED_ROWS_PER_CASE = 200
_CASE_METRICS = (
    *("voxel_auc", "pz_voxel_auc", "sensitivity", "specificity", "accuracy", "dice"),
    *("predicted_ml", "true_ml"),
)


def stage_evaluation(out: str | Path | None) -> AbstractContextManager[Path | None]:
    """Lock the output directory `out`, and provide its staging directory; None without `out`."""
    return (
        nullcontext()
        if out is None
        else stage_output_directory(Path(out), "evaluate", "metrics.json")
    )


def aggregate_results(
    cohort: Cohort,
    results: Sequence[ValidationResult],
    protocol: str,
    operating_point: str,
    output_directory: Path | None,
) -> dict[str, Any]:
    """Compute the content of `metrics.json`, and write the evaluation's files.

    Parameters
    ----------
    cohort, results, operating_point
    protocol : str
        How the patients were split, in words.
    output_directory : Path or None
        None writes nothing.

    Raises
    ------
    InputError
        If an experiment scored no case.
    """
    for result in results:
        if unscored := result.unscored_cases:
            label, reason = result.experiment.label, next(iter(unscored.values()))
            if not result.scores:
                raise InputError(f"{label} cannot be validated on these cases. {reason}")
            cohort.flags.append(f"{label} could not score {', '.join(unscored)}. {reason}")
    baselines = [
        baseline
        for baseline in dict.fromkeys(result.baseline for result in results)
        if baseline and baseline.scores and baseline not in results
    ]
    summaries = [result.summarise(cohort.groups) for result in results]
    methods = [_describe_result(*pair) for pair in zip(results, summaries, strict=True)]
    scored_names = {score.case.name for score in results[0].scores}
    examples = [e for e in results[0].experiment.examples if e.name in scored_names]
    unlocalised_count = sum(not example.is_localised for example in examples)
    if unlocalised_count and any(r.experiment.method.output_level == "maps" for r in results):
        cohort.notes.append(
            "Studies with cancer but no lesion mask, counted in the patient-level metrics only: "
            f"{unlocalised_count}."
        )
    if len(results) > 2:
        cohort.notes.append("The best of many designs on one cohort has optimistic metrics.")
    reader_dices = [d for e in examples if (d := e.metadata.reader_dice) is not None]
    metrics = {
        **summaries[0],
        "protocol": protocol,
        "operating_point": operating_point,
        "reader_dice": float(np.mean(reader_dices)) if reader_dices else None,
        "flags": cohort.flags,
        "caution": format_sample_size_caution(summaries[0]["with_cancer"]),
        "notes": cohort.notes,
        "left_out": cohort.excluded_cases,
        "cohort": build_cohort_table(examples, cohort.groups),
        "decision_rules": methods[0]["decision_rules"],
        "reference_decision_curves": compute_reference_decision_curves(results[0].scores),
        "comparisons": _compare_results(results),
        "methods": methods,
        "baselines": [_describe_result(result, summarise(result.scores)) for result in baselines],
        "version": __version__,
    }
    if output_directory:
        all_results = (*results, *baselines)
        case_rows = [row for result in all_results for row in _build_case_rows(result, cohort)]
        lesion_rows = [
            identity | asdict(record)
            for result in all_results
            for identity, score in _iter_ordered_scores(result)
            for record in score.lesion_records
        ]
        write_evaluation(metrics, case_rows, lesion_rows, output_directory)
    return metrics


def _compare_results(results: Sequence[ValidationResult]) -> list[dict[str, Any]]:
    pairs = [(r, r.baseline) for r in results if r.baseline and r.baseline is not r]
    if len(results) > _MAX_PAIRWISE_EXPERIMENTS:
        pairs = [*pairs[:1], *((results[0], other) for other in results[1:])]
    else:
        pairs += combinations(results, 2)
    return [
        {
            "first": first.experiment.label,
            "second": second.experiment.label,
            "differences": compute_differences(
                first.scores,
                second.scores,
                first.experiment.method.source.test,
                same_region=first.experiment.region == second.experiment.region,
            ),
        }
        for first, second in dict.fromkeys(pairs)
    ]


def _describe_result(result: ValidationResult, summary: Mapping[str, Any]) -> dict[str, Any]:
    experiment, frequencies = result.experiment, result.selection_frequencies
    return {
        "name": experiment.label,
        "method": experiment.method.name,
        "region": experiment.region,
        "settings": get_settings(experiment.method),
        "model_sha256": experiment.model.hash if experiment.model else None,
        **summary,
        "decision_rules": compare_decision_rules(result.scores),
        "selected": frequencies,
        "correlation": _correlate_features(experiment, list(frequencies)),
        "curves": compute_curves(result.scores),
    }


def _correlate_features(experiment: Experiment, ranked_names: Sequence[str]) -> dict[str, Any]:
    """Correlate the leading features over rows sampled evenly from the cases."""
    examples = experiment.examples[:: -(-len(experiment.examples) // _MAX_CORRELATED_CASES)]
    cached_names = examples[0].features.names
    names = [name for name in ranked_names if name in cached_names][:_MAX_CORRELATED_FEATURES]
    if len(names) < 2 or len(examples) < 2:
        return {"features": [], "matrix": []}
    columns = [cached_names.index(name) for name in names]
    matrices = (example.features.values for example in examples)
    samples = [m[:: max(len(m) // _CORRELATED_ROWS_PER_CASE, 1), columns] for m in matrices]
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant feature gets 0
        correlation = np.nan_to_num(np.corrcoef(np.concatenate(samples).T))
    return {"features": names, "matrix": correlation.round(3).tolist()}


def _build_case_rows(result: ValidationResult, cohort: Cohort) -> list[dict[str, Any]]:
    reader_dices = {e.name: e.metadata.reader_dice for e in result.experiment.examples}
    rows = []
    for identity, score in _iter_ordered_scores(result):
        case, lesions = score.case, [match for match in score.matches if match.is_cancer]
        row = identity | {
            "cancer": case.cancer,
            "patient_score": score.patient_score,
            "patient_rank": score.patient_rank,
            **{name: score.metrics.get(name) for name in _CASE_METRICS},
            "lesions": len(lesions) if score.metrics else None,
            "lesions_found": sum(match.rank > 0 for match in lesions) if score.metrics else None,
            "false_lesions": score.metrics.get("false_lesions_per_case"),
            "psa_density": case.psa_density,
            "pirads": case.pirads,
            "reader_dice": reader_dices[case.name],
            "positive": score.is_positive,
            "flagged": case.is_flagged,
        }
        groups = {column: values[case.name] for column, values in cohort.groups.items()}
        rows.append(row | {f"group_{column}": value for column, value in groups.items()})
    return rows


def _iter_ordered_scores(result: ValidationResult) -> Iterator[tuple[dict[str, Any], CaseScore]]:
    """Yield each score with its identifying columns, by repeat and then in table order."""
    indices = {example.name: index for index, example in enumerate(result.experiment.examples)}
    for score in sorted(result.scores, key=lambda each: (each.repeat, indices[each.case.name])):
        identity = {"case": score.case.name, "patient": score.case.patient}
        yield identity | {"method": result.experiment.label, "repeat": score.repeat + 1}, score
