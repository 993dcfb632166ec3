"""ROC curves and their area."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..volume import Array


def compute_roc_counts(
    labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """Accumulate false and true positives over the distinct scores, highest first.

    Parameters
    ----------
    labels, scores : array_like
    weights : array_like, optional

    Returns
    -------
    false_positives, true_positives, thresholds : ndarray
        The total weight of each class at or above each threshold.
    """
    scores = np.ravel(scores)
    order = np.argsort(scores)[::-1]
    ranked, positive = scores[order], np.ravel(labels).astype(bool)[order]
    weight = 1.0 if weights is None else np.ravel(weights).astype(float)[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], ranked.size > 0))
    return np.cumsum(weight * ~positive)[ends], np.cumsum(weight * positive)[ends], ranked[ends]


def compute_auc(
    labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None = None
) -> float | None:
    """Compute the area under the ROC curve. Ties count half.

    Parameters
    ----------
    labels, scores : array_like
    weights : array_like, optional

    Returns
    -------
    float or None
        None unless both classes occur.
    """
    false, true, _ = compute_roc_counts(labels, scores, weights)
    if not (false.size and false[-1] and true[-1]):
        return None
    return float(np.trapezoid(np.append(0, true), np.append(0, false)) / false[-1] / true[-1])
