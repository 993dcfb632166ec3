"""The project's own method: a learned score of the T2 and ADC, combined with high-b brightness.

T2 and ADC, each on its own gland's scale → multi-scale features → an ensemble of small networks →
smoothing → terms for a large restricted region and for high-b brightness → lesions at its peaks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..features.local import apply_masked_gaussian
from ..learning.checks import check_condition, check_numbers
from ..learning.perceptron import Perceptron, fit_perceptron
from ..learning.storage import storable
from ..lesions.candidates import Candidates, find_candidates
from ..pipeline.contract import AdaptiveMethod, Explanation, Features, MethodSource, TrainingExample
from ..pipeline.images import PreprocessedImages, preprocess_images
from ..pipeline.model import Model
from ..pipeline.settings import (
    BValue,
    DistanceMm,
    NonNegative,
    PixelMm,
    Range,
    get_feature_settings,
    training_setting,
)
from ..preprocessing.alignment import RegistrationMode
from ..preprocessing.grid import build_working_grid
from ..study import Study
from ..volume import Array, Mask, Volume
from .fusion_features import (
    BRIGHTNESS,
    EXTENT,
    MEASURED_ADC,
    NETWORK_GROUPS,
    OUTSIDE,
    extract_fusion_features,
)
from .fusion_legacy import CORE_FEATURES, LegacyFusionFit, extract_legacy_features
from .registry import load_bundled_models

# Scores are in units of the networks' log-odds.
_SMOOTHING_MM = 2.0
_BRIGHTNESS_WEIGHT = 6.5  # per unit of log brightness
_OUTSIDE_WEIGHT = 0.9  # per mm; the networks weigh position themselves, but brightness does not
_EDGE_WEIGHT = 6.0  # of the local ADC, which sharpens a lesion's edge and does not rank it
_EDGE_FEATURE = "adc_mean_1mm"
# Few training tumours are large, and local contrast vanishes inside one. So a restricted region of
# these volumes raises the networks' score to these values. Benign stroma grows with the gland, so
# the volumes are for a gland of `_USUAL_GLAND_ML`, and scale with the square root of its volume.
_LARGE_EXTENT_ML = (3.0, 7.0, 10.0, 20.0)
_LARGE_EXTENT_SCORE = (-4.0, 0.5, 5.5, 7.5)
_USUAL_GLAND_ML = 40.0
_BRIGHT_EXTENT_FACTOR = 1.25  # a region that high-b confirms counts as larger

_ROWS_PER_STUDY, _ROW_COUNT_RANGE = 700, (20_000, 120_000)
_CANCER_ROW_FRACTION = 0.08
_UNCERTAIN_RIM_MM = 3.7  # around a lesion; readers and sequences disagree this much
_PARENT_CANCER_COUNT = 60  # about as many as the bundled networks were trained on

# The feature that stands for each part of an explanation, and its label.
_REASONS = {
    "adc": (MEASURED_ADC, "Low ADC, 10⁻⁶ mm²/s"),
    "t2": ("t2_mean_1mm", "T2 signal and texture; signal in standard deviations of the gland"),
    "position": ("position_pz_fraction", "Position; fraction in the peripheral zone"),
    "dti": ("dti_fa", "Diffusion tensor; fractional anisotropy"),
    BRIGHTNESS: (BRIGHTNESS, "High-b signal, times the normal gland"),
    EXTENT: (EXTENT, "Volume of restricted diffusion, ml"),
}


@storable
@dataclass(frozen=True, eq=False)
class FusionFit:
    """Networks whose log-odds are averaged: the bundled one, a site's own, or both."""

    stored_name: ClassVar[str] = "FusionEnsemble"

    networks: tuple[Perceptron, ...]
    weights: tuple[float, ...]
    parent_weight: float = 0.0

    def __post_init__(self) -> None:
        check_condition(
            0 < len(self.networks) == len(self.weights)
            and all(isinstance(network, Perceptron) for network in self.networks),
            "networks must hold one perceptron for each weight",
        )
        check_numbers("weights", np.array([*self.weights, self.parent_weight], float), None)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for network in self.networks for name in network.names))

    def score(self, features: Features) -> Array:
        """Compute the voxel map's scores: the ranking scores, sharpened by the local ADC."""
        ranking_scores = np.sum([*self._compute_terms(features).values()], axis=0)
        return ranking_scores - _EDGE_WEIGHT * features.get_column(_EDGE_FEATURE)

    def compute_ranking_scores(self, features: Features, scores: Array) -> Array:
        """Remove the sharpening from `scores`."""
        return scores + _EDGE_WEIGHT * features.get_column(_EDGE_FEATURE)

    def explain(self, features: Features) -> Explanation:
        """Attribute the ranking score at a lesion's peak to each image and term."""
        terms = self._compute_terms(features)
        total = np.sum([*terms.values()], axis=0)
        groups = np.array([name.partition("_")[0] for name in features.names])

        def compute_contributions(rows: Mask) -> Mapping[str, float]:
            """Credit a group of inputs with the fall in score when it takes typical values."""
            peak = np.where(rows, total, -np.inf).argmax()
            names = [group for group in NETWORK_GROUPS if group in groups]
            is_replaced = groups == np.array(["", *names])[:, None]
            typical = np.median(features.values[::10], axis=0)
            values = np.where(is_replaced, typical, features.values[peak])
            original, *replaced = self._score_networks(replace(features, values=values))
            contributions = dict(zip(names, original - np.array(replaced), strict=True))
            return contributions | {name: terms[name][peak] for name in terms if name in _REASONS}

        def get_values(name: str) -> Array:
            column = features.get_column(_REASONS[name][0])
            return np.exp(column) if name == BRIGHTNESS else column

        return Explanation(compute_contributions, get_values, lambda name: _REASONS[name][1])

    def _score_networks(self, features: Features) -> Array:
        scores = [network.score(features.get_columns(network.names)) for network in self.networks]
        return np.average(scores, axis=0, weights=self.weights)

    def _compute_terms(self, features: Features) -> dict[str, Array]:
        """Compute the terms whose sum is each row's ranking score."""
        image = features.scatter_to_image(self._score_networks(features))
        sigma = _SMOOTHING_MM / features.grid.spacing_mm
        learned = apply_masked_gaussian(image, features.mask, sigma)[features.mask]
        gland_ml = np.count_nonzero(features.get_column(OUTSIDE) == 0) * features.grid.voxel_ml
        extent_ml = features.get_column(EXTENT) * np.sqrt(_USUAL_GLAND_ML / max(gland_ml, 10))
        if BRIGHTNESS in features.names:
            extent_ml = extent_ml * _BRIGHT_EXTENT_FACTOR
        min_score = np.interp(extent_ml, _LARGE_EXTENT_ML, _LARGE_EXTENT_SCORE, left=-np.inf)
        terms = {"networks": learned, EXTENT: np.maximum(min_score - learned, 0)}
        if BRIGHTNESS in features.names:
            terms[BRIGHTNESS] = _BRIGHTNESS_WEIGHT * features.get_column(BRIGHTNESS)
            terms[OUTSIDE] = -_OUTSIDE_WEIGHT * features.get_column(OUTSIDE)
        return terms


