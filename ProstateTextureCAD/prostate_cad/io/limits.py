"""Limits on the size of inputs. docs/inputs.md lists them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..volume import Grid

MAX_VOXELS = 1024 * 1024 * 512

_MIN_VOXEL_MM = {"ultrasound": 0.005, "segment": 0.02}
_MIN_MRI_VOXEL_MM, _MAX_VOXEL_MM, _MAX_FIELD_MM = 0.1, 50, 2500


def validate_voxel_count(shape: Sequence[int], name: object) -> None:
    """Raise InputError, naming `name`, if an array of `shape` exceeds `MAX_VOXELS`."""
    if math.prod(map(int, shape)) > MAX_VOXELS:
        size = " × ".join(map(str, shape))
        raise InputError(f"{name} is too large: {size} voxels, over the limit of {MAX_VOXELS:,}.")


def validate_voxel_size(grid: Grid, input_kind: str, name: str) -> None:
    """Raise InputError if a spacing is implausible, as when it is in metres or micrometres.

    Parameters
    ----------
    grid : Grid
    input_kind : str
        An `InputKind`. Ultrasound and masks may have smaller voxels than MR images.
    name : str
        What the error message calls the input.
    """
    spacing_mm = np.linalg.norm(grid.affine[:3, :3], axis=0)
    min_mm = _MIN_VOXEL_MM.get(input_kind, _MIN_MRI_VOXEL_MM)
    is_in_range = (spacing_mm >= min_mm) & (spacing_mm <= _MAX_VOXEL_MM)
    is_in_range &= spacing_mm * grid.shape <= _MAX_FIELD_MM
    if not is_in_range.all() or not np.isfinite(grid.affine).all():
        size = " × ".join(f"{mm:.3g}" for mm in spacing_mm[::-1])
        raise InputError(
            f"{name} has voxels of {size} mm: is its spacing in another unit, such as metres? The "
            f"limits are {min_mm} to {_MAX_VOXEL_MM} mm a voxel, and {_MAX_FIELD_MM} mm across."
        )


def read_limited_bytes(path: Path, limit_mb: int = 1) -> bytes:
    """Read a file whole. Raises InputError if it is unreadable or larger than `limit_mb`."""
    try:
        if path.stat().st_size > limit_mb << 20:
            raise InputError(f"{path} is too large: the limit for such a file is {limit_mb} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}).") from error
