"""Review, save, retrain, and Apply with the new model."""

import json

import numpy as np
import pytest

from prostate_cad.io.annotations import list_cases, read_training_set
from prostate_cad.loading import load_study
from ProstateTextureCADLib import preferences
from ProstateTextureCADLib.scene import views
from ProstateTextureCADLib.scene.outlines import Outlines
from ProstateTextureCADLib.scene.review import Review
from support.application.user import get_array


@pytest.fixture
def reader(user, tmp_path):
    preferences.set_preference("training_set", str(tmp_path / "set"))
    user.type_text("readerEdit", "AB")
    return user


def read_last_record(directory):
    return json.loads(sorted(directory.glob("studies/*/0*/review.json"))[-1].read_bytes())


def test_training_set_stores_decisions_without_identity(reader, data, tmp_path):
    user, directory = reader, tmp_path / "set"
    case = user.open_case(data / "mri" / "ProstateX-0015")
    user.click("saveReviewButton")
    assert "No lesion" in user.message
    user.apply()
    user.click("saveReviewButton")
    assert "Accept or reject each finding" in user.message and not directory.exists()

    user.type_text("patientEdit", "MRN-4711")
    user.click("acceptButton")
    user.select_entry("piradsCombo", "4")
    user.reject_unreviewed()
    user.click("saveReviewButton")
    assert user.message.startswith("Saved as cancer")
    expected = {"drawn_by": "model", "verdict": "accepted", "pirads": 4, "grade": None}
    assert read_last_record(directory)["findings"][0] == expected
    (saved,) = read_training_set(directory)
    study, first = load_study(**saved.inputs), Review(case).items()[0].mask
    assert np.array_equal(
        study.lesion.resample_array(study.output_grid), first.expand(study.output_grid.shape)
    )

    user.type_text("readerEdit", "CD")
    user.select_row(0)
    user.click("editButton")
    user.paint_box(
        (slice(None), slice(None), slice(0, views.find_central_voxel(first)[2])), erase=True
    )
    assert user.get_rows()[0][-1] == "Edited"
    user.click("saveReviewButton")
    assert "2 readers agree with a Dice of 0." in user.message
    assert read_last_record(directory)["findings"][0]["drawn_by"] == "edited"

    user.select_entry("gradeCombo", "ISUP grade 1")
    user.click("saveReviewButton")
    assert user.message.startswith("Saved as no cancer") and list_cases(directory)[0].version == 3
    for path in directory.rglob("*"):
        content = str(path.relative_to(directory)).encode() + (
            path.read_bytes()[:4096] if path.is_file() else b""
        )
        assert b"ProstateX" not in content and b"4711" not in content


def test_retrained_model_is_compared_and_applied(reader, data, scene, tmp_path):
    user = reader
    cancers, others = ("ProstateX-0000", "ProstateX-0014", "ProstateX-0015"), ("ProstateX-0001",)
    for name in (*others, *cancers):
        scene.Clear(0)
        user.open_case(data / "mri" / name, ("gland", "pz", *["lesion"] * (name in cancers)))
        if name in others:
            user.click("noLesionCheck")
        user.click("saveReviewButton")
    assert user.message.endswith("3 cancer, 1 no cancer.")

    user.select_entry("methodCombo", "baseline")
    user.apply()
    before = get_array(user.results.probability).copy()
    user.click("retrainButton")
    assert user.message == "" and "baseline-retrained-1" in user.read_text("comparisonLabel")
    user.click("useModelButton")
    assert user.logic.changes() == ["Method"] and "trained on 4 patients" in user.read_text(
        "methodLabel"
    )
    assert user.apply()["model"] == "baseline-retrained-1"
    after = get_array(user.results.probability)
    lesion = Outlines(user.case).get_union("lesion").expand(after.shape)
    assert not np.allclose(after, before) and after[lesion].mean() > 3 * after[after > 0].mean()

    scene.Clear(0)
    user.open_case(data / "mri" / "ProstateX-0012", ("gland", "pz", "lesion"))
    user.click("saveReviewButton")
    assert user.ui.methodCombo.currentText.startswith("baseline-retrained-1")
    user.click("retrainButton")
    compared = user.read_text("comparisonLabel")
    assert "that neither model had seen (1 with cancer)" in compared and "voxel AUC" in compared


def test_synthetic_example_is_rejected_for_training(reader, tmp_path):
    reader.click("exampleButton")
    reader.click("noLesionCheck")
    reader.click("saveReviewButton")
    assert "not a patient" in reader.message and not (tmp_path / "set").exists()
