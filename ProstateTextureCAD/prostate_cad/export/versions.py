"""What may replace the result in a directory, and the archive of superseded signed versions."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from itertools import count, product
from math import dist
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..io.dicom import read_identity
from ..io.hashing import hash_image, hash_json
from ..io.output import copy_written_files, write_atomically
from ..pipeline.result import Result
from ..reading.assessment import assign_lesion_numbers, match_lesion_scores
from ..study import Study

FINDINGS_FILE_NAME = "findings.json"
VERSIONS_DIRECTORY_NAME = "versions"

type Findings = dict[str, Any]  # the content of findings.json


class StudyMismatchError(InputError):
    """The output directory holds the result of another study."""


class SignedReadingError(InputError):
    """The output directory holds a signed reading, and the new result is not signed."""


def get_study_key(study: Study) -> str:
    """Compute a name for a study that holds no identity.

    Parameters
    ----------
    study : Study

    Returns
    -------
    str
        24 hexadecimal digits: a hash of a DICOM study's UID and patient, whichever series are
        selected, or else a hash of the T2 or ultrasound image.
    """
    return _hash_dicom_identity(study) or hash_image(study.image)


def compute_study_hashes(study: Study) -> dict[str, str | None]:
    """Return `provenance.study` of `findings.json`, by which a later run recognises the study."""
    return {"dicom": _hash_dicom_identity(study), "image": hash_image(study.image)}


def read_signed_reading(directory: str | Path) -> dict[str, Any] | None:
    """Read the signed reading of a result.

    Parameters
    ----------
    directory : str or Path

    Returns
    -------
    dict or None
        `reading` of `findings.json`; None if there is no result, no reading or only a draft.
    """
    return get_signed_reading(_read_findings(Path(directory)))


def get_signed_reading(findings: Findings | None) -> dict[str, Any] | None:
    """Return `findings["reading"]` if it is signed. Before drafts existed, every reading was."""
    reading = findings and findings.get("reading")
    return {"version": 1} | reading if reading and reading.get("signed", True) else None


def read_previous_findings(directory: Path) -> list[Findings]:
    """Read the archived versions, oldest first, and then the current result."""
    archived = filter(
        None, map(_read_findings, directory.glob(f"{VERSIONS_DIRECTORY_NAME}/[0-9]*"))
    )
    ordered = sorted(archived, key=lambda each: (get_signed_reading(each) or {}).get("version", 0))
    return [*ordered, *filter(None, [_read_findings(directory)])]


def check_same_study(directory: str | Path, study: Study) -> None:
    """Raise `StudyMismatchError` if `directory` holds the result of another study."""
    history = read_previous_findings(Path(directory))
    if history and not _is_same_study(study, history[-1]):
        raise _create_mismatch_error(Path(directory))


def validate_replacement(
    study: Study, previous: Findings, directory: Path, replace_unsigned: bool
) -> None:
    """Check that a result of `study` may follow `previous` in `directory`.

    Raises
    ------
    StudyMismatchError
        If `previous` is of another study, unless it is unsigned and `replace_unsigned` is set.
    SignedReadingError
        If `previous` is signed and `study` has no signed reading.
    """
    is_signed = get_signed_reading(previous) is not None
    if (is_signed or not replace_unsigned) and not _is_same_study(study, previous):
        raise _create_mismatch_error(directory)
    if is_signed and not (study.reading and study.reading.signed):
        raise SignedReadingError(
            f"{directory} holds a signed reading, which only a signed amendment can follow: "
            "give a signed reading, or choose another output directory."
        )


def inherit_lesion_numbers(result: Result, signed_readings: list[dict[str, Any]]) -> Result:
    """Give each lesion the number that it had in earlier versions, and a new lesion an unused one.

    Two lesions are the same if their centroids are within half the larger one's size. An entry's
    own `number` takes precedence.
    """
    reading = result.study.reading
    assert reading is not None
    matched = match_lesion_scores(reading, result.study.lesion_parts or result.drawn_lesions)
    # Later versions overwrite earlier ones, so each number has its latest position.
    earlier = {each["number"]: each for version in signed_readings for each in version["lesions"]}
    pairs = sorted(
        (distance_mm, index, number)
        for (index, lesion), (number, other) in product(
            enumerate(result.drawn_lesions), earlier.items()
        )
        if (distance_mm := dist(lesion.centroid_lps_mm, other["centroid_lps_mm"]))
        <= max(lesion.diameter_mm, other["diameter_mm"]) / 2
    )
    for _, index, number in pairs:
        if matched[index].number is None and all(each.number != number for each in matched):
            matched[index] = replace(matched[index], number=number)
    numbers = assign_lesion_numbers(matched, result.drawn_lesions, reserved=list(earlier))
    lesions = tuple(
        replace(scores, number=number) for scores, number in zip(matched, numbers, strict=True)
    )
    return replace_reading(result, lesions=lesions)


def replace_reading(result: Result, **changes: Any) -> Result:
    """Return `result` with these fields of its study's reading changed."""
    assert result.study.reading is not None
    reading = replace(result.study.reading, **changes)
    return replace(result, study=replace(result.study, reading=reading))


def archive_signed_version(directory: Path) -> None:
    """Copy the current result, if it is signed, to `versions/N`. The caller holds the lock."""
    if not (reading := read_signed_reading(directory)):
        return
    findings, root = _read_findings(directory), directory / VERSIONS_DIRECTORY_NAME
    # A name is taken only if an interrupted run archived this version, or the user made it.
    paths = (root / f"{reading['version']}{f'-{n}' if n > 1 else ''}" for n in count(1))
    target = next(path for path in paths if not path.exists() or _read_findings(path) == findings)
    if target.exists():
        return
    staging = root / ".partial"
    shutil.rmtree(staging, ignore_errors=True)
    copy_written_files(directory, "detect", staging)
    write_atomically(staging / FINDINGS_FILE_NAME, (directory / FINDINGS_FILE_NAME).read_bytes())
    staging.rename(target)


def _create_mismatch_error(directory: Path) -> StudyMismatchError:
    return StudyMismatchError(
        f"{directory} holds the result of another study: choose another output directory."
    )


def _read_findings(directory: Path) -> Findings | None:
    """Return None unless `directory` has a `findings.json` that this package could have written."""
    try:
        findings = json.loads((directory / FINDINGS_FILE_NAME).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return findings if isinstance(findings, dict) and "provenance" in findings else None


def _hash_dicom_identity(study: Study) -> str | None:
    if not (study.dicom and study.dicom.t2_files):
        return None
    identity = read_identity(study.dicom.t2_files[0])
    return hash_json(identity.study_uid, identity.patient_key)[:24] if identity.study_uid else None


def _is_same_study(study: Study, findings: Findings) -> bool:
    provenance = findings["provenance"]
    if stored := provenance.get("study"):
        current = compute_study_hashes(study)
        kind = "dicom" if stored["dicom"] and current["dicom"] else "image"
        return bool(stored[kind] == current[kind])
    input_name = "t2" if study.t2 else "ultrasound"
    return bool(provenance["inputs_sha256"].get(input_name) == study.hashes.get(input_name))
