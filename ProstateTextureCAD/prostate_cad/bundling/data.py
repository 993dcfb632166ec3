"""The public training data as one list of cases, with fixed folds by patient."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ..common.errors import InputError
from ..execution.cases import get_available_inputs
from ..io.tables import CaseRow, read_cases

# In order of preference for a study that is in several: prostatex/ has the experts' zones.
COHORTS = ("prostatex", "picai", "mri")
FOLD_COUNT = 5
# mri/ has no patient column, and lists this PROSTATEx patient under his PI-CAI ID.
_PATIENT_ALIASES = {"PICAI-10021": "ProstateX-0055"}
_DEFAULT_MANUFACTURER = "Siemens"  # of every PROSTATEx study


def get_fold(patient: str) -> int:
    """Return a patient's fold, from 0 to 4. It does not depend on the other patients."""
    return int(hashlib.sha256(patient.encode()).hexdigest(), 16) % FOLD_COUNT


def read_all_cases(data_directory: Path, cohorts: Sequence[str] = COHORTS) -> list[CaseRow]:
    """Read every row of the cohorts' case tables, including the copies of a study.

    Parameters
    ----------
    data_directory : Path
    cohorts : sequence of str
        Its subdirectories to read.

    Returns
    -------
    list of CaseRow
        `patient` is the same across cohorts. `attributes` has the table's columns and `cohort`,
        `manufacturer` and `study`. `pirads` is None, as PI-CAI asks that it be no benchmark.

    Raises
    ------
    InputError
        If a table is missing, or has an invalid row.
    """
    cases: list[CaseRow] = []
    study_ids: dict[str, str] = {}
    for cohort in cohorts:
        for case in read_cases(data_directory / cohort / "cases.csv"):
            if case.error:
                raise InputError(f"{cohort}/{case.display_name}: {case.error}")
            patient = case.patient or _PATIENT_ALIASES.get(case.name, case.name)
            if study_id := case.attributes.get("study"):
                study_ids[patient] = study_id
            attributes = {**case.attributes, "cohort": cohort}
            if patient.startswith("ProstateX"):
                attributes.setdefault("manufacturer", _DEFAULT_MANUFACTURER)
            cases.append(replace(case, patient=patient, pirads=None, attributes=attributes))
    # A row without a study ID, as in mri/, is its patient's only study.
    ids = [c.attributes.get("study") or study_ids.get(c.patient, c.patient) for c in cases]
    return [
        replace(case, attributes={**case.attributes, "study": study_id})
        for case, study_id in zip(cases, ids, strict=True)
    ]


def read_training_cases(
    data_directory: Path, cohorts: Sequence[str] = COHORTS, required_inputs: Collection[str] = ()
) -> list[CaseRow]:
    """Read one case per study: its first copy, in the order of `cohorts`, that has the inputs.

    Parameters
    ----------
    data_directory, cohorts
        As for `read_all_cases`.
    required_inputs : collection of str
        A method's input requirements.

    Returns
    -------
    list of CaseRow
    """
    studies: dict[str, CaseRow] = {}
    for case in read_all_cases(data_directory, cohorts):
        if set(required_inputs) <= set(get_available_inputs(case)):
            studies.setdefault(case.attributes["study"], case)
    return list(studies.values())


def remove_anatomy_masks(case: CaseRow) -> CaseRow:
    """Return the case without its gland and PZ, so that they are segmented automatically."""
    inputs = {name: value for name, value in case.inputs.items() if name not in ("gland", "pz")}
    return replace(case, inputs=inputs)
