"""An ensemble of small multilayer perceptrons: trained by scikit-learn, stored as one network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..volume import Array, Mask
from .checks import check_condition, check_numbers, to_feature_matrix
from .storage import storable

_MAX_Z_SCORE = 4.0  # inputs are clipped here, so that the network never extrapolates far
_HIDDEN_UNIT_COUNT = 20
_EPOCH_COUNT = 5
_INPUT_NOISE = 0.3  # in standard deviations of each feature
_L2_PENALTY = 0.6


@storable
@dataclass(frozen=True, eq=False)
class Perceptron:
    """Log-odds from standardised features, through one hidden layer of rectified linear units."""

    stored_name: ClassVar[str] = "Perceptron"

    names: tuple[str, ...]
    mean: Array
    scale: Array
    hidden_weights: Array  # (feature, unit)
    hidden_biases: Array
    output_weights: Array
    output_bias: float

    def __post_init__(self) -> None:
        check_numbers("hidden_biases", self.hidden_biases, None)
        feature_count, unit_count = len(self.names), len(self.hidden_biases)
        check_numbers("mean", self.mean, feature_count)
        check_numbers("scale", self.scale, feature_count)
        check_numbers("hidden_weights", self.hidden_weights, feature_count, unit_count)
        check_numbers("output_weights", self.output_weights, unit_count)
        check_numbers("output_bias", self.output_bias)
        check_condition((self.scale > 0).all(), "scale must be positive")

    def score(self, values: Array) -> Array:
        """Compute the log-odds of each row of `values`, whose columns are `names`."""
        values = to_feature_matrix(values, len(self.names), np.float32)
        hidden = _standardise(values, self.mean, self.scale) @ self.hidden_weights
        return np.maximum(hidden + self.hidden_biases, 0) @ self.output_weights + self.output_bias


def fit_perceptron(
    names: Sequence[str], values: Array, labels: Mask, member_count: int = 6
) -> Perceptron:
    """Train networks from different seeds and average their log-odds, deterministically.

    Each is small, sees noisy inputs and stops early: the rows come from few tumours, and larger
    networks memorise them.

    Parameters
    ----------
    names : sequence of str
        The name of each column.
    values : ndarray
        About 100,000 rows of features, since the number of epochs is fixed.
    labels : ndarray of bool
        Whether each row is cancer.
    member_count : int
        The number of networks in the ensemble.

    Returns
    -------
    Perceptron
        The members' hidden layers side by side.
    """
    from sklearn.neural_network import MLPClassifier

    values = values.astype(np.float32)
    mean, scale = values.mean(axis=0), np.maximum(values.std(axis=0), np.float32(1e-4))
    standardised = _standardise(values, mean, scale)
    members = [
        MLPClassifier(
            (_HIDDEN_UNIT_COUNT,),
            alpha=_L2_PENALTY,
            batch_size=512,
            learning_rate_init=0.004,
            shuffle=False,
            random_state=seed,
        )
        for seed in range(member_count)
    ]
    rng = np.random.default_rng(0)
    for _ in range(_EPOCH_COUNT):
        noisy = standardised + _INPUT_NOISE * rng.standard_normal(values.shape, np.float32)
        for member in members:
            order = rng.permutation(len(labels))
            member.partial_fit(noisy[order], labels[order], classes=[False, True])
    return Perceptron(
        tuple(names),
        mean,
        scale,
        np.hstack([member.coefs_[0] for member in members]),
        np.hstack([member.intercepts_[0] for member in members]),
        np.hstack([member.coefs_[1][:, 0] for member in members]) / member_count,
        float(np.mean([member.intercepts_[1] for member in members])),
    )


def _standardise(values: Array, mean: Array, scale: Array) -> Array:
    return np.clip((values - mean) / scale, -_MAX_Z_SCORE, _MAX_Z_SCORE)
