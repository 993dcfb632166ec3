"""Hyperparameter search on pooled out-of-fold scores, with folds by patient."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from ..volume import Array, Mask
from .classifiers import fit_classifier
from .folds import assign_patient_folds
from .metrics import compute_auc
from .scaling import fit_standard_scaler
from .selection import rank_by_mrmr
from .svm import MIN_EXPONENT, compute_default_gamma, normalise_margin, solve_svm

# Each takes labels and scores. The classifier's own threshold is 0.
CRITERIA: Mapping[str, Callable[[Mask, Array], Any]] = {
    "auc": compute_auc,
    "sensitivity": lambda labels, scores: np.mean(scores[labels] > 0),
    "specificity": lambda labels, scores: np.mean(scores[~labels] <= 0),
}

_SEARCH_ROWS = 800
_ITERATIONS_PER_ROW = 3  # a good C and γ need about one; poor ones would need thousands
_INITIAL_PROBES = 5
_SCORE_TOLERANCE = 0.005  # a smaller gain is sampling noise


class _TuningFolds:
    """Folds by patient. Those whose training rows lack a class are left out."""

    def __init__(self, labels: Mask, patients: Array, count: int) -> None:
        fold = assign_patient_folds(patients, labels, count)
        splits = [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in np.unique(fold)]
        self.labels = labels
        self.splits = [(train, test) for train, test in splits if len(set(labels[train])) == 2]
        self.test_labels = np.array([label for _, test in self.splits for label in labels[test]])
        self.is_usable = len(set(self.test_labels)) == 2

    def cross_validate_svm(
        self, kernel: Array, c: float, criterion: str, anchored: bool = False
    ) -> float:
        """Return the criterion of an SVM's pooled test scores. `kernel` covers all rows."""
        from sklearn import config_context

        def score_fold(train: Array, test: Array) -> Array:
            support, weights, intercept = solve_svm(
                kernel.take(train, 0).take(train, 1),
                self.labels[train],
                C=c,
                kernel="precomputed",
                class_weight="balanced",  # or a fold's scores would reveal its prevalence
                max_iter=_ITERATIONS_PER_ROW * len(train),
            )
            columns = kernel.take(train[support], 1)
            if anchored:
                weights, intercept = normalise_margin(
                    weights, (columns @ weights)[train], self.labels[train]
                )
            return columns[test] @ weights + intercept

        with config_context(assume_finite=True, skip_parameter_validation=True):
            scores = np.concatenate([score_fold(train, test) for train, test in self.splits])
        return float(CRITERIA[criterion](self.test_labels, scores))


def search_grid(
    kind: str, values: Array, labels: Mask, patients: Array, grid: Mapping[str, Sequence[Any]]
) -> dict[str, Any]:
    """Return the parameters with the highest fivefold accuracy.

    The first combination wins a tie, and is returned if there are too few patients.

    Parameters
    ----------
    kind : str
        As for `fit_classifier`.
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    patients : ndarray, shape (row,)
    grid : mapping
        The candidate values of each parameter.
    """
    from sklearn.base import BaseEstimator
    from sklearn.model_selection import GridSearchCV

    class Candidate(BaseEstimator):
        def __init__(self, parameters: Any = None) -> None:
            self.parameters = parameters

        def fit(self, values: Array, labels: Mask) -> None:
            self.fitted_ = fit_classifier(kind, values, labels, **self.parameters)

        def score(self, values: Array, labels: Mask) -> int:
            return int(np.sum((self.fitted_.score(values) > 0) == labels))

    labels = np.asarray(labels, bool)
    candidates = [
        dict(zip(grid, combination, strict=True)) for combination in product(*grid.values())
    ]
    folds = _TuningFolds(labels, patients, 5)
    if len(candidates) == 1 or not folds.is_usable:
        return candidates[0]
    search = GridSearchCV(
        Candidate(), {"parameters": candidates}, cv=folds.splits, refit=False, error_score="raise"
    )
    return search.fit(values, labels).best_params_["parameters"]


