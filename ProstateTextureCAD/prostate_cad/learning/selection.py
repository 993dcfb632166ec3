"""Feature selection. Each function returns column indices."""

from __future__ import annotations

import heapq
from functools import cache

import numpy as np

from ..volume import Array, Mask
from .information import (
    compute_entropy,
    compute_mutual_information,
    discretise_by_mdl,
    discretise_by_quantile,
)

_MAX_STALE_EXPANSIONS = 5  # subsets that best-first search expands without a gain before it stops
_COLLINEARITY_TOLERANCE = 1e-10  # residual variance fraction below which a feature is collinear


def select_by_cfs(values: Array, labels: Mask) -> list[int]:
    """Select features by correlation (Hall, 1999), with forward best-first search.

    The merit of k features is Σ r(feature, class) / √(k + 2 Σ r(feature, feature)), where r is
    the symmetrical uncertainty of the features discretised by MDL.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)

    Returns
    -------
    list of int
        Never empty.
    """
    labels = np.asarray(labels, bool)
    states = discretise_by_mdl(values, labels)
    if not states.any():  # MDL found no cut: fall back to the most informative feature
        return rank_by_mrmr(values, labels, 1)
    bits = np.array([compute_entropy(np.bincount(row)) for row in states])

    def compute_correlation(other: Array) -> Array:
        total = bits + compute_entropy(np.bincount(other))
        return 2 * compute_mutual_information(states, other) / np.maximum(total, 1e-12)

    # Features of identical states, such as a variance and its root, are one candidate.
    distinct = {row.tobytes(): column for column, row in reversed(list(enumerate(states)))}
    candidates = sorted(column for column in distinct.values() if bits[column])
    relevance = compute_correlation(labels)
    redundancy = cache(lambda column: compute_correlation(states[column]))
    queue: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    visited: set[frozenset[int]] = set()
    best: list[int] = []
    best_merit, stale_count = 0.0, 0
    while queue and stale_count < _MAX_STALE_EXPANSIONS:
        subset = list(heapq.heappop(queue)[1])
        shared = sum((redundancy(column) for column in subset), np.zeros(len(states)))
        # `shared[subset]` holds each member's correlation with itself, which makes the k.
        spread = np.sqrt(shared[subset].sum() + 1 + 2 * shared)
        merits = (relevance[subset].sum() + relevance) / spread
        stale_count += 1
        for column in candidates:
            extended = [*subset, column]
            if column in subset or frozenset(extended) in visited:
                continue
            visited.add(frozenset(extended))
            heapq.heappush(queue, (-merits[column], tuple(extended)))
            if merits[column] > best_merit + 1e-9:
                best, best_merit, stale_count = extended, merits[column], 0
    return best


def rank_by_mrmr(values: Array, labels: Mask, count: int, levels: int = 3) -> list[int]:
    """Rank features by maximum relevance and minimum redundancy (Peng, 2005).

    Each next feature maximises its mutual information with the class, minus its mean mutual
    information with those already selected.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    count : int
        The number of features to return.
    levels : int
        The number of quantile bins per feature.

    Returns
    -------
    list of int
    """
    states = discretise_by_quantile(values, levels)
    # A constant feature has no redundancy, and would otherwise rank high.
    relevance = np.where(states.any(axis=1), compute_mutual_information(states, labels), -1e3)
    redundancy = np.zeros(len(states))
    selected: list[int] = []
    while len(selected) < min(count, len(states)):
        if selected:
            redundancy += compute_mutual_information(states, states[selected[-1]])
        merit = relevance - redundancy / max(len(selected), 1)
        merit[selected] = -np.inf
        selected.append(int(merit.round(12).argmax()))
    return selected


def select_stepwise(
    values: Array, labels: Mask, threshold: float = 0.05, max_features: int | None = None
) -> list[int]:
    """Select features by bidirectional stepwise regression, with partial F-tests.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    threshold : float
        The p-value below which a feature enters, and above which it leaves.
    max_features : int, optional

    Returns
    -------
    list of int
        Empty if no feature is significant.
    """
    centred = values - np.mean(values, axis=0, dtype=float)
    is_variable = np.ptp(values, axis=0) > 0
    matrix = centred / np.where(is_variable, np.linalg.norm(centred, axis=0), np.inf)
    target = labels - np.mean(labels)
    limit = min(len(target) - 2, len(target) if max_features is None else max_features)
    selected: list[int] = []
    visited = set()
    while frozenset(selected) not in visited and len(selected) < limit:
        visited.add(frozenset(selected))
        entering = _compute_entry_p_values(matrix[:, selected], matrix, target)
        if entering.min() < threshold:
            selected.append(int(entering.argmin()))
        while selected:
            leaving = [
                _compute_entry_p_values(
                    matrix[:, [c for c in selected if c != removed]], matrix[:, [removed]], target
                )
                for removed in selected
            ]
            if np.max(leaving) <= threshold:
                break
            del selected[int(np.argmax(leaving))]
    return selected


def _compute_entry_p_values(selected: Array, candidates: Array, target: Array) -> Array:
    """Return the p-value of adding each candidate to the regression of `target` on `selected`."""
    from scipy.special import fdtrc

    basis = np.linalg.qr(selected)[0]
    residual = target - basis @ (basis.T @ target)
    orthogonal = candidates - basis @ (basis.T @ candidates)
    norms, unexplained = (orthogonal**2).sum(axis=0), residual @ residual
    if unexplained <= _COLLINEARITY_TOLERANCE * (target @ target):
        return np.ones(len(norms))
    gain = (residual @ orthogonal) ** 2 / np.where(norms > _COLLINEARITY_TOLERANCE, norms, np.inf)
    degrees_of_freedom = len(target) - selected.shape[1] - 2
    return fdtrc(
        1,
        degrees_of_freedom,
        degrees_of_freedom * gain / np.maximum(unexplained - gain, 1e-12 * unexplained),
    )
