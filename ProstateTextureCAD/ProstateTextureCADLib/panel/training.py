"""The Training tab: saving reviews, retraining on them, and selecting the new model."""

from __future__ import annotations

from typing import Any, override

from .. import preferences
from ..errors import InputError
from ..scene.review import Review
from . import model_texts
from .controller import PanelController, PanelSection
from .controls import GRADE_LABELS, ValueSelector, set_label_text, set_property
from .state import PanelState


class TrainingSection(PanelSection):
    """The training set's directory and buttons, and the comparison of models."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        ui = self.ui
        self._trained: dict[str, Any] | None = None
        self._grade = ValueSelector(ui.caseGradeCombo, list(GRADE_LABELS), GRADE_LABELS)
        self.on_select(ui.caseGradeCombo, self._set_grade)
        self.on_click(ui.trainingSetButton, self._choose_directory)
        self.on_click(ui.saveReviewButton, self._save_review)
        self.on_click(ui.retrainButton, self._retrain)
        self.on_click(ui.useModelButton, self._use_model)

    @override
    def refresh(self, state: PanelState) -> None:
        ui, case, trained = self.ui, state.case, self._trained
        ui.caseGradeCombo.setEnabled(case is not None)
        self._grade.set_value(case["grade"] if case else None)
        set_property(ui.trainingSetEdit, "text", preferences.get_preference("training_set"))
        ui.saveReviewButton.setEnabled(case is not None and state.is_idle)
        ui.retrainButton.setEnabled(state.is_idle)
        set_label_text(
            ui.comparisonLabel, model_texts.format_comparison(trained) if trained else ""
        )
        ui.useModelButton.setVisible(
            bool(trained and trained["path"] != self.logic.choice["model"])
        )

    def _set_grade(self) -> None:
        self.logic.require_case()["grade"] = self._grade.value

    def _choose_directory(self) -> str:
        if directory := self.panel.ask_directory(
            "Choose the training set's folder, or an empty one"
        ):
            preferences.set_preference("training_set", directory)
        return directory

    def _get_directory(self) -> str:
        return preferences.get_preference("training_set") or self._choose_directory()

    def _save_review(self) -> None:
        if not (reader := Review(self.logic.require_case()).reader).strip():
            raise InputError("Enter the reader's name under Report first.")
        if directory := self._get_directory():
            task = self.logic.save_to_training_set(directory, reader)
            self.panel.on_success(
                task, lambda saved: self.panel.show_message(model_texts.format_saved_case(saved))
            )

    def _retrain(self) -> None:
        def store_result(trained: dict[str, Any]) -> None:
            self._trained = trained

        if directory := self._get_directory():
            self.panel.on_success(self.logic.retrain(directory), store_result)

    def _use_model(self) -> None:
        assert self._trained is not None
        task = self.logic.add_model(self._trained["path"])
        self.panel.on_success(
            task, lambda card: self.panel.show_message(f"Apply now uses {card['name']}.")
        )
