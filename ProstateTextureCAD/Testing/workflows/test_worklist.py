"""Batches of DICOM trees, and their worklist."""

import json
import shutil
from pathlib import Path

import pytest
from pydicom.fileset import FileSet

from prostate_cad import cli, load_study
from prostate_cad.common.errors import InputError
from prostate_cad.io.tables import CaseRow
from prostate_cad.workflows.batch import batch
from prostate_cad.workflows.sources import redact_paths
from prostate_cad.workflows.worklist import get_private_worklist_path, list_studies, open_worklist
from support import dicom
from support.cohort import (
    create_small_phantom,
    read_directory_files,
    read_rows,
    write_case,
    write_table,
)
from support.visits import export_study, load_real_study


@pytest.fixture(scope="module")
def tree(data, tmp_path_factory):
    """Two patients in one flat directory, of whom Abel has cancer; and a third with no T2."""
    tree = tmp_path_factory.mktemp("inbox") / "Zebedee's list"
    export_study(load_real_study(data, 10), tree / "Abel and Baker", "Baker")
    export_study(load_real_study(data, 14), tree / "Abel and Baker", "Abel")
    export_study(load_real_study(data, 14), tree / "deep/Carter John", "Carter", series=["adc"])
    (tree / "notes.txt").write_text("not DICOM")
    return tree


@pytest.fixture(scope="module")
def batch_directory(tree, tmp_path_factory):
    batch_directory = tmp_path_factory.mktemp("results")
    with pytest.raises(SystemExit) as exit_info:
        cli.main(["batch", str(tree), "--out", str(batch_directory), "--jobs", "1"])
    assert exit_info.value.code == 1
    return batch_directory


def test_tree_is_sorted_by_suspicion_and_each_study_reopens(batch_directory):
    abel, *others = studies = open_worklist(batch_directory)["studies"]
    assert sorted(study["patient"].split()[0] for study in studies) == ["Abel", "Baker", "Carter"]
    assert abel["patient"].startswith("Abel") and abel["verdict"] == "findings"
    assert "T2" in next(study["message"] for study in others if study["status"] == "failed")
    findings = json.loads((batch_directory / abel["folder"] / "findings.json").read_bytes())
    assert load_study(**abel["inputs"]).hashes == findings["provenance"]["inputs_sha256"]
    rows = [
        row for row in read_rows(batch_directory / "lesions.csv") if row["case"] == abel["case"]
    ]
    volumes = [lesion["volume_ml"] for lesion in findings["lesions"]]
    assert [float(row["volume_ml"]) for row in rows] == pytest.approx(volumes, rel=1e-5)


def test_only_dicom_export_and_private_page_identify_patients(batch_directory):
    identifiers = [
        "Abel",
        "Baker",
        "Carter",
        "John",
        "Zebedee",
        "20240517",
        "2024-05-17",
        "ACC77410",
    ]
    for path, content in read_directory_files(batch_directory).items():
        if path.suffix not in (".dcm", ".nrrd", ".jpg"):
            text = " ".join(word for word in content.decode().split() if "base64" not in word)
            assert not [word for word in identifiers if word in f"{path} {text}"], path
    assert "Carter" in get_private_worklist_path(batch_directory).read_text("utf-8")
    assert not get_private_worklist_path(batch_directory).is_relative_to(batch_directory)


def test_names_and_results_survive_moving_the_tree(tree, batch_directory, tmp_path):
    moved, copy = (
        shutil.copytree(tree, tmp_path / "a"),
        shutil.copytree(batch_directory, tmp_path / "b"),
    )
    assert sorted(o.status for o in batch(moved, copy, jobs=1)) == ["failed", *["unchanged"] * 2]
    assert (copy / "lesions.csv").read_bytes() == (batch_directory / "lesions.csv").read_bytes()
    listed = {study["case"] for study in list_studies(moved)["studies"]}
    assert listed == {row["case"] for row in read_rows(batch_directory / "summary.csv")}


