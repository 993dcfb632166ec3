"""Reading a DICOM study, and the dicom_s run from one."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from prostate_cad import load_study
from prostate_cad.io import dicom

from .harness import (
    BenchmarkResult,
    format_options,
    get_case_inputs,
    get_data_directory,
    measure_best_time,
    measure_best_times,
    run_command,
)

_FILE_COUNT = 2000


def measure() -> Iterator[BenchmarkResult]:
    study = get_data_directory() / "dicom" / "ProstateX-0000"
    yield BenchmarkResult(
        "Select and read the series of a 133-file study",
        measure_best_time(
            lambda: [series.read() for series in dicom.select_series(study).default_series.values()]
        ),
        "SimpleITK's series reader",
        measure_best_time(lambda: _read_with_itk(study)),
    )
    with tempfile.TemporaryDirectory() as temporary:
        large_study, out = Path(temporary, "study"), Path(temporary, "out")
        _write_study_with_dce(study, large_study)
        scan_s = measure_best_time(
            lambda: sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(large_study))
        )
        yield BenchmarkResult(
            f"`load_study` on {_FILE_COUNT:,} files: T2, ADC and high-b, checked",
            measure_best_time(lambda: load_study(dicom=large_study)),
            "SimpleITK's series scan alone",
            scan_s,
        )
        inputs = get_case_inputs(study.name)
        dicom_s, nifti_s = measure_best_times(
            partial(run_command, "detect", f"--dicom={study}", f"--out={out}-dicom"),
            partial(run_command, "detect", *format_options(inputs), f"--out={out}"),
        )
        yield BenchmarkResult(
            "`detect --dicom`: automatic masks, report and DICOM objects",
            dicom_s,
            "`detect` on NIfTI with given masks",
            nifti_s,
            "fresh processes",
        )


def _read_with_itk(study: Path) -> None:
    for series in study.iterdir():
        files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(series))
        if "sag" not in series.name:
            sitk.ReadImage(files)


def _write_study_with_dce(study: Path, directory: Path) -> None:
    """Copy `study` into one flat `directory`, and pad it with 45 gradient-echo series."""
    from pydicom import dcmread

    directory.mkdir()
    files = sorted(study.rglob("*.dcm"))
    dataset = dcmread(files[-1])
    dataset.ScanningSequence, dataset.SeriesDescription = "GR", "tfl_dyn_tra"
    dataset.ImageType, dataset.SequenceName = ["ORIGINAL", "PRIMARY", "M"], "*tfl3d1"
    dataset.remove_private_tags()
    for index in range(_FILE_COUNT):
        path = directory / f"{index}.dcm"
        if index < len(files):
            path.write_bytes(files[index].read_bytes())
        else:
            dataset.SeriesInstanceUID = f"2.25.{index % 45 + 1}"
            dataset.SOPInstanceUID = f"2.25.{index}"
            dataset.save_as(path)
