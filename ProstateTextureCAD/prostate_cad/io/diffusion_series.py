"""Read and write diffusion series and tensor volumes, with their b-values and gradients."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from ..common.errors import InputError
from ..study import DiffusionSeries, TensorVolume
from ..volume import Array, Grid, Volume
from .limits import read_limited_bytes, validate_voxel_count
from .volumes import (
    NRRD_SUFFIXES,
    find_sidecar_files,
    read_header_text,
    read_volume_stack,
    write_image,
)

MAX_B_VALUE = 10_000
_GE_OFFSET = 1e9
# The index of each entry of a 3 × 3 tensor among six components: NRRD and FSL, NIfTI, MRtrix.
_TENSOR_ORDERS = np.array(
    [
        [[0, 1, 2], [1, 3, 4], [2, 4, 5]],
        [[0, 1, 3], [1, 2, 4], [3, 4, 5]],
        [[0, 3, 4], [3, 1, 5], [4, 5, 2]],
    ]
)


def read_diffusion_series(path: Path) -> DiffusionSeries | TensorVolume:
    """Read a 4-D file as a diffusion series or as tensors, in its stored order.

    Parameters
    ----------
    path : Path
        b-values come from a `.bval` file with the same stem, or from a NRRD header.

    Returns
    -------
    DiffusionSeries or TensorVolume

    Raises
    ------
    InputError
        If the file is unreadable, or its b-values are missing or do not match its volumes.
    """
    if (stored := _read_symmetric_tensors(path)) is not None:
        return stored
    stack, grid, header = read_volume_stack(path)
    if b_files := find_sidecar_files(path, (".bval", ".bvals")):
        b_values = read_number_table(b_files[0])
        if min(b_values.shape) != 1 or b_values.size != len(stack):
            raise InputError(
                f"{b_files[0]} has {b_values.size} b-values, but {path.name} has "
                f"{len(stack)} volumes."
            )
        return DiffusionSeries(
            stack, grid, b_values.ravel(), _read_fsl_gradients(path, grid, len(stack))
        )
    if "DWMRI_b-value" in header:
        return DiffusionSeries(stack, grid, *_read_nrrd_b_table(path, header, len(stack)))
    if (tensors := _convert_to_tensors(stack)) is not None:
        return TensorVolume(tensors, grid)
    raise InputError(
        f"{path} has no b-values: put them in a .bval file of the same name beside it."
    )


def read_number_table(path: Path) -> Array:
    """Read numbers that are separated by whitespace, commas or semicolons. Raises InputError."""
    content = read_limited_bytes(path)
    try:
        lines = content.decode("utf-8-sig").replace(",", " ").replace(";", " ").splitlines()
        table = np.array([line.split() for line in lines if line.strip()], float)
    except ValueError as error:
        raise InputError(f"{path} is not a table of numbers.") from error
    if not table.size or not np.isfinite(table).all():
        raise InputError(f"{path} is not a table of numbers.")
    return table


def validate_b_table(series: DiffusionSeries, input_name: str, name: str) -> DiffusionSeries:
    """Remove GE's b-value offset, normalise the gradients, and drop a DTI's trace image.

    Raises InputError, naming `name`, if the b-values are invalid or are too few for `input_name`.
    """
    b_values = np.asarray(series.b_values, float)
    if b_values.shape != (len(series.array),):
        raise InputError(f"{name} has {len(series.array)} volumes but {b_values.size} b-values.")
    b_values = np.where(b_values >= _GE_OFFSET, b_values - _GE_OFFSET, b_values)
    if not ((b_values >= 0) & (b_values <= MAX_B_VALUE)).all():
        raise InputError(f"{name} has b-values outside 0 to {MAX_B_VALUE} s/mm².")
    if np.ptp(b_values) < 200:
        listed = ", ".join(f"{b:g}" for b in np.unique(b_values))
        raise InputError(
            f"{name} needs a low and a high b-value, at least 200 s/mm² apart, and has {listed}."
        )
    gradients = series.gradients
    if gradients is not None:
        lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
        gradients = gradients / np.where(lengths > 0, lengths, 1)
    if input_name == "dwi":
        return replace(series, b_values=b_values, gradients=gradients)
    if gradients is None:
        raise InputError(f"{name} has no gradient directions: put a .bvec file beside it.")
    is_weighted = b_values > b_values.min() + 100
    is_directional = gradients.any(axis=1)
    outer = np.einsum("ni,nj->nij", gradients, gradients)[is_weighted & is_directional].reshape(
        -1, 9
    )
    if len(outer) < 6 or np.linalg.matrix_rank(outer, tol=0.02) < 6:
        raise InputError(f"{name} has under six independent gradient directions, too few for DTI.")
    is_kept = is_directional | ~is_weighted  # a weighted volume with no direction is a trace image
    return DiffusionSeries(
        series.array[is_kept], series.grid, b_values[is_kept], gradients[is_kept]
    )


def write_diffusion_series(
    series: DiffusionSeries | TensorVolume, path: Path, compress: bool = True
) -> None:
    """Write a file that `read_diffusion_series` reads, with its `.bval` and `.bvec`.

    Parameters
    ----------
    series : DiffusionSeries or TensorVolume
    path : Path
        A NRRD file.
    compress : bool
    """
    if isinstance(series, TensorVolume):
        components = series.array[(..., *np.triu_indices(3))]
    else:
        components = np.moveaxis(series.array, 0, -1)
        np.savetxt(path.with_suffix(".bval"), series.b_values[None], "%.10g")
        if series.gradients is not None:
            in_voxel_axes = np.linalg.solve(_get_fsl_axes(series.grid), series.gradients.T)
            np.savetxt(path.with_suffix(".bvec"), in_voxel_axes, "%.10g")
    image = sitk.GetImageFromArray(components, isVector=True)
    image.CopyInformation(Volume(components[..., 0], series.grid).to_sitk())
    write_image(image, path, compress)


def _get_fsl_axes(grid: Grid) -> Array:
    """Return FSL's gradient axes: the voxel axes, with the first flipped if right-handed."""
    axes = grid.directions[:, ::-1]
    return axes * [-1 if np.linalg.det(axes) > 0 else 1, 1, 1]


