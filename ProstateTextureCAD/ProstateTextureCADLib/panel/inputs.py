"""The images and numbers of a case: one row for each entry in the engine's table of inputs."""

from __future__ import annotations

import re
from typing import Any, override

import qt
import slicer

from ..client.catalog import Catalog
from ..client.tasks import Task
from ..errors import InputError
from ..scene import images
from ..scene.case import SceneCase, get_high_b_value, is_image, set_high_b_value
from ..scene.files import get_source
from ..workflows import analysis, series
from . import rich_text
from .controller import PanelController, PanelSection
from .controls import NodeSelector, create_compact_combo, set_label_text, set_property
from .numbers import parse_number
from .state import PanelState

_SCALAR, _VECTOR = "vtkMRMLScalarVolumeNode", "vtkMRMLVectorVolumeNode"
_NODE_CLASSES = {  # by the kind of input
    "image": (_SCALAR,),
    "map": (_SCALAR,),
    "ultrasound": (_SCALAR, _VECTOR),
    "series": (
        "vtkMRMLDiffusionWeightedVolumeNode",
        "vtkMRMLDiffusionTensorVolumeNode",
        "vtkMRMLSequenceNode",
        "vtkMRMLMultiVolumeNode",
        _VECTOR,
    ),
}
_PARENT_IMAGES = {"high_b_value": "high_b", "b_values": "dwi", "pixel_mm": "ultrasound"}
_CLINICAL_INPUTS = {"psa", "age"}  # editing one updates the result without Apply


