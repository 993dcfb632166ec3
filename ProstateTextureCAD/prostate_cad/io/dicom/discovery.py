"""Find the studies in a tree of DICOM files, and read their identities."""

from __future__ import annotations

import datetime
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ...common.errors import InputError
from .files import is_archive, list_archive_members, list_files, walk_files
from .header import DicomHeader, read_header
from .scanning import scan_files

_StudyKey = tuple[str, str]  # the patient key and the study UID


@dataclass(frozen=True)
class StudyIdentity:
    """The patient and study of a file. It is for the screen and private keys, never results."""

    patient_key: str  # the ID and its issuer, or else the name; it links one patient's studies
    patient_id: str
    patient_name: str
    study_uid: str
    date: datetime.date | None
    time: str
    description: str
    accession: str
    birth_date: str = ""

    def is_other_patient(self, other: StudyIdentity) -> bool:
        """Return whether the IDs differ, or the birth dates, or else the family names."""
        if self.patient_key != other.patient_key:
            return True
        if self.birth_date and other.birth_date:
            return self.birth_date != other.birth_date
        names = {each.patient_name.partition("^")[0].strip().casefold() for each in (self, other)}
        return len(names - {""}) > 1


@dataclass(frozen=True)
class FoundStudy:
    """A study. `source` is its `dicom` input: its own directory or archive, or else its files."""

    source: str | list[str]
    identity: StudyIdentity


_EMPTY_IDENTITY = StudyIdentity("", "", "", "", None, "", "", "")


def read_identity(file: str | Path) -> StudyIdentity:
    """Read the patient and study of a DICOM `file`. Raises InputError if it is unreadable."""
    return _parse_identity(read_header(Path(file)))


def read_patient_key(file: str | Path) -> str:
    """Read the patient's ID and its issuer, whose hash links one patient's studies."""
    return read_identity(file).patient_key


def find_studies(root: str | Path) -> list[FoundStudy]:
    """Find the MR studies under a directory or in a zip archive.

    Parameters
    ----------
    root : str or Path

    Returns
    -------
    list of FoundStudy
        By patient and then by date. A corrupt file is assigned to the studies of its directory, and
        reported when they are loaded. Other corrupt files, and each archive that is unreadable or
        nested in another, come last as studies with an empty identity, which fail to load.
    """
    identities: dict[_StudyKey, StudyIdentity] = {}
    study_files: dict[_StudyKey, list[Path]] = defaultdict(list)
    unassigned_groups: list[list[Path]] = []
    unreadable_archives: list[Path] = []
    paths = _list_unpacked_files(Path(root).absolute(), unreadable_archives)
    for _, siblings in groupby(paths, key=lambda path: path.parent):
        study_keys: dict[str, _StudyKey] = {}  # by series UID
        assigned_series: set[object] = set()
        corrupt_files = []
        for file in scan_files(siblings, assigned_series):
            if file.error:
                corrupt_files.append(file.header.path)
                continue
            if file.is_mr:
                key = file.header.patient_key, file.header.get_text("StudyInstanceUID")
                study_keys[file.series_uid] = key
                if key not in identities:
                    identities[key] = _parse_identity(file.header)
            if file.series_uid in study_keys:
                study_files[study_keys[file.series_uid]].append(file.header.path)
                assigned_series |= {file.series_uid} - {""}
        for key in set(study_keys.values()):
            study_files[key] += corrupt_files
        if corrupt_files and not study_keys:
            unassigned_groups.append(corrupt_files)

    study_counts = Counter(
        directory
        for files in study_files.values()
        for directory in {
            d for parent in {f.parent for f in files} for d in (parent, *parent.parents)
        }
    )
    studies = [
        FoundStudy(_choose_source(study_files[key], study_counts), identity)
        for key, identity in identities.items()
    ]
    studies.sort(key=lambda study: _get_sort_key(study.identity))
    study_roots = {Path(study.source) for study in studies if isinstance(study.source, str)}
    unreadable: list[str | list[str]] = [
        str(archive) if is_archive(archive) else [str(archive)] for archive in unreadable_archives
    ]
    unreadable += [
        list(map(str, group))
        for group in unassigned_groups
        if study_roots.isdisjoint(group[0].parents)
    ]
    return studies + [FoundStudy(source, _EMPTY_IDENTITY) for source in unreadable]


def _list_unpacked_files(root: Path, unreadable_archives: list[Path]) -> Iterator[Path]:
    """Yield the files and archive members under `root`, and append to `unreadable_archives`."""
    for file in walk_files(root) if root.is_dir() else list_files(root):
        try:
            paths = list_archive_members(file) if is_archive(file) else [file]
        except InputError:
            unreadable_archives.append(file)
            continue
        unreadable_archives += [path for path in paths if path.suffix.lower() == ".zip"]
        yield from paths


def _choose_source(files: list[Path], study_counts: Counter[Path]) -> str | list[str]:
    directories = {file.parent for file in files}
    root = Path(os.path.commonpath(list(directories)))
    root = next(filter(is_archive, (root, *root.parents)), root)
    is_readable_as_root = is_archive(root) or all(map(Path.is_dir, directories))
    return str(root) if study_counts[root] == 1 and is_readable_as_root else list(map(str, files))


def _get_sort_key(identity: StudyIdentity) -> tuple[str, datetime.date, str, str]:
    return (
        identity.patient_key,
        identity.date or datetime.date.max,
        identity.time,
        identity.study_uid,
    )


def _parse_identity(header: DicomHeader) -> StudyIdentity:
    date = None
    with suppress(ValueError):
        date = datetime.date.fromisoformat(header.get_text("StudyDate").replace(".", ""))
    key = "\\".join(filter(None, (header.get_text("IssuerOfPatientID"), header.patient_key)))
    return StudyIdentity(
        patient_key=header.patient_key and key,
        patient_id=header.decode_text("PatientID", header),
        patient_name=header.decode_text("PatientName", header),
        study_uid=header.get_text("StudyInstanceUID"),
        date=date,
        time=header.get_text("StudyTime"),
        description=header.decode_text("StudyDescription", header),
        accession=header.decode_text("AccessionNumber", header),
        birth_date=header.get_text("PatientBirthDate").replace(".", ""),
    )
