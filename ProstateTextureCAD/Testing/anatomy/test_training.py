"""The code that rebuilds the anatomy models, and the consistency of what it last wrote."""

import numpy as np
import pytest

from prostate_cad.anatomy.bundled import SEGMENTER_PATH
from prostate_cad.anatomy.network import NetworkEnsemble
from prostate_cad.anatomy.segmenter import AnatomySegmenter
from prostate_cad.anatomy.zones import Parabola
from prostate_cad.bundling.anatomy import MEMBER_FOLDS
from prostate_cad.bundling.anatomy.dataset import build_training_arrays, read_anatomy_cases
from prostate_cad.bundling.anatomy.out_of_fold import read_out_of_fold_masks
from prostate_cad.bundling.anatomy.parabola import fit_parabola
from prostate_cad.common.errors import InputError
from prostate_cad.learning.storage import read_archive
from prostate_cad.volume import compute_dice
from support.studies import create_clean_study


@pytest.fixture(scope="module")
def anatomy_cases(data):
    return read_anatomy_cases(data)


def test_each_fold_trains_exactly_one_member():
    assert sorted(fold for folds in MEMBER_FOLDS for fold in folds) == list(range(5))


def test_out_of_fold_masks_come_from_the_member_that_excluded_the_patient(anatomy_cases):
    members = read_archive(SEGMENTER_PATH)[1]
    for member, training_folds in zip(members, MEMBER_FOLDS, strict=True):
        case = next(case for case in anatomy_cases if case.fold not in training_folds)
        t2 = case.read_image("t2")
        expected = AnatomySegmenter([member]).predict_gland(t2)
        gland, pz = read_out_of_fold_masks(case.cohort, case.name, t2.grid)
        assert compute_dice(gland.array, expected.gland.array) > 0.999
        assert compute_dice(pz.array, expected.pz.array) > 0.999
    with pytest.raises(InputError, match="picai/unknown has no out-of-fold masks"):
        read_out_of_fold_masks("picai", "unknown", t2.grid)


def test_training_arrays_preserve_the_gland_volume(anatomy_cases):
    case = anatomy_cases[0]
    arrays = build_training_arrays([case])
    volume_ml = arrays["gland"].sum() / 255 * arrays["slice_mm"][0] * 0.75**2 / 1000
    assert volume_ml == pytest.approx(case.read_scan().gland.volume_ml, rel=0.01)
    assert (arrays["pz"] <= arrays["gland"]).all()


def test_parabola_fit_recovers_known_constants():
    gland = create_clean_study().gland.crop_to_foreground()
    fitted = fit_parabola([(gland, Parabola(0.4, 1.0).segment_pz(gland))] * 4)
    assert (fitted.vertex, fitted.curvature) == pytest.approx((0.4, 1.0), abs=0.03)


@pytest.mark.parametrize("name", ["locator", "segmenter"])
def test_trained_network_matches_its_onnx_export(anatomy_cases, name):
    torch = pytest.importorskip("torch", reason="needs the anatomy-training extra")
    from prostate_cad.bundling.anatomy.onnx_export import export_network
    from prostate_cad.bundling.anatomy.optimisation import train_network

    network = train_network(name, build_training_arrays(anatomy_cases[:1]), [0, 0.5, 0.9])
    image = torch.rand(1, 5, 64, 80) + 0.1
    inputs = (image / image.mean(), (image > 0.6).float(), 5 * torch.rand(1, 6, 3))
    expected = network(*inputs)[0, :, :2].detach().numpy()
    ensemble = NetworkEnsemble([export_network(network)], use_mirror=False)
    actual = np.stack(ensemble.predict(*(values[0].numpy() for values in inputs)), axis=1)
    np.testing.assert_allclose(actual, expected, atol=0.02)
