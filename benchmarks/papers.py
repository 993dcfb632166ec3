"""Repeat each paper's own comparisons on the public data: `python -m benchmarks.papers [METHOD]`.

Every row is validated on the bundled models' five folds by patient, with the data's masks. Scores
are not calibrated, since an AUC within one fold does not depend on calibration. Gholizadeh's model
sets are the bundled variants of `radiomic-svm`, so `prostate-cad bundle` compares them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from prostate_cad.bundling.data import COHORTS, FOLD_COUNT, get_fold, read_training_cases
from prostate_cad.execution.cases import load_case
from prostate_cad.io.tables import CaseRow
from prostate_cad.learning.metrics import compute_auc
from prostate_cad.methods.textons import Textons
from prostate_cad.methods.tfm import TextureFeatureModels
from prostate_cad.methods.whole_gland import WholeGland
from prostate_cad.pipeline.contract import Features, Method
from prostate_cad.pipeline.detection import extract_study_features, prepare_anatomy
from prostate_cad.volume import Array, Mask

from .harness import get_data_directory

TableRow = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Example:
    patient: str
    cancer: bool
    psa_density: float | None
    features: Features
    lesion: Mask

    @property
    def labels(self) -> Mask:
        return self.lesion[self.features.mask]


def _read_cases(method: Method, cohorts: Sequence[str] = COHORTS) -> list[CaseRow]:
    return read_training_cases(get_data_directory(), cohorts, method.required_inputs)


def _extract_examples(method: Method, cases: Sequence[CaseRow]) -> list[_Example]:
    examples = []
    for case in cases:
        study = prepare_anatomy(load_case(case)[0], method)
        method = method.adapt_to_protocol(study)
        features = extract_study_features(method, method.preprocess(study))
        lesion = np.zeros(features.grid.shape, bool)
        if case.cancer and study.lesion:
            lesion = study.lesion.resample_array(features.grid)
        examples.append(
            _Example(case.patient, bool(case.cancer), study.psa_density, features, lesion)
        )
    return examples


def _select_columns(examples: Sequence[_Example], names: Collection[str]) -> list[_Example]:
    def select(features: Features) -> Features:
        return replace(features, names=tuple(names), values=features.get_columns([*names]))

    return [replace(example, features=select(example.features)) for example in examples]


def _score_out_of_fold(
    method: Method, examples: Sequence[_Example], tested: Sequence[_Example]
) -> list[Array]:
    """Score each of `tested` with a fit to the `examples` in the other folds."""
    fits = [
        method.fit([example for example in examples if get_fold(example.patient) != fold])
        for fold in range(FOLD_COUNT)
    ]
    return [method.score(fits[get_fold(example.patient)], example.features) for example in tested]


def _validate_voxels(label: str, method: Method, examples: Sequence[_Example]) -> TableRow:
    """Return the mean AUC per study, and the mean AUC of each fold's pooled cancer studies."""
    tested = [example for example in examples if example.labels.any()]
    scores, labels = _score_out_of_fold(method, examples, tested), [e.labels for e in tested]
    folds = np.array([get_fold(example.patient) for example in tested])
    pooled_aucs = []
    for fold in np.unique(folds):
        indices = np.flatnonzero(folds == fold)
        fold_labels, fold_scores = (
            np.concatenate([arrays[index] for index in indices]) for arrays in (labels, scores)
        )
        pooled_aucs.append(compute_auc(fold_labels, fold_scores))
    study_aucs = [compute_auc(*pair) for pair in zip(labels, scores, strict=True)]
    counts = f"{len(examples)} ({len(tested)})"
    return label, counts, f"{np.mean(study_aucs):.3f}", f"{np.mean(pooled_aucs):.3f}"


