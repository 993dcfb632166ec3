"""Slicer's real scene and module logics from `slicer-core`, inside a stand-in for the application.

Importing this makes `qt` and `slicer.ScriptedLoadableModule` importable.
"""

import atexit
import os
import shutil
import sys
import tempfile
import types
import unittest
from pathlib import Path

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from support import python_qt, slicer_widgets
from support.dialogs import dialogs

QtCore.qInstallMessageHandler(lambda _, __, text: "propagateSizeHints" in text or print(text))
application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
scene = slicer.mrmlScene = slicer.vtkMRMLScene()
logics = {}
slice_logics = {}
_scratch = tempfile.TemporaryDirectory(prefix="slicer-app-")


def _start_scene():
    logic = slicer.vtkSlicerApplicationLogic()
    logic.SetTemporaryPath(_scratch.name)
    logic.SetHomeDirectory(_scratch.name)
    logic.SetShareDirectory("share")
    Path(_scratch.name, "share", "ColorFiles").mkdir(parents=True)
    cache, manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache.SetRemoteCacheDirectory(str(Path(_scratch.name, "cache")))
    cache.SetMRMLScene(scene)
    manager.SetCacheManager(cache)
    scene.SetCacheManager(cache)
    scene.SetDataIOManager(manager)
    logic.SetMRMLScene(scene)
    for name, kind in {
        "Colors": slicer.vtkSlicerColorLogic,
        "Volumes": slicer.vtkSlicerVolumesLogic,
        "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic,
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
        "Transforms": slicer.vtkSlicerTransformLogic,
        "Markups": slicer.vtkSlicerMarkupsLogic,
        "Sequences": slicer.vtkSlicerSequencesLogic,
    }.items():
        logics[name] = kind()
        logic.SetModuleLogic(name, logics[name])
        logics[name].SetMRMLApplicationLogic(logic)
        logics[name].SetMRMLScene(scene)
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene)
    return logic


application_logic = _start_scene()


@atexit.register
def _close():
    """VTK frees what is left in any order, and a view that outlives the colours can crash."""
    scene.Clear(0)
    for logic in (*slice_logics.values(), logics["Colors"]):
        logic.SetMRMLScene(None)


def open_views():
    """What the main window does: a layout, and a slice logic for each view that it asks for."""
    if "Layout" in logics:
        return

    collection = vtk.vtkCollection()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def on_added(_scene, _event, node):
        if node.IsA("vtkMRMLSliceNode") and node.GetLayoutName() not in slice_logics:
            logic = slice_logics[node.GetLayoutName()] = slicer.vtkMRMLSliceLogic()
            logic.SetMRMLApplicationLogic(application_logic)
            logic.SetMRMLScene(scene)
            logic.SetSliceNode(node)
            collection.AddItem(logic)

    scene.AddObserver(scene.NodeAddedEvent, on_added)
    application_logic.SetSliceLogics(collection)
    logics["Layout"] = slicer.vtkMRMLLayoutLogic()
    logics["Layout"].SetMRMLScene(scene)


def write_launcher(directory, python=sys.executable):
    """Write a `PythonSlicer` that, like the real one, starts Python as a child and stays."""
    directory.mkdir(parents=True, exist_ok=True)
    launcher = directory / "PythonSlicer"
    launcher.write_text(
        f'#!/bin/sh\nexport ITK_AUTOLOAD_PATH="{directory}"\n'
        f'"{python}" "$@"\n[ $? = 0 ] || exit 1\n'
    )
    launcher.chmod(0o755)
    return f"{directory}{os.pathsep}{os.environ['PATH']}"


def create_empty_installation(installation):
    """Make an installation ready, with the packages of the Python that runs the tests."""
    shutil.rmtree(installation.packages_directory, ignore_errors=True)
    installation.packages_directory.mkdir(parents=True)
    installation.kernel_directory.mkdir(exist_ok=True)
    installation.compilation_marker.touch()


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent=None):
        self.parent = parent
        self.layout = parent.layout()

    def setup(self):
        pass


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message, requestedDelay=None, msec=None):
        pass


def _load_ui(path):
    return python_qt.wrap(slicer_widgets.Loader().load(str(path)))


def _start_application():
    python_qt.install()
    module = sys.modules["slicer.ScriptedLoadableModule"] = types.ModuleType("Scripted")
    for kind in (ScriptedLoadableModule, ScriptedLoadableModuleWidget, ScriptedLoadableModuleTest):
        setattr(module, kind.__name__, kind)
    slicer.util.loadUI = _load_ui
    slicer.util.confirmOkCancelDisplay = dialogs.ask
    settings = QtCore.QSettings(str(Path(_scratch.name) / "Slicer.ini"), QtCore.QSettings.IniFormat)
    slicer.app = types.SimpleNamespace(
        applicationLogic=lambda: application_logic,
        processEvents=application.processEvents,
        layoutManager=lambda: None,
        pauseRender=lambda: None,
        resumeRender=lambda: None,
        userSettings=lambda: python_qt.wrap(settings),
        connect=lambda signature, slot: None,
    )


_start_application()
