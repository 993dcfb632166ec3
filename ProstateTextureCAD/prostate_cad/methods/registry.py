"""The registry of methods, their bundled models, and model selection for a study."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import __version__
from ..common.errors import InputError
from ..common.model_selection import VariantSelection, select_variant, split_model_name
from ..io.output import hash_file
from ..learning.calibration import Calibration
from ..learning.storage import locate_bundled_file, read_archive, read_card
from ..pipeline.card import get_model_flags
from ..pipeline.contract import Method
from ..pipeline.model import Model
from ..pipeline.settings import configure_method, get_settings, list_setting_names
from ..study import REQUIREMENT_LABELS, Study

# Each method's name, and the module here that holds it as `METHOD`.
METHODS = {
    "fusion": "fusion",
    "radiomic-svm": "radiomic_svm",
    "textons": "textons",
    "tfm": "tfm",
    "ultrasound": "ultrasound",
    "whole-gland": "whole_gland",
    "baseline": "baseline",
    "imported": "imported",
}
DEFAULT_METHOD = "fusion"
MODEL_DIRECTORY = Path(__file__).parent / "models"


def get_method(name: str) -> type[Method]:
    """Return the class of the method `name`. Raises InputError if it is not in `METHODS`."""
    if name not in METHODS:
        raise InputError(f'There is no method "{name}": choose from {", ".join(METHODS)}.')
    return import_module(f"{__package__}.{METHODS[name]}").METHOD


def list_bundled_models(method_class: type[Method]) -> dict[str, Path]:
    """Return the file of each variant that has a bundled model, in the variants' order."""
    paths = {
        variant: locate_bundled_file(MODEL_DIRECTORY / f"{method_class.name}.{variant}.npz")
        for variant in method_class.variants
    }
    return {variant: path for variant, path in paths.items() if path.is_file()}


def load_bundled_models(method_class: type[Method]) -> dict[str, Model]:
    """Return the model of each variant that has a bundled or an untrained one."""
    if model := method_class.create_untrained_model():
        return {model.method.variant: model}
    paths = list_bundled_models(method_class)
    models = {variant: _load_cached_model(path) for variant, path in paths.items()}
    # Selection prefers later variants, and must not prefer one that validated at chance.
    return dict(sorted(models.items(), key=lambda item: not item[1].card.get("at_chance")))


def load_model(path: str | Path) -> Model:
    """Open a model. A model file is data: nothing in it is ever run.

    Parameters
    ----------
    path : str or Path
        A file that `train` wrote, in this or any earlier release; or the name of a bundled model,
        such as `tfm.adc`, or `tfm` for the method's last variant.

    Returns
    -------
    Model
        Its `card` holds the settings, training data, licence and validation figures.

    Raises
    ------
    InputError
        If the file is missing, damaged or from a newer release.

    Examples
    --------
    >>> load_model("fusion")
    <Model fusion.t2-dwi>
    """
    path = Path(path)
    if not path.is_file():
        name, variant = split_model_name(str(path))
        models = load_bundled_models(get_method(name)) if name in METHODS else {}
        if selection := select_variant(_list_requirements(models), requested=variant):
            return models[selection.variant]
        raise InputError(f"{path} does not exist, and is not the name of a bundled model.")
    card = read_card(path)
    try:
        method_class = get_method(card["method"])
        if unknown := card["settings"].keys() - list_setting_names(method_class):
            raise ValueError(
                f'its setting "{min(unknown)}" is unknown to version {__version__}; if it is from '
                "a newer version, upgrade ProstateTextureCAD"
            )
        method = configure_method(
            method_class, {**method_class.legacy_settings, **card["settings"]}
        )
        _, content = read_archive(path)
        fit, calibration = content["fit"], content["calibration"]
        model = Model(method, card, fit, calibration, hash_file(path))
        if not (
            isinstance(calibration, Calibration)
            and isinstance(model.name, str)
            and isinstance(card.get("validation") or {}, dict)
            and isinstance(card.get("training") or {}, dict)
            and all(isinstance(name, str) for name in fit.names)
        ):
            raise ValueError("its card does not describe its content")
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        if str(path) in str(error):
            raise
        raise InputError(f"{path} is not a usable model file ({error}).") from error
    return model


_load_cached_model = cache(load_model)


