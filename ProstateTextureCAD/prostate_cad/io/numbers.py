"""Parse numbers as people and spreadsheets write them."""

from __future__ import annotations

import re
import unicodedata

from ..common.errors import InputError

UNIT_PATTERNS = {
    "psa": "ng/ml|[uμ]g/l",
    "age": "y|yrs?|years?",
    "pixel_mm": "mm",
    "high_b_value": "s/mm\\^?2",
}

_BOOLEAN_VALUES = {"yes": 1, "y": 1, "true": 1, "no": 0, "n": 0, "false": 0}
_CENSORED_COLUMNS = ("psa", "age")
_BOUND = re.compile(r"([<>]=?|[≤≥⩽⩾]|less than|under|over)\s*(.+)|(.+?)\s*(\+|or older)")


class CensoredNumber(float):
    """The bound of a value that is reported as beyond it, such as a PSA of "<0.1"."""

    text: str = ""  # the value as it was written


def normalise_name(text: str) -> str:
    """Return `text` case-folded and in Unicode's NFKC form, as some file systems compare it."""
    return unicodedata.normalize("NFKC", text).casefold()


def parse_number(column: str, text: str, decimal_mark: str = ".") -> float:
    """Parse a non-negative number, such as "7,5 ng/ml", "1.400", "<0.1" or ">89".

    Parameters
    ----------
    column : str
        The input or table column, which determines the permitted unit.
    text : str
    decimal_mark : {".", ","}
        The table's decimal mark. The other one is accepted unless it could group thousands.

    Returns
    -------
    float
        A `CensoredNumber` for a bound on `psa` or `age`. An age of ">89" is 90.

    Raises
    ------
    InputError
        If `text` is not a number, or is ambiguous.
    """
    value = normalise_name(text).strip().lstrip("'")
    if column == "cancer" and value in _BOOLEAN_VALUES:
        return _BOOLEAN_VALUES[value]
    value = re.sub(rf"\s*({UNIT_PATTERNS.get(column, '')})$", "", value)
    if column not in _CENSORED_COLUMNS or not (bound := _BOUND.fullmatch(value)):
        return _parse_decimal(column, value, text, decimal_mark)
    number = _parse_decimal(column, bound[2] or bound[3], text, decimal_mark)
    censored = CensoredNumber(number + (column == "age" and bound[1] in (">", "over")))
    censored.text = value
    return censored


def _parse_decimal(column: str, value: str, text: str, decimal_mark: str) -> float:
    # A thousands separator is unambiguous if it is a space, or if a decimal mark follows.
    if grouped := re.fullmatch(r"\d{1,2}([ '’]|[.,](?=\d{3}[.,]))\d{3}((?!\1)[.,]\d+)?", value):
        value = value.replace(grouped[1], "")
    if column == "high_b_value":  # no b-value is as low as 1.4
        value = re.sub(r"^(\d)[.,](\d{3})$", r"\1\2", value)
    grouped = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", value)
    if grouped and grouped[1] != decimal_mark:
        raise InputError(
            f'{column} is "{text}", which could be {value.replace(grouped[1], "")} or a decimal: '
            f'write it with no thousands mark, and "{decimal_mark}" for decimals.'
        )
    if not re.fullmatch(r"\+?(\d{1,9}([.,]\d*)?|[.,]\d+)(e[-+]?\d\d?)?", value):
        raise InputError(f'{column} is "{text}", which is not a number of zero or more.')
    return float(value.replace(",", "."))
