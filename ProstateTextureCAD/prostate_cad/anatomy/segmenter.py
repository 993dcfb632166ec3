"""Gland and PZ from the T2: one U-Net locates the gland, and a second segments a window on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.special import expit

from ..common.errors import InputError
from ..volume import Array, Grid, Mask, Volume, compute_bounding_box, compute_dice
from .constants import LOCATOR_PIXEL_MM
from .network import NetworkEnsemble
from .window import GlandExtent, build_locator_grid, build_window_grid
from .zones import select_pz

_MAX_FIELD_MM = 600  # beyond any scanner's; time and memory grow with the field, not the voxels
_REMEDY = "Draw the gland, or mark its six extreme points."
_MIN_GLAND_ML = 3.0
# The window is rebuilt if the segmented gland differs this much from the located one.
_MAX_LOG_SCALE_ERROR = 0.15
_MAX_CENTRE_ERROR_MM = 7.0
_MIN_ELLIPSOID_DICE = 0.7  # below this, a segmentation has ignored the extreme points
# Each limit lies between the values of held-out prostates and of images without a prostate.
_MIN_AGREEMENT = 0.5
_MIN_CONFIDENCE = 0.8
_MIN_ORIENTATION_MARGIN = -3.0
_RELIABLE_AGREEMENT = 0.72
_RELIABLE_CONFIDENCE = 0.915
_MIN_POINTS_CONFIDENCE = 0.925
_CERTAIN_LOG_ODDS = 11.0  # of the locator


@dataclass(frozen=True, eq=False)
class GlandPrediction:
    """Automatic masks on the T2's grid, and how reliable they are."""

    gland: Volume
    pz: Volume
    confidence: float  # the gland's expected Dice under the segmenter's own probabilities
    agreement: float = 1.0  # Dice of the locator's gland with the segmenter's
    # The locator's peak log-odds, less its peak with anterior and posterior swapped.
    orientation_margin: float = np.inf

    @property
    def is_plausible(self) -> bool:
        """Whether this is a prostate at all."""
        return (
            self.agreement >= _MIN_AGREEMENT
            and self.confidence >= _MIN_CONFIDENCE
            and self.orientation_margin >= _MIN_ORIENTATION_MARGIN
            and self.gland.volume_ml >= _MIN_GLAND_ML
        )

    @property
    def is_reliable(self) -> bool:
        """Whether the masks can be used without a flag."""
        return (
            self.agreement >= _RELIABLE_AGREEMENT
            and self.confidence >= _RELIABLE_CONFIDENCE
            and self.orientation_margin >= 0
        )


