"""The features of a lesion table, with their names and identifiers in the IBSI's manual."""

from __future__ import annotations

from ..common.errors import InputError
from ..volume import Array, Mask, compute_bounding_box
from . import regional

SHAPE_FEATURES = {
    "volume_ml": ("Volume (voxel counting)", "YEKZ"),
    "mesh_volume_ml": ("Volume (mesh)", "RNU0"),
    "surface_area_mm2": ("Surface area (mesh)", "C0JK"),
    "surface_to_volume_per_mm": ("Surface to volume ratio", "2PR5"),
    "sphericity": ("Sphericity", "QCFX"),
    "maximum_diameter_mm": ("Maximum 3D diameter", "L0JK"),
    "major_axis_mm": ("Major axis length", "TDIC"),
    "minor_axis_mm": ("Minor axis length", "P9VJ"),
    "least_axis_mm": ("Least axis length", "7J51"),
    "elongation": ("Elongation", "Q3CK"),
    "flatness": ("Flatness", "N17B"),
}
FIRST_ORDER_FEATURES = {
    "mean": ("Mean intensity", "Q4LE"),
    "median": ("Median intensity", "Y12H"),
    "minimum": ("Minimum intensity", "1GSF"),
    "percentile_10": ("10th intensity percentile", "QG58"),
    "percentile_90": ("90th intensity percentile", "8DWT"),
    "maximum": ("Maximum intensity", "84IY"),
    "range": ("Intensity range", "2OJQ"),
    "interquartile_range": ("Intensity interquartile range", "SALO"),
    "mean_absolute_deviation": ("Intensity-based mean absolute deviation", "4FUA"),
    "robust_mean_absolute_deviation": ("Intensity-based robust mean absolute deviation", "1128"),
    "root_mean_square": ("Root mean square intensity", "5ZWQ"),
    "variance": ("Intensity variance", "ECT3"),
    "standard_deviation": ("", ""),
    "coefficient_of_variation": ("Intensity-based coefficient of variation", "7TET"),
    "skewness": ("Intensity skewness", "KE2A"),
    "kurtosis": ("(Excess) intensity kurtosis", "IPH6"),
    "entropy": ("Discretised intensity entropy", "TLU2"),
    "uniformity": ("Discretised intensity uniformity", "BJ5W"),
}
GLCM_FEATURES = {
    "glcm_max_probability": ("Joint maximum", "GYBY"),
    "glcm_variance": ("Joint variance", "UR99"),
    "glcm_entropy": ("Joint entropy", "TU9B"),
    "glcm_difference_variance": ("Difference variance", "D3YU"),
    "glcm_difference_entropy": ("Difference entropy", "NTRS"),
    "glcm_sum_average": ("Sum average", "ZGXS"),
    "glcm_sum_variance": ("Sum variance", "OEEB"),
    "glcm_sum_entropy": ("Sum entropy", "P6QZ"),
    "glcm_energy": ("Angular second moment", "8ZQL"),
    "glcm_contrast": ("Contrast", "ACUI"),
    "glcm_dissimilarity": ("Dissimilarity", "8S9J"),
    "glcm_homogeneity": ("Inverse difference", "IB1Z"),
    "glcm_inverse_difference_moment": ("Inverse difference moment", "WF0Z"),
    "glcm_correlation": ("Correlation", "NI2N"),
    "glcm_autocorrelation": ("Autocorrelation", "QWB0"),
    "glcm_cluster_shade": ("Cluster shade", "7NFM"),
    "glcm_cluster_prominence": ("Cluster prominence", "AE86"),
    "glcm_information_correlation": ("Information correlation 1", "R8DG"),
}
RUN_LENGTH_FEATURES = {
    "glrlm_short_run_emphasis": ("Short runs emphasis", "22OV"),
    "glrlm_long_run_emphasis": ("Long runs emphasis", "W4KF"),
    "glrlm_low_grey_level_run_emphasis": ("Low grey level run emphasis", "V3SW"),
    "glrlm_high_grey_level_run_emphasis": ("High grey level run emphasis", "G3QZ"),
    "glrlm_short_run_low_grey_level_emphasis": ("Short run low grey level emphasis", "HTZT"),
    "glrlm_short_run_high_grey_level_emphasis": ("Short run high grey level emphasis", "GD3A"),
    "glrlm_long_run_low_grey_level_emphasis": ("Long run low grey level emphasis", "IVPO"),
    "glrlm_long_run_high_grey_level_emphasis": ("Long run high grey level emphasis", "3KUM"),
    "glrlm_grey_level_non_uniformity": ("Grey level non-uniformity", "R5YN"),
    "glrlm_grey_level_non_uniformity_normalised": ("Normalised grey level non-uniformity", "OVBL"),
    "glrlm_run_length_non_uniformity": ("Run length non-uniformity", "W92Y"),
    "glrlm_run_length_non_uniformity_normalised": ("Normalised run length non-uniformity", "IC23"),
    "glrlm_run_percentage": ("Run percentage", "9ZK5"),
    "glrlm_grey_level_variance": ("Grey level variance", "8CE5"),
    "glrlm_run_length_variance": ("Run length variance", "SXLW"),
    "glrlm_run_entropy": ("Run entropy", "HJ9O"),
}
_GLCM_NAMES = [name.removeprefix("glcm_") for name in GLCM_FEATURES]


def compute_first_order_features(
    image: Array, mask: Mask, levels: int, value_range: tuple[float, float]
) -> dict[str, float]:
    """Compute FIRST_ORDER_FEATURES of a region.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
        `mask` must not be empty.
    levels : int
        Number of grey levels.
    value_range : (min, max)
        Intensity range that the grey levels span.

    Returns
    -------
    dict of float
    """
    values = regional.statistics_features(image, mask, levels, value_range)
    values["maximum"] = values["percentile_100"]
    return {name: values[name] for name in FIRST_ORDER_FEATURES}


def compute_texture_features(
    image: Array, mask: Mask, levels: int, value_range: tuple[float, float]
) -> dict[str, float]:
    """Compute GLCM_FEATURES and RUN_LENGTH_FEATURES of a region, averaged over 13 directions.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
        `mask` must not be empty.
    levels : int
        Number of grey levels.
    value_range : (min, max)
        Intensity range that the grey levels span.

    Returns
    -------
    dict of float
        Empty if no two voxels of `mask` are neighbours.
    """
    try:
        glcm_values = regional.glcm_features(
            image, mask, levels, value_range, _GLCM_NAMES, merged=False
        )
    except InputError:
        return {}
    # Along an axis of extent 1 every run has length 1, so those directions are excluded.
    singleton_axes = [
        axis
        for axis, extent in enumerate(compute_bounding_box(mask))
        if extent.stop - extent.start == 1
    ]
    directions = [
        step for step in regional.DIRECTIONS if not any(step[axis] for axis in singleton_axes)
    ]
    run_values = regional.run_length_features(
        image, mask, levels, value_range, directions, merged=False
    )
    return dict(
        zip(
            (*GLCM_FEATURES, *RUN_LENGTH_FEATURES),
            (*glcm_values.values(), *run_values.values()),
            strict=True,
        )
    )
