"""Cross-validation: each patient is scored by a model that was not trained on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..common.errors import InputError
from ..execution.cache import read_cache_entry, write_cache_entry
from ..execution.cases import CaseSource, load_case
from ..execution.executors import TaskExecutor
from ..io.hashing import hash_json
from ..io.tables import CaseRow
from ..learning.folds import assign_patient_folds
from ..lesions.candidates import label_components
from ..lesions.measure import compute_centroid_lps_mm
from ..methods.baseline import Baseline
from ..methods.registry import load_bundled_models
from ..pipeline.contract import AdaptiveMethod
from ..pipeline.detection import run_detection
from ..pipeline.model import Model
from ..pipeline.result import Result
from ..pipeline.settings import get_settings
from ..pipeline.training import fit_model
from ..study import Study
from ..volume import Volume
from .clinical import sort_group_values
from .dataset import Cohort
from .experiments import Experiment, choose_cohort_variant, create_method_experiments
from .feature_cache import CachedExample
from .metrics import summarise
from .scoring import CaseInfo, CaseScore, LesionRecord, score_features

Splits = Sequence[tuple[int, set[str]]]  # each fold's repeat index and test patients
FoldOption = int | Mapping[str, int] | None  # a fold count, or each patient's fold

MAX_LEAVE_ONE_OUT_PATIENTS = 40
DEFAULT_FOLD_COUNT = 5  # for a larger cohort
_MAX_REPEATS = 100
_CASES_PER_TASK = 8  # when a trained model is scored


@dataclass(frozen=True)
class CrossValidationPlan:
    """Folds by patient. A `fold_count` of 0 leaves one patient out."""

    fold_count: int
    repeat_count: int = 1
    patient_folds: Mapping[str, int] | None = None  # fixed folds, instead of stratified ones

    @classmethod
    def from_options(
        cls, patient_count: int, folds: FoldOption, repeats: int = 1
    ) -> CrossValidationPlan:
        """Validate `folds` and `repeats`, and apply the default for `patient_count` patients."""
        if isinstance(folds, Mapping):
            if repeats != 1 or len(set(folds.values())) < 2:
                raise InputError("Fixed folds need at least 2 distinct values, and repeats = 1.")
            return cls(len(set(folds.values())), patient_folds=folds)
        if folds is None:
            folds = 0 if patient_count <= MAX_LEAVE_ONE_OUT_PATIENTS else DEFAULT_FOLD_COUNT
        if folds < 0 or folds == 1:
            raise InputError(f"folds must be 2 or more, or 0 to leave one out, not {folds}.")
        if not 1 <= repeats <= _MAX_REPEATS:
            raise InputError(f"repeats must be from 1 to {_MAX_REPEATS}, not {repeats}.")
        return cls(folds, repeats) if 0 < folds < patient_count else cls(0)

    def __str__(self) -> str:
        if not self.fold_count:
            return "leave one patient out"
        suffix = f", {self.repeat_count} runs" if self.repeat_count > 1 else ""
        return f"{self.fold_count}-fold by patient{suffix}"

    def create_splits(
        self, examples: Sequence[CachedExample], training_only: Collection[str] = ()
    ) -> Splits:
        """Assign the patients of `examples`, except those in `training_only`, to test folds."""
        examples = [example for example in examples if example.patient not in training_only]
        patients = [example.patient for example in examples]
        if not self.fold_count or not examples:
            return [(0, {patient}) for patient in dict.fromkeys(patients)]
        splits: dict[tuple[int, int], set[str]] = {}
        for repeat in range(self.repeat_count):
            if self.patient_folds is None:
                labels = [example.cancer for example in examples]
                folds = assign_patient_folds(patients, labels, self.fold_count, repeat).tolist()
            elif missing := set(patients) - self.patient_folds.keys():
                raise InputError(f"folds has no entry for the patient {min(missing)}.")
            else:
                folds = [self.patient_folds[patient] for patient in patients]
            for patient, fold in zip(patients, folds, strict=True):
                splits.setdefault((repeat, fold), set()).add(patient)
        return [(repeat, test_patients) for (repeat, _), test_patients in splits.items()]


@dataclass(eq=False)
class ValidationResult:
    """An experiment's test scores, with those of the baseline in the same region."""

    experiment: Experiment
    baseline: ValidationResult | None = None
    scores: list[CaseScore] = field(default_factory=list)
    selected_features: list[Sequence[str]] = field(default_factory=list)  # of each fold's model
    unscored_cases: dict[str, str] = field(default_factory=dict)  # why each one's fold failed

    @property
    def selection_frequencies(self) -> dict[str, float]:
        """The fraction of the folds' models that use each feature, most frequent first."""
        counts = Counter(name for names in self.selected_features for name in names)
        return {name: count / len(self.selected_features) for name, count in counts.most_common()}

    def summarise(self, groups: Mapping[str, Mapping[str, str]] | None = None) -> dict[str, Any]:
        """Return the metrics with `baseline`, `at_chance` and, for `groups`, each group's."""
        summary, main_interval = self._summarise_cases(), "voxel_auc_interval"
        if self.experiment.method.output_level == "patient":
            gain = summary["gain_over_psa_density_interval"]
            summary["beats_psa_density"] = gain and gain[0] > 0
        if self.experiment.method.output_level == "patient" or summary["voxel_auc"] is None:
            main_interval = "patient_auc_interval"
        summary["at_chance"] = summary[main_interval] and summary[main_interval][0] <= 0.5
        summary["groups"] = {
            column: {
                value: self._summarise_cases({name for name in values if values[name] == value})
                for value in sort_group_values({values[s.case.name] for s in self.scores})
            }
            for column, values in (groups or {}).items()
        }
        return summary

    def _summarise_cases(self, names: Collection[str] | None = None) -> dict[str, Any]:
        scores, baseline_scores = (
            [score for score in each if names is None or score.case.name in names]
            for each in (self.scores, self.baseline.scores if self.baseline else ())
        )
        baseline = summarise(baseline_scores) if baseline_scores else None
        return summarise(scores) | {"baseline": baseline}


