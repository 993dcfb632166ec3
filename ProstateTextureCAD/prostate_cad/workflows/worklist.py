"""The worklist of an output directory, which accumulates the studies of every run."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..diagnostics import ResultStatus
from ..export.versions import FINDINGS_FILE_NAME, get_signed_reading
from ..io.hashing import hash_json
from ..io.output import stage_output_directory, write_atomically
from ..io.tables import SUMMARY_NAME, encode_csv
from ..pipeline.result import build_lesion_rows
from .case_results import REANALYSIS_DIRECTORY_NAME, THUMBNAIL_FILENAME
from .detector import Detector
from .sources import (
    StudySource,
    find_name_errors,
    get_private_path,
    list_sources,
    read_source_index,
    redact_paths,
    write_source_index,
)
from .worklist_page import (
    CaseStatus,
    TriageStatus,
    build_worklist_entry,
    render_worklist,
    sort_by_suspicion,
)

WORKLIST_FILENAME = "worklist.json"
_LOCK_FILENAME = ".prostate-cad-run.lock"
_LOCK_TIMEOUT_SECONDS = 1  # longer than `refresh_worklist` holds the lock
_DEFAULT_SETTINGS = {"method": None, "model": None, "operating_point": "balanced"}
_UNKNOWN_SOURCE: dict[str, Any] = {"patient": "", "origin": "", "inputs": None}
_REANALYSIS_MESSAGE = (
    "Its inputs changed after signing. The signed report is kept, and the new unreviewed result "
    f"is in {REANALYSIS_DIRECTORY_NAME}/."
)
_TOP_LESION_KEYS = ("score", "volume_ml", "zone")
_SUMMARY_COLUMNS = (
    *("case", "status", "message", "method", "model", "patient_score", "gland_volume_ml"),
    *("psa_density", "assessed", "lesions", *(f"top_lesion_{key}" for key in _TOP_LESION_KEYS)),
    *("flags", "warnings", "headline", "pirads", "risk_group", "undelivered"),
)


@dataclass(frozen=True)
class _Row:
    name: str
    status: CaseStatus
    message: str = ""  # redacted
    source: Mapping[str, Any] = field(default_factory=dict)  # its private index entry
    undelivered: Sequence[str] = ()
    is_rejected: bool = False  # its name is invalid, or belongs to another study
    was_clear: bool = False  # as stored, for a findings.json of version 0.2, which has no status


class Worklist:
    """The rows of `directory`, starting from those stored there. Hold `lock_worklist` to write.

    A row stores a status and a message. Scores and readings come from the study's own
    `findings.json`, so a reading that Slicer signs appears with the next write.
    """

    def __init__(self, directory: Path, detector: Detector | None = None) -> None:
        self.directory = directory
        stored = _read_worklist(directory) if (directory / WORKLIST_FILENAME).exists() else {}
        self._index_names = [stored.get("sources") or ""]
        index = read_source_index(self._index_names[0])
        self.has_source_index = index is not None
        self.destinations: list[str] = stored.get("destinations", [])
        self.notices: list[str] = []
        self.model_file = detector.model_file if detector else index and index["model_file"]
        self.settings = {key: stored.get(key, value) for key, value in _DEFAULT_SETTINGS.items()}
        self.settings |= detector.to_json() if detector else {}
        self._rows: dict[str | int, _Row] = {}  # a rejected row has a number as its key
        self._findings: dict[str, tuple[object, dict[str, Any] | None]] = {}
        self._written_state: object = None
        self._load_rows(stored.get("studies", []), index["studies"] if index else {})

    def begin_run(self, names: Collection[str], listings: set[str]) -> None:
        """Drop rejected rows, and rows without a result that their listing no longer names."""
        for key, row in list(self._rows.items()):
            is_removed = row.source.get("listing") in listings - {""} and row.name not in names
            if row.is_rejected or (is_removed and not self._read_findings(row.name)):
                del self._rows[key]

    def is_contested(self, source: StudySource) -> bool:
        """Return whether the result under a case's name may be of an unrelated study."""
        if source.found or not (self.directory / source.case.name / FINDINGS_FILE_NAME).exists():
            return False  # a DICOM study is named after its UID
        if get_signed_reading(self._read_findings(source.case.name)):
            return True
        stored = row.source if (row := self._rows.get(source.case.name)) else {}
        current = {"listing": source.listing, "origin": source.origin}
        return not any(value and stored.get(key) == value for key, value in current.items())

    def set_case(
        self,
        source: StudySource,
        status: CaseStatus,
        message: str = "",
        undelivered: Sequence[str] = (),
    ) -> None:
        """Add or update a study's row. Only the private index keeps `message` unredacted."""
        entry = source.to_index_entry() | {"message": message}
        row = self._rows.get(name := source.case.name)
        is_same_message = row and row.source.get("message") == message
        redacted = row.message if row and is_same_message else redact_paths(message, source.case)
        self._rows[name] = _Row(name, status, redacted, entry, undelivered)

    def reject_case(self, index: int, source: StudySource, message: str) -> None:
        """Add a failed row, until the next run, for the `index`-th case, which has no directory."""
        message = redact_paths(message, source.case)
        self._rows[index] = _Row(source.case.name, "failed", message, is_rejected=True)

    def order_rows(self, keys: Iterable[str | int]) -> None:
        """Move rows to the end of the tables, by case name or by the index of a rejected case."""
        for key in keys:
            if key in self._rows:
                self._rows[key] = self._rows.pop(key)

    def remove_inputs(self, name: str) -> None:
        """Record that a study's images have been deleted."""
        row = self._rows[name]
        self._rows[name] = replace(row, source={**row.source, "origin": "", "inputs": None})

    def set_sources(self, sources: Sequence[StudySource]) -> int:
        """Take the private index entries from `sources`; return the number of rows that match."""
        entries = {source.case.name: source.to_index_entry() for source in reversed(sources)}
        names = entries.keys() & self._rows.keys()
        for name in names:
            self._rows[name] = replace(self._rows[name], source=entries[name])
        return len(names)

    def list_private_entries(self) -> list[dict[str, Any]]:
        """List the entries in reading order, with `patient`, `origin` and `inputs`."""
        entries = []
        for row in self._rows.values():
            entry = self._build_entry(row)
            entry |= {key: row.source.get(key, value) for key, value in _UNKNOWN_SOURCE.items()}
            if row.message and row.source.get("message"):
                entry["message"] = entry["message"].replace(row.message, row.source["message"])
            entries.append(entry)
        return sort_by_suspicion(entries)

    def write_if_changed(self) -> None:
        """Write the files if a row, a notice or a result has changed since the last write."""
        if self._get_state() != self._written_state:
            self.write()

    def write(self) -> None:
        """Write `worklist.json`, `index.html`, both tables, and the private index and page."""
        state, rows = self._get_state(), list(self._rows.values())
        entries = [self._build_entry(row) for row in rows]
        findings = [entry["folder"] and self._read_findings(entry["case"]) for entry in entries]
        summary = [_build_summary_row(*pair) for pair in zip(entries, findings, strict=True)]
        lesions = [
            {"case": row.name, **lesion}
            for row, content in zip(rows, findings, strict=True)
            if content
            for lesion in build_lesion_rows(content["lesions"], content["drawn_lesions"])
        ]
        lesion_columns = ["case", "lesion", "source", "score"]
        lesion_columns = list(dict.fromkeys(lesion_columns + [k for row in lesions for k in row]))
        entries = sort_by_suspicion(entries)
        with stage_output_directory(self.directory, "batch") as staging:
            content = {"format": 1, **self.settings, "sources": self._write_private_files()}
            content |= {"destinations": self.destinations, "notices": self.notices}
            files = {
                SUMMARY_NAME: encode_csv(_SUMMARY_COLUMNS, summary),
                "lesions.csv": encode_csv(lesion_columns, lesions),
                "index.html": render_worklist(entries, self.notices).encode(errors="replace"),
                WORKLIST_FILENAME: json.dumps(content | {"studies": entries}, indent=1).encode(),
            }
            for name, file_content in files.items():  # synchronised, to survive a power failure
                write_atomically(staging / name, file_content)
        self._written_state = state

    def _load_rows(self, entries: Sequence[Mapping[str, Any]], index: Mapping[str, Any]) -> None:
        entries = sorted(entries, key=lambda each: (bool(each.get("rejected")), not each["folder"]))
        errors = find_name_errors([entry["case"] for entry in entries])
        for entry, error in zip(entries, errors, strict=True):
            row = _Row(entry["case"], entry["status"], entry["message"])
            if entry.get("rejected") or (error and not entry["folder"]):
                self._rows[len(self._rows)] = replace(row, is_rejected=True)
            elif (
                entry["status"] not in ("done", "unchanged") or (self.directory / row.name).is_dir()
            ):
                source, undelivered = index.get(row.name, {}), entry.get("undelivered", ())
                was_clear = entry.get("verdict") == TriageStatus.CLEAR
                self._rows[row.name] = replace(
                    row, source=source, undelivered=undelivered, was_clear=was_clear
                )
        for path in sorted(self.directory.glob(f"[!.]*/{FINDINGS_FILE_NAME}")):
            self._rows.setdefault(path.parent.name, _Row(path.parent.name, "done"))

    def _build_entry(self, row: _Row) -> dict[str, Any]:
        if row.is_rejected:
            return build_worklist_entry(row.name, "failed", row.message) | {"rejected": True}
        status, message, findings = row.status, row.message, self._read_findings(row.name)
        if status not in ("done", "unchanged"):
            findings = findings if get_signed_reading(findings) else None
        elif not findings:
            status, message = "failed", f"Its {FINDINGS_FILE_NAME} is missing or damaged."
        if get_signed_reading(findings) and self._is_reanalysed(row.name):
            message = f"{message} {_REANALYSIS_MESSAGE}".strip()
        if findings and row.was_clear:
            findings = {"status": ResultStatus.CLEAR} | findings
        entry = build_worklist_entry(row.name, status, message, findings)
        has_thumbnail = (self.directory / row.name / THUMBNAIL_FILENAME).exists()
        return entry | {"undelivered": list(row.undelivered), "has_thumbnail": has_thumbnail}

    def _is_reanalysed(self, name: str) -> bool:
        reanalysis_version = self._get_findings_version(f"{name}/{REANALYSIS_DIRECTORY_NAME}")
        return reanalysis_version[:1] > self._get_findings_version(name)[:1]

    def _read_findings(self, name: str) -> dict[str, Any] | None:
        """Read a study's findings, cached until the file changes. None if it is unreadable."""
        version = self._get_findings_version(name)
        if name not in self._findings or self._findings[name][0] != version:
            findings = None
            with suppress(OSError, ValueError):
                findings = json.loads((self.directory / name / FINDINGS_FILE_NAME).read_bytes())
                findings.pop("provenance", None)
            self._findings[name] = version, findings
        return self._findings[name][1]

    def _get_findings_version(self, name: str) -> tuple[int, ...]:
        try:
            status = (self.directory / name / FINDINGS_FILE_NAME).stat()
        except (OSError, ValueError):
            return ()
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _get_state(self) -> object:
        rows = [(row, self._get_findings_version(row.name)) for row in self._rows.values()]
        return rows, list(self.notices)

    def _write_private_files(self) -> str | None:
        """Write the index and the page with names; return the index's name.

        If the cache is unwritable, return the last name: without an index, Slicer asks the user
        where the studies are.
        """
        studies = {row.name: row.source for row in self._rows.values() if row.source}
        if not studies:
            return self._index_names[-1] or None
        try:
            name = write_source_index({"model_file": self.model_file, "studies": studies})
            base_url = f"{self.directory.absolute().as_uri()}/"
            page = render_worklist(self.list_private_entries(), self.notices, base_url)
            write_atomically(
                get_private_worklist_path(self.directory), page.encode(errors="replace")
            )
            self._index_names = [*(each for each in self._index_names if each != name), name]
            # The first may belong to a copy of the directory, and a reader may hold the last two.
            while len(self._index_names) > 3:
                get_private_path(f"{self._index_names.pop(1)}.json").unlink(missing_ok=True)
        except OSError:
            return None
        return name


