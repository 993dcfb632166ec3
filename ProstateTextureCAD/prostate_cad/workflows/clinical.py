"""The table of `--clinical`: PSA by accession number or patient ID."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import InputError
from ..io.dicom import find_studies
from ..io.numbers import normalise_name, parse_number
from ..io.tables import (
    TableRow,
    is_missing_value,
    normalise_heading,
    read_table_rows,
)
from ..study import INPUTS
from .sources import StudySource

_ACCESSION_HEADINGS = {"accession", "accessionnumber", "accessionno"}
_PATIENT_HEADINGS = {"patient", "patientid"}


@dataclass(frozen=True)
class PsaLookup:
    """A study's PSA in ng/ml, or why its rows are unusable. Both are empty if it has no row."""

    value: float | None = None
    error: str = ""


@dataclass(frozen=True)
class _ClinicalRow:
    number: int
    accession: str
    patient_id: str
    psa: float | None  # None if the cell is invalid


class ClinicalTable:
    """Rows indexed by normalised accession number and patient ID."""

    def __init__(self, rows: Iterable[_ClinicalRow] = ()) -> None:
        self._by_accession: dict[str, list[_ClinicalRow]] = defaultdict(list)
        self._by_patient: dict[str, list[_ClinicalRow]] = defaultdict(list)
        for row in rows:
            self._by_accession[row.accession].append(row)
            self._by_patient[row.patient_id].append(row)

    def find_psa(self, accession: str, patient_id: str) -> PsaLookup:
        """Find a study's PSA: by `accession`, or else among the patient's rows for no other study.

        The lookup's error names row numbers, and no identifier.
        """
        accession, patient_id = _normalise_identifier(accession), _normalise_identifier(patient_id)
        rows = self._by_accession.get(accession, []) if accession else []
        if patient_id and not rows:
            rows = self._by_patient.get(patient_id, [])
            rows = [row for row in rows if not (accession and row.accession)]
        if not rows:
            return PsaLookup()
        if patient_id and any(row.patient_id not in ("", patient_id) for row in rows):
            cause = "has this study's accession number, but another patient ID"
        elif any(row.psa is None for row in rows):
            cause = "has a PSA that is not a valid value in ng/ml"
        elif len({row.psa for row in rows}) > 1:
            cause = "has several values for this study"
        else:
            return PsaLookup(rows[0].psa)
        numbers = ", ".join(str(row.number) for row in rows[:5])
        return PsaLookup(error=f"No PSA was used: the clinical table (row {numbers}) {cause}.")

    def find_case_psa(self, source: StudySource) -> PsaLookup:
        """Find the PSA of a batch's study, by its DICOM headers or else its `patient` column."""
        found, dicom = source.found, source.case.inputs.get("dicom")
        if not found and isinstance(dicom, str | Path):
            with suppress(InputError):  # loading the case reports it
                found = next(iter(find_studies(dicom)), None)
        if found:
            return self.find_psa(found.identity.accession, found.identity.patient_id)
        return self.find_psa("", source.case.patient)


def read_clinical_table(path: Path) -> ClinicalTable:
    """Read a CSV or .xlsx table with a `psa` column, and `accession`, `patient_id` or both.

    Parameters
    ----------
    path : Path

    Returns
    -------
    ClinicalTable
        Rows with an empty PSA are ignored. An invalid row affects only its own study.

    Raises
    ------
    InputError
        If the table is unreadable, or lacks those columns.
    """
    rows = read_table_rows(
        path, _is_header, "a psa column, and accession or patient_id", warn_ignored=False
    )
    return ClinicalTable(
        _ClinicalRow(
            row.number,
            _get_identifier(row, _ACCESSION_HEADINGS),
            _get_identifier(row, _PATIENT_HEADINGS),
            _parse_psa(row),
        )
        for row in rows
        if not is_missing_value(row.cells["psa"])
    )


def _is_header(columns: Collection[str]) -> bool:
    return "psa" in columns and not (_ACCESSION_HEADINGS | _PATIENT_HEADINGS).isdisjoint(columns)


def _get_identifier(row: TableRow, headings: set[str]) -> str:
    cells = {normalise_heading(heading): cell for heading, cell in row.attributes.items()}
    # The longest heading is the most specific: beside "patient ID", "patient" is a name.
    heading = max(sorted(headings & cells.keys()), key=len, default="")
    cell = cells[heading] if heading else ""
    return "" if is_missing_value(cell) else _normalise_identifier(cell)


def _parse_psa(row: TableRow) -> float | None:
    try:
        psa = parse_number("psa", row.cells["psa"], row.decimal_mark)
    except InputError:
        return None
    min_psa, max_psa = INPUTS["psa"].limits or (0, float("inf"))
    return psa if min_psa <= psa <= max_psa and not row.error else None


def _normalise_identifier(text: str) -> str:
    """Fold case, and drop the leading zeros that a spreadsheet drops from a number."""
    text = normalise_name(text).strip().lstrip("'")
    return text.lstrip("0") or text[:1] if text.isdecimal() else text
