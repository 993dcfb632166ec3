import csv
from collections import Counter
from itertools import product

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from prostate_cad.common.errors import InputError
from prostate_cad.features import glcm_maps, regional
from prostate_cad.features.ibsi import (
    SHAPE_FEATURES,
    compute_first_order_features,
    compute_texture_features,
)
from prostate_cad.features.shape.morphology import compute_morphology_features
from prostate_cad.features.texture import glcm_formulas
from support.texture import (
    compute_entropy,
    compute_haralick_features,
    count_cooccurrences,
    generate_images_and_masks,
    quantise_image,
)

DIRECTIONS = list(product((-1, 0, 1), repeat=3))[:13]
UNIT_BINS = {"levels": 6, "value_range": (0.5, 6.5)}

STATISTICS_TAGS = {
    "mean": "stat_mean",
    "variance": "stat_var",
    "skewness": "stat_skew",
    "kurtosis": "stat_kurt",
    "median": "stat_median",
    "minimum": "stat_min",
    "percentile_10": "stat_p10",
    "percentile_90": "stat_p90",
    "percentile_100": "stat_max",
    "interquartile_range": "stat_iqr",
    "range": "stat_range",
    "mean_absolute_deviation": "stat_mad",
    "robust_mean_absolute_deviation": "stat_rmad",
    "coefficient_of_variation": "stat_cov",
    "root_mean_square": "stat_rms",
    "entropy": "ih_entropy",
    "uniformity": "ih_uniformity",
}
GLCM_TAGS = {
    "max_probability": "joint_max",
    "variance": "joint_var",
    "entropy": "joint_entr",
    "difference_variance": "diff_var",
    "difference_entropy": "diff_entr",
    "sum_average": "sum_avg",
    "sum_variance": "sum_var",
    "sum_entropy": "sum_entr",
    "energy": "energy",
    "contrast": "contrast",
    "dissimilarity": "dissimilarity",
    "homogeneity": "inv_diff",
    "inverse_difference_moment": "inv_diff_mom",
    "correlation": "corr",
    "autocorrelation": "auto_corr",
    "cluster_shade": "clust_shade",
    "cluster_prominence": "clust_prom",
    "information_correlation": "info_corr1",
}
RUN_TAGS = (
    *("sre", "lre", "lgre", "hgre", "srlge", "srhge", "lrlge", "lrhge"),
    *("glnu", "glnu_norm", "rlnu", "rlnu_norm", "r_perc", "gl_var", "rl_var", "rl_entr"),
)


@pytest.fixture(scope="module")
def ibsi(data):
    """The digital phantom, its mask, and the consensus values by tag."""
    image, mask = (
        sitk.GetArrayFromImage(sitk.ReadImage(data / "ibsi" / f"{name}.nii.gz"))
        for name in ("phantom", "mask")
    )
    with (data / "ibsi" / "reference.csv").open(encoding="utf-8") as file:
        return image, mask, {row["tag"]: float(row["value"]) for row in csv.DictReader(file)}


def round_to_significant_figures(value):
    return float(f"{value:.3g}")


def test_ibsi_statistics(ibsi):
    image, mask, reference = ibsi
    values = regional.statistics_features(image, mask, **UNIT_BINS)
    for name, tag in STATISTICS_TAGS.items():
        assert round_to_significant_figures(values[name]) == reference[tag], name


def test_ibsi_cooccurrence(ibsi):
    image, mask, reference = ibsi
    values = regional.glcm_features(image, mask, features=GLCM_TAGS, **UNIT_BINS)
    for name, tag in GLCM_TAGS.items():
        assert round_to_significant_figures(values[name]) == reference[f"cm_{tag}_3D_comb"], name


def test_ibsi_run_length(ibsi):
    image, mask, reference = ibsi
    values = regional.run_length_features(image, mask, **UNIT_BINS)
    for name, tag in zip(values, RUN_TAGS, strict=True):
        assert round_to_significant_figures(values[name]) == reference[f"rlm_{tag}_3D_comb"], name


def test_lesion_table_features_match_ibsi_phantom(ibsi):
    image, mask, reference = ibsi
    bins = UNIT_BINS.values()
    values = compute_first_order_features(image, mask, *bins) | compute_texture_features(
        image, mask, *bins
    )
    tags = STATISTICS_TAGS | {"maximum": "stat_max"}
    tags |= {f"glcm_{name}": f"cm_{tag}_3D_avg" for name, tag in GLCM_TAGS.items()}
    runs = zip(regional.RUN_LENGTH_NAMES, RUN_TAGS, strict=True)
    tags |= {f"glrlm_{name}": f"rlm_{tag}_3D_avg" for name, tag in runs}
    del values["standard_deviation"]  # the IBSI has the variance alone
    assert len(values) == 51
    for name, value in values.items():
        assert round_to_significant_figures(value) == reference[tags[name]], name


