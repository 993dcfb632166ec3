"""What the panel's sections share: running the user's actions, and showing progress and errors."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

import qt
import slicer

from ..client.tasks import Task
from ..errors import CadError, Cancelled
from ..logic import Logic
from ..scene.case import get_scene_revision
from ..scene.review import ReviewItem
from . import rich_text
from .controls import protect_combo, set_property
from .state import PanelState

_IMAGE_FILE_FILTER = (
    "Images (*.nrrd *.nhdr *.nii *.nii.gz *.mha *.mhd *.dcm *.png *.jpg);;All files (*)"
)


class PanelController:
    """Widgets hold no state: an action changes the scene, and each section then shows the scene."""

    def __init__(self, root: Any, logic: Logic) -> None:
        self.root, self.logic = root, logic
        self.ui = slicer.util.childWidgetVariables(root)
        self.is_entered = False
        self.selected_item: ReviewItem | None = None  # in the lesion table
        self.sections: list[PanelSection] = []
        self._is_refreshing = self._is_refresh_requested = False
        self._revision: Any = None
        self._success_callbacks: dict[Task, Callable[[Any], Any]] = {}
        for widget in vars(self.ui).values():
            if widget.inherits("QComboBox"):
                protect_combo(widget)
        logic.runner.listeners.append(self._on_task)
        self.show_message("")

    def run_action(self, action: Callable[[], Any]) -> None:
        """Run a user's action, and refresh. A signal that a refresh itself causes is ignored."""
        if self._is_refreshing or slicer.mrmlScene.IsBatchProcessing():
            return
        if self.logic.runner.foreground_task is None:
            self.show_message("")
        self.run_and_show_error(action)
        self.refresh()

    def run_and_show_error(self, action: Callable[[], Any]) -> None:
        """Call `action`, and show any error in the message area."""
        try:
            action()
        except Exception as error:
            if not isinstance(error, CadError):
                traceback.print_exc()
            self._show_error(error)

    def on_success(self, task: Task, action: Callable[[Any], Any]) -> None:
        """Call `action` with the task's result, if it succeeds."""
        if not task.is_done:
            self._success_callbacks[task] = action
        elif task.error is None:
            action(task.result)

    def show_message(self, text: str, is_warning: bool = False) -> None:
        """Show plain text in the message area, whose size is fixed so that no button moves."""
        format_text = rich_text.format_warning if is_warning else rich_text.escape_text
        set_property(self.ui.messageLabel, "text", format_text(text))

    def open_tab(self, tab: Any) -> None:
        """Make `tab` the current tab."""
        self.ui.tabs.setCurrentWidget(tab)

    def is_showing(self, tab: Any) -> bool:
        """Return whether the module is open at `tab`."""
        return self.is_entered and self.ui.tabs.currentWidget() == tab

    def ask_file(self, title: str, name_filter: str = _IMAGE_FILE_FILTER) -> str:
        """Open a file dialog, and return the path or an empty string."""
        return qt.QFileDialog.getOpenFileName(self.root, title, "", name_filter)

    def ask_directory(self, title: str) -> str:
        """Open a directory dialog, and return the path or an empty string."""
        return qt.QFileDialog.getExistingDirectory(self.root, title)

    def poll(self) -> None:
        """Refresh if the scene has changed. A timer calls this."""
        for section in self.sections:
            section.poll()
        if self._is_refresh_requested or get_scene_revision() != self._revision:
            self.refresh()

    def refresh(self) -> None:
        """Update every section from the scene."""
        if self._is_refreshing or slicer.mrmlScene.IsBatchProcessing():
            self._is_refresh_requested = True  # as when a task ends during a refresh
            return
        self._is_refreshing, self._is_refresh_requested = True, False
        try:
            if self.is_entered:
                self.logic.preselect()
            state = PanelState(self.logic)
            for section in self.sections:
                section.refresh(state)
        finally:
            self._is_refreshing = False
            self._revision = get_scene_revision()

    def _show_error(self, error: Exception) -> None:
        text = str(error) if isinstance(error, CadError) else f"Something went wrong: {error!r}"
        self.show_message(text, is_warning=not isinstance(error, Cancelled))

    def _on_task(self, task: Task) -> None:
        if not task.is_done:
            if not task.is_background:
                self._show_progress(task)
            return
        action = self._success_callbacks.pop(task, None)
        if not task.is_background:
            self.show_message("")
            if task.error and not slicer.mrmlScene.IsClosing():
                self._show_error(task.error)
        if action and task.error is None:
            self.run_and_show_error(lambda: action(task.result))
        if task.warning:
            self.show_message(task.warning, is_warning=True)
        self.refresh()

    def _show_progress(self, task: Task) -> None:
        self.show_message(f"{task.status}…")
        self.ui.progressBar.setRange(0, 0 if task.fraction is None else 100)
        self.ui.progressBar.setValue(round(100 * (task.fraction or 0)))
        if self.ui.busyBox.isHidden():
            self.refresh()


class PanelSection:
    """One part of the panel. It connects its widgets once, and shows the state at each refresh."""

    def __init__(self, panel: PanelController) -> None:
        self.panel, self.ui, self.logic = panel, panel.ui, panel.logic
        panel.sections.append(self)

    def refresh(self, state: PanelState) -> None:
        """Set the section's widgets to show `state`."""
        raise NotImplementedError

    def poll(self) -> None:
        """Check for changes outside the scene. Most sections have none to check."""

    def connect_signal(
        self, widget: Any, signal: str, action: Callable[..., Any], *arguments: Any
    ) -> None:
        """Run `action(*arguments)` as a user's action when `widget` emits `signal`."""
        # PythonQt hands a slot as many of the signal's arguments as it has parameters: none here.
        widget.connect(signal, lambda: self.panel.run_action(lambda: action(*arguments)))

    def on_click(self, button: Any, action: Callable[..., Any], *arguments: Any) -> None:
        """Run `action(*arguments)` when `button` is clicked."""
        self.connect_signal(button, "clicked()", action, *arguments)

    def on_select(self, combo: Any, action: Callable[..., Any], *arguments: Any) -> None:
        """Run `action(*arguments)` when the user selects an entry of `combo`."""
        self.connect_signal(combo, "activated(int)", action, *arguments)

    def on_edit(self, edit: Any, action: Callable[[str], Any]) -> None:
        """Run `action(text)` whenever the user changes the text of `edit`."""
        self.connect_signal(edit, "textEdited(QString)", lambda: action(edit.text))
