"""Batches of case tables: failures, reruns, and the protection of earlier results."""

import errno
import json
import os
import shutil
from dataclasses import replace

import pytest

from prostate_cad import api, cli
from prostate_cad.common.errors import InputError
from prostate_cad.loading import load_study
from prostate_cad.workflows import case_results
from prostate_cad.workflows.batch import batch
from prostate_cad.workflows.worklist import open_worklist, refresh_worklist
from support.cohort import (
    create_small_phantom,
    read_directory_files,
    read_rows,
    replace_case_inputs,
    write_case,
    write_table,
)

WORKLIST_FILES = ["index.html", "lesions.csv", "summary.csv", "worklist.json"]
READING = {"reader": "AB", "lesions": [{"pirads": 5}]}


def run_batch(cases, output_directory, **options):
    """Run a batch and return its statuses, which must be the last rows of summary.csv."""
    statuses = [outcome.status for outcome in batch(cases, output_directory, jobs=1, **options)]
    rows = read_rows(output_directory / "summary.csv")
    assert [row["status"] for row in rows[-len(statuses) :]] == statuses
    return statuses


def sign_case(case, model, output_directory, reading=READING):
    """Sign a reading into a batch's directory, and return the signed files."""
    directory = output_directory / case.name
    api.detect(load_study(**case.inputs, reading=reading), model=model, out=directory)
    return read_result_files(directory)


def read_result_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*.*")}


def test_bad_rows_fail_alone_and_results_match_detect(cases, model, tmp_path, capsys):
    inputs = cases[2].inputs
    rows = [
        replace_case_inputs(cases[5], "=1+1"),
        replace_case_inputs(cases[1], "../x"),
        replace_case_inputs(cases[1], "=1+1"),
        replace_case_inputs(cases[1], t2="missing.nrrd"),
        replace_case_inputs(cases[2], adc=inputs["high_b"], high_b=inputs["adc"]),
    ]
    table, output = write_table(rows, tmp_path / "cases.csv"), tmp_path / "out"
    with pytest.raises(SystemExit) as exit_info:
        cli.main(["batch", str(table), "--model", str(model), "--out", str(output), "--jobs", "1"])
    assert exit_info.value.code == 1 and "cases.csv, row 5" in capsys.readouterr().err
    done, *failed = read_rows(output / "summary.csv")
    assert (done["case"], done["status"]) == ("'=1+1", "done")
    assert [row["message"].split(":")[0] for row in failed] == [f"row {n}" for n in "3456"]
    assert sorted(path.name for path in output.glob("[!.]*")) == ["=1+1", *WORKLIST_FILES]
    assert not (tmp_path / "x").exists()
    api.detect(load_study(**cases[5].inputs), model=model, out=tmp_path / "alone")
    for path in (tmp_path / "alone").glob("[!.]*"):
        assert path.read_bytes() == (output / "=1+1" / path.name).read_bytes()
    duplicates = [each for each in open_worklist(output)["studies"] if each["case"] == "=1+1"]
    assert {each["status"]: bool(each["inputs"]) for each in duplicates} == {
        "done": True,
        "failed": False,
    }

    write_table([rows[0], replace_case_inputs(cases[1], "corrected")], table)
    assert run_batch(table, output, model=model) == ["unchanged", "done"]
    assert len(read_rows(output / "summary.csv")) == 2


def test_rerun_repeats_only_changed_cases(model, tmp_path):
    case, output = write_case(create_small_phantom(6, False), tmp_path / "a"), tmp_path / "out"
    assert run_batch([case], output, model=model) == ["done"]
    outcomes = []
    assert run_batch([case], output, model=model, on_case=outcomes.append) == ["unchanged"]
    assert outcomes[0].findings == json.loads((output / "a/findings.json").read_text())
    (output / "a/binary.nrrd").unlink()
    assert run_batch([case], output, model=model) == ["done"]
    api.detect(load_study(**case.inputs), "baseline", out=output / "a")
    assert run_batch([case], output, model=model) == ["done"]
    earlier_findings = (output / "a/findings.json").read_bytes()
    write_case(create_small_phantom(7, False), tmp_path / "a")
    assert run_batch([case], output, model=model) == ["done"]
    assert (output / "a/outdated/findings.json").read_bytes() == earlier_findings
    assert run_batch([case], output, method="baseline") == ["done"]
    assert run_batch([replace_case_inputs(case, psa=20)], output, method="baseline") == ["done"]


def test_failed_case_archives_its_earlier_result(cases, model, tmp_path, monkeypatch):
    table = write_table(cases[5:6], tmp_path / "cases.csv")
    assert run_batch(table, tmp_path, model=model) == ["done"]
    directory = tmp_path / "case-6"
    earlier_findings = (directory / "findings.json").read_bytes()
    (directory / "notes.txt").write_text("mine")

    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(case_results, "write_result", raise_disk_full)
    edited = [replace_case_inputs(cases[5], psa=20)]
    assert run_batch(edited, tmp_path, model=model) == ["failed"]
    assert sorted(path.name for path in directory.glob("[!.]*")) == ["notes.txt", "outdated"]
    assert (directory / "outdated/findings.json").read_bytes() == earlier_findings
    monkeypatch.undo()
    assert run_batch(edited, tmp_path, model=model) == ["done"]
    assert run_batch(edited, tmp_path, model=model, on_case=raise_disk_full) == ["failed"]
    assert run_batch([replace(edited[0], error="invalid")], tmp_path, model=model) == ["failed"]
    assert not (directory / "findings.json").exists()


