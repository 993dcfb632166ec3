"""Remove stray voxels from the masks that a user provided, and check their anatomy."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..diagnostics import Flag, FlagCode
from ..study import INPUTS, Study
from ..volume import Array, Box, Mask, Volume, compute_bounding_box

MAX_COMPONENTS = 100  # of one input, after its stray voxels are removed

_MAX_STRAY_FRACTION = 0.05  # of the largest component of its mask
_MAX_LESION_STRAY_ML = 0.02  # a larger component may be a second focus
_MAX_GLAND_ML = 600
_MAX_PZ_SOLIDITY = 0.88  # real peripheral zones reach 0.75, and transition zones start at 0.96


def validate_segmentations(study: Study, input_names: Collection[str]) -> Study:
    """Remove the stray voxels of newly read masks, and check the gland and the PZ.

    Parameters
    ----------
    study : Study
    input_names : collection of str
        The inputs that have not been validated yet.

    Returns
    -------
    Study
        With a note for each mask that had stray voxels, and a flag for a solid PZ without a gland.

    Raises
    ------
    InputError
        If a mask is inverted or has over `MAX_COMPONENTS` components, or the zones are swapped.
    """
    if study.t2 is None:
        _validate_component_counts(study, input_names)
        return study
    for input_name in ("gland", "pz"):
        if input_name in input_names and (mask := getattr(study, input_name)):
            _validate_not_inverted(mask, study.get_display_name(input_name))
    study = _remove_stray_voxels(study, input_names)
    _validate_component_counts(study, input_names)
    gland, pz, pz_name = study.gland, study.pz, study.get_display_name("pz")
    if gland and pz and 2 * np.count_nonzero(pz.array & gland.array) < np.count_nonzero(pz.array):
        raise InputError(
            f"{pz_name} lies mostly outside the gland in {study.get_display_name('gland')}: "
            "are the two swapped, or from different studies?"
        )
    if gland and pz and _compute_anterior_offset_mm(pz, gland) > 0:
        raise InputError(
            f"{pz_name} lies in front of the rest of the gland, where the transition zone is: "
            "select the other label as the peripheral zone."
        )
    flags = tuple(flag for flag in study.flags if flag.code != FlagCode.PZ_SHAPE)
    if pz and not gland and _compute_row_solidity(pz) > _MAX_PZ_SOLIDITY:
        message = (
            "The peripheral zone that was given is a solid shape, not a horseshoe: it may be the "
            "transition zone or the whole gland."
        )
        flags += (Flag(FlagCode.PZ_SHAPE, message),)
    return replace(study, flags=flags)


def _validate_not_inverted(mask: Volume, name: str) -> None:
    contains_corners = mask.array[:, [0, 0, -1, -1], [0, -1, 0, -1]].all()
    if mask.volume_ml > _MAX_GLAND_ML or (contains_corners and not mask.array.all()):
        raise InputError(
            f"{name} covers {mask.volume_ml:.0f} ml, far more than a prostate: is it inverted?"
        )


def _validate_component_counts(study: Study, input_names: Collection[str]) -> None:
    masks: dict[str, list[Volume | None]] = {
        "gland": [study.gland],
        "pz": [study.pz],
        "lesion": [p.mask for p in study.lesion_parts],
    }
    for input_name in masks.keys() & set(input_names):
        count = sum(_label_components(mask)[2] for mask in masks[input_name] if mask)
        if count > MAX_COMPONENTS:
            raise InputError(
                f"{study.get_display_name(input_name)} has {count:,} separate regions, over the "
                f"limit of {MAX_COMPONENTS}: is it noise, or a thresholded image?"
            )


def _label_components(mask: Volume) -> tuple[Box, Array, int]:
    """Return the bounding box of `mask`, the 26-connected components in it, and their count."""
    box = compute_bounding_box(mask.array)
    components, count = ndimage.label(mask.array[box], np.ones((3, 3, 3)))
    return box, components, count


def _remove_stray_voxels(study: Study, input_names: Collection[str]) -> Study:
    cleaned = study
    if "gland" in input_names and study.gland:
        cleaned = replace(cleaned, gland=_remove_strays(study.gland))
    if "pz" in input_names and study.pz:
        # The PZ can have small separate parts at the apex and base, which lie within the gland.
        max_stray_ml = np.inf if cleaned.gland else _MAX_LESION_STRAY_ML
        cleaned = replace(cleaned, pz=_remove_strays(study.pz, max_stray_ml, cleaned.gland))
    if "lesion" in input_names:
        masks = [_remove_strays(part.mask, _MAX_LESION_STRAY_ML) for part in study.lesion_parts]
        pairs = list(zip(study.lesion_parts, masks, strict=True))
        if any(mask is not part.mask for part, mask in pairs):
            union = Volume(reduce(np.logical_or, (mask.array for mask in masks)), masks[0].grid)
            parts = tuple(replace(part, mask=mask) for part, mask in pairs)
            cleaned = replace(cleaned, lesion=union, lesion_parts=parts)
    for input_name in ("gland", "pz", "lesion"):
        before, after = getattr(study, input_name), getattr(cleaned, input_name)
        if after is not before:
            cleaned = cleaned.add_notes(
                f"{1000 * (before.volume_ml - after.volume_ml):.0f} mm³ of stray voxels were "
                f"removed from the {INPUTS[input_name].label} segmentation."
            )
    return cleaned


def _remove_strays(
    mask: Volume, max_stray_ml: float = np.inf, anchor: Volume | None = None
) -> Volume:
    """Remove the small components that do not overlap `anchor`. Without any, return `mask`."""
    box, components, count = _label_components(mask)
    if count == 1:
        return mask
    sizes = np.bincount(components.ravel())[1:]
    is_small = (sizes == 1) | (sizes * mask.grid.voxel_ml <= max_stray_ml)
    is_kept: Mask = np.append(False, ~is_small | (sizes > _MAX_STRAY_FRACTION * sizes.max()))
    if anchor and count <= MAX_COMPONENTS:
        is_kept[components[anchor.array[box] & (components > 0)]] = True
    if is_kept[1:].all():
        return mask
    array = np.zeros_like(mask.array)
    array[box] = is_kept[components]
    return Volume(array, mask.grid)


def _compute_anterior_offset_mm(zone: Volume, gland: Volume) -> float:
    """Return how far the centroid of `zone` is anterior to that of the rest; 0 without a rest."""
    box = compute_bounding_box(gland.array)
    in_zone, in_gland = zone.array[box], gland.array[box]
    zone_rows, other_rows = (np.nonzero(in_gland & side)[1] for side in (in_zone, ~in_zone))
    if len(other_rows) < 0.05 * len(zone_rows):
        return 0.0
    return float(other_rows.mean() - zone_rows.mean()) * gland.grid.spacing_mm[1]


def _compute_row_solidity(zone: Volume) -> float:
    """Return the fraction that `zone` fills of each row's span from its first to its last voxel."""
    rows = zone.crop_to_foreground().array
    rows = rows[rows.any(axis=2)]
    spans = rows.shape[1] - rows.argmax(axis=1) - rows[:, ::-1].argmax(axis=1)
    return float(rows.sum() / spans.sum())
