import csv
import datetime
import io
import pickle
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from prostate_cad import load_study
from prostate_cad.common.errors import InputError
from prostate_cad.io import sheets, tables
from prostate_cad.io.tables import encode_csv, read_cases
from support.studies import create_clean_study

CLEAN = "case,t2,high_b_value,psa,cancer\na,a/t2.nii,1400,5.25,1\nb,b/t2.nii,,1250.5,0\n"


@pytest.fixture(scope="module")
def read_table(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    for name in "ab":
        (directory / name).mkdir()
        (directory / name / "t2.nii").touch()

    def read_table(text):
        (directory / "cases.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_cases(directory / "cases.csv")

    read_table.directory = directory
    return read_table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("/", "\\"),
        CLEAN + ",,,,\n\ncase,t2,high_b_value,psa,cancer\n",
        "sep=;\nMy cohort, 2024;;\n;;;;\nCase;T2W;High-b value;PSA (ng/mL);CANCER;Notes;\n"
        'a;a\\t2.nii;1.400;5,25;TRUE;"two\nlines";\n;;;;;;\nb;b\\t2.nii;NA;1.250,5;no;;\n',
        'cancer,psa,t2,high_b_value,case\n1.0,"5,25 ng/ml",a/t2.nii,"1,400",a\n'
        "0,1 250.5,b/t2.nii,-,b",
    ],
)
def test_spreadsheet_variants_parse_identically(read_table, text):
    first, second = read_table(text)
    assert first.inputs == {
        "t2": str(read_table.directory / "a/t2.nii"),
        "high_b_value": 1400,
        "psa": 5.25,
    }
    assert second.inputs == {"t2": str(read_table.directory / "b/t2.nii"), "psa": 1250.5}
    assert [(c.name, c.cancer, c.error) for c in (first, second)] == [
        ("a", True, None),
        ("b", False, None),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("A,a/t2.nii,,,", "row 2 has the same case name"),
        ("../x,a/t2.nii,,,", "directory name"),
        ("..,a/t2.nii,,,", "directory name"),
        ("Summary.csv,a/t2.nii,,,", "directory name"),
        (",a/t2.nii,,,", "no name"),
        ("c,c/t2.nii,,,", "does not exist"),
        ("c,,,,", "no image"),
        ("c,a/t2.nii,,5,25,1", "6 cells"),
        ("c,a/t2.nii,5.25,1", "4 cells"),
        ('c,a/t2.nii,,"1,250",', "could be 1250"),
        ("c,a/t2.nii,>800,,", "not a number"),
        ("c,a/t2.nii,,1.250.5,", "not a number"),
        ("c,a/t2.nii,,,2", "0, 1 or empty"),
    ],
)
def test_invalid_row_gets_error_without_affecting_others(read_table, row, cause):
    *good, bad = read_table(CLEAN + row)
    assert cause in bad.error and bad.location == "cases.csv, row 4"
    assert [case.error for case in good] == [None, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("case,t2\n", "no cases"),
        ("case,t2,T2\na,a/t2.nii,b/t2.nii", "two columns"),
        ('case,t2,notes\na,a/t2.nii,"open\nb,b/t2.nii,x\n', "never closed"),
    ],
)
def test_rejects_invalid_table(read_table, text, cause):
    with pytest.raises(InputError, match=cause):
        read_table(text)


def test_enforces_case_count_and_file_size_limits(read_table, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CASES", 1)
    with pytest.raises(InputError, match="more than 1 cases"):
        read_table(CLEAN)
    with (read_table.directory / "cases.csv").open("wb") as stream:
        stream.truncate((sheets.MAX_TABLE_MB << 20) + 1)
    with pytest.raises(InputError, match="too large"):
        read_cases(read_table.directory / "cases.csv")


def test_parses_selectors_readers_and_patients(read_table):
    first, second = read_table(
        "case,patient,dicom,t2,pz,Lesion reader 1,lesion_reader_2,PI-RADS,age (months)\n"
        "x,P1,a,a:4,a/t2.nii:PZ,a/t2.nii,b/t2.nii:2,4,700\n"
        "y,p1,b,,,,,,\n"
    )
    at = f"{read_table.directory}/"
    assert first.inputs == {"dicom": at + "a", "t2": at + "a:4", "pz": at + "a/t2.nii:PZ"}
    assert first.readers == (at + "a/t2.nii", at + "b/t2.nii:2") and first.pirads == 4
    assert first.patient == second.patient and second.cancer is None


@settings(max_examples=300)
@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 12),
    st.text(',;"\n\r\0\\/.:e9 ²٣') | st.text() | st.just("x" * 5000),
)
def test_corrupt_table_parses_or_raises_input_error(read_table, at, length, text):
    try:
        cases = read_table((CLEAN[:at] + text + CLEAN[at + length :]).encode())
    except InputError:
        return
    for case in cases:
        if not case.error:
            assert (read_table.directory / case.name).resolve().parent == read_table.directory
            assert 0 <= case.inputs.get("psa", 0) < float("inf")