def _validate_patients(label: str, method: Method, examples: Sequence[_Example]) -> TableRow:
    """Return the AUC, and the paper's metric: the mean of sensitivity and specificity."""
    scores = np.concatenate(_score_out_of_fold(method, examples, examples))
    labels = np.array([example.cancer for example in examples])
    balanced_accuracy = np.mean([np.mean(scores[labels] > 0), np.mean(scores[~labels] <= 0)])
    counts = f"{len(labels)} ({labels.sum()})"
    return label, counts, f"{compute_auc(labels, scores):.3f}", f"{balanced_accuracy:.3f}"


def compare_textons() -> Iterator[TableRow]:
    """Vary Rampun's classifier, window and dictionary size around the paper's best."""
    yield "Classifier, window, textons", "Studies (cancer)", "AUC per study", "Pooled AUC"
    default, paper = Textons(), Textons(classifier="bayes_net", window=11, textons=16)
    cases = _read_cases(default)
    examples = _extract_examples(default, cases)
    changes: list[dict[str, Any]] = [
        {},
        *({"classifier": classifier} for classifier in ("forest", "knn", "adtree", "lda")),
        *({"window": window} for window in (5, 7, 9, 13)),
        *({"textons": count} for count in (6, 30)),
    ]
    for method in (default, *(replace(paper, **change) for change in changes)):
        label = f"{method.classifier}, {method.window}, {method.textons}"
        yield _validate_voxels(label, method, examples)
    # The paper's cohort: cancer patients only, all with a tumour in the PZ.
    pz_cancers = [e for e in examples if e.labels.sum() > e.lesion.sum() / 2]
    yield _validate_voxels("bayes_net, 11, 16, on PZ tumours only", paper, pz_cancers)


def compare_tfm() -> Iterator[TableRow]:
    """Compare Khalvati's single images and six models, with ADC and high-b as the input."""
    yield "Images", "Studies (cancer)", "AUC per study", "Pooled AUC"
    method = TextureFeatureModels(b_values=(800, 1400))
    examples = _extract_examples(method, _read_cases(method))
    for images in ("t2", "adc", "chb", "cdi", *(f"tfm{number}" for number in range(1, 7))):
        yield _validate_voxels(images, replace(method, images=images), examples)


def compare_whole_gland() -> Iterator[TableRow]:
    """Compare Ayyad's feature sets and classifiers, with every drawn finding as the lesion."""
    yield "Features, classifier", "Patients (cancer)", "AUC", "Mean of sensitivity and specificity"
    method = WholeGland(variant="t2-adc-psa", lesion="drawn")
    cases = [
        replace(case, inputs={**case.inputs, "lesion": findings_path})
        for case in _read_cases(method, ["prostatex"])
        for findings_path in [Path(case.inputs["t2"]).with_name("findings_t2.nii.gz")]
    ]
    examples = _extract_examples(method, cases)
    changes: list[dict[str, Any]] = [
        *({"feature_set": f"fs{number}"} for number in range(1, 8)),
        *({"feature_set": "fs7", "classifier": name} for name in ("forest", "tree", "lda")),
        {"feature_set": "weighted"},
    ]
    for changed in (replace(method, **change) for change in changes):
        yield _validate_patients(f"{changed.feature_set}, {changed.classifier}", changed, examples)
    # The paper reports one FS7 for all of its folds. This row shows the effect of that leak.
    selected = replace(method, feature_set="fs7").fit(examples).names
    label = "fs7 selected on all patients (leaks), svm"
    yield _validate_patients(
        label, replace(method, feature_set="fs5"), _select_columns(examples, selected)
    )


COMPARISONS: dict[str, Callable[[], Iterator[TableRow]]] = {
    "textons": compare_textons,
    "tfm": compare_tfm,
    "whole-gland": compare_whole_gland,
}


def main() -> None:
    """Print a Markdown table for each method on the command line, or for all."""
    names = sys.argv[1:] or list(COMPARISONS)
    if unknown_names := set(names) - set(COMPARISONS):
        sys.exit(f"Unknown method {min(unknown_names)}: choose from {', '.join(COMPARISONS)}.")
    for name in names:
        rows = COMPARISONS[name]()
        header = next(rows)
        print(f"\n### {name}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
