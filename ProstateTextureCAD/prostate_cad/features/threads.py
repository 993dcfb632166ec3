"""Thread pool for kernels.

numba's `parallel=True` is not used: it compiles several times slower, and its default threading
layer is neither fork-safe nor thread-safe.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS if set, or else the number of cores available to the process."""
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return max(int(os.environ.get("NUMBA_NUM_THREADS") or core_count or 1), 1)


def run_in_threads(
    function: Callable[..., Any], item_count: int, *arguments: Any, chunk_size: int = 1
) -> None:
    """Call `function(start, stop, *arguments)` on consecutive chunks of `range(item_count)`.

    Chunks are independent of the thread count. So is the result, provided that each call writes
    only its own part of the output.

    Parameters
    ----------
    function : callable
    item_count : int
    *arguments
        Passed to every call.
    chunk_size : int
        Items per call.
    """
    starts = range(0, item_count, chunk_size)
    pending_starts = iter(starts)

    def process_chunks() -> None:
        for start in pending_starts:
            function(start, min(start + chunk_size, item_count), *arguments)

    worker_count = get_thread_count() - 1
    futures = [
        _get_thread_pool(os.getpid(), worker_count).submit(process_chunks)
        for _ in range(min(worker_count, len(starts) - 1))
    ]
    try:
        process_chunks()
    finally:
        # Waiting for a future that has not started would deadlock nested calls.
        for future in [future for future in futures if not future.cancel()]:
            future.result()


@cache
def _get_thread_pool(process_id: int, size: int) -> ThreadPoolExecutor:
    """Return one pool per process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(size, "prostate-cad")