def test_ibsi_morphology(ibsi):
    consensus = (0.592, 0.556, 388, 0.698, 0.843, 13.1, 11.4, 9.31, 8.54, 0.816, 0.749)
    values = compute_morphology_features(ibsi[1] > 0, (2, 2, 2))
    assert {name: round_to_significant_figures(value) for name, value in values.items()} == dict(
        zip(SHAPE_FEATURES, consensus, strict=True)
    )


def test_window_and_region_features_agree():
    image = np.random.default_rng(0).normal(size=(1, 9, 9))
    full_mask = np.ones(image.shape, bool)
    maps = glcm_maps(image, full_mask, features=glcm_formulas.ROW_NAMES)
    region_features = regional.glcm_features(image, full_mask, 32, features=glcm_formulas.ROW_NAMES)
    assert {name: values[40] for name, values in maps.items()} == pytest.approx(region_features)


@given(generate_images_and_masks(8), st.sampled_from([3, 256]))
def test_matrices_match_definitions(inputs, levels):
    image, mask = inputs
    grey = np.where(mask, quantise_image(image, levels), -1)
    matrix = count_cooccurrences(grey, levels, DIRECTIONS)
    if matrix.any():
        expected = compute_haralick_features(matrix) | {
            "root_energy": np.linalg.norm(matrix) / matrix.sum()
        }
        values = regional.glcm_features(image, mask, levels)
        assert values == pytest.approx({name: expected[name] for name in regional.GLCM_NAMES})
    else:
        with pytest.raises(InputError, match="neighbouring"):
            regional.glcm_features(image, mask, levels)

    padded, runs = np.pad(grey, 1, constant_values=-1), Counter()
    for start, step in product(np.argwhere(padded >= 0), np.array(DIRECTIONS)):
        level, length = padded[tuple(start)], 1
        if padded[tuple(start - step)] != level:
            while padded[tuple(start + length * step)] == level:
                length += 1
            runs[level + 1, length] += 1
    values, total = regional.run_length_features(image, mask, levels), runs.total()
    assert values["run_percentage"] == pytest.approx(total / (13 * mask.sum()))
    assert values["run_entropy"] == pytest.approx(
        compute_entropy(np.array([*runs.values()]) / total)
    )
    assert values["long_run_high_grey_level_emphasis"] == pytest.approx(
        sum(n * (level * length) ** 2 for (level, length), n in runs.items()) / total
    )


def test_run_lengths_follow_directions():
    stripes, mask = np.indices((2, 3, 4))[1], np.ones((2, 3, 4), bool)
    for direction, length in (((1, 0, 0), 2), ((0, 1, 0), 1), ((0, 0, 1), 4)):
        values = regional.run_length_features(stripes, mask, directions=[direction])
        assert values["long_run_emphasis"] == pytest.approx(length**2)
    for directions in ([], [(0, 0, 0)], [(0, 0, 2)]):
        with pytest.raises(InputError, match="directions"):
            regional.run_length_features(stripes, mask, directions=directions)


@given(generate_images_and_masks())
def test_statistics_match_numpy_and_scipy(inputs):
    image, mask = inputs
    values, inside = regional.statistics_features(image, mask, value_range=(-2, 2)), image[mask]
    assert len(values) == 36
    assert np.isfinite(list(values.values())).all()
    assert values["standard_deviation"] == pytest.approx(inside.std(), abs=1e-9)
    assert values["skewness"] == pytest.approx(np.ptp(inside) and stats.skew(inside), abs=1e-7)
    for percent in range(10, 101, 10):
        assert values[f"percentile_{percent}"] == pytest.approx(np.percentile(inside, percent))
        threshold = -2 + 4 * (percent - 5) / 100
        assert values[f"cdf_{percent - 5}"] == pytest.approx(np.mean(inside <= threshold))


@pytest.mark.parametrize(
    "function", [regional.statistics_features, regional.glcm_features, regional.run_length_features]
)
def test_empty_mask_raises(function):
    with pytest.raises(InputError, match="empty"):
        function(np.ones((2, 3, 3)), np.zeros((2, 3, 3), bool))
