"""Khalvati et al. 2015: texture feature models of T2 and diffusion, in the whole gland.

T2, ADC, computed high-b, CDI and each b-value's image → 96 features per image →
mRMR on each image → mRMR on the union of a model's images → SVM
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self, override

import numpy as np

from ..common.errors import InputError
from ..features.diffusion.cdi import compute_correlated_diffusion, compute_log_ratio
from ..features.texture.feature_sets import TFM_NAMES, compute_tfm_maps, format_texture_label
from ..learning.scaled_classifier import ScaledClassifier, fit_scaled_classifier
from ..learning.scaling import fit_standard_scaler
from ..learning.tuning import select_by_mrmr
from ..lesions.candidates import Candidates, find_candidates
from ..pipeline.contract import (
    Explanation,
    Features,
    Method,
    MethodSource,
    TrainingExample,
    stack_columns,
)
from ..pipeline.images import PreprocessedImages, preprocess_images
from ..pipeline.sampling import VoxelSamples, sample_voxels
from ..pipeline.settings import (
    BValue,
    DistanceMm,
    GreyLevels,
    PixelMm,
    Range,
    SampleCount,
    SvmPenalty,
    Window,
    training_setting,
)
from ..preprocessing.b_values import describe_missing_b_values, select_b_values, validate_b_values
from ..preprocessing.grid import build_working_grid, get_region_mask
from ..study import Study
from ..volume import Array, Mask, Volume
from .shared import AdcScale, compute_adc_factor, smooth_scores

_IMAGES_BY_MODEL = {
    "tfm1": ("t2", "adc"),
    "tfm2": ("t2", "adc", "chb"),
    "tfm3": ("t2", "cdi"),
    "tfm4": ("t2", "adc", "cdi"),
    "tfm5": ("t2", "adc", "chb", "cdi"),
}  # tfm6 has every image
_IMAGE_LABELS = {
    "t2": "T2 signal",
    "adc": "ADC",
    "chb": "computed high-b signal",
    "cdi": "correlated diffusion",
}
# Quantisation ranges: ADC in 10⁻⁶ mm²/s, and the others as log ratios to the gland median.
_ADC_RANGE, _LOG_RANGE = (0.0, 3200.0), (-2.0, 2.0)
# The paper tries every count; these ten keep the search to ten SVM validations.
_FEATURE_COUNTS = (2, 4, 8, 16, 32, 64, 96, 192, 384, 768)
_COMPUTED_B_VALUES = (800.0, 1400.0)  # for the `adc` variant; close to common protocols
_MAX_B_VALUE_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class TextureFeatureModels(Method[ScaledClassifier]):
    """The `tfm` method. docs/methods/tfm.md describes its settings."""

    name = "tfm"
    title = "Texture feature models of T2, ADC and correlated diffusion"
    source = MethodSource("Khalvati 2015", aucs={"multi-b": 0.90}, designs_tried=70)
    variants: ClassVar = {"adc": ("t2", "diffusion"), "multi-b": ("t2", "multi_b")}
    legacy_settings: ClassVar = {
        "adc_scale": "scanner",
        "context": "image",
        "smoothing_mm": 0.0,
        "peak_fraction": 0.4,
    }

    variant: str = "adc"
    pixel_mm: PixelMm = 1.6
    margin_mm: DistanceMm = 24.0  # the radius of the widest Gabor filter
    computed_b: BValue = 2000.0
    b_values: tuple[int | float, ...] = ()  # if empty, those of the first training study
    cdi_mm: Annotated[float, Range(ge=1, le=30)] = 7.0
    adc_scale: AdcScale = "gland"
    context: Literal["gland", "image"] = "gland"  # the voxels that windows and filters include
    window: Window = 3
    levels: GreyLevels = 32
    images: str = training_setting("tfm6")
    criterion: Literal["auc", "sensitivity", "specificity"] = training_setting("auc")
    # An RBF score saturates, so it cannot rank lesions.
    kernel: Literal["linear", "rbf"] = training_setting("linear")
    c: SvmPenalty = training_setting(0.1)
    samples: SampleCount = training_setting(3000)
    smoothing_mm: Annotated[float, Range(ge=0, le=10)] = training_setting(2.0)
    peak_fraction: Annotated[float, Range(ge=0.01, le=0.9)] = training_setting(0.15)

    @override
    def adapt_to_protocol(self, study: Study) -> Self:
        series = study.dwi if self.variant == "multi-b" else None
        default_b_values = (
            select_b_values(series, _MAX_B_VALUE_COUNT) if series else _COMPUTED_B_VALUES
        )
        b_values = validate_b_values(self.b_values or default_b_values, 1, _MAX_B_VALUE_COUNT)
        method = replace(self, b_values=tuple(b_values))
        _resolve_image_names(method)  # validates `images` before any feature is computed
        return method

    @override
    def preprocess(self, study: Study) -> PreprocessedImages:
        if self.variant == "multi-b":
            study = replace(study, adc=None, high_b=None)  # every image comes from the series
        return preprocess_images(
            study, build_working_grid(study, self.pixel_mm, self.margin_mm), self.required_inputs
        )

    @override
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        study, method = images.study, self.adapt_to_protocol(images.study)
        assessed = images.restrict_to_coverage(get_region_mask(study))
        mask = assessed.resample_array(images.grid)
        maps: dict[str, Array] = {}
        for key, image in _compute_images(images, mask, method).items():
            requested = [name for name in TFM_NAMES if names is None or f"{key}_{name}" in names]
            if self.context == "gland":
                image = np.where(mask, image, np.median(image[mask]))
            value_range = _ADC_RANGE if key == "adc" else _LOG_RANGE
            image_maps = compute_tfm_maps(
                image, mask, requested, self.window, self.levels, value_range
            )
            maps |= {f"{key}_{name}": values for name, values in image_maps.items()}
        series = study.dwi if self.variant == "multi-b" else None
        notes = describe_missing_b_values(series, method.b_values) if series else ()
        return Features(images.grid, mask, *stack_columns(maps), assessed, notes=notes)

    @override
    def fit(
        self, examples: Sequence[TrainingExample], warm_start: ScaledClassifier | None = None
    ) -> ScaledClassifier:
        samples = sample_voxels(examples, self.samples)
        if warm_start:
            return _fit_svm(samples, warm_start.names, self)
        selected = [
            name
            for image in _resolve_image_names(self)
            for name in _select_features(samples, [f"{image}_{name}" for name in TFM_NAMES], self)
        ]
        if len(_resolve_image_names(self)) > 1:
            selected = _select_features(samples, selected, self)
        return _fit_svm(samples, selected, self)

    @override
    def score(self, fit: ScaledClassifier, features: Features) -> Array:
        scores = fit.score(features.get_columns(fit.names))
        return smooth_scores(features, scores, self.smoothing_mm)

    @override
    def find_candidates(
        self, probability: Volume, threshold: float, ranking_scores: Array
    ) -> Candidates:
        return find_candidates(probability, threshold, ranking_scores, self.peak_fraction)

    @override
    def explain(self, fit: ScaledClassifier, features: Features) -> Explanation:
        def get_values(name: str) -> Array:
            values = features.get_column(name)
            return np.exp(values) if _is_ratio(name) else values

        contributions = partial(fit.compute_contributions, features.get_columns(fit.names))
        return Explanation(contributions, get_values, format_feature_label)

    @override
    def summarise_fit(self, fit: ScaledClassifier) -> Mapping[str, Any]:
        return {"features_per_image": dict(Counter(name.partition("_")[0] for name in fit.names))}


METHOD = TextureFeatureModels


def format_feature_label(feature: str) -> str:
    """Return the label of `feature` for a report."""
    image, _, texture = feature.partition("_")
    image_label = _IMAGE_LABELS.get(image, f"b = {image[1:]} signal")
    if _is_ratio(feature):
        return f"{image_label}, times the gland's median"
    return format_texture_label(texture, image_label)


def _is_ratio(feature: str) -> bool:
    image, _, texture = feature.partition("_")
    return texture == "mean" and image != "adc"


def _compute_images(
    images: PreprocessedImages, gland: Mask, method: TextureFeatureModels
) -> dict[str, Array]:
    """Compute the paper's images. All but the ADC are log ratios to the gland median."""
    b_values, computed_b = method.b_values, method.computed_b
    grid, diffusion = images.grid, images.diffusion
    adc_factor = compute_adc_factor(images, method.adc_scale)
    # Extrapolating with a rescaled ADC equals extrapolating by a rescaled step in b.
    step_factor = float(adc_factor) if method.variant == "adc" else 1.0
    weighted = {
        b: diffusion.compute_weighted_image(
            diffusion.b_value + step_factor * (b - diffusion.b_value)
        )
        for b in (*b_values, computed_b)
    }
    b_images = {f"b{b}": compute_log_ratio(weighted[b], gland) for b in b_values}
    return {
        "t2": compute_log_ratio(images.t2, gland),
        "adc": diffusion.adc * adc_factor,
        "chb": compute_log_ratio(weighted[computed_b], gland),
        "cdi": compute_correlated_diffusion(
            list(b_images.values()), diffusion.covered, grid.spacing_mm, method.cdi_mm
        ),
        **b_images,
    }


