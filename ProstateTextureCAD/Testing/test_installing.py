"""The package works away from the checkout. Its dependencies are those of this environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from prostate_cad.io.loading import save_study
from support.studies import create_clean_study

ROOT = Path(__file__).parents[2]


def run_process(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def build_wheel(directory):
    run_process(
        sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, ROOT
    )
    return next(directory.glob("*.whl"))


def get_git_url(directory):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_detect_runs_from_installed_package(tmp_path, source):
    target = tmp_path / "site"
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation")
    run_process(*pip, "--no-compile", "--target", target, source(tmp_path))
    isolated = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    package_path = run_process(
        sys.executable, "-c", "import prostate_cad as p; print(p.__file__)", **isolated
    )
    assert Path(package_path.strip()).is_relative_to(target)
    inputs = save_study(create_clean_study(), tmp_path / "in")
    input_options = [f"--{role}={inputs[role]}" for role in ("t2", "dwi", "gland")]
    run_process(
        next(target.glob("*/prostate-cad*")), "detect", *input_options, "--out", "out", **isolated
    )
    assert len(json.loads((tmp_path / "out" / "findings.json").read_text())["lesions"]) == 1
