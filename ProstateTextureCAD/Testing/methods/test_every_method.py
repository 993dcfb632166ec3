"""What holds for every bundled model, however the study is stored."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from prostate_cad import InputError, detect, load_study
from prostate_cad.io.diffusion_series import read_diffusion_series
from prostate_cad.learning.storage import read_card
from prostate_cad.study import DiffusionSeries
from prostate_cad.volume import Volume
from support.examples import compute_map_correlation
from support.studies import (
    BUNDLED_MODEL_PATHS,
    ORIENTATIONS,
    assert_results_match,
    create_clean_study,
    get_study_inputs,
    load_real_inputs,
    reorder_axes,
    run_detection,
    scale_volume,
)

every_model = pytest.mark.parametrize("model", BUNDLED_MODEL_PATHS)
MAPPING = [name for name, path in BUNDLED_MODEL_PATHS.items() if read_card(path)["gives"] == "maps"]
DIFFUSION = [name for name in MAPPING if read_card(BUNDLED_MODEL_PATHS[name])["needs"] != ["t2"]]
CASE = "ProstateX-0014"


def get_phantom():
    return get_study_inputs(create_clean_study()) | {"dwi": create_clean_study().dwi, "psa": 9}


@cache
def detect_phantom(model):
    return run_detection(model, **get_phantom())


@cache
def get_real_case(data):
    dwi = read_diffusion_series(data / "mri" / CASE / "dwi.nii.gz")
    return load_real_inputs(data, CASE) | {"dwi": dwi, "high_b_value": 1400, "psa": 10.2}


@cache
def detect_real_study(data, model):
    return run_detection(model, **get_real_case(data))


def transform_inputs(inputs, change, roles=("t2", "adc", "high_b", "dwi", "gland", "pz")):
    def apply(image):
        if not isinstance(image, DiffusionSeries):
            return change(image)
        parts = [change(Volume(array, image.grid)) for array in image.array]
        return DiffusionSeries(
            np.stack([part.array for part in parts]), parts[0].grid, image.b_values
        )

    return inputs | {role: apply(inputs[role]) for role in roles}


def test_all_48_storage_orders_load_as_the_same_study():
    first = load_study(**get_phantom())
    for orientation in ORIENTATIONS:
        study = load_study(
            **transform_inputs(get_phantom(), lambda v, o=orientation: reorder_axes(v, *o))
        )
        for role in ("t2", "adc", "high_b", "dwi", "gland", "pz"):
            assert np.array_equal(getattr(study, role).array, getattr(first, role).array)
            assert np.allclose(getattr(study, role).grid.affine, getattr(first, role).grid.affine)


@every_model
def test_storage_order_units_scale_and_a_drawn_lesion_change_nothing(data, model):
    orientation = ORIENTATIONS[13 + 4 * list(BUNDLED_MODEL_PATHS).index(model) % 35]
    inputs = transform_inputs(
        get_real_case(data), lambda volume: reorder_axes(volume, *orientation)
    )
    for role, factor in {"t2": 0.013, "adc": 1e-6, "high_b": 370, "dwi": 41}.items():
        inputs = transform_inputs(inputs, lambda volume, f=factor: scale_volume(volume, f), [role])
    result = run_detection(model, **inputs, lesion=inputs["pz"])
    assert_results_match(detect_real_study(data, model), result, 0.999)
    if result.maps:
        assert result.probability.array.shape == inputs["t2"].array.shape
        assert np.allclose(result.probability.grid.affine, inputs["t2"].grid.affine)


@every_model
def test_result_follows_rigid_transform_of_patient(data, model):
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_euler("xyz", (9, -14, 21), degrees=True).as_matrix()
    transform[:3, 3] = (40, -75, 310)
    first = detect_real_study(data, model)
    result = run_detection(
        model,
        **transform_inputs(
            get_real_case(data), lambda v: Volume(v.array, v.grid.apply_transform(transform))
        ),
    )
    assert result.patient_score == pytest.approx(first.patient_score, abs=0.03)
    assert [lesion.sectors for lesion in result.lesions] == [one.sectors for one in first.lesions]
    if result.maps:
        assert compute_map_correlation(first, result) > 0.998


@pytest.mark.parametrize("model", MAPPING)
def test_the_maps_agree_with_each_other(model):
    result = detect_phantom(model)
    probability, region = result.probability.array, result.region.array
    assert probability.dtype == np.float32
    assert not probability[~region].any()
    assert np.array_equal(result.binary.array, probability >= result.threshold)
    scores = [lesion.score for lesion in result.lesions]
    assert scores == sorted(scores, reverse=True)
    assert set(np.unique(result.detection.array)) == {0, *np.float32(scores)}
    if result.model.method.region == "pz":
        assert np.array_equal(region, create_clean_study().pz.array)
        assert "not healthy" in result.assessed


@pytest.mark.parametrize("model", MAPPING)
def test_one_slice_a_pz_alone_and_a_gland_on_the_border_run(model):
    def crop_study(box):
        cropped = transform_inputs(
            get_phantom(), lambda volume: volume.crop(box), ("t2", "gland", "pz")
        )
        return run_detection(model, **cropped)

    for result in (
        crop_study((slice(9, 10), slice(0, 176), slice(0, 176))),
        crop_study((slice(5, 19), slice(0, 120), slice(50, 176))),
        run_detection(model, **get_phantom() | {"gland": None}),
    ):
        assert np.isfinite(result.maps.probability).all()
        assert result.maps.probability[result.maps.region].max() > 0
    assert "peripheral zone only" in result.assessed
    assert np.array_equal(result.region.array, create_clean_study().pz.array)


@pytest.mark.parametrize("model", DIFFUSION)
def test_tissue_that_diffusion_misses_is_unassessed(model):
    box = (slice(0, 11), slice(0, 44), slice(0, 44))
    result = run_detection(
        model, **transform_inputs(get_phantom(), lambda v: v.crop(box), ("adc", "high_b", "dwi"))
    )
    assert not result.region.array[12:].any()
    assert result.region.array[9].any()
    assert "do not cover" in result.assessed


@pytest.mark.parametrize("model", MAPPING)
@pytest.mark.parametrize("value", [np.nan, -40])
def test_holes_make_no_lesion(model, value):
    def add_hole(volume):
        points = volume.grid.to_lps(np.moveaxis(np.indices(volume.grid.shape), 0, -1))
        hole = np.linalg.norm(points - (-12, 11, 0), axis=-1) < 4
        return Volume(np.where(hole, value, volume.array), volume.grid)

    result, first = (
        run_detection(model, **transform_inputs(get_phantom(), add_hole, ("t2", "adc", "dwi"))),
        detect_phantom(model),
    )
    hole = ndimage.binary_dilation(
        add_hole(create_clean_study().t2).array != create_clean_study().t2.array
    )
    assert np.isfinite(result.probability.array).all()
    level = max(result.threshold, 1.5 * first.probability.array[hole].max())
    assert result.probability.array[hole].mean() < level


def test_selects_variant_by_inputs_and_names_missing_ones():
    t2_only = load_study(**get_study_inputs(create_clean_study(), "t2", "gland", "pz"))
    assert detect(load_study(**get_phantom()), "radiomic-svm").model.name == "radiomic-svm.t2-dwi"
    assert detect(load_study(**get_phantom()), "textons").unused_inputs == ("adc", "high_b", "dwi")
    assert detect(t2_only, "radiomic-svm").model.name == "radiomic-svm.t2"
    for method, cause in {
        None: "needs an ADC",
        "ultrasound": "Train one",
        "x": "no method",
    }.items():
        with pytest.raises(InputError, match=cause):
            detect(t2_only, method)
    adc_only = load_study(**get_study_inputs(create_clean_study(), high_b=None))
    assert detect(adc_only).model.name == "fusion.t2-adc"


def test_an_unknown_b_value_is_stated():
    warnings = run_detection(**get_study_inputs(create_clean_study(), high_b_value=None)).warnings
    assert any("1400" in warning for warning in warnings)
