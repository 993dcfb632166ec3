"""A training set: a directory of reviewed studies which `train` reads directly.

    training-set.json                  the format's version
    linking.key                        the secret under which patient IDs are hashed
    studies/STUDY/images-HASH/         voxels and geometry alone
    studies/STUDY/0001/review.json     one save, with its masks and the label at that time

No file is ever changed or removed. A save becomes visible by one rename, so reading needs no lock.
"""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..common.reading import Reading, parse_reading
from ..study import IMAGE_INPUTS, NUMBER_INPUTS, PATH_INPUTS, Study
from ..volume import Grid, Volume
from .hashing import hash_image, hash_json
from .loading import read_study, save_study
from .output import hash_file, write_atomically
from .reviews import (
    BENIGN_CATEGORIES,
    Finding,
    Review,
    TrainingLabel,
    combine_reviews,
    resample_binary_mask,
)
from .tables import CaseRow
from .volumes import read_volume, write_volume

__all__ = [
    "Finding",
    "Review",
    "SavedCase",
    "list_cases",
    "list_reviews",
    "read_training_set",
    "save_review",
]

FORMAT_VERSION = 1
_FORMAT_FILE_NAME = "training-set.json"
_RECORD_FILE_NAME = "review.json"
_KEY_FILE_NAME = "linking.key"
_LOCK_TIMEOUT_SECONDS = 120
_SCORE_KEYS = ("label", "t2", "dwi", "dce", "epe", "zone", "scoring_table", "pirads")
# Labels without this `rule` counted an unbiopsied PI-RADS 1 or 2 lesion as cancer.
_LABEL_RULE = 2


@dataclass(frozen=True)
class SavedCase:
    """The current state of one study in a training set."""

    name: str
    version: int
    status: str  # "cancer", "no cancer" or "unlabelled"
    reason: str  # why it has no label, or no lesion mask
    readers: int
    reader_dice: float | None


def save_review(
    directory: str | Path, study: Study, review: Review, patient_id: str | None = None
) -> SavedCase:
    """Add a review to a training set. It supersedes the same reader's earlier review.

    Parameters
    ----------
    directory : str or Path
        The training set, which is created if it does not exist.
    study : Study
    review : Review
        Only the scores of its reading are stored: free text may identify the patient.
    patient_id : str, optional
        Links a patient's studies, and is kept only as a keyed hash.

    Returns
    -------
    SavedCase

    Raises
    ------
    InputError
        If the training set is locked, unwritable or of a newer format. Nothing is saved then.

    Examples
    --------
    >>> from prostate_cad.phantom import phantom
    >>> study = phantom(pixel_mm=1.0, field_mm=80)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_review(directory, study, Review("AB", [Finding(study.lesion, pirads=4)])).status
    'cancer'
    """
    from filelock import FileLock, Timeout

    directory = Path(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".lock", timeout=_LOCK_TIMEOUT_SECONDS):
            if not (directory / _FORMAT_FILE_NAME).exists():
                _write_key(directory)
                write_atomically(
                    directory / _FORMAT_FILE_NAME, b'{"format_version": %d}\n' % FORMAT_VERSION
                )
            _check_format(directory)
            with suppress(OSError):  # the key was left out, or is another user's
                if (directory / _KEY_FILE_NAME).stat().st_mode & 0o007:
                    (directory / _KEY_FILE_NAME).chmod(0o600)
            return _read_saved_case(_add_version(directory, study, review, patient_id))
    except Timeout as error:
        raise InputError(f"{directory} is locked by another save: try again.") from error
    except OSError as error:
        raise InputError(
            f"Nothing was saved in {directory} ({error.strerror or error})."
        ) from error


def list_cases(directory: str | Path) -> list[SavedCase]:
    """List the studies of a training set.

    Parameters
    ----------
    directory : str or Path

    Returns
    -------
    list of SavedCase

    Raises
    ------
    InputError
        If `directory` is not a training set, or a record is corrupt.
    """
    return [_read_saved_case(version) for version in _list_latest_versions(Path(directory))]


