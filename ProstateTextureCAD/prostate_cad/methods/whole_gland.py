"""Ayyad et al. 2022: one score per patient, from the whole gland and one lesion's shape.

ADC distributions + T2 texture + the lesion's spherical harmonics + PSA →
selection or weighting → a classifier tuned by grid search
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self, override

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..features import regional
from ..features.diffusion.adc_distribution import compute_adc_cdf, compute_adc_cdfs
from ..features.local import apply_masked_gaussian
from ..features.shape import harmonics
from ..learning.checks import check_condition, check_numbers
from ..learning.scaled_classifier import ScaledClassifier, fit_scaled_classifier
from ..learning.scaling import FeatureScaler, fit_standard_scaler
from ..learning.selection import select_stepwise
from ..learning.storage import storable
from ..learning.tuning import search_grid
from ..lesions.candidates import find_candidates
from ..pipeline.contract import Explanation, Features, Method, MethodSource, TrainingExample
from ..pipeline.images import PreprocessedImages, preprocess_images
from ..pipeline.settings import GreyLevels, PixelMm, Range, training_setting
from ..preprocessing.b_values import describe_missing_b_values, select_b_values, validate_b_values
from ..preprocessing.bias_field import estimate_bias_field
from ..preprocessing.grid import build_working_grid, get_region_mask
from ..preprocessing.normalisation import normalise_by_median
from ..study import Study
from ..volume import Array, Mask, Volume
from .baseline import find_top_candidate
from .shared import AdcScale, compute_adc_factor

# A feature's name starts with its family. The last two families are not in the paper.
_FAMILY_LABELS = {
    "adc": "ADC",
    "t2": "T2 texture",
    "harmonics": "a region's shape",
    "psa": "PSA",
    "density": "PSA density",
    "focal": "focal ADC",
}
_FEATURE_SETS = {
    "fs1": ("adc",),
    "fs2": ("t2",),
    "fs3": ("harmonics",),
    "fs4": ("psa",),
    **dict.fromkeys(("fs5", "fs6", "fs7"), ("adc", "t2", "harmonics", "psa")),
    "weighted": ("adc", "t2", "harmonics", "density", "focal"),
}
_FeatureSet = Literal["auto", "weighted", "fs1", "fs2", "fs3", "fs4", "fs5", "fs6", "fs7"]
_SIGNIFICANCE_LEVELS = {"fs6": 0.05, "fs7": 0.1}
_PARAMETER_GRIDS: Mapping[str, Mapping[str, Sequence[Any]]] = {  # the first value wins a tie
    "svm": {"kernel": ("linear", "quadratic", "rbf"), "c": (1.0, 0.1, 10.0), "anchored": (True,)},
    "forest": {"trees": (30,), "leaf": (1, 3)},
    "tree": {"splits": (1, 4, 10)},
    "lda": {"shrinkage": (1.0, 0.5, 0.0)},
}
# Accuracy on about 100 patients is too noisy to tune on, so `weighted` has one regularised SVM.
_WEIGHTED_SVM = {"kernel": ("linear",), "c": (0.3,), "anchored": (True,), "balanced": (True,)}
_PATIENTS_PER_FEATURE = 5  # without a limit, stepwise selection fits any labels exactly
_MAX_B_VALUE_COUNT = 12
_T2_RANGE = (0.0, 4.0)  # of the grey levels, in gland medians
_RUN_DIRECTIONS = ((0, 0, 1), (1, 0, 0))  # along rows and through slices
_MIN_COVERAGE = 0.5
_MIN_PSA_DENSITY = 1e-3  # ng/ml²; keeps the logarithm finite
_MIN_TISSUE_ADC = 400.0  # lower values are fat or noise
_FOCAL_SIGMA_MM = 2.0
_CAPSULE_MARGIN_MM = 2.0  # excluded from the focal ADC, for partial volume with fat
_CANDIDATE_ADC_TOLERANCE = 0.11  # above the focal minimum, in gland medians


@storable
@dataclass(frozen=True, eq=False)
class WholeGlandFit:
    """The patient classifier, and the reference patient that its explanations compare with."""

    stored_name = "PatientFit"

    pipeline: ScaledClassifier
    benign: Array  # each feature's median in the patients without cancer
    feature_set: str

    def __post_init__(self) -> None:
        check_condition(isinstance(self.pipeline, ScaledClassifier), "pipeline is not a classifier")
        check_numbers("benign", self.benign, len(self.names))

    @property
    def names(self) -> tuple[str, ...]:
        return self.pipeline.names


@dataclass(frozen=True, kw_only=True)
class WholeGland(Method[WholeGlandFit]):
    """The `whole-gland` method. docs/methods/whole-gland.md describes its settings."""

    name = "whole-gland"
    title = "One score per patient from ADC, T2 texture, lesion shape and PSA"
    # The paper's "AUC" of 0.88 is the mean of sensitivity and specificity, so `aucs` is empty.
    source = MethodSource("Ayyad 2022", designs_tried=60)
    output_level = "patient"
    variants: ClassVar = {
        "t2-adc-psa": ("t2", "adc", "psa"),
        "t2-dwi-psa": ("t2", "multi_b", "psa"),
    }

    variant: str = "t2-dwi-psa"
    pixel_mm: PixelMm = 0.8
    b_values: tuple[int | float, ...] = ()  # if empty, those of the first training study
    adc_scale: AdcScale = "gland"  # for `t2-adc-psa`
    adc_steps: Annotated[int, Range(ge=2, le=400)] = 100
    levels: GreyLevels = 256
    lesion: Literal["candidate", "drawn"] = "candidate"
    feature_set: _FeatureSet = training_setting("auto")
    classifier: Literal["svm", "forest", "tree", "lda"] = training_setting("svm")

    @property
    def required_inputs(self) -> tuple[str, ...]:
        return super().required_inputs + ("lesion",) * (self.lesion == "drawn")

    @property
    def _uses_series(self) -> bool:
        return "multi_b" in self.required_inputs

    @override
    def adapt_to_protocol(self, study: Study) -> Self:
        if not self._uses_series:
            return self
        assert study.dwi is not None
        b_values = self.b_values or select_b_values(study.dwi, _MAX_B_VALUE_COUNT)
        return replace(self, b_values=tuple(validate_b_values(b_values, 2, _MAX_B_VALUE_COUNT)))

    @override
    def preprocess(self, study: Study) -> PreprocessedImages:
        if not study.gland:
            raise InputError("whole-gland needs a segmentation of the gland, not the PZ alone.")
        if self._uses_series:
            study = replace(study, adc=None, high_b=None)
        grid = build_working_grid(study, self.pixel_mm)
        return preprocess_images(study, grid, self.required_inputs)

    @override
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        study, grid, diffusion = images.study, images.grid, images.diffusion
        assert study.gland and study.psa is not None
        gland = study.gland.resample_array(grid)
        families = _FAMILY_LABELS if names is None else {_get_family(name) for name in names}
        if (coverage := diffusion.valid[gland].mean()) < _MIN_COVERAGE:
            raise InputError(
                f"The diffusion images have signal in only {coverage:.0%} of the gland, which is "
                f"too little: whole-gland needs {_MIN_COVERAGE:.0%}."
            )
        valid_gland = gland & diffusion.valid
        notes: tuple[str, ...] = ()
        if self._uses_series:
            assert study.dwi is not None
            b_values = self.adapt_to_protocol(study).b_values
            weighted_images = images.compute_weighted_images(b_values)
            row = compute_adc_cdfs(weighted_images, valid_gland, self.adc_steps)
            notes = describe_missing_b_values(study.dwi, b_values)
            adc = diffusion.adc
        else:
            adc = diffusion.adc * compute_adc_factor(images, self.adc_scale)
            row = compute_adc_cdf(adc[valid_gland], "adc_map", self.adc_steps)
        if "t2" in families:
            t2 = images.t2 / estimate_bias_field(study.image).resample_array(grid, extend=True)
            row |= _compute_texture_features(normalise_by_median(t2, gland), gland, self.levels)
        focal_ratio, candidate = _find_focal_adc(Volume(adc, grid), gland, diffusion.valid)
        if self.lesion == "drawn":
            row |= _compute_shape_features(_get_drawn_lesion(study))
        elif "harmonics" in families:
            lesion = find_top_candidate(study) if self._uses_series else candidate
            row |= _compute_shape_features(lesion)
        if study.is_gland_truncated and "density" in families:
            notes += ("The T2 does not cover the gland, so the score overestimates PSA density.",)
        row |= {
            "psa": study.psa,
            "density_log": np.log(max(study.psa / study.gland.volume_ml, _MIN_PSA_DENSITY)),
            "focal_adc": focal_ratio,
        }
        values = np.array([list(row.values())], np.float32)
        return Features(grid, gland, tuple(row), values, get_region_mask(study), notes=notes)

    @override
    def fit(
        self, examples: Sequence[TrainingExample], warm_start: WholeGlandFit | None = None
    ) -> WholeGlandFit:
        if warm_start:
            # Selection is repeated, since the warm start's selection saw the held-out patients.
            grid = {name: (value,) for name, value in warm_start.pipeline.parameters.items()}
            return _fit_classifier(examples, self, warm_start.feature_set, grid)
        feature_set = "weighted" if self.feature_set == "auto" else self.feature_set
        if (feature_set, self.classifier) == ("weighted", "svm"):
            return _fit_classifier(examples, self, feature_set, _WEIGHTED_SVM)
        return _fit_classifier(examples, self, feature_set, _PARAMETER_GRIDS[self.classifier])

    @override
    def score(self, fit: WholeGlandFit, features: Features) -> Array:
        return fit.pipeline.score(features.get_columns(fit.names))

    @override
    def explain(self, fit: WholeGlandFit, features: Features) -> Explanation:
        """Sum each family's contributions relative to the median patient without cancer."""
        rows = np.vstack([fit.benign, features.get_columns(fit.names)])
        contributions = fit.pipeline.compute_contributions(rows, np.array([False, True]))
        totals = {}
        for family in _FAMILY_LABELS:
            if names := [name for name in contributions if _get_family(name) == family]:
                strongest = max(names, key=contributions.__getitem__)
                totals[f"family_{strongest}"] = sum(contributions[name] for name in names)

        def get_values(name: str) -> Array:
            values = features.get_column(name.removeprefix("family_"))
            return np.exp(values) if name.endswith("density_log") else values

        return Explanation(lambda _: totals, get_values, format_feature_label)

    @override
    def summarise_fit(self, fit: WholeGlandFit) -> Mapping[str, Any]:
        return {"feature_set": fit.feature_set, **fit.pipeline.parameters}