type AnyFusionFit = FusionFit | LegacyFusionFit


@dataclass(frozen=True, kw_only=True)
class Fusion(AdaptiveMethod[AnyFusionFit]):
    """The default method. docs/methods/fusion.md describes each setting."""

    name = "fusion"
    title = "Learned from the T2 and ADC, with high-b brightness and PSA density where given"
    source = MethodSource("this project", folds=5, designs_tried=180)
    variants: ClassVar = {
        "t2-adc": ("t2", "adc"),
        "t2-dwi": ("t2", "diffusion"),
        "t2-dwi-dti": ("t2", "diffusion", "dti"),
    }
    legacy_settings: ClassVar = {"registration": "translation", "peak_fraction": 0.4}

    variant: str = "t2-dwi"
    pixel_mm: PixelMm = 1.5
    b_value: BValue = 1400.0
    smoothing_mm: DistanceMm = 2.0
    least_adc: NonNegative = 400.0
    margin_mm: DistanceMm = 4.0
    registration: RegistrationMode = "fine-translation"
    peak_fraction: Annotated[float, Range(gt=0, lt=1)] = 0.26
    adapt: bool = training_setting(True)
    grow_from: Annotated[int, Range(ge=0)] = training_setting(20)  # patients with cancer
    prevalence: Annotated[float, Range(gt=0, lt=1)] = training_setting(0.27)  # as in PI-CAI

    def preprocess(self, study: Study) -> PreprocessedImages:
        grid = build_working_grid(study, self.pixel_mm)
        return preprocess_images(study, grid, self.required_inputs, self.b_value, self.registration)

    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        if names and CORE_FEATURES[0] in names:
            return extract_legacy_features(self, images, names)
        return extract_fusion_features(self, images)

    def fit(
        self, examples: Sequence[TrainingExample], warm_start: AnyFusionFit | None = None
    ) -> FusionFit:
        parent = self.load_parent()
        if parent is None:
            return FusionFit((_train_network(examples),), (1.0,))
        cancer_count = len({example.patient for example in examples if example.cancer})
        is_large = warm_start.parent_weight < 1 if warm_start else cancer_count >= self.grow_from
        if not (is_large and cancer_count):
            return replace(parent.fit, parent_weight=1.0)
        weight = _PARENT_CANCER_COUNT / (_PARENT_CANCER_COUNT + cancer_count)
        networks = (*parent.fit.networks, _train_network(examples))
        return FusionFit(networks, (weight, 1 - weight), weight)

    def score(self, fit: AnyFusionFit, features: Features) -> Array:
        return fit.score(features)

    def compute_ranking_scores(self, fit: AnyFusionFit, features: Features, scores: Array) -> Array:
        return fit.compute_ranking_scores(features, scores)

    def find_candidates(
        self, probability: Volume, threshold: float, ranking_scores: Array
    ) -> Candidates:
        return find_candidates(probability, threshold, ranking_scores, self.peak_fraction)

    def explain(self, fit: AnyFusionFit, features: Features) -> Explanation:
        return fit.explain(features)

    def summarise_fit(self, fit: AnyFusionFit) -> Mapping[str, Any]:
        return {"share_of_bundled_model": fit.parent_weight}

    def get_prevalence(self) -> float:
        return self.prevalence

    def load_parent(self) -> Model | None:
        defaults = get_feature_settings(Fusion(variant=self.variant))
        if not self.adapt or get_feature_settings(self) != defaults:
            return None
        return load_bundled_models(Fusion).get(self.variant.removesuffix("-dti"))

    def get_parent_weight(self, fit: AnyFusionFit) -> float:
        return fit.parent_weight

    def remove_parent(self) -> Self:
        return replace(self, adapt=False)


