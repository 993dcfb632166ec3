"""One whole case with each bundled model: warm in Python, and as a fresh command."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from prostate_cad import detect, load_study
from prostate_cad.methods.registry import METHODS, get_method, list_bundled_models

from .harness import (
    BenchmarkResult,
    format_options,
    get_benchmark_cases,
    measure_best_time,
    run_command,
)
from .robustness import rescale_grid

FILES = ("t2", "adc", "high_b", "gland", "pz")


def measure() -> Iterator[BenchmarkResult]:
    names = [path.stem for one in METHODS for path in list_bundled_models(get_method(one)).values()]
    for size, inputs in get_benchmark_cases().items():
        study = load_study(**inputs)
        for name in names:
            if size == "large" and name not in ("fusion.t2-dwi", "radiomic-svm.t2-dwi"):
                continue
            yield BenchmarkResult(
                f"{name}, {size}, Python", measure_best_time(partial(detect, study, model=name))
            )
            given = {
                k: v for k, v in inputs.items() if k != "dwi" or "multi" in name or "psa" in name
            }
            with TemporaryDirectory() as out:
                run = partial(
                    run_command, "detect", *format_options(given), "--model", name, "--out", out
                )
                memory = f"{run() / 2**20:.0f} MB"
                yield BenchmarkResult(
                    f"{name}, {size}, command",
                    measure_best_time(run, 2 if name.startswith("fusion") else 1),
                    note=memory,
                )
    yield from measure_tenfold_voxel_count(get_benchmark_cases()["small"])


def measure_tenfold_voxel_count(inputs: dict[str, Any]) -> Iterator[BenchmarkResult]:
    study = load_study(**inputs)
    usual = {role: getattr(study, role) for role in FILES}
    grid = rescale_grid(study.t2.grid, [1, 10**-0.5, 10**-0.5])
    large = usual | {role: usual[role].resample_to(grid) for role in ("t2", "gland", "pz")}
    first, second = (
        measure_best_time(lambda s=images: detect(load_study(**s)), 2) for images in (usual, large)
    )
    yield BenchmarkResult("fusion, a T2 of ten times the voxels", second, "the usual T2", first)
