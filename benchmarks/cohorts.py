"""Many cases: a batch beside separate commands, and training beside reading its data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from prostate_cad.cohort.evaluate import evaluate
from prostate_cad.cohort.train import train
from prostate_cad.io.tables import CaseRow, encode_csv, read_cases
from prostate_cad.loading import load_study

from .harness import (
    BenchmarkResult,
    format_options,
    get_data_directory,
    measure_best_time,
    run_command,
)

_FOLDS = 5


def measure() -> Iterator[BenchmarkResult]:
    cases = read_cases(get_data_directory() / "mri" / "cases.csv")
    yield from measure_batch(cases[::4])
    yield from measure_training(cases, "fusion")


def measure_batch(cases: Sequence[CaseRow]) -> Iterator[BenchmarkResult]:
    with TemporaryDirectory() as directory:
        rows = [{"case": case.name, **case.inputs} for case in cases]
        columns = list({name: None for row in rows for name in row})
        (table := Path(directory, "cases.csv")).write_bytes(encode_csv(columns, rows))

        def detect(selected: Sequence[CaseRow]) -> None:
            for case in selected:
                run_command(
                    "detect",
                    *format_options(case.inputs),
                    "--out",
                    Path(directory, "alone", case.name),
                )

        detect(cases[:1])  # so that neither side compiles kernels
        separate_seconds = measure_best_time(partial(detect, cases), 1)
        batch = partial(run_command, "batch", table, "--jobs", 2, "--out", Path(directory, "batch"))
        first_seconds = measure_best_time(batch, 1)
        yield BenchmarkResult(
            f"batch --jobs 2, {len(cases)} cases",
            first_seconds,
            "a detect command each",
            separate_seconds,
        )
        yield BenchmarkResult(
            "the same again, unchanged", measure_best_time(batch), "the first run", first_seconds
        )


def measure_training(cases: Sequence[CaseRow], method: str) -> Iterator[BenchmarkResult]:
    """In one process. The evaluation finds the features that the training left in the cache."""
    with TemporaryDirectory() as directory:
        excluded: dict[str, str] = {}
        shared = {"cache": directory, "jobs": 1}
        training_seconds = measure_best_time(
            lambda: train(cases, method, validate=False, on_left_out=excluded.setdefault, **shared),
            1,
        )
        used = [case for case in cases if case.name not in excluded]
        loading_seconds = measure_best_time(
            lambda: [load_study(**case.inputs).psa for case in used], 1
        )
        peer = f"reading its {len(used)} cases"
        yield BenchmarkResult(
            f"train {method}", training_seconds, peer, loading_seconds, "features and one fit"
        )
        out = Path(directory, "evaluation")
        evaluation_seconds = measure_best_time(
            lambda: evaluate(cases, out, method, folds=_FOLDS, **shared), 1
        )
        yield BenchmarkResult(
            f"evaluate {method}",
            evaluation_seconds,
            peer,
            loading_seconds,
            f"{_FOLDS} folds, and the baseline",
        )
