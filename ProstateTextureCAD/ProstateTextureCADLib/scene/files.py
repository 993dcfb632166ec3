"""The files that nodes were loaded from."""

from __future__ import annotations

import gzip
import json
import math
import os
import struct
import zlib
from functools import cache
from pathlib import Path

from ..errors import InputError
from . import dicom_database
from .images import Node

_NIFTI_HEADER_BYTES = 348
_SOURCE_ATTRIBUTE = "ProstateTextureCAD.Source"
_FILES_ATTRIBUTE = "ProstateTextureCAD.DicomFiles"


def get_node_path(node: Node) -> Path | None:
    """Return the file of the node's storage node, or None."""
    storage = node.GetStorageNode()
    return Path(storage.GetFileName()) if storage and storage.GetFileName() else None


def set_source(node: Node, source: dict[str, str], dicom_files: list[str]) -> None:
    """Store where the worker read `node` from; see `workflows.series`."""
    node.SetAttribute(_SOURCE_ATTRIBUTE, json.dumps(source))
    node.SetAttribute(_FILES_ATTRIBUTE, json.dumps(dicom_files))


def get_source(node: Node) -> dict[str, str]:
    """Return what `set_source` stored, or else the node's first file, or else its name."""
    if stored := node.GetAttribute(_SOURCE_ATTRIBUTE):
        return json.loads(stored)
    paths = list_node_files(node)
    return {"path": paths[0]} if paths else {"name": node.GetName()}


def list_node_files(node: Node) -> list[str]:
    """Return the files that `node` was read from, by the worker, the DICOM module or Add Data."""
    if stored := node.GetAttribute(_FILES_ATTRIBUTE):
        return json.loads(stored)
    instance_uids = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    if paths := dicom_database.find_instance_files(instance_uids):
        return paths
    if get_node_path(node) is None:
        return []
    storage = node.GetStorageNode()
    other_paths = map(storage.GetNthFileName, range(storage.GetNumberOfFileNames()))
    return list(dict.fromkeys([storage.GetFileName(), *other_paths]))


def check_not_truncated(node: Node) -> None:
    """Raise `InputError` for a truncated NIfTI file, which Slicer silently pads with zeros."""
    path = get_node_path(node)
    is_nifti = path and path.name.lower().endswith((".nii", ".nii.gz")) and path.is_file()
    if path and is_nifti and _is_truncated(path, path.stat().st_mtime_ns):
        raise InputError(f"{path} cannot be used: it is corrupt or truncated.")


@cache
def _is_truncated(path: Path, _modified_ns: int) -> bool:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
            header, size = stream.read(_NIFTI_HEADER_BYTES), stream.seek(0, os.SEEK_END)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return True
    order = "<" if header[:4] == struct.pack("<i", _NIFTI_HEADER_BYTES) else ">"
    rank, *lengths, bits, offset = struct.unpack_from(f"{order}8h16xh34xf", header, 40)
    return size < offset + math.prod(lengths[:rank]) * bits // 8
