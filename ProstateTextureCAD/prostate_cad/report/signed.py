"""The pages that the reader signs: a PI-RADS v2.1 report, without the model's output."""

from __future__ import annotations

from collections.abc import Iterator

from ..common.pirads import INADEQUATE
from ..common.reading import Reading
from ..pipeline.result import Result
from ..reading.assessment import Assessment
from ..reading.impression import (
    SEMINAL_VESICLE_SENTENCES,
    describe_category,
    format_sequence_scores,
)
from ..reading.lesion import AssessedLesion
from ..reading.technique import PI_QUAL_DESCRIPTIONS, describe_prerequisites, describe_protocol
from .document import Block, TableBlock, TextBlock
from .html import format_number

_NOT_STATED = "Not stated."


def build_title(reading: Reading) -> str:
    """Return the report's title, which says whether it is a draft or an amendment."""
    title = "Prostate MRI report" + (
        f": amended, version {reading.version}" * (reading.version > 1)
    )
    return title if reading.signed else f"Draft: {title}"


def describe_signature(reading: Reading) -> str:
    """State who signed which version, and when."""
    if not reading.signed:
        return "Draft, not signed"
    return f"Signed by {reading.reader} on {reading.date}, version {reading.version}"


def build_conclusion(assessment: Assessment, cautions: list[Block]) -> Iterator[Block]:
    """Yield the category, the `cautions` and the impression."""
    yield TextBlock(describe_category(assessment.pirads, bool(assessment.lesions)), "headline")
    yield from cautions
    if not assessment.reading.signed:
        yield from (TextBlock(problem, "flag", "Unfinished.") for problem in assessment.problems)
    if own_text := assessment.reading.impression:
        yield TextBlock("", bold="Impression")
        yield TextBlock(own_text, "impression")
    else:
        yield TextBlock("", bold="Impression, generated from the reader's scores")
        yield TextBlock(assessment.draft, "impression")


def build_examination_table(result: Result, assessment: Assessment) -> TableBlock:
    """Tabulate the indication, clinical values, technique and image quality."""
    study, reading = result.study, assessment.reading
    clinical = [
        "PSA not provided." if study.psa is None else f"PSA {study.psa:g} ng/ml.",
        "" if study.age is None else f"Age {study.age:.0f}.",
    ]
    quality = [
        f"PI-QUAL v2 score {reading.pi_qual}: {PI_QUAL_DESCRIPTIONS[reading.pi_qual]}."
        if reading.pi_qual
        else "PI-QUAL not stated.",
        *(f"The {name.upper()} is inadequate." for name in reading.inadequate_sequences),
    ]
    rows = [
        ["Indication", reading.indication or _NOT_STATED],
        ["Clinical", " ".join(clinical)],
        ["Technique", describe_protocol(reading, study)],
        ["Image quality", " ".join(quality)],
        ["PI-QUAL prerequisites", describe_prerequisites(study)],
    ]
    return TableBlock([], rows, (1, 4))


def build_lesion_table(assessment: Assessment) -> list[Block]:
    """Tabulate the reader's lesions, the index lesion first."""
    if not assessment.lesions:
        return [] if assessment.pirads == INADEQUATE else [TextBlock("No suspicious lesion.")]
    header = ["", "Zone and sectors", "Key image", "Size", "Scores", "Extension"]
    has_several = len(assessment.lesions) > 1
    rows = [
        _build_lesion_row(lesion, is_index=has_several and not index)
        for index, lesion in enumerate(assessment.lesions)
    ]
    comments = [
        TextBlock(text, bold=f"Lesion {lesion.number}.")
        for lesion in assessment.lesions
        if (text := " ".join(filter(None, (_describe_override(lesion), lesion.scores.comment))))
    ]
    return [TableBlock(header, rows, (11, 22, 10, 14, 23, 20)), *comments]


def build_staging_table(reading: Reading) -> TableBlock:
    """Tabulate the findings outside the gland. An omitted finding is never reported as normal."""
    rows = [
        ["Seminal vesicles", SEMINAL_VESICLE_SENTENCES.get(reading.seminal_vesicles or "")],
        ["Lymph nodes", reading.lymph_nodes],
        ["Bones", reading.bones],
        ["Other findings", reading.other_findings],
    ]
    return TableBlock([], [[cell or _NOT_STATED for cell in row] for row in rows], (1, 4))


def build_signature(reading: Reading) -> TextBlock:
    """Return the last paragraph of the signed pages."""
    replaces = "This amendment supersedes the earlier versions. " * (reading.version > 1)
    appendix = "The appendix is computer output, and not part of the signed report."
    return TextBlock(replaces + appendix, bold=f"{describe_signature(reading)}.")


def _build_lesion_row(lesion: AssessedLesion, is_index: bool) -> list[str]:
    measured, scores = lesion.measured, lesion.scores
    adc = measured.adc_median and f"ADC {measured.adc_median:.0f} µm²/s"
    table = lesion.derived_pirads and lesion.scoring_table and f"{lesion.scoring_table} table"
    contact_mm = measured.capsule_contact_mm
    cells: list[list[object]] = [
        [lesion.title.replace(", ", "\n"), "Index lesion" * is_index],
        [": ".join(filter(None, (measured.zone, ", ".join(measured.sectors or ())))) or "Unknown"],
        [lesion.location.capitalize()],
        [*str(lesion.size).split(", "), f"{format_number(measured.volume_ml)} ml"],
        [format_sequence_scores(scores), table, adc],
        [
            (scores.epe or "not stated").capitalize(),
            contact_mm and f"Capsule contact {contact_mm:.0f} mm",
        ],
    ]
    return ["\n".join(str(line) for line in lines if line) for lines in cells]


def _describe_override(lesion: AssessedLesion) -> str:
    if not lesion.is_overridden:
        return ""
    return f"The reader chose PI-RADS {lesion.pirads}; the scores give {lesion.derived_pirads}."
