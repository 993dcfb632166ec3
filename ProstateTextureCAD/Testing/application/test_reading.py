"""The reading: scores, the impression, and what reaches the report and the exports."""

import json

import numpy as np
import pydicom
import pytest

from prostate_cad import detect, load_study
from prostate_cad.study import LesionPart
from prostate_cad.volume import Volume
from ProstateTextureCADLib import preferences
from ProstateTextureCADLib.errors import InputError
from ProstateTextureCADLib.scene import views
from ProstateTextureCADLib.scene.outlines import Outlines
from ProstateTextureCADLib.scene.review import Review
from support.application.user import reopen_scene


def draw_lesion(user, offset=0):
    """A small box in the middle of the gland, far from the findings."""
    z, y, x = views.find_central_voxel(Outlines(user.case).get_union("gland"))
    x += offset
    user.click("missedButton")
    user.paint_box((slice(z, z + 2), slice(y - 12, y - 4), slice(x - 12, x - 4)))
    user.click("doneDrawingButton")


def export_findings(user, directory):
    return json.loads((user.export(directory) / "findings.json").read_bytes())


def test_category_follows_scores_and_zone_until_overridden(analysed):
    user = analysed
    user.click("acceptButton")
    assert user.get_rows()[0][-2] == "?" and "needs the DWI score" in user.read_text("scoresHint")
    for combo, text, category in (
        ("dwiCombo", "3", "3"),
        ("dceCombo", "Positive", "4"),
        ("t2Combo", "2", "4"),
        ("zoneCombo", "TZ", "2"),
        ("piradsCombo", "5", "5"),
    ):
        user.select_entry(combo, text)
        assert user.get_rows()[0][-2] == category
    assert user.get_entries("piradsCombo")[0] == "(2)"


def test_lesion_numbers_are_stable(analysed):
    user = analysed
    user.complete_review()
    draw_lesion(user)
    user.select_entry("piradsCombo", "5")
    rows = user.get_rows()[0], user.get_rows()[-1]
    assert [(row[0], row[-2]) for row in rows] == [("Lesion 1", "4"), ("Lesion 2", "5")]
    for row in rows:
        assert f"{row[0]}, PI-RADS {row[-2]}" in user.ui.generatedText.plainText
    user.reveal_widget("impressionEdit").setPlainText("Biopsy Lesion 2.")
    user.select_row(len(user.get_rows()) - 1)
    user.click("rejectButton")
    draw_lesion(user, offset=14)
    assert [row[0] for row in user.get_rows() if row[-2]] == ["Lesion 1", "Lesion 3"]


def test_export_matches_command_line_reading(user, data, tmp_path):
    study = data / "dicom" / "ProstateX-0000"
    user.click("dicomButton", study)
    token, found = user.case["token"], user.results.findings["lesions"]
    user.reject_unreviewed()
    draw_lesion(user)
    user.click("exportButton", tmp_path / "out")
    assert "not finished. Lesion 1" in user.message and not (tmp_path / "out").exists()

    user.select_entry("t2Combo", "4")
    user.select_entry("zoneCombo", "TZ")
    user.type_text("readerEdit", "AB")
    user.type_text("labelEdit", "Case <17>")
    user.click("signButton")
    assert "1 lesion, PI-RADS 4" in user.read_text("readingLabel")
    directory = user.export(tmp_path / "out")
    reading = json.loads((directory / "findings.json").read_bytes())["reading"]
    assert user.case["token"] == token, "the cached result was used"
    assert (reading["reader"], reading["label"], reading["pirads"]) == ("AB", "Case <17>", 4)
    assert reading["impression"] == user.ui.generatedText.plainText

    grid = load_study(dicom=study).output_grid
    mask = Volume(Outlines(user.case).get_union("lesion").expand(grid.shape), grid)
    scores = {"reader": "AB", "lesions": [{"label": 1, "t2": 4, "zone": "TZ"}]}
    reviewed_study = load_study(dicom=study, lesion=[LesionPart(1, "", mask)], reading=scores)
    (expected,), (lesion,) = detect(reviewed_study).drawn_lesions, reading["lesions"]
    for name in ("volume_ml", "largest_dimension_mm", "adc_median", "centroid_lps_mm"):
        assert lesion[name] == pytest.approx(getattr(expected, name))
    assert f"median {expected.adc_median:.0f}" in user.read_text("lesionLabel")

    (target,) = json.loads((directory / "targets.mrk.json").read_bytes())["markups"][0][
        "controlPoints"
    ]
    assert np.allclose(target["position"], lesion["target_lps_mm"], atol=0.01)
    assert all(
        np.linalg.norm(np.subtract(target["position"], f["target_lps_mm"])) > 3 for f in found
    )
    objects = {d.Modality: d for d in map(pydicom.dcmread, directory.glob("dicom/*.dcm"))}
    names = [roi.ROIName for roi in objects["RTSTRUCT"].StructureSetROISequence]
    assert [name for name in names if "Lesion" in name or "inding" in name] == [
        "Lesion 1, PI-RADS 4"
    ]
    assert (directory / "report.pdf").read_bytes().startswith(b"%PDF")


