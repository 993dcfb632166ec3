"""k-nearest neighbours."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..features.threads import get_thread_count
from ..volume import Array, Mask
from .checks import check_condition, check_count, check_indices, check_numbers, to_feature_matrix
from .logistic import compute_logit
from .storage import storable

MAX_NEIGHBOURS = 1000
_BLOCK_ROWS = 4096


@storable
@dataclass(frozen=True, eq=False)
class NearestNeighbours:
    """The fraction of cancer among the `k` nearest training rows, as log-odds.

    Identical rows are one point and vote together, so the result does not depend on row order.
    """

    stored_name = "Neighbours"

    points: Array
    positives: Array  # how many of each point's rows are cancer
    totals: Array
    k: int

    def __post_init__(self) -> None:
        check_numbers("points", self.points, None, None)
        check_indices("positives", self.positives, len(self.points), 0, 2**31)
        check_indices("totals", self.totals, len(self.points), 1, 2**31)
        check_count("k", self.k, MAX_NEIGHBOURS)
        check_condition(
            self.points.size and (self.positives <= self.totals).all(),
            "points must not be empty, and positives must not exceed totals",
        )

    @property
    def width(self) -> int:
        return self.points.shape[1]

    def score(self, values: Array) -> Array:
        """Return the score of each row of `values`, approximately in log-odds."""
        from scipy.spatial import KDTree

        matrix, tree = to_feature_matrix(values, self.width), KDTree(self.points)
        ranks = range(1, min(self.k, len(self.points)) + 1)
        fraction = np.empty(len(matrix))
        for start in range(0, len(matrix), _BLOCK_ROWS):
            nearest = tree.query(
                matrix[start : start + _BLOCK_ROWS], ranks, workers=get_thread_count()
            )[1]
            totals = self.totals[nearest]
            voting = totals.cumsum(axis=1) - totals < self.k
            positives = self.positives[nearest].sum(axis=1, where=voting)
            fraction[start : start + _BLOCK_ROWS] = positives / totals.sum(axis=1, where=voting)
        return compute_logit(fraction)


def fit_neighbours(values: Array, labels: Mask, k: int = 1) -> NearestNeighbours:
    """Store the distinct training rows with their class counts.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    k : int

    Returns
    -------
    NearestNeighbours
    """
    points, point_of_row = np.unique(np.asarray(values, float), axis=0, return_inverse=True)
    positives = np.bincount(point_of_row[labels], minlength=len(points))
    return NearestNeighbours(points, positives, np.bincount(point_of_row), k)
