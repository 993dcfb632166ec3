"""The limits within which a lesion's measurements vary between repeat scans."""

from __future__ import annotations

from math import log

SIMULATED_MODEL = "fusion.t2-dwi"
# The ratio, larger over smaller, that 95% of simulated repeat scans stay within.
# `python -m benchmarks.repeat_scans` measures them; docs/follow-up.md gives the method.
REPEAT_RATIOS = {
    "reader": {
        "volume_ml": 1.24,
        "diameter_mm": 1.15,
        "largest_dimension_mm": 1.1,
        "adc_median": 1.12,
    },
    "model": {
        "volume_ml": 1.98,
        "diameter_mm": 1.51,
        "largest_dimension_mm": 1.65,
        "adc_median": 1.1,
    },
}


def exceeds_repeatability(change: float, measure: str, lesions_from: str) -> bool:
    """Return whether a relative `change` (0.6 is +60%) of `measure` exceeds its repeat limit.

    `lesions_from` is "reader" or "model".
    """
    return abs(log(1 + change)) > log(REPEAT_RATIOS[lesions_from][measure])
