"""Comparing a patient's visits in the panel."""

import json
from dataclasses import replace

import numpy as np
import pytest
import slicer

from prostate_cad.io.loading import save_study
from prostate_cad.phantom import phantom
from ProstateTextureCADLib.scene import layouts, views, visit_views
from ProstateTextureCADLib.scene.case import SceneCase
from ProstateTextureCADLib.scene.outlines import Outlines
from ProstateTextureCADLib.scene.review import Review
from support.application.rendering import get_texts
from support.application.studies import save_visit
from support.application.user import get_array, reopen_scene


@pytest.fixture
def followed(user, tmp_path):
    """The user, with two synthetic visits compared, between which the lesion grew."""
    for date, radius_mm in (("2021-03-01", 6), ("2023-03-01", 8)):
        study = replace(phantom(lesion_radius_mm=radius_mm, pixel_mm=0.8), lesion=None, dwi=None)
        user.logic.load(**save_study(study, tmp_path / date, compress=False)).wait()
        user.type_text("patientEdit", "ID")
        user.type_text("dateEdit", date)
    user.click("compareButton")
    assert user.message == ""
    return user


def select_pairing(user, row, visit, text):
    combo = user.reveal_widget("pairTable").cellWidget(row, visit + 1)
    combo.setCurrentIndex(combo.findText(text))
    combo.activated(combo.currentIndex)
    user.wait()


def test_growth_is_shown_with_side_by_side_visits(followed):
    user = followed
    assert [row[0] for row in user.get_rows("visitTable")] == ["2021-03-01", "2023-03-01"]
    assert visit_views.are_visits_shown() and user.get_rows("pairTable")[0][-1] == "matched"
    labels = [layouts.get_slice_node(f"Visit{number}ADC").GetLayoutLabel() for number in (1, 2)]
    assert labels == ["2021-03-01", "2023-03-01"]
    found = [case["findings"]["lesions"][0]["volume_ml"] for case in user.logic.follow_up.cases]
    assert user.logic.follow_up.content["lesions"][0]["volume_ml"] == pytest.approx(found, rel=0.03)
    assert found[1] > 1.5 * found[0] and "+" in user.read_text("changeLabel")
    user.reveal_widget("summaryLabel")
    assert not visit_views.are_visits_shown() and "2023-03-01" in user.read_text("studyLabel")


def test_pairing_and_score_are_saved_and_exported(followed, tmp_path):
    user = followed
    select_pairing(user, 0, 1, "Not seen")
    assert {"no longer seen", "new"} <= {row[-1] for row in user.get_rows("pairTable")}
    user.select_entry("preciseCombo", "4")
    statuses = [row[-1] for row in user.get_rows("pairTable")]
    reopen_scene(tmp_path / "scene.mrb")
    user.click("compareButton")
    assert [row[-1] for row in user.get_rows("pairTable")] == statuses
    user.click("followUpExportButton", tmp_path / "out")
    written = json.loads((tmp_path / "out" / "follow-up" / "follow-up.json").read_bytes())
    assert written["visits"][1]["precise"] == "4" and written["lesions"][0]["corrected"]
    select_pairing(user, 0, 1, "Finding 1")
    assert user.get_rows("pairTable")[0][-1] == "matched"


def test_changed_reading_invalidates_comparison(followed):
    user = followed
    user.select_entry("preciseCombo", "4")
    user.click("noLesionCheck")
    user.reveal_widget("visitTable")
    assert user.ui.comparedBox.isHidden(), "the comparison no longer holds"
    user.click("compareButton")
    assert user.get_rows("visitTable")[1][1] == "Yours" and "score again" in user.message
    assert user.get_rows("pairTable")[0][-1] == "no longer seen"
    assert user.ui.preciseCombo.currentIndex == 0


def test_visits_require_same_patient_and_date(user, data, phantom_files, tmp_path):
    his, other = (data / "mri" / f"ProstateX-{number}" for number in ("0000", "0015"))
    user.click("dicomButton", save_visit(his, tmp_path / "now", "ID", "20230301"))
    user.click("addVisitButton", save_visit(other, tmp_path / "other", "OTHER"))
    assert "OTHER" in user.message and len(SceneCase.list_all()) == 1
    user.click("addVisitButton", tmp_path / "now")
    assert "already" in user.message
    user.click("addVisitButton", save_visit(other, tmp_path / "mislabelled", "ID"))
    assert [row[0] for row in user.get_rows("visitTable")] == ["2021-03-01", "2023-03-01"]
    user.logic.load(**phantom_files).wait()
    user.click("compareButton")
    assert "No other study" in user.message
    user.type_text("patientEdit", SceneCase.list_all()[0].patient_id)
    user.click("compareButton")
    assert "has no date" in user.message


def test_follow_up_opens_on_selected_lesion(followed):
    user = followed
    user.complete_review()
    z, y, x = views.find_central_voxel(Outlines(user.case).get_union("gland"))
    user.click("missedButton")
    user.paint_box(np.s_[z + 3 : z + 4, y - 10 : y - 4, x - 10 : x - 4])
    for row, title in ((len(user.get_rows()) - 1, "Lesion 2"), (0, "Lesion 1")):
        user.select_row(row)
        if not user.logic.follow_up.is_current:
            user.click("compareButton")
        table = user.reveal_widget("pairTable")
        assert table.cellWidget(table.currentRow(), 2).currentText == title
        assert title in get_texts("Visit2T2")


def test_score_is_withdrawn_when_baseline_image_changes(followed):
    user = followed
    for case in user.logic.follow_up.cases:
        Review(case).mark_no_lesion()
    user.click("compareButton")
    user.select_entry("preciseCombo", "3")
    baseline = user.logic.follow_up.cases[0].image
    get_array(baseline)[:] += 1
    slicer.util.arrayFromVolumeModified(baseline)
    user.click("compareButton")
    assert "score again" in user.message and user.logic.follow_up.content["review"]["precise"] == {}


def test_score_keeps_its_reader_when_another_changes_pairing(followed):
    user = followed
    user.type_text("readerEdit", "AB")
    user.select_entry("preciseCombo", "4")
    user.type_text("readerEdit", "CD")
    select_pairing(user, 0, 1, "Not seen")
    assert user.ui.preciseCombo.currentText.startswith("4 (by AB)")
