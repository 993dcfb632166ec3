import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from prostate_cad.common.errors import InputError
from prostate_cad.features.texture.autocorrelation import (
    compute_autocorrelation_maps,
    compute_half_resolution_maps,
)


def compute_direct_autocorrelation(image, mask, window, lags):
    """The definition, a window and a lag at a time: (pixel, lag)."""
    half = window // 2
    padded = np.pad(image.astype(float), ((0, 0), (half, half), (half, half)), "symmetric")
    rows = []
    for z, y, x in np.argwhere(mask):
        f = padded[z, y : y + window, x : x + window]
        is_constant, f = np.ptp(f) == 0, f - f.mean()
        means = [
            np.mean(f[: window - a, : window - b] * f[a:, b:]) for a, b in np.ndindex(lags, lags)
        ]
        rows.append(np.zeros(lags * lags) if is_constant else np.divide(means, means[0]))
    return np.reshape(rows, (-1, lags * lags))


def stack_maps(maps):
    return np.stack(list(maps.values()), axis=1)


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 14), st.integers(1, 14)),
    window=st.sampled_from([3, 5, 9]),
    lags=st.integers(1, 3),
    levels=st.sampled_from([1, 2, 256]),
    offset=st.sampled_from([0, -3.7, 1e5]),
    density=st.sampled_from([0, 0.2, 1]),
)
def test_maps_match_direct_formula(seed, shape, window, lags, levels, offset, density):
    rng = np.random.default_rng(seed)
    image, mask = rng.integers(0, levels, shape) * 0.37 + offset, rng.random(shape) < density
    actual = stack_maps(compute_autocorrelation_maps(image, mask, window, lags))
    np.testing.assert_allclose(
        actual, compute_direct_autocorrelation(image, mask, window, lags), atol=1e-5
    )


def test_default_windows_with_blank_corner():
    rng = np.random.default_rng(0)
    image = ndimage.gaussian_filter(rng.rayleigh(60, (1, 90, 101)), (0, 1, 2))
    image[:, 50:, 60:] = 0
    mask = rng.random(image.shape) < 0.02
    maps = compute_autocorrelation_maps(image, mask)
    np.testing.assert_allclose(
        stack_maps(maps), compute_direct_autocorrelation(image, mask, 25, 7), atol=1e-5
    )
    assert (maps["autocorrelation_0_0"] == 0).any()
    # The speckle is wider than it is deep, and the first number of a name is rows.
    assert maps["autocorrelation_0_2"].mean() > maps["autocorrelation_2_0"].mean() + 0.1

    half = ndimage.convolve(image, np.outer([1, 2, 1], [1, 2, 1])[None] / 16)[:, ::2, ::2]
    expected = []
    for z, y, x in np.argwhere(mask)[::9]:
        parent = np.zeros(half.shape, bool)
        parent[z, y // 2, x // 2] = True
        expected.extend(compute_direct_autocorrelation(half, parent, 15, 5))
    np.testing.assert_allclose(
        stack_maps(compute_half_resolution_maps(image, mask))[::9], expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("image", "window", "lags", "message"),
    [
        (np.ones((1, 4, 4)), 4, 2, "odd"),
        (np.ones((1, 4, 4)), 3, 4, "lags"),
        (np.ones((4, 4)), 3, 2, "slice, row, column"),
        (np.full((1, 4, 4), np.nan), 3, 2, "NaN"),
    ],
)
def test_invalid_arguments_raise(image, window, lags, message):
    with pytest.raises(InputError, match=message):
        compute_autocorrelation_maps(image, np.ones(image.shape, bool), window, lags)
