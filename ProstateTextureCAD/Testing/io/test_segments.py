import contextlib

import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from prostate_cad import InputError, load_study
from prostate_cad.io.segments import (
    list_segments,
    select_segments,
)
from prostate_cad.io.selectors import split_selector
from prostate_cad.lesions.measure import extract_drawn_lesions
from prostate_cad.volume import Grid, Volume, compute_dice
from support.studies import create_clean_study, save_volume, translate_volume


def write_seg_nrrd(path, *segments):
    """A `.seg.nrrd` with a layer for each (name, mask), written without the product."""
    affine = create_clean_study().t2.grid.affine
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": [[np.nan] * 3, *affine[:3, 2::-1].T],
        "space origin": affine[:3, 3],
    }
    for n, (name, _) in enumerate(segments):
        fields = {"ID": f"id{n}", "Name": name, "Layer": n, "LabelValue": 1}
        header |= {f"Segment{n}_{key}": str(value) for key, value in fields.items()}
    layers = np.stack([mask.array.T for _, mask in segments]).astype(np.uint8)
    nrrd.write(str(path), layers, header, compression_level=1)
    return path


def load_gland(source):
    return load_study(t2=create_clean_study().t2, gland=source).gland.array


@pytest.mark.parametrize("pz_name", ["PZ", "peripheral zone", "Peripheral_Zone of prostate"])
def test_selects_overlapping_segments_by_name(tmp_path, pz_name):
    study = create_clean_study()
    named = [("Prostate", study.gland), (pz_name, study.pz), ("Lesion 1", study.lesion)]
    path = write_seg_nrrd(tmp_path / "a.seg.nrrd", *named)
    loaded = load_study(t2=study.t2, gland=path, pz=path, lesion=path)
    for role in ("gland", "pz", "lesion"):
        assert np.array_equal(getattr(loaded, role).array, getattr(study, role).array)
    assert np.array_equal(load_gland(f"{path}:prostate"), study.gland.array)


def test_error_lists_ambiguous_names(tmp_path):
    path = write_seg_nrrd(
        tmp_path / "a.seg.nrrd",
        ("Prostate", create_clean_study().gland),
        ("gland", create_clean_study().pz),
    )
    with pytest.raises(InputError, match='"Prostate", "gland"'):
        load_gland(path)
    with pytest.raises(InputError, match="which is the pz"):
        load_study(t2=create_clean_study().t2, pz=path)
    with pytest.raises(InputError, match="no segment that matches"):
        load_gland(f"{path}:liver")


def test_reads_files_saved_by_slicer(data):
    for path in (data / "segmentations").glob("*.seg.nrrd"):
        voxels, header = nrrd.read(str(path))
        for n, segment in enumerate(list_segments(path)):
            layer = voxels[int(header[f"Segment{n}_Layer"])] if voxels.ndim == 4 else voxels
            expected = (layer == int(header[f"Segment{n}_LabelValue"])).T
            (selected,) = select_segments(list_segments(path), segment.name, "gland", path)
            assert np.array_equal(selected.get_mask().array, expected)


@pytest.mark.parametrize("value", [1, 2, 255])
def test_accepts_any_single_foreground_value(tmp_path, value):
    gland = create_clean_study().gland
    path = save_volume(Volume(gland.array * np.uint8(value), gland.grid), tmp_path / "a:b.nii.gz")
    assert np.array_equal(load_gland(path), gland.array)


def test_multiple_labels_require_selector(tmp_path):
    study = create_clean_study()
    zones = Volume(2 * study.gland.array.astype(np.uint8) - study.pz.array, study.t2.grid)
    path = save_volume(zones, tmp_path / "zones.nii.gz")
    with pytest.raises(InputError, match="Segments: 1, 2"):
        load_gland(path)
    assert np.array_equal(load_gland(f"{path}:1"), study.pz.array)
    for choice in ("1,2", "1.0, 2.0", "all"):
        assert np.array_equal(load_gland(f"{path}:{choice}"), study.gland.array)


def test_resamples_mask_from_other_grid():
    gland = create_clean_study().gland
    finer = Grid.create_axial((57, 200, 200), (1, 0.3, 0.3), (-30, -30, -28))
    assert np.array_equal(load_gland(translate_volume(gland, 1e-4)), gland.array)
    assert np.array_equal(load_gland(gland.crop_to_foreground()), gland.array)
    for grid in (create_clean_study().adc.grid, finer):
        assert compute_dice(load_gland(gland.resample_to(grid)), gland.array) > 0.97


def test_rejects_unusable_masks(tmp_path):
    gland, pz = create_clean_study().gland, create_clean_study().pz
    invalid_inputs = {
        "is empty": Volume(np.zeros_like(gland.array), gland.grid),
        "lies outside": translate_volume(gland, (0, 0, 200)),
        "lies outside ": translate_volume(gland, (55, 0, 0)),
        "has .* different values": create_clean_study().t2,
    }
    for cause, mask in invalid_inputs.items():
        with pytest.raises(InputError, match=f"g.nrrd {cause}"):
            load_gland(save_volume(mask, tmp_path / "g.nrrd"))
    with pytest.raises(InputError, match="inverted"):
        load_gland(Volume(~gland.array, gland.grid))
    with pytest.raises(InputError, match="swapped"):
        load_study(t2=create_clean_study().t2, gland=pz, pz=gland)


def test_accepts_empty_lesion_mask(tmp_path):
    empty = Volume(np.zeros_like(create_clean_study().gland.array), create_clean_study().t2.grid)
    assert not load_study(
        t2=create_clean_study().t2, lesion=save_volume(empty, tmp_path / "l.nrrd")
    ).lesion.array.any()


@pytest.fixture(scope="module")
def two_segments(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "a.seg.nrrd"
    return write_seg_nrrd(
        path, ("a:b", create_clean_study().gland), ("c, d", create_clean_study().pz)
    )


@given(st.text() | st.text("abcd:, 12"))
def test_any_selector_returns_mask_or_raises_input_error(two_segments, text):
    with contextlib.suppress(InputError):
        path, choice = split_selector(f"{two_segments}:{text}")
        assert all(
            s.get_mask().array.any()
            for s in select_segments(list_segments(path), choice, "gland", path)
        )


def test_drawn_lesions_have_redacted_names(tmp_path):
    study = create_clean_study()
    path = write_seg_nrrd(tmp_path / "a.seg.nrrd", ("Testperson 1951-02-03 lesion 1", study.lesion))
    ((_, name, _),) = extract_drawn_lesions(load_study(t2=study.t2, lesion=path))
    assert name == "lesion 1"


def test_reads_segmentation_whose_list_axis_has_one_layer(tmp_path):
    gland = create_clean_study().gland
    path = write_seg_nrrd(tmp_path / "a.seg.nrrd", ("Prostate", gland))
    for source in (path, sitk.ReadImage(path)):
        assert np.array_equal(load_gland(source), gland.array)
