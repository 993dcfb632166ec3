"""Every classifier by name. Importing this registers them all for model files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..common.errors import InputError
from ..volume import Array
from .alternating_tree import AlternatingTree, fit_alternating_tree
from .bayes_net import BayesNet, fit_bayes_net
from .logistic import LinearClassifier, fit_lda, fit_logistic
from .neighbours import NearestNeighbours, fit_neighbours
from .svm import Svm, fit_svm
from .trees import TreeEnsemble, fit_boosting, fit_forest, fit_tree

# Each has `width`, and `score(values)`: one number a row, roughly linear in log-odds.
Classifier = AlternatingTree | BayesNet | LinearClassifier | NearestNeighbours | Svm | TreeEnsemble

CLASSIFIER_FITTERS: Mapping[str, Callable[..., Classifier]] = {
    "adtree": fit_alternating_tree,
    "bayes_net": fit_bayes_net,
    "boosting": fit_boosting,
    "forest": fit_forest,
    "knn": fit_neighbours,
    "lda": fit_lda,
    "logistic": fit_logistic,
    "svm": fit_svm,
    "tree": fit_tree,
}


def fit_classifier(kind: str, values: Array, labels: ArrayLike, **parameters: Any) -> Classifier:
    """Fit a classifier, deterministically.

    Parameters
    ----------
    kind : str
        A key of `CLASSIFIER_FITTERS`.
    values : ndarray, shape (row, feature)
    labels : array_like of bool, shape (row,)
    **parameters
        Passed to the fitting function.

    Returns
    -------
    Classifier

    Raises
    ------
    InputError
        If `labels` has only one class.
    """
    cancer = np.asarray(labels, bool)
    if cancer.all() or not cancer.any():
        raise InputError("Training needs examples both with and without cancer.")
    return CLASSIFIER_FITTERS[kind](values, cancer, **parameters)
