"""The report and the DICOM objects, beside the cost of writing the result's volumes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from prostate_cad import detect, load_study
from prostate_cad.export import dicom
from prostate_cad.io.volumes import write_volume
from prostate_cad.pipeline.result import Result
from prostate_cad.report.content import build_document
from prostate_cad.report.page import render
from prostate_cad.report.pdf import render_pdf

from .harness import (
    BenchmarkResult,
    get_benchmark_cases,
    get_case_inputs,
    get_data_directory,
    measure_best_time,
)

_PEER = "writing the four NRRD maps"


def measure() -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        for size, inputs in get_benchmark_cases().items():
            result = detect(load_study(**inputs), operating_point="sensitive")
            maps_seconds = measure_best_time(partial(_write_maps, result, directory))
            for kind, render_report in (("HTML", render), ("PDF", _render_pdf_report)):
                seconds, note = (
                    measure_best_time(partial(render_report, result)),
                    f"lesions: {len(result.lesions)}",
                )
                yield BenchmarkResult(
                    f"{kind} report, {size} gland", seconds, _PEER, maps_seconds, note
                )
        masks = {name: get_case_inputs("ProstateX-0000")[name] for name in ("gland", "pz")}
        result = detect(
            load_study(dicom=get_data_directory() / "dicom" / "ProstateX-0000", **masks)
        )
        yield BenchmarkResult(
            "SEG, Parametric Map, structured report and RTSTRUCT",
            measure_best_time(partial(dicom.write_dicom_objects, result, directory)),
            _PEER,
            measure_best_time(partial(_write_maps, result, directory)),
            "highdicom already loaded",
        )


def _render_pdf_report(result: Result) -> bytes:
    return render_pdf(build_document(result))[0]


def _write_maps(result: Result, directory: Path) -> None:
    for name in ("probability", "binary", "region", "detection"):
        write_volume(getattr(result, name), directory / f"{name}.nrrd")
