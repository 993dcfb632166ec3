import numpy as np
import pytest

from prostate_cad.io.volumes import read_volume, write_volume
from prostate_cad.volume import Volume
from ProstateTextureCADLib.scene.outlines import Outlines
from support.application.user import load_volume


@pytest.fixture
def masks(phantom_files):
    return {role: read_volume(phantom_files[role]) for role in ("gland", "pz", "lesion")}


def has_mask(user, role, mask):
    found = Outlines(user.case).get_union(role).expand(mask.grid.shape)
    return np.array_equal(found, mask.array > 0)


def test_segmentation_import_infers_roles_from_names(user, phantom_files, masks, scene, tmp_path):
    node = Outlines(user.logic.load(**phantom_files).wait()).node
    storage = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    storage.SetFileName(str(tmp_path / "layers.seg.nrrd"))
    assert storage.WriteData(node)
    scene.Clear(0)
    user.click("t2FileButton", phantom_files["t2"])
    user.click("importFileButton", tmp_path / "layers.seg.nrrd")
    user.click("importButton")
    assert all(has_mask(user, role, mask) for role, mask in masks.items())


def test_label_map_import_requires_explicit_roles(user, phantom_files, masks, tmp_path):
    zones = np.where(masks["pz"].array, 1, 2 * masks["gland"].array).astype(np.uint8)
    write_volume(Volume(zones, masks["pz"].grid), tmp_path / "zones.nrrd")
    load_volume(tmp_path / "zones.nrrd", is_labels=True)
    user.click("t2FileButton", phantom_files["t2"])
    user.select_entry("importSelector", "zones")
    user.click("importButton")
    assert "Choose what each segment is" in user.message
    for row, use in enumerate(("Peripheral zone", "Transition zone")):
        user.ui.importTable.cellWidget(row, 1).setCurrentText(use)
    user.click("importButton")
    assert has_mask(user, "pz", masks["pz"]) and has_mask(user, "gland", masks["gland"])


def test_automatic_segmentation_preserves_manual_masks(user, phantom_files, masks):
    user.logic.load(t2=phantom_files["t2"], gland=phantom_files["gland"]).wait()
    user.click("autoSegmentButton")
    segmentation = Outlines(user.case)
    assert has_mask(user, "gland", masks["gland"]) and segmentation.get_union("pz") is not None
    assert (
        segmentation.get_segment(segmentation.get_or_add_segment("pz")).GetName()
        == "Peripheral zone (automatic)"
    )
    user.click("drawPzButton")
    user.paint_box((slice(0, 12),), erase=True)
    edited = segmentation.get_union("pz").checksum
    user.click("autoSegmentButton")
    assert "drawn already" in user.message and segmentation.get_union("pz").checksum == edited
    assert (
        segmentation.get_segment(segmentation.get_or_add_segment("pz")).GetName()
        == "Peripheral zone"
    )


def test_image_without_prostate_requests_manual_segmentation(user, masks, tmp_path):
    grid = masks["gland"].grid
    noise = np.random.default_rng(0).random(grid.shape, np.float32)
    write_volume(Volume(noise, grid), tmp_path / "t2.nrrd", compress=False)
    user.click("t2FileButton", tmp_path / "t2.nrrd")
    user.click("autoSegmentButton")
    assert "draw" in user.message.lower() and Outlines(user.case).get_union("gland") is None
