from collections import Counter
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from prostate_cad import api
from prostate_cad.cohort.evaluate import evaluate
from prostate_cad.cohort.train import train
from prostate_cad.common.errors import InputError
from prostate_cad.features.diffusion.adc_distribution import compute_adc_cdfs
from prostate_cad.io.tables import read_cases
from prostate_cad.learning.metrics import compute_auc
from prostate_cad.loading import load_study
from prostate_cad.methods.registry import load_model
from prostate_cad.methods.whole_gland import WholeGland, format_feature_label
from prostate_cad.phantom import phantom
from prostate_cad.pipeline.prediction import predict_patient
from prostate_cad.pipeline.training import fit_model
from prostate_cad.volume import Volume
from prostate_cad.workflows.batch import batch
from support.cohort import write_case
from support.examples import extract_study_features


@cache
def make_study(seed=0, cancer=True):
    return phantom(seed, cancer, lesion_radius_mm=9, pixel_mm=1.0, field_mm=80)


@cache
def get_reference_features():
    return extract_study_features(WholeGland(), make_study())


def simulate_examples(count, signal, seed=0):
    """Patients whose features are noise, but for those that `signal` raises in cancer."""
    rng, names, examples = np.random.default_rng(seed), get_reference_features().names, []
    for index in range(count):
        values = rng.normal(size=(1, len(names))).astype(np.float32)
        values[0, [names.index(name) for name in signal]] += 4 * (index % 2)
        features = replace(get_reference_features(), values=values)
        examples.append(
            SimpleNamespace(patient=f"{index}", cancer=index % 2 == 1, features=features)
        )
    return examples


def test_adc_cdfs_recover_simulated_decay():
    adc = np.repeat([710.0, 1490.0], [30, 70])
    images = {b: 900 * np.exp(-b * adc * 1e-6) for b in (800, 50, 400)}
    cdfs = compute_adc_cdfs(images, np.ones(100, bool))
    assert len(cdfs) == 200
    for b in (400, 800):
        assert [cdfs[f"adc_b{b}_under_{a}"] for a in (680, 720, 1480, 1520)] == [0, 0.3, 0.3, 1]


def test_features_are_one_row_of_four_families():
    features = get_reference_features()
    assert features.values.shape == (1, len(features.names))
    families = Counter(name.partition("_")[0] for name in features.names)
    b_count = len(set(make_study().dwi.b_values))
    assert families == {
        "adc": 100 * (b_count - 1),
        "t2": 36 + 6 + 16,
        "harmonics": 85,
        **dict.fromkeys(("psa", "density", "focal"), 1),
    }
    assert len({format_feature_label(name) for name in features.names}) == len(features.names)


def test_features_ignore_signal_scale_lesion_mask_and_other_images():
    study = make_study()
    changed = replace(
        study,
        t2=Volume(study.t2.array * 7, study.t2.grid),
        dwi=replace(study.dwi, array=study.dwi.array / 4),
        high_b=Volume(study.high_b.array[::-1], study.high_b.grid),
        lesion=None,
    )
    values = extract_study_features(WholeGland(), changed).values
    np.testing.assert_allclose(values, get_reference_features().values, rtol=0.01, atol=0.002)


def test_detection_features_match_training():
    for names in (["psa"], ["harmonics_9"], ["t2_glcm_contrast"]):
        subset = extract_study_features(WholeGland(), make_study(), names)
        np.testing.assert_array_equal(
            subset.get_columns(names), get_reference_features().get_columns(names)
        )


@pytest.mark.parametrize(
    ("feature_set", "families"),
    [("fs1", {"adc"}), ("fs2", {"t2"}), ("fs3", {"harmonics"}), ("fs4", {"psa"})],
)
def test_single_family_feature_sets(feature_set, families):
    fit = WholeGland(feature_set=feature_set, classifier="lda").fit(simulate_examples(8, []))
    assert {name.partition("_")[0] for name in fit.names} == families


def test_stepwise_selection_finds_signal():
    signal, method = ["harmonics_7", "t2_entropy"], WholeGland(feature_set="fs7", classifier="lda")
    fit = method.fit(simulate_examples(50, signal))
    assert set(fit.names[:2]) == set(signal) and len(fit.names) <= 10
    explanation = method.explain(fit, simulate_examples(2, signal, seed=5)[1].features)
    contributions = explanation.compute_contributions(np.ones(1, bool))
    assert set(sorted(contributions, key=contributions.get)[-2:]) == {
        f"family_{name}" for name in signal
    }


