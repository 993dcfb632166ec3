"""The studies of a run, and the private index from their case names to their patients and files.

Paths often contain patients' names, so results contain no path. The index is stored in the user's
cache instead, where Slicer reads it to reopen a study.
"""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.segment_roles import redact_segment_list
from ..execution.cache import get_cache_root
from ..execution.cases import CaseSource, resolve_cases
from ..io.dicom import FoundStudy, StudyIdentity, find_studies
from ..io.hashing import hash_json
from ..io.numbers import normalise_name
from ..io.output import write_atomically
from ..io.selectors import split_selector
from ..io.tables import CaseRow, validate_case_name
from ..study import PATH_INPUTS

_INDEX_NAME_LENGTH = 24
_PATH_START = re.compile(r"(?<![\w.²)])(?:[A-Za-z]:|\\)?[/\\](?=\S)")
_PATH_REMAINDER = re.compile(r"(?:[/\\].*)?[/\\]\S*")


@dataclass(frozen=True)
class StudySource:
    """One study and its provenance. All but `case.name` may identify the patient."""

    case: CaseRow
    found: FoundStudy | None = None  # set for a study from a DICOM tree
    listing: str = ""  # the table or tree, if a correction to it can rename or remove the case

    @property
    def origin(self) -> str:
        """The study's directory, or its T2's file."""
        source = self.case.inputs.get("dicom") or self.case.inputs.get("t2")
        if isinstance(source, list):
            return os.path.commonpath([Path(file).absolute() for file in source])
        return str(Path(source).absolute()) if isinstance(source, str | Path) else ""

    @property
    def patient(self) -> str:
        """The patient's name and ID and the study date, as far as they are known."""
        labels = [self.case.patient]
        if self.found:
            identity = self.found.identity
            labels = [identity.patient_name.replace("^", " "), identity.patient_id]
        return ", ".join(str(label) for label in (*labels, self.case.date) if label)

    def to_index_entry(self) -> dict[str, Any]:
        """Return the entry of the private index. `inputs` are the keywords of `load_study`."""
        entry = {"patient": self.patient, "origin": self.origin, "listing": self.listing}
        return entry | {"inputs": _serialise_inputs(self.case)}


def list_sources(cases: CaseSource) -> list[StudySource]:
    """List the studies of a run.

    Parameters
    ----------
    cases : path or list of CaseRow
        A tree or archive of DICOM files, a case table, a training set, or the cases themselves.

    Returns
    -------
    list of StudySource

    Raises
    ------
    InputError
        If `cases` is unreadable or has no study.
    """
    path = Path(cases).absolute() if isinstance(cases, str | Path) else None
    if path is None or not _is_dicom_tree(path):
        return [StudySource(case, listing=str(path or "")) for case in resolve_cases(cases)]
    sources, name_counts = [], Counter[str]()
    for found in find_studies(path):
        identity = found.identity
        name = derive_case_name(identity, found.source)
        name_counts[name] += 1
        name += f"-{name_counts[name]}" if name_counts[name] > 1 else ""
        case = CaseRow(name, {"dicom": found.source}, date=identity.date)
        sources.append(StudySource(case, found, "" if identity.study_uid else str(path)))
    if not sources:
        raise InputError(f"{path} holds no DICOM MR study. For other files, give a case table.")
    return sources


def derive_case_name(identity: StudyIdentity, fallback: object = "") -> str:
    """Name a DICOM study by a hash of its UID, which is stable and too long to guess.

    `fallback` is hashed in place of a missing UID.
    """
    return f"study-{hash_json(identity.study_uid or fallback, identity.patient_key)[:10]}"


def find_name_errors(names: Sequence[str]) -> list[str | None]:
    """Return, for each case name, why it cannot be a directory's name, or None if it can."""
    errors: list[str | None] = []
    used_names = set()
    for name in names:
        try:
            validate_case_name(name)
            is_duplicate = normalise_name(name) in used_names
            errors.append("an earlier case has the same name." if is_duplicate else None)
        except InputError as error:
            errors.append(str(error))
        used_names.add(normalise_name(name))
    return errors


