"""Detection on many studies, into a directory with a worklist."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..execution.cases import CaseOutcome, CaseSource, process_cases
from ..execution.executors import ProgressCallback, TaskExecutor
from ..export.result_files import FINDINGS_FILE_NAME
from ..io.tables import SUMMARY_NAME, CaseRow
from ..pipeline.model import Model
from .case_results import archive_unsigned_result, is_result_current, update_result
from .clinical import ClinicalTable, read_clinical_table
from .detector import Detector
from .sources import StudySource, find_name_errors, list_sources
from .worklist import Worklist, lock_worklist
from .worklist_page import CaseStatus

_REFRESH_SECONDS = 60
_HASHING_THREAD_COUNT = 4  # hashlib releases the GIL


@dataclass(frozen=True)
class BatchOutcome:
    """The outcome of one case.

    Attributes
    ----------
    case : CaseRow
    status : {"done", "unchanged", "failed"}
    folder : Path or None
        The case's directory; None if its name is invalid or belongs to another study.
    message : str
        Why it failed, or a caveat on its result.
    findings : dict or None
        The content of its `findings.json`.
    """

    case: CaseRow
    status: CaseStatus
    folder: Path | None
    message: str = ""
    findings: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class _BatchItem:
    """A case as the workers receive it."""

    source: StudySource
    directory: Path | None
    error: str | None
    is_contested: bool  # the directory's result may be of another study, and must not be replaced
    caveat: str


def batch(
    cases: CaseSource,
    out: str | Path,
    method: str | None = None,
    model: Model | str | Path | None = None,
    *,
    operating_point: str = "balanced",
    clinical: str | Path | None = None,
    on_case: Callable[[BatchOutcome], None] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> list[BatchOutcome]:
    """Run detection on many studies. A bad study fails alone, and an unchanged one is skipped.

    The worklist keeps the studies of earlier runs, and a signed reading is never replaced.

    Parameters
    ----------
    cases : path or list of CaseRow
        A tree of DICOM studies, a case table or a training set.
    out : path
        Receives `CASE/` as from `detect`, `index.html`, `worklist.json`, `summary.csv` and
        `lesions.csv`.
    method, model, operating_point
        As for `detect`.
    clinical : path, optional
        A table of PSA by accession number or patient ID, for the cases that have none.
    on_case : callable, optional
        Called in this process with each `BatchOutcome`. If it raises, the case has failed.
    jobs : int, optional
        Local processes; by default one per core, up to 8.
    scheduler : str, optional
        The address of a running Dask scheduler, to use instead.
    progress : callable, optional
        Called with a status message and the completed fraction.

    Returns
    -------
    list of BatchOutcome
        In the order of `cases`.

    Raises
    ------
    InputError
        If an argument would fail every study, or another run is writing to `out`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     table = Path(directory, "cases.csv")
    ...     _ = table.write_text("case,t2\\na,missing.nii.gz")
    ...     [outcome.status for outcome in batch(table, Path(directory, "out"))]
    ['failed']
    """
    directory, detector = (
        Path(out).absolute(),
        Detector.from_options(method, model, operating_point),
    )
    clinical_table = read_clinical_table(Path(clinical)) if clinical else None
    if progress:
        progress("Finding the studies, and checking earlier results", 0)
    sources = list_sources(cases)
    outcomes: dict[int, BatchOutcome] = {}

    def finish_case(index: int, status: CaseStatus, error: Exception | None = None) -> None:
        outcome = outcomes[index] = _report_outcome(items[index], status, error, on_case)
        if outcome.folder:
            worklist.set_case(items[index].source, outcome.status, outcome.message)
        else:
            worklist.reject_case(index, items[index].source, outcome.message)

    def write_worklist() -> None:
        worklist.order_rows(
            index if index in outcomes and not outcomes[index].folder else source.case.name
            for index, source in enumerate(sources)
        )
        worklist.write()

    def is_current(item: _BatchItem) -> bool:
        return bool(
            item.directory and is_result_current(item.source.case, item.directory, detector)
        )

    with TaskExecutor(jobs, scheduler, progress) as executor, lock_worklist(directory):
        worklist = Worklist(directory, detector)
        items = _plan_items(sources, worklist, clinical_table)
        with ThreadPoolExecutor(_HASHING_THREAD_COUNT) as threads:
            is_unchanged = list(threads.map(is_current, items))
        for item, is_skipped in zip(items, is_unchanged, strict=True):
            if item.directory and not item.is_contested:
                worklist.set_case(item.source, "unchanged" if is_skipped else "pending")
        write_worklist()  # if the run is killed, "pending" marks the results that are out of date
        write_time = time.monotonic()
        try:
            for index in (index for index, is_skipped in enumerate(is_unchanged) if is_skipped):
                finish_case(index, "unchanged")
            indices = [index for index in range(len(items)) if index not in outcomes]
            pending = [items[index] for index in indices]
            for task in process_cases(executor, "Detecting", _process_item, pending, detector):
                finish_case(indices[task.index], task.value or "failed", task.error)
                if time.monotonic() - write_time > _REFRESH_SECONDS:  # reading can begin meanwhile
                    with suppress(OSError, InputError):  # a spreadsheet may hold a table open
                        write_worklist()
                    write_time = time.monotonic()
        finally:
            write_worklist()
    return [outcomes[index] for index in range(len(items))]


def _plan_items(
    sources: Sequence[StudySource], worklist: Worklist, clinical_table: ClinicalTable | None
) -> list[_BatchItem]:
    names = [source.case.name for source in sources]
    worklist.begin_run(set(names), {source.listing for source in sources})
    items = []
    for source, name_error in zip(sources, find_name_errors(names), strict=True):
        caveat = ""
        if clinical_table and source.case.inputs.get("psa") is None and not source.case.error:
            psa = clinical_table.find_case_psa(source)
            inputs = {**source.case.inputs, **({} if psa.value is None else {"psa": psa.value})}
            source, caveat = replace(source, case=replace(source.case, inputs=inputs)), psa.error
        directory = None if name_error else worklist.directory / source.case.name
        is_contested = bool(directory) and worklist.is_contested(source)
        error = source.case.error or name_error
        items.append(_BatchItem(source, directory, error, is_contested, caveat))
    return items


def _process_item(item: _BatchItem, detector: Detector) -> CaseStatus:
    assert item.directory
    if not (item.directory.parent / SUMMARY_NAME).exists():
        raise InputError(f"a worker cannot see {item.directory.parent}: use a shared file system.")
    update = update_result(
        item.source.case, item.directory, detector, may_replace_study=not item.is_contested
    )
    return update.status


def _report_outcome(
    item: _BatchItem,
    status: CaseStatus,
    error: Exception | None,
    on_case: Callable[[BatchOutcome], None] | None,
) -> BatchOutcome:
    """Build a case's outcome and pass it to `on_case`. Archive the earlier result of a failure."""
    case = item.source.case
    if error:
        directory = None if item.is_contested else item.directory
        note = archive_unsigned_result(directory) if directory else ""
        message = CaseOutcome(0, case, error=error).message + note
        outcome = BatchOutcome(case, "failed", directory, message)
    else:
        assert item.directory
        findings = None
        with suppress(OSError):  # Slicer may be replacing it with a signed one
            findings = json.loads((item.directory / FINDINGS_FILE_NAME).read_bytes())
        outcome = BatchOutcome(case, status, item.directory, item.caveat, findings)
    try:
        if on_case:
            on_case(outcome)
    except Exception as callback_error:
        message = CaseOutcome(0, case, error=callback_error).message
        return BatchOutcome(case, "failed", outcome.folder, message)
    return outcome
