"""Experiments to compare: methods with their settings, or trained models."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.model_selection import select_variant, split_model_name
from ..methods.registry import get_method, load_model
from ..pipeline.contract import Method, load_parent_model
from ..pipeline.model import Model
from ..pipeline.settings import configure_method, list_setting_names
from .feature_cache import CachedExample

MAX_EXPERIMENTS = 200
_BOOLEAN_WORDS = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}

ModelSource = Model | str | Path


@dataclass(frozen=True)
class Experiment:
    """A method to train, or a trained `model`, with the examples that it can use."""

    label: str
    method: Method
    model: Model | None = None
    examples: Sequence[CachedExample] = ()

    @classmethod
    def from_model(cls, model: Model) -> Experiment:
        """Create the experiment that scores a trained `model`."""
        return cls(model.name, model.method, model)

    @property
    def region(self) -> str:
        return "pz" if self.examples and self.examples[0].pz_entry else self.method.region

    @property
    def training_patients(self) -> set[str]:
        """The patients in `examples` that `model`, or the method's parent model, was trained on."""
        hashes = set(get_training_hashes(self.model or load_parent_model(self.method)))
        return {e.patient for e in self.examples if e.metadata.image_hash in hashes}

    def can_train_on(self, example: CachedExample) -> bool:
        """Return False for a cancer with no lesion mask, if the method learns from voxels."""
        return example.is_localised or self.method.output_level == "patient"


def get_training_hashes(model: Model | None) -> Sequence[str]:
    """Return the hashes of the images that `model` was trained on."""
    return (model.card.get("training") or {}).get("patient_hashes", ()) if model else ()


def create_model_experiments(sources: Sequence[ModelSource]) -> list[Experiment]:
    """Return one uniquely labelled experiment for each model, model file or bundled name."""
    models = (source if isinstance(source, Model) else load_model(source) for source in sources)
    return deduplicate_labels([Experiment.from_model(model) for model in models])


def deduplicate_labels(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Append its position to each model's label that another experiment or the baseline has."""
    labels = ["baseline", *(experiment.label for experiment in experiments)]
    return [
        replace(experiment, label=f"{experiment.label} ({position})")
        if experiment.model and labels.count(experiment.label) > 1
        else experiment
        for position, experiment in enumerate(experiments, 1)
    ]


def parse_settings(
    assignments: Iterable[str], allow_sweep: bool = True
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Parse the values of `--set`.

    Parameters
    ----------
    assignments : iterable of str
        `NAME=VALUE`, `NAME=[A,B]` for a list value, or `NAME=A,B` for a sweep.
    allow_sweep : bool

    Returns
    -------
    settings, sweep : dict
        The names with one value, and those with several.

    Raises
    ------
    InputError
        For a malformed assignment, or a sweep if `allow_sweep` is False.
    """
    values: dict[str, list[Any]] = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if not name.strip() or not text.strip():
            raise InputError(f'The setting "{assignment}" must be written NAME=VALUE.')
        as_list = _parse_value(f"[{text}]")
        items = as_list if isinstance(as_list, list) else list(map(_parse_value, text.split(",")))
        values.setdefault(name.strip().replace("-", "_"), []).extend(items)
    sweep = {name: items for name, items in values.items() if len(items) > 1}
    if sweep and not allow_sweep:
        raise InputError(
            f"A model takes one value of {next(iter(sweep))}. Compare several with evaluate, "
            "and write a list as [A,B]."
        )
    return {name: items[0] for name, items in values.items() if name not in sweep}, sweep


def create_method_experiments(
    names: Sequence[str],
    available_inputs: Sequence[Collection[str]],
    settings: Mapping[str, Any],
    sweep: Mapping[str, Sequence[Any]],
) -> list[Experiment]:
    """Create one experiment for each method and each combination of the sweep.

    Parameters
    ----------
    names : sequence of str
        Each is `METHOD` or `METHOD:VARIANT`.
    available_inputs : sequence
        The input requirements that each case meets, which select the default variant.
    settings, sweep : mapping
        Each setting applies to the methods that have it.

    Raises
    ------
    InputError
        For a setting that no method has, an invalid value, or over `MAX_EXPERIMENTS` combinations.
    """
    if len(names) * prod(map(len, sweep.values())) > MAX_EXPERIMENTS:
        raise InputError(f"The sweep has more than {MAX_EXPERIMENTS} combinations: narrow it.")
    method_types = [get_method(split_model_name(name)[0]) for name in names]
    known_settings = {
        name for method_type in method_types for name in list_setting_names(method_type)
    }
    methods = {}
    for name, method_type in zip(names, method_types, strict=True):
        # A setting that no method has is not skipped, so that it raises an error below.
        skipped = known_settings - {*list_setting_names(method_type)}
        swept_names = [key for key in sweep if key not in skipped]
        for values in product(*(sweep[key] for key in swept_names)):
            point = dict(zip(swept_names, values, strict=True))
            overrides = {key: settings[key] for key in settings if key not in skipped} | point
            variant = (
                split_model_name(name)[1]
                or overrides.get("variant")
                or choose_cohort_variant(method_type.variants, available_inputs)
            )
            label = [method_type.name + f":{variant}" * (len(method_type.variants) > 1)]
            label += [f"{key}={value}" for key, value in point.items() if key != "variant"]
            methods[" ".join(label)] = configure_method(
                method_type, overrides | {"variant": variant}
            )
    return [Experiment(label, method) for label, method in methods.items()]


def choose_cohort_variant(
    variants: Mapping[str, Sequence[str]], available_inputs: Sequence[Collection[str]]
) -> str:
    """Return the variant that the most cases can use; among ties, the last.

    Parameters
    ----------
    variants : mapping
        Each variant's input requirements, ordered from the fewest to the most.
    available_inputs : sequence
        The input requirements that each case meets.
    """
    case_counts = dict.fromkeys(variants, 0)
    for variant, available in product(variants, available_inputs):
        selection = select_variant(variants, available, variant)
        case_counts[variant] += bool(selection and not selection.missing)
    max_count = max(case_counts.values())
    tied = [variant for variant, count in case_counts.items() if count == max_count]
    return tied[-1 if max_count else 0]


def _parse_value(text: str) -> Any:
    text = text.strip()
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return _BOOLEAN_WORDS.get(text.lower(), text)