class AnatomySegmenter:
    """Segments T2 volumes whose axes are in LPS order.

    Parameters
    ----------
    members
        The serialised ONNX models `locator` and `segmenter` of each member of the ensemble. They
        are loaded on first use.
    """

    def __init__(self, members: Sequence[Mapping[str, Array]]) -> None:
        self._members = members

    @cached_property
    def _locator(self) -> NetworkEnsemble:
        return NetworkEnsemble([member["locator"] for member in self._members], use_mirror=False)

    @cached_property
    def _segmenter(self) -> NetworkEnsemble:
        return NetworkEnsemble([member["segmenter"] for member in self._members], use_mirror=True)

    def segment_gland(self, t2: Volume, display_name: str) -> GlandPrediction:
        """Segment the gland and the PZ from the T2 alone.

        Raises
        ------
        InputError
            If the T2, which the message calls `display_name`, is too wide or shows no prostate.
        """
        field_mm = float(max(t2.grid.spacing_mm * t2.grid.shape))
        if field_mm > _MAX_FIELD_MM:
            raise InputError(
                f"{display_name} spans {field_mm:.0f} mm, and automatic segmentation is limited "
                f"to {_MAX_FIELD_MM} mm. {_REMEDY}"
            )
        prediction = self.predict_gland(t2)
        if prediction is None or not prediction.is_plausible:
            raise InputError(f"{display_name}: no prostate was found in it. {_REMEDY}")
        return prediction

    def predict_gland(self, t2: Volume) -> GlandPrediction | None:
        """Predict the masks, plausible or not; None if either network finds no gland."""
        t2 = _remove_negative_offset(t2)
        location = self._locate_gland(t2)
        if location is None:
            return None
        located, orientation_margin = location
        extent = GlandExtent.from_mask(located)
        prediction = self._predict_window(t2, build_window_grid(t2.grid, extent))
        if prediction is None:
            return None
        refined = GlandExtent.from_mask(prediction.gland)
        if (
            abs(np.log(refined.pixel_mm / extent.pixel_mm)) > _MAX_LOG_SCALE_ERROR
            or np.linalg.norm(refined.centre_lps_mm - extent.centre_lps_mm) > _MAX_CENTRE_ERROR_MM
        ):
            prediction = self._predict_window(t2, build_window_grid(t2.grid, refined)) or prediction
        segmented = prediction.gland.crop_to_foreground().resample_array(located.grid)
        agreement = compute_dice(segmented, located.array) or 0.0
        return replace(prediction, agreement=agreement, orientation_margin=orientation_margin)

    def segment_from_points(self, t2: Volume, points_mm: Array) -> GlandPrediction:
        """Segment the gland through its extreme points, from `points.validate_points`.

        The points are the remedy for an unreadable T2, so this never fails: where the network
        is uncertain or does not follow them, the gland is the ellipsoid in their bounding box.
        """
        t2, points = _remove_negative_offset(t2), points_mm / t2.grid.spacing_mm
        ellipsoid = _build_ellipsoid(t2.grid, points)
        window = build_window_grid(t2.grid, GlandExtent.from_mask(ellipsoid))
        prediction = self._predict_window(t2, window, window.to_index(t2.grid.to_lps(points)))
        if prediction and prediction.confidence >= _MIN_POINTS_CONFIDENCE:
            dice = compute_dice(prediction.gland.array, ellipsoid.array) or 0
            if dice >= _MIN_ELLIPSOID_DICE:
                return prediction
        return GlandPrediction(ellipsoid, self.segment_pz(t2, ellipsoid), confidence=0.0)

    def segment_pz(self, t2: Volume, gland: Volume) -> Volume:
        """Segment the PZ within a non-empty gland mask on the T2's grid."""
        cropped = gland.crop_to_foreground()
        window = build_window_grid(t2.grid, GlandExtent.from_mask(cropped))
        image = _remove_negative_offset(t2).resample_array(window)
        mask = gland.crop_to_foreground(3).resample_array(window)
        log_odds = Volume(self._segmenter.predict(image, gland=mask)[1], window)
        pz = select_pz(cropped, log_odds.resample_array(cropped.grid, extend=True))
        return pz.resample_to(gland.grid)

    def _locate_gland(self, t2: Volume) -> tuple[Volume, float] | None:
        """Return a coarse gland mask and `GlandPrediction.orientation_margin`."""
        if not (t2.array > 0).any():
            return None
        t2 = t2.crop_to_foreground()
        grid = build_locator_grid(t2.grid)
        # Binning first makes the anti-aliasing filter several times cheaper.
        factors = np.clip(LOCATOR_PIXEL_MM / 2 // t2.grid.spacing_mm, 1, t2.grid.shape).astype(int)
        image = Volume(t2.array.astype(np.float32, copy=False), t2.grid).to_sitk()
        binned = Volume.from_sitk(sitk.BinShrink(image, factors[::-1].tolist()))
        values = binned.resample_array(grid)
        log_odds = self._locator.predict(values)[0]
        peak = log_odds.max()
        if peak <= 0:
            return None
        # A T2 whose header swaps anterior and posterior would give a PZ on the wrong side.
        margin = np.inf
        if peak < _CERTAIN_LOG_ODDS:
            margin = float(peak - self._locator.predict(values[:, ::-1])[0].max())
        return Volume(_select_component(log_odds), grid), margin

    def _predict_window(
        self, t2: Volume, window: Grid, points: Array | None = None
    ) -> GlandPrediction | None:
        log_odds, pz_log_odds = self._segmenter.predict(t2.resample_array(window), points=points)
        mask, probability = _select_component(log_odds), expit(log_odds)
        if not mask.any():
            return None
        confidence = 2 * probability[mask].sum() / (mask.sum() + probability.sum())
        # Removed components and filled holes take the opposite probability.
        probability = np.where(mask == (log_odds > 0), probability, 1 - probability)
        corners = t2.grid.to_index(
            Volume(mask, window).crop_to_foreground(3).grid.get_corners_lps()
        )
        first = np.floor(corners.min(axis=0)).clip(0, np.subtract(t2.grid.shape, 1)).astype(int)
        stop = (np.ceil(corners.max(axis=0)) + 1).clip(1, t2.grid.shape).astype(int)
        grid = t2.grid.crop(tuple(map(slice, first, stop)))
        gland = Volume(Volume(probability, window).resample_array(grid) > 0.5, grid)
        if not gland.array.any():
            return None
        pz = select_pz(gland, Volume(pz_log_odds, window).resample_array(grid, extend=True))
        return GlandPrediction(
            gland.resample_to(t2.grid), pz.resample_to(t2.grid), float(confidence)
        )


def _remove_negative_offset(t2: Volume) -> Volume:
    """Shift a standardised T2, such as a z-scored one, so that its darkest tissue is near 0."""
    floor = np.percentile(t2.array[:, ::4, ::4], 1)
    return Volume(np.maximum(t2.array - floor, 0), t2.grid) if floor < 0 else t2


def _select_component(log_odds: Array) -> Mask:
    """Select the connected component with the most total log-odds, and fill its in-slice holes."""
    labels, count = ndimage.label(log_odds > 0)
    if not count:
        return labels > 0
    mask = labels == np.bincount(labels.ravel(), log_odds.ravel())[1:].argmax() + 1
    box = compute_bounding_box(mask)
    mask[box] = ndimage.binary_fill_holes(mask[box], axes=(1, 2))
    return mask


def _build_ellipsoid(grid: Grid, points: Array) -> Volume:
    """Build the ellipsoid that fills the bounding box of `points`, given in voxel coordinates."""
    radii = np.ptp(points, axis=0) / 2
    centre = (points.min(axis=0) + radii).clip(0, np.subtract(grid.shape, 1))
    # Half a voxel more, so that the voxels of the points themselves are inside.
    slices, rows, columns = np.ix_(
        *(
            ((np.arange(n) - c) / (r + 0.5)) ** 2
            for n, c, r in zip(grid.shape, centre, radii, strict=True)
        )
    )
    return Volume(rows + columns < 1 - slices, grid)
