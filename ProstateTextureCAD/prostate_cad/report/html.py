"""HTML templates and number formats. Every template value is escaped."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket

from .. import __version__


def render_page(template: str, **context: Any) -> str:
    """Render one of the templates. Whole pages extend `base.html`."""
    return _get_environment().get_template(template).render(version=__version__, **context)


def format_number(value: float | None, decimals: int = 2) -> str:
    """Format a number, or a dash where it is unknown."""
    return "–" if value is None else f"{value:.{decimals}f}"


def format_significant(value: float | None) -> str:
    """Format a number to three significant figures, or a dash where it is unknown."""
    if value is None:
        return format_number(None)
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def format_with_interval(metrics: Mapping[str, Any], name: str, decimals: int = 2) -> str:
    """Format a metric as "0.93 (0.88 to 0.97)", or a dash where it is undefined.

    An interval whose bounds round to the same text is omitted, as it would read as certainty.

    Parameters
    ----------
    metrics : dict
        With the value under `name`, and its bounds under `name` + "_interval".
    name : str
    decimals : int

    Returns
    -------
    str
    """
    value = metrics.get(name)
    if not isinstance(value, int | float):
        return format_number(None)
    match metrics.get(f"{name}_interval"):
        case [(int() | float()) as low, (int() | float()) as high]:
            if round(low, decimals) != round(high, decimals):
                return f"{value:.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"
    return format_number(value, decimals)


class _OptionalBytecodeCache(FileSystemBytecodeCache):
    """Caches compiled templates, since compiling is slower than rendering. Ignores write errors."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = format_number
    with suppress(OSError, RuntimeError):  # no private temporary directory
        environment.bytecode_cache = _OptionalBytecodeCache()
    return environment
