"""The reference for comparisons: the b = 1400 image that a radiologist already reads.

It is not registered or corrected, only smoothed by 2 mm and divided by its median in the gland.
Only its calibration is fitted.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from ..features.local import apply_masked_gaussian
from ..lesions.candidates import Candidates, find_candidates
from ..pipeline.contract import (
    Features,
    Method,
    MethodSource,
    TrainingExample,
    UntrainedFit,
    stack_columns,
)
from ..pipeline.images import PreprocessedImages, preprocess_images
from ..pipeline.settings import BValue, DistanceMm, NonNegative, PixelMm
from ..preprocessing.grid import build_working_grid, get_region_mask
from ..study import Study
from ..volume import Array, Volume

_FEATURE_NAME = "high_b_brightness"


@dataclass(frozen=True, kw_only=True)
class Baseline(Method[UntrainedFit]):
    """The `baseline` method."""

    name = "baseline"
    title = "Computed b = 1400 image, untrained"
    source = MethodSource("the reference for the other methods")
    variants: ClassVar = {"t2-dwi": ("t2", "diffusion")}

    variant: str = "t2-dwi"
    pixel_mm: PixelMm = 1.0
    b_value: BValue = 1400.0
    smoothing_mm: DistanceMm = 2.0
    least_adc: NonNegative = 400.0

    @override
    def preprocess(self, study: Study) -> PreprocessedImages:
        return preprocess_images(
            study,
            build_working_grid(study, self.pixel_mm),
            self.required_inputs,
            self.b_value,
            registration="none",
        )

    @override
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        grid, diffusion = images.grid, images.diffusion
        assessed = images.restrict_to_coverage(get_region_mask(images.study))
        mask = assessed.resample_array(grid)
        tissue = mask & diffusion.valid & (diffusion.adc > self.least_adc)
        sigma = self.smoothing_mm / grid.spacing_mm
        smoothed = apply_masked_gaussian(diffusion.compute_uncorrected_image(), tissue, sigma)[mask]
        columns = stack_columns({_FEATURE_NAME: np.log(smoothed / np.median(smoothed))})
        return Features(grid, mask, *columns, assessed)

    @override
    def fit(
        self, examples: Sequence[TrainingExample], warm_start: UntrainedFit | None = None
    ) -> UntrainedFit:
        return UntrainedFit((_FEATURE_NAME,))

    @override
    def score(self, fit: UntrainedFit, features: Features) -> Array:
        return features.values[:, 0]

    @override
    def find_candidates(
        self, probability: Volume, threshold: float, ranking_scores: Array
    ) -> Candidates:
        # A tenth of the peak probability is about 0.7 of the peak of the image itself.
        return find_candidates(probability, threshold, ranking_scores, peak_fraction=0.1)


METHOD = Baseline


def find_top_candidate(study: Study) -> Volume | None:
    """Segment the brightest high-b region at 0.7 of its peak, with no trained model.

    Parameters
    ----------
    study : Study
        With diffusion and a gland mask.

    Returns
    -------
    Volume or None
        A mask, or None if no region is large enough.
    """
    method = Baseline()
    features = method.extract_features(method.preprocess(study))
    relative_signal = features.scatter_to_image(np.exp(features.values[:, 0]))
    candidates = find_candidates(
        Volume(relative_signal, features.grid), min_probability=1.0, peak_fraction=0.7
    )
    return Volume(candidates.labels == 1, features.grid) if candidates.peaks.size else None
