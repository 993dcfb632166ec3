import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from prostate_cad.preprocessing.denoising import apply_anisotropic_diffusion, apply_median_filter


@given(arrays(np.int16, array_shapes(min_dims=3, max_dims=3), elements=st.integers(0, 20)))
def test_median_matches_scipy(image):
    expected = ndimage.median_filter(image, (1, 3, 3), mode="nearest")
    np.testing.assert_array_equal(apply_median_filter(image), expected)


def test_diffusion_removes_noise_and_keeps_an_edge_and_the_mean():
    step = np.broadcast_to(10.0 * (np.arange(40) >= 20), (2, 40, 40))
    noisy = step + np.random.default_rng(0).normal(0, 0.5, step.shape)
    smooth = apply_anisotropic_diffusion(noisy, conductance=2)
    assert (smooth - step).std() < 0.2
    assert (smooth[..., 20] - smooth[..., 19]).mean() > 9.8
    np.testing.assert_allclose(smooth.mean(axis=(1, 2)), noisy.mean(axis=(1, 2)), atol=1e-4)
