"""The module's widget: it builds the panel, and handles entering and leaving the module."""

from __future__ import annotations

from typing import Any

import qt
import slicer
import vtk
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget

from ..client.installation import MODULE_DIRECTORY
from ..logic import Logic
from ..scene import views
from .controller import PanelController
from .display import DisplaySection
from .editor import EditorSection
from .enhancement import EnhancementSection
from .follow_up import FollowUpSection
from .inputs import InputsSection
from .method import MethodSection
from .report import ReportSection
from .results import ResultsSection
from .segmentation import SegmentationSection
from .start import StartSection
from .training import TrainingSection
from .worklist import WorklistSection

_POLL_MS = 300
_SECTIONS = (
    InputsSection,
    MethodSection,
    DisplaySection,
    EnhancementSection,
    ReportSection,
    FollowUpSection,
    TrainingSection,
)


class Widget(ScriptedLoadableModuleWidget):
    """The panel. `logic` is its `Logic`, and `ui` holds its widgets by name."""

    def setup(self) -> None:
        """Build the panel."""
        super().setup()
        root = slicer.util.loadUI(str(MODULE_DIRECTORY / "Resources/UI/ProstateTextureCAD.ui"))
        self.layout.addWidget(root)
        self.logic = Logic()
        self._has_collapsed_probe = False
        self.controller = panel = PanelController(root, self.logic)
        self.ui = panel.ui
        self._editor = EditorSection(panel)
        for section in (SegmentationSection, ResultsSection):
            section(panel, self._editor)
        for other in _SECTIONS:
            other(panel)
        WorklistSection(panel, StartSection(panel))  # last, since it saves what the others changed
        self.ui.tabs.connect("currentChanged(int)", panel.refresh)
        scene = slicer.mrmlScene
        self._observers = [
            scene.AddObserver(scene.StartCloseEvent, self._on_scene_closing),
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._on_removing, 1.0),
        ]
        # Edits come from any module, and a brush stroke fires many events: polling is simpler.
        self._timer = qt.QTimer()
        self._timer.connect("timeout()", panel.poll)
        self._timer.start(_POLL_MS)
        panel.refresh()
        if getattr(self.parent, "isEntered", False):  # Reload calls setup, and not enter
            self.enter()

    def enter(self) -> None:
        """Start the worker, and show the current case."""
        self.controller.is_entered = True
        self._collapse_data_probe(True)
        if self.logic.installation.has_packages and self.logic.catalog is None:
            self.logic.read_catalog()
        if case := self.logic.case:
            views.show_case(case)  # another module may have put its own volumes in the views
        self.controller.refresh()

    def exit(self) -> None:
        """Deactivate the panel's shortcuts and the segment editor."""
        self.controller.is_entered = False
        self._collapse_data_probe(False)
        self.controller.refresh()

    def cleanup(self) -> None:
        """Save the reviews, and stop the worker."""
        self._timer.stop()
        self.exit()
        for observer in self._observers:
            slicer.mrmlScene.RemoveObserver(observer)
        self.logic.runner.listeners.clear()
        self.logic.close()

    def _collapse_data_probe(self, is_collapsed: bool) -> None:
        """The panel needs that height. It is expanded again only if it was collapsed here."""
        window = slicer.app.layoutManager() and slicer.util.mainWindow()
        probe = window and window.findChild("QWidget", "DataProbeCollapsibleWidget")
        if probe and (not probe.collapsed if is_collapsed else self._has_collapsed_probe):
            probe.collapsed = self._has_collapsed_probe = is_collapsed

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_removing(self, _scene: Any, _event: Any, node: Any) -> None:
        self._editor.release_if_using(node)

    def _on_scene_closing(self, *_: Any) -> None:
        self._editor.release()
        self.controller.show_message("")
        self.controller.open_tab(self.ui.inputsTab)
