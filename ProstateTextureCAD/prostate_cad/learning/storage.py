"""Serialisation of fitted models as arrays and JSON, so that a model file holds no code."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..io.output import write_atomically
from ..volume import Array

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 256 * 2**20
# Set by `bundle --out`. An environment variable, so that worker processes inherit it.
MODEL_OVERLAY_VARIABLE = "PROSTATE_CAD_MODEL_OVERLAY"

_STORABLE_TYPES: dict[str, type] = {}


def storable[T](cls: type[T]) -> type[T]:
    """Register a dataclass for model files.

    Parameters
    ----------
    cls : type
        Declares its name in files as the class attribute `stored_name`. To rename a field, it maps
        the new name to the stored one in `stored_field_names`. Fields may be arrays, JSON scalars,
        tuples, dicts with string keys and other storables. `__post_init__` must raise ValueError
        for inconsistent fields, because they may come from any file.

    Raises
    ------
    TypeError
        If `stored_name` is missing, or belongs to another class.
    """
    if (name := vars(cls).get("stored_name")) is None:
        raise TypeError(f"{cls.__name__} must declare stored_name, its name in model files.")
    registered = _STORABLE_TYPES.get(name, cls)
    if (registered.__module__, registered.__name__) != (cls.__module__, cls.__name__):
        raise TypeError(f"stored_name {name!r} already belongs to {registered.__name__}.")
    _STORABLE_TYPES[name] = cls
    return cls


def locate_bundled_file(installed_path: Path) -> Path:
    """Return the path from which to read a bundled file.

    Parameters
    ----------
    installed_path : Path
        The file's path inside the package.

    Returns
    -------
    Path
        During `bundle --out DIR`, the file of that name in DIR if it exists; else `installed_path`.
    """
    overlay = os.environ.get(MODEL_OVERLAY_VARIABLE)
    if overlay and (path := Path(overlay, installed_path.name)).is_file():
        return path
    return installed_path


def write_archive(path: Path, card: Mapping[str, Any], content: Any) -> None:
    """Write `serialise_archive(card, content)` atomically to `path`."""
    write_atomically(path, serialise_archive(card, content))


def serialise_archive(card: Mapping[str, Any], content: Any) -> bytes:
    """Return the bytes of a model file (`.npz`). The output is deterministic.

    Parameters
    ----------
    card : mapping
        JSON metadata.
    content : object
        Any value that a `storable` field may hold.
    """
    arrays: dict[str, Array] = {}
    layout = _encode_value(content, arrays)
    arrays["card"] = np.array(
        json.dumps({**card, "format_version": FORMAT_VERSION}, allow_nan=False)
    )
    arrays["layout"] = np.array(json.dumps(layout, allow_nan=False))
    buffer = BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def read_card(path: Path) -> dict[str, Any]:
    """Read a model file's JSON card without its content.

    Parameters
    ----------
    path : Path

    Raises
    ------
    InputError
        If the file is corrupt, larger than `MAX_MODEL_BYTES`, or of a newer format.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_MODEL_BYTES:
            raise ValueError(f"it is over the limit of {MAX_MODEL_BYTES >> 20} MB")
        with np.load(path, allow_pickle=False) as arrays:
            card = json.loads(arrays["card"].item())
        is_newer = card["format_version"] > FORMAT_VERSION
    except Exception as error:  # zipfile, zlib, numpy and json each raise their own types
        raise _create_read_error(path, error) from error
    if is_newer:
        raise InputError(f"{path} was made by a newer version of ProstateTextureCAD: upgrade it.")
    return card


def read_archive(path: Path) -> tuple[dict[str, Any], Any]:
    """Read a model file's card and content.

    Parameters
    ----------
    path : Path
        The modules that define its storable classes must have been imported.

    Raises
    ------
    InputError
        As for `read_card`, and for an unknown class or field, or invalid values.
    """
    card = read_card(path)
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return card, _decode_node(json.loads(arrays["layout"].item()), arrays)
    except Exception as error:
        raise _create_read_error(path, error) from error


def _create_read_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is not a usable model file ({error}).")


def _get_stored_field_names(cls: Any) -> dict[str, str]:
    """Map each field's name in code to its name in files."""
    renamed = getattr(cls, "stored_field_names", {})
    return {field.name: renamed.get(field.name, field.name) for field in fields(cls)}


def _encode_value(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple | list):
        return [_encode_value(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {"fields": {key: _encode_value(item, arrays) for key, item in value.items()}}
    if getattr(value, "stored_name", None) in _STORABLE_TYPES:
        names = _get_stored_field_names(value)
        content = {stored: getattr(value, name) for name, stored in names.items()}
        return {"type": value.stored_name, **_encode_value(content, arrays)}
    return value


def _decode_node(node: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(node, list):
        return tuple(_decode_node(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        array = arrays[node["array"]]
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ValueError(f"{node['array']} contains NaN")
        return array
    content = {key: _decode_node(item, arrays) for key, item in node["fields"].items()}
    if "type" not in node:
        return content
    if (cls := _STORABLE_TYPES.get(node["type"])) is None:
        raise ValueError(f"unknown class {node['type']!r}, perhaps from a newer version")
    names = {stored: name for name, stored in _get_stored_field_names(cls).items()}
    if unknown := content.keys() - names:
        raise ValueError(
            f"unknown field {min(unknown)!r} of {node['type']}, perhaps from a newer version"
        )
    return cls(**{names[stored]: value for stored, value in content.items()})