@pytest.mark.parametrize("classifier", ["svm", "forest", "tree", "lda"])
def test_each_classifier_learns_and_round_trips(classifier, tmp_path):
    method = WholeGland(feature_set="fs6", classifier=classifier)
    model = fit_model(method, simulate_examples(20, ["psa"]))
    model.save(tmp_path / "model.npz")
    unseen = simulate_examples(40, ["psa"], seed=1)
    scores, reloaded_scores = (
        [
            predict_patient(loaded_model, method.score(loaded_model.fit, example.features))
            for example in unseen
        ]
        for loaded_model in (model, load_model(tmp_path / "model.npz"))
    )
    assert scores == reloaded_scores
    assert compute_auc([example.cancer for example in unseen], scores) > 0.85


def test_drawn_lesions_are_required_for_every_patient(tmp_path):
    method = WholeGland(lesion="drawn")
    assert "lesion" in method.required_inputs and "lesion" not in WholeGland().required_inputs
    study = make_study()
    errors = [
        extract_study_features(method, replace(study, lesion=lesion)).get_columns(["harmonics_1"])
        for lesion in (study.lesion, study.pz)
    ]
    assert errors[1] > 3 * errors[0]  # a crescent against a ball
    cases = [write_case(make_study(n, n % 2 == 0), tmp_path / f"{n}") for n in range(4)]
    options = {"settings": {"lesion": "drawn"}, "validate": False, "jobs": 1}
    with pytest.raises(InputError, match="leak the label"):
        train(cases, "whole-gland", **options)
    with pytest.raises(InputError, match="each with a drawn lesion"):
        train(cases, "whole-gland", skip_unusable=True, **options)


def test_evaluate_and_batch_on_phantom_cohort(tmp_path):
    cases = [write_case(make_study(n, n % 2 == 0), tmp_path / f"{n}") for n in range(8)]
    metrics = evaluate(cases, None, "whole-gland", settings={"feature_set": "fs1"}, folds=2, jobs=1)
    assert metrics["patient_auc"] > 0.8 and metrics["voxel_auc"] is None
    (outcome,) = batch(cases[:1], tmp_path / "out", "whole-gland", jobs=1)
    assert 0 < outcome.findings["patient_score"] < 1
    assert (outcome.folder / "report.html").is_file() and not list(outcome.folder.glob("*.nrrd"))


def test_partial_gland_raises_and_other_b_values_add_note():
    study, method = make_study(), WholeGland()
    with pytest.raises(InputError, match="not the PZ alone"):
        extract_study_features(method, replace(study, gland=None))
    truncated = study.dwi.array.copy()
    truncated[..., : truncated.shape[-1] // 2 + 3] = 0
    with pytest.raises(InputError, match="too little"):
        extract_study_features(method, replace(study, dwi=replace(study.dwi, array=truncated)))
    with pytest.raises(InputError, match="2 to 12 b-values"):
        extract_study_features(WholeGland(b_values=[800]), study)
    assert "b = 650" in extract_study_features(WholeGland(b_values=[50, 650]), study).notes[-1]


def test_bundled_model_on_unseen_patients(data):
    cases = [case for case in read_cases(data / "picai/cases.csv") if "PICAI" in case.name]
    cases = [case for case in cases if case.inputs.get("psa")]
    cases = [*[c for c in cases if c.cancer][:6], *[c for c in cases if not c.cancer][:6]]
    scores = [api.detect(load_study(**case.inputs), "whole-gland").patient_score for case in cases]
    assert compute_auc([case.cancer for case in cases], scores) > 0.7


def test_validated_variant_is_preferred_to_one_at_chance():
    assert load_model("whole-gland:t2-dwi-psa").card["at_chance"]
    assert api.detect(make_study(), "whole-gland").model.name == "whole-gland.t2-adc-psa"


def test_family_weighting_preserves_single_feature_signal():
    training, unseen = (simulate_examples(30, ["density_log", "psa"], seed) for seed in (0, 1))
    aucs = {}
    for feature_set in ("auto", "fs5"):
        method = WholeGland(feature_set=feature_set)
        fit = method.fit(training)
        scores = [method.score(fit, example.features)[0] for example in unseen]
        aucs[fit.feature_set] = compute_auc([example.cancer for example in unseen], scores)
    assert aucs["weighted"] > 0.95 > aucs["fs5"]


def test_adc_variant_ignores_vendor_scale_high_b_and_lesion_mask():
    method, study = WholeGland(variant="t2-adc-psa"), make_study()
    adc = Volume(study.adc.array * np.float32(1.3), study.adc.grid)
    changed = replace(study, adc=adc, high_b=None, dwi=None, lesion=None)
    before, after = (extract_study_features(method, one) for one in (study, changed))
    np.testing.assert_allclose(after.values, before.values, rtol=0.02, atol=0.01)
    assert before.get_column("density_log") == pytest.approx(np.log(study.psa_density))
    benign = extract_study_features(method, make_study(cancer=False))
    assert before.get_column("focal_adc") < benign.get_column("focal_adc") - 0.1