class InputsSection(PanelSection):
    """The Inputs tab's rows, and the PSA field above the tabs."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        self._rows: dict[str, list[Any]] = {}
        self._selectors: dict[str, NodeSelector] = {}
        self._number_edits: dict[str, Any] = {}
        self._shown_case: SceneCase | None = None
        self._case_to_update: SceneCase | None = None
        self._update_task: Task | None = None
        self._connect_number_edit("psa", self.ui.psaEdit)
        self.on_click(self.ui.exampleButton, self.logic.load_phantom)
        self.on_edit(self.ui.patientEdit, lambda text: self._set_value("patient_id", text))
        self.on_edit(self.ui.dateEdit, lambda text: self._set_value("date", text.strip()))

    @override
    def refresh(self, state: PanelState) -> None:
        ui, catalog, case = self.ui, self.logic.catalog, state.case
        is_other_case, self._shown_case = case != self._shown_case, case
        ui.patientBox.setVisible(case is not None)
        ui.psaEdit.setEnabled(bool(case and catalog))
        texts = {ui.patientEdit: case and case.patient_id, ui.dateEdit: case and case.date}
        if catalog and state.model_selection:
            if not self._rows:
                self._create_rows(catalog)
            self._refresh_rows(state, catalog, state.model_selection.needs)
            texts |= self._format_numbers(case)
        for edit, text in texts.items():
            if is_other_case or not edit.hasFocus():
                set_property(edit, "text", text or "")
        set_label_text(ui.inputsHint, rich_text.format_paragraphs(self._list_hints(state)))
        self._update_result(state)

    def _refresh_rows(self, state: PanelState, catalog: Catalog, needs: list[str]) -> None:
        case = state.case
        nodes = case.images if case else {}
        volumes = [n for n in slicer.mrmlScene.GetNodes() if is_image(n)]
        volumes = [node for node in volumes if not node.GetHideFromEditors()]
        for name, widgets in self._rows.items():
            parent = _PARENT_IMAGES.get(name)
            kind = catalog.inputs[parent or name]["kind"]
            is_relevant = (kind == "ultrasound") == ("ultrasound" in needs)
            is_relevant &= kind != "map" or name in needs or name in nodes
            for widget in widgets:
                widget.setVisible(is_relevant and (parent is None or parent in nodes))
                widget.setEnabled(case is not None or name in ("t2", "ultrasound"))
            if name in self._selectors:
                candidates = [n for n in volumes if n.GetClassName() in _NODE_CLASSES[kind]]
                current_uid = get_source(nodes[name]).get("series_uid") if name in nodes else None
                unloaded = {
                    each["uid"]: each["title"]
                    for each in (case and case["series"]) or ()
                    if name in each["roles"] and each["uid"] != current_uid
                }
                self._selectors[name].set_nodes(candidates, nodes.get(name), unloaded)

    def _format_numbers(self, case: SceneCase | None) -> dict[Any, str]:
        """Return the text of each number's field. Invalid text stays, marked, until corrected."""
        numbers = case.get_numbers(self._number_edits) if case else {}
        invalid, texts = (case and case["invalid numbers"]) or {}, {}
        for name, edit in self._number_edits.items():
            texts[edit] = f"{numbers[name]:.10g}" if name in numbers else ""
            if name in invalid:
                texts[edit] = invalid[name]["text"]
            set_property(edit, "styleSheet", rich_text.WARNING_STYLE if name in invalid else "")
        dwi = case and case.get_reference("dwi")
        return texts | {self.ui.bValuesEdit: images.get_b_values_text(dwi) if dwi else ""}

    def _list_hints(self, state: PanelState) -> list[str]:
        catalog, selection, hints = self.logic.catalog, state.model_selection, []
        if not (state.case and catalog and selection):
            return []
        nodes = state.case.images
        if selection.missing:
            missing = " and ".join(catalog.needs[need] for need in selection.missing)
            hints.append(f"{selection.method['name']} still needs {missing}.")
        if "dwi" in nodes and not images.get_b_values_text(nodes["dwi"]):
            hints.append("Enter the multi-b series' b-values: its file does not record them.")
        if "high_b" in nodes and not get_high_b_value(nodes["high_b"]):
            hints.append("Enter the high-b image's b-value if you know it. If not, it is assumed.")
        return hints

    def _update_result(self, state: PanelState) -> None:
        """Detect again in the background if an edited clinical value is the only change."""
        case, task = self._case_to_update, self._update_task
        if case is None or not state.is_idle or (task and not task.is_done):
            return
        self._case_to_update = None
        changed_names = analysis.find_changed_inputs(self.logic, case) if case.image else set()
        is_valid = not case.describe_invalid_number()
        if changed_names and changed_names <= _CLINICAL_INPUTS and is_valid:
            steps = analysis.run_detection(self.logic, case)
            self._update_task = self.logic.start_task("Updating", steps, is_background=True)

    def _create_rows(self, catalog: Catalog) -> None:
        for name, entry in catalog.inputs.items():
            title = catalog.get_input_title(name)
            if entry["kind"] == "number" and name not in self._number_edits:
                edit = qt.QLineEdit()
                edit.setPlaceholderText(entry["unit"])
                self._connect_number_edit(name, edit)
                self._add_row(name, title, entry["help"], Edit=edit)
            elif entry["kind"] in _NODE_CLASSES:
                combo, button = create_compact_combo(), qt.QToolButton()
                button.setText("File…")
                self._selectors[name] = NodeSelector(combo)
                self.on_select(combo, self._select_input, name)
                self.on_click(button, self._load_file, name, title)
                self._add_row(name, title, entry["help"], Selector=combo, FileButton=button)
            if name == "dwi":
                edit = qt.QLineEdit()
                edit.setPlaceholderText("One for each volume: 50, 400, 800")
                self.on_edit(edit, self._set_b_values)
                self._add_row("b_values", "b-values", "The series' b-values.", Edit=edit)

    def _add_row(self, name: str, title: str, tooltip: str, **widgets: Any) -> None:
        """Add a label and its widgets, which are named as in a .ui file: `ui.highBSelector`."""
        grid, row = self.ui.inputsBox.layout(), len(self._rows)
        self._rows[name] = [qt.QLabel(f"{title}:"), *widgets.values()]
        for column, widget in enumerate(self._rows[name]):
            widget.setToolTip(tooltip)
            grid.addWidget(widget, row, column)
        grid.setColumnStretch(1, 1)
        for suffix, widget in widgets.items():
            widget.setObjectName(re.sub("_(.)", lambda match: match[1].upper(), name) + suffix)
            setattr(self.ui, widget.objectName, widget)

    def _connect_number_edit(self, name: str, edit: Any) -> None:
        self._number_edits[name] = edit
        self.on_edit(edit, lambda text: self._set_number(name, text))
        edit.connect("editingFinished()", self._show_invalid_number)

    def _set_value(self, key: str, text: str) -> None:
        self.logic.require_case()[key] = text

    def _select_input(self, name: str) -> None:
        if series_uid := self._selectors[name].selected_series_uid:
            self.logic.select_series(name, series_uid)
        else:
            self.logic.select(name, self._selectors[name].selected_node)

    def _load_file(self, name: str, title: str) -> None:
        if path := self.panel.ask_file(f"{title}: choose its file, or one of its DICOM series"):
            self.logic.load_image(name, path)

    def _set_number(self, name: str, text: str) -> None:
        assert self.logic.catalog is not None
        case, value = self.logic.require_case(), None
        invalid = {
            key: each for key, each in (case["invalid numbers"] or {}).items() if key != name
        }
        try:
            value = parse_number(text, self.logic.catalog.inputs[name])
        except InputError as error:  # shown when editing ends: the text may be incomplete
            invalid[name] = {"text": text, "message": str(error)}
        case["invalid numbers"] = invalid
        if name == "high_b_value":
            set_high_b_value(case.get_reference("high_b"), value)
            series.record_source(case, "high_b", b_value=value)
        else:
            case[name] = value
        if name in _CLINICAL_INPUTS:
            self._case_to_update = case

    def _show_invalid_number(self) -> None:
        if (case := self.logic.case) and (message := case.describe_invalid_number()):
            self.panel.show_message(message, is_warning=True)

    def _set_b_values(self, text: str) -> None:
        case = self.logic.require_case()
        images.set_b_values(case.get_reference("dwi"), text)
        series.record_source(case, "dwi", b_values=text)