def test_error_common_to_all_cases_is_raised_first(cases, model, tmp_path, monkeypatch):
    (tmp_path / "summary.csv").write_text("mine")
    for options in ({"method": "ultrasound"}, {"operating_point": "x"}, {"model": model}):
        with pytest.raises(InputError):
            batch(cases, tmp_path, jobs=1, **options)

    def raise_read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "mkdir", raise_read_only)
    with pytest.raises(InputError, match="Read-only"):
        batch(cases, tmp_path / "out", model=model, jobs=1)
    assert list(filter(None, read_directory_files(tmp_path).values())) == [b"mine"]


def test_rerun_never_replaces_signed_reading(cases, model, tmp_path):
    case = cases[0]
    run_batch([case], tmp_path, model=model)
    signed_files = sign_case(case, model, tmp_path)
    refresh_worklist(tmp_path)
    assert read_rows(tmp_path / "summary.csv")[0]["pirads"] == "5"

    assert run_batch([case], tmp_path, model=model) == ["unchanged"]
    assert run_batch([case], tmp_path, model=model, operating_point="sensitive") == ["unchanged"]
    assert not open_worklist(tmp_path)["studies"][0]["message"]
    assert run_batch([replace(case, error="invalid")], tmp_path, model=model) == ["failed"]
    assert run_batch([replace_case_inputs(cases[1], case.name)], tmp_path) == ["failed"]
    assert run_batch([replace_case_inputs(case, psa=20)], tmp_path, model=model) == ["done"]

    assert read_result_files(tmp_path / case.name) == signed_files
    (entry,) = open_worklist(tmp_path)["studies"]
    assert entry["signed"] and entry["pirads"] == 5 and "reanalysis/" in entry["message"]
    reanalysis = json.loads((tmp_path / case.name / "reanalysis/findings.json").read_bytes())
    assert reanalysis["provenance"]["values"]["psa"] == 20


def test_table_reading_amends_only_when_it_changes(cases, model, tmp_path):
    reading, output = tmp_path / "reading.json", tmp_path / "out"
    table = write_table([replace_case_inputs(cases[0], reading=reading)], tmp_path / "cases.csv")
    for category in (3, 4):
        reading.write_text(json.dumps({"reader": "AB", "lesions": [{"pirads": category}]}))
        assert run_batch(table, output, model=model) == ["done"]
        assert read_rows(output / "summary.csv")[0]["pirads"] == str(category)
    assert (output / "case-1/report.pdf").exists()
    assert (output / "case-1/versions/1/report.pdf").exists()
    assert "drawn" in {row["source"] for row in read_rows(output / "lesions.csv")}

    signed_files = sign_case(cases[0], model, output)
    assert run_batch(table, output, model=model, operating_point="specific") == ["unchanged"]
    assert read_result_files(output / "case-1") == signed_files


def test_worklist_accumulates_runs_without_mixing_patients(cases, model, tmp_path):
    output = tmp_path / "out"
    first_table = write_table([replace_case_inputs(cases[0], "1")], tmp_path / "first.csv")
    second_rows = [replace_case_inputs(cases[1], "2"), replace_case_inputs(cases[2], "1")]
    run_batch(first_table, output, model=model)
    first_files, first_lesions = read_result_files(output / "1"), read_rows(output / "lesions.csv")
    (first_entry,) = open_worklist(output)["studies"]

    second_table = write_table(second_rows, tmp_path / "second.csv")
    assert run_batch(second_table, output, model=model) == ["done", "failed"]
    rows = read_rows(output / "summary.csv")
    assert [row["case"] for row in rows] == ["1", "2", "1"] and "another study" in rows[2][
        "message"
    ]
    assert read_result_files(output / "1") == first_files
    assert first_entry in open_worklist(output)["studies"]
    assert (
        first_lesions and read_rows(output / "lesions.csv")[: len(first_lesions)] == first_lesions
    )

    shutil.rmtree(output / "2")
    run_batch(first_table, output, model=model)
    assert [row["case"] for row in read_rows(output / "summary.csv")] == ["1"]


def test_concurrent_batch_into_same_directory_is_rejected(cases, model, tmp_path):
    def start_second_batch(_):
        with pytest.raises(InputError, match="Another batch or service"):
            batch(cases[1:2], tmp_path, model=model, jobs=1)

    assert run_batch(cases[:1], tmp_path, model=model, on_case=start_second_batch) == ["done"]
    assert [row["case"] for row in read_rows(tmp_path / "summary.csv")] == ["case-1"]


def test_paths_and_segment_names_stay_out_of_results(cases, model, tmp_path):
    directory, output = tmp_path / "Abel John", tmp_path / "out"
    directory.mkdir()
    (directory / "Baker John.nii.gz").write_text("not an image")
    gland = cases[0].inputs["gland"]
    rows = [
        replace_case_inputs(cases[0], "a", t2="Carter John MRN7734991"),
        replace_case_inputs(cases[0], "b", t2="Dunn John\\t2 of Dunn.nii"),
        replace_case_inputs(cases[0], "c", t2="Baker John.nii.gz"),
        replace_case_inputs(cases[0], "d", gland=f"{gland}:Evans John"),
    ]
    table = write_table(rows, directory / "Ford John.csv")
    assert run_batch(table, output, model=model) == ["failed"] * 4
    text = b"".join(read_directory_files(output).values()).decode()
    names = ["Abel", "Baker", "Carter", "Dunn", "Evans", "Ford", "John", "7734991"]
    assert [name for name in names if name in text] == []
    assert "Carter John" in str([entry["message"] for entry in open_worklist(output)["studies"]])
