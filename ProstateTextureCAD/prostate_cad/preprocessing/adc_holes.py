"""Decide which holes in an ADC map leave tissue unassessed."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..volume import Mask
from .decay import SignalDecay

_BRIGHT_HOLE_RATIO, _MIN_BRIGHT_HOLE_ML = 1.15, 0.04  # the ratio is to the gland's median signal
_INTERIOR_DEPTH_MM, _MIN_ENCLOSED_HOLE_ML = 3.0, 0.3
_DEEP_MM, _MIN_DEEP_HOLE_ML = 4.5, 0.6


def find_unassessable_voxels(decay: SignalDecay, gland: Mask) -> Mask:
    """Find the holes in the ADC that could hide a lesion.

    Such a hole is bright at high b, enclosed by measured tissue, or large and deep in the gland.
    Other holes are periprostatic fat and air that the scanner masked, and that a small offset
    moves under the gland mask.

    Parameters
    ----------
    decay : SignalDecay
    gland : ndarray of bool
        On `decay.grid`.

    Returns
    -------
    ndarray of bool
    """
    holes, measured = gland & decay.covered & ~decay.valid, gland & decay.valid
    if not (holes.any() and measured.any()):
        return np.zeros_like(holes)
    median_signal = np.median(decay.high_b[measured]) if decay.images else 0
    bright = decay.invalid_adc_signal > _BRIGHT_HOLE_RATIO * median_signal
    depth_mm = ndimage.distance_transform_edt(gland, decay.grid.spacing_mm)
    interior = depth_mm > _INTERIOR_DEPTH_MM
    near_gland = ndimage.maximum_filter(gland, (1, 5, 5))
    enclosed = ndimage.binary_fill_holes(decay.valid & near_gland, axes=(1, 2))
    labels, label_count = ndimage.label(holes, np.ones((3, 3, 3)))
    is_unassessable = np.zeros(label_count + 1, bool)
    for criterion, min_volume_ml in (
        (bright, _MIN_BRIGHT_HOLE_ML),
        (interior & enclosed, _MIN_ENCLOSED_HOLE_ML),
        (depth_mm > _DEEP_MM, _MIN_DEEP_HOLE_ML),
    ):
        voxel_counts = np.bincount(labels[holes & criterion], minlength=label_count + 1)
        is_unassessable |= voxel_counts * decay.grid.voxel_ml >= min_volume_ml
    return is_unassessable[labels] & (bright | interior)
