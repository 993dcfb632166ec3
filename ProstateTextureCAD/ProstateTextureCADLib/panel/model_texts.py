"""The panel's texts about methods, models and training."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..client.catalog import ModelSelection
from .rich_text import escape_text, format_paragraphs, format_table, format_warning

_METRIC_TITLES = {
    "voxel_auc": "Telling cancer from the tissue round it (voxel AUC)",
    "lesion_ap": "Finding lesions (average precision)",
    "patient_auc": "Telling which patients have cancer (patient AUC)",
}


def format_selection(selection: ModelSelection, needs: Mapping[str, str]) -> str:
    """Return rich text on a method, its missing inputs and its model's card."""
    method, card = selection.method, selection.card
    parts = [
        f"<p><b>{escape_text(method['title'])}</b><br>Source: {escape_text(method['source'])}.</p>"
    ]
    lines = [f"It needs {' and '.join(needs[need] for need in selection.needs)}."]
    if method["gives"] == "patient":
        lines.append("It gives one score for the patient, and no map.")
    elif method["region"] == "pz":
        lines.append("It assesses the peripheral zone only.")
    parts.append(format_paragraphs([" ".join(lines)]))
    if selection.missing:
        parts.append(
            format_warning(f"Missing: {' and '.join(needs[need] for need in selection.missing)}.")
        )
    if card is None:
        return "".join(parts) + format_warning(
            "No model comes with this method, so it must first be trained on your own images. "
            "Load each image, segment its lesions, and press Save to training set under Training. "
            "Then press Retrain and compare."
        )
    return "".join(
        [*parts, *map(format_warning, selection.cautions), _format_card(card, selection.caveat)]
    )


def _format_card(card: Mapping[str, Any], caveat: str | None) -> str:
    training, validation = card.get("training") or {}, card.get("validation") or {}
    line = f"Model {card['name']}"
    if "patients" in training:
        line += f", trained on {training['patients']} patients"
        line += f" ({training.get('with_cancer')} with cancer)"
    text = format_paragraphs([f"{line}."])
    rows = [(title, _format_metric(validation, name)) for name, title in _METRIC_TITLES.items()]
    if rows := [row for row in rows if row[1]]:
        text += format_paragraphs(
            [f"On patients that it had not seen ({validation.get('protocol')}):"]
        )
        text += format_table(rows) + format_paragraphs(filter(None, [caveat]))
    else:
        text += format_paragraphs(["It has not been validated."])
    return text + format_paragraphs([f"Licence: {card['licence']}"] if card.get("licence") else [])


def _format_metric(metrics: Mapping[str, Any], name: str) -> str:
    value, interval = metrics.get(name), metrics.get(f"{name}_interval", [])
    if not isinstance(value, int | float):
        return ""
    is_pair = isinstance(interval, list) and [type(end) for end in interval] == [float, float]
    return f"{value:.2f}" + (" ({:.2f}–{:.2f})".format(*interval) if is_pair else "")


def format_saved_case(case: Mapping[str, Any]) -> str:
    """Return the message for a case that was saved to a training set."""
    text = f"Saved as {case['status']}" + (f": {case['reason']}." if case["reason"] else ".")
    if case["reader_dice"] is not None:
        text += f" Its {case['readers']} readers agree with a Dice of {case['reader_dice']:.2f}."
    counts = ", ".join(
        f"{case['set'].count(status)} {status}" for status in sorted(set(case["set"]))
    )
    return f"{text} Studies in the training set: {counts}."


def format_comparison(trained: Mapping[str, Any]) -> str:
    """Return rich text that compares a retrained model with the one in use."""
    card, compared = trained["card"], trained["comparison"]
    text = f"<p><b>{escape_text(compared['verdict'])}</b></p>"
    if "new" in compared:
        models = compared["new"], compared["current"]
        rows = [
            (title, *(_format_metric(m, name) for m in models))
            for name, title in _METRIC_TITLES.items()
        ]
        text += format_table([row for row in rows if any(row[1:])], ("", "New", "In use"))
    lines = [
        *compared.get("notes", ()),
        f"The new model is {trained['path']}.",
        *card.get("notes", ()),
    ]
    lines += [f"Left out: {reason}" for reason in sorted(set(trained["left_out"].values()))]
    return text + format_paragraphs([" ".join(lines)])
