"""A classifier together with the choice and scaling of its features, as most methods fit it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..volume import Array, Mask
from . import attribution
from .checks import check_condition
from .classifiers import Classifier, fit_classifier
from .scaling import FeatureScaler, fit_min_max_scaler
from .storage import storable


@storable
@dataclass(frozen=True, eq=False)
class ScaledClassifier:
    """A classifier with its features' names and scaling. It takes unscaled columns, in order."""

    stored_name = "Pipeline"

    names: tuple[str, ...]
    scaling: FeatureScaler
    classifier: Classifier
    parameters: Mapping[str, Any]  # the classifier's, as given or tuned

    def __post_init__(self) -> None:
        check_condition(
            isinstance(self.names, tuple)
            and all(isinstance(name, str) for name in self.names)
            and isinstance(self.scaling, FeatureScaler)
            and isinstance(self.classifier, Classifier)
            and isinstance(self.parameters, Mapping)
            and len(self.names) == self.scaling.width == self.classifier.width,
            "names, scaling and classifier must be valid, with the same number of features",
        )

    def score(self, values: Array) -> Array:
        """Return the score of each row of `values`, approximately in log-odds."""
        return self.classifier.score(self.scaling.transform(values))

    def compute_contributions(self, values: Array, rows: Mask) -> dict[str, float]:
        """Return each feature's contribution to the score of `rows` over that of the other rows."""
        contributions = attribution.compute_contributions(self.score, values, rows)
        return dict(zip(self.names, contributions.tolist(), strict=True))


def fit_scaled_classifier(
    names: Sequence[str],
    values: Array,
    labels: Mask,
    kind: str,
    scale: Callable[[Array], FeatureScaler] = fit_min_max_scaler,
    **parameters: Any,
) -> ScaledClassifier:
    """Fit a feature scaler, then a classifier on the scaled features.

    Parameters
    ----------
    names : sequence of str
        The names of the columns.
    values : ndarray, shape (row, feature)
    labels : ndarray of bool, shape (row,)
    kind, **parameters
        As for `fit_classifier`.
    scale : callable
        Fits the scaler.

    Returns
    -------
    ScaledClassifier
    """
    scaling = scale(values)
    classifier = fit_classifier(kind, scaling.transform(values), labels, **parameters)
    return ScaledClassifier(tuple(names), scaling, classifier, parameters)
