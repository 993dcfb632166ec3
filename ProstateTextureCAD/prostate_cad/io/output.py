"""Atomic writes of files and of output directories."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from ..common.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file with all of `content`, or leave it unchanged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{uuid4().hex}.partial")
    try:
        with partial_path.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def stage_output_directory(
    directory: Path,
    kind: str,
    completion_file: str | None = None,
    input_hashes: Collection[str] = (),
) -> Iterator[Path]:
    """Yield a staging directory whose files replace those of the earlier run in `directory`.

    A hidden manifest records the hash of each file written, and only those files are ever replaced
    or removed. If the block raises, `directory` is unchanged.

    Parameters
    ----------
    directory : Path
        Locked until the block ends.
    kind : str
        Names the manifest, so that different commands can share a directory.
    completion_file : str, optional
        Marks a complete result: it is removed first and published last.
    input_hashes : collection of str
        The run's own inputs. A file with one of these hashes is not removed.

    Raises
    ------
    InputError
        If `directory` is locked or unwritable, or a file outside the manifest would be overwritten.
    """
    from filelock import FileLock, Timeout

    is_new = not directory.exists()
    manifest_path = directory / f".prostate-cad-{kind}.json"
    lock = FileLock(manifest_path.with_suffix(".lock"), blocking=False)
    # Unlike a temporary directory, this one inherits the permissions of its parent.
    staging = manifest_path.with_suffix(".partial")
    with ExitStack() as cleanup:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            cleanup.callback(_release_directory, directory, lock, is_new)
            cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
            shutil.rmtree(staging, ignore_errors=True)  # left by a killed run
            staging.mkdir()
        except Timeout:
            raise InputError(
                f"Another run is writing to {directory}: wait for it, or choose another directory."
            ) from None
        except OSError as error:
            raise InputError(f"{directory} cannot be written to ({error.strerror}).") from error
        yield staging
        _publish_files(staging, directory, manifest_path, completion_file, input_hashes)


def _release_directory(directory: Path, lock: BaseFileLock, is_new: bool) -> None:
    """Unlock a directory, and remove it if it was created for a run that wrote nothing."""
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink(missing_ok=True)
        if is_new:
            directory.rmdir()


def is_intact(directory: Path, kind: str) -> bool:
    """Return whether `directory` holds a complete, unmodified run of this `kind`."""
    entries = _read_manifest(directory / f".prostate-cad-{kind}.json")
    return bool(entries) and len(_filter_unmodified(directory, entries)) == len(entries)


def list_written_files(directory: Path, kind: str) -> list[str]:
    """List the unmodified files of the last run of this `kind`, by relative path."""
    entries = _read_manifest(directory / f".prostate-cad-{kind}.json")
    return [name for name, _ in _filter_unmodified(directory, entries)]


def copy_written_files(directory: Path, kind: str, target_directory: Path) -> None:
    """Copy the files of `list_written_files` to `target_directory`, and flush them to disk."""
    for name in list_written_files(directory, kind):
        write_atomically(target_directory / name, (directory / name).read_bytes())


def _publish_files(
    staging: Path,
    directory: Path,
    manifest_path: Path,
    completion_file: str | None,
    input_hashes: Collection[str],
) -> None:
    new_entries = sorted(
        (path.relative_to(staging).as_posix(), hash_file(path))
        for path in staging.rglob("*")
        if path.is_file()
    )
    old_entries = [
        entry
        for entry in _filter_unmodified(directory, _read_manifest(manifest_path))
        if entry[1] not in input_hashes
    ]
    owned_names = {name for name, _ in old_entries}
    for name, digest in new_entries:
        target = directory / name
        if name not in owned_names and target.exists() and hash_file(target) != digest:
            raise InputError(
                f"{target} is an input, was not written by this command or has been edited since, "
                "and would be overwritten: move it, or choose another output directory."
            )
    # While files move, the manifest lists both runs, so a rerun can finish after a crash.
    write_atomically(manifest_path, json.dumps([*old_entries, *new_entries]).encode())
    # Other files are replaced in one step, so a concurrent reader never finds them missing.
    obsolete_names = owned_names - ({name for name, _ in new_entries} - {completion_file})
    for name in sorted(obsolete_names, key=lambda name: name != completion_file):
        (directory / name).unlink()
    for name, _ in sorted(new_entries, key=lambda entry: entry[0] == completion_file):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(directory / name)
    write_atomically(manifest_path, json.dumps(new_entries).encode())


def _read_manifest(manifest_path: Path) -> list[tuple[str, str]]:
    try:
        return [(str(name), str(digest)) for name, digest in json.loads(manifest_path.read_bytes())]
    except (FileNotFoundError, ValueError, TypeError):
        return []


def _filter_unmodified(directory: Path, entries: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [
        (name, digest)
        for name, digest in entries
        if (path := directory / name).is_file()
        and path.resolve().is_relative_to(directory.resolve())
        and hash_file(path) == digest
    ]
