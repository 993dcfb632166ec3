"""Real processes: local workers, a Dask cluster on loopback, and kills."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

from prostate_cad.cohort.evaluate import evaluate
from prostate_cad.cohort.train import train
from prostate_cad.common.errors import InputError
from prostate_cad.execution.executors import TaskExecutor
from prostate_cad.workflows.batch import batch
from prostate_cad.workflows.radiomics import radiomics
from support.cohort import read_directory_files, read_rows, write_table


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_module(stack, *arguments):
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)])
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def read_result_files(directory):
    return {
        path: content
        for path, content in read_directory_files(directory).items()
        if path.name[0] != "."
    }


def test_process_crash_fails_only_its_task():
    def multiply(number):
        if number == 1:
            os._exit(1)
        if number == 2:
            raise InputError("unusable")
        return number * 10

    reports = []
    with TaskExecutor(2, progress=lambda *report: reports.append(report)) as workers:
        results = dict(workers.iter_results("Stage", multiply, [(number,) for number in range(5)]))
    assert "died" in str(results.pop(1)) and isinstance(results.pop(2), InputError)
    assert results == {0: 0, 3: 30, 4: 40}
    assert reports[-1] == ("Stage: 5/5, 0:00:00 left", 1)


def test_killed_batch_is_pending_and_resumes(cases, model, tmp_path):
    table, out = write_table(cases[4:], tmp_path / "cases.csv"), tmp_path / "out"
    with ExitStack() as stack:
        options = ("--model", model, "--out", out, "--jobs", 2)
        process = start_module(stack, "prostate_cad", "batch", table, *options)
        wait_until(lambda: any(out.glob("*/findings.json")))
        workers = psutil.Process(process.pid).children()
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers), 30)
    assert {row["status"] for row in read_rows(out / "summary.csv")} == {"pending"}
    for findings in out.glob("*/findings.json"):
        assert (findings.parent / "probability.nrrd").exists()
    outcomes = batch(table, out, model=model, jobs=1)
    assert {outcome.status for outcome in outcomes} <= {"done", "unchanged"}
    assert not list(out.rglob("*partial*"))


def test_killed_training_preserves_model_and_resumes(cases, model, tmp_path):
    table, out = write_table(cases, tmp_path / "cases.csv"), tmp_path / "m.npz"
    out.write_bytes(model.read_bytes())
    with ExitStack() as stack:
        options = ("--method", "baseline", "--out", out, "--cache", tmp_path, "--jobs", 1)
        start_module(stack, "prostate_cad", "train", table, *options)
        wait_until(lambda: len(list(tmp_path.glob("features/*.json"))) >= 4)
    assert out.read_bytes() == model.read_bytes()
    cached_files = [path.with_suffix(".npz") for path in tmp_path.glob("features/*.json")]
    inodes = [path.stat().st_ino for path in cached_files]
    resumed = train(table, "baseline", out, cache=tmp_path, jobs=1)
    assert [path.stat().st_ino for path in cached_files] == inodes
    assert resumed.hash == train(table, "baseline", name="m", jobs=1).hash


def test_dask_results_match_local_after_worker_loss(cases, model, tmp_path):
    distributed = pytest.importorskip("distributed")
    scheduler_file = tmp_path / "scheduler.json"
    quiet = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:
        start_module(
            stack, "dask", "scheduler", "--port", 0, "--scheduler-file", scheduler_file, *quiet
        )
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}")
        )
        address = json.loads(scheduler_file.read_text())["address"]
        options = ("--nthreads", 1, "--no-nanny", "--local-directory", tmp_path, *quiet)
        victim, _ = (start_module(stack, "dask", "worker", address, *options) for _ in range(2))
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, 180)

        def kill(text, fraction):
            if fraction:
                victim.kill()

        def run(name, **executor_options):
            cache = tmp_path / f"cache-{name}"
            metrics = evaluate(cases, None, "baseline", folds=2, cache=cache, **executor_options)
            trained = train(cases, "baseline", folds=2, cache=cache, **executor_options)
            outcomes = batch(cases[5:7], tmp_path / name, model=model, **executor_options)
            assert [outcome.status for outcome in outcomes] == ["done", "done"]
            rows = radiomics(cases[:3], **executor_options).rows
            assert rows
            return metrics, rows, trained.hash, read_result_files(tmp_path / name)

        assert run("cluster", scheduler=address, progress=kill) == run("local", jobs=1)
        assert victim.poll() is not None
