import multiprocessing
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import prostate_cad
from prostate_cad.features.threads import get_thread_count, run_in_threads

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and XDG directories")

SCRIPT = """
import numpy as np
from prostate_cad.features.jit import compile_kernel

@compile_kernel
def scale(values):
    for i in range(values.size):
        values[i] *= 2

values = np.ones(3)
scale(values)
print(int(values.sum()), "cached" if scale.stats.cache_hits else "compiled")
"""


def run_script(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["PYTHONPATH"] = str(Path(prostate_cad.__file__).parents[1])
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, env=inherited | environment, text=True).strip()


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "script.py"
    path.write_text(SCRIPT)
    return path


@linux_only
def test_kernels_run_from_read_only_install(script, tmp_path):
    # A file in the directory's place stops even root, which permissions do not.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    assert run_script(script, XDG_CACHE_HOME=str(blocked)) == "6 compiled"
    assert run_script(script, XDG_CACHE_HOME=str(tmp_path / "user")) == "6 compiled"
    assert run_script(script, XDG_CACHE_HOME=str(tmp_path / "user")) == "6 cached"


@pytest.mark.parametrize("threads", [1, 3])
def test_chunks_cover_range_once_within_thread_limit(threads, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
    barrier, calls = threading.Barrier(threads, timeout=60), []

    def process_chunk(start, stop):
        barrier.wait()
        calls.append((start, stop, threading.get_ident()))

    run_in_threads(process_chunk, 11, chunk_size=4)
    assert get_thread_count() == threads
    assert [call[:2] for call in sorted(calls)] == [(0, 4), (4, 8), (8, 11)]
    assert len({call[2] for call in calls}) == threads


def test_worker_exception_reaches_caller(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    barrier, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def process_chunk(start, stop):
        barrier.wait()
        if threading.get_ident() != caller:
            raise KeyError(start)

    with pytest.raises(KeyError):
        run_in_threads(process_chunk, 2)


def run_nested():
    visited = np.zeros((4, 4), int)
    run_in_threads(lambda row, _: run_in_threads(lambda a, b: visited[row, a:b].fill(1), 4), 4)
    assert visited.all()


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_support_nesting_and_fork(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    run_nested()
    child = multiprocessing.get_context("fork").Process(target=run_nested, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
