"""Patient-level statistics and intervals against scipy, statsmodels and their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import confusion_matrix

from prostate_cad.cohort.clinical import compare_decision_rules, compute_calibration_line
from prostate_cad.cohort.intervals import (
    compute_auc_score_interval,
    compute_rate_interval,
    estimate_proportion,
)
from prostate_cad.cohort.metrics import compute_curves, compute_differences, summarise
from prostate_cad.cohort.scoring import CaseInfo, CaseScore, LesionMatch


def create_scores(probabilities, labels, pirads=None):
    pirads = [None] * len(labels) if pirads is None else pirads
    return [
        CaseScore(p, p, p >= 0.3, case=CaseInfo(str(n), str(n), bool(label), pirads=category))
        for n, (p, label, category) in enumerate(zip(probabilities, labels, pirads, strict=True))
    ]


def simulate_cohort(count=120, seed=0):
    """Overconfident scores: the true slope is 0.6."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 2, count)
    return special.expit(logits), rng.random(count) < special.expit(0.6 * logits - 0.3)


@given(st.integers(1, 60), st.floats(0, 1), st.integers(1, 3))
def test_proportion_interval_matches_scipy_for_any_repeat_count(count, fraction, repeat_count):
    successes = round(fraction * count)
    outcomes, patients = np.arange(count) < successes, [str(n) for n in range(count)]
    proportion, interval = estimate_proportion(
        np.tile(outcomes, repeat_count), patients * repeat_count, repeat_count
    )
    assert proportion == pytest.approx(successes / count)
    expected = stats.binomtest(successes, count).proportion_ci(method="exact")
    assert interval == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("successes", [0, 3, 8])
def test_identical_studies_of_one_patient_do_not_narrow_interval(successes):
    outcomes, patients = np.arange(8) < successes, list("abcdefgh")
    interval = estimate_proportion(np.tile(outcomes, 4), patients * 4)[1]
    assert interval == pytest.approx(stats.binomtest(successes, 8).proportion_ci(), abs=1e-9)


def test_rate_interval_matches_statsmodels():
    from statsmodels.stats.rates import confint_poisson

    for count in (0, 12):
        expected = confint_poisson(count, 12, method="exact-c")
        assert compute_rate_interval(count / 12, 12) == pytest.approx(expected)


def test_auc_score_interval_covers_true_auc_in_small_samples():
    rng, true_auc = np.random.default_rng(0), 0.95
    positives = rng.normal(np.sqrt(2) * special.ndtri(true_auc), 1, (400, 8, 1))
    aucs = (positives > rng.normal(size=(400, 1, 8))).mean(axis=(1, 2))
    low, high = np.transpose([compute_auc_score_interval(auc, 8, 8) for auc in aucs])
    assert np.mean(aucs == 1) > 0.2
    assert np.mean((low <= true_auc) & (true_auc <= high)) >= 0.95
    assert low.max() > 0.65


def test_perfect_cohort_has_no_zero_width_interval():
    scores = create_scores([0.9] * 8 + [0.1] * 8, [1] * 8 + [0] * 8, [5] * 8 + [2] * 8)
    for index, score in enumerate(scores):
        matches = (LesionMatch(True, 0.9, 0.9, 1.0),) * score.case.cancer
        metrics = {"false_lesions_per_case": 0.0, "specificity": 1.0, "true_ml": 1.0}
        metrics |= {"voxel_auc": 1.0} if matches else {}
        scores[index] = replace(score, metrics=metrics, matches=matches, sensitive_matches=matches)
    summary = summarise(scores)
    for name in ("patient_sensitivity", "patient_npv", "lesion_sensitivity", "lesion_ap"):
        assert summary[f"{name}_interval"] == pytest.approx([0.6306, 1], abs=1e-4)
    rows = [
        summary,
        *compare_decision_rules(scores),
        *compute_differences(scores, scores, "t-test"),
    ]
    intervals = [row[key] for row in rows for key in row if key.endswith("_interval") and row[key]]
    assert len(intervals) > 60 and all(high - low > 0.001 for low, high in intervals)
    assert summary["patient_auc_interval"][0] < 0.9 and summary["calibration_slope"] is None


