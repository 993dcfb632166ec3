"""What a segment's name means, for the engine and the Slicer panel."""

from __future__ import annotations

import re
from typing import Literal

SegmentRole = Literal["gland", "pz", "tz", "lesion", "reference"]

SEGMENT_LIST_PREFIX = "Segments: "

_MAX_NAME_LENGTH = 200
# Each pattern must match the whole name, in lower case and with punctuation replaced by spaces.
_ROLE_PATTERNS: dict[SegmentRole, str] = {
    "lesion": r"(.* )?(lesion|tumou?r|cancer|target|finding)s?( ?\d+| .*)?",
    "gland": r"(whole ?)?(prostate|gland|prostate gland)( gland)?|wg",
    "pz": r"(prostate )?(pz|peripheral( ?zone)?)( of( the)? prostate)?( pz)?",
    "tz": r"(prostate )?(tz|(transition(al)?|central)( ?(zone|gland))?)"
    r"( of( the)? prostate)?( tz)?",
    "reference": r"reference( tissue)?|ischio ?(anal|rectal) fossa",
}
# A target volume is a radiotherapy structure that contains healthy tissue.
_EXCLUDED = re.compile(r"\b(no|non|not|benign|negative|normal|rejected|target volume)\b")
_SAFE_WORD = re.compile(
    r"(lesion|tumou?r|cancer|target|finding|segment|label|roi|index|gtv|ctv|ptv|pirads)s?\d{0,2}"
    r"|whole|prostate|gland|wg|[ptc]z(a|p|pl|pm)?|afs|peripheral|transition|central|zone|reference"
    r"|tissue|left|right|anterior|posterior|apex|mid|base|no|non|not|benign|normal|rejected"
    r"|bladder|rectum|urethra|seminal|vesicles?|[a-z]?\d{1,2}",
    re.IGNORECASE,
)


def get_segment_role(name: str | None) -> SegmentRole | None:
    """Return the anatomical role that a segment's name denotes.

    Parameters
    ----------
    name : str or None
        The segment's name, in any case and with any punctuation.

    Returns
    -------
    {"gland", "pz", "tz", "lesion", "reference"} or None
        None for an unknown or negated name, such as "Segment_1" or "no cancer".

    Examples
    --------
    >>> [get_segment_role(name) for name in ("Peripheral_Zone", "PZ lesion 2", "benign lesion")]
    ['pz', 'lesion', None]
    """
    words = " ".join(_split_words(name)).lower()
    if _EXCLUDED.search(words):
        return None
    matches = (role for role, pattern in _ROLE_PATTERNS.items() if re.fullmatch(pattern, words))
    return next(matches, None)


def redact_segment_name(name: str | None) -> str:
    """Return only the anatomical terms of `name`, which is free text and may identify a patient.

    Examples
    --------
    >>> redact_segment_name("Smith_J 03.02.1951 left lesion 2")
    'left lesion 2'
    """
    without_dates = re.sub(r"\d+([-./ _]\d+){2,}", " ", (name or "")[:_MAX_NAME_LENGTH])
    return " ".join(filter(_SAFE_WORD.fullmatch, _split_words(without_dates)))


def redact_segment_list(message: str) -> str:
    """Return an error `message` with the names after `SEGMENT_LIST_PREFIX` redacted."""
    text, prefix, names = message.partition(SEGMENT_LIST_PREFIX)
    return text + prefix + re.sub(r'"([^"]*)"', _redact_quoted_name, names)


def _redact_quoted_name(match: re.Match[str]) -> str:
    return f'"{redact_segment_name(match[1]) or "…"}"'


def _split_words(name: str | None) -> list[str]:
    return re.findall(r"[^\W_]+", (name or "")[:_MAX_NAME_LENGTH])
