"""Each classifier against scikit-learn, a brute-force definition or a known answer."""

import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from prostate_cad.common.errors import InputError
from prostate_cad.learning.classifiers import CLASSIFIER_FITTERS, fit_classifier
from prostate_cad.learning.logistic import apply_sigmoid, compute_logit, fit_logistic
from prostate_cad.learning.metrics import compute_auc
from prostate_cad.learning.scaled_classifier import fit_scaled_classifier
from prostate_cad.learning.storage import read_archive, write_archive

RNG = np.random.default_rng(0)
VALUES, TEST_VALUES = (RNG.normal(size=(rows, 4)).astype(np.float32) for rows in (400, 4500))
NOISE = RNG.normal(0, 0.5, 400)
LABELS = VALUES[:, 0] + VALUES[:, 1] * VALUES[:, 2] + NOISE > 0.4
SMALL_PARAMETERS = {"forest": {"trees": 10}, "boosting": {"rounds": 10}, "knn": {"k": 5}}


@pytest.fixture(scope="module", params=CLASSIFIER_FITTERS)
def pipeline(request):
    return fit_scaled_classifier(
        "abcd", VALUES, LABELS, request.param, **SMALL_PARAMETERS.get(request.param, {})
    )


def test_classifier_generalises(pipeline):
    truth = TEST_VALUES[:, 0] + TEST_VALUES[:, 1] * TEST_VALUES[:, 2] > 0.4
    assert compute_auc(truth, pipeline.score(TEST_VALUES)) > 0.75
    assert pipeline.score(TEST_VALUES[:0]).shape == (0,)


def test_saved_classifier_gives_identical_scores(pipeline, tmp_path):
    write_archive(tmp_path / "model.npz", {}, pipeline)
    loaded = read_archive(tmp_path / "model.npz")[1]
    np.testing.assert_array_equal(loaded.score(TEST_VALUES), pipeline.score(TEST_VALUES))


@pytest.mark.parametrize("kind", CLASSIFIER_FITTERS)
def test_fit_is_deterministic(kind, tmp_path):
    for name in "ab":
        fitted = fit_classifier(kind, VALUES, LABELS, **SMALL_PARAMETERS.get(kind, {}))
        write_archive(tmp_path / name, {}, fitted)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("kind", CLASSIFIER_FITTERS)
def test_constant_features_give_constant_finite_scores(kind):
    flat = np.full((40, 3), 0.1)
    scores = fit_classifier(kind, flat, np.arange(40) % 2, **SMALL_PARAMETERS.get(kind, {})).score(
        flat
    )
    assert np.ptp(scores) < 1e-9


def test_single_class_raises():
    with pytest.raises(InputError, match="with and without cancer"):
        fit_classifier("svm", VALUES, np.ones(400))


def test_wrong_feature_count_raises(pipeline):
    with pytest.raises(ValueError, match="reads 4 features"):
        pipeline.classifier.score(TEST_VALUES[:, :3])


@given(seed=st.integers(0, 10**6))
def test_corrupt_classifier_raises_or_scores_safely(pipeline, seed):
    rng, classifier = np.random.default_rng(seed), pipeline.classifier
    for field in fields(classifier):
        part = getattr(classifier, field.name)
        invalid_values = [None, "text", -1, 10**9, np.zeros(0), ()]
        if isinstance(part, np.ndarray):
            modified = part.copy()
            modified.flat[rng.integers(part.size)] = rng.integers(-2, 2 * len(part))
            invalid_values += [
                modified,
                rng.permutation(part),
                part[:-1],
                part[None],
                part.astype(str),
            ]
        try:
            corrupted = replace(
                classifier, **{field.name: invalid_values[rng.integers(len(invalid_values))]}
            )
            scores = corrupted.score(TEST_VALUES[:50])
        except (ValueError, TypeError):
            continue
        assert scores.shape == (50,) and np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("field", "node", "value"),
    [("child", 1, 0), ("child", 0, 0), ("child", 0, 6), ("child", 0, -1), ("feature", 0, 4)],
)
def test_cyclic_or_out_of_range_tree_raises(field, node, value):
    tree = fit_classifier("tree", VALUES, LABELS, depth=2)
    corrupted = getattr(tree, field).copy()
    corrupted[node] = value
    with pytest.raises(ValueError):
        replace(tree, **{field: corrupted})


