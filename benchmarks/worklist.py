"""A batch of DICOM studies, its page at 2,000 studies, and follow-up."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from prostate_cad import load_study
from prostate_cad.io.loading import save_study
from prostate_cad.io.tables import encode_csv
from prostate_cad.workflows.case_results import THUMBNAIL_FILENAME
from prostate_cad.workflows.follow_up import review_follow_up
from prostate_cad.workflows.worklist import open_worklist
from prostate_cad.workflows.worklist_page import render_worklist

from .harness import (
    BenchmarkResult,
    format_options,
    get_benchmark_cases,
    get_data_directory,
    measure_best_time,
    run_command,
)

sys.path.insert(0, str(Path(__file__).parents[1] / "ProstateTextureCAD/Testing"))
from support.browser import CHROMIUM, run_browser_script
from support.visits import Pose, simulate_rescan

_STUDY_COUNT = 4
_ROW_COUNT = 2000
_TIMING_SCRIPT = """
    const times = [performance.now() / 1000];
    const search = document.querySelector("input");
    search.value = "1";
    for (const action of [
        () => document.querySelector("th:nth-child(4)").click(),
        () => search.dispatchEvent(new Event("input")),
    ]) {
        const start = performance.now();
        action();
        document.body.offsetHeight;
        times.push((performance.now() - start) / 1000);
    }
    return times;
"""


def measure() -> Iterator[BenchmarkResult]:
    with TemporaryDirectory() as work_directory:
        yield from _measure_batch(Path(work_directory))
        yield from _measure_page(Path(work_directory, "out"))
        for size, inputs in get_benchmark_cases().items():
            yield from _measure_follow_up(size, {**inputs, "dwi": None}, Path(work_directory, size))


def _measure_batch(work_directory: Path) -> Iterator[BenchmarkResult]:
    from pydicom import dcmread

    study = get_data_directory() / "dicom" / "ProstateX-0000"
    for index, path in enumerate(study.rglob("*.dcm")):
        dataset = dcmread(path)
        for number in range(_STUDY_COUNT):
            dataset.PatientID, dataset.StudyInstanceUID = str(number), f"2.25.{number + 1}"
            (directory := work_directory / "tree" / str(number)).mkdir(parents=True, exist_ok=True)
            dataset.save_as(directory / f"{index}.dcm")
    detect_seconds = measure_best_time(
        partial(run_command, "detect", "--dicom", study, "--out", work_directory / "alone"), 2
    )
    batch = partial(
        run_command, "batch", work_directory / "tree", "--jobs", 2, "--out", work_directory / "out"
    )
    batch_seconds = measure_best_time(batch, 1)
    name = f"batch --jobs 2, a tree of {_STUDY_COUNT} DICOM studies"
    yield BenchmarkResult(
        name, batch_seconds, "a detect command each", _STUDY_COUNT * detect_seconds
    )
    yield BenchmarkResult(
        "the same again, unchanged", measure_best_time(batch, 2), "the first run", batch_seconds
    )


def _measure_page(output_directory: Path) -> Iterator[BenchmarkResult]:
    study = open_worklist(output_directory)["studies"][0]
    entries = [
        study | {"case": str(n), "folder": str(n), "patient_score": n * 0.618 % 1}
        for n in range(_ROW_COUNT)
    ]
    for each in entries:
        (output_directory / each["folder"]).mkdir()
        shutil.copy(
            output_directory / study["folder"] / THUMBNAIL_FILENAME,
            output_directory / each["folder"],
        )
    page = output_directory / "long.html"
    seconds = measure_best_time(lambda: page.write_text(render_worklist(entries), "utf-8"))
    yield BenchmarkResult(f"write index.html, {_ROW_COUNT:,} studies", seconds)
    if CHROMIUM:
        times = zip(
            run_browser_script(page, _TIMING_SCRIPT),
            run_browser_script(page, _TIMING_SCRIPT),
            strict=True,
        )
        for job, pair in zip(("start cold and open", "sort", "filter"), times, strict=True):
            yield BenchmarkResult(f"{job} it in Chromium", min(pair))


def _measure_follow_up(size: str, inputs: dict, directory: Path) -> Iterator[BenchmarkResult]:
    study = load_study(**inputs)
    later = save_study(
        load_study(**simulate_rescan(study, Pose.sample(study.gland, 0), 0)), directory
    )
    rows = [
        {"case": year, "patient": "p", "date": f"{year}-01-01", **visit}
        for year, visit in ((2020, inputs), (2021, later))
    ]
    (table := directory / "visits.csv").write_bytes(encode_csv(list(rows[0]), rows))
    detect_seconds = sum(
        measure_best_time(
            partial(run_command, "detect", *format_options(visit), "--out", directory / "alone"), 1
        )
        for visit in ({name: value for name, value in inputs.items() if value}, later)
    )
    seconds = measure_best_time(
        partial(run_command, "follow-up", table, "--out", directory / "out"), 1
    )
    yield BenchmarkResult(
        f"follow-up, two visits, {size} gland", seconds, "a detect command each", detect_seconds
    )
    review = partial(review_follow_up, directory / "out" / "p", {"precise": {"2021": "3"}})
    yield BenchmarkResult("the reader's correction of it", measure_best_time(review))
