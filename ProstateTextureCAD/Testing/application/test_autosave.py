"""Readings are saved as they are made, with the reader's choice of series."""

import numpy as np
import pydicom
import pytest
import slicer

from prostate_cad import load_study
from prostate_cad.volume import Volume
from ProstateTextureCADLib.scene.case import MODULE, SceneCase
from support import dicom
from support.application.rendering import find_line_pixels
from support.application.studies import save_visit
from support.application.user import get_array, load_volume, reopen_scene


@pytest.fixture
def study(data, tmp_path):
    return save_visit(data / "mri" / "ProstateX-0000", tmp_path / "tree" / "a", "ID-a")


@pytest.fixture
def repeated_study(data, study):
    """The study with an earlier T2 and ADC, series 2 and 3, which are not selected by default."""
    images = load_study(dicom=study)
    header = pydicom.dcmread(next(study.iterdir()))
    own = {name: header.get(name) for name in ("PatientID", "StudyDate", "StudyInstanceUID")}
    t2, adc = (Volume(image.array + 3, image.grid) for image in (images.t2, images.adc))
    dicom.write_series(
        study,
        dicom.build_slices(t2, 2, **dicom.T2 | own),
        dicom.build_slices(adc, 3, **dicom.ADC | own),
    )
    return study


def restart(user):
    slicer.mrmlScene.Clear(0)
    slicer.util.reloadScriptedModule(MODULE)
    user.wait()


def test_reading_outside_worklist_is_on_disk_at_once(user, study):
    user.click("dicomButton", study)
    assert not list(user.logic.review_directory.glob("*.json"))
    user.complete_review()
    user.type_text("indicationEdit", "Rising PSA")
    (path,) = user.logic.review_directory.glob("*.json")
    assert "Rising PSA" in path.read_text()
    user.click("signButton")
    rows = user.get_rows()
    restart(user)
    user.click("dicomButton", study)
    assert user.get_rows() == rows and user.ui.indicationEdit.text == "Rising PSA"
    assert user.read_text("readingLabel").startswith("Signed") and "restored" in user.message


def test_reading_of_nodes_loaded_by_slicer_is_restored(user, data):
    user.open_case(data / "mri" / "ProstateX-0015")
    user.apply()
    user.complete_review()
    rows = user.get_rows()
    restart(user)
    user.open_case(data / "mri" / "ProstateX-0015", ())
    user.apply()
    assert user.get_rows() == rows


def test_same_images_under_another_patient_id_get_no_reading(user, data, study, tmp_path):
    user.click("dicomButton", study)
    user.complete_review()
    user.click("dicomButton", save_visit(data / "mri" / "ProstateX-0000", tmp_path / "b", "ID-b"))
    assert {row[-1] for row in user.get_rows()} == {"To review"}


def test_reopening_replaces_earlier_copy(user, study):
    user.click("dicomButton", study)
    user.complete_review()
    user.click("dicomButton", study)
    assert len(SceneCase.list_all()) == 1 and find_line_pixels("Green", "lesion").any()
    user.click("rejectButton")
    assert not find_line_pixels("Green", "lesion").any()


def test_second_copy_from_script_shows_no_lesion_of_first(analysed):
    analysed.click("acceptButton")
    analysed.logic.load_phantom().wait()
    analysed.wait()
    assert not find_line_pixels("Green", "lesion").any()


def test_older_scene_does_not_overwrite_newer_reading(user, study, tmp_path):
    user.click("dicomButton", study)
    user.complete_review()
    reopen_scene(tmp_path / "older.mrb")
    user.wait()
    assert user.message == ""
    user.type_text("bonesEdit", "Newer")
    slicer.mrmlScene.Clear(0)
    slicer.util.loadScene(str(tmp_path / "older.mrb"))
    user.wait()
    assert "A different reading" in user.message and user.ui.bonesEdit.text == ""
    user.type_text("bonesEdit", "Edited older")
    (backup,) = user.logic.review_directory.glob("*.bak")
    assert "Newer" in backup.read_text()


@pytest.mark.parametrize("button", ["dicomButton", "worklistButton"])
def test_corrected_series_are_restored_with_reading(user, repeated_study, button):
    directory = repeated_study if button == "dicomButton" else repeated_study.parent
    user.click(button, directory)
    assert "its list under Inputs" in user.read_text("notesLabel")
    defaults = {role: get_array(user.case.images[role]).copy() for role in ("t2", "adc")}
    user.select_entry("t2Selector", "Series 2")
    user.select_entry("adcSelector", "Series 3")
    user.apply()
    user.complete_review()
    rows, series = user.get_rows(), user.results.findings["provenance"]["series"]
    assert "series 2" in series["t2"].lower() and "series 3" in series["adc"].lower()
    restart(user)
    user.click(button, directory)
    for role, default in defaults.items():
        assert np.median(get_array(user.case.images[role]) - default) == 3
    assert user.get_rows() == rows and not user.logic.changes() and len(SceneCase.list_all()) == 1
    assert user.results.findings["provenance"]["series"] == series

    user.select_entry("t2Selector", "Series 4")
    assert {row[-1] for row in user.get_rows()} == {"To review"}
    restart(user)
    user.click(button, directory)
    assert np.array_equal(get_array(user.case.image), defaults["t2"])


def test_missing_corrected_file_is_not_replaced_by_default(user, data, study, tmp_path):
    path = tmp_path / "corrected.nii.gz"
    path.write_bytes((data / "mri" / "ProstateX-0000" / "adc.nii.gz").read_bytes())
    user.click("dicomButton", study)
    user.click("adcFileButton", path)
    path.unlink()
    restart(user)
    user.click("dicomButton", study)
    assert "Choose the ADC again" in user.message and user.case.get_reference("adc") is None
    assert user.logic.changes() == ["ADC"]


def test_adc_of_another_patient_is_rejected(user, data, study, tmp_path):
    other = save_visit(data / "mri" / "ProstateX-0000", tmp_path / "b", "ID-b")
    adc_path = next(p for p in other.iterdir() if pydicom.dcmread(p).SeriesNumber == 7)
    user.click("dicomButton", study)
    own_adc = user.case.get_reference("adc")
    user.click("adcFileButton", adc_path)
    assert "ID-b" in user.message and user.case.get_reference("adc") is own_adc

    user.logic.select("adc", load_volume(adc_path, "ADC from Add Data"))
    user.click("applyButton")
    assert "patient" in user.message and user.logic.changes() == ["ADC"]