METHOD = WholeGland


def format_feature_label(feature: str) -> str:
    """Return the label of `feature` for a report; `family_NAME` is a family led by NAME."""
    match feature.split("_"):
        case ["family", "adc" | "t2" | "harmonics" as family, *_]:
            strongest = format_feature_label(feature.removeprefix("family_"))
            return f"{_FAMILY_LABELS[family]} as a whole, led by {strongest}"
        case ["family", *_]:
            return format_feature_label(feature.removeprefix("family_"))
        case ["adc", source, "under", adc]:
            suffix = "" if source == "map" else f", at b = {source[1:]}"
            return f"the fraction of the gland with an ADC under {adc}{suffix}"
        case ["harmonics", degree]:
            return f"the region's distance in mm from its first {degree} spherical harmonics"
        case ["t2", "glcm" | "runs" as matrix, *parts]:
            texture = "neighbouring voxels" if matrix == "glcm" else "runs of equal signal"
            return f"the {' '.join(parts)} of {texture} in the gland's T2"
        case ["t2", *parts]:
            return f"the {' '.join(parts)} of the gland's T2 over its median"
        case ["density", "log"]:
            return "PSA density in ng/ml²"
        case ["focal", "adc"]:
            return "the lowest focal ADC over the gland's median"
    return "PSA in ng/ml"


