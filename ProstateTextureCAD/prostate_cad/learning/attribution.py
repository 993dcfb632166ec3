"""Feature attribution by sampled Shapley values."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..volume import Array, Mask

_MAX_SCORED_ROWS = 8192  # bounds the cost of one explanation
_MIN_PAIRS, _MAX_PAIRS = 16, 256


def compute_contributions(score: Callable[[Array], Array], values: Array, rows: Mask) -> Array:
    """Attribute the difference in mean score between `rows` and the other rows to the features.

    Sampled Shapley values: a background row is changed into one of `rows` one feature at a time,
    in a random order and in its reverse, and each feature is credited with its score change.

    Parameters
    ----------
    score : callable
        Maps a (row, feature) matrix to one score per row.
    values : ndarray, shape (row, feature)
    rows : ndarray of bool, shape (row,)

    Returns
    -------
    ndarray, shape (feature,)
        Sums to the difference between the sampled rows; zeros if either side is empty.
    """
    feature_count = values.shape[1]
    if rows.all() or not rows.any():
        return np.zeros(feature_count)
    pair_count = int(np.clip(_MAX_SCORED_ROWS // (2 * feature_count + 2), _MIN_PAIRS, _MAX_PAIRS))
    rng = np.random.default_rng(0)
    start, end = (
        values[np.tile(rng.permutation(_sample_evenly(side, pair_count)), 2)]
        for side in (~rows, rows)
    )
    order = rng.permuted(np.tile(np.arange(feature_count), (pair_count, 1)), axis=1)
    order = np.vstack([order, feature_count - 1 - order])  # the step at which each feature changes
    changed = order[:, None] < np.arange(feature_count + 1)[:, None]
    paths = np.where(changed, end[:, None], start[:, None])
    steps = np.diff(score(paths.reshape(-1, feature_count)).reshape(len(order), -1))
    return np.take_along_axis(steps, order, axis=1).mean(axis=0)


def _sample_evenly(rows: Mask, count: int) -> Array:
    """Return `count` evenly spaced indices of the True entries of `rows`."""
    indices = np.flatnonzero(rows)
    return indices[((np.arange(count) + 0.5) * len(indices) / count).astype(int)]
