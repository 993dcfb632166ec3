"""The service's main loop: schedules analyses and deliveries, and updates the worklist."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ...common.errors import InputError
from ...execution.cases import format_error
from ...execution.executors import TaskExecutor
from ...export.versions import FINDINGS_FILE_NAME
from ...io.dicom import FoundStudy
from ...io.tables import CaseRow
from ..clinical import ClinicalTable, PsaLookup, read_clinical_table
from ..detector import Detector
from ..sources import StudySource
from ..worklist import Worklist, get_private_worklist_path, lock_worklist
from .analysis import MAX_LEAD_SECONDS, AnalysisOutcome, AnalysisTask, analyse_study, warm_up_worker
from .delivery import Backoff, DeliveryQueue
from .network import parse_caller, parse_destination
from .receiver import StorageReceiver
from .sender import read_outgoing_objects
from .settings import ServiceSettings
from .spool import Spool, SpooledStudy, compute_images_key

_LOGGER = logging.getLogger(__name__)
_POLL_SECONDS = 0.05
_MAINTENANCE_SECONDS = 0.5
_MAX_RETRY_DELAY_SECONDS = 900
_WORKLIST_TIME_FRACTION = 0.05  # of the main thread, however long the worklist grows


@dataclass(frozen=True)
class _Analysis:
    future: Future[AnalysisOutcome | InputError]
    images_key: str
    psa: PsaLookup


def serve(settings: ServiceSettings, detector: Detector, stop_event: threading.Event) -> None:
    """Receive, analyse and deliver studies until `stop_event` is set.

    Parameters
    ----------
    settings : ServiceSettings
    detector : Detector
    stop_event : threading.Event

    Raises
    ------
    InputError
        If a setting is invalid, the port is in use, or another run writes to the directory.
    """
    callers = [parse_caller(text) for text in settings.callers]
    destinations = dict.fromkeys(parse_destination(text) for text in settings.destinations)
    incoming, outgoing = settings.incoming_tls, settings.outgoing_tls
    server_context = incoming.create_server_context() if incoming else None
    client_context = outgoing.create_client_context() if outgoing else None
    clinical = _WatchedTable(settings.clinical_table)
    directory = settings.output_directory.absolute()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_worklist(directory), ExitStack() as cleanup:
        worklist = Worklist(directory, detector)
        worklist.destinations = list(map(str, destinations))
        spool = Spool(directory, int(settings.max_disk_gb * 1e9))
        max_instance_bytes = int(settings.max_instance_mb * 1e6)
        receiver = StorageReceiver(
            spool, settings.ae_title, callers, settings.max_associations, max_instance_bytes
        )
        queues = [
            DeliveryQueue(spool, destination, settings.ae_title, client_context)
            for destination in destinations
        ]
        executor = cleanup.enter_context(TaskExecutor(settings.jobs, keep_warm=True))
        scheduler = _Scheduler(settings, detector, spool, worklist, clinical, executor, queues)
        port = receiver.start(settings.host, settings.port, server_context)
        cleanup.callback(scheduler.close)
        cleanup.callback(receiver.stop)
        scheduler.start()
        _LOGGER.info("Listening as %s on %s, port %d.", settings.ae_title, settings.host, port)
        _LOGGER.info("Worklist with patients' names: %s", get_private_worklist_path(directory))
        while not stop_event.is_set():
            scheduler.update()
            time.sleep(_POLL_SECONDS)


class _WatchedTable:
    """The clinical table, reread when its file changes. An unreadable version is ignored."""

    def __init__(self, path: Path | None) -> None:
        self.is_unreadable = False
        self._path = path
        self._version = self._read_version()
        self.table = read_clinical_table(path) if path else ClinicalTable()

    def reload(self) -> bool:
        """Reread the file if it has changed; return whether the table was replaced."""
        if not self._path or (version := self._read_version()) == self._version:
            return False
        self._version = version
        try:
            self.table, self.is_unreadable = read_clinical_table(self._path), False
        except InputError:
            _LOGGER.warning("The clinical table is unreadable: its last version stays in use.")
            self.is_unreadable = True
        return not self.is_unreadable

    def _read_version(self) -> tuple[int, ...]:
        try:
            status = self._path.stat() if self._path else None
        except OSError:
            return ()
        return (status.st_mtime_ns, status.st_ctime_ns, status.st_size) if status else ()


class _Scheduler:
    """All state changes but the receipt of instances. Every method runs in the main thread."""

    def __init__(
        self,
        settings: ServiceSettings,
        detector: Detector,
        spool: Spool,
        worklist: Worklist,
        clinical: _WatchedTable,
        executor: TaskExecutor,
        queues: Sequence[DeliveryQueue],
    ) -> None:
        self._settings, self._detector, self._spool = settings, detector, spool
        self._worklist, self._clinical = worklist, clinical
        self._executor, self._queues = executor, queues
        self._analyses: dict[SpooledStudy, _Analysis] = {}
        self._retries: dict[SpooledStudy, Backoff] = {}
        self._errors: dict[str, str] = {}  # the current error of each activity
        self._maintenance_time = 0.0

    def start(self) -> None:
        """Write the recovered worklist, and load the models in every worker."""
        self._apply_clinical_table()
        self._update_worklist()
        if self._spool.has_free_space():  # on a full disk, deliveries must go on to free it
            self._worklist.write()  # raises, unlike the later writes
        for _ in range(self._executor.job_count):
            self._executor.submit(warm_up_worker, self._detector)

    def update(self) -> None:
        """Do all that is due."""
        for study, analysis in list(self._analyses.items()):
            if analysis.future.done():
                del self._analyses[study]
                self._finish_analysis(study, analysis)
        studies = self._spool.list_studies()
        for queue in self._queues:
            with self._log_errors(f"Recording deliveries to {queue.name}"):
                queue.update(studies)
        with self._log_errors("Starting analyses"):
            self._start_analyses(studies)
        if (start := time.monotonic()) >= self._maintenance_time:
            if self._clinical.reload():
                self._apply_clinical_table()
            with self._log_errors("Deleting delivered and expired data"):
                self._delete_finished_data(studies)
            with self._log_errors("Writing the worklist"):
                self._update_worklist()
                self._worklist.write_if_changed()
            pause_seconds = (time.monotonic() - start) / _WORKLIST_TIME_FRACTION
            self._maintenance_time = start + max(_MAINTENANCE_SECONDS, pause_seconds)

    def close(self) -> None:
        """Finish the active transfers, and write the worklist. Analyses resume at restart."""
        with self._log_errors("Stopping"):
            for queue in self._queues:
                queue.close()
            self._update_worklist()
            self._worklist.write_if_changed()

    def _start_analyses(self, studies: Sequence[SpooledStudy]) -> None:
        lead_seconds = min(MAX_LEAD_SECONDS, self._settings.idle_seconds / 2)
        for study in studies:
            if len(self._analyses) >= self._executor.job_count:
                return
            retry = self._retries.get(study)
            with self._spool.lock:
                idle_time = study.last_activity + self._settings.idle_seconds
                remaining_seconds = idle_time - time.monotonic()
                is_due = study.is_modified or (retry and retry.is_due)
                if not is_due or remaining_seconds > lead_seconds or study in self._analyses:
                    continue
                images_key, study.is_modified = compute_images_key(study.images_directory), False
            psa, directory = self._find_psa(study), self._worklist.directory / study.name
            task = AnalysisTask(
                _build_source(study, psa.value).case,
                directory,
                images_key,
                time.time() + remaining_seconds,
                has_expired=not study.state.result_key
                and (directory / FINDINGS_FILE_NAME).exists(),
            )
            future = self._executor.submit(analyse_study, task, self._detector)
            self._analyses[study] = _Analysis(future, images_key, psa)

    def _finish_analysis(self, study: SpooledStudy, analysis: _Analysis) -> None:
        with self._spool.lock:
            if study.is_modified:
                return  # instances arrived meanwhile, so it may have read half a series
        try:
            if isinstance(outcome := analysis.future.result(), InputError):
                raise outcome
            # A decoder's temporary file can fail on a full disk, which looks like a damaged image.
            is_disk_full = outcome.status == "failed" and not self._spool.has_free_space(0.5)
            if not (outcome.is_transient or is_disk_full):
                self._record_outcome(study, analysis, outcome)
                return
            message = outcome.message
        except Exception as error:
            message = format_error(error).partition("\n")[0]  # pydicom appends a traceback
        _LOGGER.warning("%s: failed, and will be retried. The worklist has the cause.", study.name)
        retry = self._retries.setdefault(study, Backoff(_MAX_RETRY_DELAY_SECONDS))
        retry.record_failure(f"{message} It will be retried.")

    def _record_outcome(
        self, study: SpooledStudy, analysis: _Analysis, outcome: AnalysisOutcome
    ) -> None:
        state = replace(
            study.state,
            status=outcome.status,
            message=outcome.message,
            images_key=analysis.images_key,
            psa=analysis.psa.value,
        )
        if outcome.result_key and outcome.result_key != state.result_key:
            directory = self._worklist.directory / study.name
            if self._queues and (objects := read_outgoing_objects(directory, include_signed=False)):
                self._spool.write_outbox(study, outcome.result_key, objects)
            state = replace(state, result_key=outcome.result_key, delivered_to=[])
        self._spool.write_state(study, state)
        self._retries.pop(study, None)
        _LOGGER.info("%s: %s.", study.name, outcome.status)

    def _find_psa(self, study: SpooledStudy) -> PsaLookup:
        """Look up the PSA. A study keeps its value when its row leaves the table."""
        lookup = self._clinical.table.find_psa(study.identity.accession, study.identity.patient_id)
        return lookup if lookup != PsaLookup() else PsaLookup(study.state.psa)

    def _apply_clinical_table(self) -> None:
        """Schedule every study whose PSA differs from the one that it is analysed with."""
        for study in self._spool.list_studies():
            analysis = self._analyses.get(study)
            if self._find_psa(study).value != (analysis.psa.value if analysis else study.state.psa):
                study.is_modified = True

    def _delete_finished_data(self, studies: Sequence[SpooledStudy]) -> None:
        retention_seconds = self._settings.retention_days * 86400
        for study in studies:
            if self._is_pending(study) or any(queue.is_waiting(study) for queue in self._queues):
                continue
            self._spool.delete_outbox(study.outbox_path)
            self._update_row(study)
            if self._spool.delete_if_expired(study, retention_seconds):
                self._worklist.remove_inputs(study.name)
                _LOGGER.info("%s: images deleted after their retention.", study.name)

    def _is_pending(self, study: SpooledStudy) -> bool:
        return study.is_modified or study in self._analyses or study in self._retries

    def _update_worklist(self) -> None:
        for study in self._spool.list_studies():
            self._update_row(study)
        notices = {
            f"Instances are being refused: {self._spool.refusal}.": self._spool.refusal,
            "The clinical table is unreadable: PSA may be missing.": self._clinical.is_unreadable,
        }
        self._worklist.notices = [text for text, is_active in notices.items() if is_active]

    def _update_row(self, study: SpooledStudy) -> None:
        status, message = study.state.status, study.state.message
        if retry := self._retries.get(study):
            status, message = "failed", retry.error
        elif self._is_pending(study):
            status, message = "pending", ""
        messages = [message, self._find_psa(study).error]
        if count := len(study.refused_files):
            messages.append(f"{count} of its instances were refused for lack of space: resend it.")
        self._worklist.set_case(
            _build_source(study, study.state.psa),
            status,
            " ".join(filter(None, messages)),
            [queue.describe_delay(study) for queue in self._queues if queue.is_waiting(study)],
        )

    @contextmanager
    def _log_errors(self, activity: str) -> Iterator[None]:
        """Log a file error once, and continue: the next update repeats the activity."""
        try:
            yield
        except (OSError, InputError) as error:
            cause = (error.strerror if isinstance(error, OSError) else None) or str(error)
            if self._errors.get(activity) != cause:
                _LOGGER.error("%s failed, and will be retried: %s", activity, cause)
            self._errors[activity] = cause
        else:
            self._errors.pop(activity, None)


def _build_source(study: SpooledStudy, psa: float | None) -> StudySource:
    images = str(study.images_directory)
    inputs = {"dicom": images} | ({} if psa is None else {"psa": psa})
    case = CaseRow(study.name, inputs, date=study.identity.date)
    return StudySource(case, FoundStudy(images, study.identity))
