"""Timing and data helpers shared by the benchmarks."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class BenchmarkResult:
    """One job's time beside its peer's. A ratio above 1 means that ours is faster."""

    name: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""


def measure_best_time(job: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum wall-clock time of `repeats` runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_best_times(*jobs: Callable[[], object], repeats: int = 7) -> list[float]:
    """Time several jobs in interleaved rounds, so that machine load affects them equally."""
    rounds = [[measure_best_time(job, 1) for job in jobs] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def get_data_directory() -> Path:
    return Path(os.environ["PROSTATE_CAD_DATA"]).resolve()


def get_case_inputs(name: str) -> dict[str, Any]:
    """Return the keywords of `load_study` for one case of mri/, without its lesion."""
    from prostate_cad.io.tables import read_cases

    case = next(c for c in read_cases(get_data_directory() / "mri" / "cases.csv") if c.name == name)
    return {role: value for role, value in case.inputs.items() if role != "lesion"}


def get_benchmark_cases() -> dict[str, dict[str, Any]]:
    """Return the inputs of full-field studies with a 36 ml and a 160 ml gland."""
    return {"small": get_case_inputs("ProstateX-0010"), "large": get_case_inputs("ProstateX-0004")}


def format_options(inputs: Mapping[str, Any]) -> list[str]:
    return [f"--{role.replace('_', '-')}={value}" for role, value in inputs.items()]


def run_command(*arguments: object) -> int:
    """Run `prostate-cad` in a fresh process, and return its peak memory in bytes (on Linux)."""
    report = "atexit.register(lambda: print(open('/proc/self/status').read()))"
    code = f"import atexit; {report}; from prostate_cad.cli import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return 1024 * int(output.partition("VmHWM:")[2].partition("kB")[0] or 0)
