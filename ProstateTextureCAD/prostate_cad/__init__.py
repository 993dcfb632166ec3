"""Calibrated prostate cancer maps from MRI. For research use only."""

from importlib import import_module
from typing import Any

from .common.errors import InputError

__version__ = "0.3.0"

# Resolved from `api` on first use, since Slicer's own process imports `common` without NumPy.
_API_NAMES = (
    "batch",
    "detect",
    "evaluate",
    "feature_maps",
    "follow_up",
    "load_model",
    "load_study",
    "radiomics",
    "segment",
    "train",
)
__all__ = ["InputError", *_API_NAMES]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _API_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api"), name)
