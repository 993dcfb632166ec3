"""A user of the panel without Slicer: the real entry file, .ui file, scene and worker."""

import importlib.util

from PySide6 import QtWidgets

from support import slicer_app
from support.python_qt import wrap

# isort: split
from ProstateTextureCADLib.client.installation import MODULE_DIRECTORY
from support.application import user


def load_entry_module():
    spec = importlib.util.spec_from_file_location(
        "entry", MODULE_DIRECTORY / "ProstateTextureCAD.py"
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class OffscreenPanelDriver(user.PanelDriver):
    panel = None

    def __init__(self):
        slicer_app.open_views()
        self.window = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(self.window)
        self.panel = load_entry_module().ProstateTextureCADWidget(wrap(self.window))
        self.panel.setup()
        self.window.show()

    def enter_module(self):
        self.panel.enter()
        self.wait()

    def leave_module(self):
        self.panel.cleanup()
        self.window.close()
