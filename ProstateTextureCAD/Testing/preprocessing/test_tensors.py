import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

from prostate_cad.preprocessing import tensors
from support.dti import create_random_tensors, simulate_dti_series


@given(st.integers(0, 1000), st.sampled_from([1e-9, 1, 1e9]))
def test_the_fit_recovers_the_tensors_that_made_the_signal(seed, unweighted):
    truth, eigenvalues = create_random_tensors(20, seed)
    series = simulate_dti_series(truth, unweighted, None)
    fitted = tensors.fit_tensors(series.array, series.b_values, series.gradients)
    np.testing.assert_allclose(fitted, tensors.extract_components(truth), atol=0.1)
    np.testing.assert_allclose(tensors.compute_eigenvalues(fitted), eigenvalues, atol=0.1)


@pytest.mark.parametrize("values", [(0, 0, 0), (900, 900, 900), (1500, 700, 700), (900, 900, -50)])
def test_equal_eigenvalues_are_found(values):
    found = tensors.compute_eigenvalues(tensors.extract_components(np.diag(values)[None]))
    np.testing.assert_allclose(found[:, 0], values, atol=1e-3)


def test_zero_signal_gives_finite_tensors():
    series = simulate_dti_series(create_random_tensors(3)[0], 100, None)
    series.array[:, 0] = series.array[3, 1] = 0
    fitted = tensors.fit_tensors(series.array, series.b_values, series.gradients)
    assert np.isfinite(fitted).all()
    assert fitted.any(axis=0).tolist() == [False, True, True]


def test_logarithms_invert_matrix_exponential():
    logs = create_random_tensors(5)[0] / 1000 + 5 * np.eye(3)
    found = tensors.compute_logarithms(tensors.extract_components(expm(logs)))
    np.testing.assert_allclose(found, tensors.extract_components(logs), atol=1e-8)


def test_smoothing_keeps_an_edge_that_only_direction_shows():
    field = np.empty((2, 30, 30, 3, 3))
    field[:, :, :15], field[:, :, 15:] = np.diag([2000, 800, 800]), np.diag([800, 2000, 800])
    truth = tensors.compute_logarithms(tensors.extract_components(field))
    noisy = truth + np.random.default_rng(0).normal(0, 0.05, truth.shape)
    smooth = tensors.smooth_log_tensors(noisy, np.ones(field.shape[:3], bool))
    assert (smooth - truth).std() < 0.7 * 0.05
    assert (smooth[0, ..., 14] - smooth[0, ..., 15]).mean() == pytest.approx(np.log(2.5), abs=0.02)
