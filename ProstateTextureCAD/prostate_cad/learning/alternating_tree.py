"""The alternating decision tree (Freund and Mason, 1999)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..volume import Array, Mask
from .checks import check_condition, check_count, check_indices, check_numbers, to_feature_matrix
from .storage import storable

MAX_ROUNDS = 500


@storable
@dataclass(frozen=True, eq=False)
class AlternatingTree:
    """A row's score is the sum of the values of all the nodes that it reaches.

    Every row reaches node 0. Rule n sends the rows of node `parent[n]` on to node 2n + 1 or,
    if their feature is over its threshold, to node 2n + 2.
    """

    stored_name = "AlternatingTree"

    width: int
    parent: Array
    feature: Array
    threshold: Array
    value: Array  # per node, in half log-odds as boosting gives them

    def __post_init__(self) -> None:
        check_count("width", self.width)
        check_numbers("thresholds", self.threshold, None)
        rules = len(self.threshold)
        check_condition(rules <= MAX_ROUNDS, f"{rules} rules exceed the maximum of {MAX_ROUNDS}")
        check_numbers("values", self.value, 2 * rules + 1)
        check_indices("features", self.feature, rules, 0, self.width)
        check_indices("parents", self.parent, rules, 0, 2 * rules)
        check_condition(
            (self.parent <= 2 * np.arange(rules)).all(), "each rule must follow its parent node"
        )

    def score(self, values: Array) -> Array:
        """Return the score of each row of `values`, approximately in log-odds."""
        table = to_feature_matrix(values, self.width)
        reached = [np.ones(len(table), bool)]
        for parent, feature, threshold in zip(
            self.parent, self.feature, self.threshold, strict=True
        ):
            is_above = table[:, feature] > threshold
            reached += [reached[parent] & ~is_above, reached[parent] & is_above]
        parts = (2 * value * rows for value, rows in zip(self.value, reached, strict=True))
        return sum(parts, np.zeros(len(table)))


def fit_alternating_tree(values: Array, labels: Mask, rounds: int = 10) -> AlternatingTree:
    """Fit an alternating decision tree by boosting.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    rounds : int
        The maximum number of rules. Each round adds the best rule under any node.

    Returns
    -------
    AlternatingTree
    """
    columns = np.asarray(values, float).T
    weights = np.ones(len(labels))
    nodes: list[Array] = []  # per node and feature, the node's rows in that feature's order
    node_values: list[float] = []

    def add_node(rows: Array) -> None:
        indices = rows[0]
        cancer, benign = weights[indices] @ labels[indices], weights[indices] @ ~labels[indices]
        value = np.log((cancer + 1) / (benign + 1)) / 2
        weights[indices] *= np.exp(np.where(labels[indices], -value, value))
        nodes.append(rows)
        node_values.append(value)

    add_node(np.argsort(columns, axis=1, kind="stable"))
    rules = []
    for _ in range(rounds):
        splits = [_find_best_split(columns, labels, weights, rows) for rows in nodes]
        parent = int(np.argmin([loss for loss, *_ in splits]))
        loss, feature, threshold = splits[parent]
        if loss == np.inf:
            break
        rules.append((parent, feature, threshold))
        is_above = columns[feature, nodes[parent]] > threshold
        for side in (~is_above, is_above):
            add_node(nodes[parent][side].reshape(len(columns), -1))
    parents, features, thresholds = np.reshape(rules, (-1, 3)).T
    return AlternatingTree(
        len(columns), parents.astype(int), features.astype(int), thresholds, np.array(node_values)
    )


def _find_best_split(
    columns: Array, labels: Mask, weights: Array, rows: Array
) -> tuple[float, int, float]:
    """Return the minimum loss of splitting a node, with its feature and threshold."""
    ordered = np.take_along_axis(columns, rows, axis=1)
    feature, position = np.nonzero(ordered[:, 1:] > ordered[:, :-1])
    if not feature.size:
        return np.inf, 0, 0.0
    cumulative = [(weights * side)[rows].cumsum(axis=1) for side in (labels, ~labels)]
    below = np.array([total[feature, position] for total in cumulative])
    totals = np.array([total[0, -1:] for total in cumulative])
    # Adding 1 to each weight matches the smoothing of the node values.
    losses = np.sqrt((below + 1).prod(axis=0)) + np.sqrt((totals - below + 1).prod(axis=0))
    best = losses.argmin()
    threshold = ordered[feature[best], position[best] : position[best] + 2].mean()
    return 2 * losses[best] + weights.sum() - totals.sum(), int(feature[best]), threshold
