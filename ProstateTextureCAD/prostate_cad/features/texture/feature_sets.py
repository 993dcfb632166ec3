"""The per-image feature sets of Gholizadeh 2020 and Khalvati 2015, and their display labels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from ...volume import Array, Mask
from . import edges, filters, first_order, glcm, gradients
from .arguments import ValueRange

# First-order and co-occurrence features share some names, so families have a prefix.
_RADIOMIC_FAMILIES = {
    "": first_order.NAMES,
    "glcm_": glcm.NAMES,
    "edge_": edges.NAMES,
    "gradient_": gradients.NAMES,
}
RADIOMIC_NAMES = (
    "intensity",
    *(prefix + name for prefix, names in _RADIOMIC_FAMILIES.items() for name in names),
)
_MOMENT_NAMES = ("mean", "standard_deviation", "skewness", "kurtosis")
TFM_NAMES = (*_MOMENT_NAMES, *glcm.DIRECTIONAL_NAMES, *filters.GABOR_NAMES, *filters.KIRSCH_NAMES)

_FEATURE_LABELS = {
    "intensity": "{image}",
    "percentile_25": "local lower quartile of {image}",
    "percentile_75": "local upper quartile of {image}",
    "glcm_sum_average": "local level of {image} (sum average)",
    "glcm_autocorrelation": "local level of {image} (autocorrelation)",
}
_FAMILY_LABELS = {"glcm": "texture of", "edge": "edges in", "gradient": "gradient of"}


def compute_radiomic_maps(
    image: Array,
    mask: Mask,
    names: Collection[str],
    window: int,
    levels: int,
    value_range: ValueRange,
) -> dict[str, Array]:
    """Compute some of Gholizadeh's 57 features of one image.

    Parameters
    ----------
    image, mask, window, levels, value_range
        As for `first_order_maps`.
    names : collection of str
        A subset of RADIOMIC_NAMES.

    Returns
    -------
    dict of arrays
        In the order of RADIOMIC_NAMES, with one value per mask voxel.
    """
    options: dict[str, Any] = {"window": window, "levels": levels, "value_range": value_range}
    functions = (
        partial(first_order.first_order_maps, **options),
        partial(glcm.glcm_maps, **options),
        partial(edges.edge_maps, value_range=value_range),
        partial(gradients.gradient_maps),
    )
    maps = {"intensity": image[mask]} if "intensity" in names else {}
    for (prefix, family), function in zip(_RADIOMIC_FAMILIES.items(), functions, strict=True):
        maps |= _compute_family(function, image, mask, family, names, prefix)
    return maps


def compute_tfm_maps(
    image: Array,
    mask: Mask,
    names: Collection[str],
    window: int,
    levels: int,
    value_range: ValueRange,
) -> dict[str, Array]:
    """Compute some of Khalvati's 96 features of one image.

    Parameters
    ----------
    image, mask, window, levels, value_range
        As for `first_order_maps`.
    names : collection of str
        A subset of TFM_NAMES.

    Returns
    -------
    dict of arrays
        In the order of TFM_NAMES, with one value per mask voxel.
    """
    options: dict[str, Any] = {"window": window, "levels": levels, "value_range": value_range}
    maps: dict[str, Array] = {}
    for family, function in (
        (_MOMENT_NAMES, partial(first_order.first_order_maps, **options)),
        (glcm.DIRECTIONAL_NAMES, partial(glcm.directional_glcm_maps, **options)),
        (filters.GABOR_NAMES, filters.gabor_maps),
        (filters.KIRSCH_NAMES, filters.kirsch_maps),
    ):
        maps |= _compute_family(function, image, mask, family, names)
    return maps


def format_texture_label(name: str, image_label: str) -> str:
    """Describe a feature for a report.

    Parameters
    ----------
    name : str
        One of RADIOMIC_NAMES or TFM_NAMES.
    image_label : str
        The quantity in the image, such as "T2 signal".

    Returns
    -------
    str
    """
    stem, _, direction = name.rpartition("_")
    if name in filters.KIRSCH_NAMES:
        return f"gradient of {image_label} towards the image's {direction} (Kirsch)"
    if name in filters.GABOR_NAMES:
        wavelength = stem.removeprefix("gabor_").removesuffix("px")
        return f"variation of {image_label} over {wavelength} pixels at {direction}° (Gabor)"
    if name in glcm.DIRECTIONAL_NAMES:
        return f"{format_texture_label(f'glcm_{stem}', image_label)} at {direction}°"
    if name in _FEATURE_LABELS:
        return _FEATURE_LABELS[name].format(image=image_label)
    family, _, statistic = name.replace("_", " ").partition(" ")
    if family in _FAMILY_LABELS:
        return f"{_FAMILY_LABELS[family]} {image_label} ({statistic})"
    return f"local {name.replace('_', ' ')} of {image_label}"


def _compute_family(
    function: Callable[..., dict[str, Array]],
    image: Array,
    mask: Mask,
    family: Iterable[str],
    names: Collection[str],
    prefix: str = "",
) -> dict[str, Array]:
    """Call `function` for the members of `family` that are in `names`, if there are any."""
    requested = [name for name in family if prefix + name in names]
    maps = function(image, mask, features=requested) if requested else {}
    return {prefix + name: maps[name] for name in requested}