def _get_family(name: str) -> str:
    return name.partition("_")[0]


def _compute_texture_features(t2: Array, gland: Mask, levels: int) -> dict[str, float]:
    functions: dict[str, Callable[..., dict[str, float]]] = {
        "t2": regional.statistics_features,
        "t2_glcm": regional.glcm_features,
        "t2_runs": partial(regional.run_length_features, directions=_RUN_DIRECTIONS),
    }
    return {
        f"{prefix}_{name}": value
        for prefix, function in functions.items()
        for name, value in function(t2, gland, levels, _T2_RANGE).items()
    }


def _find_focal_adc(adc: Volume, gland: Mask, valid: Mask) -> tuple[float, Volume | None]:
    """Return the minimum smoothed ADC over its gland median, and the region around it."""
    spacing_mm = adc.grid.spacing_mm
    tissue = gland & valid & (adc.array > _MIN_TISSUE_ADC)
    smoothed = apply_masked_gaussian(adc.array, tissue, _FOCAL_SIGMA_MM / spacing_mm)
    ratio = smoothed / np.median(smoothed[gland])
    depth_mm = ndimage.distance_transform_edt(gland, spacing_mm)
    interior = depth_mm > min(_CAPSULE_MARGIN_MM, depth_mm.max() / 2)
    # The exponential turns a difference in ADC into a fraction of the peak.
    contrast = Volume(np.where(interior, np.exp(1 - ratio), 0), adc.grid)
    candidates = find_candidates(contrast, 1.0, peak_fraction=np.exp(-_CANDIDATE_ADC_TOLERANCE))
    candidate = Volume(candidates.labels == 1, adc.grid) if candidates.peaks.size else None
    return float(ratio[interior].min()), candidate


