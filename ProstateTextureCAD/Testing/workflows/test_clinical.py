"""Matching a study to its PSA in a clinical table."""

import pytest

from prostate_cad.common.errors import InputError
from prostate_cad.workflows.clinical import read_clinical_table

TABLE = """Exported by the laboratory
Patient;Patient ID;Accession Number;PSA (ng/ml)
Abel;123;A1;7,5
Abel;123;A2;9
Baker;456;;4,2
Carter;789;;3
Carter;789;;30
Dunn;321;D1;pending
Evans;654;E1;
"""


@pytest.mark.parametrize(
    ("accession", "patient_id", "expected_psa", "expected_error"),
    [
        ("A1", "123", 7.5, ""),
        ("a2", "", 9, ""),
        ("B7", "000456", 4.2, ""),
        ("A3", "123", None, ""),  # the patient's rows are for other studies
        ("E1", "654", None, ""),
        ("", "", None, ""),
        ("", "123", None, "(row 3, 4) has several values"),
        ("C1", "789", None, "several values"),
        ("A1", "456", None, "another patient ID"),
        ("D1", "321", None, "not a valid value"),
    ],
)
def test_psa_is_used_only_when_unambiguous(
    accession, patient_id, expected_psa, expected_error, tmp_path
):
    (path := tmp_path / "psa.csv").write_text(TABLE)
    lookup = read_clinical_table(path).find_psa(accession, patient_id)
    assert lookup.value == expected_psa
    assert expected_error in lookup.error and bool(expected_error) == bool(lookup.error)


def test_table_without_identifier_column_is_rejected(tmp_path):
    (path := tmp_path / "psa.csv").write_text("name,psa\nAbel,4")
    with pytest.raises(InputError, match="accession or patient_id"):
        read_clinical_table(path)