METHOD = Fusion


def _train_network(examples: Sequence[TrainingExample]) -> Perceptron:
    """Train on equal numbers of rows from each patient, favouring benign voxels with a low ADC."""
    study_counts = Counter(example.patient for example in examples)
    cancer_count = len({example.patient for example in examples if example.cancer})
    row_count = np.clip(_ROWS_PER_STUDY * len(examples), *_ROW_COUNT_RANGE)
    cancer_row_count = row_count * _CANCER_ROW_FRACTION / max(cancer_count, 1)
    rng, values, labels = np.random.default_rng(0), [], []
    for example in examples:
        features, lesion = example.features, example.lesion
        names = [name for name in features.names if name.partition("_")[0] in NETWORK_GROUPS]
        benign_weights = np.exp(-np.clip(features.get_column("adc_z_score"), -2, 1), dtype=float)
        if lesion.any():
            distance_mm = ndimage.distance_transform_edt(~lesion, features.grid.spacing_mm)
            benign_weights *= distance_mm[features.mask] > _UNCERTAIN_RIM_MM
        table = features.get_columns(names)
        for label, weights, count in (
            (True, lesion[features.mask], cancer_row_count),
            (False, benign_weights, row_count / len(study_counts)),
        ):
            if weights.any():
                count = round(count / study_counts[example.patient]) or 1
                values.append(table[rng.choice(len(table), count, p=weights / weights.sum())])
                labels += [label] * count
    if not any(labels):
        raise InputError("No segmented cancer lies in the region that this method trains on.")
    return fit_perceptron(names, np.concatenate(values), np.array(labels))
