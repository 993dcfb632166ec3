"""Read, write and hash image files: NIfTI, NRRD and MetaImage."""

from __future__ import annotations

import glob
import hashlib
import locale
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from ..common.errors import InputError
from ..study import INPUTS
from ..volume import Array, Grid, Volume
from .limits import validate_voxel_count
from .nifti import read_nifti
from .selectors import parse_index, split_selector

MAX_HEADER_KB = 256
NIFTI_SUFFIXES = (".nii", ".nii.gz")
NRRD_SUFFIXES = (".nrrd", ".nhdr")
_ITK_SUFFIXES = (*NRRD_SUFFIXES, ".mha", ".mhd")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, *_ITK_SUFFIXES)
_B_TABLE_SUFFIXES = (".bval", ".bvals", ".bvec", ".bvecs")
_DATA_FILES = re.compile(r"^(?:data ?file:|ElementDataFile *=)(.*)", re.MULTILINE | re.DOTALL)
_DICOM_FIELD = re.compile(r"^([0-9a-fA-F]{4}\|[0-9a-fA-F]{4}) *:?=(.*)$", re.MULTILINE)

sitk.ProcessObject.SetGlobalWarningDisplay(False)
if sys.platform == "win32":
    # SimpleITK passes file names as UTF-8, and Windows decodes them with the locale's code page.
    with suppress(locale.Error):
        locale.setlocale(locale.LC_CTYPE, "en_US.UTF-8")


def is_volume_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a NIfTI, NRRD or MetaImage file."""
    return path.name.lower().endswith(VOLUME_SUFFIXES)


def read_volume(path: Path, selector: str = "") -> Volume:
    """Read one volume, in its stored order and type.

    Parameters
    ----------
    path : Path
    selector : str
        The index of the volume, from 0. It is required if the file has several.

    Returns
    -------
    Volume

    Raises
    ------
    InputError
        If the file is unreadable or too large, or `selector` does not select one volume.
    """
    volumes, grid, _ = read_volume_stack(path)
    count, index = len(volumes), parse_index(selector or "0")
    if index is None or index >= count or (count > 1 and not selector):
        raise InputError(
            f"{path} contains {count} volume{'s' * (count > 1)}: select one by its index, from "
            f"FILE:0 to FILE:{count - 1}."
        )
    return Volume(volumes[index], grid)


def read_volume_stack(path: Path) -> tuple[Array, Grid, dict[str, str]]:
    """Read a 3-D or 4-D image file.

    Returns
    -------
    array : (volume, slice, row, column) ndarray
    grid : Grid
    metadata : dict of str to str
        The fields of a NRRD or MetaImage header.

    Raises
    ------
    InputError
        If the file is unreadable or too large, or has no orientation.
    """
    try:
        if not path.is_file():
            raise InputError(f"{path} {'is a directory' if path.is_dir() else 'does not exist'}.")
        if path.name.lower().endswith(NIFTI_SUFFIXES):
            return *read_nifti(path), {}
        if is_volume_file(path):
            return _read_with_itk(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # ITK, nibabel, gzip and numpy each raise their own types
        cause = getattr(error, "strerror", None) or "it is damaged or cut short"
        raise InputError(f"{path} cannot be read: {cause}.") from error
    suffixes = ", ".join(VOLUME_SUFFIXES)
    raise InputError(f"{path} is not a NIfTI, NRRD or MetaImage file ({suffixes}).")


def read_header_text(path: Path) -> str:
    """Read the header of a NRRD or MetaImage file. Raises InputError if it exceeds the limit."""
    with path.open("rb") as stream:
        prefix = stream.read((MAX_HEADER_KB << 10) + 1)
    is_nrrd = path.name.lower().endswith(NRRD_SUFFIXES)
    end = re.search(rb"\n\r?\n" if is_nrrd else rb"(?i)ElementDataFile *= *LOCAL", prefix)
    if not end and len(prefix) > MAX_HEADER_KB << 10:
        raise InputError(f"{path} is damaged, or its header is over the {MAX_HEADER_KB} KB limit.")
    return prefix[: end.start() if end else None].decode(errors="replace")


def read_metadata(source: Any) -> dict[str, str]:
    """Return the DICOM fields, such as `0018|9087`, of a readable file or a SimpleITK image."""
    if isinstance(source, sitk.Image):
        return {key: source.GetMetaData(key) for key in source.GetMetaDataKeys() if "|" in key}
    path = split_selector(source)[0] if isinstance(source, str | Path) else Path()
    if not path.name.lower().endswith(_ITK_SUFFIXES):
        return {}
    return {key: value.strip() for key, value in _DICOM_FIELD.findall(read_header_text(path))}


def convert_sitk_input(input_name: str, value: Any) -> Any:
    """Convert a SimpleITK image to a Volume, and return any other `value` unchanged."""
    if not isinstance(value, sitk.Image):
        return value
    if value.GetDimension() == 2 and input_name != "t2":
        value = sitk.JoinSeries([value])
    if value.GetDimension() != 3 or value.GetNumberOfComponentsPerPixel() != 1:
        label = INPUTS[input_name].label
        raise InputError(f"The {label} must be one volume, with one number a voxel.")
    return Volume.from_sitk(value)


def write_volume(volume: Volume, path: Path, compress: bool = True) -> None:
    """Write voxels and geometry, and no other header field.

    Parameters
    ----------
    volume : Volume
    path : Path
        Its suffix selects the format.
    compress : bool

    Raises
    ------
    OSError
        If the file cannot be written.
    """
    write_image(volume.to_sitk(), path, compress)


def write_image(image: sitk.Image, path: Path, compress: bool = True) -> None:
    """Write a SimpleITK `image`, in the format of the suffix of `path`. Raises OSError."""
    try:
        sitk.WriteImage(image, str(path), compress, 1)
    except RuntimeError as error:
        raise OSError(f"{path.name} could not be written: is the disk full?") from error


def find_sidecar_files(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the existing files that have the stem of `path` and one of `suffixes`."""
    stem = Path(path.name.removesuffix(".gz")).stem
    return [other for suffix in suffixes if (other := path.with_name(stem + suffix)).is_file()]


