"""The engine's inputs, methods and models as the worker lists them, and which a case can run."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from prostate_cad.common.model_selection import select_variant, split_model_name

Card = dict[str, Any]


@dataclass(frozen=True)
class ModelSelection:
    """What Apply would run. `card` is None for a method with no bundled model."""

    method: dict[str, Any]
    card: Card | None
    needs: list[str]
    missing: list[str]
    cautions: list[str]  # reasons not to rely on the model
    caveat: str | None  # shown beside its validation metrics


@dataclass(frozen=True)
class Catalog:
    """The engine's inputs, methods and feature sets, and the user's model files."""

    inputs: dict[str, dict[str, Any]]  # the fields of each `prostate_cad.study.Input`, by name
    methods: list[dict[str, Any]]
    needs: dict[str, str]  # each requirement's label
    met_by: dict[str, list[list[str]]]  # the sets of inputs that satisfy each requirement
    feature_sets: list[str]
    user_models: dict[str, Any] = field(default_factory=dict)  # like a method's `models`, by file

    @property
    def default_method(self) -> str:
        """The name of the default method."""
        return next(method["name"] for method in self.methods if method["default"])

    def get_input_names(self, *kinds: str) -> list[str]:
        """Return the names of the inputs of these kinds."""
        return [name for name, entry in self.inputs.items() if entry["kind"] in kinds]

    def get_input_title(self, name: str) -> str:
        """Return an input's label, capitalised."""
        label = self.inputs[name]["label"]
        return label if label.startswith("b-") else label[0].upper() + label[1:]

    def select_model(
        self, method: str | None, model: str | None, inputs: Collection[str]
    ) -> ModelSelection:
        """Return the user's `model`, or else the variant of `method` that `inputs` select."""
        satisfied = [n for n, sets in self.met_by.items() if any(map(set(inputs).issuperset, sets))]
        user_model = self.user_models.get(model or "")
        name, requested = split_model_name(method or self.default_method)
        name = user_model["card"]["method"] if user_model else name
        entries = {entry["name"]: entry for entry in self.methods}
        entry = entries.get(name) or entries[self.default_method]  # Apply reports an unknown one
        models = {
            each["variant"]: each for each in ([user_model] if user_model else entry["models"])
        }
        variants = {variant: each["card"]["needs"] for variant, each in models.items()}
        selection = select_variant(variants, satisfied, "" if user_model else requested)
        if selection is None:
            needs = next(iter(entry["variants"].values()))
            missing = [need for need in needs if need not in satisfied]
            return ModelSelection(entry, None, needs, missing, [], None)
        selected = models[selection.variant]
        return ModelSelection(
            entry,
            selected["card"],
            variants[selection.variant],
            list(selection.missing),
            selected["cautions"],
            selected["caveat"],
        )
