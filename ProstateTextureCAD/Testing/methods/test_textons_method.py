from dataclasses import replace

import numpy as np
import pytest

from prostate_cad.common.errors import InputError
from prostate_cad.methods.registry import load_model
from prostate_cad.methods.textons import Textons
from prostate_cad.pipeline.detection import run_detection
from prostate_cad.pipeline.settings import configure_method, get_feature_settings
from prostate_cad.pipeline.training import fit_model
from prostate_cad.volume import Volume
from support.cohort import create_small_phantom
from support.examples import (
    compute_map_correlation,
    compute_voxel_auc,
    create_examples,
    extract_study_features,
)

FAST_SETTINGS = {"samples": 600, "trees": 10, "textons": 16}
METHOD = Textons(variant="t2", **FAST_SETTINGS)
UNSEEN = create_small_phantom(0)


@pytest.fixture(scope="module")
def examples():
    return create_examples(METHOD, [create_small_phantom(seed, seed < 4) for seed in range(1, 5)])


@pytest.fixture(scope="module")
def model(examples):
    return fit_model(METHOD, examples)


@pytest.mark.parametrize(
    "changes",
    [
        *(
            {"classifier": classifier_name}
            for classifier_name in ("bayes_net", "forest", "knn", "adtree", "lda")
        ),
        {"window": 5, "textons": 6},
        {"window": 13, "textons": 30},
        {"cancer_from": "anywhere"},
    ],
    ids=str,
)
def test_each_classifier_and_extreme_size_detects_tumour(examples, changes):
    method = Textons(variant="t2", **FAST_SETTINGS | changes)
    fit = method.fit(examples)
    assert fit.dictionary.shape == (method.textons, method.window, method.window)
    assert get_feature_settings(method) == get_feature_settings(METHOD)
    assert compute_voxel_auc(method, fit, *create_examples(method, [UNSEEN])) > 0.85


@pytest.mark.parametrize(
    ("classifier_name", "name", "get_size"),
    [
        ("knn", "k", lambda classifier: classifier.k),
        ("forest", "trees", lambda classifier: len(classifier.roots)),
        ("adtree", "rounds", lambda classifier: len(classifier.parent)),
    ],
)
def test_classifier_settings_are_forwarded(examples, classifier_name, name, get_size):
    fit = replace(METHOD, classifier=classifier_name, **{name: 3}).fit(examples)
    assert get_size(fit.pipeline.classifier) == 3


def test_dictionary_is_split_between_classes(model):
    benign, cancer = model.fit.dictionary.mean(axis=(1, 2)).reshape(2, 8)
    assert cancer.mean() < benign.mean() - 1
    assert [name.split("_")[0] for name in model.fit.pipeline.names[7:9]] == ["benign", "cancer"]


def test_training_is_deterministic_and_model_round_trips(model, examples, tmp_path):
    assert fit_model(METHOD, examples).hash == model.hash
    model.save(tmp_path / "model.npz")
    first, second = (
        run_detection(UNSEEN, loaded_model)
        for loaded_model in (model, load_model(tmp_path / "model.npz"))
    )
    np.testing.assert_array_equal(first.probability.array, second.probability.array)


def test_explanation_names_dark_textons(model):
    result = run_detection(UNSEEN, model)
    assert UNSEEN.lesion.array[result.labels.array == 1].mean() > 0.5
    dark = next(reason for reason in result.lesions[0].reasons if reason.feature == "dark")
    assert dark.text == "% of the local T2 that is dark"
    assert dark.log_odds > 0 and 100.01 > dark.lesion_value > dark.rest_value + 30


def test_only_pz_is_assessed_independent_of_gland_and_scale(model):
    reference = run_detection(UNSEEN, model)
    np.testing.assert_array_equal(reference.region.array, UNSEEN.pz.array)
    modified_study = replace(UNSEEN, gland=None, t2=Volume(UNSEEN.t2.array * 1e-5, UNSEEN.t2.grid))
    assert compute_map_correlation(reference, run_detection(modified_study, model)) > 0.999


def test_missing_pz_is_estimated_posteriorly(model):
    result = run_detection(replace(UNSEEN, pz=None), model)
    rows = [np.nonzero(mask.array)[1].mean() for mask in (result.region, UNSEEN.gland)]
    assert result.study.automatic == ("pz",) and rows[0] > rows[1] + 3


def test_cancer_from_controls_sampling_outside_pz(examples):
    outside_examples = [
        type(example)(**{**vars(example), "lesion": example.lesion & ~example.features.mask})
        for example in examples
    ]
    assert replace(METHOD, cancer_from="anywhere").fit(outside_examples).dictionary[8:].mean() < -1
    with pytest.raises(InputError, match="in the PZ"):
        METHOD.fit(outside_examples)


@pytest.mark.parametrize("setting", [{"window": 4}, {"textons": 7}, {"k": 0}, {"conductance": 0}])
def test_invalid_settings_raise(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        configure_method(Textons, setting)


def test_mismatched_dictionary_raises(model):
    for invalid_dictionary in (model.fit.dictionary[:6], model.fit.dictionary[:, :5]):
        with pytest.raises(ValueError):
            replace(model.fit, dictionary=invalid_dictionary)


@pytest.mark.parametrize(("standardise_in", "is_invariant"), [("pz_slice", True), ("pz", False)])
def test_slice_standardisation_removes_slice_gain(standardise_in, is_invariant):
    method = Textons(standardise_in=standardise_in)
    gains = np.linspace(0.7, 1.3, len(UNSEEN.t2.array), dtype=np.float32)[:, None, None]
    shaded = replace(UNSEEN, t2=Volume(UNSEEN.t2.array * gains, UNSEEN.t2.grid))
    before, after = (extract_study_features(method, study).values for study in (UNSEEN, shaded))
    assert (np.abs(after - before).mean() < 0.1) == is_invariant