def hash_source(source: Any) -> str:
    """Return the SHA-256 of a file, without its selector, or of an image in memory."""
    if isinstance(source, str | Path):
        return hash_volume_file(split_selector(source)[0])
    return hash_arrays(source.array, source.grid.affine)


def hash_volume_file(path: Path) -> str:
    """Return the SHA-256 of a file; with detached voxels or b-values, that of all their hashes."""
    hashes = []
    for part in (
        path,
        *_find_detached_data_files(path),
        *find_sidecar_files(path, _B_TABLE_SUFFIXES),
    ):
        with part.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def hash_arrays(*arrays: Array) -> str:
    """Return the SHA-256 of the bytes of `arrays`."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _read_with_itk(path: Path) -> tuple[Array, Grid, dict[str, str]]:
    text = read_header_text(path)
    if re.search(r"^byte ?skip: *-1", text, re.MULTILINE) and "encoding: raw" not in text:
        raise ValueError("byte skip -1 requires raw encoding; ITK would decompress without limit")
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    validate_voxel_count((*reader.GetSize(), reader.GetNumberOfComponents()), path)
    metadata = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    if path.name.lower().endswith(NRRD_SUFFIXES) and "NRRD_space" not in metadata:
        raise InputError(f"{path} records no orientation, so left and right are unknown.")
    image = reader.Execute()
    array = sitk.GetArrayFromImage(image)
    if image.GetDimension() < 3 or array.ndim > 4 or array.dtype.kind == "c":
        raise InputError(f"{path} is not a 3-D image of real numbers, nor a series of them.")
    if array.ndim > image.GetDimension():  # a vector image, which may have one component
        array = np.moveaxis(array, -1, 0)
    return array.reshape(-1, *array.shape[-3:]), Grid.from_sitk(image), metadata


def _find_detached_data_files(path: Path) -> list[Path]:
    """Return the files that a header names: one, a list, or a pattern such as `slice%03d.raw`."""
    has_text_header = path.name.lower().endswith(_ITK_SUFFIXES)
    field = _DATA_FILES.search(read_header_text(path)) if has_text_header else None
    files: list[Path] = []
    for line in field[1].splitlines() if field else ():
        file = path.parent / line.strip()
        if pattern := re.match(r"(.*)%\d*d(\S*)", file.name):
            files += sorted(file.parent.glob("*".join(map(glob.escape, pattern.groups()))))
        elif os.path.isfile(file):  # noqa: PTH113, since pathlib raises if the name is too long
            files.append(file)
    return files
