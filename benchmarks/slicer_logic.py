"""The Slicer module, warm and until its views are drawn, in the application that SLICER names.

The application runs this file as its script, and must have been set up.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_MODULE = Path(__file__).resolve().parents[1] / "ProstateTextureCAD"
_ROUNDS = 4  # of which the first warms up


def measure() -> Iterator[Any]:
    from .harness import BenchmarkResult, get_benchmark_cases, get_data_directory

    if not (launcher := os.environ.get("SLICER")):
        print("SLICER does not name 3D Slicer's launcher, so nothing is timed.", file=sys.stderr)
        return
    sys.path.append(str(_MODULE / "Testing"))
    from support.application.launch import build_command, build_environment
    from support.application.studies import save_visit

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        shutil.copytree(get_data_directory() / "dicom" / "ProstateX-0000", directory / "scanner")
        for size, inputs in get_benchmark_cases().items():
            for year, noise in ((2021, 0), (2023, 5)):
                visit = directory / "visits" / size / str(year)
                save_visit(Path(inputs["t2"]).parent, visit, size, f"{year}0301", noise)
        command = [*build_command(launcher, Path(__file__)), "--", name]
        process = subprocess.run(
            command, env=build_environment(name), capture_output=True, text=True
        )
        if not (directory / "timings.json").exists():
            raise RuntimeError(process.stdout + process.stderr)
        for job, seconds in json.loads((directory / "timings.json").read_bytes()).items():
            yield BenchmarkResult(job, seconds)


def _measure_steps(directory: Path) -> dict[str, float]:
    """Return the minimum time of each of a reader's steps, in seconds."""
    import slicer

    from ProstateTextureCADLib.scene.review import Review
    from ProstateTextureCADLib.workflows.session import Session

    slicer.util.mainWindow().setGeometry(0, 0, 1600, 1000)
    slicer.util.selectModule("ProstateTextureCAD")
    widget = slicer.util.getModuleWidget("ProstateTextureCAD")
    logic, min_seconds = widget.logic, dict[str, float]()

    def time_step(name: str, start: Callable[..., Any], *arguments: Any) -> None:
        for _ in range(3):  # background tasks end while the reader looks at the images
            widget.controller.poll()
            while logic.runner.current_task:
                logic.runner.wait()
        slicer.app.processEvents()
        start_time = time.perf_counter()
        start(*arguments).wait()
        widget.controller.open_tab(widget.ui.resultsTab)
        slicer.app.processEvents()
        slicer.util.forceRenderAllViews()
        min_seconds[name] = min(
            time.perf_counter() - start_time, min_seconds.get(name, float("inf"))
        )

    def clear_scene() -> None:
        """Use a new directory for reviews, so that none is restored or left behind."""
        logic.close_worklist()
        slicer.mrmlScene.Clear(0)
        Session.review_directory = logic.create_temporary_directory()

    def review_findings() -> Any:
        review = Review(logic.case)
        for number, item in enumerate(review.items()):
            (review.reject if number else review.accept)(item)
            review.score(item, 4, None)
        logic.case["reader"], logic.case["no_lesion"] = "AB", not review.items()
        return logic.measure()

    for _ in range(_ROUNDS):
        clear_scene()
        time_step(
            "Scanner's DICOM directory to results", logic.analyse_dicom, directory / "scanner"
        )
        for patient in sorted((directory / "visits").iterdir(), reverse=True):
            first, second = sorted(patient.iterdir())
            clear_scene()
            time_step(f"DICOM directory to results, {patient.name}", logic.analyse_dicom, first)
            time_step(f"Apply again, {patient.name}", logic.apply)
            time_step(f"Decide on every finding and measure, {patient.name}", review_findings)
            time_step(f"Report, {patient.name}", logic.write_report)
            time_step(f"Sign, {patient.name}", logic.sign, logic.create_temporary_directory())
            logic.add_visit(second).wait()
            time_step(f"Compare two visits, {patient.name}", logic.compare_visits)
    for patient in sorted((directory / "visits").iterdir(), reverse=True):
        clear_scene()
        logic.open_worklist(patient).wait()
        for _ in range(_ROUNDS):
            logic.worklist.go_to(0).wait()
            time_step(f"Next study of a worklist, {patient.name}", logic.worklist.next)
    logic.close_worklist()
    return min_seconds


if __name__ == "__main__":
    try:
        Path(sys.argv[-1], "timings.json").write_text(
            json.dumps(_measure_steps(Path(sys.argv[-1])))
        )
    except Exception:
        traceback.print_exc()  # Slicer would stay open
    sys.exit(0)
