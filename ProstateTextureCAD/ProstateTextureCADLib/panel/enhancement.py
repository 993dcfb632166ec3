"""The selected lesion's DCE enhancement curve, beside that of the rest of the PZ."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, override

import numpy as np
import qt

from ..messages import Json
from ..scene import colours
from ..workflows import series
from .controller import PanelController, PanelSection
from .state import PanelState

_WIDTH, _HEIGHT = 400, 118
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 300, 10, 98  # of the plot area, in pixels
_CURVE_TITLES = {"lesion": "Lesion", "pz": "Rest of the PZ"}


class EnhancementSection(PanelSection):
    """Computes the curves in the background while DCE is shown, and plots them."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        self.curves: Json | None = None
        self._key: Any = None

    @override
    def refresh(self, state: PanelState) -> None:
        case, item, key = state.case, self.panel.selected_item, None
        if case and item and self.ui.dceCheck.isChecked():
            key = case, item.mask.checksum, (case["signature"] or {}).get("pz")
            if key != self._key:
                steps = series.compute_enhancement_curves(case, item)
                task = self.logic.start_task("Measuring DCE", steps, is_background=True)
                self.panel.on_success(task, lambda curves: self._show_curves(key, curves))
        if key != self._key:
            self._key, self.curves = key, None
        self.ui.curveLabel.setVisible(self.curves is not None)

    def _show_curves(self, key: Any, curves: Json) -> None:
        if key == self._key:
            self.curves = curves
            self.ui.curveLabel.setPixmap(_plot_curves(curves))


def _plot_curves(curves: Json) -> Any:
    values = {role: np.array(curves[role], float) for role in _CURVE_TITLES if curves[role]}
    times, unit = curves["times_s"], " s"
    if times is None:
        times, unit = range(1, len(curves["lesion"]) + 1), " (phase)"
    max_percent = 50 * max(1, np.ceil(max(each.max() for each in values.values()) / 50))
    min_percent = min(0, *(each.min() for each in values.values()))
    columns = np.interp(times, (times[0], times[-1]), (_LEFT, _RIGHT)).round().astype(int)
    pixmap = qt.QPixmap(_WIDTH, _HEIGHT)
    pixmap.fill(qt.QColor("#202020"))
    painter = qt.QPainter(pixmap)
    painter.setRenderHint(qt.QPainter.Antialiasing)
    painter.setPen(qt.QColor("#d0d0d0"))
    zero_row = round(np.interp(0, (min_percent, max_percent), (_BOTTOM, _TOP)))
    painter.drawLine(_LEFT, _TOP, _LEFT, _BOTTOM)
    painter.drawLine(_LEFT, zero_row, _RIGHT, zero_row)
    painter.drawText(2, _TOP + 6, f"+{max_percent:.0f}%")
    painter.drawText(_LEFT - 24, zero_row + 4, "0%")
    painter.drawText(_LEFT, _HEIGHT - 4, f"{times[0]:.0f}")
    painter.drawText(_RIGHT - 24, _HEIGHT - 4, f"{times[-1]:.0f}{unit}")
    for index, (role, percent) in enumerate(values.items()):
        rows = np.interp(percent, (min_percent, max_percent), (_BOTTOM, _TOP)).round().astype(int)
        pen = qt.QPen(qt.QColor.fromRgbF(*colours.get_line_colour(role)))
        pen.setWidth(2)
        painter.setPen(pen)
        painter.drawText(_RIGHT + 6, _TOP + 20 * (index + 1), _CURVE_TITLES[role])
        for start, end in pairwise(zip(columns.tolist(), rows.tolist(), strict=True)):
            painter.drawLine(*start, *end)
    painter.end()
    return pixmap
