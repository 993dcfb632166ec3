"""The Report tab: the study-level reading, signing, export and Send to PACS."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, override

import qt

from prostate_cad.common.reading import CHOICES, MAX_TEXT_LENGTHS, SEQUENCES

from ..errors import InputError
from ..preferences import get_preference, set_preference
from ..scene.identity import get_identity
from ..scene.reading import SceneReading
from ..scene.review import Review
from . import rich_text
from .controller import PanelController, PanelSection
from .controls import ValueSelector, set_label_text, set_property
from .state import PanelState

_TEXT_KEYS = ("label", "indication", "lymph_nodes", "bones", "other_findings")
_VALUE_LABELS: dict[str, dict[Any, str]] = {
    "pi_qual": {1: "1 (inadequate)", 2: "2 (acceptable)", 3: "3 (optimal)"},
    "protocol": {},
    "seminal_vesicles": {"none": "No invasion"}
    | {side: f"{side.capitalize()} invaded" for side in ("left", "right", "both")},
}
_NO_DICOM_MESSAGE = "It has no DICOM objects, since the T2 was moved or its files are gone."


class ReportSection(PanelSection):
    """Edits the reading's study-level fields, and writes the result."""

    def __init__(self, panel: PanelController) -> None:
        super().__init__(panel)
        ui = self.ui
        self._edits = {key: self._get_widget(key, "Edit") for key in _TEXT_KEYS}
        for key, edit in (self._edits | {"reader": ui.readerEdit}).items():
            edit.setMaxLength(MAX_TEXT_LENGTHS[key])
            self.connect_signal(edit, "textEdited(QString)", self._store_text, key, edit)
        self._selectors = {
            key: ValueSelector(self._get_widget(key, "Combo"), CHOICES[key], labels)
            for key, labels in _VALUE_LABELS.items()
        }
        labels = {"X": "X (cannot be assessed)"}
        self._selectors["pirads"] = ValueSelector(ui.negativeCombo, (1, 2, "X"), labels)
        for key, selector in self._selectors.items():
            self.on_select(selector.combo, self._store_choice, key)
        self._checks = {name: self._get_widget(name, "InadequateCheck") for name in SEQUENCES}
        for check in self._checks.values():
            self.on_click(check, self._store_inadequate_sequences)
        self.connect_signal(ui.impressionEdit, "textChanged()", self._store_impression)
        self.on_click(ui.keepImpressionButton, self._store_impression)
        self.on_click(ui.copyButton, self._copy_text)
        self.on_click(ui.identifyCheck, lambda: set_preference("identify", self._identify))
        self.on_click(ui.signButton, self._sign)
        self.on_click(ui.sendButton, self._sign_and_send)
        self.on_click(ui.reportButton, self._open_report)
        self.on_click(ui.exportButton, self._export)
        self.on_click(ui.resultsDirectoryButton, self._choose_results_directory)
        self.on_edit(ui.destinationEdit, lambda text: set_preference("destination", text))

    @override
    def refresh(self, state: PanelState) -> None:
        ui, case, reading = self.ui, state.case, state.reading
        set_label_text(ui.readingLabel, _format_status(state))
        ui.identifyCheck.setChecked(bool(get_preference("identify")))
        set_property(ui.resultsDirectoryEdit, "text", str(self.logic.results_directory))
        set_property(ui.destinationEdit, "text", get_preference("destination"))
        set_property(
            ui.readerEdit, "text", Review(case).reader if case else get_preference("reader")
        )
        for key, edit in self._edits.items():
            edit.setEnabled(case is not None)
            set_property(edit, "text", (case and case[key]) or "")
        assessment = reading.assessment if reading else {}
        for key, selector in self._selectors.items():
            selector.combo.setEnabled(case is not None)
            value = getattr(reading.draft, key) if reading else None
            selector.set_value(value, "" if value else str(assessment.get(key) or ""))
        ui.negativeCombo.setEnabled(bool(reading and not reading.lesions))
        for name, check in self._checks.items():
            check.setEnabled(case is not None)
            check.setChecked(bool(reading and name in reading.draft.inadequate_sequences))
        set_property(ui.generatedText, "plainText", assessment.get("draft", ""))
        set_property(ui.impressionEdit, "plainText", reading.impression if reading else "")
        ui.impressionEdit.setEnabled(case is not None)
        ui.keepImpressionButton.setEnabled(bool(reading and reading.is_impression_stale))
        ui.copyButton.setEnabled(bool(reading and reading.summary and state.is_up_to_date))
        ui.reportBox.setEnabled(state.is_up_to_date and state.is_idle)
        is_signed, is_amended = (
            bool(reading and reading.is_signed),
            bool(reading and reading.last_signed),
        )
        is_supported = bool(reading and reading.is_supported)
        ui.signButton.setEnabled(is_supported and not is_signed)
        ui.signButton.setText("Signed" if is_signed else "Sign amendment" if is_amended else "Sign")
        ui.sendButton.setEnabled(is_supported and _has_dicom(state.findings))
        ui.sendButton.setText("Send to PACS" if is_signed else "Sign and send to PACS")

    @property
    def _identify(self) -> bool:
        return self.ui.identifyCheck.isChecked()

    def _get_widget(self, key: str, suffix: str) -> Any:
        return getattr(self.ui, re.sub("_(.)", lambda match: match[1].upper(), key) + suffix)

    def _store_text(self, key: str, edit: Any) -> None:
        if key == "reader":
            set_preference("reader", edit.text)
        if case := self.logic.case:
            case[key] = edit.text

    def _store_choice(self, key: str) -> None:
        self.logic.require_case()[key] = self._selectors[key].value

    def _store_inadequate_sequences(self) -> None:
        names = [name for name, check in self._checks.items() if check.isChecked()]
        self.logic.require_case()["inadequate_sequences"] = names

    def _store_impression(self) -> None:
        SceneReading(self.logic.require_case()).set_impression(self.ui.impressionEdit.plainText)

    def _copy_text(self) -> None:
        if SceneReading(self.logic.require_case()).is_impression_stale:
            raise InputError("The lesions have changed since you wrote your impression: check it.")
        texts = self.ui.generatedText.plainText, self.ui.impressionEdit.plainText
        qt.QApplication.clipboard().setText("\n\n".join(filter(None, texts)))
        self.panel.show_message("The text is on the clipboard.")

    def _choose_results_directory(self) -> None:
        if directory := self.panel.ask_directory("Choose the folder for signed results"):
            set_preference("results_directory", directory)

    def _open_report(self) -> None:
        self.panel.on_success(self.logic.write_report(self._identify), open_page)

    def _sign(self) -> None:
        task = self.logic.sign(identify=self._identify)
        self.panel.on_success(
            task, lambda path: self.panel.show_message(f"Signed. Saved in {path}.")
        )

    def _sign_and_send(self) -> None:
        if not (destination := get_preference("destination").strip()):
            self.ui.destinationFold.setProperty("collapsed", False)
            self.ui.destinationEdit.setFocus()
            raise InputError("Enter the PACS once, under Results folder and PACS.")

        def send(_: Any) -> None:
            task = self.logic.send(destination)
            self.panel.on_success(
                task, lambda _: self.panel.show_message(f"Sent to {destination}.")
            )

        self.panel.on_success(self.logic.sign(identify=self._identify), send)

    def _export(self) -> None:
        if directory := self.panel.ask_directory("Choose where to put this study's folder"):
            task = self.logic.export_study(directory, self._identify)
            self.panel.on_success(task, self._show_exported)

    def _show_exported(self, directory: Path) -> None:
        case, lines = self.logic.require_case(), [f"Saved in {directory}."]
        reading = SceneReading(case).get_exported_reading()
        if not (reading and reading.signed):
            lines.append(f"It is marked as {'an unsigned draft' if reading else 'unreviewed'}.")
        lacks_dicom = bool(get_identity(case.image).key) and not (directory / "dicom").is_dir()
        self.panel.show_message(" ".join(lines + [_NO_DICOM_MESSAGE] * lacks_dicom), lacks_dicom)


