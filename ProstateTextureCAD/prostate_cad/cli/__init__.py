"""The `prostate-cad` command. Each command imports the engine only when it runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from .. import __version__
from ..common.errors import InputError
from . import batch, cards, cases, cohorts, follow_up, radiomics, service

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
app.add_typer(cases.commands)
app.add_typer(batch.commands)
app.add_typer(service.commands)
app.add_typer(follow_up.commands)
app.add_typer(radiomics.commands)
app.add_typer(cohorts.commands)
app.add_typer(cards.commands)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Calibrated prostate cancer maps from MRI. For research use only."""
    if version:
        print(__version__)
        raise typer.Exit


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 when done, 2 for unusable input, 1 for anything else."""
    if isinstance(sys.stdout, TextIOWrapper):  # a pipe on Windows cannot take every file name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        typer.main.get_command(app).main(argv, prog_name="prostate-cad")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(1)