def extract_features_with_baseline(
    cohort: Cohort, experiments: Sequence[Experiment], for_training: bool = False
) -> tuple[list[Experiment], Experiment | None]:
    """Extract the features of `experiments` and, in the same pass, those of the baseline.

    Parameters
    ----------
    cohort : Cohort
    experiments, for_training
        As for `Cohort.extract_features`.

    Returns
    -------
    tuple
        The experiments with their examples, and the baseline; None if no case has its inputs.
    """
    variant = choose_cohort_variant(Baseline.variants, cohort.available_inputs)
    baseline = Experiment(Baseline.name, Baseline(variant=variant))
    if all(experiment.model for experiment in experiments):  # no folds to calibrate it in
        model = load_bundled_models(Baseline)[variant]
        baseline = Experiment(Baseline.name, model.method, model)
    *extracted, baseline = cohort.extract_features(experiments, [baseline], for_training)
    if (count := len(baseline.examples)) < len(extracted[0].examples):
        cohort.notes.append(
            f"The baseline's metrics are of {count} studies: the others lack usable diffusion."
            if count
            else "There is no baseline, since that needs diffusion MRI."
        )
    return extracted, baseline if count else None


def prevent_parent_leakage(experiment: Experiment) -> tuple[Experiment, list[str]]:
    """Keep an adapting method from being tested on its parent model's training patients.

    Parameters
    ----------
    experiment : Experiment

    Returns
    -------
    experiment : Experiment
        Its `training_patients` must not be scored. If they would be half of the cohort or more,
        its method trains from scratch instead.
    notes : list of str
    """
    method = experiment.method
    if experiment.model or not isinstance(method, AdaptiveMethod):
        return experiment, []
    if not (count := len(experiment.training_patients)):
        return experiment, []
    cause = (
        f"The bundled model that {experiment.label} adapts was trained on {count} of these patients"
    )
    if 2 * count < count_patients(experiment.examples):
        return experiment, [f"{cause}, so they are trained on but not scored."]
    from_scratch = replace(experiment, method=method.remove_parent())
    return from_scratch, [f"{cause}, so it is trained from scratch instead."]


