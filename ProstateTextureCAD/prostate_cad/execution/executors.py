"""Task execution in this process, in local processes or on a Dask cluster."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, Self

from ..common.errors import InputError

ProgressCallback = Callable[[str, float], None]

MAX_DEFAULT_JOBS = 8  # each process holds a study and its features
_IDLE_TIMEOUT_SECONDS = 120  # an idle worker exits, even if its parent was killed
_THREAD_LIMIT_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


class TaskExecutor:
    """Context manager that runs tasks. The pool starts with the first task and stops on exit.

    Parameters
    ----------
    jobs : int, optional
        Number of local processes; by default one per core, up to 8. 1 runs tasks in this process.
    scheduler : str, optional
        Address of a Dask scheduler, used instead of local processes.
    progress : callable, optional
        Called with a status message and the completed fraction.
    keep_warm : bool
        For a service: always use worker processes, and keep idle ones alive.

    Raises
    ------
    InputError
        If `jobs` is less than 1.
    """

    def __init__(
        self,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: ProgressCallback | None = None,
        *,
        keep_warm: bool = False,
    ) -> None:
        if jobs is not None and jobs < 1:
            raise InputError(f"The number of jobs must be 1 or more, not {jobs}.")
        self._jobs, self._scheduler, self._progress = jobs, scheduler, progress
        self._keep_warm = keep_warm
        self._pool: Executor | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def job_count(self) -> int:
        """The number of local processes."""
        from joblib import cpu_count

        return self._jobs or min(cpu_count(), MAX_DEFAULT_JOBS)

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> Future[T | InputError]:
        """Start `function(*arguments)` in a worker process, even if `jobs` is 1.

        Returns
        -------
        Future
            An InputError is its result; any other error is its exception.
        """
        self._pool = self._pool or self._create_pool()
        return self._pool.submit(_Task(function, arguments))

    def iter_results[T](
        self, stage: str, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T | Exception]]:
        """Call `function(*task)` for each task, and yield the results in order of completion.

        Parameters
        ----------
        stage : str
            Prefix of the progress messages.
        function : callable
            Must be picklable, as must its arguments and return value.
        tasks : sequence of tuple
            The arguments of each call.

        Yields
        ------
        tuple
            The task's index, and its return value or exception.
        """
        if not tasks:
            return
        start_time, task_count = time.monotonic(), len(tasks)
        self._report_progress(f"{stage}: 0/{task_count}", 0)
        for completed, result in enumerate(self._iter_completed(function, tasks), 1):
            elapsed_seconds = time.monotonic() - start_time
            remaining = timedelta(seconds=round(elapsed_seconds * (task_count / completed - 1)))
            message = f"{stage}: {completed}/{task_count}, {remaining} left"
            self._report_progress(message, completed / task_count)
            yield result

    def map_tasks[T](
        self, stage: str, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]
    ) -> list[T | InputError]:
        """Return each task's value or InputError, in task order. Other exceptions propagate.

        Parameters
        ----------
        stage, function, tasks
            As for `iter_results`.
        """
        results: dict[int, T | InputError] = {}
        for index, result in self.iter_results(stage, function, tasks):
            if isinstance(result, Exception) and not isinstance(result, InputError):
                result.add_note(stage)
                raise result
            results[index] = result
        return [results[index] for index in range(len(tasks))]

    def submit_task[T](
        self, stage: str, function: Callable[..., T], *arguments: Any
    ) -> Callable[[], T]:
        """Start `function(*arguments)` in the background.

        Parameters
        ----------
        stage, function
            As for `iter_results`.

        Returns
        -------
        callable
            Blocks until the task ends, then returns its value or raises its exception.
        """
        task = _Task(function, arguments)
        pool = self._get_pool()
        get_result = pool.submit(task).result if pool else task

        def wait_for_result() -> T:
            self._report_progress(stage, 0)
            if isinstance(result := get_result(), InputError):
                raise result
            self._report_progress(f"{stage}: done", 1)
            return result

        return wait_for_result

    def _iter_completed[T](
        self, function: Callable[..., T], tasks: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T | Exception]]:
        calls = [_Task(function, arguments) for arguments in tasks]
        if not (pool := self._get_pool()):
            yield from enumerate(map(_capture_exception, calls))
            return
        indices = {pool.submit(call): index for index, call in enumerate(calls)}
        for future in as_completed(indices):
            yield indices.pop(future), _capture_exception(future.result)

    def _get_pool(self) -> Executor | None:
        """Return the pool, created on first use; None if tasks run in this process."""
        if self._pool is None and (self._scheduler or self._keep_warm or self._jobs != 1):
            self._pool = self._create_pool()
        return self._pool

    def _create_pool(self) -> Executor:
        if self._scheduler:
            client = self._cleanup.enter_context(_connect_dask_client(self._scheduler))
            return client.get_executor(pure=False)
        idle_timeout = None if self._keep_warm else _IDLE_TIMEOUT_SECONDS
        pool = _IsolatedProcessPool(self.job_count, idle_timeout)
        self._cleanup.callback(pool.terminate)
        return pool

    def _report_progress(self, message: str, fraction: float) -> None:
        if self._progress:
            self._progress(message, fraction)


class _Task:
    """An opaque callable, so that Dask does not search its arguments for task graphs."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments
        self.__name__ = function.__name__  # Dask's task name

    def __call__(self) -> Any:
        try:
            return self.function(*self.arguments)
        except InputError as error:  # returned, because Dask logs a raised one as a crash
            return error.with_traceback(None)


