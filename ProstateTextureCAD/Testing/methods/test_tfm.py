from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from prostate_cad.common.errors import InputError
from prostate_cad.methods.registry import list_bundled_models, load_model
from prostate_cad.methods.tfm import TextureFeatureModels, format_feature_label
from prostate_cad.phantom import phantom
from prostate_cad.pipeline.detection import run_detection
from prostate_cad.pipeline.settings import configure_method
from prostate_cad.pipeline.training import fit_model
from prostate_cad.study import DiffusionSeries
from prostate_cad.volume import Volume
from support.examples import (
    compute_map_correlation,
    compute_voxel_auc,
    create_examples,
    extract_study_features,
)

UNSEEN, *TRAINING = (phantom(seed, seed < 4, pixel_mm=1.0, field_mm=80) for seed in range(5))
METHOD = TextureFeatureModels(variant="multi-b", samples=200).adapt_to_protocol(UNSEEN)


@pytest.fixture(scope="module")
def examples():
    return create_examples(METHOD, [UNSEEN, *TRAINING])


@pytest.fixture(scope="module", params=METHOD.variants)
def bundled(request):
    return load_model(list_bundled_models(TextureFeatureModels)[request.param])


def replace_diffusion(study, change):
    """`change` is applied to ADC, high-b and the series alike, on their last three axes."""
    images = {name: getattr(study, name) for name in ("adc", "high_b", "dwi")}
    return replace(
        study, **{n: replace(image, array=change(image.array)) for n, image in images.items()}
    )


def test_each_image_has_96_features(examples):
    images = ("t2", "adc", "chb", "cdi", "b50", "b400", "b800")
    names = examples[0].features.names
    assert Counter(name.split("_")[0] for name in names) == dict.fromkeys(images, 96)
    assert len({format_feature_label(name) for name in names}) == len(names)
    assert not any("_" in format_feature_label(name) for name in names)


def test_detection_computes_requested_features_only(examples):
    all_features = examples[0].features
    names = all_features.names[::37]
    subset = extract_study_features(METHOD, UNSEEN, names)
    assert subset.names == names
    np.testing.assert_allclose(subset.values, all_features.get_columns(names), rtol=1e-5, atol=1e-5)


def test_computed_image_matches_simulated_decay():
    adc = np.where(UNSEEN.lesion.resample_array(UNSEEN.dwi.grid), 0.8e-3, 1.5e-3)
    b_values = np.array([0.0, 100, 400, 1000])
    series = DiffusionSeries(
        500 * np.exp(-b_values[:, None, None, None] * adc), UNSEEN.dwi.grid, b_values
    )
    study = replace(UNSEEN, dwi=series)
    features = extract_study_features(
        TextureFeatureModels(variant="multi-b"), study, ["chb_mean", "b400_mean"]
    )
    np.testing.assert_allclose(features.values.max(axis=0), np.array([2000, 400]) * 0.7e-3, 0.01)


@pytest.mark.parametrize(
    ("images", "allowed", "criterion"),
    [
        ("tfm1", "t2 adc", "auc"),
        ("tfm2", "t2 adc chb", "sensitivity"),
        ("tfm3", "t2 cdi", "specificity"),
        ("tfm4", "t2 adc cdi", "auc"),
        ("tfm5", "t2 adc chb cdi", "auc"),
        ("TFM6", "t2 adc chb cdi b50 b400 b800", "auc"),
        ("cdi", "cdi", "auc"),
        ("b800+t2", "b800 t2", "auc"),
    ],
)
def test_each_model_uses_its_images_and_detects_tumour(examples, images, allowed, criterion):
    method = replace(METHOD, images=images, criterion=criterion)
    fit = method.fit(examples[1:])
    assert set(method.summarise_fit(fit)["features_per_image"]) <= set(allowed.split())
    assert compute_voxel_auc(method, fit, examples[0]) > 0.85


def test_rbf_kernel_is_supported(examples):
    method = replace(METHOD, images="chb", kernel="rbf")
    fit = method.fit(examples[1:])
    assert fit.classifier.kernel == "rbf" and compute_voxel_auc(method, fit, examples[0]) > 0.9


