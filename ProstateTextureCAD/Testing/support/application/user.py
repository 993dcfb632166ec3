"""Driving the real Slicer as a user does: the panel's widgets, the mouse and the keyboard."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import qt
import slicer

from ProstateTextureCADLib.preferences import set_preference
from ProstateTextureCADLib.scene import images
from ProstateTextureCADLib.scene.case import MODULE
from ProstateTextureCADLib.scene.results import Results
from ProstateTextureCADLib.workflows.session import Session
from support.dialogs import dialogs

TIMEOUT_SECONDS = 600


class PanelDriver:
    dialogs = dialogs
    action_count = 0  # of real clicks and keys

    def __init__(self):
        self.window = slicer.util.mainWindow()
        self.window.setGeometry(0, 0, 1600, 1000)
        self.window.activateWindow()

    @property
    def panel(self):
        return slicer.util.getModuleWidget(MODULE)

    @property
    def ui(self):
        return self.panel.ui

    @property
    def logic(self):
        return self.panel.logic

    @property
    def case(self):
        return self.logic.case

    @property
    def results(self):
        return Results(self.case)

    @property
    def message(self):
        return self.read_text("messageLabel").strip()

    def enter_module(self):
        slicer.util.selectModule(MODULE)
        self.wait()

    def leave_module(self, module="Data"):
        slicer.util.selectModule(module)
        slicer.app.processEvents()

    def wait(self, until=None):
        """Let the event loop run until the panel is idle, or `until()` holds."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            slicer.app.processEvents()
            for _ in range(2):  # a task that needs no worker ends within the first
                self.panel.controller.poll()
            if until() if until else self.logic.runner.current_task is None:
                break
            assert time.monotonic() < deadline
            if self.logic.runner.current_task and not until:
                self.logic.runner.wait()
            else:
                time.sleep(0.01)
        slicer.app.processEvents()  # whatever the last step has queued

    def reveal_widget(self, name):
        """Open a widget's tab and collapsible section, assert that it is usable, and return it."""
        self.panel.controller.poll()
        widget = part = getattr(self.ui, name)
        while part:
            if self.ui.tabs.indexOf(part) >= 0:
                self.ui.tabs.setCurrentWidget(part)
            if part.property("collapsed"):
                part.setProperty("collapsed", False)
            part = part.parentWidget()
        assert widget.isVisible() and widget.enabled, f"{name} cannot be used now"
        return widget

    def click(self, name, *answers, wait=True):
        """Press a button, and give the dialogs that it opens these answers."""
        self.dialogs.answers[:] = answers
        self.reveal_widget(name).click()
        assert not self.dialogs.answers
        if wait:
            self.wait()

    def get_entries(self, name):
        """Return the texts of a combo box."""
        combo = getattr(self.ui, name)
        return [combo.itemText(index) for index in range(combo.count)]

    def select_entry(self, name, text):
        combo = self.reveal_widget(name)
        index = combo.findText(text, qt.Qt.MatchExactly)
        index = combo.findText(text, qt.Qt.MatchStartsWith) if index < 0 else index
        assert index >= 0, f"{name} does not offer {text}"
        combo.setCurrentIndex(index)
        combo.activated(index)
        self.wait()

    def type_text(self, name, text):
        edit = self.reveal_widget(name)
        edit.selectAll()
        edit.insert(text)

    def set_value(self, name, value):
        self.reveal_widget(name).value = value

    def read_text(self, name):
        """A label's text as it is shown."""
        return qt.QTextDocumentFragment.fromHtml(getattr(self.ui, name).text).toPlainText()

    def get_rows(self, name="lesionTable"):
        table = getattr(self.ui, name)
        columns = range(table.columnCount)
        return [[table.item(row, c).text() for c in columns] for row in range(table.rowCount)]

    def select_row(self, row, name="lesionTable"):
        self.reveal_widget(name).selectRow(row)

    def press_key(self, key):
        """Press a real key, named as xdotool names it: "n", "ctrl+z"."""
        self.action_count += 1
        self._run_xdotool("key", key)

    def click_widget(self, name):
        """Click the centre of a visible widget with the real mouse."""
        self.action_count += 1
        self._run_xdotool("mousemove", *self._get_centre(getattr(self.ui, name)), "click", 1)

    def click_view(self, view, start, end=None, button=1):
        """Click in a slice view, or drag. Positions are its pixels, from the top left."""
        widget = slicer.app.layoutManager().sliceWidget(view).sliceView()
        corner = widget.mapToGlobal(qt.QPoint(0, 0))
        path = np.linspace(start, end, 4) if end is not None else [start]
        for step, (x, y) in enumerate(path):
            self._run_xdotool("mousemove", round(corner.x() + x), round(corner.y() + y))
            if step == 0:
                self._run_xdotool("mousedown", button)
        self._run_xdotool("mouseup", button)

    def scroll_wheel(self, name):
        """Turn the mouse wheel one step down over a widget of the panel."""
        self._run_xdotool("mousemove", *self._get_centre(self.reveal_widget(name)), "click", 5)

    def paint_box(self, box, erase=False):
        """Fill a box of T2 voxels in the editor's current segment, as a brush stroke does."""
        effect = self.ui.editor.activeEffect()
        assert effect.name == "Paint"
        effect.saveStateForUndo()
        brush = effect.defaultModifierLabelmap()
        images.get_voxels(brush)[box] = 1
        brush.Modified()
        mode = effect.ModificationModeRemove if erase else effect.ModificationModeAdd
        effect.modifySelectedSegmentByLabelmap(brush, mode)
        self.panel.controller.poll()

    def open_case(self, directory, mask_names=("gland", "pz")):
        """Load a shared case by Add Data, and import its masks from their files."""
        t2, *_ = (load_volume(directory / f"{name}.nii.gz") for name in ("t2", "adc", "high_b"))
        t2.SetName(f"t2 {directory.name}")
        if self.case:
            self.logic.select("t2", t2)
        self.wait()
        assert self.case.images.keys() == {"t2", "adc", "high_b"} and self.case.image is t2
        for name in mask_names:
            self.click("importFileButton", directory / f"{name}.nii.gz")
            self.click("importButton")
        return self.case

    def apply(self):
        self.click("applyButton")
        assert not self.message, self.message
        return self.results.findings

    def reject_unreviewed(self):
        for row, cells in enumerate(self.get_rows()):
            if cells[-1] == "To review":
                self.select_row(row)
                self.click("rejectButton")

    def complete_review(self):
        """Accept the first finding as PI-RADS 4, reject the others, and enter the reader AB."""
        self.select_row(0)
        self.click("acceptButton")
        self.select_entry("piradsCombo", "4")
        self.reject_unreviewed()
        self.select_row(0)
        self.type_text("readerEdit", "AB")
        self.wait()

    def export(self, parent_directory):
        """Press Export, and return the study's directory."""
        self.click("exportButton", parent_directory)
        assert self.message.startswith(f"Saved in {parent_directory}"), self.message
        return Path(self.message.removeprefix("Saved in ").partition(". ")[0].removesuffix("."))

    def save_screenshot(self, path):
        slicer.util.forceRenderAllViews()
        slicer.app.processEvents()
        assert self.window.grab().save(str(path))

    def _get_centre(self, widget):
        slicer.app.processEvents()
        assert widget.visibleRegion().contains(widget.rect.center()), f"{widget.name} is hidden"
        centre = widget.mapToGlobal(widget.rect.center())
        return centre.x(), centre.y()

    def _run_xdotool(self, *arguments):
        command = ["xdotool", *map(str, arguments), "sleep", "0.05"]
        subprocess.run(command, check=True, env=slicer.util.startupEnvironment())
        self.wait()


