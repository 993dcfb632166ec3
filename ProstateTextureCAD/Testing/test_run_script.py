"""`run.py` selects a supported Python, or says at once what to install."""

import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "run.py"))

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def create_interpreter(path, version):
    path.write_text(f"#!/bin/sh\necho {version}\n")
    path.chmod(0o755)
    return str(path)


def test_unsupported_python_delegates_to_supported_one_or_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert SCRIPT["find_interpreter"]() == [sys.executable]
    monkeypatch.setattr(sys, "executable", create_interpreter(tmp_path / "python3", "3.15"))
    create_interpreter(tmp_path / "python3.14", "")  # a version manager's inactive shim
    with pytest.raises(SystemExit, match=r"Install Python 3\.14"):
        SCRIPT["find_interpreter"]()
    create_interpreter(tmp_path / "python3.13", "3.13")
    assert SCRIPT["find_interpreter"]() == ["python3.13"]
