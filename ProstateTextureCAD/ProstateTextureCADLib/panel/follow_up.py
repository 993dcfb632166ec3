"""The Follow-up tab: a patient's visits, their paired lesions, and the PRECISE score."""

from __future__ import annotations

from typing import Any, override

from ..errors import InputError
from ..messages import Json
from ..scene import views, visit_views
from ..scene.identity import get_identity
from ..workflows.follow_up import SceneFollowUp, is_reviewed, list_visits
from . import rich_text
from .controller import PanelController, PanelSection
from .controls import UNSET, create_compact_combo, fill_combo, fill_table, set_label_text
from .report import open_page
from .state import PanelState

_MEASURES = {  # title, format
    "largest_dimension_mm": ("Size", "{:.0f} mm"),
    "volume_ml": ("Volume", "{:.2f} ml"),
    "adc_median": ("ADC median", "{:.0f}"),
}


class FollowUpSection(PanelSection):
    """The visits, the paired lesions with their changes, and the PRECISE score."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        ui = self.ui
        self._listed_content: Json | None = None
        self._was_showing = False
        self._shown_follow_up: SceneFollowUp | None = None
        self.on_click(ui.addVisitButton, self._add_visit)
        self.on_click(ui.compareButton, self.logic.compare_visits)
        self.connect_signal(ui.visitTable, "cellDoubleClicked(int,int)", self._open_visit)
        for signal in ("itemSelectionChanged()", "cellClicked(int,int)"):
            self.connect_signal(ui.pairTable, signal, self._show_lesion)
        self.on_select(ui.preciseCombo, self._set_precise_score)
        self.on_click(ui.followUpReportButton, self._open_report)
        self.on_click(ui.followUpExportButton, self._export)

    @override
    def refresh(self, state: PanelState) -> None:
        ui, follow_up = self.ui, self.logic.follow_up
        is_showing, was_showing = self.panel.is_showing(ui.followUpTab), self._was_showing
        self._was_showing = is_showing
        if not is_showing:
            if (
                was_showing
                and state.case
                and self.panel.is_entered
                and visit_views.are_visits_shown()
            ):
                views.show_case(state.case)
            return
        ui.followUpTab.setEnabled(state.case is not None and state.is_idle)
        rows = [
            (
                case.date or "No date",
                "Yours" if is_reviewed(case) else "The model's",
                identity.study,
            )
            for case in (list_visits(state.case) if state.case else ())
            if (identity := get_identity(case.image))
        ]
        fill_table(ui.visitTable, rows)
        is_compared = bool(follow_up and state.case in follow_up.cases and follow_up.is_current)
        ui.comparedBox.setVisible(is_compared)
        ui.compareButton.setVisible(not is_compared)
        if follow_up and is_compared:
            self._refresh_comparison(follow_up)
            if not was_showing or follow_up is not self._shown_follow_up:
                self._open_at_selected_lesion(follow_up)

    def _open_at_selected_lesion(self, follow_up: SceneFollowUp) -> None:
        self._shown_follow_up, item = follow_up, self.panel.selected_item
        index = item and follow_up.find_lesion(self.logic.require_case(), item)
        follow_up.show()
        if follow_up.content["lesions"]:
            self.ui.pairTable.selectRow(index or 0)
            follow_up.show(index or 0)

    def _refresh_comparison(self, follow_up: SceneFollowUp) -> None:
        ui, content = self.ui, follow_up.content
        set_label_text(
            ui.followUpLabel,
            "".join(map(rich_text.format_warning, content["flags"])) + _format_gland_table(content),
        )
        if content is not self._listed_content:
            self._listed_content = content
            self._list_pairs(follow_up)
        set_label_text(
            ui.changeLabel,
            _format_change_table(content, self._get_selected_row()) if content["lesions"] else "",
        )
        scale, score = content["precise_scale"], content["visits"][-1]["precise"]
        author = content["review"]["scored_by"].get(follow_up.cases[-1].date, {}).get("reader")
        entries = [UNSET] + [
            f"{key}{f' (by {author})' if author and key == score else ''}: {meaning}"
            for key, meaning in scale.items()
        ]
        fill_combo(ui.preciseCombo, entries, [None, *scale].index(score))

    def _list_pairs(self, follow_up: SceneFollowUp) -> None:
        table, lesions, row = (
            self.ui.pairTable,
            follow_up.content["lesions"],
            self._get_selected_row(),
        )
        days = [case.date for case in follow_up.cases]
        table.setRowCount(0)
        table.setColumnCount(len(days) + 2)
        table.setHorizontalHeaderLabels(["No.", *days, "Now"])
        titles = [[item.title for item in follow_up.get_lesions(n)] for n in range(len(days))]
        for number, lesion in enumerate(lesions):
            table.insertRow(number)
            for visit, label in enumerate(lesion["label"]):
                combo = create_compact_combo()
                fill_combo(combo, ["Not seen", *titles[visit]], label or 0)
                self.on_select(combo, self._set_pairing, number, visit, combo)
                table.setCellWidget(number, visit + 1, combo)
        fill_table(table, [(str(x["number"]), *[""] * len(days), x["status"][-1]) for x in lesions])
        table.selectRow(min(row, len(lesions) - 1))

    def _require_follow_up(self) -> SceneFollowUp:
        if self.logic.follow_up is None:
            raise InputError("Compare the visits first.")
        return self.logic.follow_up

    def _get_selected_row(self) -> int:
        return max(self.ui.pairTable.currentRow(), 0)

    def _add_visit(self) -> None:
        if directory := self.panel.ask_directory("Choose the DICOM study of another visit"):
            self.logic.add_visit(directory)

    def _open_visit(self) -> None:
        visit = list_visits(self.logic.require_case())[self.ui.visitTable.currentRow()]
        self.logic.select("t2", visit.image)
        self.panel.open_tab(self.ui.resultsTab)

    def _show_lesion(self) -> None:
        self._require_follow_up().show(self._get_selected_row())

    def _set_pairing(self, lesion: int, visit: int, combo: Any) -> None:
        follow_up = self._require_follow_up()
        labels = list(follow_up.content["lesions"][lesion]["label"])
        labels[visit] = combo.currentIndex or None
        if not any(labels):
            combo.setCurrentIndex(follow_up.content["lesions"][lesion]["label"][visit])
            raise InputError("To take a lesion out of the follow-up, reject it under Results.")
        follow_up.pair({case.date: x for case, x in zip(follow_up.cases, labels, strict=True)})

    def _set_precise_score(self) -> None:
        scale = [None, *self._require_follow_up().content["precise_scale"]]
        self._require_follow_up().score(scale[self.ui.preciseCombo.currentIndex])

    def _open_report(self) -> None:
        open_page(self._require_follow_up().directory / "report.html")

    def _export(self) -> None:
        if directory := self.panel.ask_directory("Choose a folder for the follow-up"):
            task = self._require_follow_up().export(directory)
            self.panel.on_success(task, lambda saved: self.panel.show_message(f"Saved in {saved}."))


def _format_gland_table(content: Json) -> str:
    rows = [
        (title, *(_format_cell(visit[name], format_string) for visit in content["visits"]))
        for title, name, format_string in (
            ("Prostate", "gland_volume_ml", "{:.0f} ml"),
            ("PSA density", "psa_density", "{:.2f}"),
        )
    ]
    return rich_text.format_table(rows, ["", *(visit["title"] for visit in content["visits"])])


def _format_change_table(content: Json, index: int) -> str:
    lesion, rows = content["lesions"][index], []
    starts = {"from_first": "Since first"}
    if len(content["visits"]) > 2:
        starts["from_previous"] = "Since previous"
    is_drawn = all(visit["lesions_from"] == "reader" for visit in content["visits"])
    ratios = content["repeat_ratios"]["reader" if is_drawn else "model"]
    for name, (title, format_string) in _MEASURES.items():
        changes = [_format_cell(lesion["change"][name][start][-1], "{:+z.0%}") for start in starts]
        rows.append(
            (title, *(_format_cell(value, format_string) for value in lesion[name]), *changes)
        )
    titles = [visit["title"] for visit in content["visits"]]
    repeatability = (
        "In simulation, repeat scanning alone changes the size by a factor of up to "
        "{largest_dimension_mm:.1f}, and the volume by up to {volume_ml:.1f}."
    )
    notes = [repeatability.format(**ratios)]
    if any(lesion["is_combined"][start][-1] for start in starts):
        notes.insert(0, "The volume change is that of the merged or split lesions' total.")
    header = [f"No. {lesion['number']}", *titles, *starts.values()]
    return rich_text.format_table(rows, header) + rich_text.format_paragraphs(notes)


def _format_cell(value: float | None, format_string: str) -> str:
    return "\N{EN DASH}" if value is None else format_string.format(value)
