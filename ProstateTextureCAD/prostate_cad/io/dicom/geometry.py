"""The position and orientation of frames in the patient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...common.errors import InputError
from ...volume import Array, Grid
from .header import DicomHeader

POSITION_TOLERANCE_MM = 0.05  # positions are stored as rounded text


def get_plane(frame: DicomHeader) -> tuple[float, ...] | None:
    """Return the row and column cosines and the pixel spacing; None without a valid geometry."""
    numbers = [
        frame.get_values(keyword)
        for keyword in ("ImageOrientationPatient", "PixelSpacing", "ImagePositionPatient")
    ]
    flat = [value for values in numbers for value in values]
    if [len(values) for values in numbers] != [6, 2, 3] or not all(
        isinstance(value, float) and abs(value) < 1e5 for value in flat
    ):
        return None
    return tuple(map(float, flat[:8])) if min(flat[6:8]) > 0 else None


def compute_normal(frame: DicomHeader) -> Array:
    """Compute the LPS slice normal of a frame that has a valid geometry."""
    return _compute_normal(frame.get_values("ImageOrientationPatient"))


def get_plane_name(frame: DicomHeader) -> str:
    """Return the nearest of "sagittal", "coronal" and "axial"; empty without a valid geometry."""
    if get_plane(frame) is None:
        return ""
    return ("sagittal", "coronal", "axial")[np.abs(compute_normal(frame)).argmax()]


def is_axial(frame: DicomHeader) -> bool:
    """Return whether a frame is nearer to axial than to coronal or sagittal."""
    return get_plane_name(frame) == "axial"


@lru_cache(maxsize=64)
def _compute_normal(cosines: tuple[float, ...]) -> Array:
    return np.cross(np.array(cosines[:3], float), np.array(cosines[3:], float))


@dataclass(frozen=True, eq=False)
class SliceGeometry:
    """Parallel frames of one size, and their positions along the normal."""

    first_frame: DicomHeader
    directions: Array  # columns: the slice, row and column axes
    corner_lps_mm: Array  # the first pixel of the lowest frame
    depths_mm: Array

    @classmethod
    def from_frames(cls, frames: Sequence[DicomHeader], name: str) -> SliceGeometry:
        """Raises InputError, naming `name`, unless `frames` form a rectangular stack."""
        planes = [get_plane(frame) for frame in frames]
        if None in planes:
            raise InputError(f"{name} does not record the position of each image in the patient.")
        plane = np.array(planes)
        column_axis, row_axis = plane[0, :3], plane[0, 3:6]
        stated = np.stack([np.cross(column_axis, row_axis), row_axis, column_axis], axis=1)
        is_orthonormal = np.allclose(stated.T @ stated, np.eye(3), atol=0.01)
        if np.ptp(plane, axis=0).max() > 2e-3 or not is_orthonormal:
            raise InputError(
                f"{name} has images that are skewed, or differ in orientation or spacing."
            )
        left, _, right = np.linalg.svd(stated)
        directions = left @ right  # the nearest orthonormal matrix
        corners = np.array([frame.get_values("ImagePositionPatient") for frame in frames], float)
        corner = corners[np.argmin(corners @ directions[:, 0])]
        offsets = (corners - corner) @ directions
        if (np.abs(offsets[:, 1:]) > plane[0, 6:] / 2).any():
            raise InputError(f"{name} has slices that are shifted sideways from one another.")
        return cls(frames[0], directions, corner, offsets[:, 0])

    @property
    def distinct_depths_mm(self) -> Array:
        """The distinct depths, in order."""
        depths = np.sort(self.depths_mm)
        return depths[np.diff(depths, prepend=-np.inf) > POSITION_TOLERANCE_MM]

    @property
    def nominal_spacing_mm(self) -> float | None:
        """The slice spacing that the attributes state, if it is plausible."""
        frame = self.first_frame
        mm = abs(
            frame.get_number("SpacingBetweenSlices") or frame.get_number("SliceThickness") or 0
        )
        return mm if POSITION_TOLERANCE_MM < mm < 1e3 else None

    def matches_spacing(self, spacing_mm: float) -> bool:
        """Return whether every depth is a multiple of `spacing_mm`."""
        steps = self.depths_mm / spacing_mm
        return bool(np.abs(steps - np.rint(steps)).max() < 0.1)

    def get_slice_indices(self, spacing_mm: float) -> Array:
        """Return each frame's slice index in the grid of `build_grid`."""
        return np.rint(self.depths_mm / spacing_mm).astype(int)

    def build_grid(self, spacing_mm: float) -> Grid:
        """Build the grid that spans the frames, with slices `spacing_mm` apart."""
        affine = np.eye(4)
        affine[:3, :3] = self.directions * [
            spacing_mm,
            *self.first_frame.get_values("PixelSpacing"),
        ]
        affine[:3, 3] = self.corner_lps_mm
        return Grid(
            (int(self.get_slice_indices(spacing_mm).max()) + 1, *self.first_frame.shape), affine
        )
