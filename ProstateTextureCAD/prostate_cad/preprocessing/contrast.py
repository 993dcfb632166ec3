"""Estimate a high-b image's b-value and shading from its contrast with the ADC."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..features.brightness import BENIGN_ADC, compute_restriction
from ..features.local import apply_band_pass, apply_masked_gaussian
from ..volume import Array, Mask, Volume, compute_bounding_box
from .decay import SignalDecay

# In benign tissue, log signal falls with the ADC at a slope that is this much less than the
# b-value, ± 170, because tissue with a higher ADC also has a longer T2.
_SHINE_THROUGH = 560.0
_SLOPE_TOLERANCE = 480.0
_MIN_SLOPES = {1200: 280.0, 2000: 960.0}  # of an image above each b-value, despite its noise floor
# Perfusion in the fit raises the ADC of all tissue: the gland's lower quartile and its median.
_MAX_GLAND_ADC = (1400.0, 1700.0)
_SLOPES, _B_VALUES = (250, 600, 1000, 1450), (800, 1400, 1400, 2000)
_TISSUE_ADC = (500.0, 2200.0)  # neither fat nor fluid
_MIN_AREA_MM2 = 200.0
_MIN_ADC_STD = 25.0

_GAIN_SIGMA_MM = 7.0
_LOG_GAIN_RANGE = (0.5, 1.5)  # the log gain's range over a gland: typical, and beside a prosthesis
_FULL_CORRECTION_SHADING = 0.2  # from this value the gain is corrected in full
_MAX_GAIN_GRADIENT_PER_MM = 0.05
_EDGE_UNCERTAINTY_MM = 3.0  # how far the edge of a shadow may be misplaced


@dataclass(frozen=True, eq=False)
class HighBContrast:
    """The slope of log signal against ADC in benign tissue, and the shading of the image."""

    slope: float | None = None  # s/mm²; None if there is too little benign tissue
    shading: float = 0.0  # 0 for a typical image, up to 1
    gain: Array | float = 1.0  # the divisor that corrects the shading
    is_adc_inflated: bool = False  # as by perfusion; `slope` then says nothing of the b-value

    @property
    def b_value(self) -> float | None:
        """The b-value in s/mm² at which a typical gland has this slope; None if unknown."""
        if self.slope is None or self.is_adc_inflated:
            return None
        return float(np.interp(self.slope, _SLOPES, _B_VALUES))

    def contradicts(self, b_value: float) -> bool:
        """Return whether the slope is clear evidence against the stated `b_value`, in s/mm²."""
        if self.slope is None or self.shading or self.is_adc_inflated:
            return False
        # The noise floor flattens the slope, so a low slope is weaker evidence than a high one.
        is_too_flat = any(b_value > b and self.slope < slope for b, slope in _MIN_SLOPES.items())
        return is_too_flat or self.slope > b_value - _SHINE_THROUGH + _SLOPE_TOLERANCE


def measure_contrast(decay: SignalDecay, gland: Mask) -> HighBContrast:
    """Regress the image of the highest b-value on the ADC, in benign tissue.

    Parameters
    ----------
    decay : SignalDecay
        With at least one weighted image.
    gland : ndarray of bool
        On `decay.grid`.

    Returns
    -------
    HighBContrast
    """
    low, high = _TISSUE_ADC
    tissue = gland & decay.valid & (decay.adc > low) & (decay.adc < high) & (decay.high_b > 0)
    if not tissue.any():
        return HighBContrast()
    box, spacing_mm = compute_bounding_box(tissue, (0, 2, 2)), decay.grid.spacing_mm
    adc, tissue, signal = decay.adc[box], tissue[box], decay.high_b[box]
    log_signal = np.log(np.where(tissue, signal / np.median(signal[tissue]), 1))
    restricted = compute_restriction(adc, tissue, spacing_mm)
    slope = _fit_slope(log_signal, adc, tissue & (restricted < 1 / 3), spacing_mm)
    if slope is None:
        return HighBContrast()
    # After the ADC's contribution is removed, the residual over a gland is the gain.
    deficit = restricted * np.maximum(BENIGN_ADC - adc, 0)
    residual = log_signal + 1e-6 * (max(slope, 0) * adc - _SHINE_THROUGH * deficit)
    log_gain, shading = _estimate_log_gain(residual, tissue * (1.01 - restricted), spacing_mm)
    quartiles = np.percentile(decay.adc[gland & decay.valid], (25, 50))
    is_adc_inflated = bool((quartiles > _MAX_GLAND_ADC).all())
    if not shading:
        return HighBContrast(slope, is_adc_inflated=is_adc_inflated)
    gain = Volume(
        np.exp(min(shading / _FULL_CORRECTION_SHADING, 1) * log_gain), decay.grid.crop(box)
    )
    return HighBContrast(
        slope, shading, gain.resample_array(decay.grid, extend=True), is_adc_inflated
    )


def _fit_slope(log_signal: Array, adc: Array, benign: Mask, spacing_mm: Array) -> float | None:
    if np.count_nonzero(benign) * spacing_mm[1:].prod() < _MIN_AREA_MM2:
        return None
    adc_detail = apply_band_pass(adc, benign, spacing_mm)
    if adc_detail.std() < _MIN_ADC_STD:
        return None
    return float(
        -1e6
        * (adc_detail @ apply_band_pass(log_signal, benign, spacing_mm))
        / (adc_detail @ adc_detail)
    )


def _estimate_log_gain(residual: Array, weights: Array, spacing_mm: Array) -> tuple[Array, float]:
    """Return the smooth component of `residual`, and its excess range from 0 to 1.

    The gain is biased upwards at the edge of a signal void, whose bright side would otherwise
    resemble a lesion.
    """
    residual, log_gain = residual - np.median(residual[weights > 0]), np.zeros_like(residual)
    for _ in range(2):  # the second pass restores the slopes that the first flattened
        power = np.exp(2 * np.clip(residual - log_gain, -3, 1.5))
        log_gain += np.log(apply_masked_gaussian(power, weights, _GAIN_SIGMA_MM / spacing_mm)) / 2
    low, high = np.percentile(log_gain, (5, 95), weights=weights, method="inverted_cdf")
    gradients = [
        np.gradient(log_gain, spacing_mm[i], axis=i) for i in range(3) if residual.shape[i] > 1
    ]
    excess_gradient = np.maximum(np.linalg.norm(gradients, axis=0) - _MAX_GAIN_GRADIENT_PER_MM, 0)
    return log_gain + _EDGE_UNCERTAINTY_MM * excess_gradient, float(
        np.interp(high - low, _LOG_GAIN_RANGE, (0, 1))
    )
