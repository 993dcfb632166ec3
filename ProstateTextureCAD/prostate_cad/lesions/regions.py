"""The regions that a first stage marks in each 2-D frame, for a second stage to keep or drop."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..features.shape.ellipse import NAMES, compute_region_features
from ..volume import Array, Mask

_MIN_LESION_FRACTION = 0.25  # of a region's area, in the lesion mask
_UNLABELLED_SCORE = -1.0  # an SVM's margin


@dataclass(frozen=True, eq=False)
class FrameRegions:
    """Labelled regions with their shape features."""

    labels: Array  # (frame, row, column); from 1, and 0 for regions too small to have a shape
    values: Array  # one row of `ellipse.NAMES` a label

    @classmethod
    def from_mask(
        cls,
        positive_mask: Mask,
        field_of_view: Mask,
        min_pixel_count: float,
        max_hole_pixel_count: float,
    ) -> FrameRegions:
        """Label and describe the hole-filled regions of each frame.

        Parameters
        ----------
        positive_mask, field_of_view : ndarray of bool
            The first stage's positive pixels and the imaged pixels, as (frame, row, column).
        min_pixel_count : float
            Smaller regions get no label.
        max_hole_pixel_count : float
            Larger holes stay open: a ring around the whole gland is not the rim of a lesion.

        Returns
        -------
        FrameRegions
        """
        labels, rows = (
            np.zeros(positive_mask.shape, np.int32),
            [np.empty((0, len(NAMES)), np.float32)],
        )
        for index in np.flatnonzero(positive_mask.any(axis=(1, 2))):
            holes, _ = ndimage.label(np.pad(~positive_mask[index], 1, constant_values=True))
            is_filled = np.bincount(holes.ravel()) <= max_hole_pixel_count
            is_filled[0], is_filled[holes[0, 0]] = True, False
            components, _ = ndimage.label(is_filled[holes[1:-1, 1:-1]])
            is_large = np.bincount(components.ravel()) >= min_pixel_count
            is_large[0] = False
            components = (is_large.cumsum() * is_large)[components]
            labels[index] = np.where(components, components + sum(map(len, rows)), 0)
            rows.append(compute_region_features(components, field_of_view[index]))
        return cls(labels, np.concatenate(rows))

    def match_lesion_mask(self, lesion: Mask) -> Mask:
        """Test whether at least a quarter of each region lies in `lesion`."""
        areas = np.bincount(self.labels.ravel())
        return (
            np.bincount(self.labels[lesion], minlength=areas.size) >= _MIN_LESION_FRACTION * areas
        )[1:]

    def apply_region_scores(self, scores: Array, mask: Mask, region_scores: Array) -> Array:
        """Combine the first stage's pixel scores with the second stage's region scores.

        A rejected region takes its negative score, so that every pixel keeps a rank. The holes of
        an accepted one take its mean score, since texture often marks only a large lesion's rim.

        Parameters
        ----------
        scores : ndarray
            The first stage's score of each pixel of `mask`.
        mask : ndarray of bool
            The scored pixels.
        region_scores : ndarray
            The second stage's score of each region; negative to reject it.

        Returns
        -------
        ndarray
            One score for each pixel of `mask`.
        """
        labels, is_positive = self.labels[mask], scores > 0
        size = len(region_scores) + 1
        totals = np.bincount(labels[is_positive], scores[is_positive], size)
        means = totals / np.maximum(np.bincount(labels[is_positive], minlength=size), 1)
        pixel_region_scores = np.append(_UNLABELLED_SCORE, region_scores)[labels]
        rejected_scores = np.where(is_positive, pixel_region_scores, scores)
        return np.where(
            pixel_region_scores < 0, rejected_scores, np.where(is_positive, scores, means[labels])
        )
