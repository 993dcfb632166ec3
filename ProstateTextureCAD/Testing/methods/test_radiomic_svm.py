from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from prostate_cad.api import detect
from prostate_cad.common.errors import InputError
from prostate_cad.loading import load_study
from prostate_cad.methods import radiomic_svm
from prostate_cad.methods.radiomic_svm import RadiomicSvm, format_feature_label
from prostate_cad.methods.registry import load_model
from prostate_cad.phantom import phantom
from prostate_cad.pipeline.training import fit_model
from prostate_cad.volume import Volume, compute_dice
from support.cohort import create_small_phantom
from support.dti import add_dti, build_transform, transform_volume
from support.examples import (
    compute_map_correlation,
    compute_voxel_auc,
    create_examples,
    extract_study_features,
)

FAST_SETTINGS = {"samples": 400, "evaluations": 6, "tuning_folds": 3, "pixel_mm": 1.6}


@cache
def make_dti_only_lesion_study(seed):
    """A synthetic patient whose tumour differs from its surroundings only in anisotropy."""
    lesion = create_small_phantom(seed).lesion
    benign = phantom(seed, False, pixel_mm=1.0, field_mm=80)
    return replace(add_dti(benign, lesion, seed), lesion=lesion)


def add_reference_segment(study, gain=1.0):
    """The phantom's fat as the reference tissue, and its T2 at another gain."""
    fat = np.zeros(study.t2.grid.shape, bool)
    fat[2:6, 2:8, 20:60] = True
    t2 = replace(study.t2, array=study.t2.array * np.float32(gain))
    return replace(study, t2=t2, reference=Volume(fat, t2.grid))


@pytest.mark.parametrize(
    ("variant", "count"),
    [("t2", 57), ("t2-adc", 114), ("t2-dwi", 171), ("t2-dti", 77), ("t2-dwi-dti", 191)],
)
def test_variant_feature_counts_match_paper(variant, count):
    features = extract_study_features(
        RadiomicSvm(variant=variant, **FAST_SETTINGS), make_dti_only_lesion_study(1)
    )
    assert features.values.shape == (features.mask.sum(), count)
    assert np.isfinite(features.values).all()
    assert len({format_feature_label(name) for name in features.names}) == count
    assert not any("_" in format_feature_label(name) for name in features.names)


def test_detection_features_match_training_in_pz():
    study, method = (
        make_dti_only_lesion_study(1),
        RadiomicSvm(variant="t2-dwi-dti", **FAST_SETTINGS),
    )
    names = ("adc_glcm_contrast", "t2_median", "dti_fa", "high_b_edge_canny", "t2_gradient_sobel_x")
    all_features, subset = (
        extract_study_features(method, study),
        extract_study_features(method, study, names),
    )
    assert set(subset.names) == set(names)
    np.testing.assert_array_equal(subset.mask, study.pz.resample_array(subset.grid))
    np.testing.assert_allclose(
        subset.get_columns(names),
        all_features.get_columns(names)[subset.mask[all_features.mask]],
        rtol=1e-5,
        atol=1e-6,
    )


def test_unused_image_is_not_preprocessed(monkeypatch):
    for step in ("estimate_bias_field", "correct_bias_field"):
        monkeypatch.delattr(radiomic_svm, step)
    method = RadiomicSvm(variant="t2-dwi")
    assert extract_study_features(method, create_small_phantom(1), ["adc_mean"]).names == (
        "adc_mean",
    )


@pytest.mark.parametrize(
    ("variant", "min_auc", "max_auc"),
    [("t2-dwi", 0, 0.9), ("t2-dti", 0.95, 1), ("t2-dwi-dti", 0.95, 1)],
)
def test_dti_variants_detect_dti_only_lesion(variant, min_auc, max_auc):
    # Without DTI the AUC is still above chance: these tumours all lie deep in the PZ.
    method = RadiomicSvm(variant=variant, **{**FAST_SETTINGS, "train_in": "pz"})
    examples = create_examples(method, map(make_dti_only_lesion_study, range(1, 7)))
    fit = method.fit(examples[:4])
    assert min_auc < np.mean([compute_voxel_auc(method, fit, e) for e in examples[4:]]) <= max_auc


def test_dti_model_round_trips_and_explains_lesion(tmp_path):
    method = RadiomicSvm(variant="t2-dti", **FAST_SETTINGS)
    examples = create_examples(method, map(make_dti_only_lesion_study, range(1, 5)))
    for name in ("first.npz", "second.npz"):
        fit_model(method, examples).save(tmp_path / name)
    assert (tmp_path / "first.npz").read_bytes() == (tmp_path / "second.npz").read_bytes()
    study = make_dti_only_lesion_study(5)
    result = detect(study, model=load_model(tmp_path / "first.npz"))
    assert compute_dice(result.binary.array > 0, study.lesion.array & study.pz.array) > 0.6
    assert result.lesions[0].reasons[0].feature.startswith("dti_")