def list_reviews(directory: str | Path, name: str) -> list[Review]:
    """List each reader's latest review of one study.

    Parameters
    ----------
    directory : str or Path
    name : str
        The study's `SavedCase.name`.

    Returns
    -------
    list of Review

    Raises
    ------
    InputError
        If `directory` is not a training set, or a record is corrupt.
    """
    _check_format(Path(directory))
    return _select_latest(map(_read_review, _list_versions(Path(directory, "studies", name))))


def read_training_set(directory: str | Path) -> list[CaseRow]:
    """Read each study of a training set with its current label.

    Parameters
    ----------
    directory : str or Path

    Returns
    -------
    list of CaseRow
        A study with a corrupt record has an `error`.

    Raises
    ------
    InputError
        If `directory` is not a training set, or is empty.
    """
    cases = []
    for version in _list_latest_versions(Path(directory).absolute()):
        case = CaseRow(version.parent.name, {}, location=Path(directory).name)
        try:
            with _open_record(version) as record:
                _update_label(record, version)
                label = record["label"]
                case = replace(
                    case,
                    inputs=_resolve_inputs(record["inputs"], version.parent),
                    patient=record["patient"] or "",
                    cancer=label["cancer"],
                    pirads=label["pirads"],
                    reader_dice=label["reader_dice"],
                    has_model_lesion_mask=any(
                        (finding["drawn_by"], finding["verdict"]) == ("model", "accepted")
                        for finding in record["findings"]
                    ),
                    unlabelled_reason=label["reason"] if label["cancer"] is None else None,
                )
        except InputError as error:
            case = replace(case, error=str(error))
        cases.append(case)
    if not cases:
        raise InputError(f"The training set {directory} holds no studies yet.")
    return cases


def _add_version(directory: Path, study: Study, review: Review, patient_id: str | None) -> Path:
    study_directory, grid = directory / "studies" / hash_image(study.image), study.image.grid
    versions = _list_versions(study_directory)
    target = study_directory / f"{int(versions[-1].name) + 1 if versions else 1:04d}"
    inputs, patient = _read_inherited_inputs(versions[-1], study) if versions else ({}, None)
    reviews = _select_latest([*(_read_review(version, grid) for version in versions), review])
    label = combine_reviews(reviews, grid)
    if patient_id and patient_id.strip():
        patient = _hash_patient_id(directory, patient_id)
    with _create_staging_directory(directory) as staging:
        written = _write_study(study, label, staging)
        findings = [_write_finding(f, n, grid, staging) for n, f in enumerate(review.findings, 1)]
        images = _store_images(written, staging, study_directory)
        for input_name, value in written.items():
            parent_name = images if input_name in IMAGE_INPUTS else target.name
            inputs[input_name] = (
                f"{parent_name}/{value.name}" if input_name in PATH_INPUTS else float(value)
            )
        record = {
            "reader": review.reader,
            "no_lesion": review.no_lesion,
            "pirads": review.pirads,
            "grade": review.grade,
            "model": review.model,
            "findings": findings,
            "reading": _serialise_scores(review),
            "patient": patient,
            "inputs": inputs,
            "affine": grid.affine.tolist(),
            "label": _serialise_label(label, reviews),
        }
        (staging / _RECORD_FILE_NAME).write_text(json.dumps(record, indent=1), encoding="utf-8")
        _commit(staging, target)
    return target


def _serialise_scores(review: Review) -> dict[str, Any] | None:
    """Return a review's reading without its free text, which may identify the patient."""
    if not (reading := review.reading):
        return None
    lesions = [
        {key: value for key in _SCORE_KEYS if (value := getattr(scores, key)) is not None}
        for scores in reading.lesions
    ]
    keys = ("pirads", "pi_qual", "protocol", "inadequate_sequences", "seminal_vesicles")
    return {"reader": review.reader, "lesions": lesions} | {k: getattr(reading, k) for k in keys}


def _serialise_label(label: TrainingLabel, reviews: Collection[Review]) -> dict[str, Any]:
    categories = [review.study_category for review in reviews]
    categories += [each for review in reviews for each in review.get_accepted_categories().values()]
    return {
        "cancer": label.cancer,
        "reason": label.reason,
        "readers": len(reviews),
        "reader_dice": label.reader_dice,
        "pirads": max((each for each in categories if isinstance(each, int)), default=None),
        "rule": _LABEL_RULE,
    }


