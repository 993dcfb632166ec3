"""The other T2 planes, DCE, registered diffusion, labels in the views and one-click lesions."""

import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
from pydicom.uid import generate_uid

from prostate_cad import load_study
from prostate_cad.io.loading import save_study
from prostate_cad.io.volumes import read_volume
from prostate_cad.phantom import phantom
from prostate_cad.volume import Volume
from ProstateTextureCADLib.panel.enhancement import EnhancementSection
from ProstateTextureCADLib.scene import layouts, views
from ProstateTextureCADLib.scene.review import Review
from support.application.rendering import get_layers, get_texts, render_slice, sample_volume

AXIAL_VIEWS = ("Red", "Slice4", "Green", "Yellow")
LESION_PERCENT = [0, 0, 120, 140, 125, 110]
OTHER_PERCENT = [0, 0, 15, 30, 45, 55]


def get_normal_axis(view):
    matrix = slicer.util.arrayFromVTKMatrix(layouts.get_slice_node(view).GetSliceToRAS())
    return np.abs(matrix[:3, 2]).argmax()


def get_background(view):
    return slicer.mrmlScene.GetNodeByID(layouts.get_composite_node(view).GetBackgroundVolumeID())


@pytest.fixture
def dce_study(data, tmp_path):
    """The real study with a synthetic DCE series, built on its T2's headers."""
    directory = shutil.copytree(data / "dicom" / "ProstateX-0000", tmp_path / "study")
    lesion = read_volume(data / "mri/ProstateX-0000/lesion.nii.gz")
    grid = load_study(dicom=directory).output_grid
    mask, series_uid = lesion.resample_array(grid) > 0, generate_uid()
    for number, path in enumerate(sorted(directory.glob("4*/*"))):
        dataset = pydicom.dcmread(path)
        in_lesion = mask[round(grid.to_index(np.array(dataset.ImagePositionPatient, float))[0])]
        dataset.update({"SeriesInstanceUID": series_uid, "SeriesNumber": 10, "EchoTime": 1.5})
        dataset.update({"SeriesDescription": "t1_vibe_tra_dyn", "ScanningSequence": "GR"})
        dataset.update({"RepetitionTime": 4, "SequenceName": "fl3d1", "ProtocolName": "dyn"})
        for phase, percents in enumerate(zip(LESION_PERCENT, OTHER_PERCENT, strict=True)):
            dataset.PixelData = (200 + 2 * np.where(in_lesion, *percents)).astype("<u2").tobytes()
            dataset.update({"AcquisitionTime": f"1200{phase}0", "AcquisitionNumber": phase + 1})
            dataset.SOPInstanceUID, dataset.InstanceNumber = generate_uid(), 100 * phase + number
            dataset.save_as(directory / f"dce-{phase}-{number}.dcm")
    return directory


def test_three_planes_show_acquired_sagittal_at_selected_lesion(user, data):
    task = user.logic.analyse_dicom(data / "dicom" / "ProstateX-0000")
    task.wait()
    assert user.case.get_reference("t2_sagittal") is None, "it is loaded after the results"
    user.wait()
    user.click("planesCheck")
    assert get_layers("Sagittal")[0] is user.case.get_reference("t2_sagittal") is not None
    assert get_layers("Coronal")[0] is user.case.image and not user.ui.dceCheck.enabled
    assert [get_normal_axis(view) for view in ("Sagittal", "Coronal", "Red")] == [0, 1, 2]
    views.jump_to(user.case, np.zeros(3, int))
    user.click_widget("nextFindingButton")
    for view in ("Sagittal", "Coronal", "Red"):
        assert "F1" in get_texts(view) and render_slice(view)[0].std() > 20
    assert get_texts("Sagittal").keys() == {"A", "P", "F1"}
    user.click("exampleButton")
    assert get_layers("Sagittal")[0] is user.case.image


def test_turning_one_view_leaves_others_axial(analysed):
    for turned_view in ("Green", "Red"):
        controller = slicer.app.layoutManager().sliceWidget(turned_view).sliceController()
        controller.findChild("QComboBox", "SliceOrientationSelector").setCurrentText("Sagittal")
        analysed.click("nextFindingButton")
        expected = [0 if view == turned_view else 2 for view in AXIAL_VIEWS]
        assert [get_normal_axis(view) for view in AXIAL_VIEWS] == expected
        controller.findChild("QComboBox", "SliceOrientationSelector").setCurrentText("Axial")


