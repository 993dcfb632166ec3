import numpy as np
import pytest

from prostate_cad.features.diffusion.tensor import NAMES, compute_tensor_features
from support.dti import create_random_tensors


def test_features_match_dipy():
    dti = pytest.importorskip("dipy.reconst.dti")
    tensors, eigenvalues = create_random_tensors(50)
    actual = compute_tensor_features(eigenvalues)
    assert len(set(NAMES)) == 20
    for name, reference in {
        "md": dti.mean_diffusivity(eigenvalues.T),
        "lambda1": dti.axial_diffusivity(eigenvalues.T),
        "rd": dti.radial_diffusivity(eigenvalues.T),
        "fa": dti.fractional_anisotropy(eigenvalues.T),
        "linear": dti.linearity(eigenvalues.T),
        "planar": dti.planarity(eigenvalues.T),
        "spherical": dti.sphericity(eigenvalues.T),
        "mode": dti.mode(tensors),
        "volume_diffusivity": np.linalg.det(tensors),
    }.items():
        np.testing.assert_allclose(actual[name], reference, rtol=1e-5, err_msg=name)


def test_features_match_worked_example():
    actual = compute_tensor_features(np.array([[1500.0], [1000], [500]]))
    expected = {
        "lambda2": 1000,
        "lambda3": 500,
        "lambda1_minus_lambda2": 500,
        "lambda1_minus_lambda3": 1000,
        "lambda2_minus_lambda3": 500,
        "surface_12": 1.5e6,
        "surface_13": 7.5e5,
        "surface_23": 5e5,
        "ra": 0.40825,
        "volume_ratio": 0.75,
        "attenuation": 0.44933 - 0.09072,
    }
    assert {name: actual[name][0] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_isotropic_and_zero_tensors_have_zero_anisotropy():
    actual = compute_tensor_features(np.array([[1000.1, 0]] * 3))
    assert np.isfinite(list(actual.values())).all()
    for name in ("fa", "ra", "linear", "planar", "attenuation", "mode"):
        np.testing.assert_allclose(actual[name], 0, atol=1e-6)
