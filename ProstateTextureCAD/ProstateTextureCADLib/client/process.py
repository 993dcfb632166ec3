"""Slicer's side of one worker process. `worker/protocol.py` describes the messages."""

from __future__ import annotations

import json
import os
import shutil
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import qt

from ..errors import CadError
from ..exchange import encode
from ..worker.protocol import MESSAGE_PREFIX

_WORKER_SCRIPT = Path(__file__).resolve().parents[1] / "worker" / "main.py"
_EXIT_TIMEOUT_MS = 3000


class WorkerProcess:
    """`listener` gets each message, `{"stdout": text}`, `{"stderr": text}` and `{"died": True}`."""

    def __init__(
        self, packages_directory: Path, kernel_directory: Path, listener: Callable[[dict], None]
    ) -> None:
        python = shutil.which("PythonSlicer")
        if python is None:
            raise CadError("PythonSlicer, which is part of 3D Slicer, was not found.")
        self.pid: int | None = None
        self.exchange_directory = Path(tempfile.mkdtemp(prefix="prostate-cad-"))  # owner-only
        self._listener: Callable[[dict], None] | None = listener
        self._cached_keys: set[str] = set()
        self._pending_request = b""
        self._buffers = {"stdout": b"", "stderr": b""}
        self._process = qt.QProcess()
        self._process.connect("readyReadStandardOutput()", self._read_output)
        self._process.connect("readyReadStandardError()", self._read_output)
        self._process.connect("finished(int,QProcess::ExitStatus)", self._on_finished)
        self._process.start(
            python,
            [
                str(part)
                for part in (
                    _WORKER_SCRIPT,
                    packages_directory,
                    kernel_directory,
                    self.exchange_directory,
                )
            ],
        )
        if not self._process.waitForStarted():
            self.stop()
            raise CadError(f"{python} could not be started.")

    def send_request(self, job: str, arguments: dict[str, Any]) -> None:
        """Send a job's name and keyword arguments."""
        request = {
            "job": job,
            "arguments": encode(arguments, self.exchange_directory, self._cached_keys),
        }
        try:
            request["directory"] = str(Path.cwd())
        except FileNotFoundError:  # it was deleted, so no relative path means anything
            request["directory"] = str(self.exchange_directory)
        self._pending_request = f"{json.dumps(request)}\n".encode()
        self._flush_request()

    def delete_exchange_files(self) -> None:
        """Delete the arrays of the last job, so that no voxels stay on disk."""
        for path in self.exchange_directory.glob("*.npy"):
            path.unlink()

    def wait(self) -> None:
        """Block until there is output, or for at most 200 ms. No other event is processed."""
        self._process.waitForReadyRead(200)

    def stop(self) -> None:
        """Kill the process, and delete its exchange directory."""
        self._listener = None
        if self._process.processId():  # 0 unless it is running
            self._process.closeWriteChannel()
            if self.pid is not None:
                with suppress(OSError):
                    os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            if not self._process.waitForFinished(_EXIT_TIMEOUT_MS):
                self._process.kill()
        self._process.deleteLater()
        shutil.rmtree(self.exchange_directory, ignore_errors=True)

    def _flush_request(self) -> None:
        # A worker gets no job until its PID is known, so that it can be killed.
        if self.pid is not None and self._pending_request:
            self._process.write(self._pending_request)
            self._pending_request = b""

    def _read_output(self) -> None:
        self._buffers["stderr"] += self._process.readAllStandardError().data()
        self._buffers["stdout"] += self._process.readAllStandardOutput().data()
        for stream in ("stderr", "stdout"):
            while b"\n" in self._buffers[stream]:
                line, self._buffers[stream] = self._buffers[stream].split(b"\n", 1)
                text, is_marked, message = (
                    line.decode(errors="replace").rstrip().partition(MESSAGE_PREFIX)
                )
                if text or not is_marked:
                    self._dispatch_message({stream: text if is_marked else text + "\n"})
                if is_marked:
                    self._dispatch_message(json.loads(message))

    def _dispatch_message(self, message: dict[str, Any]) -> None:
        if self._listener is None:
            return
        if "pid" in message:
            self.pid = message["pid"]
            self._flush_request()
        elif message:
            if "error" in message:  # it may have failed before caching the images
                self._cached_keys.clear()
            self._listener(message)

    def _on_finished(self) -> None:
        self._read_output()
        self._dispatch_message({"died": True})
