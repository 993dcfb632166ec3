import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from prostate_cad.features import first_order_maps
from prostate_cad.features.texture import first_order
from support.texture import (
    assert_maps_equal,
    compute_entropy,
    extract_windows,
    generate_images_and_masks,
    quantise_image,
)


def compute_expected_features(values, grey, low, step):
    p = np.bincount(grey) / grey.size
    lower, median, upper = np.percentile(values, [25, 50, 75])
    is_constant = np.ptp(values) == 0
    z = 0 if is_constant else (values - values.mean()) / values.std()
    return {
        "mean": values.mean(),
        "percentile_25": lower,
        "percentile_75": upper,
        "variance": values.var(),
        "standard_deviation": values.std(),
        "median": median,
        "interquartile_range": upper - lower,
        "mode": low + (p.argmax() + 0.5) * step,
        "minimum": values.min(),
        "maximum": values.max(),
        "range": np.ptp(values),
        "skewness": np.mean(z**3),
        "kurtosis": 0 if is_constant else np.mean(z**4) - 3,
        "entropy": compute_entropy(p),
        "energy": np.sum(p**2),
    }


def assert_matches_definition(image, mask, window, levels, value_range=None):
    low, high = value_range or (image.min(), image.max())
    grey = extract_windows(quantise_image(image, levels, value_range), mask, window)
    rows = [
        compute_expected_features(values.ravel(), numbers.ravel(), low, (high - low) / levels)
        for values, numbers in zip(extract_windows(image, mask, window), grey, strict=True)
    ]
    maps = first_order_maps(image, mask, window, levels, value_range=value_range)
    assert tuple(maps) == first_order.NAMES
    assert len(maps) == 15
    assert_maps_equal(maps, rows)


@given(
    generate_images_and_masks(),
    st.sampled_from([3, 5, 7, 9, 13]),
    st.sampled_from([2, 7, 32, 256]),
    st.sampled_from([None, (-1, 1.5)]),
)
def test_first_order_matches_definition(inputs, window, levels, value_range):
    assert_matches_definition(*inputs, window, levels, value_range)


@pytest.mark.parametrize("shape, window", [((1, 2, 700), 9), ((1, 4, 5), 51)])
def test_long_rows_and_max_window(shape, window):
    assert_matches_definition(
        np.random.default_rng(0).gamma(2, size=shape), np.ones(shape, bool), window, 32
    )


def test_integer_image_matches_scipy():
    image = np.random.default_rng(1).integers(0, 900, (2, 40, 50), np.int16)
    mask = np.ones(image.shape, bool)
    maps = first_order_maps(image, mask)
    for name, percent in (("minimum", 0), ("percentile_25", 25), ("median", 50), ("maximum", 100)):
        expected = ndimage.percentile_filter(image, percent, (1, 9, 9))
        np.testing.assert_array_equal(maps[name], expected[mask])
    patches = extract_windows(image.astype(float), mask, 9)
    np.testing.assert_allclose(maps["kurtosis"], stats.kurtosis(patches, (1, 2)), 1e-6)


def test_constant_patch_beside_large_values_has_zero_variance():
    image = np.full((1, 9, 40), 0.1)
    image[..., :10] = np.random.default_rng(2).normal(0, 1e9, (9, 10))
    maps = first_order_maps(image, np.ones(image.shape, bool))
    for name in ("variance", "skewness", "kurtosis", "range", "entropy"):
        assert not maps[name].reshape(9, 40)[:, 14:].any()
