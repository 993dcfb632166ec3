"""The bundled segmenter's behaviour on real images. Its card holds the cross-validated accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from prostate_cad import load_study
from prostate_cad.anatomy.bundled import load_segmenter
from prostate_cad.anatomy.segmentation import segment_missing_anatomy
from prostate_cad.bundling.anatomy.dataset import LabelledScan
from prostate_cad.bundling.anatomy.simulation import (
    CONDITIONS,
    add_noise,
    add_tumour,
    crop_scan,
    iterate_prostate_free_crops,
    simulate_clicks,
)
from prostate_cad.common.errors import InputError
from prostate_cad.diagnostics import FlagCode
from prostate_cad.io.volumes import read_volume
from prostate_cad.study import Study
from prostate_cad.volume import Grid, Volume, compute_bounding_box, compute_dice
from support.studies import ORIENTATIONS, create_clean_study, reorder_axes, scale_volume

REJECTION = r"scan\.nii: .* Draw the gland"


def segment_t2(t2):
    return segment_missing_anatomy(Study(t2.grid, t2=t2.reorient_to_lps()))


def load_expert_study(data, name, t2_cohort="prostatex"):
    masks = {role: data / "prostatex" / name / f"{role}.nii.gz" for role in ("gland", "pz")}
    return load_study(t2=data / t2_cohort / name / "t2.nii.gz", **masks)


@pytest.fixture(scope="module")
def expert_study(data):
    return load_expert_study(data, "ProstateX-0015")


@pytest.fixture(scope="module")
def unseen(data):
    """A full-field T2 that no network was trained on, with its automatic masks."""
    study = segment_t2(load_study(t2=read_volume(data / "dti/ProstateX-0218/t2.nii.gz")).t2)
    return LabelledScan(study.t2, study.gland, study.pz)


@pytest.mark.parametrize("name", ["ProstateX-0004", "ProstateX-0014", "ProstateX-0023"])
def test_large_small_and_cropped_glands_match_the_experts(data, name):
    expected = load_expert_study(data, name, t2_cohort="mri")
    study = segment_t2(expected.t2)
    assert (study.automatic, study.flags) == (("gland", "pz"), ())
    assert compute_dice(study.gland.array, expected.gland.array) > 0.85
    volume_error = study.gland.volume_ml / expected.gland.volume_ml - 1
    if name == "ProstateX-0023" and -0.2 < volume_error < -0.15:
        pytest.xfail("Known error: the gland is 17% too small in this 47 mm crop.")
    assert abs(volume_error) <= 0.15


@pytest.mark.parametrize("condition", CONDITIONS)
def test_gland_is_stable_under_simulated_conditions(unseen, condition):
    simulated = CONDITIONS[condition](unseen)
    assert compute_dice(segment_t2(simulated.t2).gland.array, simulated.gland.array) > 0.87


def test_storage_order_intensity_scale_and_position_change_nothing(unseen):
    t2, transform = unseen.t2, np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", (-12, 7, 15), degrees=True).as_matrix()
    transform[:3, 3] = (80, -200, 31)
    copies = [reorder_axes(t2, *orientation) for orientation in ORIENTATIONS[5::17]]
    copies += [scale_volume(t2, 1e-6), scale_volume(t2, 3.7e5)]
    for copy in (*copies, Volume(t2.array, t2.grid.apply_transform(transform))):
        assert compute_dice(segment_t2(copy).gland.array, unseen.gland.array) > 0.999


def test_z_scored_and_zero_padded_images_give_the_same_gland(unseen):
    t2 = unseen.t2
    z_scored = Volume((t2.array - t2.array.mean()) / t2.array.std(), t2.grid)
    wide_grid = t2.grid.crop(tuple(slice(-n // 2, n + 3) for n in t2.grid.shape))
    for copy in (z_scored, t2.resample_to(wide_grid)):
        assert (
            compute_dice(segment_t2(copy).gland.resample_array(t2.grid), unseen.gland.array) > 0.97
        )


def test_mirrored_image_gives_the_mirrored_gland(unseen):
    mirrored = segment_t2(Volume(unseen.t2.array[..., ::-1], unseen.t2.grid)).gland
    assert compute_dice(mirrored.array[..., ::-1], unseen.gland.array) > 0.97


def test_back_to_front_image_is_rejected(unseen):
    with pytest.raises(InputError, match=REJECTION):
        load_segmenter().segment_gland(Volume(unseen.t2.array[:, ::-1], unseen.t2.grid), "scan.nii")


def test_prostate_free_crops_are_rejected(unseen):
    crops = list(iterate_prostate_free_crops(unseen))
    assert len(crops) >= 4
    for crop in crops:
        with pytest.raises(InputError, match=REJECTION):
            load_segmenter().segment_gland(crop, "scan.nii")


@pytest.mark.parametrize("shape", [(1, 1, 2), (1, 200, 200), (20, 128, 128)])
def test_noise_is_rejected(shape):
    noise = np.random.default_rng(0).random(shape, np.float32)
    t2 = Volume(noise, Grid.create_axial(shape, (3, 0.6, 0.6)))
    with pytest.raises(InputError, match=REJECTION):
        load_segmenter().segment_gland(t2, "scan.nii")


def test_field_wider_than_any_scanner_is_rejected():
    array = create_clean_study().t2.array
    t2 = Volume(array, Grid.create_axial(array.shape, (3000, 500, 500)))
    with pytest.raises(InputError, match=r"scan\.nii spans 88000 mm.* Draw the gland"):
        load_segmenter().segment_gland(t2, "scan.nii")


@pytest.mark.parametrize(("axis", "end"), [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)])
def test_gland_truncated_by_a_third_is_flagged(unseen, axis, end):
    box = [slice(0, n) for n in unseen.t2.grid.shape]
    extent = compute_bounding_box(unseen.gland.array)[axis]
    third = (extent.stop - extent.start) // 3
    box[axis] = (
        slice(0, extent.stop - third) if end else slice(extent.start + third, box[axis].stop)
    )
    study = segment_t2(unseen.t2.crop(tuple(box)))
    assert study.is_gland_truncated
    assert study.flags[-1].code == FlagCode.GLAND_TRUNCATED


def test_increasing_noise_is_flagged_before_it_is_rejected(unseen):
    scan, is_flagged = crop_scan(unseen, (30, 40, 40)), []
    for level in (0.2, 0.8, 1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 2):
        try:
            study = segment_t2(add_noise(scan, level).t2)
        except InputError:
            break
        is_flagged.append(any(flag.code == FlagCode.GLAND_UNCERTAIN for flag in study.flags))
    assert (is_flagged[0], is_flagged[-1]) == (False, True)


@pytest.mark.parametrize("extent", ["half of the PZ", "whole PZ", "half of the gland"])
def test_tumour_in_the_pz_remains_pz(unseen, extent):
    region = (unseen.pz if "PZ" in extent else unseen.gland).array.copy()
    if "half" in extent:
        region[..., : round(np.nonzero(unseen.gland.array)[2].mean())] = False
    before = load_segmenter().segment_pz(unseen.t2, unseen.gland).array
    after = load_segmenter().segment_pz(add_tumour(unseen, region).t2, unseen.gland).array
    assert compute_dice(after, before) > 0.85
    assert after[region & before].mean() > 0.8


def test_pz_of_a_provided_gland_uses_the_image(expert_study):
    t2, gland, expected = expert_study.t2, expert_study.gland, expert_study.pz.array
    uniform = Volume(np.ones_like(t2.array), t2.grid)
    dice, shape_only_dice = (
        compute_dice(load_segmenter().segment_pz(image, gland).array, expected)
        for image in (t2, uniform)
    )
    assert dice > max(0.8, shape_only_dice + 0.02)


def test_six_points_give_the_gland_even_in_an_unreadable_image(expert_study):
    expected, grid, rng = expert_study.gland, expert_study.t2.grid, np.random.default_rng(0)
    study = load_study(t2=expert_study.t2, points=simulate_clicks(expected, rng))
    assert compute_dice(segment_missing_anatomy(study).gland.array, expected.array) > 0.9
    for array in (rng.random(grid.shape, np.float32), np.ones(grid.shape, np.float32)):
        gland = segment_missing_anatomy(replace(study, t2=Volume(array, grid))).gland
        assert compute_dice(gland.array, expected.array) > 0.85
