from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from prostate_cad.common.errors import InputError
from prostate_cad.loading import load_study
from prostate_cad.phantom import phantom
from prostate_cad.preprocessing.diffusion import preprocess_diffusion
from prostate_cad.preprocessing.grid import build_working_grid
from prostate_cad.study import DiffusionSeries
from prostate_cad.volume import Volume, compute_dice
from support.dti import add_dti, build_transform, transform_volume

STUDY = phantom(pixel_mm=1.0, field_mm=96)
GRID = build_working_grid(STUDY, 1.0)
GLAND = STUDY.gland.resample_array(GRID)


def preprocess(registration="none", **changes):
    return preprocess_diffusion(replace(STUDY, **changes), GRID, registration=registration)


def simulate_signal(b_value):
    """Exactly mono-exponential signal with the phantom's ADC."""
    return STUDY.high_b.array * np.exp(np.float32((1400 - b_value) * 1e-6) * STUDY.adc.array)


def to_adc_volume(array):
    return Volume(array, STUDY.adc.grid)


def compute_correlation(first, second, region=GLAND):
    return np.corrcoef(first.weighted[region], second.weighted[region])[0, 1]


@pytest.mark.parametrize("b_value", [800, 1000, 2000])
def test_any_high_b_gives_the_same_image(b_value):
    other = preprocess(high_b=to_adc_volume(simulate_signal(b_value)), high_b_value=b_value)
    assert np.percentile(np.abs(other.weighted / preprocess().weighted - 1)[GLAND], 95) < 0.01


@pytest.mark.parametrize("b_values", [(50, 400, 800), (800, 0, 795, 0, 400), (0, 1200)])
def test_recovers_adc_from_simulated_series(b_values):
    dwi = DiffusionSeries(
        np.stack([simulate_signal(b) for b in b_values]), STUDY.adc.grid, np.array(b_values, float)
    )
    fitted = preprocess(adc=None, high_b=None, dwi=dwi)
    np.testing.assert_allclose(fitted.adc[GLAND], preprocess().adc[GLAND], rtol=1e-3)
    np.testing.assert_allclose(fitted.weighted[GLAND], preprocess().weighted[GLAND], rtol=1e-3)


def test_adc_fit_excludes_very_high_b_values():
    volumes = np.stack([simulate_signal(50), simulate_signal(800), 2 * simulate_signal(2000)])
    dwi = DiffusionSeries(volumes, STUDY.adc.grid, np.array([50.0, 800, 2000]))
    np.testing.assert_allclose(
        preprocess(adc=None, dwi=dwi).adc[GLAND], preprocess().adc[GLAND], rtol=1e-3
    )


def test_dti_replaces_dwi_with_a_note():
    maps = preprocess(adc=None, dwi=None, dti=add_dti(STUDY).dti)
    assert np.median(maps.adc[GLAND] / preprocess().adc[GLAND]) == pytest.approx(1, abs=0.02)
    assert "DTI series stands in" in maps.notes[0]


def test_rejects_single_b_value():
    with pytest.raises(InputError, match="one b-value"):
        preprocess(adc=None, dwi=replace(STUDY.dwi, b_values=np.array([800.0, 800, 805])))


@pytest.mark.parametrize("b_value", [800, 1400])
def test_an_unknown_b_value_is_read_from_the_images(b_value):
    maps = preprocess(high_b=to_adc_volume(simulate_signal(b_value)), high_b_value=None, dwi=None)
    assert f"about {b_value} s/mm² was read" in maps.notes[0]
    assert compute_correlation(maps, preprocess()) > 0.999
    assert preprocess().notes == ()


@pytest.mark.parametrize(("true", "stated"), [(800, 1400), (800, 2000), (1400, 2500), (1400, 600)])
def test_a_b_value_that_the_images_contradict_is_flagged_and_not_used(true, stated):
    maps = preprocess(high_b=to_adc_volume(simulate_signal(true)), high_b_value=stated)
    assert f"said to have b = {stated}" in maps.flags[0]
    assert compute_correlation(maps, preprocess()) > 0.999


def test_images_at_other_b_values_are_acquired_or_computed():
    acquired = to_adc_volume(STUDY.dwi.array[1]).resample_array(GRID)
    np.testing.assert_allclose(
        preprocess(adc=None).compute_weighted_image(400)[GLAND], acquired[GLAND], rtol=1e-5
    )
    assert np.median(
        preprocess().compute_weighted_image(400)[GLAND] / acquired[GLAND]
    ) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("upsampled", [False, True])
