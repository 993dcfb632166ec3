"""Commands on case tables."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from .options import Jobs, OperatingPoint, OutputDirectory, Scheduler, show_progress

Cases = Annotated[Path, Argument(help="A case table, or a training set's directory.")]
Cache = Annotated[Path | None, Option(help="The feature cache's directory.", metavar="DIR")]
SkipUnusable = Annotated[bool, Option("--skip-unusable", help="Exclude unusable cases.")]
Folds = Annotated[int | None, Option(min=0, help="Folds by patient; 0 leaves one patient out.")]
Variant = Annotated[str | None, Option(help="The variant. [default: the one with the most inputs]")]

commands = Typer()


@commands.command()
def train(
    cases: Cases,
    out: Annotated[Path, Option(help="The model file to write.", metavar="FILE")],
    method: Annotated[str, Option(help="NAME or NAME:VARIANT; see `methods`.")] = "fusion",
    variant: Variant = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting.")
    ] = None,
    validate: Annotated[bool, Option(help="Cross-validate, for the model's card.")] = True,
    folds: Folds = None,
    name: Annotated[str | None, Option(help="What results call the model.")] = None,
    description: Annotated[str | None, Option(help="The training data, for the card.")] = None,
    licence: Annotated[str | None, Option(help="The model's licence, for the card.")] = None,
    skip_unusable: SkipUnusable = False,
    cache: Cache = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Train and calibrate a model."""
    from ..api import parse_settings, train

    with show_progress() as progress:
        model = train(
            cases,
            method,
            out,
            variant=variant,
            settings=parse_settings(set_ or [], allow_sweep=False)[0],
            validate=validate,
            folds=folds,
            name=name,
            description=description,
            licence=licence,
            skip_unusable=skip_unusable,
            on_left_out=lambda case, reason: print(f"Left out {case}: {reason}", file=sys.stderr),
            cache=cache,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    for note in model.card.get("notes", ()):
        print(note)
    print(f"Wrote {model.name} to {out}.")


@commands.command()
def evaluate(
    cases: Cases,
    out: OutputDirectory,
    method: Annotated[
        list[str] | None, Option(help="Cross-validate this; repeat to compare on the same folds.")
    ] = None,
    model: Annotated[
        list[Path] | None, Option(help="Score this model file or bundled model.")
    ] = None,
    variant: Variant = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A setting; NAME=A,B sweeps its values."),
    ] = None,
    folds: Folds = None,
    repeats: Annotated[int | None, Option(min=1, help="Repeats of k-fold.")] = None,
    group_by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Report each of this column's subgroups.")
    ] = None,
    operating_point: OperatingPoint = "balanced",
    skip_unusable: SkipUnusable = False,
    cache: Cache = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Cross-validate methods, or score trained models."""
    from ..api import evaluate, parse_settings
    from ..report.evaluation import format_summary_lines

    settings, sweep = parse_settings(set_ or [])
    with show_progress() as progress:
        metrics = evaluate(
            cases,
            out,
            method or None,
            model or None,
            variant=variant,
            settings=settings,
            sweep=sweep,
            folds=folds,
            repeats=repeats,
            group_by=group_by,
            operating_point=operating_point,
            skip_unusable=skip_unusable,
            cache=cache,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    print(*format_summary_lines(metrics), f"Report: {out / 'report.html'}", sep="\n")


@commands.command()
def compare(
    cases: Cases,
    new: Annotated[Path, Argument(help="The new model.")],
    current: Annotated[Path | None, Argument(help="The one in use, if not the bundled.")] = None,
    out: Annotated[Path | None, Option(help="Also write a report here.", metavar="DIR")] = None,
    skip_unusable: SkipUnusable = False,
    cache: Cache = None,
    jobs: Jobs = None,
) -> None:
    """Compare a new model with the current one, on patients that neither has seen."""
    from ..api import compare

    with show_progress() as progress:
        options: dict[str, Any] = {"cache": cache, "jobs": jobs, "progress": progress}
        result = compare(cases, new, current, out, skip_unusable=skip_unusable, **options)
    print(*result["notes"], result["verdict"], sep="\n")


@commands.command()
def picai(
    images: Annotated[Path, Argument(help="The unpacked PI-CAI images.")],
    labels: Annotated[Path, Argument(help="The picai_labels directory.")],
    out: Annotated[Path, Option(help="The case table to write.", metavar="FILE")],
) -> None:
    """Turn a PI-CAI download into a case table."""
    from ..api import write_picai_table

    case_count, excluded_cases = write_picai_table(images, labels, out)
    for case, reason in excluded_cases.items():
        print(f"Left out {case}: {reason}", file=sys.stderr)
    print(f"Wrote {case_count} cases to {out}.")


@commands.command()
def bundle(
    data: Annotated[Path, Argument(help="The directory of the public training data.")],
    out: Annotated[Path | None, Option(help="[default: in place]", metavar="DIR")] = None,
    only: Annotated[list[str] | None, Option(help="A method, a model or `anatomy`.")] = None,
    jobs: Jobs = None,
) -> None:
    """Rebuild the bundled models, and print their metrics."""
    from ..api import build_bundled_models, format_results_table

    with show_progress() as progress:
        build_bundled_models(data, out, only or (), jobs=jobs, progress=progress)
    print(format_results_table(out))
