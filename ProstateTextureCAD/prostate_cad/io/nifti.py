"""Read NIfTI-1 and NIfTI-2 files."""

from __future__ import annotations

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..volume import Array, Grid
from .limits import validate_voxel_count

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # the header's codes for metres and micrometres
_QFORM_ROUNDING = 0.003  # the corner error that it causes, as a fraction of the image's diagonal
_MAX_HEADER_BYTES = 2**26


def read_nifti(path: Path) -> tuple[Array, Grid]:
    """Read the voxels as (volume, slice, row, column), and their grid. Trailing data is ignored."""
    import nibabel

    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
        prefix = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        header_class = nibabel.Nifti2Header if prefix[4:7] == b"n+2" else nibabel.Nifti1Header
        header = header_class(prefix[: header_class.sizeof_hdr], check=False)
        shape = header.get_data_shape()
        if (
            not header_class.may_contain_header(prefix)
            or not 0 < header["vox_offset"] < _MAX_HEADER_BYTES
        ):
            raise ValueError("not a NIfTI header")
        validate_voxel_count(shape, path)
        array = header.data_from_fileobj(stream)
        stream.read(1)  # at the end of a gzip file, this verifies its checksum
    shape = (*shape, 1)[:3]
    if array.dtype.kind not in "uif" or len(shape) < 3 or sum(n > 1 for n in array.shape[3:]) > 1:
        raise InputError(f"{path} is not a 3-D image of real numbers, nor a series of them.")
    stack = np.array(array.T, array.dtype.newbyteorder("="), order="C").reshape(-1, *shape[::-1])
    return stack, _read_grid(header, stack.shape[1:], path)


def _read_grid(header: Any, shape: tuple[int, ...], path: Path) -> Grid:
    """Read the sform, or else the qform. If the header has both, they must agree."""
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    forms = (header.get_sform(coded=True)[0], header.get_qform(coded=True)[0])
    to_lps = np.diag([-mm, -mm, mm, 1])
    grids = [Grid(shape, to_lps @ form[:, [2, 1, 0, 3]]) for form in forms if form is not None]
    if not grids:
        raise InputError(f"{path} records no orientation, so left and right are unknown.")
    grid, axes = grids[0], grids[0].affine[:3, :3]
    lengths = np.linalg.norm(axes, axis=0)
    if not (np.abs(axes.T @ axes - np.diag(lengths**2)) < 0.01 * np.outer(lengths, lengths)).all():
        raise InputError(f"{path} has sheared axes: resample it to a rectangular grid.")
    distance_mm = np.linalg.norm(grid.get_corners_lps() - grids[-1].get_corners_lps(), axis=1).max()
    if distance_mm > _QFORM_ROUNDING * np.linalg.norm(lengths * shape):
        raise InputError(
            f"{path} records two positions, its qform and its sform, which are up to "
            f"{distance_mm:.1f} mm apart. Programs differ in which they use: copy the right one "
            "over the other, or export it again as NRRD."
        )
    left, _, right = np.linalg.svd(grid.directions)
    axes[:] = left @ right * lengths  # the nearest orthogonal axes
    return grid