def test_another_user_reopens_studies_by_naming_the_tree(
    tree, batch_directory, cases, tmp_path, monkeypatch
):
    expected = open_worklist(batch_directory)
    monkeypatch.setenv("PROSTATE_CAD_CACHE", str(tmp_path))
    assert not open_worklist(batch_directory)["sources_known"]
    for entry, expected_entry in zip(
        open_worklist(batch_directory, tree)["studies"], expected["studies"], strict=True
    ):  # only the private index has the unredacted message
        assert entry | {"message": ""} == expected_entry | {"message": ""}
    with pytest.raises(InputError, match="none of the studies"):
        open_worklist(batch_directory, write_table(cases, tmp_path / "cases.csv"))
    with pytest.raises(InputError, match="no DICOM MR study"):
        batch(tmp_path / "keys", tmp_path / "out")


@pytest.mark.parametrize("layout", ["linked directory", "linked files", "DICOMDIR"])
def test_directory_reused_for_another_patient_is_analysed_again(layout, tmp_path):
    directory, scores = tmp_path / "study", []
    gland = write_case(create_small_phantom(0), tmp_path / "masks").inputs["gland"]
    for name, study in (
        ("Abel", create_small_phantom(0)),
        ("Baker", create_small_phantom(0, False)),
    ):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        files = export_study(study, tmp_path / name, name)
        if layout == "linked directory":
            (directory / "series").symlink_to(tmp_path / name, target_is_directory=True)
        elif layout == "linked files":
            for file in files:
                (directory / file.name).symlink_to(file)
        else:
            file_set = FileSet()
            for number, file in enumerate(files, 1):
                dicom.edit_file(file, StudyID="1", InstanceNumber=number)
                file_set.add(file)
            file_set.write(directory)
        source = directory / "DICOMDIR" if layout == "DICOMDIR" else directory
        case = CaseRow("a", {"dicom": source, "gland": gland})
        (outcome,) = batch([case], tmp_path / "out", "baseline", jobs=1)
        assert outcome.status == "done", outcome.message
        scores.append(outcome.findings["patient_score"])
    assert scores[0] > scores[1]


def test_second_tree_joins_worklist_with_psa_from_clinical_table(batch_directory, data, tmp_path):
    output = shutil.copytree(batch_directory, tmp_path / "out")
    export_study(load_real_study(data, 10), tmp_path / "tree", "Dunn")
    (clinical := tmp_path / "psa.csv").write_text("patient_id,psa\nID-Abel,4\nID-Dunn,8.5")
    (outcome,) = batch(tmp_path / "tree", output, "baseline", clinical=clinical, jobs=1)
    assert outcome.findings["provenance"]["values"]["psa"] == 8.5
    entries = {each["patient"].split()[0]: each for each in open_worklist(output)["studies"]}
    assert entries.pop("Dunn")["inputs"]["psa"] == 8.5
    assert list(entries.values()) == open_worklist(batch_directory)["studies"]


def test_worklist_of_version_0_2_opens_unchanged():
    directory = Path(__file__).with_name("released_batch")  # of synthetic studies
    expected = json.loads((directory / "worklist.json").read_bytes())["studies"]
    assert {entry["verdict"] for entry in expected} == {"findings", "failed", "clear"}
    entries = open_worklist(directory)["studies"]
    assert len(entries) == len(expected)
    for expected_entry in expected:
        assert any(expected_entry.items() <= entry.items() for entry in entries)


def test_absolute_paths_are_redacted(tmp_path):
    (directory := tmp_path / "Smith John").mkdir()
    (directory / "Smith John.zip").touch()
    for message, expected in {
        f"{directory} holds no T2 (3 ng/ml, s/mm²).": "[path] holds no T2 (3 ng/ml, s/mm²).",
        f"{directory}/Smith John.zip/Smith/1 is truncated.": "[path] is truncated.",
        f"the file {directory}/J Smith/Smith.nii is missing.": "the file [path] is missing.",
        f"{directory} and {directory} differ": "[path] and [path] differ",
    }.items():
        assert redact_paths(message) == expected
