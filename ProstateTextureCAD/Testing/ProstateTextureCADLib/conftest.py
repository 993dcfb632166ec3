import importlib.util
import os
import sys
from ctypes.util import find_library

import pytest

LIBRARIES = ("dbus-1", "EGL", "fontconfig", "GL", "glib-2.0", "OSMesa", "xkbcommon")

if sys.platform != "linux" or not all(map(importlib.util.find_spec, ("slicer", "PySide6"))):
    pytest.skip("the Slicer tests need Linux and Python 3.12", allow_module_level=True)
elif not all(map(find_library, LIBRARIES)):
    pytest.skip("the Slicer tests need the system libraries in .ci/run", allow_module_level=True)
else:
    from support import slicer_app


@pytest.fixture(scope="session")
def ready_home(tmp_path_factory):
    """A private directory and a PythonSlicer that borrow this Python's packages and kernels."""
    from ProstateTextureCADLib.client.installation import Installation

    directory = tmp_path_factory.mktemp("slicer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", slicer_app.write_launcher(directory / "bin"))
        patch.setenv("PROSTATE_CAD_HOME", str(directory / "home"))
        patch.setenv("NUMBA_CACHE_DIR", os.environ.get("NUMBA_CACHE_DIR", ""))
        slicer_app.create_empty_installation(Installation())
        yield directory / "home"


@pytest.fixture(autouse=True)
def scene(monkeypatch, tmp_path_factory):
    """An empty scene. An error that Qt or VTK swallows in a callback fails the test."""
    from support.application.user import isolate_user_files

    isolate_user_files(monkeypatch, tmp_path_factory.mktemp("user"))
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    yield slicer_app.scene
    slicer_app.scene.Clear(0)
    if errors:
        raise errors[0]


@pytest.fixture(scope="session")
def _panel_user(ready_home):
    from support.slicer_user import OffscreenPanelDriver

    user = OffscreenPanelDriver()
    yield user
    user.leave_module()


@pytest.fixture
def user(_panel_user, scene):
    """Someone at the panel. The worker stays warm from test to test, as it does for them."""
    _panel_user.logic.choose()
    _panel_user.enter_module()
    yield _panel_user
    _panel_user.panel.exit()


@pytest.fixture
def logic(_panel_user, scene):
    """The scripting interface, with the panel closed."""
    _panel_user.panel.exit()
    _panel_user.logic.choose()
    return _panel_user.logic


@pytest.fixture(scope="session")
def phantom_files(tmp_path_factory):
    from prostate_cad.io.loading import save_study
    from prostate_cad.phantom import phantom

    return save_study(phantom(), tmp_path_factory.mktemp("phantom"), compress=False)
