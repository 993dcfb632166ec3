"""Decision trees, forests and boosted trees: grown by scikit-learn, kept in one layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..volume import Array, Mask
from .checks import check_condition, check_count, check_indices, check_numbers, to_feature_matrix
from .logistic import compute_logit
from .storage import storable

_BOOSTED_ROWS, _BOOSTED_FEATURES = 3000, 24


@storable
@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """The sum of one leaf's value from each tree, and `base`.

    A row goes from a node to its `child`, or to the node after that if its feature is over the
    threshold. A leaf is its own child, with an infinite threshold.
    """

    stored_name = "Trees"

    width: int
    roots: Array
    child: Array
    feature: Array
    threshold: Array  # float32, as are the values compared with it
    value: Array
    base: float = 0.0
    votes: bool = False  # the sum is a fraction of votes, and the score is its log-odds

    def __post_init__(self) -> None:
        check_count("width", self.width)
        check_numbers("base", self.base)
        check_numbers("values", self.value, None)
        count = len(self.value)
        check_numbers("thresholds", self.threshold, count, allow_infinite=True)
        check_indices("features", self.feature, count, 0, self.width)
        check_indices("children", self.child, count, 0, count)
        check_indices("roots", self.roots, None, 0, count)
        sizes = np.diff(self.roots, append=count)
        check_condition(
            sizes.size and sizes.min() > 0 and not self.roots[0],
            "roots must start at 0 and increase",
        )
        # Child indices increase within one tree, so the unchecked traversal ends in bounds.
        node, end = np.arange(count), np.repeat(self.roots + sizes, sizes)
        is_leaf = (self.child == node) & (self.threshold == np.inf)
        is_split = (self.child > node) & (self.child + 1 < end)
        if not (is_valid := is_leaf | is_split).all():
            index = int(is_valid.argmin())
            raise ValueError(
                f"invalid tree node {index}: child index {self.child[index]} must be between "
                f"{index + 1} and {end[index] - 2}"
            )
        if self.votes:
            max_total = np.maximum.reduceat(self.value, self.roots).sum() + self.base
            check_condition(
                min(self.value.min(), self.base) >= 0 and max_total < 1.001,
                "the votes must sum to between 0 and 1",
            )

    def score(self, values: Array) -> Array:
        """Return the score of each row of `values`, approximately in log-odds."""
        from .tree_traversal import sum_leaves

        total = self.base + sum_leaves(
            to_feature_matrix(values, self.width, np.float32),
            *(part.astype(np.uint32) for part in (self.roots, self.child, self.feature)),
            self.threshold.astype(np.float32, copy=False),
            self.value.astype(float, copy=False),
        )
        return compute_logit(total) if self.votes else total


def fit_tree(
    values: Array, labels: Mask, depth: int | None = None, leaf: int = 1, splits: int | None = None
) -> TreeEnsemble:
    """Fit one decision tree by Gini impurity.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    depth, splits : int, optional
        The maximum depth and number of splits.
    leaf : int
        The minimum number of rows in a leaf.

    Returns
    -------
    TreeEnsemble
    """
    from sklearn.tree import DecisionTreeClassifier

    leaves = None if splits is None else splits + 1
    tree = DecisionTreeClassifier(
        max_depth=depth, min_samples_leaf=leaf, max_leaf_nodes=leaves, random_state=0
    )
    return _convert_voting_trees([tree.fit(values, labels)])


def fit_forest(
    values: Array, labels: Mask, trees: int = 100, depth: int | None = None, leaf: int = 1
) -> TreeEnsemble:
    """Fit a random forest (Breiman, 2001).

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    trees : int
        The number of trees.
    depth, leaf
        As for `fit_tree`.

    Returns
    -------
    TreeEnsemble
    """
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(trees, max_depth=depth, min_samples_leaf=leaf, random_state=0)
    return _convert_voting_trees(forest.fit(values, labels).estimators_)


def fit_boosting(
    values: Array, labels: Mask, rounds: int = 100, leaves: int = 31, leaf: int = 20
) -> TreeEnsemble:
    """Fit stochastic gradient boosting (Friedman, 2002). The score is the log-odds.

    To bound the time, each tree uses a sample of the rows, and each split one of the features.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    rounds, leaves, leaf : int
        The number of trees, the maximum leaves per tree, and the minimum rows per leaf.

    Returns
    -------
    TreeEnsemble
    """
    from sklearn.ensemble import GradientBoostingClassifier

    row_fraction = min(1.0, _BOOSTED_ROWS / len(values))
    fitted = GradientBoostingClassifier(
        n_estimators=rounds,
        max_depth=None,
        max_leaf_nodes=leaves,
        min_samples_leaf=max(1, round(leaf * row_fraction)),
        subsample=row_fraction,
        max_features=min(values.shape[1], _BOOSTED_FEATURES),
        random_state=0,
    ).fit(values, labels)
    trees = [estimator.tree_ for estimator in fitted.estimators_[:, 0]]
    steps = [fitted.learning_rate * tree.value[:, 0, 0] for tree in trees]
    return _concatenate_trees(trees, steps, base=float(compute_logit(np.mean(labels), floor=0)))


def _convert_voting_trees(fitted: list[Any]) -> TreeEnsemble:
    trees = [estimator.tree_ for estimator in fitted]
    return _concatenate_trees(
        trees, [tree.value[:, 0, 1] / len(trees) for tree in trees], votes=True
    )


def _concatenate_trees(
    trees: list[Any], values: list[Array], base: float = 0.0, votes: bool = False
) -> TreeEnsemble:
    """Join scikit-learn's trees and their node `values`, renumbered to make siblings adjacent."""
    roots, parts, start = [], [], 0
    for tree, value in zip(trees, values, strict=True):
        left, right, is_split = tree.children_left, tree.children_right, tree.children_left >= 0
        order = np.append(0, np.column_stack([left, right])[is_split]).astype(int)
        child = np.where(is_split, 2 * np.cumsum(is_split) - 1, np.argsort(order)) + start
        columns = (
            child.astype(np.int32),
            np.where(is_split, tree.feature, 0).astype(np.int32),
            _round_down_to_float32(np.where(is_split, tree.threshold, np.inf)),
            np.where(is_split, 0.0, value),
        )
        parts.append([column[order] for column in columns])
        roots.append(start)
        start += len(order)
    child, feature, threshold, value = map(np.concatenate, zip(*parts, strict=True))
    width = trees[0].n_features
    return TreeEnsemble(
        width, np.array(roots, np.int32), child, feature, threshold, value, base, votes
    )


def _round_down_to_float32(threshold: Array) -> Array:
    """Return float32 thresholds that split every float32 value as `threshold` does."""
    nearest = threshold.astype(np.float32)
    return np.where(nearest > threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
