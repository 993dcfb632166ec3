"""Interactive review, from loading a study to its report."""

import json
from pathlib import Path

import numpy as np
import pytest
import slicer
from scipy import ndimage

from prostate_cad import api
from prostate_cad.io.volumes import read_volume
from prostate_cad.loading import load_study
from prostate_cad.volume import compute_dice
from ProstateTextureCADLib.scene import views
from ProstateTextureCADLib.scene.outlines import Outlines
from support.application.rendering import (
    crop_to_common_size,
    find_coloured_pixels,
    get_colour_bar,
    get_layers,
    render_slice,
    sample_volume,
)
from support.application.user import get_array


@pytest.fixture
def directory(data):
    return data / "mri" / "ProstateX-0000"


def test_overlay_matches_lesion_in_oblique_study(user, directory):
    lesion = read_volume(directory / "lesion.nii.gz")
    assert np.abs(lesion.grid.directions).max(axis=0).min() < 0.99, "the slices are tilted"
    case = user.open_case(directory, ("gland", "pz", "lesion"))
    user.type_text("highBValueEdit", "1000")
    user.type_text("psaEdit", "13")
    user.select_entry("operatingPointCombo", "Sensitive")
    findings = user.apply()

    names = ("t2", "adc", "high_b", "gland", "pz", "lesion")
    files = {name: directory / f"{name}.nii.gz" for name in names}
    expected = api.detect(
        load_study(**files, high_b_value=1000, psa=13), operating_point="sensitive"
    )
    assert np.allclose(get_array(user.results.probability), expected.probability.array, atol=0.01)
    assert compute_dice(get_array(user.results.binary) > 0, expected.binary.array) > 0.995
    assert findings["patient_score"] == pytest.approx(expected.patient_score, abs=1e-3)
    assert user.ui.tabs.currentWidget() == user.ui.resultsTab

    views.jump_to(case, np.zeros(3, int))
    user.select_row(len(user.get_rows()) - 1)
    assert user.get_rows()[-1][-1] == "Drawn by you"
    picture, ras = render_slice("Red")
    on_lesion = sample_volume(lesion, ras) > 0
    assert on_lesion.sum() > 200 and find_coloured_pixels(picture)[on_lesion].mean() > 0.8
    assert not find_coloured_pixels(picture)[
        ~ndimage.binary_dilation(sample_volume(expected.region, ras), None, 3)
    ].any()
    probability = sample_volume(expected.probability, ras)
    is_visible = probability >= user.results.probability.GetDisplayNode().GetLowerThreshold()
    overlap = (find_coloured_pixels(picture) & is_visible).sum()
    assert 2 * overlap / (find_coloured_pixels(picture).sum() + is_visible.sum()) > 0.9
    assert probability[on_lesion].mean() > 3 * probability[~on_lesion & (probability > 0)].mean()
    assert np.ptp(lesion.grid.to_index(ras * [-1, -1, 1])[..., 0]) < 0.01, "one slice of the T2"
    for view, role in (("Slice4", "t2"), ("Green", "adc"), ("Yellow", "high_b")):
        assert get_layers(view)[0] is case.images[role]
        assert np.allclose(*crop_to_common_size(render_slice(view)[1], ras), atol=0.3)

    (drawn,) = expected.drawn_lesions
    assert (
        f"{drawn.mean_probability:.2f}, Dice with the binary map {drawn.dice:.2f}"
        in user.read_text("lesionLabel")
    )
    user.select_row(0)
    first = expected.lesions[0]
    for fact in (f"{first.adc_median:.0f}", first.sectors[0], first.reasons[0].text[1:]):
        assert fact in user.read_text("lesionLabel")


