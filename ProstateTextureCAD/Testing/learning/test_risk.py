import numpy as np
import pytest

from prostate_cad.learning.calibration import (
    Sigmoid,
    compute_prevalence_weights,
    compute_triage_thresholds,
    fit_platt,
)
from prostate_cad.learning.perceptron import fit_perceptron
from prostate_cad.learning.risk import ClinicalModel, find_risk_group, tabulate_risk_groups


def test_risk_groups_count_weighted_outcomes_and_pool_with_earlier_ones():
    scores, labels = np.array([0.01, 0.05, 0.4, 0.9, 0.7]), np.array([0, 1, 1, 1, 0])
    groups = tabulate_risk_groups((0, 0.1, 0.4), scores, labels, np.array([3, 1, 1, 1, 2]))
    assert [(g.count, g.cancer_rate) for g in groups] == [(2, 0.25), (0, None), (3, 0.5)]
    names = [find_risk_group(groups, score).name for score in (0, 0.1, 0.39, 1)]
    assert names == ["low", "intermediate", "intermediate", "high"]
    assert find_risk_group(groups, None) is find_risk_group((), 0.5) is None
    pooled = tabulate_risk_groups((0, 0.1, 0.4), scores[3:4], labels[3:4], np.ones(1), groups)
    assert [(g.count, g.cancer_rate) for g in pooled] == [(2, 0.25), (0, None), (4, 0.625)]


def test_clinical_terms_skip_unknown_values_and_clip_extreme_ones():
    model = ClinicalModel({"psa_density": 1.0, "age": 2.0}, {"psa_density": np.log(0.1), "age": 4})
    assert model.compute_terms({"psa_density": 0.2, "age": None}) == {
        "psa_density": pytest.approx(np.log(2))
    }
    assert model.compute_terms({"psa_density": 0}) == model.compute_terms({"psa_density": 0.02})


def test_prevalence_weights_give_the_requested_prevalence():
    cancer = np.arange(10) < 6
    weights = compute_prevalence_weights(cancer, 0.25)
    assert (weights.mean(), np.average(cancer, weights=weights)) == pytest.approx((1, 0.25))


@pytest.mark.parametrize(("lowest_cancer_score", "expected"), [(0.9, 0.75), (0.1, 0.145)])
def test_balanced_threshold_limits_false_findings_unless_it_clears_cancers(
    lowest_cancer_score, expected
):
    false_scores = np.linspace(0, 1, 200)  # two in each of 100 studies
    cancer_scores = np.linspace(lowest_cancer_score, 1, 50)
    thresholds = compute_triage_thresholds(false_scores, np.full(200, 0.01), cancer_scores)
    assert thresholds["balanced"] == pytest.approx(expected, abs=0.01)
    assert thresholds["sensitive"] < thresholds["balanced"] < thresholds["specific"]


@pytest.mark.parametrize(("count", "expected"), [(0, -3), (8, -3), (40_000, -1)])
def test_prior_sigmoid_holds_until_many_rows_contradict_it(count, expected):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=count)
    fitted = fit_platt(scores, rng.random(count) < Sigmoid(1, -1)(scores), prior=Sigmoid(1, -3))
    assert (fitted.slope, fitted.intercept) == pytest.approx((1, expected), abs=0.25)


def test_perceptron_learns_a_nonlinear_rule_deterministically():
    values = np.random.default_rng(0).normal(100, 10, (30_000, 3)) * (1, 1, 0)
    labels = np.abs(values[:, 0] - 100) > 10
    first, second = (fit_perceptron("abc", values, labels, member_count=2) for _ in range(2))
    np.testing.assert_array_equal(first.score(values), second.score(values))
    assert np.mean((first.score(values) > 0) == labels) > 0.9
    assert first.score(np.array([[1e9, 100, 0]])) == first.score(np.array([[1e3, 100, 0]]))