def test_synthetic_dce_gives_subtraction_and_curves(user, data, dce_study):
    user.click("dicomButton", dce_study)
    user.click("dceCheck")
    assert get_layers("Slice4")[0] is user.case.get_reference("dce_subtraction") is not None
    picture, ras = render_slice("Slice4")
    lesion = read_volume(data / "mri/ProstateX-0000/lesion.nii.gz")
    in_lesion = sample_volume(lesion, ras) > 0
    assert np.median(picture[in_lesion]) > np.median(picture[~in_lesion]) + 80
    (section,) = (s for s in user.panel.controller.sections if isinstance(s, EnhancementSection))
    assert section.curves["times_s"] == pytest.approx([0, 10, 20, 30, 40, 50])
    assert section.curves["pz"] == pytest.approx(OTHER_PERCENT, abs=5)
    grid = load_study(dicom=dce_study).output_grid
    finding = user.results.get_finding_masks()[0].expand(grid.shape)
    fraction = (lesion.resample_array(grid) > 0)[finding].mean()
    expected = np.average([LESION_PERCENT, OTHER_PERCENT], 0, [fraction, 1 - fraction])
    assert fraction > 0.1 and section.curves["lesion"] == pytest.approx(expected, abs=1)
    assert user.ui.curveLabel.isVisible() and not user.logic.changes()


def test_registered_diffusion_is_displayed_where_it_was_analysed(user, data, tmp_path):
    files = {r: data / f"mri/ProstateX-0000/{r}.nii.gz" for r in ("t2", "adc", "high_b", "gland")}
    study, shift = load_study(**files), np.eye(4)
    shift[0, 3] = 6
    moved = {
        r: Volume(v.array, v.grid.apply_transform(shift))
        for r in ("adc", "high_b")
        if (v := getattr(study, r))
    }
    user.logic.load(**save_study(replace(study, **moved), tmp_path, compress=False)).wait()
    user.apply()
    assert get_background("Green").GetName().endswith("registered")
    picture, ras = render_slice("Green")
    in_gland = sample_volume(study.gland, ras) > 0
    correlations = [
        np.corrcoef(picture[in_gland, 0], sample_volume(adc, ras)[in_gland])[0, 1]
        for adc in (study.adc, moved["adc"])
    ]
    assert correlations[0] > 0.8 > correlations[1]
    user.click("adcFileButton", files["adc"])
    assert get_background("Green") is user.case.get_reference("adc")


def test_views_mark_sides_and_number_lesions(analysed):
    user = analysed
    texts = get_texts("Green")
    assert texts["R"][0] < texts["F1"][0] < texts["L"][0], "the tumour is on the patient's left"
    user.click("acceptButton")
    assert get_texts("Green").keys() == {"R", "L", "Lesion 1"}
    views.set_overlay_hidden(True)
    assert get_texts("Green").keys() == {"R", "L"}
    views.set_overlay_hidden(False)
    views.jump_to(user.case, np.zeros(3, int))
    assert get_texts("Green").keys() == {"R", "L"}
    slicer.mrmlScene.Clear(0)
    assert not get_texts("Green")


def test_one_click_segments_lesion_that_can_be_edited(analysed):
    user, lesion = analysed, phantom().lesion
    user.click("noLesionCheck")
    row, column = np.argwhere(sample_volume(lesion, render_slice("Slice4")[1])).mean(axis=0)
    user.press_key("l")
    user.click_view("Slice4", (column, row))
    item = Review(user.case).items()[-1]
    mask = item.mask.expand(lesion.grid.shape)
    assert 2 * (mask & lesion.array).sum() / (mask.sum() + lesion.array.sum()) > 0.7
    assert user.get_rows()[-1][-1] == "Drawn by you" and not user.ui.noLesionCheck.checked
    for key in "44":
        user.press_key(key)
    assert user.get_rows()[-1][-2] == "4"
    user.click("editButton")
    assert user.ui.editor.currentSegmentID() == item.segment_id
