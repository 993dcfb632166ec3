"""The Segment tab: automatic segmentation, six clicks, drawing and importing."""

from __future__ import annotations

from typing import Any, override

import slicer

from prostate_cad.common.segment_roles import get_segment_role

from ..errors import InputError
from ..scene import point_placement
from ..scene.case import GENERATED_ATTRIBUTE, SceneCase
from ..scene.outlines import Outlines, parts_of
from .controller import PanelController, PanelSection
from .controls import NodeSelector, create_compact_combo, fill_table
from .editor import EditorSection
from .state import PanelState

_IMPORT_ROLES = {  # what an imported segment can be
    "Not used": None,
    "Prostate": "gland",
    "Peripheral zone": "pz",
    "Transition zone": "tz",
    "Lesion": "lesion",
    "Reference tissue": "reference",
}
_IMPORTABLE_CLASSES = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode")


class SegmentationSection(PanelSection):
    """The controls above the segment editor."""

    def __init__(self, panel: PanelController, editor: EditorSection) -> None:
        super().__init__(panel)
        ui, self._editor = self.ui, editor
        self._sources = NodeSelector(ui.importSelector)
        self._source: Any = None
        self._source_case: SceneCase | None = None
        self._listed_segments: Any = None
        self.on_click(ui.autoSegmentButton, self._segment_automatically)
        self.on_click(ui.sixClicksButton, self._toggle_point_placement)
        self.on_click(ui.drawGlandButton, editor.draw_segment, "gland")
        self.on_click(ui.drawPzButton, editor.draw_segment, "pz")
        self.on_click(ui.drawLesionButton, editor.draw_segment, "lesion")
        self.on_click(ui.drawReferenceButton, editor.draw_segment, "reference")
        self.on_click(ui.doneDrawingButton, panel.open_tab, ui.resultsTab)
        self.on_select(
            ui.importSelector, lambda: self._set_import_source(self._sources.selected_node)
        )
        self.on_click(ui.importFileButton, self._load_file)
        self.on_click(ui.importButton, self._import_segments)

    @override
    def refresh(self, state: PanelState) -> None:
        ui, case = self.ui, state.case
        ui.segmentationTab.setEnabled(case is not None)
        for button in (ui.autoSegmentButton, ui.sixClicksButton, ui.drawPzButton):
            button.setVisible(case is None or case.kind == "t2")
        ui.drawReferenceButton.setVisible(
            bool(state.model_selection and "reference" in state.model_selection.needs)
        )
        ui.doneDrawingButton.setEnabled(state.findings is not None)
        self._refresh_point_placement(state)
        self._refresh_import(case)

    def _segment_automatically(self) -> None:
        self._editor.save_for_undo()
        self.logic.propose_outlines()

    def _toggle_point_placement(self) -> None:
        case = self.logic.require_case()
        self.ui.editor.setActiveEffect(None)
        if case.get_reference("clicks"):
            point_placement.stop_placement(case)
        else:
            self._editor.save_for_undo()
            point_placement.start_placement(case)

    def _refresh_point_placement(self, state: PanelState) -> None:
        case = state.case
        point_count = point_placement.count_points(case) if case else None
        if case and point_count is not None:
            if point_count == len(point_placement.SIDES):
                self.logic.propose_outlines(point_placement.get_positions(case))
                point_placement.stop_placement(case)
            elif point_placement.is_placing():
                self.panel.show_message(point_placement.format_instruction(point_count))
            else:
                point_placement.stop_placement(case)
                self.panel.show_message("The six clicks were cancelled.")
        self.ui.sixClicksButton.setChecked(bool(case and case.get_reference("clicks")))

    def _load_file(self) -> None:
        if path := self.panel.ask_file("Choose a segmentation or a label map"):
            self.panel.on_success(self.logic.load_outlines(path), self._set_import_source)

    def _set_import_source(self, node: Any) -> None:
        self._source = None
        if node:
            parts_of(node)  # raises unless it is a label map
        self._source, self._source_case = node, self.logic.case

    def _refresh_import(self, case: SceneCase | None) -> None:
        ui = self.ui
        if self._source and (self._source.GetScene() is None or self._source_case != case):
            self._source = None
        nodes = [node for kind in _IMPORTABLE_CLASSES for node in slicer.util.getNodesByClass(kind)]
        self._sources.set_nodes(
            [node for node in nodes if not node.GetAttribute(GENERATED_ATTRIBUTE)], self._source
        )
        parts = parts_of(self._source) if self._source else {}
        ui.importButton.setEnabled(bool(parts))
        if (self._source, parts) == self._listed_segments:
            return
        self._listed_segments = self._source, parts
        fill_table(ui.importTable, [(name,) for name in parts.values()])
        for row, name in enumerate(parts.values()):
            combo = create_compact_combo()
            combo.addItems(list(_IMPORT_ROLES))
            combo.setCurrentIndex(list(_IMPORT_ROLES.values()).index(get_segment_role(name)))
            ui.importTable.setCellWidget(row, 1, combo)

    def _import_segments(self) -> None:
        choices: dict[str, list[str]] = {}
        for row, part in enumerate(self._listed_segments[1]):
            if role := _IMPORT_ROLES[self.ui.importTable.cellWidget(row, 1).currentText]:
                choices.setdefault(role, []).append(part)
        if not choices:
            raise InputError("Choose what each segment is to be used as.")
        self._editor.save_for_undo()
        Outlines(self.logic.require_case()).import_from(self._source, choices)
        self._source = None
        self.panel.show_message("Imported.")
