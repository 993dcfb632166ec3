"""Linear classifiers: logistic regression by Newton's method, and linear discriminant analysis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..volume import Array, Mask
from .checks import check_numbers, to_feature_matrix
from .storage import storable

_MAX_ITERATIONS = 100
_RIDGE = 1e-6  # keeps LDA's covariance invertible for collinear features, such as a histogram's


@storable
@dataclass(frozen=True, eq=False)
class LinearClassifier:
    """Log-odds as a weighted sum of the features."""

    stored_name = "Linear"

    coefficients: Array
    intercept: float

    def __post_init__(self) -> None:
        check_numbers("coefficients", self.coefficients, None)
        check_numbers("intercept", self.intercept)

    @property
    def width(self) -> int:
        return len(self.coefficients)

    def score(self, values: Array) -> Array:
        """Return the log-odds of each row of `values`."""
        return to_feature_matrix(values, self.width) @ self.coefficients + self.intercept


def apply_sigmoid(log_odds: ArrayLike) -> Array:
    """Convert log-odds to probabilities, without overflow."""
    return np.exp(-np.logaddexp(0, np.negative(log_odds)))


def compute_logit(probability: ArrayLike, floor: float = 0.01) -> Array:
    """Convert probabilities to log-odds, kept finite by adding `floor` to both classes."""
    fraction = np.asarray(probability, float)
    return np.log((fraction + floor) / (1 - fraction + floor))


def fit_logistic(
    values: Array,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    l2: ArrayLike = 1.0,
    prior: ArrayLike = 0.0,
    offset: ArrayLike = 0.0,
) -> LinearClassifier:
    """Minimise Σ weight · log-loss + ½ Σ l2 · (coefficient − prior)². The intercept is free.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : array_like, shape (row,)
        May be fractions, such as Platt's targets.
    weights : array_like, shape (row,), optional
    l2, prior : float or array_like, shape (feature,)
        The penalty, and the coefficients that it shrinks towards.
    offset : float or array_like, shape (row,)
        A fixed term of each row's log-odds, which the returned classifier omits.

    Returns
    -------
    LinearClassifier
    """
    values, targets = np.asarray(values, float), np.asarray(labels, float)
    weights = np.ones(len(targets)) if weights is None else np.asarray(weights, float)
    offsets = np.asarray(offset, float)
    # Centred columns keep the Hessian well conditioned whatever the features' origins.
    centre = np.average(values, axis=0, weights=weights)
    design = np.column_stack([values - centre, np.ones(len(values))])
    penalty = np.append(np.broadcast_to(l2, centre.shape), 0.0)
    mean = np.append(np.broadcast_to(prior, centre.shape), 0.0)

    def compute_loss(solution: Array) -> float:
        scores = design @ solution + offsets
        log_loss = weights @ (np.logaddexp(0, scores) - targets * scores)
        return log_loss + penalty @ (solution - mean) ** 2 / 2

    solution = np.zeros(len(mean))
    solution[-1] = compute_logit(np.average(targets, weights=weights), 1e-9) - offsets.mean()
    current_loss = compute_loss(solution)
    for _ in range(_MAX_ITERATIONS):
        predicted = apply_sigmoid(design @ solution + offsets)
        gradient = (weights * (predicted - targets)) @ design + penalty * (solution - mean)
        hessian = (design.T * (weights * predicted * (1 - predicted))) @ design + np.diag(penalty)
        scale = np.sqrt(hessian.diagonal()) + 1e-150
        step = np.linalg.lstsq(hessian / scale / scale[:, None], gradient / scale)[0] / scale
        if gradient @ step <= 1e-13 * weights.sum():
            break
        while (trial_loss := compute_loss(solution - step)) > current_loss:
            step /= 2
        solution, current_loss = solution - step, trial_loss
    return LinearClassifier(solution[:-1], float(solution[-1] - centre @ solution[:-1]))


def fit_lda(values: Array, labels: Mask, shrinkage: float = 0.0) -> LinearClassifier:
    """Fit the log-odds of two Gaussian classes with a common covariance.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    shrinkage : float
        From 0 to 1: shrinks the covariance towards its diagonal.

    Returns
    -------
    LinearClassifier
    """
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    # scikit-learn shrinks towards the identity, which is the diagonal in these units.
    values = np.asarray(values, float)
    within_variance = sum(side.mean() * values[side].var(axis=0) for side in (labels, ~labels))
    is_variable = np.ptp(values, axis=0) > 0
    unit = np.sqrt(within_variance + _RIDGE * values.var(axis=0))[is_variable]
    coefficients = np.zeros(values.shape[1])
    if not is_variable.any():
        return LinearClassifier(coefficients, float(compute_logit(labels.mean(), floor=0)))
    lda = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=max(shrinkage, _RIDGE))
    coefficients[is_variable] = lda.fit(values[:, is_variable] / unit, labels).coef_[0] / unit
    return LinearClassifier(coefficients, float(lda.intercept_[0]))
