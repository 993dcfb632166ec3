"""Discretisation of features, and mutual information."""

from __future__ import annotations

import numpy as np

from ..volume import Array, Mask


def compute_entropy(counts: Array) -> Array:
    """Return the entropy in bits of the counts along the last axis."""
    fractions = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    return -(fractions * np.log2(np.where(fractions > 0, fractions, 1))).sum(axis=-1)


def compute_mutual_information(states: Array, other: Array) -> Array:
    """Return the mutual information in bits of each discrete feature with another variable.

    Parameters
    ----------
    states : ndarray of int, shape (feature, row)
    other : ndarray of int or bool, shape (row,)
    """
    count, levels, other_levels = len(states), int(states.max()) + 1, int(other.max()) + 1
    cells = states + other.astype(np.intp) * levels
    cells += np.arange(count)[:, None] * (levels * other_levels)
    counts = np.bincount(cells.ravel(), minlength=count * other_levels * levels)
    joint = counts.reshape(count, other_levels, levels)
    marginal_entropy = compute_entropy(joint.sum(axis=1)) + compute_entropy(joint.sum(axis=2))
    return marginal_entropy - compute_entropy(joint.reshape(count, -1))


def discretise_by_quantile(values: Array, levels: int) -> Array:
    """Bin each column of `values` into `levels` quantile bins. Returns (feature, row) states."""
    cuts = np.quantile(values, np.arange(1, levels) / levels, axis=0)
    return np.ascontiguousarray((values > cuts[:, None]).sum(axis=0).T)


def discretise_by_mdl(values: Array, labels: Mask) -> Array:
    """Bin each column of `values` at its `find_mdl_cuts`. Returns (feature, row) states."""
    return np.stack([np.searchsorted(find_mdl_cuts(column, labels), column) for column in values.T])


def find_mdl_cuts(column: Array, labels: Mask) -> Array:
    """Find a feature's cut points by minimum description length (Fayyad and Irani, 1993).

    The cut with the highest information gain is applied recursively while the gain exceeds the
    cost of encoding it. As in Weka, that cost counts the candidate cut points.

    Parameters
    ----------
    column : ndarray, shape (row,)
    labels : ndarray of bool, shape (row,)

    Returns
    -------
    ndarray
        The thresholds, ascending.
    """
    distinct, state = np.unique(np.asarray(column, float), return_inverse=True)
    counts = np.bincount(2 * state + labels, minlength=2 * len(distinct)).reshape(-1, 2)
    cuts, spans = [], [(0, len(distinct))]
    while spans:
        start, stop = spans.pop()
        if stop - start < 2:
            continue
        cumulative = counts[start:stop].cumsum(axis=0)
        totals, below, above = cumulative[-1], cumulative[:-1], cumulative[-1] - cumulative[:-1]
        remaining = below.sum(axis=1) * compute_entropy(below) + above.sum(
            axis=1
        ) * compute_entropy(above)
        best = int(remaining.argmin())
        parts = np.array([totals, below[best], above[best]])
        classes, bits = np.count_nonzero(parts, axis=1), compute_entropy(parts)
        cost = np.log2(len(below) * (3.0 ** classes[0] - 2)) - classes * bits @ [1, -1, -1]
        if totals.sum() * bits[0] - remaining[best] > max(cost, 1e-9):
            middle = start + best + 1
            cuts.append((distinct[middle - 1] + distinct[middle]) / 2)
            spans += [(start, middle), (middle, stop)]
    return np.sort(cuts)
