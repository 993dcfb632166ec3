"""Bringing one case's result directory up to date, without replacing a signed reading."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from typing import Literal

from ..common.errors import InputError
from ..execution.cases import load_case
from ..export.result_files import FINDINGS_FILE_NAME, build_findings, write_result
from ..export.versions import (
    SignedReadingError,
    StudyMismatchError,
    check_same_study,
    read_signed_reading,
)
from ..io.dicom import read_identity
from ..io.hashing import hash_engine, hash_json
from ..io.output import hash_file, is_intact, write_atomically
from ..io.tables import CaseRow
from ..pipeline.result import Result
from ..report.picture import render_thumbnail
from .detector import Detector, archive_result

THUMBNAIL_FILENAME = "thumbnail.jpg"
REANALYSIS_DIRECTORY_NAME = "reanalysis"
_KEYS_FILENAME = ".prostate-cad-keys.json"  # outside the manifest, so that signing keeps it


@dataclass(frozen=True)
class _ResultKeys:
    """Hashes from a case's last analysis. The field names are the stored keys."""

    cache_key: str = ""  # the input files, the model and the engine
    inputs_key: str = ""  # the images, masks and values that were used
    result_key: str = ""  # the findings, and the DICOM instances and identity that they refer to
    findings_hash: str = ""  # the findings.json that it wrote


@dataclass(frozen=True)
class ResultUpdate:
    """What `update_result` did. `result_key` is empty if a signed reading was kept instead."""

    status: Literal["done", "unchanged"]
    result_key: str = ""


def is_result_current(case: CaseRow, directory: Path, detector: Detector) -> bool:
    """Return whether `directory` has this case's intact result, or a reading signed since."""
    keys = _read_keys(directory)
    with suppress(InputError, OSError):
        # A new study is hashed by its worker instead, so that the first results come sooner.
        if keys.cache_key and keys.cache_key == detector.compute_cache_key(case):
            if _is_last_writer(directory, keys):
                return is_intact(directory, "detect")
            return read_signed_reading(directory) is not None
    return False


def update_result(
    case: CaseRow,
    directory: Path,
    detector: Detector,
    *,
    may_replace_study: bool = False,
    keep_equal_result: bool = False,
    before_write: Callable[[], None] | None = None,
) -> ResultUpdate:
    """Analyse a case and write its result.

    If `directory` has a signed reading, only a new signed reading in the case's inputs amends it.
    Otherwise it is kept, and the result goes to `reanalysis/` if the inputs have changed.

    Parameters
    ----------
    case : CaseRow
    directory : Path
    detector : Detector
    may_replace_study : bool
        Move another study's unsigned result to `outdated/`, instead of raising.
    keep_equal_result : bool
        Keep an earlier result with the same `result_key`, and thus its DICOM UIDs.
    before_write : callable, optional
        Called between detection and the first change to `directory`. It may block or raise.

    Returns
    -------
    ResultUpdate

    Raises
    ------
    InputError
        If the case is unusable, or `directory` belongs to another study or is unwritable.
    """
    cache_key = detector.compute_cache_key(case)
    result = detector.detect(load_case(case)[0])
    if before_write:
        before_write()
    previous = _read_keys(directory)
    keys = _ResultKeys(
        cache_key, _hash_inputs(result), _hash_result(result), previous.findings_hash
    )
    is_signed = read_signed_reading(directory) is not None
    try:
        check_same_study(directory, result.study)
    except StudyMismatchError as error:
        if is_signed or not may_replace_study:
            raise InputError(
                "the output directory has another study's result under this case name: rename "
                "the case, or choose another directory."
            ) from error
        archive_result(directory, "detect", FINDINGS_FILE_NAME)

    is_last_writer = _is_last_writer(directory, previous)
    has_new_inputs = keys.inputs_key != previous.inputs_key
    is_equal = keep_equal_result and is_last_writer and keys.result_key == previous.result_key
    if is_equal and is_intact(directory, "detect"):
        _write_keys(directory, keys)
        return ResultUpdate("done", keys.result_key)
    # A table's unchanged reading must not amend one that was signed elsewhere since.
    if not is_signed or is_last_writer or has_new_inputs:
        with suppress(SignedReadingError):
            _write_with_thumbnail(result, directory)
            findings_hash = hash_file(directory / FINDINGS_FILE_NAME)
            _write_keys(directory, replace(keys, findings_hash=findings_hash))
            return ResultUpdate("done", keys.result_key)
    is_reanalysed = has_new_inputs and bool(previous.inputs_key)
    if is_reanalysed:
        _write_with_thumbnail(result, directory / REANALYSIS_DIRECTORY_NAME)
    _write_keys(directory, replace(keys, findings_hash=""))
    return ResultUpdate("done" if is_reanalysed else "unchanged")


def archive_unsigned_result(directory: Path) -> str:
    """Move an unsigned result to `outdated/`; return a sentence that says so, or ""."""
    with suppress(OSError):  # an unreadable findings.json may be a signed one
        if read_signed_reading(directory) is None:
            return archive_result(directory, "detect", FINDINGS_FILE_NAME)
    return ""


def _write_with_thumbnail(result: Result, directory: Path) -> None:
    write_result(result, directory, extra_files={THUMBNAIL_FILENAME: render_thumbnail(result)})


def _hash_inputs(result: Result) -> str:
    study = result.study
    reading = study.reading.to_json() if study.reading else None
    return hash_json(dict(study.hashes), study.psa, study.age, study.high_b_value, reading)


def _hash_result(result: Result) -> str:
    """Hash the result without the files' bytes, which a PACS alters when it forwards them."""
    files = result.study.dicom.t2_files if result.study.dicom else ()
    identity = list(map(str, astuple(read_identity(files[0])))) if files else None
    file_names = sorted(Path(file).name for file in files)
    return hash_json(hash_engine(), build_findings(result), identity, file_names)


def _is_last_writer(directory: Path, keys: _ResultKeys) -> bool:
    path = directory / FINDINGS_FILE_NAME
    return path.exists() and hash_file(path) == keys.findings_hash


def _read_keys(directory: Path) -> _ResultKeys:
    try:
        return _ResultKeys(**json.loads((directory / _KEYS_FILENAME).read_bytes()))
    except (OSError, ValueError, TypeError):
        return _ResultKeys()


def _write_keys(directory: Path, keys: _ResultKeys) -> None:
    write_atomically(directory / _KEYS_FILENAME, json.dumps(asdict(keys)).encode())
