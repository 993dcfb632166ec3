"""The Inputs tab's method. The list holds the engine's methods and the user's own models."""

from __future__ import annotations

from typing import Any, override

from ..scene.results import Results
from . import model_texts, rich_text
from .controller import PanelController, PanelSection
from .controls import fill_combo, set_label_text
from .state import PanelState

_OPERATING_POINTS = ("sensitive", "balanced", "specific")


class MethodSection(PanelSection):
    """The method, the operating point and the selected model's card."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        self.on_select(self.ui.methodCombo, self._choose_method)
        self.on_select(self.ui.operatingPointCombo, self._choose_operating_point)
        self.on_click(self.ui.addModelButton, self._add_model)

    @override
    def refresh(self, state: PanelState) -> None:
        ui, catalog, choice = self.ui, self.logic.catalog, self.logic.choice
        ui.operatingPointCombo.setCurrentIndex(_OPERATING_POINTS.index(choice["operating_point"]))
        option, entries = state.model_selection, self._list_entries()
        if catalog is None or option is None:
            set_label_text(
                ui.methodLabel, "The methods are listed once the module has been set up."
            )
            return
        chosen = option.method["name"], choice["model"]
        fill_combo(ui.methodCombo, list(entries.values()), [*entries, chosen].index(chosen))
        ui.operatingPointCombo.setEnabled(option.method["gives"] == "maps")
        if choice["model"] and chosen not in entries:
            set_label_text(
                ui.methodLabel,
                rich_text.escape_text(f"This scene uses the model {choice['model']}."),
            )
        else:
            set_label_text(ui.methodLabel, model_texts.format_selection(option, catalog.needs))

    def _list_entries(self) -> dict[tuple[str, str | None], str]:
        """Return the combo box's texts, keyed by method and model file."""
        catalog = self.logic.catalog
        if catalog is None:
            return {}
        entries: dict[tuple[str, str | None], str] = {
            (method["name"], None): method["name"] + _format_recommendation(method)
            for method in catalog.methods
        }
        for path, model in catalog.user_models.items():
            card = model["card"]
            entries[card["method"], path] = f"{card['name']} (your model)"
        return entries

    def _choose_method(self) -> None:
        method, model = list(self._list_entries())[self.ui.methodCombo.currentIndex]
        self.logic.choose(method, model, self.logic.choice["operating_point"])

    def _choose_operating_point(self) -> None:
        logic, case = self.logic, self.logic.case
        was_current = case is not None and Results(case).has_maps and not logic.changes()
        point = _OPERATING_POINTS[self.ui.operatingPointCombo.currentIndex]
        logic.choose(logic.choice["method"], logic.choice["model"], point)
        if was_current:
            logic.apply()

    def _add_model(self) -> None:
        if path := self.panel.ask_file("Choose a model", "Models (*.npz)"):
            self.logic.add_model(path)


def _format_recommendation(method: dict[str, Any]) -> str:
    if method["models"] and all(model["cautions"] for model in method["models"]):
        return " (not recommended)"
    return " (recommended)" * method["default"]
