"""List and open the files of a directory or a zip archive. A member is `ARCHIVE.zip/NAME`.

Archives are never extracted, so that no copy of a patient's files remains on disk.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from io import BufferedReader
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from ...common.errors import InputError
from ..selectors import parse_index, split_selector

DicomInput = str | Path | Sequence[str | Path]

DICOM_SUFFIXES = (".dcm", ".ima", ".dicom")
MAX_FILES = 50_000
MAX_UNPACKED_GB = 50
_MAX_MEMBER_GB = 2


def is_archive(path: Path) -> bool:
    """Return whether `path` is a zip file on disk."""
    return path.suffix.lower() == ".zip" and path.is_file()


def split_series_number(source: str | Path) -> tuple[Path, int | None]:
    """Split `STUDY:NUMBER` into the directory or archive, and the series number or None."""
    path, selector = split_selector(source)
    number = parse_index(selector)
    return (Path(source), None) if number is None or is_series_file(path) else (path, number)


def describe_source(source: DicomInput) -> str:
    """Return the name of `source` for error messages."""
    return str(source) if isinstance(source, str | Path) else "the selected study"


def list_files(source: DicomInput) -> list[Path]:
    """List every file that reading `source` may open. A single file implies its siblings.

    Raises InputError if `source` does not exist, or exceeds a limit.
    """
    if not isinstance(source, str | Path):
        return [Path(file) for file in source]
    path, _ = split_series_number(source)
    if not os.path.exists(path):  # noqa: PTH110, since pathlib raises if the name is too long
        raise InputError(f"{path} does not exist.")
    if is_archive(path):
        return list_archive_members(path)
    directory = path if path.is_dir() else path.parent
    files = list(islice(walk_files(directory, not is_series_file(path)), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"{path} contains over {MAX_FILES:,} files: give one study's directory.")
    return list(dict.fromkeys([path, *files])) if is_series_file(path) else files


def is_series_file(path: Path) -> bool:
    """Return whether `path` is a file that denotes its own series, and not a whole study."""
    return path.is_file() and not is_archive(path) and path.stem.upper() != "DICOMDIR"


def walk_files(directory: Path, recursive: bool = True) -> Iterator[Path]:
    """Yield the files that are not hidden, following symbolic links. Raises InputError."""
    pending, visited = [directory], set()
    try:
        while pending:
            current = pending.pop()
            status = current.stat()
            if (inode := (status.st_dev, status.st_ino or current)) in visited:
                continue
            visited.add(inode)
            with os.scandir(current) as listing:
                entries = sorted((e for e in listing if e.name[0] != "."), key=lambda e: e.name)
            yield from (current / entry.name for entry in entries if entry.is_file())
            pending += [current / e.name for e in reversed(entries) if recursive and e.is_dir()]
    except OSError as error:
        raise InputError(f"{directory} cannot be read in full ({error.strerror}).") from None


def list_archive_members(archive: Path) -> list[Path]:
    """List the members of a zip archive that are not hidden. Raises InputError."""
    return list(_get_archive(archive)[1])


def open_file(path: Path, buffer_bytes: int = 2**16) -> BufferedReader:
    """Open a file for reading, on disk or in an archive."""
    try:
        return BufferedReader(path.open("rb", buffering=0), buffer_bytes)
    except (NotADirectoryError, FileNotFoundError):
        for archive in filter(is_archive, path.parents):
            zip_file, entries = _get_archive(archive)
            if path in entries:
                return BufferedReader(zip_file.open(entries[path]), buffer_bytes)  # type: ignore[arg-type]
        raise


def _get_archive(archive: Path) -> tuple[ZipFile, dict[Path, ZipInfo]]:
    status = archive.stat()
    return _open_archive(
        archive, status.st_size, status.st_ctime_ns, status.st_mtime_ns, os.getpid()
    )


@lru_cache(maxsize=1)
def _open_archive(archive: Path, *_version: int) -> tuple[ZipFile, dict[Path, ZipInfo]]:
    """Open an archive and index its members. `_version` is part of the cache key only."""
    try:
        zip_file = ZipFile(archive)
    except (BadZipFile, OSError, ValueError, NotImplementedError):
        raise InputError(f"{archive} is damaged or cut short: copy it again.") from None
    entries = {}
    for entry in sorted(zip_file.infolist(), key=lambda entry: entry.filename):
        parts = [part for part in re.split(r"[/\\:]", entry.filename) if part not in ("", ".")]
        if entry.flag_bits & 1:
            raise InputError(f"{archive} is protected by a password: unpack it first.")
        if parts and not entry.is_dir() and not any(part.startswith(".") for part in parts):
            entries[archive.joinpath(*parts)] = entry
    sizes_gb = [entry.file_size / 2**30 for entry in entries.values()] or [0]
    if (
        len(entries) > MAX_FILES
        or sum(sizes_gb) > MAX_UNPACKED_GB
        or max(sizes_gb) > _MAX_MEMBER_GB
    ):
        raise InputError(
            f"{archive} is over the limits for an archive: {MAX_FILES:,} files, "
            f"{_MAX_MEMBER_GB} GB for one and {MAX_UNPACKED_GB} GB in all. Unpack it first."
        )
    return zip_file, entries