def test_training_is_deterministic_and_records_b_values(examples, tmp_path):
    first, second = (fit_model(replace(METHOD, images="tfm3"), examples[1:]) for _ in "ab")
    assert first.hash == second.hash
    first.save(tmp_path / "model.npz")
    assert load_model(tmp_path / "model.npz").settings["b_values"] == [50, 400, 800]


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"images": "b1000"}, "b400"), ({"b_values": ["x"]}, "b_values"), ({"c": 0}, "for c")],
)
def test_invalid_settings_raise(setting, message):
    with pytest.raises(InputError, match=message):
        configure_method(TextureFeatureModels, {"variant": "multi-b", **setting}).adapt_to_protocol(
            UNSEEN
        )


def test_other_b_values_give_same_features_and_note():
    adc, unweighted = UNSEEN.adc.array / 1e6, UNSEEN.dwi.array[0]

    def extract_at_b_values(*b_values):
        array = np.array([unweighted * np.exp(-b * adc) for b in b_values])
        study = replace(
            UNSEEN, dwi=DiffusionSeries(array, UNSEEN.dwi.grid, np.array(b_values, float))
        )
        return extract_study_features(
            METHOD, study, ["cdi_mean", "b50_mean", "b800_mean", "chb_mean"]
        )

    matching, different = extract_at_b_values(50, 400, 800), extract_at_b_values(1000, 0, 100, 400)
    np.testing.assert_allclose(different.values, matching.values, atol=0.01)
    assert not matching.notes and "b = 50, 800" in different.notes[0]


def test_bundled_model_is_invariant_to_intensity_scale(bundled):
    reference = run_detection(UNSEEN, bundled)
    assert UNSEEN.lesion.array[reference.labels.array == 1].mean() > 0.5
    assert reference.lesions[0].reasons[0].feature in bundled.fit.names
    scaled = replace(
        replace_diffusion(UNSEEN, lambda array: array * 1e-4),
        adc=UNSEEN.adc,
        t2=Volume(UNSEEN.t2.array * 777, UNSEEN.t2.grid),
    )
    assert compute_map_correlation(reference, run_detection(scaled, bundled)) > 0.999


def test_gland_outside_diffusion_is_not_assessed(bundled):
    result = run_detection(
        replace_diffusion(UNSEEN, lambda a: a * (np.arange(19) < 12)[:, None, None]), bundled
    )
    assert not result.region.array[12:].any() and not result.probability.array[12:].any()
    np.testing.assert_array_equal(result.region.array[:12], UNSEEN.gland.array[:12])


@pytest.mark.parametrize("in_all_images", [False, True], ids=["adc", "all-images"])
def test_missing_voxels_produce_no_lesion(bundled, in_all_images):
    benign, signal_mask = TRAINING[-1], np.ones(UNSEEN.adc.array.shape, np.float32)
    signal_mask[8:11, 15:20, 14:19] = 0
    masked_study = replace_diffusion(benign, lambda array: array * signal_mask)
    result = run_detection(
        masked_study if in_all_images else replace(masked_study, high_b=benign.high_b), bundled
    )
    hole_mask = Volume(signal_mask == 0, benign.adc.grid).resample_array(benign.t2.grid)
    assert benign.gland.array[hole_mask].all() and not result.binary.array[hole_mask].any()


def test_gland_context_ignores_tissue_outside_gland():
    far_outside = ~ndimage.binary_dilation(UNSEEN.gland.array, np.ones((1, 7, 7), bool))
    t2 = Volume(np.where(far_outside, 5, 1) * UNSEEN.t2.array, UNSEEN.t2.grid)
    for context, is_invariant in (("gland", True), ("image", False)):
        method = replace(METHOD, context=context)
        before, after = (
            extract_study_features(method, study, ["t2_gabor_8px_0"]).values
            for study in (UNSEEN, replace(UNSEEN, t2=t2))
        )
        assert np.allclose(before, after, atol=1e-4) == is_invariant
