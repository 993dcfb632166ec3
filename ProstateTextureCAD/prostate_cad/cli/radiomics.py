"""The `radiomics` command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Typer

from .options import (
    Jobs,
    MethodName,
    ModelFile,
    OperatingPoint,
    OutputDirectory,
    Scheduler,
    show_progress,
)

commands = Typer()


@commands.command()
def radiomics(
    cases: Annotated[Path, Argument(help="A case table, or a directory of DICOM studies.")],
    out: OutputDirectory,
    method: MethodName = None,
    model: ModelFile = None,
    operating_point: OperatingPoint = "balanced",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Write the shape and texture of each drawn, or else found, lesion to a table."""
    from ..api import radiomics

    with show_progress() as progress:
        table = radiomics(
            cases,
            out,
            method,
            model,
            operating_point=operating_point,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    failed_cases = [case for case in table.cases if case["status"] == "failed"]
    for case in failed_cases:
        print(f"{case['case']}: {case['message']}", file=sys.stderr)
    done_count = len(table.cases) - len(failed_cases)
    summary = f"{done_count} done, {len(failed_cases)} failed. {len(table.rows)} lesions"
    print(f"{summary}: {out / 'radiomics.csv'}")
    raise Exit(int(bool(failed_cases)))
