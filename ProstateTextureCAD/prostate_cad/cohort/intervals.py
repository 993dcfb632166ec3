"""95% confidence intervals. None has zero width."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..volume import Array

TAIL_PROBABILITY = 0.025
Z_SCORE = float(special.ndtri(1 - TAIL_PROBABILITY))
_MIN_WIDTH = 1e-9  # a narrower bootstrap interval is rounding error

Interval = list[float]


def compute_percentile_interval(estimates: Array) -> Interval | None:
    """Return the percentile bootstrap interval.

    Parameters
    ----------
    estimates : ndarray
        The point estimate, followed by the bootstrap replicates. NaN means undefined.

    Returns
    -------
    list of float or None
        None if the estimate is undefined, or the interval would have zero width.
    """
    replicates = estimates[1:][np.isfinite(estimates[1:])]
    if np.isnan(estimates[0]) or not replicates.size:
        return None
    low, high = np.quantile(replicates, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
    return [low, high] if high - low > _MIN_WIDTH else None


def estimate_proportion(
    outcomes: ArrayLike, patients: Sequence[str], repeat_count: int = 1
) -> tuple[float | None, Interval | None]:
    """Estimate a proportion, with its exact (Clopper-Pearson) interval.

    Where a patient has several observations, the sample size is divided by the design effect
    (Korn and Graubard, 1998).

    Parameters
    ----------
    outcomes : array_like of bool
        One per study or lesion and repeat.
    patients : sequence of str
        The patient of each outcome.
    repeat_count : int
        The number of cross-validation repeats in `outcomes`. Repeats add no sample size.

    Returns
    -------
    tuple
        The proportion and its interval; both None without outcomes.

    Examples
    --------
    >>> _, (low, high) = estimate_proportion([True] * 8, list("abcdefgh"))
    >>> round(low, 2), high
    (0.63, 1.0)
    """
    if not len(patients):
        return None, None
    indices = np.unique(patients, return_inverse=True)[1]
    trials = np.bincount(indices) / repeat_count
    successes = np.bincount(indices, np.asarray(outcomes, float)) / repeat_count
    proportion = float(np.asarray(outcomes, float).mean())
    if 0 < proportion < 1:
        residual_sum = np.sum((successes - proportion * trials) ** 2)
        design_effect = residual_sum / (trials.sum() * proportion * (1 - proportion))
    else:  # no variance to estimate it from: assume that a patient's outcomes always agree
        design_effect = np.sum(trials**2) / trials.sum()
    size = trials.sum() / max(design_effect, 1)
    positive, negative = proportion * size, (1 - proportion) * size
    low = special.betaincinv(positive, negative + 1, TAIL_PROBABILITY) if positive else 0
    high = special.betaincinv(positive + 1, negative, 1 - TAIL_PROBABILITY) if negative else 1
    return proportion, [float(low), float(high)]


def compute_auc_score_interval(auc: float, positive_count: int, negative_count: int) -> Interval:
    """Return the score interval of an AUC (Newcombe, 2006, method 5).

    Unlike a bootstrap interval, it has non-zero width at an AUC of 0 or 1.

    Parameters
    ----------
    auc : float
    positive_count, negative_count : int
        The number of patients in each class.
    """
    from scipy.optimize import brentq

    mean_count = (positive_count + negative_count) / 2

    def compute_excess(value: float) -> float:
        shape = (1 - value) / (2 - value) + value / (1 + value)
        variance = value * (1 - value) * (1 + (mean_count - 1) * shape)
        return abs(auc - value) - Z_SCORE * np.sqrt(variance / (positive_count * negative_count))

    low = brentq(compute_excess, 0, auc - 1e-12) if auc > 1e-9 else 0
    high = brentq(compute_excess, auc + 1e-12, 1) if auc < 1 - 1e-9 else 1
    return [float(low), float(high)]


def compute_constant_interval(
    value: float, patient_count: int, bounds: tuple[float, float] = (0, 1)
) -> Interval:
    """Return the interval of a bounded metric that has the same value in every patient.

    The exact upper limit for 0 of n patients gives the fraction of the population that may differ.
    That fraction is placed at either bound.

    Parameters
    ----------
    value : float
    patient_count : int
    bounds : tuple of float
        The metric's minimum and maximum.
    """
    fraction = 1 - TAIL_PROBABILITY ** (1 / patient_count)
    return [value + fraction * (bound - value) for bound in bounds]


def compute_rate_interval(rate: float, patient_count: int) -> Interval:
    """Return the exact Poisson (Garwood) interval of `rate` events per patient."""
    count = rate * patient_count
    low = special.gammaincinv(count, TAIL_PROBABILITY) if count else 0
    high = special.gammaincinv(count + 1, 1 - TAIL_PROBABILITY)
    return [float(low / patient_count), float(high / patient_count)]
