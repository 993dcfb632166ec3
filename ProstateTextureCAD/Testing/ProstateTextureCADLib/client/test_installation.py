"""First use, where it goes wrong. `test_packaging.py` has the install that succeeds."""

import tomllib

import pytest

from ProstateTextureCADLib.client.installation import MODULE_DIRECTORY, REQUIREMENTS, Installation
from ProstateTextureCADLib.errors import CadError
from ProstateTextureCADLib.logic import Logic
from support.slicer_user import OffscreenPanelDriver


def test_requirements_match_pyproject():
    project = tomllib.loads((MODULE_DIRECTORY.parent / "pyproject.toml").read_text("utf-8"))[
        "project"
    ]
    assert sorted(REQUIREMENTS.read_text().splitlines()) == sorted(project["dependencies"])


def test_install_asks_first_and_cleans_up_on_failure(ready_home, tmp_path, monkeypatch):
    private_directory = tmp_path / "home"
    monkeypatch.setenv("PROSTATE_CAD_HOME", str(private_directory))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    user = OffscreenPanelDriver()
    try:
        user.enter_module()
        user.click("applyButton", False)
        assert (
            str(private_directory) in user.dialogs.shown[-1][0] and not private_directory.exists()
        )
        user.click("exampleButton")
        assert "press Set up" in user.message
        user.click("wheelsButton", tmp_path)
        user.click("setupButton")
        assert "could not be installed" in user.message and "No matching" in user.message
        assert [path.name for path in private_directory.iterdir()] == ["kernels"]
        assert user.ui.setupBox.isVisible()
    finally:
        user.leave_module()


def test_unwritable_directory_is_named_in_error(tmp_path):
    (tmp_path / "file").touch()
    logic = Logic(Installation(tmp_path / "file" / "home"))
    with pytest.raises(CadError, match="home cannot be written to"):
        logic.install().wait()
    logic.close()
