"""Options that several commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..study import INPUTS

OutputDirectory = Annotated[Path, Option(help="The directory to write to.", metavar="DIR")]
MethodName = Annotated[
    str | None, Option("--method", help="NAME or NAME:VARIANT; see `methods`. [default: fusion]")
]
ModelFile = Annotated[
    Path | None, Option("--model", help="A model's file, or a bundled model's name.")
]
OperatingPoint = Annotated[str, Option(help="sensitive, balanced or specific.")]
Jobs = Annotated[int | None, Option(min=1, help="Local processes. [default: one a core, up to 8]")]
Scheduler = Annotated[str | None, Option(help="A running Dask scheduler.", metavar="ADDRESS")]

_SYNTAX_HELP = {
    "image": " FILE, FILE:VOLUME or a DICOM series as STUDY:NUMBER.",
    "segment": " FILE, FILE:NAME or FILE:LABEL.",
}


def add_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the first parameter of `command`, a Study, by one option for each of `INPUTS`."""

    @wraps(command)
    def run_with_study(**options: Any) -> None:
        from ..api import load_study

        command(load_study(**{name: options.pop(name) for name in INPUTS}), **options)

    parameters = [
        Parameter(
            name, Parameter.KEYWORD_ONLY, default=None, annotation=_build_option_annotation(name)
        )
        for name in INPUTS
    ]
    command_parameters = list(signature(command).parameters.values())[1:]
    parameters += [
        parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in command_parameters
    ]
    run_with_study.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run_with_study.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return run_with_study


def _build_option_annotation(name: str) -> Any:
    """Numbers are passed as text, since `load_study` accepts a decimal comma too."""
    entry = INPUTS[name]
    unit = f" In {entry.unit}." if entry.unit else ""
    text = entry.help + unit + _SYNTAX_HELP.get(entry.kind, "")
    return Annotated[str | None, Option(help=text, metavar="NUMBER" if entry.limits else "PATH")]


@contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a progress callback: a bar on a terminal, or else a line for each 10%."""
    if not sys.stderr.isatty():
        last_decile = [-1]

        def log_progress(text: str, fraction: float) -> None:
            if int(10 * fraction) != last_decile[0]:
                last_decile[0] = int(10 * fraction)
                print(text, file=sys.stderr, flush=True)

        yield log_progress
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=1)
        yield lambda text, fraction: bar.update(task, description=text, completed=fraction)
