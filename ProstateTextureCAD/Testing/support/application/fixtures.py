"""The fixtures of the tests that run inside Slicer."""

import sys

import pytest
import qt
import slicer

from support.application.user import PanelDriver, isolate_user_files


@pytest.fixture(scope="session")
def _user():
    return PanelDriver()


@pytest.fixture(autouse=True)
def scene(_user, monkeypatch, tmp_path_factory):
    """An empty scene. An error in a slot or an observer, or a stray dialog, fails the test."""
    errors = []

    def close_dialog():
        dialog = slicer.app.activeModalWidget()
        if dialog and not dialog.inherits("QProgressDialog"):
            errors.append(AssertionError(f'Nobody expected the dialog "{dialog.windowTitle}".'))
            dialog.close()

    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    monkeypatch.setattr(qt, "QFileDialog", _user.dialogs)
    monkeypatch.setattr(qt, "QDesktopServices", _user.dialogs)
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", _user.dialogs.ask)
    _user.dialogs.shown.clear()
    isolate_user_files(monkeypatch, tmp_path_factory.mktemp("user"))
    timer = qt.QTimer()
    timer.connect("timeout()", close_dialog)
    timer.start(5000)
    yield slicer.mrmlScene
    _user.leave_module()
    _user.logic.close_worklist()
    slicer.mrmlScene.Clear(0)
    timer.stop()
    if errors:
        raise errors[0]


@pytest.fixture
def logic(_user, scene):
    """The scripting interface, with another module open."""
    _user.logic.choose()
    return _user.logic


@pytest.fixture
def user(_user, logic):
    """Someone at the panel. The worker stays warm from test to test, as it does for them."""
    _user.enter_module()
    _user.panel.controller.open_tab(_user.ui.inputsTab)
    return _user


@pytest.fixture
def analysed(user):
    """The user, with the synthetic example's results on screen."""
    user.click("exampleButton")
    user.apply()
    return user


@pytest.fixture(scope="session")
def phantom_files(tmp_path_factory):
    from prostate_cad.io.loading import save_study
    from prostate_cad.phantom import phantom

    return save_study(phantom(), tmp_path_factory.mktemp("phantom"), compress=False)
