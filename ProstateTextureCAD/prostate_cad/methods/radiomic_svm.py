"""Gholizadeh et al. 2020: voxel radiomics and an SVM in the peripheral zone.

T2:      N4 → median filter → standardise            ┐
high-b:  register → anisotropic diffusion → N4       ├ 57 features each ┐
ADC:     register → rescale                          ┘                  ├ CFS → min-max → RBF SVM
DTI:     motion → tensors → smooth → register → 20 features             ┘
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, override

import numpy as np

from ..common.errors import InputError
from ..features.diffusion import tensor
from ..features.texture.feature_sets import (
    RADIOMIC_NAMES,
    compute_radiomic_maps,
    format_texture_label,
)
from ..learning.checks import check_condition
from ..learning.scaled_classifier import ScaledClassifier, fit_scaled_classifier
from ..learning.scaling import fit_min_max_scaler
from ..learning.selection import select_by_cfs
from ..learning.storage import storable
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
    GreyLevels,
    PixelMm,
    Range,
    SampleCount,
    Window,
    training_setting,
)
from ..preprocessing.alignment import RegistrationMode
from ..preprocessing.bias_field import correct_bias_field, estimate_bias_field
from ..preprocessing.denoising import apply_anisotropic_diffusion, apply_median_filter
from ..preprocessing.grid import build_working_grid, get_region_mask, restrict_to_coverage
from ..preprocessing.normalisation import (
    compute_between_patient_variation,
    compute_tissue_level,
    normalise_by_median,
)
from ..study import Study
from ..volume import Array, Grid, Mask, Volume
from .shared import AdcScale, compute_adc_factor, compute_slice_levels, smooth_scores

_IMAGES_BY_INPUT = {"t2": ("t2",), "diffusion": ("high_b", "adc"), "adc": ("adc",), "dti": ("dti",)}
_IMAGE_LABELS = {"t2": "relative T2 signal", "high_b": "relative high-b signal", "adc": "ADC"}
_TISSUE_LEVEL_PREFIX = "t2_level_"  # in `Features.extras`: each tissue's unstandardised T2 level
_MaxIntensity = Annotated[float, Range(ge=1e-3, le=1e6)]  # grey levels span 0 to this


@storable
@dataclass(frozen=True, eq=False)
class RadiomicFit:
    """The fitted SVM, and each tissue's between-patient coefficient of variation in T2."""

    stored_name = "RadiomicFit"

    pipeline: ScaledClassifier
    variation_percent: Mapping[str, float]

    def __post_init__(self) -> None:
        check_condition(isinstance(self.pipeline, ScaledClassifier), "pipeline is not a classifier")
        unknown_names = sorted({*self.names} - {*_list_feature_names(_IMAGES_BY_INPUT)})
        check_condition(not unknown_names, f"unknown features {unknown_names}")

    @property
    def names(self) -> tuple[str, ...]:
        return self.pipeline.names


