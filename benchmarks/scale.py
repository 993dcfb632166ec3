"""The time and memory of training on large cohorts, extrapolated to PI-CAI's 1,500 cases.

The cohorts are copies of the shared cases, so they say nothing about accuracy.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from prostate_cad.io.tables import encode_csv, read_cases
from prostate_cad.io.volumes import read_volume, write_volume

from .harness import BenchmarkResult, get_data_directory

SIZES = (75, 250)
TARGET = 1500


def measure(method: str = "fusion") -> Iterator[BenchmarkResult]:
    with TemporaryDirectory() as temporary:
        rows = _write_case_copies(max(SIZES), Path(temporary))
        costs = [
            _measure_training(rows[:size], method, Path(temporary, str(size))) for size in SIZES
        ]
    slope = (np.subtract(costs[1], costs[0]) / (SIZES[1] - SIZES[0])).clip(0)
    costs.append(costs[1] + slope * (TARGET - SIZES[1]))
    sizes = (*(f"{size} cases" for size in SIZES), f"{TARGET:,} cases, extrapolated")
    for size, (seconds, cpu_seconds, peak_gb, cache_gb) in zip(sizes, costs, strict=True):
        note = f"{cpu_seconds:.0f} CPU s; peak {peak_gb:.2f} GB in all; cache {cache_gb:.1f} GB"
        yield BenchmarkResult(f"train {method} --jobs 2, validated, {size}", seconds, note=note)


def _write_case_copies(count: int, directory: Path) -> list[dict[str, object]]:
    """Each has a T2 with a noisy corner of its own, or copies would be taken for one patient."""
    rows, rng = [], np.random.default_rng(0)
    cases = read_cases(get_data_directory() / "mri" / "cases.csv")
    for index, case in enumerate(islice(cycle(cases), count)):
        t2 = read_volume(Path(case.inputs["t2"]))
        t2.array[0, 0] = rng.integers(1, 50, t2.grid.shape[2])
        write_volume(t2, path := directory / f"{index}.nrrd", compress=False)
        inputs = {**case.inputs, "t2": path, "dwi": None}
        rows.append({"case": index, "cancer": case.cancer, **inputs})
    return rows


def _measure_training(rows: list[dict[str, object]], method: str, directory: Path) -> np.ndarray:
    """Seconds, CPU seconds, the peak GB resident over all the processes, and the cache's GB."""
    directory.mkdir()
    (table := directory / "cases.csv").write_bytes(encode_csv(list(rows[0]), rows))
    options = [
        "--method",
        method,
        "--out",
        directory / "model.npz",
        "--cache",
        directory,
        "--jobs",
        "2",
    ]
    start, peak, cpu_seconds = time.perf_counter(), 0, {}
    parent = psutil.Popen(
        [sys.executable, "-m", "prostate_cad", "train", table, *options], stdout=2
    )
    while parent.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in processes))
            cpu_seconds |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
        time.sleep(0.25)
    if parent.returncode:
        raise RuntimeError(f"train ended with status {parent.returncode}")
    cache_bytes = sum(path.stat().st_size for path in directory.glob("features/*"))
    return np.array(
        [time.perf_counter() - start, sum(cpu_seconds.values()), peak / 1e9, cache_bytes / 1e9]
    )