def _select_features(
    samples: VoxelSamples, names: Sequence[str], method: TextureFeatureModels
) -> list[str]:
    columns = select_by_mrmr(
        _select_columns(samples, names),
        samples.labels,
        samples.patients,
        _FEATURE_COUNTS,
        **{name: getattr(method, name) for name in ("criterion", "kernel", "c")},
    )
    return [names[column] for column in columns]


def _fit_svm(
    samples: VoxelSamples, names: Sequence[str], method: TextureFeatureModels
) -> ScaledClassifier:
    parameters = {"kernel": method.kernel, "c": method.c, "balanced": True, "anchored": True}
    return fit_scaled_classifier(
        names,
        _select_columns(samples, names),
        samples.labels,
        "svm",
        fit_standard_scaler,
        **parameters,
    )


def _select_columns(samples: VoxelSamples, names: Sequence[str]) -> Array:
    return samples.values[:, [samples.names.index(name) for name in names]]


def _resolve_image_names(method: TextureFeatureModels) -> tuple[str, ...]:
    """Parse `images`: one of the paper's models, or image names joined by `+`."""
    all_images = (*_IMAGE_LABELS, *(f"b{b}" for b in method.b_values))
    models, requested = {**_IMAGES_BY_MODEL, "tfm6": all_images}, method.images.lower()
    images = models.get(requested) or tuple(dict.fromkeys(requested.split("+")))
    if not set(images) <= set(all_images):
        raise InputError(f"images is {requested}, not one of {', '.join([*models, *all_images])}.")
    return images
