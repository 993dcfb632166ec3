"""Radiomic features of one study's lesions, and the data dictionary of their columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..diagnostics import Flag, FlagCode
from ..features import ibsi
from ..features.shape.morphology import compute_morphology_features
from ..lesions.measure import classify_zone
from ..pipeline.images import preprocess_images
from ..preprocessing.grid import build_working_grid, get_region_mask
from ..study import Study
from ..volume import Array, Grid, Mask, Volume

_TEXTURE_PIXEL_MM = 0.5  # one neighbour distance for every study
# Grey levels start at 0 and have a fixed width, so that they are independent of the lesion mask.
_GREY_LEVEL_COUNT, _ADC_PER_LEVEL, _LEVELS_PER_MEDIAN = 128, 50.0, 16
_MIN_VALID_FRACTION = 0.5  # of a lesion; with less, the features would not be representative
_IMAGE_LABELS = {"t2": "T2", "adc": "ADC", "high_b": "high-b, computed at b = 1400"}


@dataclass(frozen=True, eq=False)
class _MeasuredImage:
    """One image around the gland and its lesions, on the T2's grid."""

    image: Volume
    valid_mask: Mask
    gland_median: float


def compute_lesion_features(study: Study, lesions: Sequence[Volume]) -> list[dict[str, Any]]:
    """Measure the shape of each lesion, and its intensity and texture in each image.

    Parameters
    ----------
    study : Study
        With its gland or PZ mask, and its diffusion loaded.
    lesions : sequence of Volume
        Non-empty masks on crops of the T2's grid.

    Returns
    -------
    list of dict
        One row of `describe_columns` per lesion, without the columns of missing images.

    Raises
    ------
    InputError
        If the diffusion images are unusable.
    """
    gland = get_region_mask(study)
    corners = np.vstack([mask.grid.get_corners_lps() for mask in (gland, *lesions)])
    images, flags = _prepare_images(study, _crop_to_points(study.image.grid, corners))
    texture_grid = build_working_grid(study, _TEXTURE_PIXEL_MM)
    rows = []
    for lesion in lesions:
        slice_mm, *pixel_mm = lesion.grid.spacing_mm.tolist()
        shape = compute_morphology_features(lesion.array, lesion.grid.spacing_mm)
        row = {
            "zone": classify_zone(lesion, study.gland, study.pz) if study.pz else None,
            "flags": " ".join(flags),
            "pixel_mm": max(pixel_mm),
            "slice_mm": slice_mm,
            **{f"shape_{name}": value for name, value in shape.items()},
        }
        grid = _crop_to_points(
            texture_grid, lesion.grid.get_corners_lps(), lesion.grid.spacing_mm[1:].max()
        )
        for name, measured_image in images.items():
            bin_width = (
                _ADC_PER_LEVEL
                if name == "adc"
                else measured_image.gland_median / _LEVELS_PER_MEDIAN
            )
            values = _measure_lesion(
                measured_image, lesion, grid, (0, _GREY_LEVEL_COUNT * bin_width)
            )
            row |= {f"{name}_{feature}": value for feature, value in values.items()}
        rows.append(row)
    return rows


def _crop_to_points(grid: Grid, points_lps: Array, margin_mm: float = 2.0) -> Grid:
    """Crop `grid` to the bounding box of `points_lps`, with an in-plane margin."""
    indices, margin = grid.to_index(points_lps), np.ceil(margin_mm / grid.spacing_mm) * (0, 1, 1)
    first, last = np.rint([indices.min(0) - margin, indices.max(0) + margin]).astype(int)
    return grid.crop(tuple(map(slice, first, last + 1)))


