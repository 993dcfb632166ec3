"""Run `fusion` model files of version 0.2, which hold a logistic model of high-b brightness.

Nothing here is trained any more. Feature names are part of those files.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from .. import features as kernels
from ..features.brightness import (
    compute_brightness_and_excess,
    compute_extent_ml,
    compute_relative_signal,
    compute_restriction,
)
from ..features.diffusion.cdi import compute_correlated_diffusion, compute_log_ratio
from ..features.local import apply_masked_gaussian
from ..features.texture.textons import compute_texton_histograms
from ..learning.checks import check_condition, check_numbers
from ..learning.logistic import LinearClassifier
from ..learning.scaled_classifier import ScaledClassifier
from ..learning.storage import storable
from ..pipeline.contract import Explanation, Features, stack_columns
from ..pipeline.images import PreprocessedImages
from ..preprocessing.bias_field import estimate_bias_field
from ..preprocessing.grid import dilate_region, get_region_mask
from ..preprocessing.normalisation import normalise_by_median
from ..volume import Array, Mask

if TYPE_CHECKING:
    from .fusion import Fusion

CORE_FEATURES = ("excess", "outside_mm")

_BRIGHTNESS = "plain_brightness"
_LABELS = {
    _BRIGHTNESS: "Restricted diffusion: high-b signal, times the normal gland",
    "excess": "Focal high-b signal, times the normal gland's mottling",
    "extent_ml": "Volume of restricted diffusion, ml",
    "pz_share": "Fraction in the peripheral zone",
    "outside_mm": "Distance outside the gland, mm",
    "plain_adc": "ADC, 10⁻³ mm²/s",
    "plain_t2": "T2 signal, times the gland's",
}
_GROUPS = frozenset({"plain", "texture", "texton", "cdi", "dti"})  # a feature is GROUP_NAME
_TEXTONS = tuple(f"texton_{number}" for number in range(1, 13))
_WINDOW = 5
_VALUE_RANGE = (0.0, 3.0)  # times the gland's median
_FIRST_ORDER = ("standard_deviation", "skewness")
_GLCM = ("contrast", "entropy", "correlation", "homogeneity")
_CDI_B_VALUES = (100.0, 400.0, 1000.0)


@storable
@dataclass(frozen=True, eq=False)
class LegacyFusionFit:
    """A logistic model of two features, or the larger classifier that replaced it."""

    stored_name: ClassVar[str] = "FusionFit"

    core: LinearClassifier
    prior_share: float = 0.0  # the weight of the bundled model that it was adapted from
    grown: ScaledClassifier | None = None  # replaces `core`
    learner: str = "logistic"
    dictionary: Array | None = None  # of textons
    zone_weight: float = 0.0  # what the peripheral zone adds to the ranking score

    def __post_init__(self) -> None:
        check_condition(
            isinstance(self.core, LinearClassifier)
            and len(self.core.coefficients) == len(CORE_FEATURES)
            and isinstance(self.grown, ScaledClassifier | None),
            "core or grown is not a classifier of the right type",
        )
        check_numbers("zone_weight", self.zone_weight)
        if not set(_TEXTONS).isdisjoint(self.names):
            check_numbers("dictionary", self.dictionary, len(_TEXTONS), _WINDOW, _WINDOW)

    @property
    def names(self) -> tuple[str, ...]:
        return self.grown.names if self.grown else CORE_FEATURES

    @property
    def parent_weight(self) -> float:
        return 0.0 if self.grown else self.prior_share

    def score(self, features: Features) -> Array:
        """Compute each row's log-odds."""
        return (self.grown or self.core).score(self._add_textons(features).get_columns(self.names))

    def compute_ranking_scores(self, features: Features, scores: Array) -> Array:
        """Rank by brightness, zone and size, unless the model has grown."""
        return scores if self.grown else np.sum([*self._compute_terms(features).values()], axis=0)

    def explain(self, features: Features) -> Explanation:
        """Attribute the ranking scores to features."""
        features = self._add_textons(features)

        def compute_contributions(rows: Mask) -> Mapping[str, float]:
            if self.grown:
                return self.grown.compute_contributions(features.get_columns(self.names), rows)
            terms = self._compute_terms(features)
            peak = np.where(rows, sum(terms.values()), -np.inf).argmax()
            return {name: float(term[peak]) for name, term in terms.items()}

        def get_values(name: str) -> Array:
            column = features.get_column(name)
            return np.exp(column) if name in (_BRIGHTNESS, "excess") else column

        def get_label(name: str) -> str:
            return _LABELS.get(name, name.removeprefix("plain_").replace("_", " "))

        return Explanation(compute_contributions, get_values, get_label)

    def _compute_terms(self, features: Features) -> dict[str, Array]:
        """Compute what each feature adds to the ranking score, in units of log brightness."""
        return {
            _BRIGHTNESS: features.get_column(_BRIGHTNESS),
            "outside_mm": -0.1 * features.get_column("outside_mm"),
            "pz_share": self.zone_weight * (features.get_column("pz_share") - 0.5),
            "extent_ml": _compute_size_term(features.get_column("extent_ml")),
        }

    def _add_textons(self, features: Features) -> Features:
        if self.dictionary is None:
            return features
        histograms = compute_texton_histograms(
            features.extras["t2"], features.mask, self.dictionary
        )
        values = np.hstack([features.values, histograms])
        return replace(features, names=features.names + _TEXTONS, values=values)


