"""The top of the panel: installation, opening a study, its identity, and Apply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, override

import slicer

from ..client.tasks import Task
from ..errors import InputError
from ..scene import dicom_database
from ..scene.case import SceneCase
from ..scene.identity import SceneIdentity, get_identity
from ..workflows import series
from . import rich_text
from .controller import PanelController, PanelSection
from .controls import set_property
from .state import PanelState

_INSTALL_MESSAGE = (
    "ProstateTextureCAD needs some Python packages, about 1 GB on disk. They are downloaded from "
    "the Python Package Index into {directory}, and 3D Slicer's own packages are not changed. No "
    "patient data leaves this computer. This takes a few minutes, once."
)
_COMPILE_MESSAGE = (
    "The methods have yet to be prepared for this computer. It takes a minute or two, once."
)


class StartSection(PanelSection):
    """The controls above the tabs."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        ui = self.ui
        self._studies: dict[str, SceneIdentity] = {}  # in Slicer's DICOM database
        self._listed_uids: list[str] = []
        self._opening: tuple[Task, SceneCase | None] | None = None  # with the previous case
        self.on_click(ui.setupButton, self._set_up, lambda: None)
        self.on_click(ui.wheelsButton, self._choose_wheels)
        self.on_click(ui.dicomButton, self._analyse_directory)
        self.on_click(ui.databaseButton, self._open_database)
        self.on_edit(ui.databaseSearchEdit, self._filter_studies)
        self.connect_signal(
            ui.databaseList, "itemDoubleClicked(QListWidgetItem*)", self._analyse_selected_study
        )
        self.on_click(ui.databaseAnalyseButton, self._analyse_selected_study)
        self.on_click(ui.applyButton, self.start_analysis, self.logic.apply)
        ui.cancelButton.connect("clicked()", lambda: self.logic.runner.cancel())

    @override
    def refresh(self, state: PanelState) -> None:
        ui, installation = self.ui, self.logic.installation
        ui.busyBox.setVisible(not state.is_idle)
        ui.setupBox.setVisible(not installation.is_ready)
        ui.networkFold.setVisible(not installation.has_packages)
        ui.databaseBox.setVisible(ui.databaseButton.isChecked())
        set_property(
            ui.setupLabel,
            "text",
            _COMPILE_MESSAGE if installation.has_packages else self._format_install_message(),
        )
        for widget in (ui.setupButton, ui.openBox, ui.databaseBox, ui.applyButton):
            widget.setEnabled(state.is_idle)
        heading = rich_text.format_heading(
            "No study is open", "Open one above, or choose its images below."
        )
        if state.case:
            identity = get_identity(state.case.image)
            heading = rich_text.format_heading(
                identity.patient or "Unnamed patient", identity.visit
            )
        set_property(ui.studyLabel, "text", heading)
        self._save_and_complete_case(state)

    def start_analysis(self, start: Callable[[], Task]) -> None:
        """Call `start`, after installing if necessary, and open the Results tab on success."""

        def start_task() -> None:
            self.panel.on_success(start(), lambda _: self.panel.open_tab(self.ui.resultsTab))

        installation = self.logic.installation
        if installation.is_ready:
            start_task()
        elif installation.has_packages or slicer.util.confirmOkCancelDisplay(
            self._format_install_message()
        ):
            self._set_up(start_task)

    def _open_study(self, task: Task) -> Task:
        self._opening = task, self.logic.case
        return task

    def _save_and_complete_case(self, state: PanelState) -> None:
        """Save the reviews. When idle, restore a new case's review, then load its other series."""
        logic, case = self.logic, state.case
        self.panel.run_and_show_error(logic.save_reviews_and_progress)
        if not (case and logic.catalog and logic.runner.current_task is None):
            return
        is_new = bool(self._opening and self._opening[1] != case)
        error, self._opening = self._opening and self._opening[0].error, None
        if not logic.autosave.is_tracked(case):
            task = logic.resume_review(is_new)
            self.panel.on_success(task, lambda _: self._show_resumed(is_new, error))
        elif case["series"] is None and state.findings and self.panel.is_entered:
            steps = series.load_additional_series(logic, case)
            logic.start_task("Loading the other series", steps, is_background=True)

    def _show_resumed(self, is_new: bool, opening_error: Exception | None) -> None:
        case = self.logic.case
        if case and opening_error and case["findings"] is None:
            self.panel.show_message(str(opening_error), is_warning=True)
        elif case and is_new and self.logic.autosave.was_restored(case):
            self.panel.show_message("Your saved reading of this study was restored.")

    def _format_install_message(self) -> str:
        return _INSTALL_MESSAGE.format(directory=self.logic.installation.directory)

    def _set_up(self, next_step: Callable[[], Any]) -> None:
        def read_catalog(_: Any) -> None:
            self.panel.on_success(self.logic.read_catalog(), lambda _: next_step())

        task = self.logic.install(self.ui.proxyEdit.text.strip(), self.ui.wheelsEdit.text.strip())
        self.panel.on_success(task, read_catalog)

    def _choose_wheels(self) -> None:
        if directory := self.panel.ask_directory("Choose the folder of wheels"):
            self.ui.wheelsEdit.setText(directory)

    def _analyse_directory(self) -> None:
        if directory := self.panel.ask_directory("Choose one patient's DICOM study"):
            self.start_analysis(lambda: self._open_study(self.logic.analyse_dicom(directory)))

    def _open_database(self) -> None:
        if self.ui.databaseButton.isChecked():
            self.ui.databaseButton.setChecked(False)  # unless it can be listed
            studies = dicom_database.list_studies()
            self._studies = {uid: SceneIdentity(*fields) for uid, fields in studies.items()}
            self._filter_studies(self.ui.databaseSearchEdit.text)
            self.ui.databaseButton.setChecked(True)

    def _filter_studies(self, query: str) -> None:
        texts = {
            uid: f"{identity.patient}, {identity.visit}" for uid, identity in self._studies.items()
        }
        terms = query.casefold().split()
        self._listed_uids = [
            u for u, text in texts.items() if all(w in text.casefold() for w in terms)
        ]
        self.ui.databaseList.clear()
        self.ui.databaseList.addItems([texts[uid] for uid in self._listed_uids])
        self.ui.databaseList.setCurrentRow(0)

    def _analyse_selected_study(self) -> None:
        if self.ui.databaseList.currentRow < 0:
            raise InputError("Choose a study in the list first.")
        uid = self._listed_uids[self.ui.databaseList.currentRow]
        self.ui.databaseButton.setChecked(False)
        self.start_analysis(lambda: self._open_study(self.logic.analyse_from_database(uid)))
