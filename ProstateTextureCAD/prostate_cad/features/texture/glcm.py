"""Grey-level co-occurrence features in a sliding window (Gholizadeh 2020; Khalvati 2015)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from . import glcm_formulas as formulas
from . import glcm_small
from .arguments import (
    Array,
    MaskedImage,
    ValueRange,
    validate_feature_names,
    validate_levels,
    validate_window,
)
from .glcm_counts import compute_count_sums
from .glcm_marginals import compute_marginal_sums
from .glcm_spectrum import compute_max_correlation
from .windows import FeatureTables, allocate_aligned, compute_window_maps

NAMES = (
    "variance",
    "standard_deviation",
    "contrast",
    "max_probability",
    "energy",
    "entropy",
    "correlation",
    "max_correlation",
    "cluster_prominence",
    "inverse_difference_moment",
    "homogeneity",
    "dissimilarity",
    "cluster_shade",
    "sum_average",
    "sum_variance",
    "autocorrelation",
    "sum_entropy",
    "difference_variance",
    "difference_entropy",
)
# The (row, column) step to the neighbour; angles turn anticlockwise on the displayed slice.
_NEIGHBOUR_OFFSETS = {0: (0, 1), 45: (-1, 1), 90: (-1, 0), 135: (-1, -1)}
_HARALICK_NAMES = tuple(name for name in formulas.ROW_NAMES if name != "standard_deviation")
DIRECTIONAL_NAMES = tuple(
    f"{name}_{angle}" for angle in _NEIGHBOUR_OFFSETS for name in _HARALICK_NAMES
)

_MERGED_NAMES = (*formulas.ROW_NAMES, "max_correlation")


def glcm_maps(
    image: ArrayLike,
    mask: ArrayLike,
    window: int = 9,
    levels: int = 32,
    features: Iterable[str] | None = None,
    value_range: ValueRange | None = None,
) -> dict[str, Array]:
    """Compute co-occurrence features (Haralick 1973) in a window at each mask voxel.

    One symmetric matrix counts the window's neighbouring pairs in all four in-plane directions.
    Grey levels count from 1, and entropies are in bits. `max_correlation` is the root of the second
    eigenvalue of Haralick's Q. In a flat window it and `correlation` are 1, and
    `information_correlation` is 0.

    Parameters
    ----------
    image, mask, window, levels, value_range
        As for `first_order_maps`.
    features : list of str, optional
        Compute only these, of the 19 in NAMES and `information_correlation`.

    Returns
    -------
    dict of arrays
        For each feature, a value for each mask voxel, in the order of `image[mask]`.

    Examples
    --------
    >>> stripes = np.array([[[0, 1, 0]] * 3])  # 14 of its 20 pairs differ by one level
    >>> glcm_maps(stripes, stripes == 1, window=3, levels=2)["contrast"].round(2)
    array([0.7, 0.7, 0.7])
    """
    names = validate_feature_names(features, NAMES, _MERGED_NAMES)
    return _compute_maps(
        MaskedImage.from_arrays(image, mask, value_range),
        window,
        levels,
        names,
        {"": tuple(_NEIGHBOUR_OFFSETS)},
    )


def directional_glcm_maps(
    image: ArrayLike,
    mask: ArrayLike,
    window: int = 3,
    levels: int = 32,
    features: Iterable[str] | None = None,
    value_range: ValueRange | None = None,
) -> dict[str, Array]:
    """Compute the features of `glcm_maps` with a separate matrix for each of four directions.

    Parameters
    ----------
    image, mask, window, levels, value_range
        As for `first_order_maps`.
    features : list of str, optional
        Compute only these, of the 72 in DIRECTIONAL_NAMES. Each ends in its angle: 0 (along a
        row), 45, 90 or 135, anticlockwise with row 0 at the top.

    Returns
    -------
    dict of arrays
        For each feature, a value for each mask voxel, in the order of `image[mask]`.

    Examples
    --------
    >>> stripes = np.array([[[0, 1, 0]] * 3])
    >>> maps = directional_glcm_maps(stripes, stripes == 1, levels=2)
    >>> maps["contrast_0"], maps["contrast_90"]
    (array([1., 1., 1.]), array([0., 0., 0.]))
    """
    names = validate_feature_names(features, DIRECTIONAL_NAMES)
    matrices = {f"_{angle}": (angle,) for angle in _NEIGHBOUR_OFFSETS}
    return _compute_maps(
        MaskedImage.from_arrays(image, mask, value_range), window, levels, names, matrices
    )


def _compute_maps(
    region: MaskedImage,
    window: int,
    levels: int,
    names: tuple[str, ...],
    angles_by_suffix: Mapping[str, tuple[int, ...]],
) -> dict[str, Array]:
    """Compute one matrix per entry of `angles_by_suffix`, whose key ends its feature names."""
    window, levels = validate_window(window), validate_levels(levels)
    rows = {suffix: tuple(name + suffix for name in _MERGED_NAMES) for suffix in angles_by_suffix}
    requested = {
        suffix: {name for name in _MERGED_NAMES if name + suffix in names}
        for suffix in angles_by_suffix
    }
    needs_information = any(
        formulas.INFORMATION_NAME in suffix_names for suffix_names in requested.values()
    )

    def compute_tables(band: Array) -> FeatureTables:
        grey_levels = region.quantise(band, levels)
        table = allocate_aligned((len(_MERGED_NAMES), -(-band.shape[1] // 8) * 8))
        count_rows, window_count = table[formulas.FIRST_COUNT_ROW :], band.shape[1] - window + 1
        marginals = (
            compute_marginal_sums(grey_levels, levels, len(angles_by_suffix) == 1)
            if needs_information
            else None
        )
        for index, (suffix, angles) in enumerate(angles_by_suffix.items()):
            pairs, pair_count = _list_column_pairs(window, angles)
            if requested[suffix].intersection(formulas.MOMENT_NAMES):
                formulas.compute_window_sums(grey_levels, pairs, table)
                formulas.apply_moment_formulas(table, window_count, pair_count)
            if needs_information or requested[suffix].intersection(formulas.COUNT_NAMES):
                if len(angles) == 1 and glcm_small.is_supported(window, levels):
                    glcm_small.compute_count_sums(grey_levels, pairs, count_rows)
                else:
                    compute_count_sums(
                        grey_levels,
                        pairs,
                        levels,
                        "max_probability" in requested[suffix],
                        count_rows,
                    )
                if marginals is not None:
                    count_rows[5, :window_count] = marginals[index]
                formulas.apply_count_formulas(
                    count_rows, window_count, pair_count, needs_information
                )
            if "max_correlation" in requested[suffix]:
                compute_max_correlation(grey_levels, pairs, levels, table[-1])
            yield rows[suffix], table

    return compute_window_maps(region, window, names, compute_tables)


@cache
def _list_column_pairs(window: int, angles: tuple[int, ...]) -> tuple[Array, float]:
    """Return the pixel pairs that start in a band's first column, and a window's pair count.

    Each row is (row, column, row, column, number of horizontal shifts that fit in a window). Pairs
    within the column precede those that extend into the next.
    """
    pairs = [
        (row, max(-column_step, 0), row + row_step, max(column_step, 0), window - abs(column_step))
        for row_step, column_step in map(_NEIGHBOUR_OFFSETS.__getitem__, angles)
        for row in range(-row_step, window)
    ]
    pairs.sort(key=lambda pair: -pair[4])
    return np.array(pairs, np.int64), float(sum(pair[4] for pair in pairs))