def count_patients(examples: Sequence[CachedExample]) -> int:
    """Return the number of distinct patients in `examples`."""
    return len({example.patient for example in examples})


def run_validation(
    cohort: Cohort,
    experiments: Sequence[Experiment],
    splits: Splits,
    baseline: Experiment | None = None,
    operating_point: str = "balanced",
    render_misses: bool = False,
) -> list[ValidationResult]:
    """Score every experiment on the same splits. A trained model is not refitted.

    Parameters
    ----------
    cohort, experiments, splits, baseline, operating_point
    render_misses : bool
        Add pictures of the first experiment's missed lesions in the first repeat.

    Returns
    -------
    list of ValidationResult
        In the order of `experiments`.
    """
    cases = {case.name: case for case in cohort.cases}
    results = {experiment.label: ValidationResult(experiment) for experiment in experiments}
    if baseline:
        for experiment in experiments:
            restricted = _restrict_baseline(baseline, experiment)
            shared = results.setdefault(restricted.label, ValidationResult(restricted))
            results[experiment.label].baseline = shared
    tasks, destinations = [], []
    for result in results.values():
        experiment = result.experiment
        for repeat, test_patients in splits:
            fold = replace(experiment, examples=_select_training_set(experiment, test_patients))
            test_set = [e for e in experiment.examples if e.patient in test_patients]
            has_pictures = render_misses and experiment is experiments[0] and not repeat
            chunk_size = _CASES_PER_TASK if experiment.model else len(test_set) or 1
            for start in range(0, len(test_set), chunk_size):
                chunk = test_set[start : start + chunk_size]
                to_render = {e.name: cases[e.name] for e in chunk if has_pictures and e.cancer}
                tasks.append((fold, chunk, to_render, operating_point, cohort.cache))
                destinations.append((result, repeat, chunk))
    outcomes = cohort.executor.map_tasks("Validating", _run_fold, tasks)
    for (result, repeat, chunk), outcome in zip(destinations, outcomes, strict=True):
        if isinstance(outcome, InputError):
            result.unscored_cases |= {example.name: str(outcome) for example in chunk}
            continue
        result.selected_features.append(outcome.feature_names)
        # A cached fold is keyed by content, so its cases may since have other names or PI-RADS.
        result.scores += [
            replace(score, case=example.case_info, repeat=repeat)
            for example, score in zip(chunk, outcome.scores, strict=True)
        ]
    return [results[experiment.label] for experiment in experiments]


def held_out_models(
    cases: CaseSource,
    method: str,
    settings: Mapping[str, Any] | None = None,
    folds: int | Mapping[str, int] = 0,
    jobs: int | None = None,
) -> dict[str, Model]:
    """Fit, for each case, a model without its patient, to score altered copies of the study.

    Parameters
    ----------
    cases, method, settings, folds, jobs
        As for `train`.

    Returns
    -------
    dict
        The model of each case, by case name.
    """
    with TaskExecutor(jobs) as executor:
        cohort = Cohort(cases, executor)
        experiments = create_method_experiments(
            [method], cohort.available_inputs, settings or {}, {}
        )
        (experiment,) = cohort.extract_features(experiments, for_training=True)
        experiment = prevent_parent_leakage(experiment)[0]
        plan = CrossValidationPlan.from_options(count_patients(experiment.examples), folds)
        splits = plan.create_splits(experiment.examples, experiment.training_patients)
        tasks = [(experiment.method, _select_training_set(experiment, test)) for _, test in splits]
        models = executor.map_tasks("Fitting", fit_model, tasks)
        return {
            example.name: model
            for (_, test_patients), model in zip(splits, models, strict=True)
            for example in experiment.examples
            if isinstance(model, Model) and example.patient in test_patients
        }


def _select_training_set(experiment: Experiment, test_patients: set[str]) -> list[CachedExample]:
    examples = () if experiment.model else experiment.examples
    return [e for e in examples if e.patient not in test_patients and experiment.can_train_on(e)]


