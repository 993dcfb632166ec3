"""Normalised in-slice coordinates of a mask."""

from __future__ import annotations

import numpy as np

from ..volume import Array, Mask


def compute_slice_coordinate(mask: Mask, axis: int) -> Array:
    """Compute a coordinate that runs from -1 to 1 across the mask in each slice.

    Parameters
    ----------
    mask
        (slice, row, column) mask.
    axis
        1 for rows (anterior to posterior) or 2 for columns (right to left).

    Returns
    -------
    Array
        Coordinates that broadcast to the shape of `mask`.
    """
    is_occupied: Array = np.any(mask, axis=3 - axis)
    index = np.arange(is_occupied.shape[1])
    first = is_occupied.argmax(axis=1, keepdims=True)
    last = index[-1] - is_occupied[:, ::-1].argmax(axis=1, keepdims=True)
    return np.expand_dims((2 * index - first - last) / (last - first + 1), 3 - axis)
