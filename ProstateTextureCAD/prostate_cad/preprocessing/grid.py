"""The working grid: the T2's slices at a method's pixel size, cropped round the region."""

from __future__ import annotations

from typing import Literal

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..study import Study
from ..volume import Array, Grid, Mask, Volume, compute_bounding_box

# Bounds snap to this lattice, so that a small edit of a mask does not change the grid.
_LATTICE_MM = 8.0


def get_region_mask(study: Study, region: Literal["gland", "pz"] = "gland") -> Volume:
    """Return the cropped mask of `region` in `study`. The PZ replaces a missing gland."""
    mask = study.pz if region == "pz" else study.gland or study.pz
    assert mask is not None, "anatomy is segmented before a method runs"
    return mask.crop_to_foreground()


def build_working_grid(study: Study, pixel_mm: float, margin_mm: float = 10.0) -> Grid:
    """Build a grid of square pixels on the T2's slices, round the gland or else the PZ.

    Parameters
    ----------
    study : Study
    pixel_mm : float
    margin_mm : float
        The minimum in-plane margin. One slice is added at each end.

    Returns
    -------
    Grid
    """
    source = study.image.grid
    mask = study.gland or study.pz
    assert mask is not None, "anatomy is segmented before a method runs"
    slices, *in_plane = compute_bounding_box(mask.array, (1, 0, 0))
    scale = np.diag([1, *(pixel_mm / source.spacing_mm[1:]), 1])
    scale[1:3, 3] = (scale.diagonal()[1:3] - 1) / 2  # both grids start at the image's corner
    box = [slices]
    for part, spacing in zip(in_plane, source.spacing_mm[1:], strict=True):
        first = np.floor((part.start * spacing - margin_mm) / _LATTICE_MM + 1e-3) * _LATTICE_MM
        last = np.ceil((part.stop * spacing + margin_mm) / _LATTICE_MM - 1e-3) * _LATTICE_MM
        box.append(slice(round(first / pixel_mm), round(last / pixel_mm)))
    return Grid(source.shape, source.affine @ scale).crop(tuple(box))


def dilate_region(
    study: Study, grid: Grid, margin_mm: float, inside: Mask | None = None
) -> tuple[Volume, Array]:
    """Add a margin to the gland mask.

    Parameters
    ----------
    study : Study
    grid : Grid
        The working grid.
    margin_mm : float
    inside : ndarray of bool, optional
        The gland on `grid`, if the images show it at another position.

    Returns
    -------
    region : Volume
        The dilated mask, on a crop of the T2's grid.
    outside_mm : ndarray
        The distance from the gland of each voxel of `grid`.

    Raises
    ------
    InputError
        If the mask is empty on `grid`.
    """
    region = get_region_mask(study)
    inside = region.resample_array(grid) if inside is None else inside
    if not inside.any():
        raise InputError(
            f"{study.get_display_name('gland' if study.gland else 'pz')} is too small to assess."
        )
    outside_mm = ndimage.distance_transform_edt(~inside, grid.spacing_mm).astype(np.float32)
    if margin_mm and study.gland:
        region = study.gland.crop_to_foreground(margin_mm + _LATTICE_MM)
        near = Volume(outside_mm <= margin_mm + 1e-3, grid).resample_array(region.grid)
        region = Volume(region.array | near, region.grid).crop_to_foreground()
    return region, outside_mm


def restrict_to_coverage(study: Study, region: Volume, covered: Mask, grid: Grid) -> Volume:
    """Intersect `region` with `covered`, a mask on `grid`. Raises InputError if that is empty."""
    part = region.array & Volume(covered, grid).resample_array(region.grid)
    if not part.any():
        source = (study.diffusion_inputs or study.select_inputs("adc") or ("dti",))[0]
        raise InputError(f"{study.get_display_name(source)} has no signal in the segmented region.")
    return Volume(part, region.grid)