def select_model(
    study: Study, method: str | None = None, model: Model | str | Path | None = None
) -> Model:
    """Select the model to run on a study.

    Parameters
    ----------
    study : Study
    method : str, optional
        `NAME` or `NAME:VARIANT`. Without a variant, the bundled model that uses most of the
        study's inputs is selected.
    model : Model, str or Path, optional
        A model, its file or a bundled model's name, which takes precedence.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If `method` and `model` conflict, or the study lacks a required input.
    """
    satisfied = _list_satisfied_requirements(study)
    if model is not None:
        model = resolve_model(method, model)
        if missing := [each for each in model.method.required_inputs if each not in satisfied]:
            raise InputError(f"The model {model.name} needs {_describe_requirements(missing)}.")
        return model
    method = method or ("ultrasound" if study.ultrasound else DEFAULT_METHOD)
    name, requested = split_model_name(method)
    models = load_bundled_models(get_method(name))
    variant, missing_inputs = select_bundled_variant(method, satisfied)
    if not requested and not study.select_inputs("diffusion") and (study.adc or study.high_b):
        _check_partial_diffusion(study, models[variant].method, missing_inputs)
    if missing_inputs:
        raise InputError(f"{name} needs {_describe_requirements(missing_inputs)}.")
    return models[variant]


def resolve_model(method: str | None, model: Model | str | Path) -> Model:
    """Load `model` if it is a path or a name. Raises InputError if it is not of `method`."""
    model = model if isinstance(model, Model) else load_model(model)
    if method not in (None, model.method.name):
        raise InputError(f"The model {model.name} is for {model.method.name}, not {method}.")
    return model


def select_bundled_variant(
    method: str, satisfied: Collection[str] | None = None
) -> VariantSelection:
    """Apply `select_variant` to the bundled models of `method`. Raises InputError if none."""
    name, requested = split_model_name(method)
    requirements = _list_requirements(load_bundled_models(get_method(name)))
    if selection := select_variant(requirements, satisfied, requested):
        return selection
    raise InputError(
        f"{method} has no bundled model. Train one with `prostate-cad train`, and choose that "
        "model."
    )


def create_method_for_study(method_class: type[Method], study: Study) -> Method:
    """Return the method with default settings, in the variant that uses most of `study`.

    Raises InputError if the study satisfies no variant.
    """
    selection = select_variant(method_class.variants, _list_satisfied_requirements(study))
    assert selection is not None
    if selection.missing:
        raise InputError(f"{method_class.name} needs {_describe_requirements(selection.missing)}.")
    return method_class(variant=selection.variant)


def build_catalog(names: Iterable[str] = METHODS) -> list[dict[str, Any]]:
    """Describe the methods in `names` and their bundled models' cards, as JSON values."""
    return [
        {
            "name": method.name,
            "title": method.title,
            "source": method.source.citation,
            "region": method.region,
            "gives": method.output_level,
            "default": method.name == DEFAULT_METHOD,
            "variants": {variant: list(needs) for variant, needs in method.variants.items()},
            "need_words": {
                need: REQUIREMENT_LABELS[need]
                for needs in method.variants.values()
                for need in needs
            },
            "settings": get_settings(configure_method(method, {})),
            "models": [
                {
                    "variant": variant,
                    "card": dict(model.card),
                    "cautions": list(map(str, get_model_flags(model))),
                }
                for variant, model in load_bundled_models(method).items()
            ],
        }
        for method in map(get_method, names)
    ]


def _list_requirements(models: Mapping[str, Model]) -> dict[str, tuple[str, ...]]:
    return {variant: model.method.required_inputs for variant, model in models.items()}


def _list_satisfied_requirements(study: Study) -> list[str]:
    return [requirement for requirement in REQUIREMENT_LABELS if study.select_inputs(requirement)]


def _describe_requirements(requirements: Iterable[str]) -> str:
    return " and ".join(REQUIREMENT_LABELS[requirement] for requirement in requirements)


def _check_partial_diffusion(study: Study, method: Method, missing: Collection[str]) -> None:
    """Reject a lone ADC or high-b image that `method` would ignore in favour of the T2 alone."""
    uses_adc = "adc" in method.required_inputs and "adc" not in missing
    if not uses_adc and any("diffusion" in inputs for inputs in method.variants.values()):
        provided, absent = ("adc", "high-b image") if study.adc else ("high_b", "ADC map")
        raise InputError(
            f"{study.get_display_name(provided)} came without its {absent}: {method.name} needs "
            "both, or a multi-b series."
        )
