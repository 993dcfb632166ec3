"""Cross-validating methods, or scoring trained models, on a labelled cohort."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.model_selection import split_model_name
from ..execution.cases import CaseSource
from ..execution.executors import ProgressCallback, TaskExecutor
from ..methods.registry import DEFAULT_METHOD, get_method, load_bundled_models
from ..pipeline.prediction import check_operating_point
from .aggregation import UNSEEN_PROTOCOL, aggregate_results, stage_evaluation
from .dataset import Cohort, has_lesion_input
from .experiments import (
    Experiment,
    ModelSource,
    choose_cohort_variant,
    create_method_experiments,
    create_model_experiments,
    deduplicate_labels,
)
from .validation import (
    CrossValidationPlan,
    FoldOption,
    Splits,
    count_patients,
    extract_features_with_baseline,
    prevent_parent_leakage,
    run_validation,
)


def evaluate(
    cases: CaseSource,
    out: str | Path | None = None,
    method: str | Sequence[str] | None = None,
    model: ModelSource | Sequence[ModelSource] | None = None,
    *,
    variant: str | None = None,
    settings: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    folds: FoldOption = None,
    repeats: int | None = None,
    group_by: str | Sequence[str] | None = None,
    operating_point: str = "balanced",
    skip_unusable: bool = False,
    cache: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Cross-validate methods, or score trained models, on labelled cases.

    Parameters
    ----------
    cases : str, Path or pandas.DataFrame
        A case table, or a training set's directory. A cancer with no lesion mask counts in the
        patient-level metrics only.
    out : str or Path, optional
        The directory for `report.html`, `metrics.json`, the CSV tables and the SVG plots.
    method : str or list of str, optional
        Each `NAME` or `NAME:VARIANT` is cross-validated on the same folds. If no cancer has a mask
        to train on, its bundled model is scored instead.
    model : Model, str, Path or a list of them, optional
        Model files or bundled models' names, scored on the patients that none was trained on.
    variant, settings, sweep : optional
        The variant; settings by name; and lists of values, all of whose combinations are run.
    folds, repeats : optional
        As `folds` of `train`, and the number of runs. The default is the first method's paper's.
    group_by : str or list of str, optional
        Columns of the table. Each of their values gets its own metrics, under `groups`.
    operating_point : {"sensitive", "balanced", "specific"}
    skip_unusable, cache, jobs, scheduler, progress : optional
        As for `train`.

    Returns
    -------
    dict
        The content of `metrics.json`. Its top level holds the first method's metrics.

    Raises
    ------
    InputError
        If the options conflict, or the cases are invalid or too few.

    Examples
    --------
    >>> metrics = evaluate("cases.csv", model="fusion.t2-dwi", jobs=1)
    >>> metrics["voxel_auc"] > 0.9
    True
    """
    method_names, model_sources = _to_list(method), _to_list(model)
    has_training_options = bool(settings or sweep or folds is not None or repeats)
    if model_sources and not method_names and (variant or has_training_options):
        raise InputError("A trained model is scored as it is: give no settings or folds.")
    check_operating_point(operating_point)
    CrossValidationPlan.from_options(0, folds, 1 if repeats is None else repeats)  # fails early
    experiments = create_model_experiments(model_sources)
    with stage_evaluation(out) as staging, TaskExecutor(jobs, scheduler, progress) as executor:
        cohort = Cohort(cases, executor, cache, skip_unusable, _to_list(group_by))
        if method_names or not model_sources:
            overrides = {**(settings or {}), **({"variant": variant} if variant else {})}
            method_names = method_names or [_choose_default_method(cohort)]
            if _lacks_lesion_masks(cohort):
                method_names, bundled = _substitute_bundled_models(
                    cohort, method_names, variant, has_training_options
                )
                experiments = [*bundled, *experiments]
            to_train = create_method_experiments(
                method_names, cohort.available_inputs, overrides, sweep or {}
            )
            experiments = deduplicate_labels([*to_train, *experiments])
        experiments, baseline = extract_features_with_baseline(cohort, experiments)
        if all(experiment.model for experiment in experiments):
            protocol, splits = _select_unseen_patients(cohort, experiments)
        else:
            experiments, protocol, splits = _plan_folds(cohort, experiments, folds, repeats)
        results = run_validation(
            cohort, experiments, splits, baseline, operating_point, render_misses=out is not None
        )
        return aggregate_results(cohort, results, protocol, operating_point, staging)


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _choose_default_method(cohort: Cohort) -> str:
    is_ultrasound = all("ultrasound" in available for available in cohort.available_inputs)
    return "ultrasound" if is_ultrasound else DEFAULT_METHOD


def _lacks_lesion_masks(cohort: Cohort) -> bool:
    """Return whether the cohort has cancers, and no case that may be one has a lesion mask."""
    possible_cancers = [case for case in cohort.cases if case.cancer is not False]
    return bool(possible_cancers) and not any(map(has_lesion_input, possible_cancers))


def _substitute_bundled_models(
    cohort: Cohort, method_names: Sequence[str], variant: str | None, has_training_options: bool
) -> tuple[list[str], list[Experiment]]:
    """Return the methods that train without lesion masks, and the others' bundled models."""
    trainable, models = [], []
    for method_name in method_names:
        name, requested = split_model_name(method_name)
        if (method_type := get_method(name)).output_level == "patient":
            trainable.append(method_name)
            continue
        available = {
            key: model
            for key, model in load_bundled_models(method_type).items()
            if (requested or variant or key) == key
        }
        if has_training_options or not available:
            raise InputError(
                f"{method_name} cannot be cross-validated, because no cancer has a lesion mask to "
                "train on. Add a lesion column, or score a trained model with --model."
            )
        requirements = {key: model.method.required_inputs for key, model in available.items()}
        models.append(available[choose_cohort_variant(requirements, cohort.available_inputs)])
        cohort.notes.append(
            f"No cancer has a lesion mask to train {name} on, so the bundled {models[-1].name} is "
            "scored."
        )
    return trainable, create_model_experiments(models)


def _select_unseen_patients(
    cohort: Cohort, experiments: Sequence[Experiment]
) -> tuple[str, Splits]:
    examples = experiments[0].examples
    seen = set().union(*(experiment.training_patients for experiment in experiments))
    if unseen := {example.patient for example in examples} - seen:
        reason = "the model was trained on this patient"
        cohort.exclude_cases({e.name: reason for e in examples if e.patient in seen})
        return UNSEEN_PROTOCOL, [(0, unseen)]
    cohort.flags.append(
        "This is not a validation: every one of these patients was used in training, so the "
        "metrics are optimistic. Use other patients, or cross-validate the method."
    )
    return "trained models, on their own training patients", [(0, seen)]


def _plan_folds(
    cohort: Cohort, experiments: Sequence[Experiment], folds: FoldOption, repeats: int | None
) -> tuple[list[Experiment], str, Splits]:
    experiments, notes = zip(*map(prevent_parent_leakage, experiments), strict=True)
    cohort.notes += [note for each in notes for note in each]
    examples, paper = experiments[0].examples, experiments[0].method.source
    if folds is None:
        folds, repeats = paper.folds, repeats or (paper.repeats if paper.folds else 1)
    plan = CrossValidationPlan.from_options(count_patients(examples), folds, repeats or 1)
    seen = set().union(*(experiment.training_patients for experiment in experiments))
    if not (splits := plan.create_splits(examples, seen)):
        raise InputError("The model was trained on all these patients: cross-validate its method.")
    return list(experiments), str(plan), splits