def test_holes_in_the_adc_are_not_bright(upsampled):
    hole = np.zeros(STUDY.adc.grid.shape, bool)
    hole[8:11, 27:30, 17:20] = True  # in the healthy right PZ
    adc, high_b = to_adc_volume(STUDY.adc.array * ~hole), to_adc_volume(simulate_signal(800))
    if upsampled:
        fine = build_working_grid(STUDY, 0.4)
        adc, high_b = (
            Volume(adc.resample_array(fine), fine),
            Volume(high_b.resample_array(fine), fine),
        )
    with_hole, intact = preprocess(adc=adc, high_b=high_b, high_b_value=800), preprocess()
    inside = to_adc_volume(hole).resample_array(GRID)
    surroundings = ndimage.binary_dilation(inside, np.ones((1, 7, 7))) & GLAND
    assert "ADC is missing" in with_hole.flags[0]
    assert with_hole.valid[inside].mean() < 0.1
    assert with_hole.weighted[surroundings].max() < 1.15 * intact.weighted[surroundings].max()
    assert with_hole.adc[surroundings].min() > 0.75 * intact.adc[surroundings].min()


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("box", [np.s_[0:9, 0:48, 0:48], np.s_[0:19, 0:26, 0:48]])
def test_voxels_outside_field_of_view_are_not_covered(box, padded):
    adc, high_b = STUDY.adc.crop(box), STUDY.high_b.crop(box)
    expected = Volume(np.ones(adc.grid.shape, bool), adc.grid).resample_array(GRID)
    if padded:
        adc, high_b = (
            to_adc_volume(image.resample_array(STUDY.adc.grid)) for image in (adc, high_b)
        )
    maps = preprocess("translation", adc=adc, high_b=high_b)
    np.testing.assert_array_equal(maps.covered[GLAND], expected[GLAND])
    assert 0.3 < expected[GLAND].mean() < 0.8
    assert np.isfinite(maps.weighted).all()


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_intensity_scale_changes_nothing_else(scale):
    away = build_transform(0, (3, 0, 3))
    adc, high_b = transform_volume(STUDY.adc, away), transform_volume(STUDY.high_b, away)
    plain = preprocess("affine", adc=adc, high_b=high_b)
    t2, high_b = (replace(one, array=one.array * np.float32(scale)) for one in (STUDY.t2, high_b))
    scaled = preprocess("affine", t2=t2, adc=adc, high_b=high_b)
    np.testing.assert_allclose(scaled.weighted / scale, plain.weighted, rtol=1e-3)


@pytest.mark.parametrize("registration", ["translation", "affine"])
@pytest.mark.parametrize("shift_mm", [(5, 0, 0), (0, -5, 0), (0, 0, 6), (-6, 5, -7)])
def test_corrects_shifted_diffusion(shift_mm, registration):
    away = build_transform(0, shift_mm)
    images = {
        "adc": transform_volume(STUDY.adc, away),
        "high_b": transform_volume(STUDY.high_b, away),
    }
    maps = preprocess(registration, **images)
    assert compute_correlation(preprocess(**images), preprocess()) < 0.9
    assert compute_correlation(maps, preprocess()) > 0.99
    assert maps.alignment.shift_mm == pytest.approx(np.linalg.norm(shift_mm), abs=0.5)
    assert "were moved" in (maps.flags if shift_mm == (-6, 5, -7) else maps.notes)[0]


def test_corrects_adc_shifted_against_its_high_b():
    assert (
        compute_correlation(
            preprocess(
                "translation", adc=transform_volume(STUDY.adc, build_transform(0, (0, 5, 0)))
            ),
            preprocess(),
        )
        > 0.99
    )


def test_high_b_of_another_slab_keeps_its_position():
    slab = STUDY.adc.grid.apply_transform(build_transform(0, (0, 4, 3)))
    assert (
        compute_correlation(
            preprocess(high_b=Volume(STUDY.high_b.resample_array(slab), slab)), preprocess()
        )
        > 0.999
    )


def test_a_pz_alone_is_enough_to_register():
    away = build_transform(0, (0, 5, 0))
    images = {
        "adc": transform_volume(STUDY.adc, away),
        "high_b": transform_volume(STUDY.high_b, away),
    }
    assert compute_correlation(preprocess("translation", gland=None, **images), preprocess()) > 0.99


def test_small_offset_moves_the_mask_instead_of_the_images():
    away = build_transform(0, (3, -1, 0))
    maps = preprocess(
        "translation",
        adc=transform_volume(STUDY.adc, away),
        high_b=transform_volume(STUDY.high_b, away),
    )
    assert maps.alignment.shift_mm == 0
    assert maps.notes == maps.flags == ()
    assert (
        compute_dice(
            maps.alignment.map_mask(STUDY.gland, GRID),
            transform_volume(STUDY.gland, away).resample_array(GRID),
        )
        > 0.98
    )


