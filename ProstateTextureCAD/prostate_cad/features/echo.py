"""Intensity preprocessing of a B-mode frame: field of view, equalisation and local mean."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ..volume import Array, Mask

GREY_LEVEL_COUNT = 256
_SMOOTHING_PX = 3.0  # Gaussian sigma that suppresses speckle


def find_field_of_view(frame: Array) -> Mask:
    """Find the imaged sector by excluding minimum-valued regions that touch the border.

    Parameters
    ----------
    frame : (row, column) array

    Returns
    -------
    (row, column) bool array
    """
    is_min = frame == frame.min()
    # Erode by 3 × 3 first, so that the background does not connect to clipped speckle.
    labels, label_count = ndimage.label(ndimage.minimum_filter(is_min, 3))
    touches_border = np.zeros(label_count + 1, bool)
    touches_border[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    touches_border[0] = False
    return ~ndimage.maximum_filter(touches_border[labels], 3)


def equalise_histogram(frame: Array, field_mask: Mask) -> Array:
    """Equalise the histogram of a frame within its field of view.

    Parameters
    ----------
    frame, field_mask : (row, column) arrays

    Returns
    -------
    (row, column) float32 array
        The cumulative histogram at each pixel, as an integer from 0 to 255.
    """
    if not field_mask.any():
        return np.zeros(frame.shape, np.float32)
    # A pixel's level is the number of quantiles that it reaches.
    sorted_values = np.sort(frame[field_mask])
    ranks = np.arange(1, GREY_LEVEL_COUNT) * sorted_values.size / (GREY_LEVEL_COUNT - 1)
    quantiles = sorted_values[np.ceil(ranks - 1e-9).astype(int) - 1]
    return np.searchsorted(quantiles, frame, side="right").astype(np.float32)


def reflect_outside_field(frame: Array, field_mask: Mask) -> Array:
    """Fill pixels outside the field of view by reflection, so that its border is not an edge.

    Parameters
    ----------
    frame, field_mask : (row, column) arrays

    Returns
    -------
    (row, column) array
    """
    if field_mask.all() or not field_mask.any():
        return frame
    outside = np.nonzero(~field_mask)
    nearest = ndimage.distance_transform_edt(~field_mask, None, False, True)[:, *outside]
    reflected = np.clip(2 * nearest - outside, 0, np.array(frame.shape)[:, None] - 1)
    result = frame.copy()
    result[outside] = frame[*np.where(field_mask[*reflected], reflected, nearest)]
    return result


def compute_brightness(equalised: Array) -> Array:
    """Compute the local Gaussian mean of equalised frames.

    Parameters
    ----------
    equalised : (..., row, column) array
        Grey levels from 0 to 255.

    Returns
    -------
    array
        Values from 0 to 1, in the same shape.
    """
    return ndimage.gaussian_filter(equalised, _SMOOTHING_PX, axes=(-2, -1)) / (GREY_LEVEL_COUNT - 1)