def _restrict_baseline(baseline: Experiment, experiment: Experiment) -> Experiment:
    """Restrict the baseline to the experiment's own PZ masks, if it assesses only the PZ."""
    if experiment.method.region != "pz":
        return baseline
    # Methods differ in how they segment a missing PZ.
    is_parabola = experiment.method.automatic_pz == "parabola" and any(
        example.metadata.automatic_masks for example in experiment.examples
    )
    entries = {example.name: example.entry for example in experiment.examples}
    return replace(
        baseline,
        label=f"{baseline.label} in the {'parabolic ' * is_parabola}PZ",
        examples=[replace(e, pz_entry=entries[e.name]) for e in baseline.examples],
    )


@dataclass(frozen=True)
class _FoldResult:
    feature_names: list[str]
    scores: list[CaseScore]


def _run_fold(
    experiment: Experiment,
    test_set: Sequence[CachedExample],
    cases_to_render: Mapping[str, CaseRow],
    operating_point: str,
    cache_directory: Path,
) -> _FoldResult:
    """Fit on the experiment's examples and score `test_set`. The result is cached."""
    example_keys = [
        [(e.entry.name, str(e.pz_entry), e.patient) for e in examples]
        for examples in (experiment.examples, test_set)
    ]
    method = experiment.method
    model_key = experiment.model.hash if experiment.model else get_settings(method)
    key = hash_json(method.name, model_key, example_keys, operating_point, bool(cases_to_render))
    if (content := read_cache_entry(cache_directory / key)) is not None:
        return msgspec.convert(content, _FoldResult)
    model = experiment.model or fit_model(method, experiment.examples)
    scores = []
    for example in test_set:
        region = "pz" if example.pz_entry else None
        score = score_features(
            model,
            example.features,
            example.ground_truth,
            example.case_info,
            operating_point,
            region,
        )
        if experiment.model:  # there are no folds to compare, so rank by the score that users see
            score = replace(score, patient_rank=score.patient_score)
        if case := cases_to_render.get(example.name):
            records = _render_misses(score.lesion_records, case, model, operating_point)
            score = replace(score, lesion_records=records)
        scores.append(replace(score, case=CaseInfo()))  # the cache holds no case names
    result = _FoldResult(list(model.fit.names), scores)
    write_cache_entry(cache_directory / key, msgspec.to_builtins(result))
    return result


def _render_misses(
    records: tuple[LesionRecord, ...], case: CaseRow, model: Model, operating_point: str
) -> tuple[LesionRecord, ...]:
    """Add pictures to the records of missed lesions."""
    from ..report.picture import SliceRenderer

    if not any(record.outcome == "miss" for record in records):
        return records
    study = load_case(case)[0]
    assert study.lesion is not None
    renderer = SliceRenderer(_detect_for_display(study, model, operating_point))
    mask = study.lesion.crop_to_foreground()
    labels, count = label_components(mask.array)
    lesions = [Volume(labels == label, mask.grid) for label in range(1, count + 1)]
    centroids = np.array([compute_centroid_lps_mm(lesion) for lesion in lesions])

    def add_pictures(record: LesionRecord) -> LesionRecord:
        centroid = (record.centroid_l_mm, record.centroid_p_mm, record.centroid_s_mm)
        lesion = lesions[np.linalg.norm(centroids - centroid, axis=1).argmin()]
        pictures = tuple((each.caption, each.data_uri) for each in renderer.render_mask(lesion))
        return replace(record, pictures=pictures)

    return tuple(add_pictures(r) if r.outcome == "miss" else r for r in records)


def _detect_for_display(study: Study, model: Model, operating_point: str) -> Result:
    """Run detection, with diffusion images that also cover any tumour outside the gland mask."""
    result = run_detection(study, model, operating_point)
    study = result.study
    if study.gland and study.lesion and (study.lesion.array > study.gland.array).any():
        # Diffusion is preprocessed only around the gland mask, so enlarge that.
        enlarged = Volume(study.gland.array | study.lesion.array, study.gland.grid)
        with suppress(InputError):
            extended = run_detection(replace(study, gland=enlarged), model, operating_point)
            return replace(result, adc=extended.adc, high_b=extended.high_b)
    return result
