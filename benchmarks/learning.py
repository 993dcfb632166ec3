"""Scoring a small and a large gland's voxels beside scikit-learn, and the cost of tuning."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from prostate_cad.learning.classifiers import fit_classifier
from prostate_cad.learning.tuning import tune_svm

from .harness import BenchmarkResult, measure_best_time

_TRAINING_ROWS, _FEATURES = 3000, 16
_VOXELS = {"small": 5_000, "large": 50_000}


def measure() -> Iterator[BenchmarkResult]:
    rng = np.random.default_rng(0)
    # Texture features are correlated: they derive from a few latent factors.
    factors = rng.normal(size=(_TRAINING_ROWS + _VOXELS["large"], 4))
    table = factors @ rng.normal(size=(4, _FEATURES))
    table = (table + rng.normal(0, 0.3, table.shape)).astype(np.float32)
    cancer = factors[:, 0] + factors[:, 1] * factors[:, 2] + rng.normal(0, 0.5, len(table)) > 0
    values, labels, unseen = table[:_TRAINING_ROWS], cancer[:_TRAINING_ROWS], table[_TRAINING_ROWS:]
    peers = {
        "svm": SVC().fit(values, labels).decision_function,
        "forest": RandomForestClassifier(random_state=0).fit(values, labels).predict_proba,
        "boosting": GradientBoostingClassifier(
            max_depth=None, max_leaf_nodes=31, min_samples_leaf=20
        )
        .fit(values, labels)
        .decision_function,
        "knn": KNeighborsClassifier(1).fit(values, labels).predict_proba,
        "lda": LinearDiscriminantAnalysis().fit(values, labels).decision_function,
    }
    for kind, peer in peers.items():
        score = fit_classifier(kind, values, labels).score
        for size, voxels in _VOXELS.items():
            seconds, peer_seconds = (
                measure_best_time(partial(job, unseen[:voxels]), 2) for job in (score, peer)
            )
            yield BenchmarkResult(
                f"score {kind}, {size}", seconds, "scikit-learn", peer_seconds, "synthetic rows"
            )

    values, labels, patients = values[:800], labels[:800], np.arange(800) % 24
    one_setting = partial(cross_val_predict, SVC(), values, labels, groups=patients)
    yield BenchmarkResult(
        "tune an SVM, 30 settings × 10 folds",
        measure_best_time(partial(tune_svm, values, labels, patients), 2),
        "scikit-learn",
        30 * measure_best_time(partial(one_setting, cv=GroupKFold(10))),
        "800 synthetic rows; the peer's is 30 times its default setting's, with no search",
    )
