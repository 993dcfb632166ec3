"""The AUC, scaling and attribution."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import minmax_scale, scale

from prostate_cad.learning.attribution import compute_contributions
from prostate_cad.learning.metrics import compute_auc
from prostate_cad.learning.scaling import fit_min_max_scaler, fit_standard_scaler


@given(st.integers(0, 1000), st.booleans())
def test_auc_matches_scikit_learn_with_ties_and_weights(seed, weighted):
    rng = np.random.default_rng(seed)
    labels, scores = np.arange(40) % 3 == 0, rng.integers(0, 6, 40)
    weights = rng.random(40) if weighted else None
    expected = roc_auc_score(labels, scores, sample_weight=weights)
    assert compute_auc(labels, scores, weights) == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[], [0, 0], [1, 1]])
def test_auc_is_undefined_without_both_classes(labels):
    assert compute_auc(labels, np.arange(len(labels))) is None


@pytest.mark.parametrize(
    ("fit_scaler", "reference"), [(fit_min_max_scaler, minmax_scale), (fit_standard_scaler, scale)]
)
def test_scaling_matches_scikit_learn_within_the_training_range(fit_scaler, reference):
    values = np.random.default_rng(0).normal(5, 3, (30, 3))
    np.testing.assert_allclose(fit_scaler(values).transform(values), reference(values), atol=1e-12)
    np.testing.assert_allclose(
        fit_scaler(values).transform(values + 100)[0], reference(values).max(axis=0)
    )
    assert fit_scaler(np.full((30, 1), 0.1)).transform(np.array([[0.2]])) == pytest.approx(0)


def test_linear_contribution_is_weight_times_difference():
    values, rows = np.random.default_rng(0).normal(size=(128, 3)), np.arange(128) < 64
    values[rows] += [1, 2, 3]
    weights = np.array([2, -1, 0])
    expected = weights * (values[rows].mean(axis=0) - values[~rows].mean(axis=0))
    np.testing.assert_allclose(compute_contributions(lambda v: v @ weights, values, rows), expected)


def test_interacting_features_contribute_equally():
    rows = np.arange(10) < 3
    values = np.tile(rows[:, None], 3).astype(float)
    contributions = compute_contributions(lambda v: 4 * v[:, 0] * v[:, 1], values, rows)
    np.testing.assert_allclose(contributions, [2, 2, 0])


def test_contributions_are_zero_without_background_rows():
    assert not compute_contributions(lambda v: v[:, 0], np.eye(3), np.ones(3, bool)).any()
