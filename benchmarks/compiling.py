"""What an installation pays once, before its first texture map."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from .harness import BenchmarkResult, measure_best_time


def measure() -> Iterator[BenchmarkResult]:
    code = "from prostate_cad.features import warm_up; warm_up()"
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        run = partial(subprocess.run, [sys.executable, "-c", code], env=environment, check=True)
        yield BenchmarkResult("Compiling every feature kernel, once", measure_best_time(run, 1))
