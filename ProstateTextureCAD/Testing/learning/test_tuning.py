import numpy as np
import pytest

from prostate_cad.learning import tuning
from prostate_cad.learning.classifiers import fit_classifier
from prostate_cad.learning.metrics import compute_auc
from prostate_cad.learning.tuning import search_grid, select_feature_count, tune_svm

PATIENTS = np.arange(400) // 40


def sample_normal(columns):
    return np.random.default_rng(0).normal(size=(400, columns))


def sample_uniform(rows):
    return np.random.default_rng(rows).random((rows, 2))


def label_checkerboard(values):
    return np.floor(4 * values).sum(axis=1) % 2 == 0


def test_svm_tuning_finds_narrow_kernel_for_fine_pattern(monkeypatch):
    values, unseen = sample_uniform(400), sample_uniform(1000)
    fits, solve = [], tuning.solve_svm
    monkeypatch.setattr(tuning, "solve_svm", lambda *a, **k: fits.append(1) or solve(*a, **k))
    tuned = tune_svm(values, label_checkerboard(values), PATIENTS)
    assert len(fits) == 30 * 10
    before, after = (
        compute_auc(
            label_checkerboard(unseen),
            fit_classifier("svm", values, label_checkerboard(values), **p).score(unseen),
        )
        for p in ({}, tuned)
    )
    assert before < 0.8 and after > 0.95
    assert all(1e-4 <= value <= 1e3 for value in tuned.values())


def test_svm_tuning_is_deterministic():
    values = sample_uniform(400)
    first, second = (
        tune_svm(values, label_checkerboard(values), PATIENTS, 8, 3, rows=100) for _ in "ab"
    )
    assert first == second


def test_folds_do_not_leak_patient_identity():
    # Each patient is a tight cluster of one class, and neighbouring clusters differ in class.
    values = PATIENTS[:, None] + 0.01 * sample_normal(1)
    assert search_grid("knn", values, PATIENTS % 2, PATIENTS, {"k": [1, 300]}) == {"k": 300}


def test_grid_search_selects_quadratic_kernel_for_ring():
    values = sample_normal(2)
    grid = {"kernel": ["linear", "quadratic"], "c": [1.0]}
    best = search_grid("svm", values, np.hypot(*values.T) > 1.2, PATIENTS, grid)
    assert best == {"kernel": "quadratic", "c": 1.0}


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("criterion", ["auc", "sensitivity", "specificity"])
def test_feature_count_excludes_noise_features(criterion, kernel):
    values = sample_normal(60)
    labels = values[:, :4].sum(axis=1) > 0
    assert (
        select_feature_count(values, labels, PATIENTS, [1, 2, 4, 100], criterion, kernel=kernel)
        == 4
    )


def test_sensitivity_and_specificity_are_of_their_own_class():
    labels, scores = np.array([True, True, False, False]), np.array([1, 1, 1, -1])
    measured = [tuning.CRITERIA[name](labels, scores) for name in ("sensitivity", "specificity")]
    assert measured == [1, 0.5]


@pytest.mark.parametrize("patients", [np.zeros(400, int), PATIENTS])
def test_single_cancer_patient_returns_defaults(patients):
    values, labels = sample_normal(3), np.arange(400) < 20
    assert tune_svm(values, labels, patients)["c"] == 1
    assert search_grid("lda", values, labels, patients, {"shrinkage": [1, 0]}) == {"shrinkage": 1}
    assert select_feature_count(values, labels, patients, [2, 3]) == 2
