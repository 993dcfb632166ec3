import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import graycomatrix, graycoprops

from prostate_cad.features import directional_glcm_maps, glcm_maps
from prostate_cad.features.texture import glcm
from support.texture import (
    NEIGHBOUR_OFFSETS,
    assert_maps_equal,
    compute_haralick_features,
    count_cooccurrences,
    extract_windows,
    generate_images_and_masks,
    quantise_image,
)


def assert_matches_definition(image, mask, window, levels, value_range=None):
    patches = extract_windows(quantise_image(image, levels, value_range), mask, window)
    rows = [
        compute_haralick_features(count_cooccurrences(patch, levels, NEIGHBOUR_OFFSETS.values()))
        for patch in patches
    ]
    names = [*glcm.NAMES, "information_correlation"]
    assert_maps_equal(glcm_maps(image, mask, window, levels, names, value_range), rows)


@given(
    generate_images_and_masks(),
    st.sampled_from([3, 5, 9, 11]),
    st.sampled_from([2, 7, 32, 256]),
    st.sampled_from([None, (-1, 1.5)]),
)
def test_glcm_matches_definition(inputs, window, levels, value_range):
    assert_matches_definition(*inputs, window, levels, value_range)


@pytest.mark.parametrize(
    "shape, window, levels", [((1, 2, 600), 9, 32), ((1, 2, 600), 3, 32), ((1, 3, 40), 51, 256)]
)
def test_long_rows_and_max_window(shape, window, levels):
    assert_matches_definition(
        np.random.default_rng(0).gamma(2, size=shape), np.ones(shape, bool), window, levels
    )


def test_counts_do_not_overflow_in_max_constant_window():
    assert_matches_definition(np.ones((1, 2, 2)), np.ones((1, 2, 2), bool), 51, 32)


@given(
    generate_images_and_masks(8),
    st.sampled_from([3, 5, 7, 9, 11]),
    st.sampled_from([4, 32, 128, 129]),
)
def test_directional_glcm_matches_definition(inputs, window, levels):
    assert_directions_match_definition(*inputs, window, levels)


@pytest.mark.parametrize("window", [3, 9])
def test_directional_glcm_with_rows_longer_than_tile(window):
    image = np.random.default_rng(0).normal(size=(1, 2, 560)).cumsum(axis=2)
    mask = np.zeros(image.shape, bool)
    mask[0, 0] = True
    assert_directions_match_definition(image, mask, window, 32)


def assert_directions_match_definition(image, mask, window, levels):
    rows = [
        {
            f"{name}_{angle}": value
            for angle, step in NEIGHBOUR_OFFSETS.items()
            for name, value in compute_haralick_features(
                count_cooccurrences(patch, levels, [step])
            ).items()
        }
        for patch in extract_windows(quantise_image(image, levels), mask, window)
    ]
    maps = directional_glcm_maps(image, mask, window, levels)
    assert len(maps) == 72
    assert_maps_equal(maps, rows)


def test_glcm_matches_scikit_image():
    image = np.random.default_rng(1).integers(0, 16, (1, 10, 10)).astype(float)
    mask = np.ones(image.shape, bool)
    merged = glcm_maps(image, mask, 5, 16, value_range=(0, 16))
    directional_maps = directional_glcm_maps(image, mask, 5, 16, value_range=(0, 16))
    names = {"energy": "ASM", "inverse_difference_moment": "homogeneity"} | {
        name: name for name in ("contrast", "dissimilarity", "correlation", "variance")
    }
    for voxel, patch in enumerate(extract_windows(image.astype(np.uint8), mask, 5)):
        # scikit-image turns clockwise.
        matrices = graycomatrix(
            patch, [1], -np.radians(list(NEIGHBOUR_OFFSETS)), 16, symmetric=True
        )
        for actual, expected in names.items():
            total = graycoprops(matrices.sum(3, keepdims=True), expected).item()
            assert merged[actual][voxel] == pytest.approx(total)
            direction_features = [
                directional_maps[f"{actual}_{angle}"][voxel] for angle in NEIGHBOUR_OFFSETS
            ]
            assert direction_features == pytest.approx(graycoprops(matrices, expected)[0])


def test_default_features_are_distinct():
    image = np.random.default_rng(2).gamma(2, size=(1, 30, 30))
    values = np.array(list(glcm_maps(image, np.ones(image.shape, bool)).values()))
    assert len(values) == 19
    assert np.abs(np.corrcoef(values) - np.eye(19)).max() < 0.9999
