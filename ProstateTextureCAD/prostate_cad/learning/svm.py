"""Support vector machines: fitted by libsvm, scored by one matrix product."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..volume import Array, Mask
from .checks import check_condition, check_numbers, to_feature_matrix
from .logistic import LinearClassifier
from .storage import storable

KERNELS = ("rbf", "linear", "quadratic")

_BLOCK_BYTES = 2**19  # a block of kernel values stays in the processor's cache
MIN_EXPONENT = -60  # negligible in any score, and avoids slow denormal numbers
_SINGLE_PRECISION_ERROR = 1e-4  # of the scores' spread
_ITERATIONS_PER_ROW = 200
_MIN_CLASS_SEPARATION = 1e-12  # between the classes' scores; less is rounding


@storable
@dataclass(frozen=True, eq=False)
class Svm:
    """Σ weight · K(x, support) + intercept, in the precision of `support`.

    K is exp(−γ‖x − s‖²) for "rbf", and (γ x·s + 1)² for "quadratic".
    """

    stored_name = "Svm"

    support: Array
    weights: Array
    intercept: float
    gamma: float
    kernel: str = "rbf"

    def __post_init__(self) -> None:
        check_numbers("support", self.support, None, None)
        check_numbers("weights", self.weights, len(self.support))
        check_numbers("intercept", self.intercept)
        check_numbers("gamma", self.gamma)
        check_condition(
            self.support.size and self.gamma > 0,
            "support must not be empty, and gamma must be positive",
        )
        check_condition(self.kernel in ("rbf", "quadratic"), f"unknown kernel {self.kernel!r}")

    @property
    def width(self) -> int:
        return self.support.shape[1]

    def score(self, values: Array) -> Array:
        """Return the score of each row of `values`, approximately in log-odds."""
        precision = self.support.dtype.type
        matrix = to_feature_matrix(values, self.width, precision)
        centre, right = self._factors
        weights = self.weights.astype(precision)
        step = max(64, _BLOCK_BYTES // weights.nbytes)
        left = np.ones((step, len(right)), precision)
        block = np.empty((step, len(weights)), precision)
        scores = np.empty(len(matrix))
        for start in range(0, len(matrix), step):
            count = min(step, len(matrix) - start)
            rows = np.subtract(matrix[start : start + count], centre, out=left[:count, :-2])
            left[:count, -2] = np.einsum("ij,ij->i", rows, rows)
            kernel = np.matmul(left[:count], right, out=block[:count])
            if self.kernel == "rbf":
                np.exp(np.maximum(kernel, MIN_EXPONENT, out=kernel), out=kernel)
            else:
                np.square(kernel, out=kernel)
            scores[start : start + count] = kernel @ weights
        return scores + self.intercept

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        """A centre, and the matrix that takes (x − centre, its norm², 1) to K's argument."""
        ones = np.ones(len(self.support))
        if self.kernel == "rbf":
            centre = self.support.mean(axis=0)
            support = (self.support - centre).astype(float)
            right = self.gamma * np.vstack([2 * support.T, -ones, -(support**2).sum(axis=1)])
        else:
            centre = np.zeros_like(self.support[0])
            right = np.vstack([self.gamma * self.support.T, 0 * ones, ones])
        return centre, np.ascontiguousarray(right, self.support.dtype)


def fit_svm(
    values: Array,
    labels: Mask,
    c: float = 1.0,
    gamma: float | None = None,
    kernel: str = "rbf",
    balanced: bool = False,
    anchored: bool = False,
) -> Svm | LinearClassifier:
    """Fit a support vector machine.

    Parameters
    ----------
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    c : float
        The penalty C.
    gamma : float, optional
        By default the reciprocal of the total variance.
    kernel : {"rbf", "linear", "quadratic"}
        The linear kernel is γ x·s, so that one C suits any number of features.
    balanced : bool
        Weight the two classes equally.
    anchored : bool
        Rescale the scores with `normalise_margin`.

    Returns
    -------
    Svm or LinearClassifier
        The latter for the linear kernel.
    """
    check_condition(kernel in KERNELS, f"the kernel {kernel!r} is not one of {KERNELS}")
    values = np.asarray(values, float)
    gamma = compute_default_gamma(values) if gamma is None else float(gamma)
    rows, weights, intercept = solve_svm(
        values,
        labels,
        C=c * gamma if kernel == "linear" else c,
        gamma=gamma,
        kernel="poly" if kernel == "quadratic" else kernel,
        degree=2,
        coef0=1.0,
        class_weight="balanced" if balanced else None,
        max_iter=max(_ITERATIONS_PER_ROW * len(values), 100_000),
    )
    if kernel == "linear":
        if anchored:
            weights, intercept = normalise_margin(
                weights, values @ (weights @ values[rows]), labels
            )
        return LinearClassifier(weights @ values[rows], intercept)
    if anchored:
        sums = Svm(values[rows], weights, 0.0, gamma, kernel).score(values)
        weights, intercept = normalise_margin(weights, sums, labels)
    # Single precision is twice as fast, but extreme C and γ cancel all of its digits.
    double = Svm(values[rows], weights, intercept, gamma, kernel)
    single = replace(double, support=double.support.astype(np.float32))
    probe = values[:: max(1, len(values) // 256)]
    exact = double.score(probe)
    error = np.abs(single.score(probe) - exact).max()
    return single if error < _SINGLE_PRECISION_ERROR * exact.std() else double


def normalise_margin(weights: Array, sums: Array, labels: Mask) -> tuple[Array, float]:
    """Rescale an SVM so that the classes' mean training scores are −1 and +1.

    With a small C or γ the scores hardly vary, and libsvm's intercept jumps between −1 and +1 from
    one sample to the next. A calibration fitted on refits would then not hold for the final fit.

    Parameters
    ----------
    weights : ndarray, shape (support,)
    sums : ndarray, shape (row,)
        The training scores without an intercept.
    labels : ndarray of bool, shape (row,)

    Returns
    -------
    weights : ndarray
    intercept : float
    """
    high, low = sums[labels].mean(), sums[~labels].mean()
    scale = 2 / (high - low) if high - low > _MIN_CLASS_SEPARATION else 1.0
    return scale * weights, float(-scale * (high + low) / 2)


def compute_default_gamma(values: Array) -> float:
    """Return the reciprocal of the total variance of a (row, feature) matrix."""
    return 1 / (float(values.var(axis=0).sum()) or 1.0)


def solve_svm(values: Array, labels: Mask, **options: Any) -> tuple[Array, Array, float]:
    """Run `SVC(**options)`, and return the support's row indices, weights and the intercept."""
    import warnings

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVC

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # iterations are capped on purpose
        classifier = SVC(**options).fit(values, labels)
    return classifier.support_, classifier.dual_coef_[0], float(classifier.intercept_[0])
