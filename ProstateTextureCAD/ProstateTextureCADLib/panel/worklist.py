"""The worklist bar: opening a directory of studies, and stepping through it."""

from __future__ import annotations

from typing import override

from .. import preferences
from ..client.tasks import Task
from ..errors import InputError, UnknownSourceError
from ..messages import Json
from ..scene.reading import ReadingState
from ..workflows.worklist import SceneWorklist
from . import rich_text
from .controller import PanelController, PanelSection
from .controls import fill_combo, set_property
from .start import StartSection
from .state import PanelState

_STATE_MARKS = {ReadingState.SIGNED: "✓ ", ReadingState.COMPLETE: "○ ", ReadingState.STARTED: "… "}


class WorklistSection(PanelSection):
    """The worklist's buttons, its list of studies and its progress."""

    def __init__(self, panel: PanelController, start: StartSection) -> None:
        super().__init__(panel)
        ui, self._start = self.ui, start
        self._entries: list[str] = []
        self._opening: tuple[str, Task] | None = None
        self.on_click(ui.locateButton, self._locate_source)
        self.on_click(ui.worklistButton, self._choose_directory)
        self.on_click(
            ui.resumeButton, lambda: self._open_worklist(preferences.get_preference("worklist"))
        )
        self.on_click(ui.previousStudyButton, self._step_by, -1)
        self.on_click(ui.nextStudyButton, self._step_by, 1)
        self.on_click(ui.reportNextButton, self._step_by, 1)
        self.on_select(ui.worklistCombo, lambda: self._go_to(ui.worklistCombo.currentIndex))
        self.on_click(ui.closeWorklistButton, self._close_worklist)

    @override
    def refresh(self, state: PanelState) -> None:
        ui, worklist, last_directory = (
            self.ui,
            self.logic.worklist,
            preferences.get_preference("worklist"),
        )
        has_next = bool(worklist and worklist.index + 1 < len(worklist.studies))
        ui.worklistBox.setVisible(worklist is not None)
        failure = self._opening and self._opening[1].error
        ui.locateButton.setVisible(isinstance(failure, UnknownSourceError))
        ui.reportNextButton.setVisible(worklist is not None)
        ui.resumeButton.setVisible(worklist is None and bool(last_directory))
        set_property(ui.resumeButton, "toolTip", rich_text.format_paragraphs([last_directory]))
        for widget in (ui.worklistBox, ui.reportNextButton, ui.resumeButton):
            widget.setEnabled(state.is_idle)
        if worklist is None:
            return
        states = [worklist.get_state(index) for index in range(len(worklist.studies))]
        entries = [
            f"{_STATE_MARKS.get(mark, '')}{number}. {_format_entry(study)}"
            for number, (study, mark) in enumerate(zip(worklist.studies, states, strict=True), 1)
        ]
        if entries != self._entries:
            self._entries = entries
            fill_combo(ui.worklistCombo, entries, worklist.index)
        ui.worklistCombo.setCurrentIndex(worklist.index)
        text = f"{states.count(ReadingState.SIGNED)} of {len(states)} signed."
        if unsigned_count := states.count(ReadingState.COMPLETE):
            text += f" {unsigned_count} read but not signed."
        if state.case is None or state.case != worklist.case:
            text = "The worklist's study is not open: choose it in the list."
        elif worklist.result_directory and worklist.studies[worklist.index]["status"] == "pending":
            text = "This study is still queued, so some of its images may not have arrived."
        if not states:
            text = "No study has arrived yet."
        set_property(ui.worklistLabel, "text", text)
        ui.previousStudyButton.setEnabled(worklist.index > 0)
        for button in (ui.nextStudyButton, ui.reportNextButton):
            button.setEnabled(has_next and state.is_idle)

    @override
    def poll(self) -> None:
        worklist, is_idle = self.logic.worklist, self.logic.runner.current_task is None
        if worklist and is_idle and self.panel.is_entered and worklist.is_outdated:
            worklist.update()

    def _require_worklist(self) -> SceneWorklist:
        if self.logic.worklist is None:
            raise InputError("No worklist is open.")
        return self.logic.worklist

    def _choose_directory(self) -> None:
        if directory := self.panel.ask_directory(
            "Choose a batch's results, or a folder of studies"
        ):
            self._open_worklist(directory)

    def _open_worklist(self, directory: str, source: str | None = None) -> None:
        def start() -> Task:
            self._opening = directory, self.logic.open_worklist(directory, source)
            return self._opening[1]

        self._start.start_analysis(start)

    def _locate_source(self) -> None:
        if self._opening and (source := self.panel.ask_directory("Choose the folder of studies")):
            self._open_worklist(self._opening[0], source)

    def _step_by(self, offset: int) -> None:
        self._go_to(self._require_worklist().index + offset)

    def _go_to(self, index: int) -> None:
        self._start.start_analysis(lambda: self._require_worklist().go_to(index))

    def _close_worklist(self) -> None:
        self.logic.close_worklist()
        preferences.set_preference("worklist", "")


def _format_entry(study: Json) -> str:
    """Return the patient, then the risk group and the headline if a batch has analysed it."""
    name = study["patient"] or study["case"]
    if study["status"] == "pending":
        return name
    risk_group = study.get("risk_group")  # a low one is left to the headline, which flags qualify
    risk = f"{risk_group.capitalize()} risk." if risk_group not in (None, "low") else ""
    delivery = "Not delivered." if study.get("undelivered") else ""
    return " ".join(filter(None, [f"{name}:", risk, delivery, study["headline"]]))
