"""What the manual says to type into Slicer's Python console."""

import json
import re

import slicer

from ProstateTextureCADLib.scene.case import MODULE, SceneCase
from ProstateTextureCADLib.scene.identity import get_identity
from support.application.launch import MODULE_DIRECTORY
from support.application.user import run_script


def test_manual_script_exports_reading(tmp_path, monkeypatch):
    manual = (MODULE_DIRECTORY.parent / "docs" / "scripting.md").read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "script.py").write_text(code)
    options = ("--additional-module-path", MODULE_DIRECTORY, "--exit-after-startup")
    done = run_script(script, options=options)
    assert done.returncode == 0 and "Lesion 1, PI-RADS 4" in done.stdout, done.stdout + done.stderr
    reading = json.loads((tmp_path / "result" / "findings.json").read_bytes())["reading"]
    assert (reading["reader"], reading["pirads"], len(reading["lesions"])) == ("AB", 4, 1)


def test_relative_path_uses_current_directory(logic, data, monkeypatch):
    for patient in ("ProstateX-0019", "PICAI-10000"):
        monkeypatch.chdir(data / "mri" / patient)
        assert get_identity(logic.load(t2="t2.nii.gz").wait().image).name == patient


def test_self_test_analyses_phantom(monkeypatch):
    monkeypatch.setattr(slicer.util, "delayDisplay", lambda *_, **__: None)
    slicer.selfTests[MODULE]()
    (case,) = SceneCase.list_all()
    assert case["findings"]["synthetic"] and case["psa"] == 20
