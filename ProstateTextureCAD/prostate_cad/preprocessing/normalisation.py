"""Normalise MR intensities, which have no unit, to a scale that patients share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..volume import Array, Mask


def compute_tissue_level(values: Array) -> float:
    """Return the median plus the interquartile range of `values` (Gholizadeh 2020)."""
    lower, median, upper = np.percentile(values, (25, 50, 75))
    return float(median + upper - lower)


def normalise_by_median(image: Array, tissue: Mask) -> Array:
    """Divide `image` by its median in the mask `tissue`."""
    return _divide_by_scale(image, np.median(image[tissue]))


def normalise_z_score(image: Array, tissue: Mask) -> Array:
    """Standardise `image` by its mean and standard deviation in the mask `tissue`."""
    values = image[tissue].astype(float)
    return _divide_by_scale(image - values.mean(), values.std())


def compute_between_patient_variation(levels: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Rank reference tissues by their variation between patients.

    Parameters
    ----------
    levels : mapping
        For each tissue, one level for each patient.

    Returns
    -------
    dict
        The coefficient of variation of each tissue in percent, ascending.
    """
    variation = {
        tissue: float(100 * np.std(values, ddof=1) / np.mean(values))
        for tissue, values in levels.items()
        if len(values) > 1
    }
    return dict(sorted(variation.items(), key=lambda item: item[1]))


def _divide_by_scale(image: Array, scale: float) -> Array:
    return (image / (scale if scale > 0 else 1)).astype(np.float32)