def test_threshold_and_operating_point_update_binary_map(user):
    user.click("exampleButton")
    findings, results = user.apply(), user.results
    assert "Synthetic" in user.read_text("summaryLabel").split()[0]
    probability, drawn = get_array(results.probability), get_array(results.binary).copy()
    threshold = round(float(probability.max()) - 0.01, 3)
    user.set_value("thresholdSlider", threshold)
    assert np.array_equal(get_array(results.binary), probability >= threshold)
    assert 0 < get_array(results.binary).sum() < drawn.sum()
    user.click("resetThresholdButton")
    assert np.array_equal(get_array(results.binary), drawn)

    results.probability.GetDisplayNode().SetWindowLevel(0.2, 0.1)
    assert get_colour_bar(results.probability).GetLookupTable().GetRange() == (0, 1)

    user.select_entry("operatingPointCombo", "Specific")
    assert results.threshold == findings["thresholds"]["specific"] and not user.logic.changes()


def test_dicom_directory_is_analysed_and_reported(user, data, directory, tmp_path):
    user.click("dicomButton", data / "dicom" / "ProstateX-0000")
    assert user.message == ""
    risk_group = user.results.findings["risk_group"]
    assert user.read_text("summaryLabel").startswith(f"{risk_group.capitalize()} risk")
    findings, segmentation = user.results.findings, Outlines(user.case)
    assert findings["automatic"] == ["gland", "pz"] and not user.logic.changes()
    assert "Segmented automatically" in user.read_text("summaryLabel")
    assert "t2_tse_tra" in user.read_text("notesLabel")
    gland = read_volume(directory / "gland.nii.gz")
    assert findings["gland_volume_ml"] == pytest.approx(gland.volume_ml, rel=0.25)

    user.click("reportButton")
    page = user.dialogs.shown[-1][0].toLocalFile()
    assert findings["model"] in Path(page).read_text("utf-8")
    output_directory = user.export(tmp_path)
    exported = json.loads((output_directory / "findings.json").read_bytes())
    assert exported["automatic"] == ["gland", "pz"]
    assert exported["patient_score"] == pytest.approx(findings["patient_score"])
    assert list((output_directory / "dicom").glob("*.dcm"))

    before = segmentation.get_union("pz")
    user.click("drawGlandButton")
    user.paint_box((slice(0, before.corner[0] + 2),), erase=True)
    assert user.logic.changes() == ["Prostate segmentation"]
    assert user.apply()["automatic"] == ["pz"]
    assert segmentation.get_union("pz").corner[0] >= before.corner[0] + 2, (
        "the PZ follows the gland"
    )


def test_gland_is_segmented_from_six_points(user, directory):
    case, gland = user.open_case(directory, ()), read_volume(directory / "gland.nii.gz")
    inside = gland.grid.to_lps(np.argwhere(gland.array))
    user.click("sixClicksButton")
    interaction = slicer.app.applicationLogic().GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.Place
    assert (
        slicer.app.applicationLogic().GetSelectionNode().GetActivePlaceNodeID()
        == case.get_reference("clicks").GetID()
    )
    along = np.argwhere(gland.array)
    for count, (axis, end) in enumerate((a, e) for a in (2, 1, 0) for e in (np.min, np.max)):
        assert f"Click {count + 1} of 6" in user.message
        point = inside[along[:, axis] == end(along[:, axis])].mean(axis=0)
        case.get_reference("clicks").AddControlPointWorld(point * [-1, -1, 1])
        user.wait()
    assert user.message == "" and case.get_reference("clicks") is None
    assert interaction.GetCurrentInteractionMode() == interaction.ViewTransform
    assert (
        compute_dice(Outlines(case).get_union("gland").expand(gland.grid.shape), gland.array > 0)
        > 0.85
    )
    assert Outlines(case).get_union("pz") is not None


def test_painting_lesion_preserves_zones_and_result(user):
    user.click("exampleButton")
    user.apply()
    segmentation = Outlines(user.case)
    before = segmentation.get_union("pz")
    user.click("missedButton")
    user.paint_box(tuple(slice(at - 1, at + 2) for at in views.find_central_voxel(before)))
    assert segmentation.get_union("lesion").array.sum() == 27
    assert views.get_composite_node("Red").GetLabelVolumeID() == user.results.binary.GetID()
    assert segmentation.get_union("pz").checksum == before.checksum
    assert user.logic.changes() == []
    user.reveal_widget("summaryLabel")
    assert user.ui.editor.activeEffect() is None, "the brush is put down with its tab"
