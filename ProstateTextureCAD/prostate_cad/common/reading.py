"""The reader's assessment of a study: one type and one parser for the engine and the panel."""

from __future__ import annotations

import datetime
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .errors import InputError
from .pirads import INADEQUATE, SCORING_TABLES, Score

MAX_LESION_COUNT = 50
MAX_LESION_NUMBER = 99
SEQUENCES = ("t2", "dwi", "dce")
_SCORES = (1, 2, 3, 4, 5, INADEQUATE)
# The allowed values of each enumerated key.
CHOICES: dict[str, tuple[Score, ...]] = {
    "t2": _SCORES,
    "dwi": _SCORES,
    "dce": ("positive", "negative", INADEQUATE),
    "epe": ("none", "possible", "definite"),
    "zone": ("PZ", "TZ", "CZ", "AFS"),
    "scoring_table": SCORING_TABLES,
    "pirads": _SCORES,
    "pi_qual": (1, 2, 3),
    "protocol": ("biparametric", "multiparametric"),
    "inadequate_sequences": SEQUENCES,
    "seminal_vesicles": ("none", "left", "right", "both"),
}
MAX_TEXT_LENGTHS = {
    "reader": 64,
    "label": 120,
    "comment": 1000,
    "indication": 1000,
    "lymph_nodes": 1000,
    "bones": 1000,
    "other_findings": 2000,
    "impression": 10_000,
}
_SINGLE_LINE_KEYS = ("reader", "label", "comment")
_VALUE_SYNONYMS = {
    "dce": {"+": "positive", "true": "positive", "-": "negative", "false": "negative"},
    "epe": {"false": "none", "true": "definite"},
}
_KEY_HINTS = {"ece": "epe", "extraprostatic_extension": "epe", "contrast": "dce", "adc": "dwi"}
_MAX_FILE_BYTES = 1_000_000


@dataclass(frozen=True)
class LesionScores:
    """The reader's scores of one lesion. None means not stated."""

    label: int | str | None = None  # the mask's label or segment name in the `lesion` input
    t2: Score | None = None
    dwi: Score | None = None
    dce: str | None = None
    epe: str | None = None  # extraprostatic extension
    zone: str | None = None  # confirms or corrects the measured zone
    pirads: Score | None = None  # overrides the derived category
    comment: str | None = None
    number: int | None = None  # in the report; independent of the scores
    scoring_table: str | None = None  # for a lesion in the CZ or AFS

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that `parse_lesion_scores` reads."""
        return asdict(self)


@dataclass(frozen=True)
class Reading:
    """The reader's assessment of one study. None means not stated.

    Examples
    --------
    >>> reading = Reading(lesions=(LesionScores(1, t2=3, dwi=4),)).sign("AB")
    >>> parse_reading(reading.to_json()) == reading, reading.amend().version
    (True, 2)
    """

    reader: str = ""
    lesions: tuple[LesionScores, ...] = ()
    label: str | None = None  # printed on every page
    date: str | None = None  # of signing, YYYY-MM-DD
    impression: str | None = None  # the reader's own text, never generated
    pirads: Score | None = None
    pi_qual: int | None = None
    protocol: str | None = None
    inadequate_sequences: tuple[str, ...] = ()
    indication: str | None = None
    seminal_vesicles: str | None = None  # invasion
    lymph_nodes: str | None = None
    bones: str | None = None
    other_findings: str | None = None
    signed: bool = False
    version: int = 1

    def sign(self, reader: str | None = None) -> Reading:
        """Return a signed copy, dated today. Raises `InputError` if it is invalid or unnamed."""
        today = datetime.date.today().isoformat()
        return parse_reading(replace(self, reader=reader or self.reader, date=today, signed=True))

    def amend(self) -> Reading:
        """Return the draft of the next version of a signed reading. A draft is returned as is."""
        if not self.signed:
            return self
        return replace(self, signed=False, date=None, version=self.version + 1)

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that `parse_reading` reads."""
        return vars(self) | {
            "lesions": [scores.to_json() for scores in self.lesions],
            "inadequate_sequences": list(self.inadequate_sequences),
        }


def read_reading(path: str | Path) -> Reading:
    """Read a reading from a JSON file.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    Reading

    Raises
    ------
    InputError
        If the file is unreadable, larger than 1 MB, not JSON or not a valid reading.
    """
    try:
        with Path(path).open("rb") as stream:
            encoded = stream.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from error
    if len(encoded) > _MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds a reading's size limit of {_MAX_FILE_BYTES} bytes.")
    try:
        content = json.loads(encoded, object_pairs_hook=_normalise_keys)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON file ({error}).") from error
    return parse_reading(content)


def parse_reading(content: Any) -> Reading:
    """Validate a reading's JSON object.

    Parameters
    ----------
    content : dict or Reading
        Keys and enumerated values are case-insensitive. `signed` defaults to true: providing a
        reading under one's name is how it is signed outside the panel.

    Returns
    -------
    Reading

    Raises
    ------
    InputError
        If a key is unknown, duplicated or missing, or a value is invalid.
    """
    subject = "The reading"
    values = _validate_keys(content, Reading, subject)
    signed = values.get("signed", True)
    if not isinstance(signed, bool):
        raise InputError(f'{subject} has "signed": {_quote(signed)}. It must be true or false.')
    texts: dict[str, Any] = {
        key: _parse_text(values.get(key), key) for key in MAX_TEXT_LENGTHS if key != "comment"
    }
    reader = texts.pop("reader") or ""
    if signed and not reader:
        raise InputError('The reading needs "reader": the reader\'s name or initials.')
    choices = {
        key: _parse_choice(values.get(key), key, subject)
        for key in ("pirads", "pi_qual", "protocol", "seminal_vesicles")
    }
    return Reading(
        reader,
        _parse_lesions(values.get("lesions")),
        date=_parse_date(values.get("date")),
        inadequate_sequences=_parse_sequences(values.get("inadequate_sequences")),
        signed=signed,
        version=_parse_integer(values.get("version"), "version", subject, 9999) or 1,
        **texts,
        **choices,
    )


