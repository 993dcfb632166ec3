"""Declare a method's settings, and validate those from a user or a model file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, field, fields
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from ..common.errors import InputError

if TYPE_CHECKING:
    from .contract import Method

Range = msgspec.Meta

# Past these limits, the working images alone would exhaust memory.
PixelMm = Annotated[float, Range(ge=0.1, le=10)]
DistanceMm = Annotated[float, Range(ge=0, le=40)]
Window = Annotated[int, Range(ge=3, le=31)]
GreyLevels = Annotated[int, Range(ge=2, le=256)]
BValue = Annotated[float, Range(ge=0, le=5000)]
NonNegative = Annotated[float, Range(ge=0, le=1e6)]
SampleCount = Annotated[int, Range(ge=20, le=200_000)]
SvmPenalty = Annotated[float, Range(ge=1e-4, le=1e3)]


def training_setting[T](default: T) -> T:
    """Declare a setting that no feature depends on, so that changing it keeps cached features."""
    return field(default=default, metadata={"training": True})


def list_setting_names(method_class: type[Method]) -> list[str]:
    """Return the names that `--set` accepts for `method_class`."""
    return [setting.name for setting in fields(method_class)]


def get_settings(method: Method) -> dict[str, Any]:
    """Return every setting of `method` as JSON values."""
    return json.loads(json.dumps(asdict(method)))


def get_feature_settings(method: Method) -> dict[str, Any]:
    """Return the settings that the features of `method` depend on."""
    return {s.name: getattr(method, s.name) for s in fields(method) if not s.metadata}


def configure_method[M: Method](method_class: type[M], settings: Mapping[str, Any]) -> M:
    """Create a method from settings.

    Parameters
    ----------
    method_class : type
    settings : mapping
        Values by name. The others take their defaults.

    Returns
    -------
    Method

    Raises
    ------
    InputError
        If a name is unknown, or a value is outside its annotated type or range.
    """
    names = list_setting_names(method_class)
    if unknown := settings.keys() - names:
        raise InputError(
            f'{method_class.name} has no setting "{min(unknown)}": it has {", ".join(names)}.'
        )
    try:
        return msgspec.convert(dict(settings), method_class)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`", "").replace(" - at $.", " for ")
        raise InputError(f"{method_class.name} cannot take these settings. {reason}.") from error
