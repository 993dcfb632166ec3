"""Hashes of an image, of a case's files and of the engine, for cache keys."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..study import PATH_INPUTS, get_input_names
from ..volume import Volume
from .dicom.files import is_archive, list_files, open_file
from .dicom.header import translate_read_errors
from .dicom.scanning import is_dicom, may_be_dicom
from .output import hash_file
from .selectors import split_selector
from .tables import CaseRow
from .volumes import hash_volume_file

_DICOM_CAPABLE_INPUTS = get_input_names("image", "series", "dicom")
_LIBRARIES = (
    *("numpy", "scipy", "numba", "scikit-image", "scikit-learn", "SimpleITK"),
    *("pydicom", "dcm2niix", "pynrrd", "pillow"),
)


def hash_json(*parts: Any) -> str:
    """Return the SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def hash_image(image: Volume) -> str:
    """Hash the content of an image in LPS order, independently of position and intensity scale."""
    array = image.array
    gradient_signs = np.packbits(array[..., 1:] > array[..., :-1])
    return hashlib.sha256(repr(array.shape).encode() + gradient_signs.tobytes()).hexdigest()[:24]


def hash_case(case: CaseRow) -> str:
    """Hash a case's numbers and every file that loading it may read. Raises InputError."""
    try:
        inputs = {
            name: _hash_input(name, value) if name in PATH_INPUTS else value
            for name, value in case.inputs.items()
            if value is not None
        }
        return hash_json(inputs, [_hash_input("lesion", reader) for reader in case.readers])
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read ({error.strerror}).") from error


@cache
def hash_engine() -> str:
    """Hash the engine's code, its bundled models and its libraries' versions."""
    package = Path(__file__).parents[1]
    files = sorted(
        path for path in package.rglob("*") if path.suffix in (".py", ".npz", ".onnx", ".html")
    )
    return hash_json([hash_file(path) for path in files], [version(name) for name in _LIBRARIES])


def _hash_input(input_name: str, source: Any) -> Any:
    """Return an input's selector, and the hash of each file that it may be read from."""
    if isinstance(source, Mapping):
        return source  # a reading
    selector, file_digest = "", None
    if isinstance(source, str | Path):
        path, selector = split_selector(source)
        file_digest = hash_volume_file(path) if not path.is_dir() else None
        if input_name not in _DICOM_CAPABLE_INPUTS or is_archive(path) or not is_dicom(path):
            return [selector, file_digest]
        source = path
    hashes = []
    for file in list_files(source):
        with translate_read_errors(file), open_file(file) as stream:
            # Files of other kinds are never read, and may be this study's own results.
            if may_be_dicom(file, stream.read(132)):
                stream.seek(0)
                hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return [selector, file_digest, sorted(hashes)]