def open_page(path: Path) -> None:
    """Open an HTML file in the user's browser."""
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))


def _has_dicom(findings: dict[str, Any] | None) -> bool:
    return bool(findings and findings["provenance"]["series"])


def _format_status(state: PanelState) -> str:
    reading = state.reading
    if reading is None or not state.is_up_to_date:
        return "There is no up-to-date result to report. Press <b>Apply</b>."
    if not reading.is_supported:
        return "This result is reported as the model gave it: a reading needs MRI and a map."
    signed, count = reading.last_signed, len(reading.lesions)
    lesions = f"{count} lesion{'s' * (count > 1)}" if count else "no lesion"
    category = reading.assessment.get("pirads")
    content = lesions + (f", PI-RADS {category}." if category else ".")
    signature = f"{signed.reader} on {signed.date}, version {signed.version}" if signed else ""
    if reading.is_signed:
        destinations = ", ".join(reading.case["signed"]["destinations"])
        delivery = f"Sent to {destinations}." if destinations else "Not sent to a PACS."
        return rich_text.format_heading(f"Signed: {content}", f"By {signature}. {delivery}")
    history = f"Changed since it was signed by {signature}, which is kept." if signed else ""
    if missing_step := reading.describe_missing_step():
        if not (signed or reading.overrides_model):
            history = "Until then, the report holds the model's findings, marked as unreviewed."
        return rich_text.format_warning(f"{missing_step} {history}".strip())
    notes = reading.assessment.get("notes", ())
    heading = f"Not signed{' yet' * (not signed)}: {content}"
    if notes:
        heading += f" Check {len(notes)} reminder{'s' * (len(notes) > 1)}."
    return rich_text.format_heading(heading, history) + "".join(
        map(rich_text.format_warning, notes)
    )
