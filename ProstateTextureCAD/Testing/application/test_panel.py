"""The panel's own behaviour: its lists, keys, messages, Undo and Reload."""

import numpy as np
import pydicom
import pytest
import qt
import slicer

from prostate_cad import detect, load_study
from prostate_cad.io.volumes import read_volume, write_volume
from prostate_cad.study import INPUTS
from prostate_cad.volume import Volume
from ProstateTextureCADLib.scene import layouts, views
from ProstateTextureCADLib.scene.case import MODULE
from ProstateTextureCADLib.scene.outlines import Outlines
from ProstateTextureCADLib.scene.review import Review
from support.application.rendering import get_layers
from support.application.user import add_transform, get_array, reopen_scene

SHIFT = [[1, 0, 0, 9], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


@pytest.fixture
def database():
    from DICOMLib import DICOMUtils

    with DICOMUtils.TemporaryDICOMDatabase() as database:
        yield database


def test_every_engine_input_has_row(user):
    tips = " ".join(label.toolTip for label in user.ui.inputsBox.findChildren("QLabel"))
    kinds = ("image", "series", "ultrasound", "map", "number")
    assert all(
        entry.help in tips
        for entry in INPUTS.values()
        if entry.kind in kinds and entry.name != "psa"
    )


def test_methods_are_listed_after_reload(analysed):
    user, methods = analysed, analysed.get_entries("methodCombo")
    slicer.util.reloadScriptedModule(MODULE)
    user.wait()
    assert user.get_entries("methodCombo") == methods and user.get_rows()


def test_undo_reverts_stroke_then_accept(analysed):
    user, segmentation = analysed, Outlines(analysed.case)
    first = Review(user.case).items()[0].mask
    user.click("editButton")
    user.paint_box(tuple(slice(at, at + 1) for at in views.find_central_voxel(first)), erase=True)
    assert user.get_rows()[0][-1] == "Edited"
    user.ui.editor.undo()
    user.wait()
    assert (
        user.get_rows()[0][-1] == "Accepted"
        and segmentation.get_union("lesion").checksum == first.checksum
    )
    user.ui.editor.undo()
    user.wait()
    assert user.get_rows()[0][-1] == "To review"


def test_undo_of_accept_preserves_earlier_stroke(analysed):
    user = analysed
    user.click("missedButton")
    user.paint_box((slice(3, 4), slice(20, 24), slice(20, 24)))
    user.select_row(0)
    user.click("acceptButton")
    user.reveal_widget("editor").undo()
    user.wait()
    assert (user.get_rows()[0][-1], user.get_rows()[-1][-1]) == ("To review", "Drawn by you")


def test_right_click_cancels_point_placement(user):
    user.click("exampleButton")
    user.click("sixClicksButton")
    user.click_view("Red", (100, 100))
    assert "Click 2 of 6" in user.message
    user.click_view("Red", (120, 100), button=3)
    assert "cancelled" in user.message and not user.ui.sixClicksButton.checked
    assert user.case.get_reference("clicks") is None


def test_messages_omit_cli_syntax_and_clear_with_scene(user, phantom_files, scene, tmp_path):
    user.click("dicomButton", tmp_path)
    assert user.message and "--" not in user.message
    user.click("t2FileButton", phantom_files["t2"])
    user.click("applyButton")
    assert "needs an ADC map" in user.message and "--" not in user.message
    scene.Clear(0)
    user.wait()
    assert user.message == "" and "No study" in user.read_text("studyLabel")


def test_selectors_exclude_generated_nodes(analysed):
    user = analysed
    user.select_entry("featureSetCombo", "fusion")
    for name in ("t2Selector", "adcSelector", "highBSelector"):
        assert [entry.split()[1] for entry in user.get_entries(name)[1:]] == ["T2", "ADC", "high-b"]
    assert user.get_entries("importSelector") == ["None"]


def test_header_identifies_patient_and_study(user, data):
    user.click("t2FileButton", data / "mri" / "ProstateX-0001" / "t2.nii.gz")
    assert user.read_text("studyLabel").split() == ["ProstateX-0001", "t2.nii.gz"]
    user.click("dicomButton", data / "dicom" / "ProstateX-0000")
    assert "ProstateX-0000" in user.read_text("studyLabel") and "2011-07-07" in user.read_text(
        "studyLabel"
    )
    shown = [get_layers(view)[0].GetName().split(",")[0] for view in ("Red", "Green", "Yellow")]
    assert shown == [f"{kind} ProstateX-0000" for kind in ("T2", "ADC", "high-b")]
    user.select_entry("t2Selector", "t2 \N{EN DASH} ProstateX-0001")
    assert user.read_text("studyLabel").startswith("ProstateX-0001")


def test_file_identity_survives_scene_reload(user, data, tmp_path):
    user.open_case(data / "mri" / "ProstateX-0019", mask_names=())
    reopen_scene(tmp_path / "scene.mrb")
    user.wait()
    assert user.read_text("studyLabel").split() == ["ProstateX-0019", "t2.nii.gz"]


def test_shortcuts_are_inactive_in_text_fields(analysed):
    user = analysed
    user.click("missedButton")
    user.paint_box((slice(3, 4), slice(20, 24), slice(20, 24)))
    user.press_key("x")
    assert user.get_rows()[-1][-1] == "Drawn by you", "the findings are out of sight"
    user.click("doneDrawingButton")
    user.click_view("Red", (100, 100))
    user.press_key("x")
    user.press_key("n")
    user.press_key("a")
    assert (user.get_rows()[0][-1], user.get_rows()[-1][-1]) == ("Accepted", "Rejected")
    user.press_key("h")
    assert views.is_overlay_hidden() and user.ui.hideCheck.checked
    user.reveal_widget("commentEdit").setFocus()
    for key in "hx":
        user.press_key(key)
    assert views.is_overlay_hidden() and Review(user.case).items()[0].scores.comment == "hx"
    user.leave_module()
    user.press_key("h")
    assert views.is_overlay_hidden()


def test_mouse_wheel_does_not_change_values(analysed):
    user = analysed
    user.click("acceptButton")
    user.select_entry("dwiCombo", "3")
    user.scroll_wheel("dwiCombo")
    assert Review(user.case).items()[0].scores.dwi == 3


def test_study_is_analysed_from_dicom_database(user, data):
    from DICOMLib import DICOMUtils

    with DICOMUtils.TemporaryDICOMDatabase() as database:
        DICOMUtils.importDicom(str(data / "dicom" / "ProstateX-0000"), database)
        user.click("databaseButton")
        user.type_text("databaseSearchEdit", "nobody")
        user.click("databaseAnalyseButton")
        assert "Choose a study" in user.message
        user.type_text("databaseSearchEdit", "prostatex 2011-07")
        user.click("databaseAnalyseButton")
    assert user.message == "" and "ProstateX-0000" in user.read_text("studyLabel")
    listed = user.results.findings
    user.click("dicomButton", data / "dicom" / "ProstateX-0000")
    assert listed["lesions"] == user.results.findings["lesions"] != []


def test_dicom_module_series_give_same_finding_and_export_dicom(user, data, database, tmp_path):
    from DICOMLib import DICOMUtils

    study = data / "dicom" / "ProstateX-0000"
    DICOMUtils.importDicom(str(study), database)
    user.leave_module()
    DICOMUtils.loadPatientByUID(database.patients()[0])
    user.enter_module()
    assert user.read_text("studyLabel").startswith("ProstateX-0000")
    assert user.case.images.keys() == {"t2", "adc", "high_b"}, "Slicer misread the b-values"
    slicer.util.resetSliceViews()
    found = user.apply()["lesions"][0]
    expected = detect(load_study(dicom=study)).lesions[0]
    assert np.linalg.norm(np.subtract(found["centroid_lps_mm"], expected.centroid_lps_mm)) < 2
    assert min(layouts.get_slice_node("Red").GetFieldOfView()[:2]) == pytest.approx(100, abs=1)
    t2_uids = {pydicom.dcmread(path).SOPInstanceUID for path in study.glob("4*/*")}
    objects = map(pydicom.dcmread, user.export(tmp_path).glob("dicom/*.dcm"))
    (series,) = next(each for each in objects if each.Modality == "SEG").ReferencedSeriesSequence
    assert {each.ReferencedSOPInstanceUID for each in series.ReferencedInstanceSequence} == t2_uids
    assert user.case.get_reference("t2_sagittal") is not None
    add_transform(np.array(SHIFT), *user.case.images.values())
    user.apply()
    assert not (user.export(tmp_path / "moved") / "dicom").exists()
    assert "no DICOM objects" in user.message
    user.select_entry("dwiSelector", "6:")
    assert "Enter the multi-b series' b-values" in user.read_text("inputsHint")


def test_imported_map_keeps_its_scores(user, phantom_files, tmp_path):
    lesion = read_volume(phantom_files["lesion"])
    scores = Volume((lesion.array > 0) * np.float32(0.73), lesion.grid)
    write_volume(scores.crop_to_foreground(), tmp_path / "theirs.nrrd")
    user.click("exampleButton")
    assert user.ui.mapSelector.isHidden()
    user.select_entry("methodCombo", "imported")
    assert "another tool's map" in user.read_text("inputsHint")
    user.click("mapFileButton", tmp_path / "theirs.nrrd")
    user.apply()
    assert np.allclose(get_array(user.results.probability), scores.array, atol=1e-4)
    user.click("acceptButton")
    assert [row[1] for row in user.get_rows()] == ["0.73"]


@pytest.mark.parametrize("keys", [("7", "comma", "5"), ("7", "period", "5")])
def test_typed_psa_updates_result_without_apply(user, data, keys):
    user.click("dicomButton", data / "dicom" / "ProstateX-0000")
    user.click_widget("psaEdit")
    for key in keys:
        user.press_key(key)
    findings = user.results.findings
    assert findings["provenance"]["values"]["psa"] == 7.5 and not user.logic.changes()
    assert f"PSA density {findings['psa_density']:.2f}" in user.read_text("summaryLabel")


def test_invalid_psa_blocks_apply_and_signing(analysed):
    user = analysed
    user.complete_review()
    user.type_text("psaEdit", "7..5")
    user.click("applyButton")
    assert '"7..5" is not a number' in user.message and user.ui.psaEdit.text == "7..5"
    assert user.case["psa"] is None and not user.ui.signButton.enabled


def test_x_in_dwi_box_scores_instead_of_rejecting(analysed):
    user = analysed
    for key in "a3x":
        user.press_key(key)
    item = Review(user.case).items()[0]
    assert item.is_lesion and (item.scores.t2, item.scores.dwi) == (3, "X")
    user.press_key("Up")
    user.press_key("Escape")
    assert Review(user.case).items()[0].scores.dwi == "X"
    user.ui.epeCombo.setFocus()
    for key in "nx":
        user.press_key(key)
    item = Review(user.case).items()[0]
    assert item.is_lesion and item.scores.epe == "none"


def test_buttons_do_not_move(user, data):
    def get_positions():
        slicer.app.processEvents()
        points = (getattr(user.ui, name).mapToGlobal(qt.QPoint(0, 0)) for name in names)
        return [(point.x(), point.y()) for point in points]

    user.click("exampleButton")
    user.apply()
    for names in (("applyButton", "acceptButton", "finishButton"), ("signButton", "exportButton")):
        user.reveal_widget(names[-1])
        expected = get_positions()
        for action in (
            lambda: user.panel.controller.show_message("A long message. " * 30, True),
            lambda: user.click("applyButton", wait=False),
            user.wait,
            lambda: user.click("acceptButton"),
            lambda: user.click("noLesionCheck"),
            lambda: user.click("dicomButton", data / "dicom" / "ProstateX-0000"),
        ):
            action()
            user.panel.controller.open_tab(
                user.ui.reportTab if "signButton" in names else user.ui.resultsTab
            )
            assert get_positions() == expected
        user.click("exampleButton")
        user.apply()
