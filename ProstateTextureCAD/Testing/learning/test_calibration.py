import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import _sigmoid_calibration
from sklearn.metrics import precision_recall_curve, roc_curve

from prostate_cad.learning.calibration import compute_operating_points, fit_platt
from prostate_cad.learning.folds import assign_patient_folds


def simulate_scores(count=20_000):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=count)
    return scores, rng.random(count) < 1 / (1 + np.exp(4 - 2 * scores))


def test_platt_agrees_with_scikit_learn():
    scores, labels = simulate_scores(500)
    fitted = fit_platt(scores, labels)
    assert (-fitted.slope, -fitted.intercept) == pytest.approx(
        _sigmoid_calibration(scores, labels), abs=1e-3
    )


def test_weights_restore_the_true_prevalence():
    scores, labels = simulate_scores()
    is_sampled = labels | (np.arange(len(labels)) % 10 == 0)
    fitted = fit_platt(scores[is_sampled], labels[is_sampled], np.where(labels[is_sampled], 1, 10))
    assert (fitted.slope, fitted.intercept) == pytest.approx((2, -4), abs=0.2)


def test_a_useless_score_gets_the_base_rate_and_is_never_reversed():
    scores, labels = simulate_scores()
    fitted = fit_platt(-scores, labels)
    assert fitted.slope > 0
    assert fitted(-scores) == pytest.approx(labels.mean(), rel=0.1)


def test_operating_points_are_youdens_and_the_best_dice():
    scores, labels = simulate_scores(3000)
    probabilities = 1 / (1 + np.exp(4 - 2 * scores))
    points = compute_operating_points(probabilities, labels, np.ones(len(labels)))
    false, true, levels = roc_curve(labels, probabilities)
    assert points["sensitive"] == pytest.approx(levels[np.argmax(true - false)])
    precision, recall, levels = precision_recall_curve(labels, probabilities)
    assert points["specific"] == pytest.approx(
        levels[np.argmax(precision * recall / (precision + recall))]
    )
    assert points["sensitive"] < points["balanced"] < points["specific"]


@pytest.mark.parametrize("seed", range(6))
def test_the_sensitive_point_of_a_useless_score_marks_about_half(seed):
    probabilities, chance = np.random.default_rng(seed).random((2, 400))
    points = compute_operating_points(probabilities, chance < 0.3, np.ones(400))
    assert np.mean(probabilities[chance < 0.3] >= points["sensitive"] - 1e-6) >= 0.5
    assert np.mean(probabilities >= points["sensitive"]) < 0.65


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(2, 10), st.integers(0, 9))
def test_folds_keep_patients_whole_and_spread_cancer(patients, k, seed):
    patients = np.array(patients)
    cancer = patients % 3 == 0
    folds = assign_patient_folds(patients, cancer, k, seed)
    assert len(set(zip(patients, folds, strict=True))) == len(set(patients))
    assert np.ptp([len(set(patients[cancer & (folds == fold)])) for fold in range(k)]) <= 1
    assert set(folds) == set(range(min(k, len(set(patients)))))
