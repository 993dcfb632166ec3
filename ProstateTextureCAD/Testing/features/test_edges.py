import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import feature

from prostate_cad.features import edge_maps
from prostate_cad.features.texture import edges

PAD = 20
INSIDE = np.s_[PAD:-PAD, PAD:-PAD]


def to_dense_map(plane, value_range=(0, 1)):
    maps = edge_maps(plane[None], np.ones((1, *plane.shape), bool), value_range=value_range)
    return {name: values.reshape(plane.shape) > 0 for name, values in maps.items()}


def find_gradient_maxima(plane, across, along=(-0.5, 0, 0.5)):
    """The slope where it is no less than at both neighbours along the gradient, else 0."""
    stencil = np.outer(across, along) / sum(across)
    x, y = ndimage.correlate(plane, stencil), ndimage.correlate(plane, stencil.T)
    slope, peaks = np.hypot(x, y), np.zeros(plane.shape)
    sector = np.rint(np.arctan2(y, x) / (np.pi / 4)) % 4
    for index, step in enumerate(np.array([(0, 1), (1, 1), (1, 0), (1, -1)])):
        neighbour_max = np.maximum(np.roll(slope, step, (0, 1)), np.roll(slope, -step, (0, 1)))
        peaks += slope * ((sector == index) & (slope >= neighbour_max - 1e-12))
    return peaks


@given(st.integers(0, 1000), st.integers(3, 40), st.integers(3, 40))
def test_edges_match_definitions(seed, height, width):
    plane = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 2)
    padded = np.pad(plane, PAD, "symmetric")
    smoothed = find_gradient_maxima(ndimage.gaussian_filter(padded, np.sqrt(2)), [1, 2, 1])
    laplacian = ndimage.gaussian_laplace(padded, 2)
    dc_gain = ndimage.gaussian_laplace(np.ones((1, 1)), 2)
    laplacian -= dc_gain * ndimage.gaussian_filter(padded, 2)
    local_max = ndimage.maximum_filter(laplacian, footprint=ndimage.generate_binary_structure(2, 1))
    expected = {
        "roberts": find_gradient_maxima(padded, [0, 1, 1], [0, -1, 1]) > 0.05,
        "prewitt": find_gradient_maxima(padded, [1, 1, 1]) > 0.05,
        "sobel": find_gradient_maxima(padded, [1, 2, 1]) > 0.05,
        "scharr": find_gradient_maxima(padded, [3, 10, 3]) > 0.05,
        "canny": ndimage.binary_dilation(smoothed > 0.025, np.ones((3, 3)), 4, smoothed > 0.01),
        "log": (laplacian < 0) & (local_max > 0) & (local_max - laplacian > 0.002),
    }
    for name, actual in to_dense_map(plane).items():
        np.testing.assert_array_equal(actual, expected[name][INSIDE], name)


@pytest.mark.parametrize("name", edges.NAMES)
def test_disc_edges_match_scikit_image(name):
    radius = np.hypot(*(np.indices((60, 60)) - 29.3))
    disc = ndimage.gaussian_filter(1.0 * (radius < 18), 0.8)
    actual, peer = to_dense_map(disc)[name], feature.canny(disc, np.sqrt(2))
    assert ndimage.distance_transform_edt(~peer)[actual].max() <= 2
    assert ndimage.distance_transform_edt(~actual)[peer].max() <= 2


def test_constant_image_has_no_edges():
    assert not np.any(list(to_dense_map(np.full((20, 20), 1234.5), None).values()))
