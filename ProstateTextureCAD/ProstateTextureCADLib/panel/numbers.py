"""Parsing a number as a user types it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..errors import InputError


def parse_number(text: str, entry: Mapping[str, Any]) -> float | None:
    """Parse a typed number, with a decimal point or comma and optionally its unit.

    Parameters
    ----------
    text : str
    entry : dict
        The input's entry in the catalog, with `label`, `unit` and `limits`.

    Returns
    -------
    float or None
        None if `text` is blank.

    Raises
    ------
    InputError
        If `text` is not a number within the limits, or its comma may be a thousands separator.
    """
    digits = text.lower().strip().removesuffix(entry["unit"].lower()).strip()
    if not text.strip():
        return None
    subject, (min_value, max_value) = f'The {entry["label"]} "{text.strip()}"', entry["limits"]
    if not re.fullmatch(r"[0-9]+[.,]?[0-9]*|[.,][0-9]+", digits):
        raise InputError(f"{subject} is not a number.")
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", digits):
        meanings = f"{digits.replace(',', '.')} or {digits.replace(',', '')}"
        raise InputError(f"{subject} is ambiguous: type {meanings}.")
    value = float(digits.replace(",", "."))
    if not (value and min_value <= value <= max_value):
        limits = f"{min_value:g} to {max_value:g} {entry['unit']}"
        raise InputError(f"{subject} is outside the range {limits}.")
    return value
