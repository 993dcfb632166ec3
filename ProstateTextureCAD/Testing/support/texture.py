"""Textbook definitions of the texture features, one window at a time, and inputs to try."""

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

NEIGHBOUR_OFFSETS = {0: (0, 1), 45: (-1, 1), 90: (-1, 0), 135: (-1, -1)}


@st.composite
def generate_images_and_masks(draw, max_size=12):
    """Noisy, smooth, few-valued and flat images, down to one voxel, with full to sparse masks."""
    side = st.integers(1, max_size)
    shape = draw(st.tuples(st.integers(1, 2), side, side))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    noise = rng.normal(size=shape)
    image = draw(
        st.sampled_from(
            [
                100 * noise,
                1e4 + noise.cumsum(1).cumsum(2),
                np.rint(noise),
                1.0 * (noise > 1.5),
                1.0 * (np.indices(shape).sum(0) % 2),
                np.full(shape, 0.1),
            ]
        )
    )
    mask = rng.random(shape) < draw(st.sampled_from([1, 0.6, 0.1]))
    mask.flat[rng.integers(mask.size)] = True
    return image, mask


def extract_windows(image, mask, window):
    half = window // 2
    padded = np.pad(image, [(0, 0), (half, half), (half, half)], "symmetric")
    return sliding_window_view(padded, (window, window), (1, 2))[mask]


def quantise_image(image, levels, value_range=None):
    low, high = value_range or (image.min(), image.max())
    return np.clip(np.floor((image - low) * levels / (high - low or 1)), 0, levels - 1).astype(int)


def compute_entropy(p):
    return -np.sum(p[p > 0] * np.log2(p[p > 0]))


def count_cooccurrences(grey, levels, steps):
    """Symmetric counts in any number of dimensions; negative levels are outside the region."""
    matrix = np.zeros((levels, levels))
    indices = np.argwhere(grey >= 0)
    padded = np.pad(grey, 1, constant_values=-1)
    for step in steps:
        first, second = grey[tuple(indices.T)], padded[tuple((indices + step + 1).T)]
        np.add.at(matrix, (first[second >= 0], second[second >= 0]), 1)
    return matrix + matrix.T


def compute_haralick_features(matrix):
    present = np.flatnonzero(matrix.sum(0))
    p = matrix[np.ix_(present, present)] / matrix.sum()
    i, j = np.meshgrid(present + 1, present + 1, indexing="ij")
    marginal, is_constant = p.sum(0), present.size == 1
    mean, difference = np.sum(i * p), abs(i - j)
    variance = np.sum((i - mean) ** 2 * p)
    independent = np.outer(marginal, marginal)
    q = (p / independent) @ p.T
    cross_entropy = -np.sum(p * np.log2(independent))
    return {
        "variance": variance,
        "standard_deviation": np.sqrt(variance),
        "contrast": np.sum(difference**2 * p),
        "max_probability": p.max(),
        "energy": np.sum(p**2),
        "entropy": compute_entropy(p),
        "correlation": 1 if is_constant else np.sum((i - mean) * (j - mean) * p) / variance,
        "max_correlation": 1
        if is_constant
        else np.sqrt(abs(np.sort(np.linalg.eigvals(q).real)[-2])),
        "cluster_shade": np.sum((i + j - 2 * mean) ** 3 * p),
        "cluster_prominence": np.sum((i + j - 2 * mean) ** 4 * p),
        "inverse_difference_moment": np.sum(p / (1 + difference**2)),
        "homogeneity": np.sum(p / (1 + difference)),
        "dissimilarity": np.sum(difference * p),
        "sum_average": np.sum((i + j) * p),
        "sum_variance": np.sum((i + j - 2 * mean) ** 2 * p),
        "sum_entropy": compute_entropy(np.bincount((i + j).ravel(), p.ravel())),
        "difference_variance": np.sum((difference - np.sum(difference * p)) ** 2 * p),
        "difference_entropy": compute_entropy(np.bincount(difference.ravel(), p.ravel())),
        "autocorrelation": np.sum(i * j * p),
        "information_correlation": 0
        if is_constant
        else (compute_entropy(p) - cross_entropy) / compute_entropy(marginal),
    }


def assert_maps_equal(maps, rows, atol=1e-7):
    """`rows` holds a dictionary of expected values for each voxel."""
    assert maps
    for name, values in maps.items():
        np.testing.assert_allclose(values, [row[name] for row in rows], 1e-7, atol, err_msg=name)
