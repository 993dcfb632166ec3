"""Long operations as tasks, which run in order and block only in `wait`."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import CadError, Cancelled, InputError
from ..exchange import decode
from ..scene.rendering import pause_rendering
from .process import WorkerProcess

logger = logging.getLogger("ProstateTextureCAD")


@dataclass(frozen=True)
class Job:
    """A function of `worker/jobs.py` to call, with its keyword arguments."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    # Gets what the job prints, as ("stdout" or "stderr", text). The default is Slicer's log.
    output: Callable[[str, str], None] | None = None


# Operates on the scene, yields a Job where it needs the engine, and is sent its result.
Steps = Generator[Job, Any, Any]


class Task:
    """A queued or running operation. When `is_done`, it has a `result` or an `error`."""

    def __init__(
        self, runner: TaskRunner, title: str, steps: Steps, uses_scene: bool, is_background: bool
    ) -> None:
        self.title = title
        self.steps = steps
        self.uses_scene = uses_scene  # if so, closing the scene cancels it
        self.is_background = is_background  # the user did not request it, and is not blocked
        self.status = title
        self.fraction: float | None = None
        self.is_done = False
        self.result: Any = None
        self.error: Exception | None = None
        self.warning = ""  # shown even if the task succeeds
        self._runner = runner

    def wait(self) -> Any:
        """Block until the task ends. Return its result, or raise its error."""
        while not self.is_done:
            self._runner.wait()
        if self.error:
            raise self.error
        return self.result

    def cancel(self) -> None:
        """End the task with `Cancelled`, killing the worker if it is running."""
        self._runner.cancel(lambda task: task is self)


class TaskRunner:
    """Keeps one warm worker, and starts another after a crash or a cancellation."""

    def __init__(self, packages_directory: Path, kernel_directory: Path) -> None:
        self.listeners: list[Callable[[Task], None]] = []  # called at each start, step and end
        self.worker: WorkerProcess | None = None
        self._directories = packages_directory, kernel_directory
        self._tasks: deque[Task] = deque()
        self._job: Job | None = None

    @property
    def current_task(self) -> Task | None:
        """The running task, or None."""
        return self._tasks[0] if self._tasks else None

    @property
    def foreground_task(self) -> Task | None:
        """The first task that the user is waiting for, or None."""
        return next((task for task in self._tasks if not task.is_background), None)

    def start(
        self, title: str, steps: Steps, uses_scene: bool = True, is_background: bool = False
    ) -> Task:
        """Queue `steps` as a task, and run it now if the queue was empty.

        Parameters
        ----------
        title : str
            The first status text.
        steps : Steps
        uses_scene : bool
            Whether closing the scene cancels it.
        is_background : bool
            Whether the panel stays usable, and shows neither its progress nor its error.
        """
        task = Task(self, title, steps, uses_scene, is_background)
        self._tasks.append(task)
        if task is self.current_task:
            self._advance(None)
        else:
            self._notify(task)
        return task

    def report_progress(self, status: str, fraction: float | None = None) -> None:
        """Set the running task's status text, and the completed fraction if it is known."""
        if task := self.current_task:
            task.status, task.fraction = status, fraction
            self._notify(task)

    def warn(self, text: str) -> None:
        """Add `text`, unless empty, to the running task's warning."""
        if text and (task := self.current_task):
            task.warning = f"{task.warning} {text}".strip()
            logger.warning("%s", text)

    def wait(self) -> None:
        """Block until the worker sends a message, or for at most 200 ms."""
        if self.worker is None or self._job is None:
            raise RuntimeError("A task cannot be waited for from within another task.")
        self.worker.wait()

    def cancel(self, predicate: Callable[[Task], bool] = lambda task: True) -> None:
        """Cancel every task for which `predicate` is true."""
        for task in reversed(list(self._tasks)):
            if predicate(task) and not task.is_done:
                if task is self.current_task:
                    self.stop_worker()
                task.steps.close()
                self._finish(task, error=Cancelled("Cancelled."))

    def stop_worker(self) -> None:
        """Kill the worker. The next job starts another."""
        worker, self.worker, self._job = self.worker, None, None
        if worker:
            worker.stop()

    @pause_rendering()
    def _advance(self, response: Any, error: Exception | None = None) -> None:
        task, self._job = self._tasks[0], None
        try:
            job = task.steps.throw(error) if error else task.steps.send(response)
            self.worker = self.worker or WorkerProcess(*self._directories, self._on_message)
            self.worker.send_request(job.name, job.arguments)
        except StopIteration as stop:
            self._finish(task, result=stop.value)
        except Exception as failure:
            if not isinstance(failure, CadError):
                logger.exception("%s failed", task.title)
            task.steps.close()
            self._finish(task, error=failure)
        else:
            self._job = job
            self._notify(task)

    def _finish(self, task: Task, result: Any = None, error: Exception | None = None) -> None:
        was_running = task is self.current_task
        self._tasks.remove(task)
        task.is_done, task.result, task.error = True, result, error
        next_task = self.current_task if was_running else None
        self._notify(task)
        if next_task and next_task is self.current_task:
            self._advance(None)

    def _notify(self, task: Task) -> None:
        for listener in self.listeners:
            listener(task)

    def _on_message(self, message: dict[str, Any]) -> None:
        assert self.worker is not None
        if "progress" in message:
            self.report_progress(message["progress"], message["fraction"])
        elif "done" in message:
            response = decode(message["done"], self.worker.exchange_directory)
            self.worker.delete_exchange_files()
            self._advance(response)
        elif "error" in message:
            self.worker.delete_exchange_files()
            self._advance(None, (InputError if message["is_input"] else CadError)(message["error"]))
        elif "died" in message:
            was_busy = self._job is not None
            self.stop_worker()
            if was_busy:
                self._advance(None, CadError(_CRASH_MESSAGE))
        elif self._job and self._job.output:
            self._job.output(*message.popitem())
        elif text := message.popitem()[1].rstrip():
            logger.info("%s", text)


_CRASH_MESSAGE = (
    "The analysis stopped unexpectedly, perhaps for lack of memory. Your images and segments are "
    "unchanged, and you can try again."
)