def test_scoring_an_svm_imports_nothing_heavy():
    code = (
        "import sys, numpy as np, prostate_cad.learning.scaled_classifier;"
        "import prostate_cad.learning.svm as svm;"
        "svm.Svm(np.ones((1, 1)), np.ones(1), 0.0, 1.0).score(np.ones((1, 1)));"
        "assert not {'numba', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("kernel", "c", "gamma"),
    [
        ("rbf", 1, 0.25),
        ("rbf", 1e3, 1e-4),
        ("rbf", 1e-4, 1e-4),
        ("rbf", 10, 1e3),
        ("linear", 1, 1),
        ("quadratic", 1, 0.25),
    ],
)
def test_svm_matches_scikit_learn(kernel, c, gamma):
    peer = SVC(C=c, gamma=gamma, kernel=kernel.replace("quadratic", "poly"), degree=2, coef0=1)
    rows = np.vstack([VALUES, TEST_VALUES[:500]])
    expected = peer.fit(VALUES, LABELS).decision_function(rows)
    scores = fit_classifier("svm", VALUES, LABELS, c=c, gamma=gamma, kernel=kernel).score(rows)
    np.testing.assert_allclose(scores, expected, rtol=0, atol=3e-4 * expected.std())


@pytest.mark.parametrize("kernel", ["rbf", "linear", "quadratic"])
def test_anchored_svm_preserves_ranking_and_scale(kernel):
    weak = {"c": 0.01, "gamma": 1e-3, "kernel": kernel, "balanced": True}
    first, second = (
        fit_classifier("svm", VALUES[n:], LABELS[n:], anchored=True, **weak).score(TEST_VALUES)
        for n in (0, 7)
    )
    plain = fit_classifier("svm", VALUES, LABELS, **weak).score(TEST_VALUES)
    assert np.corrcoef(first, plain)[0, 1] > 0.9999
    assert np.abs(first - second).mean() < 0.1 * first.std()


@pytest.mark.parametrize(
    ("kind", "parameters", "peer"),
    [
        ("tree", {}, DecisionTreeClassifier(random_state=0)),
        ("tree", {"splits": 6}, DecisionTreeClassifier(max_leaf_nodes=7, random_state=0)),
        ("forest", {"trees": 20}, RandomForestClassifier(20, random_state=0)),
        ("knn", {}, KNeighborsClassifier(1)),
        ("knn", {"k": 7}, KNeighborsClassifier(7)),
    ],
)
def test_votes_match_scikit_learn(kind, parameters, peer):
    expected = compute_logit(peer.fit(VALUES, LABELS).predict_proba(TEST_VALUES)[:, 1])
    scores = fit_classifier(kind, VALUES, LABELS, **parameters).score(TEST_VALUES)
    np.testing.assert_allclose(scores, expected, atol=1e-12)


def test_a_threshold_between_neighbouring_floats_still_splits_them():
    low = np.nextafter(np.float32(1000), np.float32(2000))
    values = np.array([[low], [np.nextafter(low, np.float32(2000))]])
    scores = fit_classifier("tree", values, [0, 1]).score(values)
    assert scores[0] < 0 < scores[1]


def test_boosting_matches_scikit_learn():
    settings = {"max_depth": None, "max_leaf_nodes": 31, "min_samples_leaf": 20, "random_state": 0}
    peer = GradientBoostingClassifier(n_estimators=20, **settings).fit(VALUES, LABELS)
    actual = fit_classifier("boosting", VALUES, LABELS, rounds=20)
    np.testing.assert_allclose(
        actual.score(TEST_VALUES), peer.decision_function(TEST_VALUES), atol=1e-12
    )


def test_identical_neighbours_vote_together():
    fitted = fit_classifier("knn", np.array([[0.0], [0], [0], [0], [5]]), [0, 1, 1, 1, 0])
    assert fitted.score(np.array([[1.0]])) == pytest.approx(compute_logit(0.75))


def test_lda_matches_scikit_learn():
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(VALUES.astype(float), LABELS)
    scores = fit_classifier("lda", VALUES, LABELS).score(TEST_VALUES)
    np.testing.assert_allclose(scores, peer.decision_function(TEST_VALUES), atol=1e-4)


