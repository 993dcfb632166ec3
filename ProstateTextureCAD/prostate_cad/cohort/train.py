"""Training a model on a cohort, with its validation metrics on its card."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..execution.cases import CaseSource
from ..execution.executors import ProgressCallback, TaskExecutor
from ..learning.storage import read_card
from ..pipeline.contract import load_parent_model
from ..pipeline.model import Model
from ..pipeline.training import fit_model
from .dataset import Cohort
from .experiments import Experiment, create_method_experiments, get_training_hashes
from .validation import (
    CrossValidationPlan,
    FoldOption,
    count_patients,
    extract_features_with_baseline,
    prevent_parent_leakage,
    run_validation,
)


def train(
    cases: CaseSource,
    method: str,
    out: str | Path | None = None,
    *,
    variant: str | None = None,
    settings: Mapping[str, Any] | None = None,
    validate: bool = True,
    folds: FoldOption = None,
    group_by: Sequence[str] = (),
    name: str | None = None,
    description: str | None = None,
    licence: str | None = None,
    skip_unusable: bool = False,
    on_left_out: Callable[[str, str], None] | None = None,
    cache: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> Model:
    """Train and calibrate a model on every labelled case that the method can use.

    Parameters
    ----------
    cases : str, Path or pandas.DataFrame
        A case table, or a training set's directory.
    method : str
        `NAME` or `NAME:VARIANT`. The default variant uses the most inputs that the cases have.
    out : str or Path, optional
        The model file to write.
    variant, settings : optional
        The variant, and settings by name that override the method's defaults.
    validate : bool
        Whether to cross-validate for the card.
    folds : int or dict, optional
        The number of folds by patient, or each patient's fold. 0 leaves one patient out, which is
        the default up to 40 patients.
    group_by : list of str, optional
        Columns of the table whose subgroups' metrics go on the card.
    name, description, licence : str, optional
        Card entries on the model and its training data.
    skip_unusable : bool
        Exclude the cases that cannot be read, instead of raising InputError.
    on_left_out : callable, optional
        Called with each excluded case's name and the reason. The card holds only their count.
    cache, jobs, scheduler, progress : optional
        The feature cache's directory, the number of local processes or a Dask scheduler's address,
        and a callback for each status message and completed fraction.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If `out` is not writable or is another kind of file, or the cases are invalid or too few.

    Examples
    --------
    >>> model = train("cases.csv", "fusion", validate=False, jobs=1)
    >>> model.card["training"]["with_cancer"]
    2
    """
    if out is not None:
        _check_output_path(Path(out))
    CrossValidationPlan.from_options(0, folds)  # fails early for an invalid value
    with TaskExecutor(jobs, scheduler, progress) as executor:
        cohort = Cohort(cases, executor, cache, skip_unusable, group_by)
        overrides = {**(settings or {}), **({"variant": variant} if variant else {})}
        experiments = create_method_experiments([method], cohort.available_inputs, overrides, {})
        if validate:
            experiments, baseline = extract_features_with_baseline(cohort, experiments, True)
        else:
            experiments, baseline = cohort.extract_features(experiments, for_training=True), None
        if on_left_out:
            for case_name, reason in cohort.excluded_cases.items():
                on_left_out(case_name, reason)
        experiment, notes = prevent_parent_leakage(experiments[0])
        wait_for_model = executor.submit_task(
            "Fitting on all the cases", fit_model, experiment.method, experiment.examples
        )
        metrics = _cross_validate(cohort, experiment, baseline, folds) if validate else None
        model = wait_for_model()
    at_chance = bool(metrics and metrics.pop("at_chance"))
    model = model.update_card(
        name=name or (Path(out).stem if out is not None else model.name),
        training=_describe_training(experiment, description, len(cohort.excluded_cases)),
        licence=_format_licence(experiment, licence),
        validation=metrics,
        at_chance=at_chance,
        notes=[*cohort.notes, *notes, *_list_validation_warnings(metrics, at_chance)],
    )
    if out is not None:
        model.save(out)
    return model


def _check_output_path(path: Path) -> None:
    """Raise InputError before training if the model could not be written to `path`."""
    if path.exists():
        try:
            read_card(path)
        except InputError as error:
            raise InputError(f"{path} exists and is not a model: choose another name.") from error
    try:
        tempfile.TemporaryFile(dir=next(p for p in path.absolute().parents if p.exists())).close()
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}).") from error


def _cross_validate(
    cohort: Cohort, experiment: Experiment, baseline: Experiment | None, folds: FoldOption
) -> dict[str, Any] | None:
    plan = CrossValidationPlan.from_options(count_patients(experiment.examples), folds)
    splits = plan.create_splits(experiment.examples, experiment.training_patients)
    (result,) = run_validation(cohort, [experiment], splits, baseline)
    if unscored := result.unscored_cases:
        reason = next(iter(unscored.values()))
        cohort.notes.append(f"Validation could not score {len(unscored)} studies. {reason}")
    return {"protocol": str(plan), **result.summarise(cohort.groups)} if result.scores else None


def _describe_training(
    experiment: Experiment, description: str | None, excluded_count: int
) -> dict[str, Any]:
    examples = experiment.examples
    hashes = {example.metadata.image_hash for example in examples}
    return {
        "description": description or "the user's own cases",
        "studies": len(examples),
        "patients": count_patients(examples),
        "with_cancer": count_patients([example for example in examples if example.cancer]),
        "left_out": excluded_count,
        # An adapted model also depends on its parent's training patients.
        "patient_hashes": sorted(
            hashes.union(get_training_hashes(load_parent_model(experiment.method)))
        ),
    }


def _format_licence(experiment: Experiment, licence: str | None) -> str:
    licence = licence or "Not stated: that of its training data"
    if parent := load_parent_model(experiment.method):
        return f"{licence}. Adapted from {parent.name}: {parent.card.get('licence')}"
    return licence


def _list_validation_warnings(metrics: dict[str, Any] | None, at_chance: bool) -> list[str]:
    if metrics is None:
        return ["This model has not been validated."]
    warnings = ["It did no better than chance in validation."] if at_chance else []
    if metrics.get("beats_psa_density") is False:
        warnings.append("It did no better than PSA density in validation.")
    return warnings
