"""Feature scaling fitted on the training rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..volume import Array
from .checks import check_condition, check_numbers, to_feature_matrix
from .storage import storable


@storable
@dataclass(frozen=True, eq=False)
class FeatureScaler:
    """(value − offset) / scale, after clipping to the training range.

    Far from its training rows, an RBF SVM's score decays to the intercept. Without clipping, it
    would miss a tumour that is brighter than any in training.
    """

    stored_name = "Scaling"
    stored_field_names: ClassVar = {
        "offset": "origin",
        "scale": "unit",
        "minimum": "lowest",
        "maximum": "highest",
    }

    offset: Array
    scale: Array
    minimum: Array
    maximum: Array

    def __post_init__(self) -> None:
        check_numbers("offset", self.offset, None)
        check_numbers("scale", self.scale, self.width)
        check_numbers("minimum", self.minimum, self.width)
        check_numbers("maximum", self.maximum, self.width)
        check_condition((self.scale > 0).all(), "scale must be positive")

    @property
    def width(self) -> int:
        return len(self.offset)

    def transform(self, values: Array) -> Array:
        """Return a clipped and scaled copy of a (row, feature) matrix."""
        matrix = np.clip(to_feature_matrix(values, self.width), self.minimum, self.maximum)
        matrix -= self.offset
        matrix /= self.scale
        return matrix


def fit_min_max_scaler(values: Array) -> FeatureScaler:
    """Fit the scaler that maps each column of `values` to the range 0 to 1."""
    values = np.asarray(values, float)
    return _create_scaler(values, values.min(axis=0), np.ptp(values, axis=0))


def fit_standard_scaler(values: Array) -> FeatureScaler:
    """Fit the scaler that gives each column of `values` zero mean and unit variance."""
    values = np.asarray(values, float)
    return _create_scaler(values, values.mean(axis=0), values.std(axis=0))


def fit_clipping_scaler(values: Array) -> FeatureScaler:
    """Fit a scaler that only clips to the range of `values`, for features with a common unit."""
    return _create_scaler(
        np.asarray(values, float), np.zeros(values.shape[1]), np.ones(values.shape[1])
    )


def _create_scaler(values: Array, offset: Array, spread: Array) -> FeatureScaler:
    minimum, maximum = values.min(axis=0), values.max(axis=0)
    return FeatureScaler(offset, np.where(maximum > minimum, spread, 1.0), minimum, maximum)
