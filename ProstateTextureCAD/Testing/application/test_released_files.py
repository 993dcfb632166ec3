"""Scenes and reviews that earlier releases saved: see released/README.md."""

import json
import shutil
import zipfile
from pathlib import Path

import slicer

from prostate_cad import batch
from support.application.rendering import find_coloured_pixels, get_layers, render_slice
from support.application.user import load_volume

RELEASED = Path(__file__).with_name("released")


def assert_reading_is_complete(user, volumes_ml):
    """Sign the reading of version 0.2.0, and compare every value with what was saved."""
    statuses = [(row[0], row[-2], row[-1]) for row in user.get_rows()]
    lesions = [(title, category) for title, category, _ in statuses if category]
    assert lesions == [("Lesion 1", "4"), ("Lesion 2", "3")]
    assert ("Not a lesion", "", "Rejected") in statuses
    user.select_row(next(n for n, row in enumerate(statuses) if row[0] == "Lesion 1"))
    assert user.ui.gradeCombo.currentText == "ISUP grade 2"
    user.reject_unreviewed()  # findings of a newer model
    user.click("keepImpressionButton")
    user.click("signButton")
    findings = json.loads(Path(user.case["signed"]["directory"], "findings.json").read_bytes())
    reading = findings["reading"]
    assert (reading["reader"], reading["label"], reading["pirads"]) == ("AB", "Case 7", 4)
    assert reading["impression"] == "Lesion 1 should be biopsied."
    expected = {"t2": 4, "dwi": 3, "dce": "positive", "epe": "none", "comment": "Wedge-shaped"}
    assert reading["lesions"][0].items() >= expected.items()
    assert [round(lesion["volume_ml"], 2) for lesion in reading["lesions"]] == volumes_ml
    return findings


def test_first_release_scene_is_guarded_and_exportable(user, phantom_files, tmp_path):
    slicer.util.loadScene(str(RELEASED / "reading.mrb"))
    user.wait()
    assert user.read_text("studyLabel").startswith("Synthetic T2")
    assert find_coloured_pixels(render_slice("Red")[0]).any()
    user.type_text("readerEdit", "AB")
    findings = json.loads((user.export(tmp_path) / "findings.json").read_bytes())
    assert findings["reading"]["pirads"] == 4
    other = load_volume(phantom_files["t2"], "someone else")
    slicer.util.setSliceViewerLayers(background=other)
    assert get_layers("Red") == (other, None)


def test_released_scene_keeps_reading_and_follow_up_review(user):
    slicer.util.loadScene(str(RELEASED / "follow-up.mrb"))
    user.wait()
    assert_reading_is_complete(user, [2.43, 0.08])
    user.click("compareButton")
    assert user.message == "" and user.ui.preciseCombo.currentText.startswith("4")
    statuses = [row[-1] for row in user.get_rows("pairTable")]
    assert statuses == ["no longer seen", "new", "new"]


def test_released_worklist_review_is_restored(user, tmp_path):
    with zipfile.ZipFile(RELEASED / "follow-up.mrb") as bundle:
        bundle.extractall(tmp_path)
    roles = ("t2", "adc", "high_b")
    paths = [f"follow-up/Data/{role}_1.nrrd" for role in roles]
    (table := tmp_path / "cases.csv").write_text(
        f"case,{','.join(roles)}\nsynthetic,{','.join(paths)}\n"
    )
    batch(table, tmp_path / "out", jobs=1)
    shutil.copytree(RELEASED / "reviews", tmp_path / "out" / "reviews")
    user.click("worklistButton", tmp_path / "out")
    assert assert_reading_is_complete(user, [32.57, 0.08])["provenance"]["values"]["psa"] == 7.5
