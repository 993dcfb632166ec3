"""Queries of Slicer's own DICOM database."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import slicer

from ..errors import InputError


def list_studies() -> dict[str, tuple[str, str, str, str]]:
    """Return each MRI study's patient name, ID, date and description by its UID, newest first."""
    database, studies = _require_database(), {}
    for patient in database.patients():
        name = database.fieldForPatient("PatientsName", patient)
        patient_id = database.fieldForPatient("PatientID", patient)
        for uid in database.studiesForPatient(patient):
            series_uids = database.seriesForStudy(uid)
            if any(database.fieldForSeries("Modality", each) == "MR" for each in series_uids):
                date = format_iso_date(database.fieldForStudy("StudyDate", uid))
                studies[uid] = name, patient_id, date, database.descriptionForStudy(uid)
    return dict(sorted(studies.items(), key=lambda item: item[1][2], reverse=True))


def list_study_files(study_uid: str) -> list[str]:
    """Return the files of a study. Raises `InputError` if the database has none."""
    _require_database()
    if not (paths := find_study_files(study_uid)):
        raise InputError(f"Slicer's DICOM database has no study {study_uid}.")
    return paths


def find_study_files(study_uid: str) -> list[str]:
    """Return the files of a study, or an empty list."""
    database = _get_database()
    series_uids = database.seriesForStudy(study_uid) if database and study_uid else ()
    return [path for uid in series_uids for path in database.filesForSeries(uid)]


def find_instance_files(instance_uids: Sequence[str]) -> list[str]:
    """Return the file of each instance, or an empty list if any is missing."""
    database = _get_database()
    paths = [database.fileForInstance(uid) for uid in instance_uids] if database else []
    return list(dict.fromkeys(paths)) if all(paths) else []


def format_iso_date(date: str) -> str:
    """Convert a DICOM date, YYYYMMDD, to YYYY-MM-DD."""
    return f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 else date


def _get_database() -> Any:
    database = getattr(slicer, "dicomDatabase", None)
    return database if database is not None and database.isOpen else None


def _require_database() -> Any:
    if (database := _get_database()) is None:
        raise InputError("Slicer has no DICOM database yet: import a study with Add DICOM Data.")
    return database
