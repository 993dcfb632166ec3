"""The cumulative distribution of a region's ADC (Ayyad et al. 2022)."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...volume import Array, Mask

MAX_ADC = 4000  # 10⁻⁶ mm²/s; free water at body temperature has about 3000


def compute_adc_cdf(adc: Array, prefix: str, step_count: int = 100) -> dict[str, float]:
    """Sample the cumulative distribution of ADC values at fixed thresholds.

    Parameters
    ----------
    adc : 1-D array
        In 10⁻⁶ mm²/s.
    prefix : str
        Start of each feature name.
    step_count : int
        Number of equal steps up to MAX_ADC. A fixed range keeps patients independent.

    Returns
    -------
    dict of float
        `PREFIX_under_A` is the fraction of `adc` that is at most A.
    """
    thresholds = np.arange(1, step_count + 1) * MAX_ADC // step_count
    fractions = np.searchsorted(np.sort(adc), thresholds, side="right") / adc.size
    names = (f"{prefix}_under_{threshold}" for threshold in thresholds)
    return dict(zip(names, fractions.tolist(), strict=True))


def compute_adc_cdfs(
    images: Mapping[float, Array], mask: Mask, step_count: int = 100
) -> dict[str, float]:
    """Compute the distribution of ADC = ln(S₀ / S) / (b − b₀) at each b-value above the lowest, b₀.

    Parameters
    ----------
    images : mapping of float to array
        Diffusion-weighted images by b-value in s/mm².
    mask : bool array
    step_count : int
        As for `compute_adc_cdf`.

    Returns
    -------
    dict of float
        `adc_bB_under_A` is the fraction of `mask` whose ADC at b = B is at most A.
    """
    min_b, *other_b_values = sorted(images)
    logs = {b: np.log(np.maximum(image[mask], 1e-30), dtype=float) for b, image in images.items()}
    features: dict[str, float] = {}
    for b in other_b_values:
        adc = 1e6 * (logs[min_b] - logs[b]) / (b - min_b)
        features |= compute_adc_cdf(adc, f"adc_b{b:g}", step_count)
    return features