def extract_legacy_features(
    method: Fusion, images: PreprocessedImages, names: Sequence[str]
) -> Features:
    """Compute the core features, and each group of features that `names` has a member of."""
    study, grid, diffusion = images.study, images.grid, images.diffusion
    assert study.pz is not None
    gland, pz = (
        diffusion.alignment.map_mask(mask, grid) for mask in (get_region_mask(study), study.pz)
    )
    region, outside_mm = dilate_region(study, grid, method.margin_mm, gland)
    assessed = images.restrict_to_coverage(region)
    mask = assessed.resample_array(grid)
    tissue = diffusion.valid & (diffusion.adc > method.least_adc) & (outside_mm <= method.margin_mm)
    weights = tissue * np.exp(-outside_mm)
    reference = gland & tissue if (gland & tissue).any() else mask
    restricted = compute_restriction(diffusion.adc, weights, grid.spacing_mm)
    high_b, shading = diffusion.compute_contrast_matched_image(), diffusion.contrast.shading
    signal = compute_relative_signal(high_b, diffusion.adc, restricted, reference, shading)
    sigma = method.smoothing_mm / grid.spacing_mm
    brightness, excess = compute_brightness_and_excess(signal, weights, sigma)
    extent = compute_extent_ml(brightness, restricted * (mask & (outside_mm <= 2)), grid.voxel_ml)
    size_term = _compute_size_term(extent)
    maps = {
        "excess": np.where(size_term > 0, np.maximum(excess, 1 + size_term), excess),
        "outside_mm": outside_mm,
        _BRIGHTNESS: brightness,
        "extent_ml": extent,
        "pz_share": apply_masked_gaussian(pz, gland, 3 / grid.spacing_mm),
    }
    columns, extras = {name: image[mask] for name, image in maps.items()}, {}
    if groups := _GROUPS & {name.partition("_")[0] for name in names}:
        group_columns, extras["t2"] = _extract_groups(images, signal, mask, groups)
        columns |= group_columns
    return Features(grid, mask, *stack_columns(columns), assessed, extras)


def _extract_groups(
    images: PreprocessedImages, signal: Array, mask: Mask, groups: Collection[str]
) -> tuple[dict[str, Array], Array]:
    """Compute the columns of `groups` at `mask`; also return the normalised T2."""
    study, grid, diffusion = images.study, images.grid, images.diffusion
    assert study.pz is not None
    tissue = (study.gland or study.pz).resample_array(grid) & mask
    t2 = images.t2 / estimate_bias_field(study.image).resample_array(grid, extend=True)
    t2 = normalise_by_median(t2, tissue)
    normalised = {"t2": t2, "adc": diffusion.adc / np.float32(1000), "high_b": signal}
    columns = {"plain_peripheral_zone": study.pz.resample_array(grid)[mask]}
    for name, image in normalised.items():
        maps = kernels.first_order_maps(
            image, mask, window=_WINDOW, features=("mean", *_FIRST_ORDER), value_range=_VALUE_RANGE
        )
        columns[f"plain_{name}"] = maps.pop("mean")
        if "texture" in groups:
            maps |= kernels.glcm_maps(
                image, mask, window=_WINDOW, features=_GLCM, value_range=_VALUE_RANGE
            )
            columns |= {f"texture_{name}_{feature}": values for feature, values in maps.items()}
    if "cdi" in groups:
        weighted = images.compute_weighted_images(_CDI_B_VALUES)
        logs = [compute_log_ratio(image, tissue) for image in weighted.values()]
        cdi = compute_correlated_diffusion(logs, diffusion.valid, grid.spacing_mm)
        columns["cdi_signal"] = cdi[mask]
    if "dti" in groups:
        columns |= {f"dti_{name}": image[mask] for name, image in images.dti.maps.items()}
    return columns, t2


def _compute_size_term(extent_ml: Array) -> Array:
    return 0.55 * np.log(np.clip(extent_ml / 2.5, 1, 8))
