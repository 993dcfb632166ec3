"""The `batch` command."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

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

ClinicalTableOption = Annotated[
    Path | None, Option(help="A table of PSA by accession number or patient ID.", metavar="TABLE")
]


@commands.command()
def batch(
    cases: Annotated[Path, Argument(help="A directory of DICOM studies, or a case table.")],
    out: OutputDirectory,
    *,
    method: MethodName = None,
    model: ModelFile = None,
    operating_point: OperatingPoint = "balanced",
    clinical: ClinicalTableOption = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Run detect on many studies, and list them most suspicious first."""
    from ..api import batch, get_private_worklist_path

    with show_progress() as progress:
        outcomes = batch(
            cases,
            out,
            method,
            model,
            operating_point=operating_point,
            clinical=clinical,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    for outcome in outcomes:
        if outcome.message:
            print(f"{outcome.case.name}: {outcome.message}", file=sys.stderr)
    counts = Counter[str](outcome.status for outcome in outcomes)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("done", "unchanged", "failed"))
    print(f"{totals}. Summary: {out / 'summary.csv'}")
    print(f"Worklist: {out / 'index.html'}")
    if (private_path := get_private_worklist_path(out)).exists():
        print(f"The same with patients' names, for you alone: {private_path}")
    raise Exit(int(counts["failed"] > 0))
