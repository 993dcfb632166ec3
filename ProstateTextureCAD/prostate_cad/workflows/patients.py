"""Group studies by patient, and order them by date."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..execution.cases import CaseSource
from ..io.dicom import StudyIdentity, find_studies, is_dicom, read_identity
from ..io.selectors import split_selector
from ..io.tables import CaseRow
from .sources import StudySource, find_name_errors, list_sources


@dataclass(frozen=True)
class DatedStudy:
    """One dated study. A DICOM date could identify the patient, so only its year is shown."""

    case: CaseRow
    study_date: date
    time: str
    display_date: str | None  # ISO, where the user gave it

    @property
    def title(self) -> str:
        return self.display_date or str(self.study_date.year)


@dataclass(frozen=True, eq=False)
class PatientHistory:
    """A patient's studies, oldest first, or the `error` that prevents follow-up."""

    name: str  # of the output directory
    origin: str  # identifies the patient: for display only
    studies: Sequence[DatedStudy] = ()
    error: str | None = None
    has_single_study: bool = False
    has_directory: bool = True


def group_by_patient(
    cases: CaseSource | Sequence[Mapping[str, Any]], output_directory: Path
) -> list[PatientHistory]:
    """Group studies by their `patient` column, or else by their DICOM headers.

    Parameters
    ----------
    cases : path or sequence
        As for `follow_up`.
    output_directory : Path
        May hold the patient directories of earlier runs, whose names are reused.

    Returns
    -------
    list of PatientHistory

    Raises
    ------
    InputError
        If a study has neither a patient nor DICOM headers.
    """
    if not isinstance(cases, str | Path):
        cases = [case if isinstance(case, CaseRow) else _build_case_row(case) for case in cases]
    groups: dict[tuple[str, str], list[tuple[StudySource, StudyIdentity | None]]] = defaultdict(
        list
    )
    for source in list_sources(cases):
        case, identity = source.case, _read_identity(source)
        if not case.patient and not identity:
            reason = case.error or "it has no patient: follow-up needs patient and date columns."
            raise InputError(f"{case.display_name}: {reason}")
        # Studies without identifiers are never grouped.
        header_key = "" if case.patient or not identity else identity.patient_key or case.name
        groups[case.patient, header_key].append((source, identity))
    patients = [
        _build_history(name, studies, output_directory) for (name, _), studies in groups.items()
    ]
    return [
        replace(
            patient,
            error=f"the patient cannot name a directory: {error_message}",
            has_directory=False,
            has_single_study=False,
        )
        if error_message
        else patient
        for patient, error_message in zip(
            patients, find_name_errors([p.name for p in patients]), strict=True
        )
    ]


def _build_history(
    name: str, studies: Sequence[tuple[StudySource, StudyIdentity | None]], output_directory: Path
) -> PatientHistory:
    # A patient's ID is short enough to guess from its hash; a study's UID is not. An existing
    # directory, with its review, is reused when an earlier study is added.
    names = [f"patient-{source.case.name.removeprefix('study-')}" for source, _ in studies]
    pseudonym = next(
        (each for each in names if not name and os.path.lexists(output_directory / each)), names[0]
    )
    patient = PatientHistory(name or pseudonym, "" if name else studies[0][0].patient)
    if len(studies) == 1:
        error_message = "there is only one study of him, and different patients are never compared."
        return replace(patient, error=error_message, has_single_study=True)
    try:
        return replace(patient, studies=_sort_by_date(studies))
    except InputError as error:
        return replace(patient, error=str(error))


def _sort_by_date(studies: Sequence[tuple[StudySource, StudyIdentity | None]]) -> list[DatedStudy]:
    identified = [(source.case.display_name, identity) for source, identity in studies if identity]
    for (first_name, first), (second_name, second) in combinations(identified, 2):
        if first.is_other_patient(second):
            raise InputError(
                f"by the ID, name or birth date in their DICOM headers, {first_name} and "
                f"{second_name} are of different patients."
            )
    scans = []
    name_errors = find_name_errors([source.case.name for source, _ in studies])
    for (source, identity), error_message in zip(studies, name_errors, strict=True):
        case, provided = source.case, None if source.found else source.case.date
        if not (study_date := provided or (identity and identity.date)) or error_message:
            missing = "it has no date, so the visits' order is unknown: give one in a date column."
            raise InputError(f"{case.display_name}: {case.error or error_message or missing}")
        scans.append(
            DatedStudy(
                case,
                study_date,
                identity.time if identity else "",
                provided.isoformat() if provided else None,
            )
        )
    scans.sort(key=lambda scan: (scan.study_date, scan.time))
    for before, after in pairwise(scans):
        if before.study_date == after.study_date and before.time in ("", after.time):
            raise InputError(
                f"{before.case.display_name} and {after.case.display_name} have the same date, "
                "so their order is unknown."
            )
    return scans


def _read_identity(source: StudySource) -> StudyIdentity | None:
    """Read the identity in the DICOM headers of a study's T2, if it has any."""
    if source.found:
        return source.found.identity
    provided = source.case.inputs.get("t2") or source.case.inputs.get("dicom")
    if (study := source.case.inputs.get("study")) and study.dicom:
        provided = [*study.dicom.t2_files, None]
    provided = provided[0] if isinstance(provided, list) else provided
    with suppress(InputError):  # loading the study reports the error
        if isinstance(provided, str | Path) and is_dicom(provided):
            path = split_selector(provided)[0]
            is_image = path.is_file() and path.suffix != ".zip" and path.name.upper() != "DICOMDIR"
            identities = (
                [read_identity(path)] if is_image else [s.identity for s in find_studies(path)]
            )
            return identities[0] if len(identities) == 1 else None
    return None


def _build_case_row(visit: Mapping[str, Any]) -> CaseRow:
    inputs = dict(visit)
    name, patient, study_date = (
        str(inputs.pop(key, None) or "") for key in ("case", "patient", "date")
    )
    try:
        return CaseRow(
            name, inputs, patient, date=date.fromisoformat(study_date) if study_date else None
        )
    except ValueError as error:
        raise InputError(f'{name}: the date is "{study_date}": write it as 2021-03-24.') from error
