"""Recipes of the `fusion` models and of the clinical model that they use."""

from __future__ import annotations

import csv
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..cohort.dataset import Cohort
from ..cohort.experiments import Experiment
from ..cohort.scoring import score_features
from ..cohort.validation import (
    CrossValidationPlan,
    ValidationResult,
    extract_features_with_baseline,
    run_validation,
)
from ..execution.executors import TaskExecutor
from ..io.tables import CaseRow
from ..io.volumes import read_volume, write_volume
from ..learning.logistic import fit_logistic
from ..learning.risk import CLINICAL_RANGES, ClinicalModel, transform_clinical_value
from ..learning.storage import write_archive
from ..methods.fusion import Fusion, FusionFit
from ..pipeline.contract import TrainingExample
from ..pipeline.model import Model
from ..pipeline.training import CLINICAL_MODEL_PATH, calibrate_model
from .anatomy.out_of_fold import read_out_of_fold_masks
from .data import get_fold, read_all_cases, read_training_cases
from .recipes import BundleContext, Recipe

_VARIANTS = ("t2-adc", "t2-dwi")
_GROUP_COLUMNS = ("cohort", "manufacturer", "subset")
_SET_ASIDE_FOLD = 0  # no design was chosen on these patients
_CLINICAL_SHRINKAGE = 0.8  # the images already show part of what the clinical values predict


class FoldTrainer:
    """Trains the network once for each set of excluded folds, for both variants to share.

    The network reads no high-b image, so every study trains it.
    """

    def __init__(self, examples: Sequence[TrainingExample]) -> None:
        self._examples = examples
        self._fit_network = cache(self._fit_without_folds)

    def fit_model(
        self, method: Fusion, examples: Sequence[TrainingExample], test_folds: Collection[int] = ()
    ) -> Model:
        """Train without `test_folds`, and calibrate on the other folds of `examples` in turn."""
        excluded = frozenset(test_folds)
        examples = [example for example in examples if get_fold(example.patient) not in excluded]
        fits = [self._fit_network(excluded | {get_fold(example.patient)}) for example in examples]
        return calibrate_model(method, self._fit_network(excluded), examples, fits)

    def _fit_without_folds(self, folds: frozenset[int]) -> FusionFit:
        examples = [example for example in self._examples if get_fold(example.patient) not in folds]
        return Fusion(adapt=False).fit(examples)


def build_clinical_model(context: BundleContext) -> list[Path]:
    """Fit the weights of PSA density, gland volume and age to the studies of `anatomy/`.

    Patients with images, on whom `fusion` is validated, are left out.
    """
    directory = context.data_directory / "anatomy"
    with (directory / "studies.csv").open(newline="") as file:
        studies = list(csv.DictReader(file))
    imaged = {case.attributes["study"] for case in read_all_cases(context.data_directory)}
    imaged |= {name.removeprefix("PICAI-") for name in imaged}  # mri/ has patient IDs only
    excluded = {row["patient"] for row in studies if imaged & {row["study"], row["patient"]}}
    rows = [row for row in studies if row["patient"] not in excluded and row["psa"] and row["age"]]
    volume_ml = np.maximum([read_volume(directory / row["zones"]).volume_ml for row in rows], 1)
    psa, age, cancer = (
        np.array([float(row[name]) for row in rows]) for name in ("psa", "age", "cancer")
    )
    values = {"psa_density": psa / volume_ml, "gland_volume_ml": volume_ml, "age": age}
    table = np.column_stack([transform_clinical_value(n, values[n]) for n in CLINICAL_RANGES])
    weights = _CLINICAL_SHRINKAGE * fit_logistic(table, cancer, l2=0.01).coefficients
    model = ClinicalModel(
        dict(zip(CLINICAL_RANGES, weights.tolist(), strict=True)),
        dict(zip(CLINICAL_RANGES, table.mean(axis=0).tolist(), strict=True)),
    )
    card = {
        "name": "psa-density",
        "training": {"studies": len(rows), "description": "PI-CAI labels (Saha et al.)"},
        "licence": "CC BY-NC 4.0",
    }
    path = context.get_output_directory() / CLINICAL_MODEL_PATH.name
    write_archive(path, card, model)
    return [path]


def build_fusion_models(context: BundleContext) -> list[Path]:
    """Train both variants, and validate each by nested cross-validation on the fixed folds."""
    paths, trainer, network_cases = [], None, []
    with (
        TaskExecutor(context.jobs, None, context.progress) as executor,
        TemporaryDirectory() as mask_directory,
    ):
        for variant in _VARIANTS:
            method = Fusion(variant=variant, adapt=False)
            cases = read_fusion_cases(context.data_directory, method, Path(mask_directory))
            cohort = Cohort(cases, executor, None, False, _GROUP_COLUMNS)
            (experiment,), baseline = extract_features_with_baseline(
                cohort, [Experiment(method.name, method)], True
            )
            if trainer is None:  # the first variant takes every study
                trainer, network_cases = FoldTrainer(experiment.examples), cases
            folds = {case.patient: get_fold(case.patient) for case in cases}
            plan = CrossValidationPlan.from_options(len(folds), folds)
            result = ValidationResult(experiment)
            if baseline:
                splits = plan.create_splits(experiment.examples)
                (result.baseline,) = run_validation(cohort, [baseline], splits)
            for fold in sorted(set(folds.values())):
                model = trainer.fit_model(method, experiment.examples, [fold])
                result.scores += [
                    score_features(model, e.features, e.ground_truth, e.case_info, "balanced")
                    for e in experiment.examples
                    if folds[e.patient] == fold
                ]
            metrics = {"protocol": str(plan), **result.summarise(cohort.groups)}
            model = trainer.fit_model(method, experiment.examples).update_card(
                at_chance=bool(metrics.pop("at_chance")),
                validation=metrics,
                notes=cohort.notes,
                **context.describe_training(network_cases),
            )
            paths.append(context.save_model(model))
    return paths


def read_fusion_cases(data_directory: Path, method: Fusion, mask_directory: Path) -> list[CaseRow]:
    """Read the studies that `method` can use, with automatic masks in place of the data's.

    Parameters
    ----------
    data_directory : Path
    method : Fusion
    mask_directory : Path
        Where to write each study's out-of-fold gland and PZ, which its case then refers to.

    Returns
    -------
    list of CaseRow
        With the attribute `subset`: "development" or "set aside".
    """
    cases = []
    for case in read_training_cases(data_directory, required_inputs=method.required_inputs):
        cohort, inputs = case.attributes["cohort"], dict(case.inputs)
        masks = read_out_of_fold_masks(cohort, case.name, read_volume(Path(inputs["t2"])).grid)
        for name, mask in zip(("gland", "pz"), masks, strict=True):
            inputs[name] = path = mask_directory / f"{cohort}-{case.name}-{name}.nrrd"
            write_volume(mask, path)
        subset = "set aside" if get_fold(case.patient) == _SET_ASIDE_FOLD else "development"
        cases.append(replace(case, inputs=inputs, attributes={**case.attributes, "subset": subset}))
    return cases


RECIPES = [Recipe("psa-density", build_clinical_model), Recipe("fusion", build_fusion_models)]