def tune_svm(
    values: Array,
    labels: Mask,
    patients: Array,
    evaluations: int = 30,
    folds: int = 10,
    bounds: tuple[float, float] = (1e-4, 1e3),
    rows: int = _SEARCH_ROWS,
) -> dict[str, float]:
    """Tune an anchored RBF SVM by Bayesian optimisation of log C and log γ.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    patients : ndarray, shape (row,)
    evaluations, folds : int
        The number of parameter pairs to try, and of folds for each.
    bounds : tuple of float
        The range of both C and γ.
    rows : int
        The maximum number of rows to search on.

    Returns
    -------
    dict
        `c` and `gamma`; C = 1 and the default γ if there are too few patients.
    """
    from bayes_opt import BayesianOptimization, acquisition
    from scipy.spatial.distance import cdist
    from sklearn.gaussian_process.kernels import Matern

    class CheapImprovement(acquisition.ExpectedImprovement):
        def suggest(self, *args: Any, **options: Any) -> Array:
            # In two dimensions random candidates lie close enough, with no gradient ascent.
            return super().suggest(*args, **{**options, "n_random": 1000, "n_smart": 0})

    start = {"c": 1.0, "gamma": float(np.clip(compute_default_gamma(values), *bounds))}
    sample, validation, sample_weight = _subsample_rows(values, labels, patients, rows, folds)
    if not validation.is_usable:
        return start
    distances = cdist(sample, sample, "sqeuclidean")
    search = BayesianOptimization(
        lambda c, gamma: validation.cross_validate_svm(
            _compute_rbf_kernel(distances, 10**gamma), sample_weight * 10**c, "auc", anchored=True
        ),
        dict.fromkeys(start, tuple(np.log10(bounds))),
        CheapImprovement(xi=0.001),
        random_state=0,
        verbose=0,
        allow_duplicate_points=True,
    )
    # AUC changes over decades of C and γ. Refitting that scale would cost more than the SVMs.
    search.set_gp_params(kernel=Matern(2.0, nu=2.5), optimizer=None, alpha=1e-3)
    search.probe({name: np.log10(value) for name, value in start.items()})
    random_probe_count = min(_INITIAL_PROBES, evaluations - 1)
    search.maximize(random_probe_count, evaluations - 1 - random_probe_count)
    best = max(search.res, key=lambda probe: probe["target"])["params"]
    return {name: float(10**exponent) for name, exponent in best.items()}


def select_by_mrmr(
    values: Array, labels: Mask, patients: Array, counts: Sequence[int], **search: Any
) -> list[int]:
    """Return the leading mRMR columns, as many as `select_feature_count` selects.

    Parameters
    ----------
    values, labels, patients, counts, **search
        As for `select_feature_count`, but `values` may be unscaled and in any order.
    """
    ranking = rank_by_mrmr(values, labels, max(counts))
    ranked = fit_standard_scaler(values[:, ranking]).transform(values[:, ranking])
    return ranking[: select_feature_count(ranked, labels, patients, counts, **search)]


def select_feature_count(
    ranked: Array,
    labels: Mask,
    patients: Array,
    counts: Sequence[int],
    criterion: str = "auc",
    *,
    kernel: str = "rbf",
    c: float = 1.0,
    folds: int = 5,
) -> int:
    """Select how many leading columns give the best SVM at its default γ.

    Parameters
    ----------
    ranked : ndarray, shape (row, feature)
        Scaled features, best first.
    labels, patients : ndarray, shape (row,)
    counts : sequence of int
        The candidates.
    criterion : str
        A key of `CRITERIA`.
    kernel : {"rbf", "linear"}
    c : float
    folds : int

    Returns
    -------
    int
        The smallest count within 0.005 of the best; the smallest of all with too few patients.
    """
    from scipy.spatial.distance import cdist

    counts = sorted({min(count, ranked.shape[1]) for count in counts})
    sample, validation, sample_weight = _subsample_rows(
        ranked, labels, patients, _SEARCH_ROWS, folds
    )
    if len(counts) == 1 or not validation.is_usable:
        return counts[0]
    sums, scores = np.zeros((len(sample), len(sample))), []
    for previous_count, count in pairwise([0, *counts]):
        added, gamma = sample[:, previous_count:count], compute_default_gamma(ranked[:, :count])
        sums += cdist(added, added, "sqeuclidean") if kernel == "rbf" else added @ added.T
        matrix = _compute_rbf_kernel(sums, gamma) if kernel == "rbf" else gamma * sums
        scores.append(validation.cross_validate_svm(matrix, sample_weight * c, criterion))
    return counts[int(np.argmax(np.array(scores) >= max(scores) - _SCORE_TOLERANCE))]


def _compute_rbf_kernel(squared_distances: Array, gamma: float) -> Array:
    return np.exp(np.maximum(-gamma * squared_distances, MIN_EXPONENT))


def _subsample_rows(
    values: Array, labels: Mask, patients: Array, rows: int, folds: int
) -> tuple[Array, _TuningFolds, float]:
    """Return at most `rows` rows, stratified by patient and class; their folds; and their weight.

    C is multiplied by the weight, so that it regularises the subsample as it does all rows.
    """
    order = np.lexsort((patients, labels))
    indices = order[np.linspace(0, len(order) - 1, min(rows, len(order))).round().astype(int)]
    validation = _TuningFolds(
        np.asarray(labels, bool)[indices], np.asarray(patients)[indices], folds
    )
    return np.asarray(values[indices], float), validation, len(order) / len(indices)