def test_edited_impression_is_kept_apart_from_generated_text(analysed, tmp_path):
    user = analysed
    user.click("acceptButton")
    user.select_entry("dwiCombo", "4")
    user.reject_unreviewed()
    user.type_text("readerEdit", "AB")
    user.reveal_widget("impressionEdit").setPlainText("A PI-RADS 4 lesion on the left.")
    user.select_row(0)
    user.select_entry("dwiCombo", "2")
    user.click("exportButton", tmp_path)
    assert "changed since you wrote your impression" in user.message
    user.click("keepImpressionButton")
    assert (
        export_findings(user, tmp_path)["reading"]["impression"]
        == "A PI-RADS 4 lesion on the left."
    )
    assert "PI-RADS 2" in user.ui.generatedText.plainText
    user.reveal_widget("impressionEdit").clear()
    assert "PI-RADS 2" in export_findings(user, tmp_path)["reading"]["impression"]


def test_negative_reading_exports_no_target(analysed, tmp_path):
    user = analysed
    assert "marked as unreviewed" in user.read_text("readingLabel")
    assert export_findings(user, tmp_path)["reading"] is None and list(
        tmp_path.glob("*/targets.mrk.json")
    )
    user.click("noLesionCheck")
    with pytest.raises(InputError, match="reader's name"):
        user.logic.export(tmp_path).wait()
    user.type_text("readerEdit", "AB")
    user.select_entry("negativeCombo", "2")
    reading = export_findings(user, tmp_path)["reading"]
    assert (reading["lesions"], reading["pirads"]) == ([], 2)
    assert not list(tmp_path.glob("*/targets.mrk.json"))


def test_drawn_lesion_covers_finding(analysed):
    user = analysed
    first = Review(user.case).items()[0].mask
    user.click("missedButton")
    user.paint_box(first.box)
    user.wait()
    assert user.get_rows()[0][-1] == "In your lesion" and user.get_rows()[-1][-1] == "Drawn by you"


def test_reading_survives_scene_reload_and_worker_restart(analysed, tmp_path):
    user = analysed
    user.click("acceptButton")
    user.select_entry("dwiCombo", "3")
    user.select_entry("dceCombo", "Positive")
    user.type_text("commentEdit", "Wedge-shaped")
    user.reject_unreviewed()
    user.type_text("readerEdit", "AB")
    user.wait()
    before = export_findings(user, tmp_path / "before")["reading"]
    reopen_scene(tmp_path / "scene.mrb")
    preferences.set_preference("reader", "somebody else")
    user.logic.runner.stop_worker()
    user.wait()
    after = export_findings(user, tmp_path / "after")["reading"]
    assert after["impression"] == before["impression"] and after["reader"] == "AB"
    assert (after["pirads"], after["lesions"][0]["comment"]) == (4, "Wedge-shaped")


def test_input_reading_is_imported(user, phantom_files, tmp_path):
    reading = {"reader": "CD", "impression": "As dictated.", "lesions": [{"dwi": 5}]}
    user.logic.load(**phantom_files, reading=reading).wait()
    user.apply()
    assert user.get_rows()[-1][-2:] == ["5", "Drawn by you"]
    user.reject_unreviewed()
    written = export_findings(user, tmp_path)["reading"]
    assert (written["reader"], written["impression"], written["pirads"]) == (
        "CD",
        "As dictated.",
        5,
    )


def test_training_set_stores_scores_without_free_text(user, data, tmp_path):
    preferences.set_preference("training_set", str(tmp_path))
    user.open_case(data / "mri" / "ProstateX-0015")
    user.apply()
    user.click("acceptButton")
    user.select_entry("t2Combo", "4")
    user.select_entry("dwiCombo", "4")
    user.type_text("commentEdit", "Mr Example")
    user.reject_unreviewed()
    user.type_text("readerEdit", "AB")
    user.type_text("labelEdit", "Mr Example")
    user.click("saveReviewButton")
    (text,) = (path.read_text() for path in tmp_path.glob("studies/*/0001/review.json"))
    record = json.loads(text)
    assert record["reading"]["lesions"][0]["dwi"] == record["findings"][0]["pirads"] == 4
    assert "Example" not in text


def test_doubtful_zone_must_be_confirmed_before_signing(analysed):
    user, segmentation = analysed, Outlines(analysed.case)
    pz = segmentation.get_union("pz")
    z, _, x = views.find_central_voxel(segmentation.get_union("gland"))
    y = np.flatnonzero(pz.expand(user.case.image.GetImageData().GetDimensions()[::-1])[z, :, x])[0]
    user.reject_unreviewed()
    user.click("missedButton")
    user.paint_box(np.s_[z : z + 1, y - 5 : y + 5, x - 5 : x + 5])
    user.select_entry("t2Combo", "3")
    user.select_entry("dwiCombo", "4")
    user.type_text("readerEdit", "AB")
    user.click("signButton")
    assert "Confirm its zone" in user.message and user.case["signed"] is None
    user.select_entry("zoneCombo", "PZ")
    assert "PZ" in user.get_rows()[-1][2] and user.get_rows()[-1][-2] == "4"
    user.click("signButton")
    assert user.message.startswith("Signed")


def test_size_reminder_is_shown_before_signing(analysed):
    user = analysed
    z, y, x = views.find_central_voxel(Outlines(user.case).get_union("gland"))
    user.reject_unreviewed()
    user.click("missedButton")
    user.paint_box(np.s_[z : z + 1, y - 14 : y - 4, x - 20 : x + 20])
    for name, text in (("zone", "TZ"), ("t2", "3"), ("dwi", "4")):
        user.select_entry(f"{name}Combo", text)
    user.type_text("readerEdit", "AB")
    assert "would make it PI-RADS 4" in user.read_text("readingLabel")
