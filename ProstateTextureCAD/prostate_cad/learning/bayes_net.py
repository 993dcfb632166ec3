"""The Bayesian network that Weka's defaults build.

Its search starts with the class as each feature's parent and allows one parent (`K2 -P 1`), so
it can add nothing: the network is naive Bayes. Features are cut into states by MDL, and half a
count is added to every cell of each table (`SimpleEstimator -A 0.5`).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..volume import Array, Mask
from .checks import check_condition, check_numbers, to_feature_matrix
from .information import find_mdl_cuts
from .storage import storable

_PSEUDO_COUNT = 0.5


@storable
@dataclass(frozen=True, eq=False)
class BayesNet:
    """Naive Bayes on discretised features."""

    stored_name = "BayesNet"

    cuts: tuple[Array, ...]  # per feature
    evidence: tuple[Array, ...]  # per feature, each state's log-likelihood ratio
    prior: float  # log-odds

    def __post_init__(self) -> None:
        check_numbers("prior", self.prior)
        for cuts, evidence in zip(self.cuts, self.evidence, strict=True):
            check_numbers("cuts", cuts, None)
            check_numbers("evidence", evidence, len(cuts) + 1)
            check_condition((np.diff(cuts) >= 0).all(), "cuts must be in ascending order")

    @property
    def width(self) -> int:
        return len(self.cuts)

    def score(self, values: Array) -> Array:
        """Return the score of each row of `values`, approximately in log-odds."""
        table = to_feature_matrix(values, self.width)
        scores = np.full(len(table), float(self.prior))
        for column, cuts, evidence in zip(table.T, self.cuts, self.evidence, strict=True):
            scores += evidence[np.searchsorted(cuts, column)]
        return scores


def fit_bayes_net(values: Array, labels: Mask) -> BayesNet:
    """Fit naive Bayes on features discretised by MDL.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)

    Returns
    -------
    BayesNet
    """
    columns = np.asarray(values, float).T
    all_cuts, evidence = tuple(find_mdl_cuts(column, labels) for column in columns), []
    for column, cuts in zip(columns, all_cuts, strict=True):
        states = np.searchsorted(cuts, column)
        counts = np.bincount(2 * states + labels, minlength=2 * len(cuts) + 2).reshape(-1, 2)
        likelihood = (counts + _PSEUDO_COUNT) / (counts + _PSEUDO_COUNT).sum(axis=0)
        evidence.append(np.log(likelihood[:, 1] / likelihood[:, 0]))
    prior = np.log((labels.sum() + _PSEUDO_COUNT) / ((~labels).sum() + _PSEUDO_COUNT))
    return BayesNet(all_cuts, tuple(evidence), float(prior))
