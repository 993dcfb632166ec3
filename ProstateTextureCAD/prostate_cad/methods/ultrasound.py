"""Han et al. 2008: texture, then location and shape, in B-mode ultrasound.

histogram equalisation → dark region → brightness and autocorrelation at two resolutions →
SVM on pixels → regions → location and deviation from an ellipse → SVM that keeps or drops each
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, override

import numpy as np

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..features.shape import ellipse
from ..features.texture.autocorrelation import (
    compute_autocorrelation_maps,
    compute_half_resolution_maps,
)
from ..learning.attribution import compute_contributions
from ..learning.checks import check_condition
from ..learning.folds import assign_patient_folds
from ..learning.scaled_classifier import ScaledClassifier, fit_scaled_classifier
from ..learning.scaling import fit_standard_scaler
from ..learning.storage import storable
from ..lesions.regions import FrameRegions
from ..pipeline.contract import (
    Explanation,
    Features,
    Method,
    MethodSource,
    TrainingExample,
    stack_columns,
)
from ..pipeline.images import PreprocessedImages, preprocess_images
from ..pipeline.sampling import sample_voxels
from ..pipeline.settings import (
    NonNegative,
    PixelMm,
    Range,
    SampleCount,
    SvmPenalty,
    Window,
    training_setting,
)
from ..preprocessing.frames import preprocess_frames
from ..study import Study
from ..volume import Array, Mask, Volume

_FOLD_COUNT = 3  # of the first stages whose regions train the second
_MAX_PIXEL_RATIO = 2.0  # times the working pixel
_BLOCK_ROWS = 2048  # scored at a time, so that a long volume is never copied whole
_FAMILY_LABELS = {  # by the first word of a feature's name
    "brightness": "echo brightness, as a rank in the image from 0 to 1",
    "autocorrelation": "fine echo texture (mean autocorrelation)",
    "coarse": "coarse echo texture (mean autocorrelation at half resolution)",
}


@storable
@dataclass(frozen=True, eq=False)
class UltrasoundFit:
    """The pixel classifier and the optional region classifier."""

    stored_name = "TwoStages"

    pixels: ScaledClassifier
    regions: ScaledClassifier | None  # None where the first stage runs alone

    def __post_init__(self) -> None:
        check_condition(isinstance(self.pixels, ScaledClassifier), "pixels is not a classifier")
        check_condition(
            self.regions is None or self.regions.names == ellipse.NAMES,
            f"the features of regions must be {ellipse.NAMES}",
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.pixels.names


@dataclass(frozen=True, kw_only=True)
class Ultrasound(Method[UltrasoundFit]):
    """The `ultrasound` method. docs/methods/ultrasound.md describes its settings."""

    name = "ultrasound"
    title = "Autocorrelation texture, location and shape in B-mode ultrasound"
    source = MethodSource("Han 2008", folds=5)
    region = "image"
    variants: ClassVar = {"b-mode": ("ultrasound",)}

    variant: str = "b-mode"
    pixel_mm: PixelMm = 0.2
    stride: Literal[1, 2, 3, 4] = 3
    dark_share: Annotated[float, Range(ge=0.1, le=1)] = 0.8
    window: Window = 25
    lags: Annotated[int, Range(ge=1, le=15)] = 7
    coarse_window: Window = 15
    coarse_lags: Annotated[int, Range(ge=1, le=15)] = 5
    location: Literal["image", "gland"] = "image"
    stages: Literal[1, 2] = training_setting(2)
    least_area_mm2: NonNegative = training_setting(1.6)
    largest_hole_mm2: NonNegative = training_setting(300.0)
    c: SvmPenalty = training_setting(1.0)
    samples: SampleCount = training_setting(1500)

    @override
    def preprocess(self, study: Study) -> PreprocessedImages:
        return preprocess_images(study, study.image.grid, self.required_inputs)

    @override
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        study = images.study
        if self.location == "gland" and not study.gland:
            raise InputError("With location=gland, this model needs a gland segmentation.")
        frames = preprocess_frames(study, self.pixel_mm, self.stride)
        if study.gland:
            mask = frames.field_of_view & study.gland.resample_array(frames.grid)
        else:
            mask = frames.field_of_view & (frames.brightness <= self.dark_share)
        if not mask.any():
            raise InputError(
                f"{study.get_display_name('ultrasound')} has no echoes in the region to search."
            )
        image, pixels = frames.equalised, frames.expand_to_pixels(mask)
        columns = stack_columns(
            {
                "brightness": frames.brightness[mask],
                **compute_autocorrelation_maps(image, pixels, self.window, self.lags),
                **compute_half_resolution_maps(image, pixels, self.coarse_window, self.coarse_lags),
            }
        )
        assessed = Volume(mask, frames.grid).resample_array(study.image.grid, extend=True)
        if study.gland:
            assessed &= study.gland.array
        return Features(
            frames.grid,
            mask,
            *columns,
            Volume(assessed, study.image.grid),
            extras={"frame": mask if self.location == "gland" else frames.field_of_view},
            flags=_check_resolution(study, self),
        )

    @override
    def fit(
        self, examples: Sequence[TrainingExample], warm_start: UltrasoundFit | None = None
    ) -> UltrasoundFit:
        pixels = _fit_pixel_classifier(examples, self)
        region_tables = (
            list(_extract_out_of_fold_regions(examples, self)) if self.stages == 2 else []
        )
        labels = np.array([label for _, region_labels in region_tables for label in region_labels])
        if labels.all() or not labels.any():  # only one class
            return UltrasoundFit(pixels, None)
        values = np.concatenate([values for values, _ in region_tables])
        regions = fit_scaled_classifier(
            ellipse.NAMES, values, labels, "svm", fit_standard_scaler, balanced=True
        )
        return UltrasoundFit(pixels, regions)

    @override
    def score(self, fit: UltrasoundFit, features: Features) -> Array:
        scores = _score_pixels(fit.pixels, features)
        if fit.regions is None:
            return scores
        regions = _extract_regions(scores, features, self)
        return regions.apply_region_scores(scores, features.mask, fit.regions.score(regions.values))

    @override
    def explain(self, fit: UltrasoundFit, features: Features) -> Explanation:
        """Attribute the score to feature families, since a single lag is not interpretable."""
        table, family_indices = features.values, _get_family_indices(fit)
        means = table @ (
            np.eye(len(_FAMILY_LABELS))[family_indices] / np.bincount(family_indices)
        ).astype(np.float32)
        row_indices = np.broadcast_to(np.arange(len(table))[:, None], means.shape)

        def score(sources: Array) -> Array:
            """Score rows whose feature families are taken from the rows in `sources`."""
            return fit.pixels.score(
                table[sources[:, family_indices], np.arange(family_indices.size)]
            )

        def compute_family_contributions(rows: Mask) -> Mapping[str, float]:
            return dict(
                zip(
                    _FAMILY_LABELS,
                    compute_contributions(score, row_indices, rows).tolist(),
                    strict=True,
                )
            )

        values = dict(zip(_FAMILY_LABELS, means.T, strict=True))
        return Explanation(
            compute_family_contributions, values.__getitem__, _FAMILY_LABELS.__getitem__
        )

    @override
    def summarise_fit(self, fit: UltrasoundFit) -> Mapping[str, Any]:
        return {"stages": 1 if fit.regions is None else 2}


METHOD = Ultrasound


def _fit_pixel_classifier(
    examples: Sequence[TrainingExample], method: Ultrasound
) -> ScaledClassifier:
    samples = sample_voxels(examples, method.samples)
    return fit_scaled_classifier(
        samples.names,
        samples.values,
        samples.labels,
        "svm",
        fit_standard_scaler,
        c=method.c,
        balanced=True,
    )


def _score_pixels(classifier: ScaledClassifier, features: Features) -> Array:
    if classifier.names != features.names:
        raise InputError(
            "The model's feature names do not match its lags and coarse_lags settings."
        )
    blocks = np.split(features.values, range(_BLOCK_ROWS, len(features.values), _BLOCK_ROWS))
    return np.concatenate([classifier.score(block) for block in blocks])


def _get_family_indices(fit: UltrasoundFit) -> Array:
    return np.array([list(_FAMILY_LABELS).index(name.partition("_")[0]) for name in fit.names])


def _extract_regions(scores: Array, features: Features, method: Ultrasound) -> FrameRegions:
    foreground = features.mask.copy()
    foreground[features.mask] = scores > 0
    point_mm2 = (method.pixel_mm * method.stride) ** 2
    min_area, max_hole_area = method.least_area_mm2 / point_mm2, method.largest_hole_mm2 / point_mm2
    return FrameRegions.from_mask(foreground, features.extras["frame"], min_area, max_hole_area)


def _extract_out_of_fold_regions(
    examples: Sequence[TrainingExample], method: Ultrasound
) -> Iterator[tuple[Array, Mask]]:
    """Yield the features and labels of the regions from out-of-fold first stages."""
    folds = assign_patient_folds(
        [e.patient for e in examples], [e.cancer for e in examples], _FOLD_COUNT
    )
    for fold in np.unique(folds):
        training_examples = [examples[index] for index in np.flatnonzero(folds != fold).tolist()]
        try:
            classifier = _fit_pixel_classifier(training_examples, method)
        except InputError:  # all the cancer is in this fold
            continue
        for example in (examples[index] for index in np.flatnonzero(folds == fold).tolist()):
            features = example.features
            regions = _extract_regions(_score_pixels(classifier, features), features, method)
            yield regions.values, regions.match_lesion_mask(example.lesion)


def _check_resolution(study: Study, method: Ultrasound) -> tuple[Flag, ...]:
    pixel_mm = study.image.grid.spacing_mm[1:].max()
    if pixel_mm <= _MAX_PIXEL_RATIO * method.pixel_mm:
        return ()
    return (
        Flag(
            FlagCode.COARSE_RESOLUTION,
            f"The ultrasound's pixels of {pixel_mm:.2g} mm are too coarse for the texture that "
            f"this model measures at {method.pixel_mm:g} mm.",
        ),
    )
