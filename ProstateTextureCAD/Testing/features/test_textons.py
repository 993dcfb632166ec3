import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prostate_cad.features.texture.textons import (
    cluster_textons,
    compute_texton_histograms,
    extract_patches,
)


def extract_window(array, voxel, size):
    z, y, x = voxel
    steps = np.arange(size) - size // 2
    return array[z].take(y + steps, 0, mode="clip").take(x + steps, 1, mode="clip")


@given(st.integers(0, 1000), st.sampled_from([3, 5, 7]), st.sampled_from([0, 0.002, 0.1, 1]))
def test_histograms_match_definition(seed, size, density):
    rng = np.random.default_rng(seed)
    image = rng.normal(size=(2, *rng.integers(1, 30, 2)))
    mask, dictionary = rng.random(image.shape) < density, rng.normal(size=(4, size, size))
    nearest = np.zeros(image.shape, int)
    for voxel in np.ndindex(image.shape):
        nearest[voxel] = (
            ((dictionary - extract_window(image, voxel, size)) ** 2).sum((1, 2)).argmin()
        )
    expected = [
        np.bincount(extract_window(nearest, voxel, size).ravel(), minlength=4) / size**2
        for voxel in np.argwhere(mask)
    ]
    histograms = compute_texton_histograms(image, mask, dictionary)
    np.testing.assert_allclose(histograms, np.reshape(expected, (-1, 4)), rtol=1e-6)


def test_stripe_textons_are_both_phases():
    stripes = np.tile([0.0, 1.0], (1, 20, 10))
    inner = np.zeros(stripes.shape, bool)
    inner[:, 2:-2, 2:-2] = True
    noisy = stripes + np.random.default_rng(0).normal(0, 0.05, stripes.shape)
    textons = cluster_textons(extract_patches(noisy, inner, 3), 2)
    np.testing.assert_allclose(textons, [[[0, 1, 0]] * 3, [[1, 0, 1]] * 3], atol=0.03)


@pytest.mark.filterwarnings("error")
def test_single_patch_fills_dictionary():
    np.testing.assert_array_equal(cluster_textons(np.ones((1, 5, 5)), 3), np.ones((3, 5, 5)))