@dataclass(frozen=True, kw_only=True)
class RadiomicSvm(Method[RadiomicFit]):
    """The `radiomic-svm` method. docs/methods/radiomic-svm.md describes its settings."""

    name = "radiomic-svm"
    title = "Voxel radiomics and an SVM in the peripheral zone"
    source = MethodSource(
        "Gholizadeh 2020",
        aucs={"t2": 0.72, "t2-dwi": 0.83, "t2-dti": 0.86, "t2-dwi-dti": 0.93},
        test="mann-whitney",
        designs_tried=32,
    )
    region = "pz"
    variants: ClassVar = {
        "t2": ("t2",),
        "t2-adc": ("t2", "adc"),
        "t2-dwi": ("t2", "diffusion"),
        "t2-dti": ("t2", "dti"),
        "t2-dwi-dti": ("t2", "diffusion", "dti"),
    }
    legacy_settings: ClassVar = {"adc_scale": "scanner"}

    variant: str = "t2-dwi"
    pixel_mm: PixelMm = 0.8
    train_in: Literal["gland", "pz"] = "pz"
    standardise_in: Literal["pz_slice", "pz", "gland", "reference"] = "pz_slice"
    adc_scale: AdcScale = "gland"
    n4_levels: Literal[0, 1, 2, 3, 4] = 3
    b_value: BValue = 1400.0
    conductance: Annotated[float, Range(ge=1e-3, le=100)] = 0.2
    registration: RegistrationMode = "affine"
    window: Window = 9
    levels: GreyLevels = 32
    t2_top: _MaxIntensity = 2.0
    high_b_top: _MaxIntensity = 3.0
    adc_top: _MaxIntensity = 3000.0
    samples: SampleCount = training_setting(3000)
    evaluations: Annotated[int, Range(ge=1, le=1000)] = training_setting(30)
    tuning_folds: Annotated[int, Range(ge=2, le=100)] = training_setting(10)
    smoothing_mm: Annotated[float, Range(ge=0, le=10)] = training_setting(1.0)  # the paper has none

    @property
    def required_inputs(self) -> tuple[str, ...]:
        return super().required_inputs + ("reference",) * (self.standardise_in == "reference")

    @override
    def preprocess(self, study: Study) -> PreprocessedImages:
        return preprocess_images(
            study,
            build_working_grid(study, self.pixel_mm),
            self.required_inputs,
            self.b_value,
            self.registration,
        )

    @override
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        names_by_image = _group_by_image(names or _list_feature_names(self.variants[self.variant]))
        assessed, mask = _compute_masks(images, "pz" if names else self.train_in, names_by_image)
        maps: dict[str, Array] = {}
        tissue_levels: dict[str, float] = {}
        for key, image_features in names_by_image.items():
            if key == "dti":
                maps |= {f"dti_{name}": images.dti.maps[name][mask] for name in image_features}
                continue
            if key == "t2":
                image, tissue_levels = _preprocess_t2(images, self, measure_all_tissues=not names)
            elif key == "adc":
                image = images.diffusion.adc * compute_adc_factor(images, self.adc_scale)
            else:
                image = _preprocess_high_b(images, self)
            value_range = (0, getattr(self, f"{key}_top"))
            image_maps = compute_radiomic_maps(
                image, mask, image_features, self.window, self.levels, value_range
            )
            maps |= {f"{key}_{name}": values for name, values in image_maps.items()}
        extras = {
            _TISSUE_LEVEL_PREFIX + tissue: np.array(level)
            for tissue, level in tissue_levels.items()
        }
        return Features(images.grid, mask, *stack_columns(maps), assessed, extras)

    @override
    def fit(
        self, examples: Sequence[TrainingExample], warm_start: RadiomicFit | None = None
    ) -> RadiomicFit:
        from ..learning.tuning import tune_svm

        samples = _sample_selected_features(examples, self)
        if warm_start:
            return RadiomicFit(_fit_svm(samples, warm_start.pipeline.parameters), {})
        scaled = fit_min_max_scaler(samples.values).transform(samples.values)
        parameters = tune_svm(
            scaled, samples.labels, samples.patients, self.evaluations, self.tuning_folds
        )
        pipeline = _fit_svm(samples, {**parameters, "balanced": True, "anchored": True})
        return RadiomicFit(pipeline, _compute_tissue_variation(examples))

    @override
    def score(self, fit: RadiomicFit, features: Features) -> Array:
        scores = fit.pipeline.score(features.get_columns(fit.names))
        return smooth_scores(features, scores, self.smoothing_mm)

    @override
    def explain(self, fit: RadiomicFit, features: Features) -> Explanation:
        contributions = partial(fit.pipeline.compute_contributions, features.get_columns(fit.names))
        return Explanation(contributions, features.get_column, format_feature_label)

    @override
    def summarise_fit(self, fit: RadiomicFit) -> Mapping[str, Any]:
        return {
            "c": fit.pipeline.parameters["c"],
            "gamma": fit.pipeline.parameters["gamma"],
            "t2_variation_percent": dict(fit.variation_percent),
        }


METHOD = RadiomicSvm


def format_feature_label(feature: str) -> str:
    """Return the label of `feature` for a report."""
    ((image, (name,)),) = _group_by_image([feature]).items()
    if image == "dti":
        return tensor.FEATURE_LABELS[name]
    return format_texture_label(name, _IMAGE_LABELS[image])


def _compute_masks(
    images: PreprocessedImages, sampled_zone: Literal["gland", "pz"], image_names: Collection[str]
) -> tuple[Volume, Mask]:
    """Return the assessed PZ and the voxels to extract, within the images' field of view."""
    study, grid = images.study, images.grid
    assessed = get_region_mask(study, "pz")
    mask = assessed.resample_array(grid) | get_region_mask(study, sampled_zone).resample_array(grid)
    for image in {*image_names} - {"t2"}:
        covered = images.dti.covered if image == "dti" else images.diffusion.covered
        assessed = restrict_to_coverage(study, assessed, covered, grid)
        mask &= covered
    if not assessed.resample_array(grid).any():
        raise InputError(f"{study.get_display_name('pz')} is too small to assess.")
    return assessed, mask


