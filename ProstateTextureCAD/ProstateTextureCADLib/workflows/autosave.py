"""Review files: every change to a tracked case is written to disk at once."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ..errors import CadError, InputError
from ..messages import Json
from ..scene.case import SceneCase
from ..scene.serialization import has_reader_input, serialize_review


@dataclass
class _ReviewFile:
    path: Path
    content: Json | None  # as last written or opened; None if the case has yet to be written
    encoded: bytes | None = None  # as last written or restored by this process
    was_restored: bool = False
    revision: Any = None


class Autosave:
    """Maps cases to their review files. A file that it did not write or restore is backed up."""

    def __init__(self) -> None:
        self._files: dict[SceneCase, _ReviewFile | None] = {}

    def is_tracked(self, case: SceneCase) -> bool:
        """Return whether `track` or `ignore` was called for `case`."""
        return case in self._files

    def was_restored(self, case: SceneCase) -> bool:
        """Return whether the review of `case` was read from its file."""
        return bool((file := self._files.get(case)) and file.was_restored)

    def ignore(self, case: SceneCase) -> None:
        """Never save `case`."""
        self._files[case] = None

    def track(
        self, case: SceneCase, path: Path, content: Json | None, is_restored: bool = False
    ) -> None:
        """Save `case` in `path` whenever its review differs from `content`.

        With `is_restored`, the file holds that same review, and is replaced without a backup.
        """
        for other in self.list_cases(path):
            del self._files[other]
        encoded = path.read_bytes() if is_restored and path.exists() else None
        self._files[case] = _ReviewFile(path, content, encoded, is_restored)

    def list_cases(self, path: Path) -> list[SceneCase]:
        """Return the cases that are saved in `path`."""
        return [case for case, file in self._files.items() if file and file.path == path]

    def save(self, number_names: Sequence[str]) -> None:
        """Write each review that has changed. Raises `CadError` if one cannot be written."""
        self._files = {case: file for case, file in self._files.items() if case.node.GetScene()}
        for case, file in self._files.items():
            if file and case.image and case.get_revision() != file.revision:
                _save_case(case, file, number_names)
                file.revision = case.get_revision()


def _save_case(case: SceneCase, file: _ReviewFile, number_names: Sequence[str]) -> None:
    if file.content and file.content["segments"] and case.get_reference("outlines") is None:
        return  # its nodes are being deleted, which must not empty the saved review
    content = serialize_review(case, number_names)
    if content == file.content or not (file.encoded or has_reader_input(content)):
        return
    file.encoded = write_json(file.path, content, file.encoded if content["segments"] else b"")
    file.content = content


def read_json(path: Path) -> Any:
    """Return the content of `path`, or None if it does not exist. Raises `InputError`."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Restore it, or move it.") from error


def write_json(
    path: Path, content: Json, expected: bytes | None = None, backs_up: bool = True
) -> bytes:
    """Replace `path` atomically. A new directory is closed to other users.

    Parameters
    ----------
    path : Path
    content : dict
    expected : bytes, optional
        With `backs_up`, an existing file with other bytes is first copied to NAME.TIME.bak.
    backs_up : bool

    Returns
    -------
    bytes
        What was written.

    Raises
    ------
    CadError
        If the file cannot be written.
    """
    encoded, partial_path = (
        json.dumps(content).encode(),
        path.with_suffix(f".{os.getpid()}.partial"),
    )
    try:
        path.parent.mkdir(0o770, parents=True, exist_ok=True)
        if backs_up and path.exists() and (previous := path.read_bytes()) != expected:
            path.with_suffix(f".{datetime.now():%Y%m%d-%H%M%S-%f}.bak").write_bytes(previous)
        partial_path.write_bytes(encoded)
        partial_path.replace(path)
    except OSError as error:
        message = f"The review cannot be saved in {path.parent} ({error.strerror})."
        raise CadError(message) from error
    return encoded
