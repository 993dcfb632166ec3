"""The command that lists the methods and prints model cards."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from typer import Argument, Option, Typer

commands = Typer()

_METRIC_LABELS = {"voxel_auc": "voxel AUC", "lesion_ap": "lesion AP", "patient_auc": "patient AUC"}
_MAX_LISTED_FEATURES = 8


@commands.command()
def methods(
    name: Annotated[str | None, Argument(help="A method, a bundled model or a file.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """List the methods, or print the card of a model."""
    from ..api import build_catalog, load_model
    from ..methods.registry import METHODS
    from ..pipeline.card import get_model_flags

    if name and name not in METHODS:
        model = load_model(name)
        card = model.card
        print(json.dumps(card, indent=2) if as_json else _format_card(card, get_model_flags(model)))
        return
    entries = build_catalog([name] if name else METHODS)
    if as_json:
        print(json.dumps(entries[0] if name else entries, indent=2))
        return
    for entry in entries:
        print(*_format_method(entry), sep="\n")
    for model_entry in entries[0]["models"] if name else ():
        print(f"\n{_format_card(model_entry['card'], model_entry['cautions'])}")


def _format_method(entry: Mapping[str, Any]) -> Iterator[str]:
    yield f"{entry['name']}{' (default)' * entry['default']}: {entry['title']}"
    models = {model["variant"]: model for model in entry["models"]}
    for variant, requirements in entry["variants"].items():
        summary = "not bundled: train it"
        if model := models.get(variant):
            metrics = model["card"].get("validation") or {}
            metric_keys = [key for key in _METRIC_LABELS if metrics.get(key) is not None]
            summary = ", ".join(f"{_METRIC_LABELS[key]} {metrics[key]:.2f}" for key in metric_keys)
            summary = (summary or "not validated") + "; not recommended" * bool(model["cautions"])
        yield f"  {variant:<12} needs {', '.join(requirements)}; {summary}"


def _format_card(card: Mapping[str, Any], flags: Sequence[str]) -> str:
    from ..report.html import format_with_interval
    from ..report.messages import format_sample_size_caution

    training, metrics = card.get("training") or {}, card.get("validation") or {}
    features = card["features"]
    remainder = f" and {len(features) - _MAX_LISTED_FEATURES} more" * (
        len(features) > _MAX_LISTED_FEATURES
    )
    rows = [
        ("Model", f"{card['name']} (method {card['method']}, version {card['made_with']})"),
        *(("Caution", caution) for caution in flags),
        ("Needs", ", ".join(card["needs"])),
    ]
    if training:
        rows.append(
            ("Trained on", f"{_format_patient_counts(training)}: {training['description']}")
        )
    if metrics:
        rows.append(("Validated", f"{_format_patient_counts(metrics)}; {metrics['protocol']}"))
        baseline = metrics.get("baseline") or {}
        for key, title in _METRIC_LABELS.items():
            if metrics.get(key) is not None:
                comparison = (
                    f"; baseline {baseline[key]:.2f}" if baseline.get(key) is not None else ""
                )
                rows.append((f"  {title}", format_with_interval(metrics, key) + comparison))
        rows.append(("", format_sample_size_caution(metrics["with_cancer"]) or ""))
    rows += [
        ("Features", ", ".join(features[:_MAX_LISTED_FEATURES]) + remainder),
        ("Settings", _format_mapping(card["settings"])),
        ("Learned", _format_mapping(card.get("fit", {}))),
        ("Licence", card.get("licence") or ""),
        *(("Note", note) for note in card.get("notes", ())),
    ]
    return "\n".join(
        textwrap.fill(text, 100, initial_indent=f"{title:<14} ", subsequent_indent=" " * 15)
        for title, text in rows
        if text
    )


def _format_mapping(values: Mapping[str, Any]) -> str:
    def format_value(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"({_format_mapping(value)})"
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    return ", ".join(f"{key}={format_value(value)}" for key, value in values.items())


def _format_patient_counts(counts: Mapping[str, Any]) -> str:
    return f"{counts['patients']} patients, {counts['with_cancer']} with cancer"