def _preprocess_t2(
    images: PreprocessedImages, method: RadiomicSvm, measure_all_tissues: bool
) -> tuple[Array, dict[str, float]]:
    """Return the standardised T2, and the level of each tissue that it could be divided by."""
    study, grid = images.study, images.grid
    bias_field = estimate_bias_field(study.image, method.n4_levels)

    def correct_and_denoise(grid: Grid) -> Array:
        t2, gain = (image.resample_array(grid, extend=True) for image in (study.image, bias_field))
        return apply_median_filter(t2 / gain)

    t2, selected = correct_and_denoise(grid), method.standardise_in.removesuffix("_slice")
    masks = {
        tissue: get_region_mask(study, tissue).resample_array(grid)
        for tissue in ("pz", "gland")
        if tissue == selected or (measure_all_tissues and getattr(study, tissue))
    }
    levels: dict[str, float] = {key: compute_tissue_level(t2[mask]) for key, mask in masks.items()}
    if study.reference and (measure_all_tissues or selected == "reference"):
        # The reference tissue lies outside the working grid.
        reference = study.reference.crop_to_foreground(margin_mm=1)
        levels["reference"] = compute_tissue_level(
            correct_and_denoise(reference.grid)[reference.array]
        )
    if not levels[selected] > 0:
        raise InputError(f"{study.get_display_name('t2')} has no signal in the {selected} segment.")
    if method.standardise_in == "pz_slice":
        return t2 / compute_slice_levels(t2, masks["pz"], method.pixel_mm), levels
    return t2 / np.float32(levels[selected]), levels


def _preprocess_high_b(images: PreprocessedImages, method: RadiomicSvm) -> Array:
    study, grid, diffusion = images.study, images.grid, images.diffusion
    # Reference tissues are fat or muscle, which have no signal at high b.
    region = get_region_mask(study, "gland" if method.standardise_in == "gland" else "pz")
    tissue = region.resample_array(grid) & diffusion.covered
    high_b = apply_anisotropic_diffusion(
        normalise_by_median(diffusion.weighted, tissue), method.conductance
    )
    return normalise_by_median(correct_bias_field(Volume(high_b, grid), method.n4_levels), tissue)


def _sample_selected_features(
    examples: Sequence[TrainingExample], method: RadiomicSvm
) -> VoxelSamples:
    """Sample training voxels and keep the features that CFS selects, which is scale-invariant."""
    samples = sample_voxels(examples, method.samples)
    columns = select_by_cfs(samples.values, samples.labels)
    names = tuple(samples.names[column] for column in columns)
    return VoxelSamples(names, samples.values[:, columns], samples.labels, samples.patients)


def _fit_svm(samples: VoxelSamples, parameters: Mapping[str, Any]) -> ScaledClassifier:
    return fit_scaled_classifier(
        samples.names, samples.values, samples.labels, "svm", fit_min_max_scaler, **parameters
    )


def _compute_tissue_variation(examples: Sequence[TrainingExample]) -> dict[str, float]:
    """Compare the candidate reference tissues as the paper does, on one study per patient."""
    levels: dict[str, list[float]] = {}
    for example in {example.patient: example for example in examples}.values():
        for key, level in example.features.extras.items():
            levels.setdefault(key.removeprefix(_TISSUE_LEVEL_PREFIX), []).append(float(level))
    return compute_between_patient_variation(levels)


def _list_feature_names(inputs: Collection[str]) -> list[str]:
    return [
        f"{image}_{name}"
        for input_name in inputs
        for image in _IMAGES_BY_INPUT[input_name]
        for name in (tensor.NAMES if image == "dti" else RADIOMIC_NAMES)
    ]


def _group_by_image(features: Sequence[str]) -> dict[str, list[str]]:
    """Group feature names by image: ["adc_mean"] gives {"adc": ["mean"]}."""
    groups = {
        image: [name[len(image) + 1 :] for name in features if name.startswith(f"{image}_")]
        for images in _IMAGES_BY_INPUT.values()
        for image in images
    }
    return {image: names for image, names in groups.items() if names}
