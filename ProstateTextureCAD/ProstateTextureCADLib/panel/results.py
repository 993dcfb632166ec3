"""The Results tab's findings, and the reader's decisions and scores."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, override

import qt

from prostate_cad.common.reading import CHOICES, MAX_TEXT_LENGTHS

from ..client.tasks import Task
from ..scene import point_placement, views
from ..scene.case import SceneCase, get_scene_revision
from ..scene.rendering import pause_rendering
from ..scene.review import ItemStatus, Review, ReviewItem
from . import result_texts
from .controller import PanelController, PanelSection
from .controls import GRADE_LABELS, ValueSelector, fill_table, set_label_text, set_property
from .editor import EditorSection
from .state import PanelState

_SCORE_WIDGETS = {name: f"{name}Combo" for name in ("t2", "dwi", "dce", "epe", "zone", "pirads")}
_SCORE_WIDGETS["scoring_table"] = "scoringTableCombo"
_TABLE_ROW_COUNT = 3


class ResultsSection(PanelSection):
    """The summary, the lesion table, and the controls of the selected lesion."""

    def __init__(self, panel: PanelController, editor: EditorSection) -> None:
        super().__init__(panel)
        ui, self._editor = self.ui, editor
        self._items: list[ReviewItem] = []
        self._listed_case: SceneCase | None = None
        self._measurement: tuple[Task, Any] | None = None
        self._selectors = {
            name: ValueSelector(getattr(ui, widget_name), CHOICES[name], {"X": "X (inadequate)"})
            for name, widget_name in _SCORE_WIDGETS.items()
        }
        self._selectors["grade"] = ValueSelector(ui.gradeCombo, list(GRADE_LABELS), GRADE_LABELS)
        for name, selector in self._selectors.items():
            self.on_select(selector.combo, self._store_score, name)
        ui.commentEdit.setMaxLength(MAX_TEXT_LENGTHS["comment"])
        self.on_edit(ui.commentEdit, lambda _: self._store_score("comment"))
        self._key_filter = _ScoreKeyFilter()
        self._key_filter.on_digit = self._on_digit
        for combo in (ui.t2Combo, ui.dwiCombo):
            combo.installEventFilter(self._key_filter)
        self.connect_signal(ui.lesionTable, "itemSelectionChanged()", self._jump_to_item)
        self.connect_signal(ui.lesionTable, "cellClicked(int,int)", self._jump_to_item)
        self.on_click(ui.editButton, lambda: editor.edit_segment(self._decide(Review.accept)))
        self.on_click(ui.missedButton, editor.draw_segment, "lesion")
        self.on_click(ui.noLesionCheck, self._mark_no_lesion)
        self.on_click(ui.finishButton, panel.open_tab, ui.reportTab)
        self._shortcuts = {}
        for key, button, *action in (
            ("A", ui.acceptButton, self._accept),
            ("X", ui.rejectButton, self._decide, Review.reject),
            ("N", ui.nextFindingButton, self._select_next_item, 1),
            ("P", None, self._select_next_item, -1),
            ("L", ui.clickLesionButton, self._toggle_seed_placement),
        ):
            self._shortcuts[key] = qt.QShortcut(qt.QKeySequence(key), ui.lesionTable)
            self.connect_signal(self._shortcuts[key], "activated()", *action)
            if button is not None:
                self.on_click(button, *action)

    @override
    def refresh(self, state: PanelState) -> None:
        ui, case, findings = self.ui, state.case, state.findings
        summary = result_texts.format_summary(
            findings, case["risk"] if case else None, state.changes
        )
        set_label_text(ui.summaryLabel, summary)
        notes = result_texts.format_notes(findings, case["score meaning"]) if case else ""
        set_property(ui.notesLabel, "text", notes)
        ui.findingsBox.setEnabled(case is not None)
        ui.noLesionCheck.setChecked(bool(case and case["no_lesion"]))
        ui.finishButton.setEnabled(findings is not None)
        self._refresh_table(state)
        ui.decisionBox.setEnabled(bool(self._items))
        can_add = bool(case and case.kind == "t2" and findings)
        ui.clickLesionButton.setEnabled(can_add)
        for key, shortcut in self._shortcuts.items():
            is_available = can_add if key == "L" else bool(self._items)
            shortcut.setEnabled(is_available and self.panel.is_showing(ui.resultsTab))
        self._refresh_item(self.panel.selected_item)
        self._measure_in_background(state)
        if case:
            self._refresh_seed_placement(case)
            views.refresh_segments(case)

    def _refresh_table(self, state: PanelState) -> None:
        table, previous_items, selected = self.ui.lesionTable, self._items, self.panel.selected_item
        self._items = items = state.reading.items if state.reading else []
        fill_table(table, list(map(result_texts.format_row, items)), _TABLE_ROW_COUNT)
        known_ids, row = {item.segment_id for item in previous_items}, 0
        # The views move to the first finding when a case gets its first result.
        has_new_findings = bool(items and items[0].finding) and not any(
            x.finding for x in previous_items
        )
        if state.case == self._listed_case and not has_new_findings:
            # A new lesion is selected. Otherwise the selection follows its item to any other row.
            rows = [n for n, x in enumerate(items) if x.segment_id not in {None, *known_ids}]
            rows = (
                rows
                if len(rows) == 1
                else [n for n, x in enumerate(items) if _is_same_item(x, selected)]
            )
            row = rows[0] if rows else 0
        else:
            self.ui.summaryArea.verticalScrollBar().setValue(0)
        table.selectRow(row)
        self._listed_case, self.panel.selected_item = state.case, items[row] if items else None

    def _refresh_item(self, item: ReviewItem | None) -> None:
        ui, measured = self.ui, (item and item.measured) or {}
        values = item.scores.to_json() | {"grade": item.grade} if item else {}
        ui.scoresBox.setEnabled(bool(item and item.segment_id))
        ui.acceptButton.setEnabled(bool(item and not item.is_lesion))
        ui.rejectButton.setEnabled(bool(item and item.status is not ItemStatus.REJECTED))
        defaults = {name: measured.get(name) for name in ("zone", "scoring_table")}
        defaults["pirads"] = measured.get("derived_pirads")
        for name, selector in self._selectors.items():
            selector.set_value(values.get(name), str(defaults.get(name) or ""))
        zone = values.get("zone") or measured.get("zone")
        ui.scoringTableCombo.setEnabled(zone in ("CZ", "AFS") or bool(values.get("scoring_table")))
        set_property(ui.commentEdit, "text", values.get("comment") or "")
        set_label_text(ui.scoresHint, result_texts.format_problem(item) if item else "")
        set_label_text(ui.lesionLabel, result_texts.format_lesion(item) if item else "")

    def _measure_in_background(self, state: PanelState) -> None:
        """Measure the reader's lesions whenever they have changed."""
        reading = state.reading
        if not (reading and reading.is_started and state.is_up_to_date) or reading.is_measured:
            return
        if self._measurement:
            task, revision = self._measurement
            if not task.is_done:
                return
            if task.error and revision == get_scene_revision():
                self.panel.show_message(f"The lesions were not measured. {task.error}", True)
                return
        if self.logic.installation.has_packages and self.panel.is_entered:
            self._measurement = self.logic.measure(is_background=True), get_scene_revision()

    def _toggle_seed_placement(self) -> None:
        case = self.logic.require_case()
        if point_placement.count_points(case, "seed") is None:
            point_placement.start_placement(case, "seed")
            self.panel.show_message("Click in the middle of the lesion. A right-click cancels.")
        else:
            point_placement.stop_placement(case, "seed")

    def _refresh_seed_placement(self, case: SceneCase) -> None:
        point_count = point_placement.count_points(case, "seed")
        is_placing = point_placement.is_placing() and self.panel.is_showing(self.ui.resultsTab)
        if point_count or (point_count == 0 and not is_placing):
            positions = point_placement.get_positions(case, "seed")
            point_placement.stop_placement(case, "seed")
            self.panel.show_message("")
            if positions:
                self._editor.save_for_undo()
                task = self.logic.segment_lesion(positions[0])
                self.panel.on_success(task, lambda _: self._show_new_lesion())
        self.ui.clickLesionButton.setChecked(point_placement.count_points(case, "seed") is not None)

    def _show_new_lesion(self) -> None:
        views.set_overlay_hidden(False)
        self.panel.refresh()
        self.panel.show_message("Check the new lesion's contour on each slice. Edit corrects it.")
        self.ui.t2Combo.setFocus()

    def _get_selected_item(self) -> ReviewItem:
        return self._items[max(self.ui.lesionTable.currentRow(), 0)]

    @pause_rendering()
    def _jump_to_item(self) -> None:
        if self._items:
            case, item = self.logic.require_case(), self._get_selected_item()
            self.panel.selected_item = item
            views.show_case(case)
            views.jump_to(case, views.find_central_voxel(item.mask))

    def _select_next_item(self, offset: int) -> None:
        table = self.ui.lesionTable
        table.setFocus()
        table.selectRow((table.currentRow() + offset) % len(self._items))
        self._jump_to_item()

    def _accept(self) -> None:
        self._decide(Review.accept)
        self.panel.refresh()  # which enables the scores
        self.ui.t2Combo.setFocus()

    def _on_digit(self, combo: Any, score: int) -> None:
        name = "t2" if combo == self.ui.t2Combo else "dwi"
        self._selectors[name].set_value(score)
        self.panel.run_action(lambda: self._store_score(name))
        if self._selectors["dwi"].value is None:
            self.ui.dwiCombo.setFocus()

    @pause_rendering()
    def _decide(self, decision: Callable[[Review, ReviewItem], Any]) -> Any:
        case = self.logic.require_case()
        self.ui.lesionTable.setFocus()  # or it moves on from a disabled button into a list
        self._editor.save_for_undo()
        segment_id = decision(Review(case), self._get_selected_item())
        views.show_case(case)
        return segment_id

    @pause_rendering()
    def _mark_no_lesion(self) -> None:
        case, is_marked = self.logic.require_case(), self.ui.noLesionCheck.isChecked()
        self._editor.save_for_undo()
        Review(case).mark_no_lesion(is_marked)
        views.show_case(case)

    @pause_rendering()
    def _store_score(self, name: str) -> None:
        item = self._get_selected_item()
        value = (
            self.ui.commentEdit.text or None if name == "comment" else self._selectors[name].value
        )
        scores: dict[str, Any] = {"pirads": item.scores.pirads, "grade": item.grade, name: value}
        if name == "zone":
            scores["scoring_table"] = None
        Review(self.logic.require_case()).score(item, **scores)


class _ScoreKeyFilter(qt.QObject):
    """Handles the keys of the two lists that get the focus by themselves."""

    on_digit: Callable[[Any, int], None]

    def eventFilter(self, combo: Any, event: Any) -> bool:
        if event.type() != qt.QEvent.KeyPress:
            return False
        if event.text() in list("12345"):
            self.on_digit(combo, int(event.text()))
        elif qt.Qt.Key_Home <= event.key() <= qt.Qt.Key_PageDown:
            combo.showPopup()  # an arrow meant for the slices must not change a score unseen
        else:
            return False
        return True


def _is_same_item(item: ReviewItem, other: ReviewItem | None) -> bool:
    if other is None:
        return False
    if item.segment_id and other.segment_id:
        return item.segment_id == other.segment_id
    return item.mask.checksum == other.mask.checksum