def run_script(script, *arguments, options=("--no-main-window",)):
    """Run a script in another Slicer."""
    command = [os.environ["SLICER"], "--no-splash", "--disable-settings", *options]
    command += ["--python-script", script, "--", *map(str, arguments)]
    environment = slicer.util.startupEnvironment()
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def load_volume(path, name=None, is_labels=False):
    """Load a file as Slicer's Add Data does, but leave the views as they are."""
    volumes = slicer.app.applicationLogic().GetModuleLogic("Volumes")
    return volumes.AddArchetypeVolume(str(path), name or path.name.split(".")[0], 4 | is_labels)


def get_array(node):
    return images.get_voxels(node.GetImageData())


def add_transform(matrix, *nodes):
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(np.asarray(matrix, float)))
    for node in nodes:
        node.SetAndObserveTransformNodeID(transform.GetID())
    return transform


def reopen_scene(path):
    """Save the scene as a bundle, close it, and open the bundle."""
    assert slicer.mrmlScene.WriteToMRB(str(path))
    slicer.mrmlScene.Clear(0)
    assert slicer.mrmlScene.ReadFromMRB(str(path))


def isolate_user_files(monkeypatch, directory):
    """Reset the preferences, and keep reviews and signed results in `directory`."""
    for name in ("reader", "destination", "identify", "worklist"):
        set_preference(name, "")
    set_preference("results_directory", str(directory / "results"))
    monkeypatch.setattr(Session, "review_directory", directory / "reviews")
