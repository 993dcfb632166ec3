"""The grids on which the networks read a T2. Every grid here has the T2's axes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..volume import Array, Grid, Volume
from .constants import (
    LOCATOR_PIXEL_MM,
    REFERENCE_AREA_MM2,
    WINDOW_PIXEL_MM,
    WINDOW_SIZE,
    WINDOW_SLICE_COUNT,
)

_MIN_NATIVE_SLICE_MM = 2.4  # thinner slices, as of a 3-D T2, are averaged
_TYPICAL_SLICE_MM = 3.0
_PADDING_SLICE_COUNT = 2  # beyond the T2, so that the network sees where the image ends
_SLICE_MARGIN_MM = 12.0
_MIN_SCALE = 0.55
_MAX_WINDOW_FILL = 0.92


@dataclass(frozen=True, eq=False)
class GlandExtent:
    """The position and size of a gland, which determine the segmenter's window."""

    centre_lps_mm: Array
    reach_mm: Array  # the largest offset from the centre along slices, rows and columns
    area_mm2: float  # of the largest axial section

    @classmethod
    def from_mask(cls, mask: Volume) -> GlandExtent:
        """Measure a non-empty mask."""
        mask = mask.crop_to_foreground()
        voxels, spacing_mm = np.argwhere(mask.array), mask.grid.spacing_mm
        centre = voxels.mean(axis=0)
        reach = np.maximum(centre, np.subtract(mask.grid.shape, 1) - centre) + 0.5
        area_mm2 = float(np.bincount(voxels[:, 0]).max() * spacing_mm[1:].prod())
        return cls(mask.grid.to_lps(centre), reach * spacing_mm, area_mm2)

    @property
    def pixel_mm(self) -> float:
        """The window's pixel size: proportional to the gland's size, and enough to contain it."""
        scale = max((self.area_mm2 / REFERENCE_AREA_MM2) ** 0.5, _MIN_SCALE)
        containing_mm = 2 * float(self.reach_mm[1:].max()) / (_MAX_WINDOW_FILL * WINDOW_SIZE)
        return max(WINDOW_PIXEL_MM * scale, containing_mm)


def build_window_grid(t2_grid: Grid, extent: GlandExtent) -> Grid:
    """Build the segmenter's grid round a gland, on the T2's own slices unless they are thin."""
    step = _get_slice_step(t2_grid)
    centre = t2_grid.to_index(extent.centre_lps_mm)
    reach = (extent.reach_mm[0] + _SLICE_MARGIN_MM) / (step * t2_grid.spacing_mm[0])
    reach, middle = max(int(reach), WINDOW_SLICE_COUNT // 2), round(centre[0] / step + 1e-3)
    first = max(middle - reach, -_PADDING_SLICE_COUNT)
    last = min(middle + reach, round((t2_grid.shape[0] - 1) / step) + _PADDING_SLICE_COUNT)
    centre[0] = step * (first + last) / 2
    shape = (last - first + 1, WINDOW_SIZE, WINDOW_SIZE)
    return build_centred_grid(t2_grid, centre, shape, extent.pixel_mm, step)


def build_locator_grid(t2_grid: Grid) -> Grid:
    """Build the locator's grid, which covers the whole of `t2_grid`."""
    step = _get_slice_step(t2_grid)
    slice_count = max(round(t2_grid.shape[0] / step), 1) + 2 * _PADDING_SLICE_COUNT
    sizes = 16 * np.ceil((t2_grid.spacing_mm * t2_grid.shape)[1:] / LOCATOR_PIXEL_MM / 16 - 0.02)
    shape = (slice_count, *sizes.clip(48).astype(int).tolist())
    centre = np.subtract(t2_grid.shape, 1) / 2
    return build_centred_grid(t2_grid, centre, shape, LOCATOR_PIXEL_MM, step)


def build_centred_grid(
    source: Grid, centre: ArrayLike, shape: tuple[int, ...], pixel_mm: float, slice_step: float = 1
) -> Grid:
    """Build a grid with the axes of `source`.

    Parameters
    ----------
    source
        The grid whose axes are kept.
    centre
        The new grid's centre, as voxel coordinates of `source`.
    shape
        The new grid's slice, row and column counts.
    pixel_mm
        Its in-plane spacing.
    slice_step
        Its slice spacing, in slices of `source`.
    """
    steps = np.array([slice_step, *(pixel_mm / source.spacing_mm[1:])])
    transform = np.diag([*steps, 1])
    transform[:3, 3] = np.subtract(centre, steps * np.subtract(shape, 1) / 2)
    return Grid(shape, source.affine @ transform)


def _get_slice_step(grid: Grid) -> float:
    slice_mm = float(grid.spacing_mm[0])
    return 1.0 if slice_mm >= _MIN_NATIVE_SLICE_MM else _TYPICAL_SLICE_MM / slice_mm
