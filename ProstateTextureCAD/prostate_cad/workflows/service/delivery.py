"""Delivering spooled results to one destination, with retries."""

from __future__ import annotations

import logging
import ssl
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from .network import Destination
from .sender import StoreRefusedError, parse_object, store_datasets
from .spool import Spool, SpooledStudy, read_outbox

_LOGGER = logging.getLogger(__name__)
_MAX_CONNECTION_DELAY_SECONDS = 30
_MAX_REFUSAL_DELAY_SECONDS = 900


@dataclass
class Backoff:
    """An exponential delay between attempts, from 1 s to `max_seconds`."""

    max_seconds: float
    error: str = ""
    _delay_seconds: float = 1
    _retry_time: float = 0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._retry_time

    def record_failure(self, error: str) -> None:
        """Postpone the next attempt."""
        self.error, self._retry_time = error, time.monotonic() + self._delay_seconds
        self._delay_seconds = min(2 * self._delay_seconds, self.max_seconds)


@dataclass
class _Transfer:
    """The progress of one outbox. After a restart, all its objects are sent again."""

    backoff: Backoff = field(default_factory=lambda: Backoff(_MAX_REFUSAL_DELAY_SECONDS))
    stored_uids: set[str] = field(default_factory=set)


class DeliveryQueue:
    """Sends outboxes to `destination` one at a time, in its own thread."""

    def __init__(
        self, spool: Spool, destination: Destination, ae_title: str, context: ssl.SSLContext | None
    ) -> None:
        self.name = str(destination)
        self._spool, self._destination = spool, destination
        self._ae_title, self._context = ae_title, context
        self._thread = ThreadPoolExecutor(1)
        self._connection = Backoff(_MAX_CONNECTION_DELAY_SECONDS)
        self._transfers: dict[Path, _Transfer] = {}  # by outbox
        self._active: tuple[SpooledStudy, Path, Future[None]] | None = None

    def update(self, studies: Sequence[SpooledStudy]) -> None:
        """Record a finished transfer, and start the next one that is due."""
        if self._active:
            if not self._active[2].done():
                return
            active, self._active = self._active, None
            self._finish_transfer(*active)
        waiting = {study.outbox_path: study for study in studies if self.is_waiting(study)}
        self._transfers = {path: self._transfers.get(path) or _Transfer() for path in waiting}
        for path, transfer in self._transfers.items():
            if self._connection.is_due and transfer.backoff.is_due:
                future = self._thread.submit(self._send_outbox, path, transfer.stored_uids)
                self._active = waiting[path], path, future
                break

    def is_waiting(self, study: SpooledStudy) -> bool:
        """Return whether a study has a result that this destination has not stored."""
        is_undelivered = study.state.result_key and self.name not in study.state.delivered_to
        return bool(is_undelivered) and study.outbox_path.exists()

    def describe_delay(self, study: SpooledStudy) -> str:
        """Describe, for the worklist, why a waiting result is not delivered."""
        transfer = self._transfers.get(study.outbox_path)
        error = self._connection.error or (transfer and transfer.backoff.error)
        return f"Not delivered: {error} Retrying." if error else f"Queued for {self.name}."

    def close(self) -> None:
        """Wait for the active transfer, and record it."""
        self._thread.shutdown()
        self.update([])

    def _send_outbox(self, path: Path, stored_uids: set[str]) -> None:
        datasets = [parse_object(content) for content in read_outbox(path)]
        remaining = [dataset for dataset in datasets if dataset.SOPInstanceUID not in stored_uids]
        store_datasets(remaining, self._destination, self._ae_title, self._context)

    def _finish_transfer(self, study: SpooledStudy, path: Path, future: Future[None]) -> None:
        transfer, error = self._transfers[path], future.exception()
        if isinstance(error, ConnectionError):
            _LOGGER.warning("%s: not delivered. %s", study.name, error)
            self._connection.record_failure(str(error))
            return
        self._connection = Backoff(_MAX_CONNECTION_DELAY_SECONDS)
        if path != study.outbox_path:
            return  # superseded by a later analysis
        if error is None:
            _LOGGER.info("%s: delivered to %s.", study.name, self.name)
            study.state = replace(study.state, delivered_to=[*study.state.delivered_to, self.name])
            self._spool.write_state(study, study.state)
            return
        message = f"sending to {self.name} failed ({type(error).__name__})."
        if isinstance(error, StoreRefusedError):
            message = str(error)
            transfer.stored_uids.update(error.stored_uids)
        _LOGGER.warning("%s: not delivered. %s", study.name, message)
        transfer.backoff.record_failure(message)
