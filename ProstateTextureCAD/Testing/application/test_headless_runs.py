"""A second Slicer with no window runs the command line. Its scenes open in this one."""

import csv
import json

import numpy as np
import slicer

from prostate_cad.io.volumes import read_volume
from ProstateTextureCADLib import headless
from support.application.rendering import find_coloured_pixels, find_line_pixels, render_slice
from support.application.user import get_array, run_script

ROLES = ("t2", "adc", "high_b", "gland", "pz")


def run_headless(*arguments):
    return run_script(headless.__file__, *arguments)


def test_help_lists_script_and_command_options():
    done = run_headless("help", "batch")
    assert done.returncode == 0 and "--scenes" in done.stdout and "--jobs" in done.stdout


def test_batch_reports_failed_case_and_saves_scene(user, phantom_files, tmp_path):
    good = [phantom_files[role] for role in ROLES]
    with (tmp_path / "cases.csv").open("w", newline="") as stream:
        rows = [("case", *ROLES), ("bad", "gone.nii", *good[1:]), ("good", *good)]
        csv.writer(stream).writerows(rows)
    out, scenes, log = tmp_path / "out", tmp_path / "scenes", tmp_path / "log.txt"
    options = ("--jobs", 1, "--operating-point", "specific", "--scenes", scenes, "--log", log)
    done = run_headless("batch", tmp_path / "cases.csv", "--out", out, *options)
    assert done.returncode == 1, done.stderr
    assert "gone.nii" in done.stderr and "gone.nii" in log.read_text()

    (saved,) = scenes.iterdir()
    slicer.util.loadScene(str(saved))
    user.wait()
    findings = json.loads((out / "good" / "findings.json").read_bytes())
    assert user.results.threshold == findings["thresholds"]["specific"]
    assert len(user.get_rows()) == len(findings["lesions"]) and not user.logic.changes()
    expected = read_volume(out / "good" / "probability.nrrd").array
    assert np.allclose(get_array(user.results.probability), expected, atol=0.01)
    user.select_row(0)
    assert (
        find_coloured_pixels(render_slice("Red")[0]).any()
        and find_line_pixels("Green", "finding").any()
    )