def _update_label(record: dict[str, Any], version: Path) -> None:
    """Correct, in `record` alone, a label that an earlier rule derived from benign categories."""
    if record["label"].get("rule") == _LABEL_RULE:
        return
    grid = read_volume(path).grid if (path := next(version.glob("*.nrrd"), None)) else None
    reviews = _select_latest(_read_review(each, grid) for each in _list_versions(version.parent))
    categories = {each for review in reviews for each in review.get_accepted_categories().values()}
    if categories.isdisjoint(BENIGN_CATEGORIES):
        return
    grid = grid or next(finding.mask.grid for review in reviews for finding in review.findings)
    label = combine_reviews(reviews, grid)
    record["label"] = _serialise_label(label, reviews)
    record["inputs"].pop("lesion", None)
    if label.lesion is not None:
        record["inputs"]["lesion"] = _write_corrected_mask(Volume(label.lesion, grid), version)


def _write_corrected_mask(mask: Volume, version: Path) -> Path:
    """Add the mask to the version's directory or, if that is read-only, to a temporary one."""
    name = f"lesion-rule-{_LABEL_RULE}.nrrd"
    if not (version / name).exists():
        temporary_path = Path(_get_temporary_directory().name, f"{secrets.token_hex(8)}.nrrd")
        write_volume(mask, temporary_path)
        try:
            write_atomically(version / name, temporary_path.read_bytes())
        except OSError:
            return temporary_path
    return version.absolute() / name


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Create a directory that is removed when the process exits."""
    directory = tempfile.TemporaryDirectory()
    atexit.register(directory.cleanup)
    return directory


def _read_inherited_inputs(version: Path, study: Study) -> tuple[dict[str, Any], str | None]:
    """Return the last save's inputs and patient, which a save with fewer inputs inherits."""
    with _open_record(version) as record:
        has_same_geometry = np.allclose(record["affine"], study.image.grid.affine, atol=0.01)
        inputs = {
            input_name: value
            for input_name, value in record["inputs"].items()
            if input_name in ("psa", "age") or (has_same_geometry and input_name != "lesion")
        }
        if study.high_b:
            inputs.pop("high_b_value", None)
        return inputs, record["patient"]


def _write_study(study: Study, label: TrainingLabel, staging: Path) -> dict[str, Any]:
    """Write the study without its automatic masks, which training segments again."""
    lesion = None if label.lesion is None else Volume(label.lesion, study.image.grid)
    cleared: dict[str, Any] = dict.fromkeys(study.automatic)
    written = save_study(replace(study, lesion=lesion, **cleared), staging)
    read_study(**written)  # a file that a full disk truncated must not be committed
    return written


def _write_finding(finding: Finding, number: int, grid: Grid, staging: Path) -> dict[str, Any]:
    mask = resample_binary_mask(finding.mask, grid)
    if finding.status == "accepted" and not mask.any():
        raise InputError(f"Finding {number} is accepted, but its mask is empty on this image.")
    path = staging / f"finding-{number}.nrrd"
    write_volume(Volume(mask, grid), path)
    read_volume(path)
    return {
        "drawn_by": finding.get_mask_origin(grid),
        "verdict": finding.status,
        "pirads": finding.pirads,
        "grade": finding.grade,
    }


def _store_images(written: Mapping[str, Any], staging: Path, study_directory: Path) -> str:
    """Move the images to a directory named for their content, which later saves share."""
    images = staging / "images"
    images.mkdir()
    for input_name in written.keys() & IMAGE_INPUTS:
        for path in list(staging.glob(f"{input_name}.*")):
            path.rename(images / path.name)
    name = "images-" + hash_json({path.name: hash_file(path) for path in images.iterdir()})[:12]
    if (study_directory / name).exists():
        shutil.rmtree(images)
    else:
        _commit(images, study_directory / name)
    return name


