import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prostate_cad.features.diffusion.cdi import compute_correlated_diffusion, compute_log_ratio


@given(st.integers(0, 1000))
def test_cdi_equals_mean_product_in_cube(seed):
    rng = np.random.default_rng(seed)
    images, spacing = rng.uniform(0.1, 3, (3, 3, 6, 5)), rng.uniform(1, 8, 3)
    valid_mask = rng.random(images.shape[1:]) < 0.7
    cdi = compute_correlated_diffusion(np.log(images), valid_mask, spacing, 7.0)
    centres = np.moveaxis(np.indices(valid_mask.shape), 0, -1) * spacing
    for voxel in map(tuple, np.argwhere(valid_mask)):
        low = np.maximum(centres - spacing / 2, centres[voxel] - 3.5)
        high = np.minimum(centres + spacing / 2, centres[voxel] + 3.5)
        overlap = np.maximum(high - low, 0).prod(axis=-1) * valid_mask
        mean = np.average(images.prod(axis=0), weights=overlap)
        np.testing.assert_allclose(cdi[voxel], np.log(mean) / 3, atol=1e-6)


def test_cdi_change_equals_mean_b_times_adc_change():
    adc = np.full((3, 20, 20), 1.6e-3)
    adc[:, :7, :7] = 0.8e-3
    full_mask = np.ones(adc.shape, bool)
    logs = [compute_log_ratio(1e20 * np.exp(-b * adc), full_mask) for b in (0, 100, 400, 1000)]
    cdi = compute_correlated_diffusion(logs, full_mask, (3, 1.6, 1.6))
    np.testing.assert_allclose(cdi[1, [2, 15], [2, 15]], [375 * 0.8e-3, 0], atol=1e-6)


def test_cdi_is_finite_without_signal_or_valid_voxels():
    zeros = np.zeros((1, 4, 4))
    logs = [compute_log_ratio(zeros, zeros == 0)] * 8
    assert np.isfinite(compute_correlated_diffusion(logs, zeros > 0, (3, 1, 1))).all()
