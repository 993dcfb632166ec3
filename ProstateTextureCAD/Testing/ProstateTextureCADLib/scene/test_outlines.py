import numpy as np
import pytest

from prostate_cad.io.segments import list_segments
from prostate_cad.io.volumes import write_volume
from prostate_cad.phantom import phantom
from prostate_cad.volume import Grid, Volume, compute_dice
from ProstateTextureCADLib.errors import InputError
from ProstateTextureCADLib.exchange import ImageMessage, Patch
from ProstateTextureCADLib.scene.case import SceneCase
from ProstateTextureCADLib.scene.guard import get_guard
from ProstateTextureCADLib.scene.images import add_image
from ProstateTextureCADLib.scene.outlines import Outlines, parts_of
from ProstateTextureCADLib.scene.segments import read_segment
from support.application.user import add_transform, load_volume, reopen_scene
from support.slicer_app import logics

STUDY = phantom(pixel_mm=1.0)
GRID = STUDY.t2.grid
SHIFT = np.array([[1, 0, 0, 7.0], [0, 1, 0, -4], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.fixture
def segmentation():
    return Outlines(
        SceneCase.get_or_create(add_image(ImageMessage(STUDY.t2.array, GRID.affine), "T2"))
    )


def get_full_mask(segmentation, role):
    return segmentation.get_union(role).expand(GRID.shape)


def load_label_map(tmp_path, volume):
    write_volume(volume, tmp_path / "labels.nrrd")
    return load_volume(tmp_path / "labels.nrrd", is_labels=True)


def test_overlapping_segments_survive_save_and_rewrite(segmentation, tmp_path):
    for role in ("gland", "pz", "lesion"):
        segmentation.write_mask(
            segmentation.get_or_add_segment(role), Patch.crop(getattr(STUDY, role).array)
        )
    reopen_scene(tmp_path / "scene.mrb")
    segmentation = Outlines(*SceneCase.list_all())
    segmentation.write_mask(segmentation.get_or_add_segment("pz"), Patch.crop(STUDY.lesion.array))
    assert np.array_equal(get_full_mask(segmentation, "gland"), STUDY.gland.array)
    assert np.array_equal(get_full_mask(segmentation, "pz"), STUDY.lesion.array)
    assert np.array_equal(get_full_mask(segmentation, "lesion"), STUDY.lesion.array)


def test_layered_segmentation_matches_engine_reader(data):
    for path in (data / "segmentations").glob("*.seg.nrrd"):
        node = logics["Segmentations"].LoadSegmentationFromFile(str(path))
        expected = {segment.name: segment.get_mask() for segment in list_segments(path)}
        first = next(iter(expected.values()))
        image = add_image(ImageMessage(first.array.view(np.uint8), first.grid.affine), "CT")
        found = {name: read_segment(node, i, image) for i, name in parts_of(node).items()}
        assert found.keys() == expected.keys()
        for name, mask in expected.items():
            assert np.array_equal(found[name].expand(mask.grid.shape), mask.array)


def test_zones_import_from_transformed_finer_label_map(segmentation, tmp_path):
    finer = Grid.create_axial((40, 200, 200), (1.5, 0.4, 0.4), (-40, -40, -30))
    zones = np.where(
        STUDY.pz.resample_array(finer), 1, 255 * STUDY.gland.resample_array(finer)
    ).astype(np.uint8)
    source = load_label_map(tmp_path, Volume(zones, finer.apply_transform(SHIFT)))
    add_transform(SHIFT, source)  # in RAS, this undoes the shift in LPS
    assert parts_of(source) == {"1": "Label 1", "255": "Label 255"}
    segmentation.import_from(source, {"pz": ["1"], "tz": ["255"]})
    assert compute_dice(get_full_mask(segmentation, "gland"), STUDY.gland.array) > 0.97
    assert compute_dice(get_full_mask(segmentation, "pz"), STUDY.pz.array) > 0.95


def test_mask_outside_image_is_rejected_without_changes(segmentation, tmp_path):
    segmentation.write_mask(segmentation.get_or_add_segment("gland"), Patch.crop(STUDY.gland.array))
    far = Volume(STUDY.gland.array, GRID.apply_transform(np.linalg.matrix_power(SHIFT, 40)))
    with pytest.raises(InputError, match="outside T2"):
        segmentation.import_from(load_label_map(tmp_path, far), {"gland": ["1"]})
    assert np.array_equal(get_full_mask(segmentation, "gland"), STUDY.gland.array)


def test_masks_follow_image_transform_and_hardening(segmentation):
    segmentation.write_mask(segmentation.get_or_add_segment("gland"), Patch.crop(STUDY.gland.array))
    get_guard().synchronize()
    add_transform(SHIFT, segmentation.case.image)
    assert np.array_equal(get_full_mask(segmentation, "gland"), STUDY.gland.array)
    segmentation.case.image.HardenTransform()
    assert np.array_equal(get_full_mask(segmentation, "gland"), STUDY.gland.array)
