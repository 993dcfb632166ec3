"""The service's durable state: received instances, and results that await delivery.

Each study has `.spool/CASE/` with `images/`, `state.json` and, until delivery, `RESULT_KEY.zip`.
Every file is synchronised and then renamed, so a restart continues from any interruption.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from io import BytesIO
from pathlib import Path
from uuid import uuid4
from zipfile import ZipFile

from ...common.errors import InputError
from ...export.dicom.source import PRODUCT
from ...io.dicom import StudyIdentity, read_identity
from ...io.dicom.header import read_header
from ...io.dicom.scanning import MR_SOP_CLASSES
from ...io.hashing import hash_json
from ...io.output import write_atomically
from ..sources import derive_case_name
from ..worklist import CaseStatus

SPOOL_DIRECTORY_NAME = ".spool"
_STATE_FILE_NAME = "state.json"
_MAX_RESERVE_BYTES = 1 << 30
_RESERVE_FRACTION = 0.1


@dataclass
class StudyState:
    """The content of `state.json`. The field names are the stored keys."""

    status: CaseStatus = "pending"
    message: str = ""
    images_key: str = ""  # of the instances that `status` refers to
    psa: float | None = None
    result_key: str = ""  # of the last result that was queued for delivery
    delivered_to: list[str] = field(default_factory=list)


@dataclass(eq=False)
class SpooledStudy:
    """One study in the spool. Receiving threads write the last three fields, under the lock."""

    directory: Path
    identity: StudyIdentity
    state: StudyState = field(default_factory=StudyState)
    is_modified: bool = True  # since its last analysis started
    last_activity: float = field(default_factory=time.monotonic)
    refused_files: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def images_directory(self) -> Path:
        return self.directory / "images"

    @property
    def outbox_path(self) -> Path:
        return self.directory / f"{self.state.result_key}.zip"


class Spool:
    """Owner-only storage under `output_directory`, which accepts images up to `max_bytes`."""

    def __init__(self, output_directory: Path, max_bytes: int) -> None:
        self.lock = threading.RLock()
        self.refusal = ""  # why the last instance was refused for lack of space, if it was
        self._directory, self._max_bytes = output_directory / SPOOL_DIRECTORY_NAME, max_bytes
        self._studies: dict[str, SpooledStudy] = {}
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self._directory.chmod(0o700)
        synchronise_path(output_directory)
        for path in list(self._directory.iterdir()):
            self._recover(path)
        self._byte_count = _measure_directory(self._directory)

    def list_studies(self) -> list[SpooledStudy]:
        """List the studies, the longest idle first."""
        with self.lock:
            return sorted(self._studies.values(), key=lambda study: study.last_activity)

    def store_instance(self, content: bytes) -> None:
        """Store a DICOM file durably. An object that this product exported is discarded.

        Raises OSError if there is no space, and InputError if the instance is unusable.
        """
        partial = self._directory / f"{uuid4().hex}.partial"
        try:
            with open(
                partial, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            header, identity = read_header(partial), read_identity(partial)
            if header.get_text("Manufacturer") == PRODUCT:
                return
            is_truncated = header.sop_class in MR_SOP_CLASSES and not header.is_image
            if is_truncated or not identity.study_uid or not header.get_text("SOPInstanceUID"):
                raise InputError("The instance lacks its pixel data, study UID or instance UID.")
            # Some anonymisers give every instance the same UID.
            keywords = ("SOPInstanceUID", "SeriesInstanceUID", "InstanceNumber")
            file_name = f"{hash_json(*map(header.get_text, keywords))[:32]}.dcm"
            directory = self._add_file(partial, content, identity, file_name)
            synchronise_path(directory)
        finally:
            partial.unlink(missing_ok=True)

    def has_free_space(self, reserve_fraction: float = 1.0) -> bool:
        """Return whether the disk has this fraction of the reserve that is kept for results."""
        usage = shutil.disk_usage(self._directory)
        reserve_bytes = min(_MAX_RESERVE_BYTES, _RESERVE_FRACTION * usage.total)
        return usage.free >= reserve_fraction * reserve_bytes

    def write_state(self, study: SpooledStudy, state: StudyState) -> None:
        """Store a study's state, and delete the outboxes that it supersedes."""
        write_atomically(study.directory / _STATE_FILE_NAME, json.dumps(asdict(state)).encode())
        synchronise_path(study.directory)
        study.state = state
        for path in study.directory.glob("*.zip"):
            if path != study.outbox_path:
                self.delete_outbox(path)

    def write_outbox(self, study: SpooledStudy, result_key: str, objects: Sequence[bytes]) -> None:
        """Store a copy of a result's DICOM files, so that every retry sends the same objects."""
        stream = BytesIO()
        with ZipFile(stream, "w") as archive:
            for index, content in enumerate(objects):
                archive.writestr(f"{index}.dcm", content)
        self.delete_outbox(path := study.directory / f"{result_key}.zip")
        write_atomically(path, stream.getvalue())
        with self.lock:
            self._byte_count += path.stat().st_size

    def delete_outbox(self, path: Path) -> None:
        """Delete an outbox, if it exists."""
        with self.lock:
            if path.exists():
                self._byte_count -= path.stat().st_size
                path.unlink()

    def delete_if_expired(self, study: SpooledStudy, retention_seconds: float) -> bool:
        """Delete a study whose last instance is older than the retention; return whether it was."""
        with self.lock:
            age_seconds = time.time() - study.images_directory.stat().st_mtime
            if study.is_modified or age_seconds < retention_seconds:
                return False
            expired = study.directory.rename(self._directory / f"{uuid4().hex}.partial")
            del self._studies[study.name]
            self._byte_count -= _measure_directory(expired)
        shutil.rmtree(expired)
        return True

    def _add_file(
        self, partial: Path, content: bytes, identity: StudyIdentity, file_name: str
    ) -> Path:
        """Move a received file into its study's images directory, and return that."""
        name = derive_case_name(identity)
        with self.lock:
            study = self._studies.get(name) or SpooledStudy(self._directory / name, identity)
            path = study.images_directory / file_name
            stored = path.read_bytes() if path.exists() else b""
            study.last_activity = time.monotonic()
            if stored != content:
                study.refused_files.add(file_name)  # until it is stored
                self._check_space(len(content) - len(stored))
                if name not in self._studies:
                    for directory in (study.directory, study.images_directory):
                        directory.mkdir(mode=0o700, exist_ok=True)
                        synchronise_path(directory.parent)
                partial.replace(path)
                self._byte_count += len(content) - len(stored)
                self._studies[name] = study
                study.refused_files.discard(file_name)
                study.is_modified = True
        return study.images_directory

    def _check_space(self, byte_count: int) -> None:
        if self._byte_count + byte_count > self._max_bytes:
            self.refusal = "the stored images have reached --max-disk-gb"
        else:
            self.refusal = "" if self.has_free_space() else "the disk is nearly full"
        if self.refusal:
            raise OSError(errno.ENOSPC, self.refusal)

    def _recover(self, path: Path) -> None:
        """Load a study, or delete the remains of an interrupted write or deletion."""
        first_image = next(path.glob("images/*.dcm"), None)
        if path.suffix == ".partial" or first_image is None:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
            return
        for partial in path.glob(".*.partial"):
            partial.unlink()
        study = SpooledStudy(path, read_identity(first_image))
        if (state_path := path / _STATE_FILE_NAME).exists():
            study.state = StudyState(**json.loads(state_path.read_bytes()))
        is_current = study.state.images_key == compute_images_key(study.images_directory)
        study.is_modified = not is_current or study.state.status == "failed"
        self._studies[study.name] = study


def compute_images_key(directory: Path) -> str:
    """Hash the names, sizes and modification times of the instances in `directory`."""
    statuses = {entry.name: entry.stat() for entry in os.scandir(directory)}
    return hash_json({name: (each.st_size, each.st_mtime_ns) for name, each in statuses.items()})


def read_outbox(path: Path) -> list[bytes]:
    """Read the DICOM files that `Spool.write_outbox` stored."""
    with ZipFile(path) as archive:
        return [archive.read(name) for name in archive.namelist()]


def _measure_directory(directory: Path) -> int:
    return sum(
        path.stat().st_size for path in directory.rglob("*") if path.suffix in (".dcm", ".zip")
    )


def synchronise_path(path: Path) -> None:
    """Make a file or a directory's entries durable. Windows cannot do so read-only."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