def get_private_path(file_name: str) -> Path:
    """Return a file's path in the owner-only `keys` directory of the cache, which is created."""
    directory = get_cache_root() / "keys"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory / file_name


def write_source_index(index: dict[str, Any]) -> str:
    """Store a private index and return its name: a content hash, so no run overwrites another's."""
    name = hash_json(index)[:_INDEX_NAME_LENGTH]
    write_atomically(get_private_path(f"{name}.json"), json.dumps(index).encode())
    return name


def read_source_index(name: str) -> dict[str, Any] | None:
    """Read the index called `name`. Return None if this user's cache has no intact copy."""
    try:
        index = json.loads(get_private_path(f"{Path(name).name}.json").read_bytes())
    except (OSError, ValueError):
        return None
    return index if hash_json(index)[:_INDEX_NAME_LENGTH] == name else None


def redact_paths(message: str, case: CaseRow | None = None) -> str:
    """Remove paths, file names and segment names, which may name a patient, from a message.

    Parameters
    ----------
    message : str
    case : CaseRow, optional
        The case that the message is about. Without it, only absolute paths are recognised.

    Returns
    -------
    str

    Examples
    --------
    >>> redact_paths("The T2 /no-such-directory/Smith J/t2.nii does not exist.")
    'The T2 [path] does not exist.'
    """
    if not message:
        return message
    if case and case.location:  # "TABLE, row N"
        message = message.replace(case.location, case.location.rpartition(", ")[2])
    spans = [*_find_absolute_paths(message), *(_find_case_paths(message, case) if case else ())]
    redacted, position = "", 0
    for start, end in sorted(spans):
        if start >= position:
            redacted += f"{message[position:start]}[path]"
        position = max(position, end)
    return redact_segment_list(redacted + message[position:])


def _find_absolute_paths(message: str) -> Iterator[tuple[int, int]]:
    end = 0
    while match := _PATH_START.search(message, end):
        # A name may contain spaces, so the file system decides where the path ends.
        start, candidates = match.start(), range(len(message), match.end(), -1)
        end = next((end for end in candidates if os.path.lexists(message[start:end])), match.end())
        if remainder := _PATH_REMAINDER.match(message, end - (message[end - 1] in "/\\")):
            end = remainder.end()
        yield start, end


def _find_case_paths(message: str, case: CaseRow) -> Iterator[tuple[int, int]]:
    """Find the case's input paths and file names, and table cells that are quoted as paths."""
    patterns = []
    for name in PATH_INPUTS:
        if isinstance(source := case.inputs.get(name), str | Path):
            path, selector = split_selector(source)
            names = [str(path), path.name] if path.suffix else [str(path)]
            patterns += [rf"(?<!\w){re.escape(each)}" for each in names]
            patterns += [rf'(?<=[:"]){re.escape(selector)}'] if selector.strip("0123456789") else []
    for cell in filter(None, case.attributes.values()):
        spellings = {cell, str(Path(cell.replace("\\", "/")))}
        patterns += [rf"(?:(?<=[/\\])|(?<=file )){re.escape(each)}" for each in spellings]
    for pattern in patterns:
        yield from (match.span() for match in re.finditer(rf"{pattern}(?!\w)", message))


def _is_dicom_tree(path: Path) -> bool:
    if path.is_dir():
        return not (path / "training-set.json").exists()
    return path.suffix.lower() == ".zip" or path.name.upper() == "DICOMDIR"


def _serialise_inputs(case: CaseRow) -> dict[str, Any] | None:
    """Return the inputs as JSON values; None for an invalid row, or for images in memory."""
    inputs = dict(case.inputs)
    for name in PATH_INPUTS:
        if isinstance(inputs.get(name), str | Path):
            inputs[name] = Path(inputs[name]).absolute()
    try:
        return None if case.error else json.loads(json.dumps(inputs, default=os.fspath))
    except TypeError:
        return None
