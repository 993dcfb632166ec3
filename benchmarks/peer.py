"""flash-radiomics on the CPU, given its best case: arrays in memory, cropped, nothing written."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import SimpleITK as sitk
from flash_radiomics import RadiomicsFeatureExtractor

from prostate_cad.features.regional import RUN_LENGTH_NAMES
from prostate_cad.volume import Array, compute_bounding_box

# Ours and its name for each feature that both have. It lacks the mode, the two quartiles and the
# GLCM's standard deviation. Its Dissimilarity and SumVariance are slow Python loops, so it is
# asked for their compiled equals, DifferenceAverage and ClusterTendency.
FIRST_ORDER = {
    "mean": "Mean",
    "variance": "Variance",
    "standard_deviation": "StandardDeviation",
    "median": "Median",
    "interquartile_range": "InterquartileRange",
    "minimum": "Minimum",
    "maximum": "Maximum",
    "range": "Range",
    "skewness": "Skewness",
    "kurtosis": "Kurtosis",
    "entropy": "Entropy",
    "energy": "Uniformity",
}
GLCM = {
    "variance": "SumSquares",
    "contrast": "Contrast",
    "max_probability": "MaximumProbability",
    "energy": "JointEnergy",
    "entropy": "JointEntropy",
    "correlation": "Correlation",
    "cluster_prominence": "ClusterProminence",
    "inverse_difference_moment": "Idm",
    "homogeneity": "Id",
    "dissimilarity": "DifferenceAverage",
    "cluster_shade": "ClusterShade",
    "sum_average": "SumAverage",
    "sum_variance": "ClusterTendency",
    "autocorrelation": "Autocorrelation",
    "sum_entropy": "SumEntropy",
    "difference_variance": "DifferenceVariance",
    "difference_entropy": "DifferenceEntropy",
    "information_correlation": "Imc1",
}
STATISTICS = FIRST_ORDER | {
    "percentile_10": "10Percentile",
    "percentile_90": "90Percentile",
    "mean_absolute_deviation": "MeanAbsoluteDeviation",
    "robust_mean_absolute_deviation": "RobustMeanAbsoluteDeviation",
    "root_mean_square": "RootMeanSquared",
}
STATISTICS["uniformity"] = STATISTICS.pop("energy")
RUN_LENGTH = {
    name: name.replace("grey", "gray").replace("normalised", "normalized").title().replace("_", "")
    for name in RUN_LENGTH_NAMES
} | {"run_length_variance": "RunVariance"}
SHAPE = {
    "volume_ml": "VoxelVolume",
    "mesh_volume_ml": "MeshVolume",
    "surface_area_mm2": "SurfaceArea",
    "surface_to_volume_per_mm": "SurfaceVolumeRatio",
    "sphericity": "Sphericity",
    "maximum_diameter_mm": "Maximum3DDiameter",
    "major_axis_mm": "MajorAxisLength",
    "minor_axis_mm": "MinorAxisLength",
    "least_axis_mm": "LeastAxisLength",
    "elongation": "Elongation",
    "flatness": "Flatness",
}

logging.getLogger("flash_radiomics").setLevel(logging.ERROR)


def compute_texture_maps(
    image: Array,
    mask: Array,
    window: int = 9,
    levels: int = 32,
    first_order: Iterable[str] = FIRST_ORDER.values(),
    glcm: Iterable[str] = GLCM.values(),
) -> dict[str, sitk.Image]:
    """Its first-order and GLCM maps of one image on one thread, over the box round the mask.

    This is the step of its spatial mode that `execute` runs between loading and saving.
    """
    box = compute_bounding_box(mask, (0, window // 2, window // 2))
    return _create_extractor({"firstorder": first_order, "glcm": glcm}).computeVoxelFeatures(
        *_to_sitk_images(image[box], mask[box]),
        "original",
        kernelRadius=window // 2,
        binCount=levels,
        maskedKernel=False,
        force2D=True,
    )


def create_lesion_extractor(shape: bool, **settings: Any) -> RadiomicsFeatureExtractor:
    """One that gives the features of our lesion table."""
    classes = {"firstorder": STATISTICS, "glcm": GLCM, "glrlm": RUN_LENGTH, "shape": SHAPE}
    requested = {
        kind: names.values() for kind, names in classes.items() if shape or kind != "shape"
    }
    return _create_extractor(requested, **settings)


def compute_lesion_features(
    image: Array, mask: Array, spacing_mm: Array, levels: int, shape: bool
) -> dict[str, float]:
    """Those features of arrays in memory, by our names and in our units."""
    extractor, pair = create_lesion_extractor(shape), _to_sitk_images(image, mask)
    for sitk_image in pair:
        sitk_image.SetSpacing(spacing_mm[::-1].tolist())
    features = extractor.computeFeatures(*pair, "original", binCount=levels)
    if shape:
        box = np.ravel([(0, length - 1) for length in mask.shape[::-1]])
        features |= extractor.computeShape(*pair, box)
    return {
        prefix + name: float(features[key]) / (1000 if name.endswith("_ml") else 1)
        for prefix, kind, names in (
            ("", "firstorder", STATISTICS),
            ("glcm_", "glcm", GLCM),
            ("glrlm_", "glrlm", RUN_LENGTH),
            ("shape_", "shape", SHAPE if shape else {}),
        )
        for name, alias in names.items()
        for key in [f"original_{kind}_{alias}"]
    }


def _create_extractor(
    classes: Mapping[str, Iterable[str]], **settings: Any
) -> RadiomicsFeatureExtractor:
    """A new one each time, since it remembers grey levels by the array's address."""
    extractor = RadiomicsFeatureExtractor(backend="cpu", num_threads=1, **settings)
    extractor.disableAllFeatures()
    extractor.enableFeaturesByName(**{kind: [*names] for kind, names in classes.items() if names})
    return extractor


def _to_sitk_images(image: Array, mask: Array) -> tuple[sitk.Image, sitk.Image]:
    return sitk.GetImageFromArray(image), sitk.GetImageFromArray(mask.astype(np.uint8))