def parse_lesion_scores(content: Any, subject: str = "A lesion of the reading") -> LesionScores:
    """Validate one entry of a reading's `lesions`.

    Parameters
    ----------
    content : dict or LesionScores
    subject : str
        How error messages name the entry.

    Returns
    -------
    LesionScores

    Raises
    ------
    InputError
        If a key is unknown or duplicated, or a value is invalid.
    """
    values = _validate_keys(content, LesionScores, subject)
    label = values.get("label")
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    if isinstance(label, bool) or not isinstance(label, int | str | None):
        raise InputError(f'{subject} has "label": {_quote(label)}. It must be a number or a name.')
    scores = LesionScores(
        label,
        comment=_parse_text(values.get("comment"), "comment"),
        number=_parse_integer(values.get("number"), "number", subject, MAX_LESION_NUMBER),
        **{key: _parse_choice(values[key], key, subject) for key in values if key in CHOICES},
    )
    if scores.zone in SCORING_TABLES and scores.scoring_table not in (None, scores.zone):
        raise InputError(
            f'{subject} has "zone": "{scores.zone}" and "scoring_table": '
            f'"{scores.scoring_table}". Only a CZ or AFS lesion has a choice of table.'
        )
    return scores


def _parse_lesions(entries: Any) -> tuple[LesionScores, ...]:
    if not isinstance(entries, list | tuple):
        raise InputError('The reading needs "lesions": a list, which is empty if there are none.')
    if len(entries) > MAX_LESION_COUNT:
        raise InputError(
            f"The reading lists {len(entries)} lesions; the limit is {MAX_LESION_COUNT}."
        )
    lesions = tuple(
        parse_lesion_scores(entry, f"Entry {index} of the reading's lesions")
        for index, entry in enumerate(entries, 1)
    )
    for number, count in Counter(scores.number for scores in lesions).items():
        if number and count > 1:
            raise InputError(f'The reading has {count} lesions with "number": {number}.')
    return lesions


def _normalise_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Build a dict with lower-case keys. Raises `InputError` on a duplicate key."""
    values = {}
    for key, value in pairs:
        if (normalised_key := str(key).strip().lower()) in values:
            raise InputError(f"The reading has the key {_quote(key)} twice in one object.")
        values[normalised_key] = value
    return values


def _validate_keys(content: Any, record_type: type, subject: str) -> dict[str, Any]:
    """Return `content` with lower-case keys, all of which are fields of `record_type`."""
    if isinstance(content, Reading | LesionScores):
        content = vars(content)
    if not isinstance(content, Mapping):
        raise InputError(f"{subject} must be a JSON object, not a {type(content).__name__}.")
    values = _normalise_keys(content.items())
    allowed_keys = [field.name for field in fields(record_type)]
    for key in values:
        if key not in allowed_keys:
            matches = get_close_matches(_KEY_HINTS.get(key, key), allowed_keys, 1, 0.65)
            hint = f' Did you mean "{matches[0]}"?' if matches else ""
            raise InputError(
                f"{subject} has the unknown key {_quote(key)}.{hint} "
                f"The allowed keys are {', '.join(allowed_keys)}."
            )
    return values


def _parse_choice(value: Any, key: str, subject: str) -> Any:
    if value is None:
        return None
    spellings = {str(choice).lower(): choice for choice in CHOICES[key]}
    spellings |= _VALUE_SYNONYMS.get(key, {})
    spelling = str(value).strip().lower().removesuffix(".0")
    if spelling not in spellings:
        allowed = ", ".join(map(str, CHOICES[key]))
        raise InputError(f'{subject} has "{key}": {_quote(value)}. It must be one of {allowed}.')
    return spellings[spelling]


def _parse_sequences(value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple) else [value]
    parsed = {_parse_choice(name, "inadequate_sequences", "The reading") for name in names}
    return tuple(name for name in SEQUENCES if name in parsed)


def _parse_integer(value: Any, key: str, subject: str, max_value: int) -> int | None:
    if value is None:
        return None
    value = int(value) if isinstance(value, str) and value.isdecimal() and len(value) < 9 else value
    if isinstance(value, bool) or value not in range(1, max_value + 1):
        raise InputError(
            f'{subject} has "{key}": {_quote(value)}. It must be an integer from 1 to {max_value}.'
        )
    return int(value)


def _parse_text(value: Any, key: str) -> str | None:
    """Return printable text with normalised whitespace, or None if it is blank."""
    if value is None:
        return None
    max_length = MAX_TEXT_LENGTHS[key]
    if isinstance(value, bool) or not isinstance(value, str | int) or len(str(value)) > max_length:
        raise InputError(f'The reading\'s "{key}" must be text of at most {max_length} characters.')
    lines = [" ".join(line.split()) for line in str(value).strip().splitlines()]
    if any(character < " " or "\ud800" <= character <= "\udfff" for character in "".join(lines)):
        raise InputError(f'The reading\'s "{key}" contains a character that cannot be printed.')
    return (" " if key in _SINGLE_LINE_KEYS else "\n").join(lines) or None


def _parse_date(value: Any) -> str | None:
    try:
        return datetime.datetime.fromisoformat(str(value)).date().isoformat() if value else None
    except ValueError as error:
        raise InputError(f'The reading\'s "date" is {_quote(value)}: use YYYY-MM-DD.') from error


def _quote(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= 40 else text[:40] + "…"
