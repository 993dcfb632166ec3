"""A private disk cache of checksummed entries, so that an interrupted run resumes."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ..common.errors import InputError
from ..io.hashing import hash_json
from ..io.output import hash_file, write_atomically

RETENTION_DAYS = 14
_ENTRY_FILENAME = re.compile(r"\.?[0-9a-f]{64}\.(json|npz|npy)(\.[0-9a-f]{32}\.partial)?")


def get_cache_root() -> Path:
    """Return `$PROSTATE_CAD_CACHE`, or else the user's cache directory."""
    return Path(os.environ.get("PROSTATE_CAD_CACHE") or user_cache_path("prostate-cad")).absolute()


def open_cache(root: str | Path | None = None) -> Path:
    """Create the feature cache with owner-only access, and delete its expired entries.

    Parameters
    ----------
    root : str or Path, optional
        The parent directory; by default `get_cache_root()`.

    Returns
    -------
    Path
        The directory of the entries.

    Raises
    ------
    InputError
        If the directory cannot be created.
    """
    directory = Path(root or get_cache_root()).absolute() / "features"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
    except OSError as error:
        message = f"The cache {directory} cannot be written to ({error.strerror})."
        raise InputError(message) from error
    for path in directory.iterdir():
        with suppress(FileNotFoundError):  # a concurrent run may have deleted it
            is_expired = time.time() - path.stat().st_mtime > RETENTION_DAYS * 86400
            if is_expired and _ENTRY_FILENAME.fullmatch(path.name):
                path.unlink()
    return directory


def read_cache_entry(entry: Path, *suffixes: str) -> Any:
    """Read an entry's JSON content and reset its expiry.

    Parameters
    ----------
    entry : Path
        The cache directory joined with the entry's SHA-256 key.
    *suffixes : str
        Suffixes of the data files that belong to the entry.

    Returns
    -------
    object or None
        None if any file is missing or fails the checksum.
    """
    try:
        for suffix in (*suffixes, ".json"):
            os.utime(entry.with_suffix(suffix))
        content, checksum = json.loads(entry.with_suffix(".json").read_bytes())
        return content if checksum == _compute_checksum(entry, content, suffixes) else None
    except (FileNotFoundError, ValueError, TypeError):
        return None


def write_cache_entry(entry: Path, content: Any, *suffixes: str) -> None:
    """Write an entry's JSON content, with a checksum of it and of the entry's data files.

    Parameters
    ----------
    entry, *suffixes
        As for `read_cache_entry`. The data files must already exist.
    content : object
        JSON values.
    """
    text = json.dumps([content, _compute_checksum(entry, content, suffixes)])
    write_atomically(entry.with_suffix(".json"), text.encode())


def _compute_checksum(entry: Path, content: Any, suffixes: Sequence[str]) -> str:
    return hash_json(entry.name, content, [hash_file(entry.with_suffix(each)) for each in suffixes])
