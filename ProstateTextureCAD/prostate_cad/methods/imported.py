"""Another tool's probability or detection map, such as that of PI-CAI's nnU-Net.

map on any grid → the T2's grid → its own lesions, or lesions segmented from its probabilities

Untrained, it keeps the map's scores. Training fits nothing but the calibration.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np
from scipy import ndimage
from scipy.special import logit

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..learning.calibration import OPERATING_POINTS, Calibration, Sigmoid
from ..lesions.candidates import Candidates, label_components
from ..pipeline.contract import (
    Features,
    Method,
    MethodSource,
    TrainingExample,
    UntrainedFit,
    stack_columns,
)
from ..pipeline.images import PreprocessedImages, preprocess_images
from ..pipeline.model import Model
from ..preprocessing.grid import build_working_grid, get_region_mask
from ..study import Study
from ..volume import Array, Mask, Volume, compute_bounding_box

_MIN_PROBABILITY = 1e-7  # replaces 0, whose log-odds are infinite
_DEFAULT_THRESHOLDS = (0.01, 0.1, 0.5)  # for the untrained model
_DEFAULT_MIN_SCORES = (0.0, 0.0, 0.5)
_MAX_LESION_COUNT = 255
_MAX_POSITIVE_FRACTION = 0.9  # of the gland
_MAX_NAN_VOLUME_ML = 0.05  # a larger gap could hide a lesion
_DISPLAY_PIXEL_MM = 1.0


@dataclass(frozen=True, kw_only=True)
class Imported(Method[UntrainedFit]):
    """The `imported` method."""

    name = "imported"
    title = "Another tool's probability or detection map"
    source = MethodSource("the tool that made the map")
    variants: ClassVar = {"map": ("t2", "map")}

    variant: str = "map"

    @classmethod
    def create_untrained_model(cls) -> Model:
        identity = Sigmoid(1.0, 0.0)
        thresholds = dict(zip(OPERATING_POINTS, _DEFAULT_THRESHOLDS, strict=True))
        min_scores = dict(zip(OPERATING_POINTS, _DEFAULT_MIN_SCORES, strict=True))
        calibration = Calibration(identity, thresholds, identity, identity, min_scores)
        note = "Its scores are the other tool's own, and may not be probabilities."
        return Model.create(cls(), UntrainedFit(("map",)), calibration, name=cls.name, notes=[note])

    @override
    def preprocess(self, study: Study) -> PreprocessedImages:
        return preprocess_images(
            study, build_working_grid(study, _DISPLAY_PIXEL_MM), self.required_inputs
        )

    @override
    def extract_features(
        self, images: PreprocessedImages, names: Sequence[str] | None = None
    ) -> Features:
        """Sample the map in the gland, and at its foreground voxels outside the gland."""
        study, grid = images.study, images.study.image.grid
        assert study.map is not None
        is_scored, name = np.isfinite(study.map.array), study.get_display_name("map")
        input_map = Volume(np.where(is_scored, study.map.array, np.float32(0)), study.map.grid)
        if input_map.array.min() < -1e-3 or input_map.array.max() > 1 + 1e-3:
            value_range = f"{input_map.array.min():g} to {input_map.array.max():g}"
            raise InputError(f"{name} runs from {value_range}, but a map's scores run from 0 to 1.")
        is_detection = _is_detection_map(input_map.array, input_map.array > 0)
        values = input_map.resample_array(grid, nearest=is_detection)
        # Voxels are 0 outside the map, 1 where it has a score, and 2 where it is NaN.
        states = Volume(2 - is_scored.astype(np.uint8), input_map.grid)
        state = states.resample_array(grid, nearest=True)
        covered = state == 1
        gland = get_region_mask(study).resample_array(grid)
        if not covered[gland].any():
            raise InputError(f"{name} does not cover the prostate: is it from the same study?")
        is_inverted = np.mean(input_map.array[is_scored] > 0.5) > 0.5
        if is_inverted or np.mean(values[gland & covered] > 0.5) > _MAX_POSITIVE_FRACTION:
            raise InputError(
                f"{name} is above 0.5 nearly everywhere, like a background channel or a gland "
                "segmentation: give the cancer channel."
            )
        region = gland & covered | (values > (0 if is_detection else _DEFAULT_THRESHOLDS[0]))
        box = compute_bounding_box(region)
        assessed = Volume(region, grid).crop(box)
        flags = []
        if (nan_ml := np.count_nonzero(state[gland] == 2) * grid.voxel_ml) > _MAX_NAN_VOLUME_ML:
            message = f"The imported map has no value (NaN) in {nan_ml:.2f} ml of the prostate."
            flags.append(Flag(FlagCode.INCOMPLETE_COVERAGE, message))
        elif (missing_fraction := 1 - covered[gland].mean()) > 0.01:
            flags.append(
                Flag(
                    FlagCode.INCOMPLETE_COVERAGE,
                    f"The imported map does not cover {missing_fraction:.0%} of the prostate.",
                )
            )
        columns = stack_columns({"map": values[region]})
        return Features(assessed.grid, assessed.array, *columns, assessed, flags=tuple(flags))

    @override
    def fit(
        self, examples: Sequence[TrainingExample], warm_start: UntrainedFit | None = None
    ) -> UntrainedFit:
        return UntrainedFit(("map",))

    @override
    def score(self, fit: UntrainedFit, features: Features) -> Array:
        probabilities = features.get_column("map").astype(float)
        return logit(np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))

    @override
    def find_candidates(
        self, probability: Volume, threshold: float, ranking_scores: Array
    ) -> Candidates:
        """Keep a detection map's lesions unchanged, whatever their size or score."""
        foreground = (probability.array > 0) & (ranking_scores > logit(2 * _MIN_PROBABILITY))
        if not _is_detection_map(ranking_scores, foreground):
            return super().find_candidates(probability, threshold, ranking_scores)
        components, component_count = label_components(foreground)
        peaks = np.array(
            ndimage.maximum(ranking_scores, components, range(1, component_count + 1)), float
        )
        order = np.argsort(-peaks, kind="stable")[:_MAX_LESION_COUNT]
        labels = np.zeros(component_count + 1, np.uint8)
        labels[order + 1] = np.arange(1, order.size + 1)
        return Candidates(labels[components], peaks[order], is_imported=True)


METHOD = Imported


def _is_detection_map(values: Array, foreground: Mask) -> bool:
    """Return whether each foreground component has one score, by picai_eval's test."""
    return np.unique(values[foreground]).size <= label_components(foreground)[1]
