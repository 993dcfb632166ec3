"""Rampun et al. 2016: histograms of textons in the peripheral zone, from T2 alone.

median filter → z-score per slice → anisotropic diffusion → k-means on each class's patches →
the nearest texton to each pixel → a histogram in each window → classifier
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, override

import numpy as np

from ..common.errors import InputError
from ..features.texture.textons import cluster_textons, compute_texton_histograms, extract_patches
from ..learning.alternating_tree import MAX_ROUNDS
from ..learning.checks import check_condition, check_numbers
from ..learning.neighbours import MAX_NEIGHBOURS
from ..learning.scaled_classifier import ScaledClassifier, fit_scaled_classifier
from ..learning.scaling import fit_clipping_scaler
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
from ..pipeline.sampling import convert_rows_to_mask, sample_rows
from ..pipeline.settings import PixelMm, Range, SampleCount, training_setting
from ..preprocessing.denoising import apply_anisotropic_diffusion, apply_median_filter
from ..preprocessing.grid import build_working_grid, get_region_mask
from ..preprocessing.normalisation import normalise_z_score
from ..study import Study
from ..volume import Array, Mask
from .shared import normalise_slices

_T2_FEATURE = "standardised_t2"
_PARAMETERS_BY_CLASSIFIER = {"forest": ("trees",), "knn": ("k",), "adtree": ("rounds",)}
_Classifier = Literal["bayes_net", "forest", "knn", "adtree", "lda"]
_INTENSITY_CLASSES = ("dark", "grey", "bright")
_INTENSITY_CLASS_EDGES = (-0.35, 0.35)  # standard deviations from the PZ's mean


@storable
@dataclass(frozen=True, eq=False)
class TextonFit:
    """A texton dictionary, and the classifier of its histograms."""

    stored_name = "TextonFit"

    dictionary: Array  # (texton, row, column): the benign half, then the cancer half
    pipeline: ScaledClassifier

    names: ClassVar = (_T2_FEATURE,)

    def __post_init__(self) -> None:
        check_numbers("dictionary", self.dictionary, len(self.pipeline.names), None, None)
        _, rows, columns = self.dictionary.shape
        check_condition(
            rows == columns in range(5, 14, 2),
            f"textons must be square with an odd side from 5 to 13, not {rows} × {columns}",
        )


@dataclass(frozen=True, kw_only=True)
class Textons(Method[TextonFit]):
    """The `textons` method. docs/methods/textons.md describes its settings."""

    name = "textons"
    title = "Texton histograms of T2 in the peripheral zone"
    source = MethodSource(
        "Rampun 2016", aucs={"t2": 0.93}, folds=9, repeats=9, test="t-test", designs_tried=75
    )
    region = "pz"
    variants: ClassVar = {"t2": ("t2",)}
    automatic_pz = "parabola"
    legacy_settings: ClassVar = {"standardise_in": "pz"}

    variant: str = "t2"
    pixel_mm: PixelMm = 0.5
    standardise_in: Literal["pz_slice", "pz"] = "pz_slice"
    conductance: Annotated[float, Range(ge=0.01, le=100)] = 0.5
    diffusion_steps: Annotated[int, Range(ge=0, le=100)] = 5
    window: Literal[5, 7, 9, 11, 13] = training_setting(7)
    textons: Annotated[int, Range(ge=6, le=30, multiple_of=2)] = training_setting(30)
    classifier: _Classifier = training_setting("lda")
    k: Annotated[int, Range(ge=1, le=MAX_NEIGHBOURS)] = training_setting(1)
    trees: Annotated[int, Range(ge=1, le=1000)] = training_setting(100)
    rounds: Annotated[int, Range(ge=1, le=MAX_ROUNDS)] = training_setting(10)
    samples: SampleCount = training_setting(8000)
    cancer_from: Literal["anywhere", "pz"] = training_setting("pz")

    @override
    def preprocess(self, study: Study) -> PreprocessedImages:
        return preprocess_images(
            study, build_working_grid(study, self.pixel_mm), self.required_inputs
        )

    @override
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        grid, pz = images.grid, get_region_mask(images.study, "pz")
        mask = pz.resample_array(grid)
        if not mask.any():
            raise InputError(f"{images.study.get_display_name('pz')} is too small to assess.")
        t2 = normalise_z_score(apply_median_filter(images.t2), mask)
        if self.standardise_in == "pz_slice":
            t2 = normalise_slices(t2, mask, self.pixel_mm)
        t2 = apply_anisotropic_diffusion(t2, self.conductance, self.diffusion_steps)
        return Features(grid, mask, *stack_columns({_T2_FEATURE: t2[mask]}), pz, {_T2_FEATURE: t2})

    @override
    def fit(
        self, examples: Sequence[TrainingExample], warm_start: TextonFit | None = None
    ) -> TextonFit:
        samples = [
            (extract_patches(t2, voxels, self.window), labels)
            for t2, voxels, labels in _sample_voxels(examples, self)
        ]
        patches, labels = map(np.concatenate, zip(*samples, strict=True))
        if labels.all() or not labels.any():
            raise InputError("Training textons needs both cancer and benign tissue in the PZ.")
        dictionary = np.concatenate(
            [
                cluster_textons(patches[class_rows], self.textons // 2)
                for class_rows in (~labels, labels)
            ]
        )
        histograms = [
            compute_texton_histograms(t2, voxels, dictionary)
            for t2, voxels, _ in _sample_voxels(examples, self)
        ]
        names, classifier = _list_texton_names(len(dictionary)), self.classifier
        parameters = {
            name: getattr(self, name) for name in _PARAMETERS_BY_CLASSIFIER.get(classifier, ())
        }
        pipeline = fit_scaled_classifier(
            names, np.concatenate(histograms), labels, classifier, fit_clipping_scaler, **parameters
        )
        return TextonFit(dictionary, pipeline)

    @override
    def score(self, fit: TextonFit, features: Features) -> Array:
        return fit.pipeline.score(
            compute_texton_histograms(features.extras[_T2_FEATURE], features.mask, fit.dictionary)
        )

    @override
    def explain(self, fit: TextonFit, features: Features) -> Explanation:
        """Sum the contributions by intensity class, since a single texton is not interpretable."""
        histograms = compute_texton_histograms(
            features.extras[_T2_FEATURE], features.mask, fit.dictionary
        )
        membership = _classify_intensity(fit.dictionary)

        def compute_contributions(rows: Mask) -> Mapping[str, float]:
            by_texton = list(fit.pipeline.compute_contributions(histograms, rows).values())
            return dict(zip(_INTENSITY_CLASSES, by_texton @ membership, strict=True))

        percentages = dict(zip(_INTENSITY_CLASSES, 100 * (histograms @ membership).T, strict=True))
        return Explanation(
            compute_contributions, percentages.__getitem__, "% of the local T2 that is {}".format
        )

    @override
    def summarise_fit(self, fit: TextonFit) -> Mapping[str, Any]:
        means = fit.dictionary.mean(axis=(1, 2), dtype=float).round(2).tolist()
        return {"texton_brightness": dict(zip(fit.pipeline.names, means, strict=True))}


METHOD = Textons


@dataclass(frozen=True)
class _LesionExtendedExample:
    """An example whose feature mask includes its lesion voxels outside the PZ.

    A tumour that barely overlaps the PZ would otherwise contribute only its boundary.
    """

    example: TrainingExample

    def __getattr__(self, name: str) -> Any:
        return getattr(self.example, name)

    @property
    def features(self) -> Features:
        features = self.example.features
        return replace(features, mask=features.mask | self.example.lesion)


def _sample_voxels(
    examples: Sequence[TrainingExample], method: Textons
) -> Iterator[tuple[Array, Mask, Mask]]:
    """Yield each example's preprocessed T2, sampled voxels and labels, deterministically."""
    if method.cancer_from == "anywhere":
        examples = [_LesionExtendedExample(example) for example in examples]
    for _, features, rows, labels in sample_rows(examples, method.samples):
        yield features.extras[_T2_FEATURE], convert_rows_to_mask(features, rows), labels


def _list_texton_names(count: int) -> list[str]:
    return [f"{origin}_{n + 1}" for origin in ("benign", "cancer") for n in range(count // 2)]


def _classify_intensity(dictionary: Array) -> Array:
    """Return the one-hot (texton, intensity class) membership matrix."""
    class_indices = np.digitize(dictionary.mean(axis=(1, 2)), _INTENSITY_CLASS_EDGES)
    return np.eye(len(_INTENSITY_CLASSES), dtype=np.float32)[class_indices]