def _capture_exception[T](function: Callable[[], T]) -> T | Exception:
    try:
        return function()
    except Exception as error:
        return error


def _connect_dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError('A scheduler needs Dask: pip install ".[cluster]".') from error
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"The Dask scheduler at {address} cannot be reached ({error}).") from error


class _IsolatedProcessPool(ThreadPoolExecutor):
    """A pool with one process per thread, so that a crash fails only one task."""

    def __init__(self, jobs: int, idle_timeout_seconds: float | None) -> None:
        from joblib import cpu_count

        super().__init__(jobs)
        self._idle_timeout_seconds = idle_timeout_seconds
        thread_count = str(max(1, cpu_count() // jobs))
        self._environment = {
            name: os.environ.get(name, thread_count) for name in _THREAD_LIMIT_VARIABLES
        }
        self._processes: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._is_terminated = False
        # Between tasks, loky replaces a process whose memory has grown. No task is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)

    def submit[T](self, task: Callable[..., T], /, *_: Any, **__: Any) -> Future[T]:
        return super().submit(self._run_task, task)

    def terminate(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_terminated = True
            for process in self._processes.values():
                process.shutdown(kill_workers=True)

    def _run_task[T](self, task: Callable[[], T]) -> T:
        from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

        thread_id = threading.get_ident()
        for _ in range(2):  # retried once: the first crash may be unrelated to the task
            with self._lock:
                if self._is_terminated:
                    break
                if thread_id not in self._processes:
                    self._processes[thread_id] = ProcessPoolExecutor(
                        1,
                        timeout=self._idle_timeout_seconds,
                        initializer=_exit_with_parent,
                        initargs=(os.getpid(),),
                        env=self._environment,
                    )
            try:
                return self._processes[thread_id].submit(task).result()
            except BrokenProcessPool:
                with self._lock:
                    del self._processes[thread_id]
        raise RuntimeError("The worker process died twice on this task, perhaps out of memory.")


def _exit_with_parent(parent_pid: int) -> None:
    """Exit this worker when `parent_pid` exits, so that a killed command stops writing."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    if os.name == "posix":  # Windows keeps reporting a dead parent's PID
        threading.Thread(target=poll_parent, daemon=True).start()
