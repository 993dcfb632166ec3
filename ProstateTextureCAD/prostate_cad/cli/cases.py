"""Commands on one study."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from .options import MethodName, ModelFile, OperatingPoint, OutputDirectory, add_input_options

if TYPE_CHECKING:
    from ..pipeline.result import Result
    from ..study import Study

commands = Typer()


@commands.command()
def demo(out: OutputDirectory = Path("demo")) -> None:
    """Run the whole pipeline on a synthetic phantom."""
    from .. import api

    _print_result(api.run_demo(out), out)
    print(f"Picture: {out / 'overview.png'}")


@commands.command()
@add_input_options
def detect(
    study: "Study",
    out: OutputDirectory,
    method: MethodName = None,
    model: ModelFile = None,
    operating_point: OperatingPoint = "balanced",
    pdf: Annotated[bool, Option("--pdf", help="Write report.pdf, even with no reading.")] = False,
    identify: Annotated[
        bool, Option("--identify", help="Print the patient's name and ID in the report.")
    ] = False,
) -> None:
    """Write one study's cancer maps, findings and report."""
    from .. import api

    result = api.detect(study, method, model, out, operating_point, pdf=pdf, identify=identify)
    _print_result(result, out)


@commands.command()
@add_input_options
def segment(study: "Study", out: OutputDirectory) -> None:
    """Segment the gland and the peripheral zone."""
    from .. import api

    study = api.segment(study, out)
    for note in (*study.flags, *study.notes):
        print(note)
    if study.gland_volume_ml:
        print(f"Gland: {study.gland_volume_ml:.1f} ml.")


@commands.command()
@add_input_options
def features(
    study: "Study",
    out: OutputDirectory,
    feature_set: Annotated[str, Option("--set", help="A method that gives maps, dti or tensor.")],
) -> None:
    """Write one map per feature."""
    from .. import api

    print(f"Wrote {len(api.feature_maps(study, feature_set, out))} maps to {out}.")


@commands.command("compile")
def compile_kernels() -> None:
    """Compile the kernels now, so that no later run waits for them."""
    from .. import api

    api.warm_up(lambda step, _: print(step))


def _print_result(result: "Result", out: Path) -> None:
    from ..reading.assessment import assess_reading
    from ..report.messages import format_lesion_risk, list_headlines
    from ..report.signed import describe_signature

    print(f"Model {result.model.name}. For research use only.")
    if result.study.dicom:
        for role, series in result.study.dicom.series_summaries.items():
            print(f"  {role}: {series}")
    for line in (*result.warnings, result.assessed):
        print(line)
    if result.patient_score is not None:
        print(f"Patient score: {result.patient_score:.2f}")
    print(*list_headlines(result), sep="\n")
    for number, lesion in enumerate(result.lesions, 1):
        sector = f", {lesion.sectors[0]}" if lesion.sectors else ""
        size = f"{lesion.diameter_mm:.0f} mm" + " axial" * bool(result.study.t2)
        print(f"  Finding {number}: {format_lesion_risk(lesion)}, {size}{sector}")
    if assessment := assess_reading(result):
        print(f"{describe_signature(assessment.reading)}: {assessment.impression}")
        for note in (*assessment.problems, *assessment.notes):
            print(f"Check: {note}")
    print(f"Report: {out / 'report.html'}")