@given(st.sampled_from(["", "=", "+", "-", "@", "\t=", "\r="]), st.text("1+A,;\"'<b>\n"))
def test_encode_csv_escapes_formulas(start, rest):
    written = encode_csv(["case", "score"], [{"case": start + rest, "score": -0.5}]).decode()
    _, (text, number) = csv.reader(io.StringIO(written, newline=""))
    assert text.endswith(start + rest) and not text.lstrip().startswith(tuple("=+-@"))
    assert float(number) == -0.5


@settings(max_examples=60)
@given(
    st.text("abMuß üöäéèçñøåÉÜœ’–µ€", min_size=1, max_size=12).map(lambda text: f"P{text}1"),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    st.sampled_from(";\t"),
)
def test_decodes_excel_encodings(read_table, name, encoding, delimiter):
    text = f"case;t2;psa\r\n{name};a/t2.nii;7,5\r\n".replace(";", delimiter)
    assume(encoding != "cp1252" or "\ufffd" in text.encode(encoding).decode(errors="replace"))
    (case,) = read_table(text.encode(encoding))
    assert (case.name, case.inputs["psa"]) == (name, 7.5)


def test_workbook_matches_csv(read_table):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the cohort"])
    sheet = book.create_sheet()
    for row in (
        ["My cohort"],
        ["Case", "T2", "b_value", "PSA [ng/ml]", "Cancer", "Date"],
        ["a", "a\\t2.nii", 1400, 5.25, True, datetime.date(2024, 3, 1)],
        [],
        ["b", "b/t2.nii", None, 1250.5, 0],
    ):
        sheet.append(row)
    book.save(read_table.directory / "cases.xlsx")
    actual = read_cases(read_table.directory / "cases.xlsx")
    assert [(c.name, c.inputs, c.cancer) for c in actual] == [
        (c.name, c.inputs, c.cancer) for c in read_table(CLEAN)
    ]
    assert [case.date for case in actual] == [datetime.date(2024, 3, 1), None]
    (read_table.directory / "cases.xlsx").write_text(CLEAN)
    with pytest.raises(InputError, match="not a readable workbook"):
        read_cases(read_table.directory / "cases.xlsx")


@pytest.mark.parametrize("b", ["b_value", "bval", "b-value (s/mm²)"])
@pytest.mark.parametrize("psa", ["PSA [ng/ml]", "PSA ng/mL", "psa_ng_ml", "PSA in µg/L"])
def test_accepts_heading_aliases(read_table, caplog, b, psa):
    (case,) = read_table(f"case,t2,{b},{psa},isup,center\na,a/t2.nii,1400,6,2,x")
    assert (case.inputs["high_b_value"], case.inputs["psa"], caplog.text) == (1400, 6, "")


@pytest.mark.parametrize(
    ("heading", "expected"),
    [("lesoin", "lesion"), ("gland_mask", "gland"), ("Age (months)", "age"), ("PSA (ng/l)", "psa")],
)
def test_warns_about_near_miss_heading(read_table, caplog, heading, expected):
    (case,) = read_table(f"case,t2,{heading}\na,a/t2.nii,7")
    assert list(case.inputs) == ["t2"]
    assert f'"{heading}" is ignored. If it is {expected},' in caplog.text


@pytest.mark.parametrize("name", ["CON", "nul.txt", "com1", "a?", "a|b", 'a"', "<b>", "index.html"])
def test_rejects_non_portable_case_names(name):
    with pytest.raises(InputError, match="directory"):
        tables.validate_case_name(name)
    tables.validate_case_name("console 1.b")


@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        ("psa", "<0.1", 0.1),
        ("psa", "< 0,03 ng/mL", 0.03),
        ("psa", "≤0.1", 0.1),
        ("psa", ">100", 100),
        ("age", ">89", 90),
        ("age", ">= 90 years", 90),
        ("age", "90+", 90),
    ],
)
def test_reads_bound_with_note(read_table, column, text, expected):
    (case,) = read_table(f'case,t2,{column}\na,a/t2.nii,"{text}"')
    for value in (pickle.loads(pickle.dumps(case.inputs[column])), text):
        study = load_study(t2=create_clean_study().t2, **{column: value})
        assert getattr(study, column) == expected and f"taken as {expected}" in study.notes[0]


def test_data_frame_matches_csv(read_table, monkeypatch):
    expected = [(case.name, case.inputs, case.cancer) for case in read_table(CLEAN)]
    frame = pd.read_csv(read_table.directory / "cases.csv").assign(Centre=[1.0, None])
    monkeypatch.chdir(read_table.directory)
    for table in (frame, frame.set_index("case"), frame.assign(t2=frame.t2.map(Path))):
        cases = read_cases(table)
        assert [(case.name, case.inputs, case.cancer) for case in cases] == expected
        assert [case.attributes["Centre"] for case in cases] == ["1", ""]
    with pytest.raises(InputError, match="DataFrame has no header"):
        read_cases(frame.drop(columns="case"))


@pytest.mark.parametrize(
    "text", ["2024/03/31", "31.03.2024", "31/03/2024", "3/31/2024", "31 Mar 2024", "01/02/2024"]
)
def test_reads_only_unambiguous_dates(read_table, caplog, text):
    (case,) = read_table(f"case,t2,date\na,a/t2.nii,{text}")
    is_ambiguous = text == "01/02/2024"
    assert case.date == (None if is_ambiguous else datetime.date(2024, 3, 31))
    assert ("is ignored" in caplog.text) == is_ambiguous
