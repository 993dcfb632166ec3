"""Arrays in patient space, and resampling between their grids."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Box = tuple[slice, ...]

_TIE_BREAK_OFFSET = (
    0.005  # ties, which are common between round pixel sizes, must resolve consistently
)
_GRID_TOLERANCE_VOXELS = (
    0.01  # grids that agree to this fraction of a voxel differ only by rounding
)


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of an array: `affine` maps (slice, row, column, 1) to LPS millimetres."""

    shape: tuple[int, ...]
    affine: Array

    @classmethod
    def create_axial(
        cls, shape: tuple[int, ...], spacing_mm: ArrayLike, origin_lps_mm: ArrayLike = (0, 0, 0)
    ) -> Grid:
        """Create a grid in LPS order, with no tilt.

        Parameters
        ----------
        shape, spacing_mm : (3,) array_like
            As (slice, row, column).
        origin_lps_mm : (3,) array_like
            The centre of the first voxel.
        """
        affine = np.eye(4)
        affine[:3, :3] = np.diag(np.asarray(spacing_mm, float))[::-1]
        affine[:3, 3] = origin_lps_mm
        return cls(tuple(shape), affine)

    @classmethod
    def from_sitk(cls, image: sitk.Image | sitk.ImageFileReader) -> Grid:
        """Return the grid of the first three axes of a SimpleITK `image`."""
        dimension = image.GetDimension()
        axes = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
        affine = np.eye(4)
        affine[:3, :3] = axes[:3, 2::-1]
        affine[:3, 3] = image.GetOrigin()[:3]
        return cls(tuple(image.GetSize()[2::-1]), affine)

    @property
    def spacing_mm(self) -> Array:
        """The (slice, row, column) spacing, rounded so that header precision decides no tie."""
        return self._exact_spacing_mm.round(5)

    @property
    def _exact_spacing_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def directions(self) -> Array:
        """Columns are the unit LPS vectors along slices, rows and columns."""
        return self.affine[:3, :3] / self._exact_spacing_mm

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def to_lps(self, indices: ArrayLike) -> Array:
        """Convert (..., 3) continuous (slice, row, column) `indices` to LPS millimetres."""
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, lps_mm: ArrayLike) -> Array:
        """Convert (..., 3) LPS millimetres to continuous (slice, row, column) indices."""
        return (np.asarray(lps_mm) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def get_corners_lps(self) -> Array:
        """Return the (8, 3) centres of the corner voxels, in LPS millimetres."""
        return self.to_lps(list(product(*((0, n - 1) for n in self.shape))))

    def crop(self, box: Box) -> Grid:
        """Return the grid of `box`, which may extend beyond the edges."""
        affine = self.affine.copy()
        affine[:3, 3] = self.to_lps([part.start for part in box])
        return Grid(tuple(int(part.stop - part.start) for part in box), affine)

    def apply_transform(self, transform: Array) -> Grid:
        """Return the grid after a 4 × 4 `transform` of LPS space."""
        return Grid(self.shape, transform @ self.affine)

    def reorient_to_lps(self) -> Grid:
        """Permute and flip the axes so that indices increase to superior, posterior and left."""
        cosines = np.abs(self.directions[::-1])
        orders = ((0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0))
        order = max(orders, key=lambda axes: cosines[(0, 1, 2), axes].sum())
        affine = self.affine[:, [*order, 3]]
        shape = tuple(self.shape[axis] for axis in order)
        for axis, length in enumerate(shape):
            if affine[2 - axis, axis] < 0:
                affine[:, 3] += (length - 1) * affine[:, axis]
                affine[:, axis] *= -1
        return Grid(shape, affine)

    def get_sitk_geometry(self) -> tuple[list[float], list[float], list[float]]:
        """Return the origin, spacing and direction in SimpleITK's (column, row, slice) order."""
        return (
            self.affine[:3, 3].tolist(),
            self._exact_spacing_mm[::-1].tolist(),
            self.directions[:, ::-1].ravel().tolist(),
        )


@dataclass(frozen=True, eq=False)
class Volume:
    """A (slice, row, column) array on a grid. Masks are boolean."""

    array: Array
    grid: Grid

    @classmethod
    def from_sitk(cls, image: sitk.Image) -> Volume:
        """Copy a 3-D SimpleITK `image` of one component."""
        grid = Grid.from_sitk(image)
        return cls(sitk.GetArrayFromImage(image).reshape(grid.shape), grid)

    def to_sitk(self) -> sitk.Image:
        """Copy to a SimpleITK image. A mask becomes uint8."""
        image = sitk.GetImageFromArray(
            self.array.view(np.uint8) if self.array.dtype == bool else self.array
        )
        origin, spacing, direction = self.grid.get_sitk_geometry()
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image

    @property
    def volume_ml(self) -> float:
        """The volume of the non-zero voxels."""
        return int(np.count_nonzero(self.array)) * self.grid.voxel_ml

    def crop(self, box: Box) -> Volume:
        """Return a view of `box`, which must lie within the array."""
        return Volume(self.array[box], self.grid.crop(box))

    def crop_to_foreground(self, margin_mm: float = 0) -> Volume:
        """Crop to the non-zero voxels and `margin_mm`, within the array. It must not be empty."""
        return self.crop(
            compute_bounding_box(self.array, np.ceil(margin_mm / self.grid.spacing_mm))
        )

    def reorient_to_lps(self) -> Volume:
        """Permute and flip the array as `Grid.reorient_to_lps` does, without interpolation."""
        return self.resample_to(self.grid.reorient_to_lps())

    def resample_to(self, grid: Grid) -> Volume:
        """Return `resample_array(grid)` as a Volume."""
        return Volume(self.resample_array(grid), grid)

    def resample_array(self, grid: Grid, *, nearest: bool = False, extend: bool = False) -> Array:
        """Resample to another grid.

        Parameters
        ----------
        grid : Grid
        nearest : bool
            Use nearest-neighbour interpolation, instead of linear with anti-aliasing.
        extend : bool
            Repeat the edge values outside the array, instead of 0.

        Returns
        -------
        ndarray
            An exact copy if the grids share voxel centres, and otherwise float32 unless `nearest`.
            A mask stays boolean.
        """
        copied = self._copy_to_grid(grid, extend)
        if copied is not None:
            return copied
        is_mask = self.array.dtype == bool
        source = self._crop_to_support(grid)
        if not nearest:
            source = source._smooth_for_grid(grid, anti_alias=not is_mask)
        origin, spacing, direction = grid.get_sitk_geometry()
        if nearest or is_mask:
            origin = grid.to_lps([_TIE_BREAK_OFFSET / 10] * 3).tolist()
        image = sitk.Resample(
            source.to_sitk(),
            [int(n) for n in grid.shape[::-1]],
            sitk.Transform(),
            sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear,
            origin,
            spacing,
            direction,
            useNearestNeighborExtrapolator=extend,
        )
        values = sitk.GetArrayFromImage(image)
        return values >= 0.5 - _TIE_BREAK_OFFSET if is_mask else values

    def _copy_to_grid(self, grid: Grid, extend: bool) -> Array | None:
        """Permute, flip, crop and pad to `grid`; None if interpolation is required."""
        to_source = np.linalg.solve(self.grid.affine, grid.affine)[:3]
        rounded = np.rint(to_source).astype(int)
        steps = np.abs(rounded[:, :3])
        drift = np.abs(to_source - rounded) @ [*grid.shape, 1]
        if (
            drift.max() > _GRID_TOLERANCE_VOXELS
            or (steps.sum(0) != 1).any()
            or (steps.sum(1) != 1).any()
        ):
            return None
        order = steps.argmax(axis=0)
        array, padding = self.array.transpose(order), []
        for axis, source_axis in enumerate(order):
            start, length, size = rounded[source_axis, 3], array.shape[axis], grid.shape[axis]
            if rounded[source_axis, axis] < 0:
                array, start = np.flip(array, axis), length - 1 - start
            first, last = np.clip([start, start + size], 0, length)
            if first == last:
                return None
            array = array[(*[slice(None)] * axis, slice(first, last))]
            padding.append((first - start, start + size - last))
        if not np.any(padding):
            return np.ascontiguousarray(array)
        if extend:
            return np.ascontiguousarray(np.pad(array, padding, "edge"))
        padded = np.zeros(
            grid.shape, array.dtype
        )  # unlike np.pad, it does not commit the zero pages
        padded[tuple(slice(before, -after or None) for before, after in padding)] = array
        return padded

    def _crop_to_support(self, grid: Grid) -> Volume:
        """Crop to the voxels that interpolation onto `grid` reads."""
        corners = self.grid.to_index(grid.get_corners_lps())
        margin = 2 + 2 * self._compute_downsampling_factors(grid)
        shape = np.array(self.grid.shape)
        first = np.clip(np.floor(corners.min(0) - margin), 0, shape - 1).astype(int)
        last = np.clip(np.ceil(corners.max(0) + margin) + 1, 1, shape).astype(int)
        return self.crop(tuple(map(slice, first, last)))

    def _compute_downsampling_factors(self, grid: Grid) -> Array:
        """Return how many source voxels one voxel of `grid` spans, along each source axis."""
        return np.abs(np.linalg.solve(self.grid.affine, grid.affine)[:3, :3]).max(axis=1)

    def _smooth_for_grid(self, grid: Grid, anti_alias: bool) -> Volume:
        array = self.array.astype(np.float32)
        # The variance that a box of the new voxel's width has over a box of the old one's.
        sigma = np.sqrt(np.maximum(self._compute_downsampling_factors(grid) ** 2 - 1, 0) / 12)
        if anti_alias and (sigma > 0.25).any():
            array = ndimage.gaussian_filter(array, sigma * (sigma > 0.25), mode="nearest")
        return Volume(array, self.grid)


def compute_bounding_box(mask: Array, margin: ArrayLike = 0) -> Box:
    """Return the box of the non-zero voxels of `mask` and `margin` voxels, within the array."""
    box = []
    for axis, padding in enumerate(np.broadcast_to(margin, mask.ndim).astype(int)):
        indices = np.flatnonzero(mask.any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        box.append(
            slice(max(indices[0] - padding, 0), min(indices[-1] + 1 + padding, mask.shape[axis]))
        )
    return tuple(box)


def compute_dice(first: Mask, second: Mask) -> float | None:
    """Return the Dice coefficient of two masks on one grid; None if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * np.count_nonzero(first & second) / total if total else None
