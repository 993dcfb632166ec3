"""Small synthetic cohorts on disk."""

import csv
from dataclasses import replace
from functools import cache

from prostate_cad.io.loading import save_study
from prostate_cad.io.tables import CaseRow
from prostate_cad.phantom import phantom


@cache
def create_small_phantom(seed, cancer=True):
    return replace(phantom(seed, cancer, pixel_mm=1.0, field_mm=80), dwi=None)


def write_case(study, directory, **fields):
    return CaseRow(directory.name, save_study(study, directory, compress=False), **fields)


def write_table(cases, path):
    rows = [{"case": case.name, **case.inputs} for case in cases]
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def replace_case_inputs(case, name=None, **inputs):
    """Return the case with other inputs; None removes one."""
    merged = {key: value for key, value in {**case.inputs, **inputs}.items() if value is not None}
    return replace(case, name=name or case.name, inputs=merged)


def read_directory_files(directory):
    """Return the content of every file under `directory`, by relative path."""
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}
