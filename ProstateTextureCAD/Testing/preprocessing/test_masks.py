"""Masks that were interpolated, or that have stray voxels."""

import numpy as np
import pytest
import SimpleITK as sitk

from prostate_cad import InputError, load_study
from prostate_cad.volume import Volume, compute_dice
from support.studies import create_clean_study


def interpolate(array, dtype, offset_voxels):
    """Resample a label map linearly onto a grid that is shifted by (column, row, slice)."""
    image = Volume(array.astype(np.float32), create_clean_study().t2.grid).to_sitk()
    reference = sitk.Image(image)
    reference.SetOrigin(image.TransformContinuousIndexToPhysicalPoint(offset_voxels))
    return sitk.Resample(image, reference, sitk.Transform(), sitk.sitkLinear, 0, dtype)


@pytest.mark.parametrize("name", ["gland", "pz", "lesion"])
@pytest.mark.parametrize("offset", [(0.3, 0.3, 0), (0.5, 0, 0), (0, 0, 0.3), (0.4, 0.2, 0.25)])
@pytest.mark.parametrize(
    ("value", "dtype"), [(255, sitk.sitkUInt8), (100, sitk.sitkInt16), (1, sitk.sitkFloat32)]
)
def test_thresholds_interpolated_mask(name, offset, value, dtype):
    expected = getattr(create_clean_study(), name).array
    study = load_study(
        t2=create_clean_study().t2, **{name: interpolate(expected * value, dtype, offset)}
    )
    assert compute_dice(getattr(study, name).array, expected) > 0.95
    assert [part.label for part in study.lesion_parts] == [1] * (name == "lesion")


@pytest.mark.parametrize("scale", [1, 100])
def test_does_not_threshold_label_map_of_zones(scale):
    zones = scale * (2 * create_clean_study().gland.array - create_clean_study().pz.array)
    with pytest.raises(InputError, match=f"Segments: {scale}, {2 * scale}"):
        load_study(t2=create_clean_study().t2, gland=Volume(zones, create_clean_study().t2.grid))
    with pytest.raises(InputError, match="interpolated label map"):
        load_study(
            t2=create_clean_study().t2, gland=interpolate(zones, sitk.sitkFloat32, (0.333, 0.27, 0))
        )


def test_rejects_interpolated_lesions_with_different_labels():
    labels = np.zeros(create_clean_study().t2.grid.shape)
    labels[5:7, 50:56, 50:56], labels[9:12, 80:90, 80:90] = 1, 2
    with pytest.raises(InputError, match="interpolated label map"):
        load_study(
            t2=create_clean_study().t2,
            lesion=interpolate(labels, sitk.sitkFloat32, (0.3, 0.3, 0.3)),
        )


@pytest.mark.parametrize("name", ["gland", "pz", "lesion"])
@pytest.mark.parametrize("stray", [np.s_[9, 90, 170], np.s_[0, 88:91, 88:91], np.s_[::6, 3::8, 2]])
def test_removes_stray_voxels(name, stray):
    expected = getattr(create_clean_study(), name)
    array = expected.array.copy()
    array[stray] = True
    study = load_study(
        t2=create_clean_study().t2,
        **{"gland": create_clean_study().gland, name: Volume(array, expected.grid)},
    )
    np.testing.assert_array_equal(getattr(study, name).array, expected.array)
    assert all(np.array_equal(part.mask.array, expected.array) for part in study.lesion_parts)
    assert "stray voxels" in study.notes[0]


def test_keeps_second_focus_and_separate_part_of_pz():
    clean = create_clean_study()
    lesion, pz = clean.lesion.array.copy(), clean.pz.array.copy()
    lesion[9, 70:77, 70:77] = pz[9, 70:72, 86:88] = True
    masks = {"lesion": Volume(lesion, clean.t2.grid), "pz": Volume(pz, clean.t2.grid)}
    study = load_study(t2=clean.t2, gland=clean.gland, **masks)
    assert np.array_equal(study.lesion.array, lesion) and np.array_equal(study.pz.array, pz)
    assert not study.notes