def _get_drawn_lesion(study: Study) -> Volume:
    if study.lesion is None or not study.lesion.array.any():
        raise InputError(
            f"{study.get_display_name('lesion')} is empty. With lesion=drawn every patient needs a "
            "lesion mask, benign or not; otherwise its presence would leak the label."
        )
    return study.lesion


def _compute_shape_features(lesion: Volume | None) -> dict[str, float]:
    if lesion is None:
        return dict.fromkeys(harmonics.NAMES, 0.0)
    return harmonics.compute_reconstruction_errors(lesion.array, lesion.grid.spacing_mm)


def _fit_family_scaler(names: Sequence[str], values: Array) -> FeatureScaler:
    """Standardise the columns so that each family has a total variance of 1.

    Otherwise the 243 image features would outweigh the one of PSA density.
    """
    sizes = Counter(map(_get_family, names))
    divisors = np.sqrt([sizes[_get_family(name)] for name in names])
    scaler = fit_standard_scaler(values)
    return replace(scaler, scale=scaler.scale * divisors)


def _fit_classifier(
    examples: Sequence[TrainingExample],
    method: WholeGland,
    feature_set: str,
    parameter_grid: Mapping[str, Sequence[Any]],
) -> WholeGlandFit:
    labels = np.array([example.cancer for example in examples])
    patients = np.array([example.patient for example in examples])
    if labels.all() or not labels.any():
        raise InputError(
            "whole-gland needs two or more patients with cancer and two or more without"
            + (", each with a drawn lesion." if method.lesion == "drawn" else ".")
        )
    all_names = examples[0].features.names
    names = [name for name in all_names if _get_family(name) in _FEATURE_SETS[feature_set]]
    columns = [all_names.index(name) for name in names]
    values = np.array([example.features.values[0, columns] for example in examples], float)
    if significance_level := _SIGNIFICANCE_LEVELS.get(feature_set):
        max_count = max(len(set(patients)) // _PATIENTS_PER_FEATURE, 1)
        selected = select_stepwise(values, labels, significance_level, max_count)
        selected = selected or [names.index("psa")]  # if no feature is significant
        names, values = [names[column] for column in selected], values[:, selected]
    is_weighted = feature_set == "weighted"
    fit_scaler = partial(_fit_family_scaler, names) if is_weighted else fit_standard_scaler
    scaled = fit_scaler(values).transform(values)
    parameters = search_grid(method.classifier, scaled, labels, patients, parameter_grid)
    pipeline = fit_scaled_classifier(
        names, values, labels, method.classifier, fit_scaler, **parameters
    )
    return WholeGlandFit(pipeline, np.median(values[~labels], axis=0), feature_set)
