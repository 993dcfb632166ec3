"""Stepping through a directory of DICOM studies."""

import json
import shutil

import pytest
import slicer

from prostate_cad.workflows.batch import batch
from ProstateTextureCADLib.scene.case import MODULE, SceneCase
from ProstateTextureCADLib.scene.outlines import Outlines
from support.application.studies import save_visit


@pytest.fixture
def tree(data, tmp_path):
    for name, number in zip("abc", ("0000", "0015", "0014"), strict=True):
        save_visit(data / "mri" / f"ProstateX-{number}", tmp_path / "tree" / name, f"ID-{name}")
    return tmp_path / "tree"


def test_reviews_are_per_patient_and_survive_restart(user, tree, scene):
    user.click("worklistButton", tree)
    assert "ID-a" in user.read_text("studyLabel") and user.message == ""
    assert user.ui.worklistCombo.currentText.endswith("ID-a, 2021-03-01")
    user.complete_review()
    user.type_text("labelEdit", "First")
    user.type_text("psaEdit", "7.5")
    user.apply()
    user.click("signButton")
    first, nodes = (user.get_rows(), user.read_text("summaryLabel")), scene.GetNumberOfNodes()

    user.click("nextStudyButton")
    assert "ID-b" in user.read_text("studyLabel") and user.read_text("worklistLabel").startswith(
        "1 of 3 signed"
    )
    assert {row[-1] for row in user.get_rows()} == {"To review"}
    assert (user.ui.labelEdit.text, user.ui.psaEdit.text, len(SceneCase.list_all())) == ("", "", 1)
    user.click("drawGlandButton")
    user.paint_box((slice(0, Outlines(user.case).get_union("gland").corner[0] + 1),), erase=True)
    edited = Outlines(user.case).get_union("gland").checksum

    scene.Clear(0)
    slicer.util.reloadScriptedModule(MODULE)
    user.wait()
    user.click("resumeButton")
    assert "ID-b" in user.read_text("studyLabel") and user.logic.changes() == []
    assert Outlines(user.case).get_union("gland").checksum == edited
    user.click("previousStudyButton")
    assert (
        user.get_rows(),
        user.read_text("summaryLabel"),
    ) == first and user.ui.labelEdit.text == "First"
    assert scene.GetNumberOfNodes() <= nodes + 2, "no study leaves nodes behind"


def test_next_study_is_prefetched(user, tree):
    user.click("worklistButton", tree)
    shutil.rmtree(tree / "b")
    user.click("nextStudyButton", wait=False)
    assert "ID-b" in user.read_text("studyLabel") and user.results.has_maps
    user.wait()


def test_unreadable_study_clears_views(user, tree):
    user.click("worklistButton", tree)
    shutil.rmtree(tree / "c")
    user.select_entry("worklistCombo", "3.")
    assert "Study 3 of the worklist cannot be opened" in user.message
    assert user.case is None and not slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
    user.click("previousStudyButton")
    assert "ID-b" in user.read_text("studyLabel")


def test_batch_opens_with_its_order_and_settings(user, tree, tmp_path):
    out = tmp_path / "out"
    batch(tree, out, operating_point="sensitive", jobs=1)
    studies = json.loads((out / "worklist.json").read_bytes())["studies"]
    user.click("worklistButton", out)
    for study in studies:
        written = json.loads((out / study["folder"] / "findings.json").read_bytes())
        assert user.results.findings["patient_score"] == pytest.approx(
            written["patient_score"], abs=1e-3
        )
        assert user.results.findings["operating_point"] == "sensitive"
        if study is not studies[-1]:
            user.click("nextStudyButton")
    assert not user.ui.nextStudyButton.enabled


def test_failed_save_keeps_study_open(user, tree, tmp_path):
    batch(tree, tmp_path / "out", jobs=1)
    user.click("worklistButton", tmp_path / "out")
    case, reviews = user.case, tmp_path / "out" / "reviews"
    shutil.rmtree(reviews)
    reviews.touch()
    user.click("acceptButton")
    user.click("nextStudyButton")
    assert "cannot be saved" in user.message and user.case == case
    reviews.unlink()


def test_growing_worklist_appends_studies_and_signs_into_batch(user, tree, tmp_path):
    out, later = tmp_path / "out", tmp_path / "later"
    later.mkdir()
    for name in "bc":
        shutil.move(tree / name, later)
    batch(tree, out, jobs=1)
    user.click("worklistButton", out)
    user.complete_review()
    case, (name,) = user.case, (study["folder"] for study in user.logic.worklist.studies)
    assert not user.ui.nextStudyButton.enabled
    batch(later, out, jobs=1)
    user.wait()
    assert user.ui.worklistCombo.count == 3 and user.ui.worklistCombo.currentIndex == 0
    assert user.case == case
    user.click("signButton")
    assert json.loads((out / name / "findings.json").read_bytes())["reading"]["signed"]
    studies = json.loads((out / "worklist.json").read_bytes())["studies"]
    assert [study["folder"] for study in studies if study["signed"]] == [name]
    user.click("reportNextButton")
    assert "ID-a" not in user.read_text("studyLabel") and user.results.has_maps