def test_diagonal_lda_weighs_each_feature_as_if_alone():
    alone = [fit_classifier("lda", VALUES[:, [n]], LABELS).coefficients[0] for n in range(4)]
    together = fit_classifier("lda", VALUES, LABELS, shrinkage=1).coefficients
    np.testing.assert_allclose(together, alone, rtol=1e-5)  # the ridge is 1e-6


def test_the_bayesian_network_is_naive_bayes_on_its_states():
    net = fit_classifier("bayes_net", VALUES, LABELS)

    def discretise(values):
        return np.column_stack([*map(np.searchsorted, net.cuts, values.T)])

    prior = (np.bincount(LABELS) + 0.5) / 401
    peer = CategoricalNB(alpha=0.5, class_prior=prior).fit(discretise(VALUES), LABELS)
    assert len(net.cuts[0]) and not len(net.cuts[3])
    np.testing.assert_allclose(
        apply_sigmoid(net.score(TEST_VALUES)), peer.predict_proba(discretise(TEST_VALUES))[:, 1]
    )


def test_alternating_tree_matches_brute_force_search():
    values, labels = VALUES[:60].round(1).astype(float), LABELS[:60]
    tree = fit_classifier("adtree", values, labels, rounds=5)
    sums, nodes = np.zeros(60), [np.ones(60, bool)]

    def sum_class_weights(rows):
        weights = np.exp(np.where(labels, -sums, sums))
        return weights[rows & labels].sum() + 1, weights[rows & ~labels].sum() + 1

    def compute_loss(node, over):
        inside = np.sqrt(np.prod(sum_class_weights(node & over))) + np.sqrt(
            np.prod(sum_class_weights(node & ~over))
        )
        return 2 * inside + sum(sum_class_weights(~node))

    sums += np.log(np.divide(*sum_class_weights(nodes[0]))) / 2
    for parent, feature, threshold in zip(tree.parent, tree.feature, tree.threshold, strict=True):
        min_loss = min(
            compute_loss(node, column > cut)
            for node in nodes
            for column in values.T
            for cut in np.unique(column[node])[:-1]
        )
        over = values[:, feature] > threshold
        assert compute_loss(nodes[parent], over) == pytest.approx(min_loss)
        nodes += [nodes[parent] & ~over, nodes[parent] & over]
        for node in nodes[-2:]:
            sums[node] += np.log(np.divide(*sum_class_weights(node))) / 2
    assert tree.parent.any()
    np.testing.assert_allclose(tree.score(values), 2 * sums)


def test_logistic_matches_scikit_learn():
    weights = np.linspace(0.1, 3, 400)
    peer = LogisticRegression(C=0.25, tol=1e-12).fit(VALUES.astype(float), LABELS, weights)
    scores = fit_logistic(VALUES, LABELS, weights, l2=4).score(TEST_VALUES)
    np.testing.assert_allclose(scores, peer.decision_function(TEST_VALUES), atol=1e-5)


def test_logistic_recovers_known_log_odds_on_any_scale_and_over_an_offset():
    values = VALUES[:, :2].astype(float) * [1e-6, 1e4] + [1, 0]
    offset = VALUES[:, 2].astype(float)
    truth = 2 * VALUES[:, 0] - VALUES[:, 1] - 3
    fitted = fit_logistic(values, apply_sigmoid(truth + offset), l2=0, offset=offset)
    np.testing.assert_allclose(fitted.score(values), truth, atol=1e-4)


def test_strong_prior_fixes_only_its_coefficient():
    fitted = fit_logistic(VALUES[:, [0, 3]], LABELS, l2=[0, 1e9], prior=[0, 0.5])
    alone = fit_logistic(VALUES[:, [0]], LABELS, l2=0, offset=0.5 * VALUES[:, 3])
    np.testing.assert_allclose(fitted.coefficients, [*alone.coefficients, 0.5], atol=1e-5)


@pytest.mark.parametrize("labels", [VALUES[:, 0] > 0, np.ones(400), np.zeros(400)])
def test_logistic_stays_finite_where_the_classes_separate(labels):
    scores = fit_logistic(VALUES, labels, l2=0).score(VALUES)
    np.testing.assert_array_equal(scores > 0, labels)