@contextmanager
def _create_staging_directory(directory: Path) -> Iterator[Path]:
    staging = directory / ".partial"
    shutil.rmtree(staging, ignore_errors=True)  # left by a killed save; this one holds the lock
    staging.mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _commit(source: Path, target: Path) -> None:
    for path in source.iterdir():
        with path.open("rb+") as stream:
            os.fsync(stream.fileno())
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _write_key(directory: Path) -> None:
    """Write a new secret, through a temporary file since that is created owner-only."""
    with tempfile.NamedTemporaryFile("w", dir=directory, prefix=".", delete=False) as stream:
        stream.write(secrets.token_hex())
    Path(stream.name).replace(directory / _KEY_FILE_NAME)


def _hash_patient_id(directory: Path, patient_id: str) -> str:
    """Compute a slow, keyed hash: IDs are short enough for an exhaustive search."""
    key = (directory / _KEY_FILE_NAME).read_bytes()
    text = patient_id.strip().casefold().encode()
    return hashlib.pbkdf2_hmac("sha256", text, key, 200_000, dklen=12).hex()


def _check_format(directory: Path) -> None:
    try:
        is_newer = (
            json.loads((directory / _FORMAT_FILE_NAME).read_bytes())["format_version"]
            > FORMAT_VERSION
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{directory} is not a training set: it has no usable {_FORMAT_FILE_NAME}."
        ) from error
    if is_newer:
        raise InputError(
            f"{directory} was made by a newer version of ProstateTextureCAD: upgrade it."
        )


def _list_versions(study_directory: Path) -> list[Path]:
    numbered = (path for path in study_directory.glob("[0-9]*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name))


def _list_latest_versions(directory: Path) -> list[Path]:
    _check_format(directory)
    return [
        found[-1]
        for study_directory in sorted(directory.glob("studies/*"))
        if (found := _list_versions(study_directory))
    ]


@contextmanager
def _open_record(version: Path) -> Iterator[dict[str, Any]]:
    """Yield a version's record. A missing or mistyped key raises `InputError`."""
    try:
        yield json.loads((version / _RECORD_FILE_NAME).read_bytes())
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{version} is corrupt ({error}).") from error


def _read_review(version: Path, grid: Grid | None = None) -> Review:
    """Read a saved review. Its masks are given `grid`, in case the study's origin has changed."""

    def read_mask(number: int) -> Volume:
        saved = read_volume(version / f"finding-{number}.nrrd")
        return Volume(saved.array > 0, grid or saved.grid)

    with _open_record(version) as record:
        findings = [
            Finding(read_mask(number), entry["verdict"], None, entry["pirads"], entry["grade"])
            for number, entry in enumerate(record["findings"], 1)
        ]
        values = {name: record[name] for name in ("no_lesion", "pirads", "grade", "model")}
        return Review(record["reader"], findings, **values, reading=_parse_stored_reading(record))


def _parse_stored_reading(record: Mapping[str, Any]) -> Reading | None:
    """Return None for invalid scores, which earlier releases stored without validation."""
    with suppress(InputError):
        return parse_reading(record.get("reading"))
    return None


def _select_latest(reviews: Iterable[Review]) -> list[Review]:
    """Keep each reader's last review. Case and punctuation of a name are ignored."""
    by_reader = {"".join(filter(str.isalnum, each.reader.casefold())): each for each in reviews}
    return list(by_reader.values())


def _resolve_inputs(inputs: Mapping[str, Any], study_directory: Path) -> dict[str, Any]:
    numbers = {
        input_name: inputs[input_name] for input_name in NUMBER_INPUTS if input_name in inputs
    }
    return numbers | {
        input_name: str(study_directory / inputs[input_name])
        for input_name in PATH_INPUTS
        if input_name in inputs
    }


def _read_saved_case(version: Path) -> SavedCase:
    with _open_record(version) as record:
        _update_label(record, version)
        label = record["label"]
        status = {True: "cancer", False: "no cancer", None: "unlabelled"}[label["cancer"]]
        values = (label[name] for name in ("reason", "readers", "reader_dice"))
        return SavedCase(version.parent.name, int(version.name), status, *values)
