"""The worker's side of the protocol, in the standard library alone.

A request is a line on standard input: `{"job": name, "arguments": encoded, "directory": path}`,
with Slicer's working directory. A message is `MESSAGE_PREFIX` and a line of JSON on standard
output, where anything else is the engine's own printing:

- `{"pid": n}` once, at the start, and `{}` every second as a heartbeat;
- `{"progress": text, "fraction": f}` and `{"stderr": text}` while a job runs;
- `{"done": encoded}` or `{"error": text, "is_input": bool}` when it ends.
"""

import io
import json
import os
import sys
import threading
from typing import Any

MESSAGE_PREFIX = "@prostate-cad@"

_lock = threading.RLock()
_channel = sys.__stdout__


def send_message(**message: Any) -> None:
    """Write one message to Slicer."""
    assert _channel is not None
    with _lock:
        _channel.write(f"{MESSAGE_PREFIX}{json.dumps(message)}\n")
        _channel.flush()


def report_progress(text: str, fraction: float | None = None) -> None:
    """Send the name of a job's current step, and the completed fraction if it is known."""
    send_message(progress=text, fraction=fraction)


class StderrForwarder(io.TextIOBase):
    """Sends standard error as messages. On its own pipe, it could arrive after a job's end."""

    encoding = "utf-8"

    def write(self, text: str) -> int:
        send_message(stderr=text)
        return len(text)

    def fileno(self) -> int:
        return 2


def send_pid() -> None:
    """Send this process's ID: killing the launcher would leave this process running."""
    send_message(pid=os.getpid())
