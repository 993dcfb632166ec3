"""The report's last sections: the images that were used, and the model that ran."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..pipeline.result import Result
from .document import Block, DocumentSection, TableBlock, TextBlock
from .html import format_significant, format_with_interval
from .messages import format_sample_size_caution

_IMAGE_TITLES = {
    "t2": "T2",
    "adc": "ADC",
    "high_b": "High-b",
    "dwi": "Multi-b DWI",
    "dti": "DTI",
    "ultrasound": "Ultrasound",
    "map": "Imported map",
}
_METRIC_TITLES = {"voxel_auc": "Voxel AUC", "lesion_ap": "Lesion AP", "patient_auc": "Patient AUC"}


def build_inputs_section(result: Result) -> DocumentSection:
    """Tabulate each image's series and voxel size, and the PSA and age."""
    study, rows = result.study, []
    series = study.dicom.series_summaries if study.dicom else {}
    for name, title in _IMAGE_TITLES.items():
        if image := getattr(study, name):
            spacing = image.grid.spacing_mm[: 0 if name == "ultrasound" else None : -1]
            details = [series.get(name), " × ".join(f"{mm:.3g}" for mm in spacing) + " mm"]
            if name == "high_b" and study.high_b_value and name not in series:
                details.append(f"b = {study.high_b_value:g}")
            if name == "dwi" and name not in series:
                details.append("b = " + ", ".join(f"{b:g}" for b in np.unique(image.b_values)))
            if name in result.unused_inputs:
                details.append("not used by this model")
            rows.append([title, "; ".join(filter(None, details))])
    rows += [] if study.psa is None else [["PSA", f"{study.psa:g} ng/ml"]]
    rows += [] if study.age is None else [["Age", f"{study.age:.0f}"]]
    return DocumentSection("Inputs", [TableBlock([], rows, (1, 5))])


def build_model_section(result: Result) -> DocumentSection:
    """Summarise the model's card, whose values may be of any type: a model file is untrusted."""
    model, card = result.model, result.model.card
    description = f"(SHA-256 {model.hash[:12]}…). {model.method.title}."
    if result.maps:
        description += f" Operating point: {result.operating_point}, "
        description += f"a voxel score of {format_significant(result.threshold)}."
    blocks: list[Block] = [TextBlock(description, bold=model.name)]
    if training := _get_mapping(card, "training"):
        patients = training.get("patients", "an unknown number of")
        trained = (
            f"Trained on {patients} patients, {training.get('with_cancer', 'some')} with cancer."
        )
        blocks.append(TextBlock(f"{trained} {training.get('description', '')}"))
    blocks += _build_validation_blocks(_get_mapping(card, "validation"), training)
    notes = card["notes"] if isinstance(card.get("notes"), list) else []
    if footnotes := notes + [f"Licence: {card.get('licence')}"] * bool(card.get("licence")):
        blocks.append(TextBlock(" ".join(map(str, footnotes)), "muted"))
    return DocumentSection("Model", blocks)


def _build_validation_blocks(
    validation: Mapping[str, Any], training: Mapping[str, Any]
) -> Iterator[Block]:
    names = [name for name in _METRIC_TITLES if isinstance(validation.get(name), int | float)]
    if not names:
        yield TextBlock("This model has not been validated.")
        return
    columns = {"This model": validation}
    if (baseline := _get_mapping(validation, "baseline")).keys() & _METRIC_TITLES:
        columns["Baseline"] = baseline
    protocol = f": {validation['protocol']}" if validation.get("protocol") else ""
    rows = [
        [_METRIC_TITLES[n], *(format_with_interval(each, n) for each in columns.values())]
        for n in names
    ]
    header = [f"Validation (95% intervals){protocol}", *columns]
    yield TableBlock(header, rows, (2, 1, 1)[: len(header)])
    if caution := format_sample_size_caution(
        validation.get("with_cancer", training.get("with_cancer"))
    ):
        yield TextBlock(caution, "flag")


def _get_mapping(card: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return card[key] if isinstance(card.get(key), Mapping) else {}