def test_auc_interval_matches_scipy_bootstrap():
    probabilities, labels = simulate_cohort()

    def compute_auc(scores, is_cancer):
        positives, negatives = scores[is_cancer > 0], scores[is_cancer == 0]
        return (positives[:, None] > negatives).mean()

    expected = stats.bootstrap(
        (probabilities, labels),
        compute_auc,
        paired=True,
        method="percentile",
        n_resamples=2000,
        rng=0,
    )
    interval = summarise(create_scores(probabilities, labels))["patient_auc_interval"]
    assert interval == pytest.approx(expected.confidence_interval, abs=0.015)


@pytest.mark.parametrize("repeat_count", [1, 3])
def test_calibration_line_matches_statsmodels(repeat_count):
    from statsmodels.api import GLM, add_constant, families

    probabilities, labels = simulate_cohort()
    scores = create_scores(probabilities, labels)
    line = compute_calibration_line(
        [replace(score, repeat=repeat) for repeat in range(repeat_count) for score in scores]
    )
    logits, family = special.logit(probabilities), families.Binomial()
    fits = {
        "slope": GLM(labels, add_constant(logits), family).fit(),
        "intercept": GLM(labels, np.ones(len(labels)), family, offset=logits).fit(),
    }
    for name, fit in fits.items():
        assert line[f"calibration_{name}"] == pytest.approx(fit.params[-1], abs=1e-3)
        assert line[f"calibration_{name}_interval"] == pytest.approx(fit.conf_int()[-1], abs=1e-3)


def test_decision_rules_match_scikit_learn_on_cases_with_pirads():
    probabilities, labels = simulate_cohort()
    pirads = np.random.default_rng(1).integers(1, 5, len(labels)) + labels
    scores = create_scores(probabilities, labels, [None] * 20 + pirads[20:].tolist())
    rules = {row["rule"]: row for row in compare_decision_rules(scores)}
    expectations = {
        "model": (labels, probabilities >= 0.3),
        "model_with_pirads": (labels[20:], probabilities[20:] >= 0.3),
        "pirads>=3": (labels[20:], pirads[20:] >= 3),
        "pirads>=4": (labels[20:], pirads[20:] >= 4),
        "patient_score>=0.1": (labels, probabilities >= 0.1),
    }
    for name, (cancer, positive) in expectations.items():
        tn, fp, fn, tp = confusion_matrix(cancer, positive).ravel()
        expected = {
            "true_positives": tp,
            "false_positives": fp,
            "false_negatives": fn,
            "true_negatives": tn,
            "ppv": tp / (tp + fp),
            "npv": tn / (tn + fn),
            "biopsies_avoided": (tn + fn) / len(cancer),
            "cancers_missed": fn / (tp + fn),
        }
        assert {key: rules[name][key] for key in expected} == pytest.approx(expected)
    assert "psa_density>=0.15" not in rules and "model_or_flag" not in rules


def test_flagged_study_is_not_counted_as_cleared():
    scores = create_scores([0.1] * 4 + [0.9], [0, 0, 0, 0, 1])
    scores[0] = replace(scores[0], case=replace(scores[0].case, is_flagged=True))
    summary = summarise(scores)
    assert (summary["patient_specificity"], summary["benign_cleared"]) == (1, 0.75)
    assert (summary["flagged"], summary["cancers_cleared"]) == (0.2, 0)


def test_net_benefit_follows_its_definition():
    probabilities, labels = simulate_cohort()
    curve = compute_curves(create_scores(probabilities, labels))["decision"]
    for threshold, net_benefit in zip(*curve, strict=True):
        _, fp, _, tp = confusion_matrix(labels, probabilities >= threshold).ravel()
        expected = (tp - fp * threshold / (1 - threshold)) / len(labels)
        assert net_benefit == pytest.approx(expected)


def test_auc_interval_with_one_cancer_includes_chance():
    scores = create_scores([0.85, *np.linspace(0, 1, 20)], [1] + [0] * 20)
    low, high = summarise(scores)["patient_auc_interval"]
    assert low < 0.5 < 0.85 < high
