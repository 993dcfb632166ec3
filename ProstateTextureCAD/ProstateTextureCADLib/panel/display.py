"""The Results tab's controls of the views: the overlay, the 3-D view and feature maps."""

from __future__ import annotations

from typing import override

import qt

from ..scene import views
from ..scene.results import Results
from .controller import PanelController, PanelSection
from .controls import fill_combo, set_property
from .state import PanelState


class DisplaySection(PanelSection):
    """The layout, the overlay and the feature maps."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        ui = self.ui
        self._hide_shortcut = qt.QShortcut(qt.QKeySequence("H"), panel.root)
        for widget, signal in ((self._hide_shortcut, "activated()"), (ui.hideCheck, "clicked()")):
            self.connect_signal(
                widget, signal, lambda: views.set_overlay_hidden(not views.is_overlay_hidden())
            )
        self.on_click(ui.threeDCheck, lambda: views.set_3d_shown(not views.is_3d_shown()))
        self.on_click(ui.planesCheck, self._set_planes_shown)
        self.on_click(ui.dceCheck, lambda: views.set_dce_shown(ui.dceCheck.isChecked()))
        slider_signal = "valueChanged(double)"
        self.connect_signal(
            ui.opacitySlider, slider_signal, lambda: views.set_opacity(ui.opacitySlider.value)
        )
        self.connect_signal(
            ui.thresholdSlider, slider_signal, lambda: self._set_threshold(ui.thresholdSlider.value)
        )
        self.on_click(ui.resetThresholdButton, self._set_threshold, None)
        self.on_select(ui.featureSetCombo, self._show_feature_set)
        self.on_select(ui.featureCombo, self._show_feature)

    @override
    def refresh(self, state: PanelState) -> None:
        ui, case = self.ui, state.case
        ui.overlayBox.setEnabled(case is not None)
        ui.displayFold.setEnabled(state.has_maps)
        ui.planesCheck.setChecked(bool(case and views.are_planes_shown(case)))
        ui.dceCheck.setEnabled(bool(case and case.get_reference("dce_subtraction")))
        ui.dceCheck.setChecked(bool(case and views.is_dce_shown(case)))
        ui.hideCheck.setChecked(views.is_overlay_hidden())
        ui.threeDCheck.setChecked(views.is_3d_shown())
        self._hide_shortcut.setEnabled(case is not None and self.panel.is_entered)
        if case is None or not state.has_maps:
            return
        Results(case).mark_stale(bool(state.changes))
        set_property(ui.opacitySlider, "value", views.get_opacity())
        set_property(ui.thresholdSlider, "value", Results(case).threshold)
        sets = self.logic.catalog.feature_sets if self.logic.catalog else []
        feature = case["feature"] if case.get_reference("feature") else None
        current = sets.index(feature["set"]) + 1 if feature and feature["set"] in sets else 0
        fill_combo(ui.featureSetCombo, ["None", *sets], current)
        names = feature["names"] if feature else []
        fill_combo(ui.featureCombo, names, names.index(feature["name"]) if feature else -1)
        ui.featureCombo.setEnabled(bool(names))

    def _set_planes_shown(self) -> None:
        views.set_planes_shown(self.ui.planesCheck.isChecked())
        if item := self.panel.selected_item:
            views.jump_to(self.logic.require_case(), views.find_central_voxel(item.mask))

    def _set_threshold(self, value: float | None) -> None:
        case = self.logic.require_case()
        Results(case).set_threshold(value or case["findings"]["threshold"])

    def _show_feature_set(self) -> None:
        if self.ui.featureSetCombo.currentIndex:
            self.logic.show_feature(self.ui.featureSetCombo.currentText)
        else:
            Results(self.logic.require_case()).remove_nodes("feature")

    def _show_feature(self) -> None:
        ui = self.ui
        self.logic.show_feature(ui.featureSetCombo.currentText, ui.featureCombo.currentText)