def test_ambiguous_offset_is_not_applied_and_both_positions_are_searched():
    """The T2 holds the pelvis twice, 9 mm to either side, as a ghost would."""
    ghosts = [
        transform_volume(STUDY.t2, build_transform(0, (x, 0, 0))).resample_array(STUDY.t2.grid)
        for x in (9, -9)
    ]
    maps = preprocess("translation", t2=Volume(sum(ghosts), STUDY.t2.grid))
    assert maps.alignment.shift_mm == 0
    assert "not moved" in maps.flags[0]
    searched = maps.alignment.map_mask(STUDY.gland, GRID)
    assert searched[GLAND].all()
    assert searched.sum() > 1.2 * GLAND.sum()


def test_aligned_diffusion_is_not_moved():
    maps = preprocess("affine")
    assert maps.alignment.shift_mm < 1e-6
    assert maps.notes == maps.flags == ()


def test_diffusion_that_matches_nothing_is_flagged_and_not_moved():
    noise = np.random.default_rng(0).uniform(800, 1600, (2, *STUDY.adc.grid.shape))
    maps = preprocess("translation", adc=to_adc_volume(noise[0]), high_b=to_adc_volume(noise[1]))
    assert maps.alignment.shift_mm == 0
    assert "could not be matched" in maps.flags[0]


def test_one_slice_is_registered_within_its_plane():
    box, away = np.s_[9:10, 0:96, 0:96], build_transform(0, (5, 0, 0))
    one = {name: getattr(STUDY, name).crop(box) for name in ("t2", "gland", "pz")}
    for name in ("adc", "high_b"):
        one[name] = transform_volume(getattr(STUDY, name).crop(np.s_[9:10, 0:48, 0:48]), away)
    study = replace(STUDY, **one)
    maps = preprocess_diffusion(study, build_working_grid(study, 1.0), registration="affine")
    assert maps.alignment.shift_mm == pytest.approx(5, abs=1)


@pytest.mark.parametrize("case", ["ProstateX-0000", "ProstateX-0031", "PICAI-10000"])
def test_real_studies_converge_from_different_offsets(data, case):
    files = {
        name: data / "mri" / case / f"{name}.nii.gz" for name in ("t2", "adc", "high_b", "gland")
    }
    study = load_study(**files)
    grid = build_working_grid(study, 1.5)
    first, second = (
        preprocess_diffusion(
            replace(
                study,
                adc=transform_volume(study.adc, away),
                high_b=transform_volume(study.high_b, away),
            ),
            grid,
        )
        for away in (build_transform(0, (5, -5, -6)), build_transform(0, (-4.3, 4.6, -5.2)))
    )
    gland = study.gland.resample_array(grid)
    assert compute_correlation(first, second, gland) > 0.995


@pytest.mark.parametrize("stated", [1500, 2000, None])
def test_inflated_adc_never_overrides_the_b_value(stated):
    """Some scanners fit an ADC that includes perfusion, and acquire high b at the noise floor."""
    flattened = to_adc_volume(
        np.hypot(simulate_signal(2000), 1.5 * np.median(simulate_signal(2000)))
    )
    inflated = to_adc_volume(1.6 * STUDY.adc.array)
    maps = preprocess(adc=inflated, high_b=flattened, high_b_value=stated, dwi=None)
    assert maps.flags == ()
    assert np.corrcoef(maps.weighted[GLAND], flattened.resample_array(GRID)[GLAND])[0, 1] > 0.9


def test_masked_fat_under_the_gland_edge_is_not_flagged():
    gland = STUDY.gland.resample_array(STUDY.adc.grid)
    depth_mm = ndimage.distance_transform_edt(gland, STUDY.adc.grid.spacing_mm)
    distance_mm = ndimage.distance_transform_edt(~gland, STUDY.adc.grid.spacing_mm)
    fat = (depth_mm <= 4.1) & (distance_mm < 8)
    fat[..., :28] = False
    assert (fat & (depth_mm > 3)).sum() * STUDY.adc.grid.voxel_ml > 0.25
    maps = preprocess(
        adc=to_adc_volume(STUDY.adc.array * ~fat),
        high_b=to_adc_volume(simulate_signal(1400) * ~fat),
    )
    assert maps.flags == ()


def test_adc_alone_is_registered_and_keeps_its_values():
    shifted = STUDY.adc.grid.apply_transform(build_transform(0, (5, 0, 0)))
    study = replace(STUDY, adc=Volume(STUDY.adc.array, shifted), high_b=None, dwi=None)
    maps = preprocess_diffusion(study, GRID, input_names=("adc",))
    assert not maps.has_weighted_images
    np.testing.assert_allclose(maps.alignment.transform[:3, 3], (-5, 0, 0), atol=0.7)
    assert np.median(np.abs(maps.adc / preprocess().adc - 1)[GLAND]) < 0.02