@contextmanager
def lock_worklist(directory: Path) -> Iterator[None]:
    """Create `directory`, and reserve it for one batch or service.

    Raises InputError if another run holds it, or if it is unwritable.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(directory / _LOCK_FILENAME, timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another batch or service is writing to {directory}: wait for it to end, or choose "
            "another directory."
        ) from None
    except OSError as error:
        raise InputError(f"{directory} cannot be written to ({error.strerror}).") from error
    try:
        yield
    finally:
        lock.release()


def open_worklist(directory: str | Path, source: str | Path | None = None) -> dict[str, Any]:
    """Read a worklist, with each study's `patient`, `origin` and `inputs`.

    Parameters
    ----------
    directory : path
        The output directory of `batch` or `serve`.
    source : path, optional
        The tree or table that the batch was run on. Required if `sources_known` is false, since
        the private index is in the cache of the user who ran it.

    Returns
    -------
    dict
        The keys of `worklist.json`, `sources_known` and `model_file`.

    Raises
    ------
    InputError
        If there is no readable worklist, or `source` has none of its studies.
    """
    stored, worklist = _read_worklist(Path(directory)), Worklist(Path(directory))
    if source is not None and not worklist.set_sources(list_sources(source)):
        raise InputError(f"{source} holds none of the studies of this worklist.")
    return stored | {
        "destinations": worklist.destinations,
        "sources_known": worklist.has_source_index or source is not None,
        "model_file": worklist.model_file,
        "studies": worklist.list_private_entries(),
    }


def list_studies(source: str | Path) -> dict[str, Any]:
    """Return the same as `open_worklist` for a DICOM tree or table that has not been analysed."""
    studies = [
        build_worklist_entry(each.case.name, "failed" if error else "pending", error)
        | each.to_index_entry()
        for each in list_sources(source)
        for error in [each.case.error or ""]
    ]
    extras = {"destinations": [], "sources_known": True, "model_file": None}
    return {"format": 1, **_DEFAULT_SETTINGS, **extras, "studies": studies}


def refresh_worklist(directory: str | Path) -> None:
    """Rewrite a worklist's files after a reading was signed, unless a run will do so."""
    directory = Path(directory)
    if (directory / WORKLIST_FILENAME).exists():
        with suppress(InputError, OSError), lock_worklist(directory):
            Worklist(directory).write()


def get_private_worklist_path(directory: Path) -> Path:
    """Return the path of the private copy of `index.html`, which names the patients."""
    return get_private_path(f"worklist-{hash_json(str(directory.resolve()))[:12]}.html")


def _read_worklist(directory: Path) -> dict[str, Any]:
    try:
        content = json.loads((directory / WORKLIST_FILENAME).read_bytes())
        if all({"case", "status", "message", "folder"} <= set(each) for each in content["studies"]):
            return dict(content)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(
        f"{directory} holds no readable {WORKLIST_FILENAME}: delete any damaged one, and run batch "
        "into the directory."
    )


def _build_summary_row(
    entry: Mapping[str, Any], findings: Mapping[str, Any] | None
) -> dict[str, Any]:
    row = {**entry, "flags": None, "undelivered": " ".join(entry["undelivered"])}
    if findings:
        top_lesion = findings["lesions"][0] if findings["lesions"] else {}
        row["assessed"] = findings["assessed"]
        row |= {f"top_lesion_{key}": top_lesion.get(key) for key in _TOP_LESION_KEYS}
        row |= {key: " ".join(findings[key]) for key in ("flags", "warnings")}
    return row
