"""Jobs that describe the engine's inputs, methods and models."""

from __future__ import annotations

from dataclasses import asdict

from prostate_cad.api import list_feature_sets
from prostate_cad.common.model_selection import split_model_name
from prostate_cad.methods import registry
from prostate_cad.pipeline.card import get_model_flags
from prostate_cad.report.messages import format_sample_size_caution
from prostate_cad.study import INPUTS, INPUTS_BY_REQUIREMENT, REQUIREMENT_LABELS

from ..messages import Json


def read_catalog() -> Json:
    """Return the fields of `client.catalog.Catalog`."""
    methods = registry.build_catalog()
    for model in (model for method in methods for model in method["models"]):
        model["caveat"] = _format_caveat(model["card"])
    return {
        "inputs": {name: asdict(entry) for name, entry in INPUTS.items()},
        "methods": methods,
        "needs": REQUIREMENT_LABELS,
        "met_by": INPUTS_BY_REQUIREMENT,
        "feature_sets": list_feature_sets(),
    }


def describe_model(path: str) -> Json:
    """Return a model file's entry, in the form that the catalog has for a bundled model."""
    model = registry.load_model(path)
    card = {**model.card, "needs": list(model.method.required_inputs)}
    entry = {"variant": model.method.variant, "card": card, "cautions": get_model_flags(model)}
    return entry | {"caveat": _format_caveat(card)}


def get_automatic_pz_kind(method: str | None, model: str | None) -> str:
    """Return how `model`, or else `method`, derives a peripheral zone that was not drawn."""
    if model:
        return registry.load_model(model).method.automatic_pz
    return registry.get_method(split_model_name(method or registry.DEFAULT_METHOD)[0]).automatic_pz


def _format_caveat(card: Json) -> str | None:
    counts = (card.get("training") or {}) | (card.get("validation") or {})
    return format_sample_size_caution(counts.get("with_cancer"))
