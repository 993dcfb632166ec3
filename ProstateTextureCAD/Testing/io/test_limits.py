"""Inputs that once took minutes or gigabytes, each in a process with capped memory and CPU time."""

import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pytest

from prostate_cad.io.volumes import write_volume
from prostate_cad.volume import Volume
from support.studies import create_clean_study

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")

MAX_EXTRA_MEMORY_MB, MAX_CPU_SECONDS = 300, 30
PROGRAM = f"""
import resource, sys
import bs4, nibabel, openpyxl
from prostate_cad import InputError, load_study
from prostate_cad.io.tables import read_cases

with open("/proc/self/statm") as stream:
    limit = int(stream.read().split()[0]) * resource.getpagesize() + ({MAX_EXTRA_MEMORY_MB} << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
resource.setrlimit(resource.RLIMIT_CPU, ({MAX_CPU_SECONDS}, {MAX_CPU_SECONDS}))
for expression in sys.argv[1:]:
    try:
        print(eval(expression))
    except InputError as error:
        print(error)
"""


def evaluate_with_limits(directory, *expressions):
    """Return the value or the InputError of each expression, as text."""
    command = [sys.executable, "-c", PROGRAM, *expressions]
    process = subprocess.run(command, capture_output=True, text=True, cwd=directory)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def test_masks_with_thousands_of_components(tmp_path):
    study, specks = create_clean_study(), np.zeros(create_clean_study().t2.grid.shape, np.uint8)
    specks[:6:2, ::4, ::4] = 1
    labels = specks * np.random.default_rng(0).integers(1, 256, specks.shape, np.uint8)
    arrays = {"specks": specks, "labels": labels, "both": specks | study.lesion.array}
    arrays["few_labels"] = specks * (1 + labels % 90)
    for name, array in (arrays | {"t2": study.t2.array}).items():
        write_volume(Volume(array, study.t2.grid), tmp_path / f"{name}.nrrd")
    load = "load_study(t2='t2.nrrd', {})".format

    lesion, gland, few_labels, many_labels, voxel_count = evaluate_with_limits(
        tmp_path,
        load("lesion='specks.nrrd'"),
        load("gland='specks.nrrd'"),
        load("lesion='few_labels.nrrd:all'"),
        load("lesion='labels.nrrd:all'"),
        load("lesion='both.nrrd'") + ".lesion.array.sum()",
    )

    assert all("5,808 separate regions" in error for error in (lesion, gland, few_labels))
    assert "255 lesions, over the limit of 100" in many_labels
    assert int(voxel_count) == study.lesion.array.sum()


def test_tables_with_cells_far_to_the_right(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["case", "t2"])
    workbook.save(tmp_path / "template.xlsx")
    rows = "".join(
        f'<row r="{n}"><c r="A{n}"><v>{n}</v></c><c r="XFD{n}" s="0"/></row>'
        for n in range(2, 30_002)
    )
    with (
        zipfile.ZipFile(tmp_path / "template.xlsx") as template,
        zipfile.ZipFile(tmp_path / "wide.xlsx", "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name in template.namelist():
            content = template.read(name).replace(b"</sheetData>", f"{rows}</sheetData>".encode())
            archive.writestr(name, content)
    (tmp_path / "wide.csv").write_text("case,t2" + "," * 30_000_000)
    (tmp_path / "long.csv").write_text("case,t2" + "\n" * 30_000_000)

    case_count, *errors = evaluate_with_limits(
        tmp_path, "len(read_cases('wide.xlsx'))", "read_cases('wide.csv')", "read_cases('long.csv')"
    )

    assert case_count == "30000"
    assert len(errors) == 2 and all("over the limits" in error for error in errors)