def test_reference_tissue_sets_scale_and_reports_variation():
    method = RadiomicSvm(
        variant="t2", **{**FAST_SETTINGS, "standardise_in": "reference", "n4_levels": 0}
    )
    assert method.required_inputs == ("t2", "reference")
    gains = (1.0, 1.1, 0.9)
    studies = [
        add_reference_segment(create_small_phantom(n + 1), gain) for n, gain in enumerate(gains)
    ]
    examples = create_examples(method, studies)
    variation = method.summarise_fit(method.fit(examples))["t2_variation_percent"]
    assert set(variation) == {"reference", "gland", "pz"}
    assert variation["reference"] == pytest.approx(10, abs=4)

    # A darker gland stays darker, which dividing by the gland itself would hide.
    study = studies[0]
    attenuated_t2 = replace(study.t2, array=study.t2.array * np.where(study.gland.array, 0.5, 1))
    before, after = (
        np.median(extract_study_features(method, variant_study, ["t2_intensity"]).values)
        for variant_study in (study, replace(study, t2=attenuated_t2))
    )
    assert after / before == pytest.approx(0.5, abs=0.03)


def test_t2_without_pz_signal_raises():
    study = create_small_phantom(1)
    empty = replace(study.t2, array=study.t2.array * 0)
    with pytest.raises(InputError, match="no signal in the pz"):
        extract_study_features(RadiomicSvm(variant="t2"), replace(study, t2=empty))


def test_pz_outside_diffusion_is_not_assessed():
    study = create_small_phantom(1)
    cropped = {
        name: getattr(study, name).crop(np.s_[0:9, 0:40, 0:40]) for name in ("adc", "high_b")
    }
    region = detect(replace(study, **cropped), "radiomic-svm").region.array > 0
    np.testing.assert_array_equal(region[:9], study.pz.array[:9])
    assert not region[9:].any()


@pytest.fixture(scope="module")
def real(data):
    names = ("t2", "adc", "high_b", "gland", "pz", "lesion")
    files = {name: data / "mri/ProstateX-0014" / f"{name}.nii.gz" for name in names}
    study = load_study(**files, high_b_value=1400)
    return study, detect(study, "radiomic-svm")


def test_bundled_model_detects_real_tumour(real):
    study, result = real
    assert result.model.settings["variant"] == "t2-dwi"
    assert (
        compute_dice(
            result.labels.resample_array(study.t2.grid, nearest=True) == 1,
            study.lesion.array & study.pz.array,
        )
        > 0.3
    )


def scale_volume(image, factor):
    return replace(image, array=image.array * np.float32(factor))


def scale_intensities(study):
    return {"t2": scale_volume(study.t2, 37.1), "high_b": scale_volume(study.high_b, 1e-3)}


def downsample_masks(study):
    grid, masks = study.adc.grid, {"gland": study.gland, "pz": study.pz}
    return {
        k: Volume(Volume(m.resample_array(grid), grid).resample_array(m.grid), m.grid)
        for k, m in masks.items()
    }


def shift_two_slices(study):
    transform = build_transform(0, 2 * study.adc.grid.affine[:3, 0])
    return {
        "adc": transform_volume(study.adc, transform),
        "high_b": transform_volume(study.high_b, transform),
    }


def remove_gland(study):
    return {"gland": None}


@pytest.mark.parametrize(
    ("change", "min_correlation"),
    [
        (scale_intensities, 0.9999),
        (downsample_masks, 0.99),
        (shift_two_slices, 0.99),
        (remove_gland, 0.9),
    ],
)
def test_map_is_stable_under_perturbation(real, change, min_correlation):
    study, result = real
    assert (
        compute_map_correlation(result, detect(replace(study, **change(study)), "radiomic-svm"))
        > min_correlation
    )


@pytest.mark.parametrize(("adc_scale", "expected_ratio"), [("gland", 1.0), ("scanner", 1.4)])
def test_adc_scale_removes_vendor_scale(adc_scale, expected_ratio):
    study = replace(create_small_phantom(1), high_b=None, dwi=None)
    method = RadiomicSvm(variant="t2-adc", adc_scale=adc_scale)
    before, after = (
        extract_study_features(method, replace(study, adc=adc), ["adc_median"]).values
        for adc in (study.adc, scale_volume(study.adc, 1.4))
    )
    assert np.median(after / before) == pytest.approx(expected_ratio, abs=0.01)


def test_gland_full_of_tumour_keeps_low_adc():
    study = replace(create_small_phantom(1), high_b=None, dwi=None)
    in_gland = study.gland.resample_array(study.adc.grid)
    adc = Volume(np.where(in_gland, 0.45, 1).astype("f4") * study.adc.array, study.adc.grid)
    method = RadiomicSvm(variant="t2-adc")
    features = extract_study_features(method, replace(study, adc=adc), ["adc_intensity"])
    assert np.median(features.values) < 1100


def test_unused_dti_is_stated_with_assessed_region():
    study = make_dti_only_lesion_study(1)
    assert "did not use the DTI" in detect(study, "radiomic-svm:t2").assessed
    assert "DTI" not in detect(create_small_phantom(1), "radiomic-svm:t2").assessed
