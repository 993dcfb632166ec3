"""The `follow-up` command, and the one that gives it the reader's corrections."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from ..common.errors import InputError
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
def follow_up(
    cases: Annotated[
        Path, Argument(help="A directory of DICOM studies, or a table with patient and date.")
    ],
    out: OutputDirectory,
    method: MethodName = None,
    model: ModelFile = None,
    operating_point: OperatingPoint = "balanced",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Pair each patient's lesions across visits, and report how they changed."""
    from ..api import follow_up

    with show_progress() as progress:
        outcomes = follow_up(
            cases,
            out,
            method,
            model,
            operating_point=operating_point,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    for outcome in outcomes:
        name = outcome["patient"] + (f" ({outcome['origin']})" if outcome["origin"] else "")
        if outcome["message"]:
            print(f"{name}: {outcome['message']}", file=sys.stderr)
        if outcome["follow_up"]:
            print(f"{name}: {out / outcome['patient'] / 'report.html'}")
            for flag in outcome["follow_up"]["flags"]:
                print(f"  {flag}")
    raise Exit(any(each["message"] and each["status"] != "skipped" for each in outcomes))


@commands.command()
def review_follow_up(
    directory: Annotated[Path, Argument(help="One patient's directory, from follow-up.")],
    reader: Annotated[str | None, Option(help="Who is reading.")] = None,
    pair: Annotated[
        list[str] | None,
        Option(
            metavar="1,2",
            help="One lesion's label at each visit, oldest first; x where it is absent.",
        ),
    ] = None,
    precise: Annotated[
        list[str] | None,
        Option(metavar="[VISIT=]SCORE", help="The PRECISE score, by default of the latest visit."),
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Discard the earlier corrections.")] = False,
) -> None:
    """Correct a follow-up's pairing, and give the PRECISE score."""
    from ..api import read_follow_up, review_follow_up
    from ..reading.follow_up.review import FollowUpReview

    content = read_follow_up(directory)
    cases = {str(number): visit["case"] for number, visit in enumerate(content["visits"], 1)}
    review = asdict(FollowUpReview.from_json({} if reset else content["review"]))
    if reader is not None:
        review["reader"] = reader
    pairs = [_parse_pair(text, list(cases.values())) for text in pair or ()]
    paired = {entry for each in pairs for entry in each.items() if entry[1]}
    review["pairs"] = [*(old for old in review["pairs"] if paired.isdisjoint(old.items())), *pairs]
    for text in precise or ():
        visit, _, score = text.rpartition("=")
        if visit and visit not in cases:
            raise InputError(f"--precise {text}: the visits are numbered 1 to {len(cases)}.")
        case = cases[visit or str(len(cases))]
        review["precise"][case] = score
        review["scored_by"].pop(case, None)
    for lesion in review_follow_up(directory, review)["lesions"]:
        print(f"Lesion {lesion['number']}: {', '.join(lesion['status'])}")
    print(f"Report: {directory / 'report.html'}")


def _parse_pair(text: str, cases: list[str]) -> dict[str, int | None]:
    labels = [label.strip().lower() for label in text.split(",")]
    if len(labels) != len(cases) or not all(x == "x" or x.isdecimal() for x in labels):
        raise InputError(
            f"--pair {text}: give a lesion's label, or x, for each of the {len(cases)} visits."
        )
    return {case: None if x == "x" else int(x) for case, x in zip(cases, labels, strict=True)}
