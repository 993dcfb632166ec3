"""Training `fusion` from scratch and adapting the bundled model, on synthetic cohorts."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from prostate_cad import detect, load_model
from prostate_cad.bundling import fusion as bundling
from prostate_cad.bundling.data import get_fold
from prostate_cad.bundling.recipes import BundleContext
from prostate_cad.learning.storage import read_archive
from prostate_cad.methods.fusion import Fusion
from prostate_cad.phantom import phantom
from prostate_cad.pipeline.training import fit_model, load_clinical_model
from support.cohort import create_small_phantom
from support.examples import compute_voxel_auc, create_examples

ADAPTED = Fusion()


@cache
def create_obvious_examples():
    return create_examples(ADAPTED, [create_small_phantom(n, n < 5) for n in range(1, 9)])


def create_t2_only_tumour(seed, cancer=True):
    healthy = create_small_phantom(seed, False)
    return replace(create_small_phantom(seed, cancer), adc=healthy.adc, high_b=healthy.high_b)


@pytest.mark.parametrize("labels", ["correct", "swapped", "cancers only"])
def test_few_cases_keep_the_map_and_move_scores_little(labels):
    examples = create_obvious_examples()
    if labels == "swapped":
        examples = [
            SimpleNamespace(**vars(e) | {"cancer": not e.cancer, "lesion": e.lesion & False})
            for e in examples
        ]
    model = fit_model(ADAPTED, examples[:4] if labels == "cancers only" else examples)
    faint = phantom(9, lesion_radius_mm=4, pixel_mm=1.0, field_mm=80)
    before, after = (detect(faint, model=each) for each in (ADAPTED.load_parent(), model))
    np.testing.assert_array_equal(after.probability.array, before.probability.array)
    assert len(after.lesions) == len(before.lesions) == 1
    change = after.patient_score - before.patient_score
    assert {"correct": 0, "swapped": -0.15, "cancers only": -1e-9}[labels] < change < 0.05


def test_enough_cancers_add_a_network_that_learns_the_site(tmp_path):
    method = replace(ADAPTED, grow_from=8)
    examples = create_examples(method, [create_t2_only_tumour(n, n < 10) for n in range(1, 12)])
    fit, parent = method.fit(examples), method.load_parent()
    assert fit.weights == pytest.approx((60 / 69, 9 / 69))
    (unseen,) = create_examples(method, [create_t2_only_tumour(20)])
    own_fit = replace(fit, weights=(0.0, 1.0))
    aucs = [compute_voxel_auc(method, each, unseen) for each in (parent.fit, fit, own_fit)]
    assert aucs == sorted(aucs)
    replace(parent, fit=fit).save(tmp_path / "site.npz")
    reloaded = load_model(tmp_path / "site.npz").fit
    np.testing.assert_array_equal(reloaded.score(unseen.features), fit.score(unseen.features))


def test_training_from_scratch_finds_an_unseen_tumour_and_has_no_risk_groups():
    model = fit_model(Fusion(adapt=False), create_obvious_examples()[2:6])
    study = create_small_phantom(20)
    result = detect(study, model=model.update_card(validation={"patient_auc": 1.0}))
    assert result.drawn_lesions[0].findings == (1,)
    assert result.risk_group is None


def test_changed_feature_setting_disables_adaptation():
    assert Fusion(pixel_mm=1.0).load_parent() is None
    assert Fusion(variant="t2-adc", prevalence=0.1).load_parent().name == "fusion.t2-adc"
    assert Fusion(variant="t2-dwi-dti").load_parent().name == "fusion.t2-dwi"


def test_bundled_calibration_never_scores_a_training_patient(monkeypatch):
    examples = [SimpleNamespace(patient=str(number)) for number in range(40)]
    monkeypatch.setattr(Fusion, "fit", lambda self, examples: {e.patient for e in examples})
    monkeypatch.setattr(bundling, "calibrate_model", lambda method, *arguments: arguments)
    fit, used, held_out_fits = bundling.FoldTrainer(examples).fit_model(ADAPTED, examples, [2])
    assert fit == {e.patient for e in used} == {str(n) for n in range(40) if get_fold(str(n)) != 2}
    for example, held_out_fit in zip(used, held_out_fits, strict=True):
        assert held_out_fit and held_out_fit <= fit - {example.patient}


def test_bundled_clinical_model_is_reproduced(data, tmp_path):
    card, built = read_archive(bundling.build_clinical_model(BundleContext(data, tmp_path))[0])
    assert built.weights == pytest.approx(load_clinical_model().weights, abs=1e-3)
    assert 900 < card["training"]["studies"] <= 1219 - 183
