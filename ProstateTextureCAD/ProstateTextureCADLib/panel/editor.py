"""Slicer's segment editor, embedded in the Segment tab and set to the current case."""

from __future__ import annotations

from typing import Any, override

import slicer

from ..scene import views
from ..scene.case import MODULE, SceneCase
from ..scene.outlines import Outlines
from .controller import PanelController, PanelSection
from .state import PanelState

_EFFECTS = ["Paint", "Draw", "Erase", "Fill between slices", "Smoothing", "Scissors", "Islands"]


class EditorSection(PanelSection):
    """Attaches the segment editor to the current case while its tab is open."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        self._is_editing = False
        self.ui.editor.setMRMLSegmentEditorNode(_get_editor_node())
        self.ui.editor.setMRMLScene(slicer.mrmlScene)
        self.ui.editor.setEffectNameOrder(_EFFECTS)

    @override
    def refresh(self, state: PanelState) -> None:
        is_editing = bool(state.case) and self.panel.is_showing(self.ui.segmentationTab)
        if state.case and is_editing:
            self._attach(state.case)
        self._set_editing(is_editing)

    def draw_segment(self, role: str) -> None:
        """Start painting a role's segment; for a lesion, a new one."""
        self.edit_segment(Outlines(self.logic.require_case()).get_or_add_segment(role))

    def edit_segment(self, segment_id: str) -> None:
        """Open the Segment tab with the brush set to a segment."""
        case = self.logic.require_case()
        self.panel.open_tab(self.ui.segmentationTab)
        self._attach(case)
        views.set_overlay_hidden(False)
        self.ui.editor.setCurrentSegmentID(segment_id)
        self.ui.editor.setActiveEffectByName("Paint")

    def save_for_undo(self) -> None:
        """Make the change that follows a step of its own in the editor's history."""
        self._attach(self.logic.require_case())
        self.ui.editor.saveStateForUndo()

    def release(self) -> None:
        """Detach the editor from its case."""
        self._set_editing(False)
        self.ui.editor.setSegmentationNode(None)

    def release_if_using(self, node: Any) -> None:
        """Call this before `node` is removed, or the editor switches to another in the scene."""
        if node in (self.ui.editor.segmentationNode(), self.ui.editor.sourceVolumeNode()):
            self.release()

    def _attach(self, case: SceneCase) -> None:
        editor, node, segmentation = self.ui.editor, _get_editor_node(), Outlines(case).node
        if editor.mrmlSegmentEditorNode() is not node:
            editor.setMRMLSegmentEditorNode(node)
        if editor.segmentationNode() is not segmentation:
            editor.setSegmentationNode(segmentation)
            views.show_case(case)  # the editor has just taken the binary map out of the views
        if editor.sourceVolumeNode() is not case.image:
            editor.setSourceVolumeNode(case.image)

    def _set_editing(self, is_editing: bool) -> None:
        """A click in a view must not paint while the editor is hidden."""
        if is_editing and not self._is_editing:
            self.ui.editor.installKeyboardShortcuts()
        elif self._is_editing and not is_editing:
            self.ui.editor.setActiveEffect(None)
            self.ui.editor.removeViewObservations()
            self.ui.editor.uninstallKeyboardShortcuts()
        self._is_editing = is_editing


def _get_editor_node() -> Any:
    node = slicer.mrmlScene.GetSingletonNode(MODULE, "vtkMRMLSegmentEditorNode")
    if node is None:
        node = slicer.vtkMRMLSegmentEditorNode()
        node.SetSingletonTag(MODULE)
        node = slicer.mrmlScene.AddNode(node)
    # Otherwise painting a lesion erases the PZ under it. Closing a scene resets this.
    node.SetOverwriteMode(node.OverwriteNone)
    return node