def _read_fsl_gradients(path: Path, grid: Grid, volume_count: int) -> Array | None:
    files = find_sidecar_files(path, (".bvec", ".bvecs"))
    if not files:
        return None
    table = read_number_table(files[0])
    if table.shape not in ((3, volume_count), (volume_count, 3)):
        raise InputError(
            f"{files[0]} should contain three numbers for each of {volume_count} volumes."
        )
    return (_get_fsl_axes(grid) @ (table if len(table) == 3 else table.T)).T


def _read_nrrd_b_table(
    path: Path, header: dict[str, str], volume_count: int
) -> tuple[Array, Array]:
    """Read the b-values and LPS gradients, by NA-MIC's convention.

    The header's b-value is that of the strongest weighting, and scales with a gradient's squared
    length or a B-matrix's norm. A volume that is not listed repeats the one before, if NEX says so.
    """
    import nrrd

    matrices: list[Array] = []
    try:
        fields = nrrd.read_header(str(path))
        while len(matrices) < volume_count:
            key = f"DWMRI_{{}}_{len(matrices):04d}".format
            if key("gradient") in header:
                gradient = np.array(header[key("gradient")].split(), float).reshape(3)
                matrix = np.outer(gradient, gradient)
            else:
                matrix = np.array(header[key("B-matrix")].split(), float).reshape(6)[
                    _TENSOR_ORDERS[0]
                ]
            matrices += [matrix] * min(
                max(int(header.get(key("NEX"), 1)), 1), volume_count - len(matrices)
            )
        norms = np.linalg.norm(matrices, axis=(1, 2))
        b_values = float(header["DWMRI_b-value"]) * norms / (norms.max() or 1)
        # The direction is the main axis. A trace image is weighted evenly, and has none.
        eigenvalues, axes = np.linalg.eigh(matrices)
        gradients = axes[..., -1] * (eigenvalues[:, -1:] > 2 * np.abs(eigenvalues[:, -2:-1]))
        left, _, right = np.linalg.svd(fields.get("measurement frame", np.eye(3)))
    except (KeyError, ValueError, nrrd.NRRDError) as error:
        raise InputError(
            f"{path} does not list a gradient for each of {volume_count} volumes."
        ) from error
    return b_values.round(1), gradients @ (left @ right) * _get_lps_signs(fields["space"])


def _get_lps_signs(space: str) -> list[int]:
    """Return the signs that convert a NRRD space, such as right-anterior-superior, to LPS."""
    letters = "".join(word[0] for word in space.split("-")) if "-" in space else space
    return [-1 if letter in "RAI" else 1 for letter in letters.upper()[:3]]


def _read_symmetric_tensors(path: Path) -> TensorVolume | None:
    """Read a NRRD of symmetric matrices, which SimpleITK cannot; None for any other file."""
    if not path.is_file() or not path.name.lower().endswith(NRRD_SUFFIXES):
        return None
    import nrrd

    try:
        fields = nrrd.read_header(read_header_text(path).splitlines())
        if not fields.get("kinds", [""])[0].endswith("symmetric-matrix"):
            return None
        validate_voxel_count(fields["sizes"], path)
        components = nrrd.read(str(path), index_order="C")[0][..., -6:]  # after any confidence
        affine = np.eye(4)
        vectors = np.array(
            [*fields["space directions"][:0:-1], fields.get("space origin", [0] * 3)]
        )
        affine[:3] = (vectors * _get_lps_signs(fields["space"])).T
        return TensorVolume(components[..., _TENSOR_ORDERS[0]], Grid(components.shape[:3], affine))
    except InputError:
        raise
    except Exception as error:  # pynrrd propagates zlib and numpy exceptions
        raise InputError(f"{path} cannot be read: it is damaged or cut short.") from error


def _convert_to_tensors(stack: Array) -> Array | None:
    """Convert to 3 × 3 form, in the order whose diagonal dominates; None if there is none."""
    orders = {6: _TENSOR_ORDERS, 9: np.arange(9).reshape(1, 3, 3)}
    means = np.nan_to_num(stack).mean(axis=(1, 2, 3))
    for order in orders.get(len(stack), ()):
        matrix = means[order]
        if np.abs(matrix[~np.eye(3, dtype=bool)]).max() < 0.5 * matrix.diagonal().min():
            return np.moveaxis(stack[order], (0, 1), (-2, -1))
    return None
