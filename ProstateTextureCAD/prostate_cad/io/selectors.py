"""The `PATH:SELECTOR` syntax, which selects a segment, a volume or a DICOM series."""

from __future__ import annotations

import os
import re
from pathlib import Path

_INTEGER = re.compile(r"([0-9]{1,12})(\.0*)?")


def split_selector(source: str | Path) -> tuple[Path, str]:
    """Split `FILE:SELECTOR` or `DIRECTORY:SERIES_NUMBER`.

    Parameters
    ----------
    source : str or Path
        The path and the selector may both contain colons.

    Returns
    -------
    path : Path
        The existing file or directory, or the whole of `source` if there is none.
    selector : str
        Empty if there is none.
    """
    text = str(source)
    for end in (len(text), *(colon.start() for colon in re.finditer(":", text))):
        path, selector = text[:end], text[end + 1 :].strip()
        may_be_directory = end == len(text) or parse_index(selector) is not None
        # Unlike pathlib, os.path returns False for a name that is too long.
        if os.path.isfile(path) or (may_be_directory and os.path.isdir(path)):  # noqa: PTH112, PTH113
            return Path(path), selector
    return Path(text), ""


def parse_index(selector: str) -> int | None:
    """Return the non-negative integer that `selector` denotes, as "2" or "2.0", or None."""
    match = _INTEGER.fullmatch(selector.strip())
    return int(match[1]) if match else None
