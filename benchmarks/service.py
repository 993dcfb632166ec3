"""The DICOM service: its latency with an empty queue, and 200 studies from four senders at once.

DCMTK's storescu sends, and its storescp is the PACS. PROSTATE_CAD_SERVICE_STUDIES sets the count.
"""

from __future__ import annotations

import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from pydicom import Dataset, dcmread
from pydicom.uid import generate_uid

from prostate_cad.workflows.worklist import open_worklist

from .harness import BenchmarkResult, get_data_directory

sys.path.insert(0, str(Path(__file__).parents[1] / "ProstateTextureCAD/Testing"))
from support.pacs import read_instance_uids, run_service, run_storescp, store_files, wait_until

_STUDY_COUNT = int(os.environ.get("PROSTATE_CAD_SERVICE_STUDIES", "200"))
_SENDER_COUNT = 4
_LATENCY_STUDY_COUNT = 5
_IDLE_SECONDS = 3
_SERIES_NUMBERS = (4, 7, 8)  # T2, ADC and high-b


def measure() -> Iterator[BenchmarkResult]:
    with TemporaryDirectory() as name, run_storescp(Path(name, "pacs")) as destination:
        directory = Path(name)
        options = ["--destination", destination, "--idle-seconds", _IDLE_SECONDS, "--jobs", 2]
        with run_service(directory / "out", directory / "log.txt", *options) as (process, port):
            yield from _measure_latency(directory, port)
            yield from _measure_load(directory, port, psutil.Process(process.pid))
        _verify_delivery(directory)


def _measure_latency(directory: Path, port: int) -> Iterator[BenchmarkResult]:
    first_seconds, last_seconds = [], []
    for index in range(_LATENCY_STUDY_COUNT):
        earlier_files = set((directory / "pacs/received").iterdir())
        idle_time = _send_study(directory / f"latency-{index}", port) + _IDLE_SECONDS
        wait_until(lambda count=index: _count_deliveries(directory) > count)
        files = set((directory / "pacs/received").iterdir()) - earlier_files
        delays = [file.stat().st_mtime - idle_time for file in files]
        first_seconds.append(min(delays))
        last_seconds.append(max(delays))
    for position, seconds in (("first", first_seconds), ("last", last_seconds)):
        yield BenchmarkResult(
            f"from the idle time to the {position} object in the PACS",
            statistics.median(seconds),
            note=f"median; each study: {', '.join(f'{each:.2f}' for each in seconds)} s",
        )


def _measure_load(directory: Path, port: int, service: psutil.Process) -> Iterator[BenchmarkResult]:
    start_time, memory_samples = time.monotonic(), []
    with ThreadPoolExecutor(_SENDER_COUNT) as senders:
        directories = [directory / f"load-{index}" for index in range(_STUDY_COUNT)]
        sent = senders.map(_send_study, directories, [port] * _STUDY_COUNT)
        for count in range(_LATENCY_STUDY_COUNT, _LATENCY_STUDY_COUNT + _STUDY_COUNT):
            wait_until(lambda count=count: _count_deliveries(directory) > count)
            memory_samples.append(_measure_memory_mb(service))
        list(sent)
    quarter = max(1, _STUDY_COUNT // 4)
    starts = range(0, _STUDY_COUNT, quarter)
    medians = (statistics.median(memory_samples[start : start + quarter]) for start in starts)
    yield BenchmarkResult(
        f"{_STUDY_COUNT} studies from {_SENDER_COUNT} senders, until all are delivered",
        time.monotonic() - start_time,
        note=f"median memory by quarter: {', '.join(f'{each:.0f}' for each in medians)} MB",
    )


def _send_study(directory: Path, port: int) -> float:
    """Send a copy of a real study under new UIDs; return the time of the last acknowledgement."""
    directory.mkdir()
    for index, dataset in enumerate(_read_study()):
        dataset.PatientID = directory.name
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            dataset[keyword].value = generate_uid(
                entropy_srcs=[directory.name, dataset[keyword].value]
            )
        dataset.save_as(directory / f"{index}.dcm", enforce_file_format=True)
    assert store_files(port, list(directory.iterdir()))
    end_time = time.time()
    shutil.rmtree(directory)
    return end_time


def _read_study() -> Iterator[Dataset]:
    datasets = map(dcmread, (get_data_directory() / "dicom/ProstateX-0000").rglob("*.dcm"))
    return (dataset for dataset in datasets if dataset.SeriesNumber in _SERIES_NUMBERS)


def _count_deliveries(directory: Path) -> int:
    return (directory / "log.txt").read_text().count("delivered to")


def _measure_memory_mb(service: psutil.Process) -> float:
    byte_count = 0
    for process in (service, *service.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            byte_count += process.memory_info().rss
    return byte_count / 1e6


def _verify_delivery(directory: Path) -> None:
    """Check that the PACS holds exactly the objects of every study's result."""
    entries = open_worklist(directory / "out")["studies"]
    assert [entry["status"] for entry in entries] == ["done"] * (
        _LATENCY_STUDY_COUNT + _STUDY_COUNT
    )
    expected = {
        uid for each in entries for uid in read_instance_uids(directory / "out" / each["case"])
    }
    # storescp names a file MODALITY.UID.
    received = {path.name.partition(".")[2] for path in (directory / "pacs/received").iterdir()}
    assert received == expected
