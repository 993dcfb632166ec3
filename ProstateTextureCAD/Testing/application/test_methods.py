import shutil

import pytest

from prostate_cad import detect, load_study
from prostate_cad.io.tables import read_cases
from prostate_cad.methods import registry
from ProstateTextureCADLib import preferences
from ProstateTextureCADLib.scene.outlines import Outlines
from support.application.user import get_array

SEPARATELY_TESTED_METHODS = ("ultrasound", "imported")  # each has a test of its own


def test_method_list_matches_registry(user):
    combo = user.ui.methodCombo
    listed = [combo.itemText(n).split()[0] for n in range(len(registry.METHODS))]
    assert listed == list(registry.METHODS)
    assert combo.currentText.startswith(registry.DEFAULT_METHOD)


@pytest.mark.parametrize(
    "method", [m for m in registry.METHODS if m not in SEPARATELY_TESTED_METHODS]
)
def test_method_runs_described_model(user, phantom_files, method):
    user.logic.load(**phantom_files).wait()
    user.select_entry("methodCombo", method)
    described, option = user.read_text("methodLabel"), user.logic.select_model()
    findings = user.apply()
    assert f"Model {findings['model']}," in described and "Missing" not in described
    validation = option.card["validation"]
    assert (f"{validation['patient_auc']:.2f}" if validation else "not been validated") in described
    summary, score = user.read_text("summaryLabel"), findings["patient_score"]
    assert score == pytest.approx(detect(load_study(**phantom_files), method).patient_score)
    if score is None:  # withheld, since the model did not tell patients apart
        assert "Patient score" not in user.read_text("notesLabel")
    else:
        assert f"Patient score {score:.2f}" in user.read_text("notesLabel")
    for flag in findings["flags"]:
        assert summary.index("warning") < summary.index(flag) < summary.index("Assessed")
    if option.method["gives"] == "maps":
        assert get_array(user.results.probability).max() > 0
    else:
        assert user.results.probability is None and not user.ui.displayFold.enabled


def test_patient_level_method_removes_previous_map(user, phantom_files):
    user.logic.load(**phantom_files).wait()
    user.apply()
    user.select_entry("methodCombo", "whole-gland")
    assert user.logic.changes() == ["Method"]
    user.apply()
    assert user.results.probability is user.results.binary is user.results.region is None
    assert "suspicious" not in user.read_text("summaryLabel").split("Patient score")[0]


def test_missing_input_is_reported_before_and_after_apply(user, phantom_files):
    user.click("t2FileButton", phantom_files["t2"])
    assert "Missing: an ADC map" in user.read_text("methodLabel")
    assert "still needs an ADC map" in user.read_text("inputsHint")
    user.click("applyButton")
    user.reveal_widget("methodLabel")  # the message stays while the user looks for the remedy
    assert "needs an ADC map" in user.message and user.results.findings is None


def test_ultrasound_model_is_trained_and_applied(user, data, scene, tmp_path):
    """On breast images, for want of any of the prostate."""
    user.select_entry("methodCombo", "ultrasound")
    assert "must first be trained" in user.read_text("methodLabel")
    preferences.set_preference("training_set", str(tmp_path))
    user.type_text("readerEdit", "AB")
    for case in read_cases(data / "ultrasound" / "cases.csv")[:3]:
        scene.Clear(0)
        user.click("ultrasoundFileButton", case.inputs["ultrasound"])
        user.click("applyButton")
        assert "pixel size" in user.message
        user.type_text("pixelMmEdit", str(case.inputs["pixel_mm"]))
        user.click("importFileButton", case.inputs["lesion"])
        user.click("importButton")
        user.click("saveReviewButton")
    user.click("applyButton")
    assert "no bundled model. Train one under Training" in user.message
    user.click("retrainButton")
    user.click("useModelButton")
    user.apply()
    probability = get_array(user.results.probability)
    lesion = Outlines(user.case).get_union("lesion").expand(probability.shape)
    assert probability.shape == get_array(user.case.image).shape
    assert probability[lesion].mean() > probability[~lesion].mean()


def test_model_file_is_validated_before_listing(user, tmp_path):
    (tmp_path / "<b>broken.npz").write_bytes(b"PK not a model")
    count = user.ui.methodCombo.count
    user.click("addModelButton", tmp_path / "<b>broken.npz")
    assert "<b>broken.npz" in user.message and user.ui.methodCombo.count == count
    own = shutil.copy(
        registry.MODEL_DIRECTORY / "baseline.t2-dwi.npz", tmp_path / "mine, 前立腺.npz"
    )
    user.click("addModelButton", own)
    assert user.ui.methodCombo.currentText.endswith("(your model)")
    user.logic.catalog = None  # as after a restart
    assert str(own) in user.logic.read_catalog().wait().user_models