def _prepare_images(study: Study, grid: Grid) -> tuple[dict[str, _MeasuredImage], tuple[Flag, ...]]:
    """Return the study's images on `grid`, and its flags."""
    required_inputs = ["diffusion"] if study.diffusion_inputs else ["adc"] if study.adc else []
    images = preprocess_images(study, grid, required_inputs)
    flags = study.flags + images.flags
    arrays = {"t2": (images.t2, images.t2 > 0)}
    if maps := images.diffusion_maps:
        arrays["adc"] = maps.adc, maps.valid
        if maps.has_weighted_images:
            arrays["high_b"] = maps.weighted, maps.valid
    elif study.high_b:
        flags += (
            Flag(
                FlagCode.DIFFUSION_UNUSABLE,
                "With no ADC, the high-b image cannot be put at a common b-value: it is left out.",
            ),
        )
    gland = get_region_mask(study).resample_array(grid)
    return {
        name: _MeasuredImage(
            Volume(array, grid), valid_mask, float(np.median(array[gland & valid_mask]))
        )
        for name, (array, valid_mask) in arrays.items()
        if (gland & valid_mask).any()
    }, flags


def _measure_lesion(
    measured_image: _MeasuredImage,
    lesion: Volume,
    texture_grid: Grid,
    value_range: tuple[float, float],
) -> dict[str, float]:
    """Compute one lesion's features in one image, from its valid voxels."""
    valid_lesion = lesion.array & Volume(
        measured_image.valid_mask, measured_image.image.grid
    ).resample_array(lesion.grid)
    valid_fraction = float(valid_lesion.sum() / lesion.array.sum())
    values = {"measured_share": valid_fraction, "gland_median": measured_image.gland_median}
    if valid_fraction >= _MIN_VALID_FRACTION:
        values |= ibsi.compute_first_order_features(
            measured_image.image.resample_array(lesion.grid),
            valid_lesion,
            _GREY_LEVEL_COUNT,
            value_range,
        )
        values["relative_mean"] = values["mean"] / measured_image.gland_median
        image = measured_image.image.resample_array(texture_grid)
        mask = Volume(valid_lesion, lesion.grid).resample_array(texture_grid)
        values |= ibsi.compute_texture_features(image, mask, _GREY_LEVEL_COUNT, value_range)
    return values


def describe_columns() -> Iterator[dict[str, str]]:
    """Describe the columns of `compute_lesion_features`.

    Returns
    -------
    iterator of dict
        Each has `column` and `note`, and may have `image`, `family`, `ibsi_name` and `ibsi_code`.
    """
    for column, note in {
        "zone": "PZ or TZ, whichever contains more of the lesion",
        "flags": "Why the study's images or segmentations are in doubt",
        "pixel_mm": "The T2's pixel size",
        "slice_mm": "The T2's slice spacing, on which texture depends",
    }.items():
        yield {"column": column, "note": note}
    yield from _describe_family(
        "shape", "", "morphology", ibsi.SHAPE_FEATURES, "On the T2's voxels"
    )
    for name, image in _IMAGE_LABELS.items():
        unit = "1e-6 mm2/s" if name == "adc" else "the scanner's units, which vary between scans"
        bin_width = (
            f"{_ADC_PER_LEVEL:g}" if name == "adc" else f"gland_median / {_LEVELS_PER_MEDIAN}"
        )
        levels = f"{_GREY_LEVEL_COUNT} grey levels from 0, each {bin_width} wide"
        for feature, note in {
            "measured_share": "The fraction of the lesion with valid data; the rest is excluded",
            "gland_median": f"The whole gland's median, in {unit}",
            "relative_mean": "The lesion's mean over gland_median",
        }.items():
            yield {"column": f"{name}_{feature}", "image": image, "note": note}
        note = f"On the T2's voxels, in {unit}; entropy and uniformity of {levels}"
        yield from _describe_family(name, image, "first order", ibsi.FIRST_ORDER_FEATURES, note)
        note = f"3D, averaged over 13 directions (ITBB), {_TEXTURE_PIXEL_MM} mm pixels, {levels}"
        yield from _describe_family(name, image, "co-occurrence", ibsi.GLCM_FEATURES, note)
        yield from _describe_family(name, image, "run length", ibsi.RUN_LENGTH_FEATURES, note)


def _describe_family(
    prefix: str, image: str, family: str, features: dict[str, tuple[str, str]], note: str
) -> Iterator[dict[str, str]]:
    for feature, (name, code) in features.items():
        entry = {"column": f"{prefix}_{feature}", "image": image, "family": family, "note": note}
        yield entry | {"ibsi_name": name, "ibsi_code": code}
