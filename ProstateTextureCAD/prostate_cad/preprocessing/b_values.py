"""Select and validate the b-values that a model reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..study import DiffusionSeries
from .decay import SHELL_TOLERANCE, group_shells

MAX_B_VALUE = 5000


def select_b_values(series: DiffusionSeries, max_count: int) -> list[float]:
    """Return at most `max_count` of the distinct b-values of `series`, evenly spaced by rank."""
    acquired = [b for b, _ in group_shells(series)]
    indices = np.linspace(0, len(acquired) - 1, min(len(acquired), max_count))
    return [acquired[round(index)] for index in indices]


def validate_b_values(b_values: Sequence[Any], min_count: int, max_count: int) -> list[int]:
    """Validate the b-values of a setting.

    Parameters
    ----------
    b_values : sequence
        In s/mm².
    min_count, max_count : int
        Limits on the number of distinct values.

    Returns
    -------
    list of int
        The distinct values, rounded and ascending.

    Raises
    ------
    InputError
        If a value or their count is out of range.
    """
    is_valid = all(isinstance(b, int | float) and 0 <= b <= MAX_B_VALUE for b in b_values)
    if not is_valid or not min_count <= len(distinct := {round(b) for b in b_values}) <= max_count:
        raise InputError(
            f"The method takes {min_count} to {max_count} b-values, each from 0 to {MAX_B_VALUE}."
        )
    return sorted(distinct)


def describe_missing_b_values(
    series: DiffusionSeries, b_values: Sequence[float]
) -> tuple[str, ...]:
    """Return a note naming those of `b_values` that `series` lacks, or an empty tuple."""
    missing = [b for b in b_values if min(abs(series.b_values - b)) > SHELL_TOLERANCE]
    if not missing:
        return ()
    return (
        f"The model reads b = {', '.join(map(str, missing))}, which this study lacks: "
        "each was computed from the nearest acquired b-value and the ADC.",
    )
