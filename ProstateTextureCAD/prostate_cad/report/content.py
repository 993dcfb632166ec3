"""The sections of one study's report, in order. They contain no file name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from ..common import colours
from ..lesions.measure import Lesion, Reason, measure_gland_dimensions_mm
from ..pipeline.result import Result
from ..reading.assessment import Assessment, assess_reading
from ..reading.lesion import measure_lesion_size
from ..study import Study
from . import signed
from .diagram import draw_colour_legend, draw_sector_diagram
from .document import Block, Document, DocumentSection, PictureRow, TableBlock, TextBlock, TileRow
from .entries import LesionEntry, list_drawn_lesions, list_reported_lesions
from .html import format_number, format_significant
from .messages import (
    describe_score,
    describe_unused_dti,
    format_lesion_risk,
    is_calibrated,
    list_headlines,
)
from .picture import ADC_WINDOW, Picture, SliceRenderer
from .provenance import build_inputs_section, build_model_section

_MAX_PICTURED_COUNT = 20  # of drawn lesions: a fragmented mask can have hundreds of components
_MAX_KEY_IMAGE_COUNT = 4  # PI-RADS reports up to four lesions; the appendix pictures all


def build_document(result: Result) -> Document:
    """Build the report of a result, without the patient's identity.

    Parameters
    ----------
    result : Result

    Returns
    -------
    Document
        With a reading, the pages to sign and an appendix. Without, the model's findings first.
    """
    assessment, renderer = assess_reading(result), SliceRenderer(result)
    if assessment:
        reading = assessment.reading
        title = signed.build_title(reading)
        header = " · ".join(filter(None, (reading.label, signed.describe_signature(reading))))
        sections = _build_reading_sections(result, assessment, renderer)
    else:
        title = f"{'Prostate MRI' if result.study.t2 else 'Ultrasound'}: computer-aided detection"
        header, sections = "Not reviewed by a reader", _build_detection_sections(result, renderer)
    notes = [TextBlock(note) for note in result.warnings if note not in result.flags]
    sections += [
        DocumentSection("Notes", notes, may_split=True),
        DocumentSection("Every slice", list(_build_slice_blocks(result, renderer)), may_split=True),
        build_inputs_section(result),
        build_model_section(result),
    ]
    return Document(title, header, [section for section in sections if section.blocks])


def describe_patient(study: Study) -> str:
    """State the patient's name, ID, accession number and study date, from the T2's header."""
    from ..io.dicom import read_identity

    if not (study.dicom and study.dicom.t2_files):
        return "Patient: not recorded, since the T2 has no DICOM header"
    identity = read_identity(study.dicom.t2_files[0])
    values = {
        "Patient": identity.patient_name,
        "ID": identity.patient_id,
        "Accession": identity.accession,
        "Study date": identity.date,
    }
    return " · ".join(f"{name}: {value or 'not recorded'}" for name, value in values.items())


def _build_reading_sections(
    result: Result, assessment: Assessment, renderer: SliceRenderer
) -> list[DocumentSection]:
    entries, reading = list_reported_lesions(result, assessment), assessment.reading
    pictures = [renderer.render_mask(entry.mask, entry.colour) for entry in entries]
    findings = [
        TileRow(_list_gland_tiles(result)),
        *signed.build_lesion_table(assessment),
        signed.build_staging_table(reading),
    ]
    key_images: list[Block] = [
        _build_picture_row(row[:-1] if result.maps else row, 5, _name_key_image(entry))
        for entry, row in zip(entries[:_MAX_KEY_IMAGE_COUNT], pictures, strict=False)
    ]
    conclusion = list(signed.build_conclusion(assessment, _build_cautions(result)))
    examination = signed.build_examination_table(result, assessment)
    model_blocks = _build_model_comparison(result, assessment)
    return [
        DocumentSection("", conclusion, may_split=True),
        DocumentSection("Examination", [examination], may_split=True),
        DocumentSection("Findings", findings, may_split=True),
        DocumentSection("Sectors", _build_sector_blocks(result, entries)),
        DocumentSection("Key images", key_images, may_split=True),
        DocumentSection("", [signed.build_signature(reading)]),
        DocumentSection("Appendix: what the model found", model_blocks, True, starts_page=True),
        *(
            _build_lesion_section(result, renderer, entry, row)
            for entry, row in zip(entries, pictures, strict=True)
        ),
    ]


def _build_detection_sections(result: Result, renderer: SliceRenderer) -> list[DocumentSection]:
    entries, drawn = list_reported_lesions(result, None), list_drawn_lesions(result)
    largest = sorted(drawn, key=lambda entry: -entry.measured.diameter_mm)[:_MAX_PICTURED_COUNT]
    is_mri = result.study.t2 is not None
    return [
        DocumentSection("", list(_build_summary(result)), may_split=True),
        DocumentSection("", _build_finding_table(entries, is_mri), may_split=True),
        DocumentSection("Sectors", _build_sector_blocks(result, entries)),
        DocumentSection("Drawn lesions", _build_finding_table(drawn, is_mri), may_split=True),
        *(
            _build_lesion_section(
                result, renderer, entry, renderer.render_mask(entry.mask, entry.colour)
            )
            for entry in entries + [entry for entry in drawn if entry in largest]
        ),
    ]


def _build_summary(result: Result) -> Iterator[Block]:
    headline, *details = list_headlines(result)
    yield TextBlock(headline, "headline")
    yield from (TextBlock("", bold=detail) for detail in details)
    yield from _build_cautions(result)
    yield from _build_unused_dti_notice(result)
    withheld = " (withheld for this model)" if result.patient_score is None else ""
    score_tile = (format_number(result.patient_score), f"Patient score{withheld}")
    if result.image_score is not None and result.study.psa is not None:
        score_tile = (score_tile[0], f"Patient score; {result.image_score:.2f} from images alone")
    yield TileRow([score_tile, *_list_gland_tiles(result)])
    yield TextBlock(f"{_describe_anatomy(result)} {describe_score(result)}", bold=result.assessed)
    if result.maps and not result.lesions:
        yield TextBlock(
            f"No region passed the {result.operating_point} operating point. "
            "That does not rule out cancer."
        )
    yield from _build_reason_table(result.reasons, "This gland")


def _build_cautions(result: Result) -> list[Block]:
    cautions: list[Block] = [TextBlock(flag, "flag", "Caution.") for flag in result.flags]
    if result.study.synthetic:
        text = "These images were generated: they are of no patient."
        cautions.insert(0, TextBlock(text, "flag", "Synthetic data."))
    return cautions


def _build_unused_dti_notice(result: Result) -> list[Block]:
    return [TextBlock(text, "flag")] if (text := describe_unused_dti(result)) else []


def _list_gland_tiles(result: Result) -> list[tuple[str, str]]:
    study = result.study
    if not study.t2:
        return []
    no_gland = "" if study.gland else " (no gland segmentation)"
    tiles = [(format_number(study.gland_volume_ml, 1), f"Gland volume, ml{no_gland}")]
    if study.gland and study.gland_volume_ml is not None:
        sizes = " × ".join(f"{mm:.0f}" for mm in measure_gland_dimensions_mm(study.gland))
        tiles.append((sizes, "Width × AP × length, mm"))
    no_psa = " (no PSA given)" if study.psa is None else ""
    return [*tiles, (format_number(study.psa_density), f"PSA density, ng/ml²{no_psa}")]


def _describe_anatomy(result: Result) -> str:
    """State where each segmentation came from, and remind a future reader to check it."""
    study, titles = result.study, {"gland": "Gland", "pz": "Peripheral zone"}
    origins = [
        f"{title}: segmentation {'automatic' if name in study.automatic else 'provided'}."
        for name, title in titles.items()
        if getattr(study, name)
    ]
    needs_check = bool(study.automatic) and study.reading is None
    return " ".join(origins) + " Check them on the slices below." * needs_check


def _build_finding_table(entries: Sequence[LesionEntry], is_mri: bool) -> list[Block]:
    if not entries:
        return []
    header = ["", "Score", "Size", "Volume, ml", "Zone", "Sectors"]
    rows = [
        [
            entry.title,
            _format_lesion_score(entry.measured),
            _format_size(entry, is_mri),
            format_number(entry.measured.volume_ml),
            entry.measured.zone or "–",
            _format_sectors(entry.measured),
        ]
        for entry in entries
    ]
    end = None if is_mri else 3
    return [TableBlock(header[:end], [row[:end] for row in rows], (12, 25, 18, 11, 6, 28)[:end])]


def _format_lesion_score(lesion: Lesion) -> str:
    if lesion.risk_group is None:
        return format_number(lesion.score)
    return f"{format_lesion_risk(lesion).capitalize()}\nScore {format_number(lesion.score)}"


def _format_size(entry: LesionEntry, is_mri: bool) -> str:
    if is_mri:
        return str(measure_lesion_size(entry.mask, entry.measured))
    return f"{format_number(entry.measured.largest_dimension_mm, 0)} mm"


def _format_sectors(lesion: Lesion) -> str:
    if lesion.sectors is None:
        return "unknown without gland and PZ segmentations"
    return ", ".join(lesion.sectors) or "outside the gland"


def _build_sector_blocks(result: Result, entries: Sequence[LesionEntry]) -> list[Block]:
    study = result.study
    if not (result.maps and study.t2 and study.gland and study.pz):
        return []
    is_unread, is_pz_only = study.reading is None, result.coverage.region == "pz"
    caption = (
        "A schematic of the 41 PI-RADS v2.1 sectors, seen from the feet. R and L are the "
        "patient's. Numbers are the lesions'. "
        + "Grey sectors were not assessed. "
        * is_unread
        + "AFS: anterior "
        "fibromuscular stroma. CZ, TZ, PZ: central, transition and peripheral zones; a: anterior, "
        "p: posterior, l: lateral, m: medial. SV: seminal vesicle. US: membranous urethra."
    )
    assessed: Literal["all", "gland", "pz"] = (
        "all" if not is_unread else "pz" if is_pz_only else "gland"
    )
    return [draw_sector_diagram(entries, assessed), TextBlock(caption, "muted")]


def _name_key_image(entry: LesionEntry) -> tuple[str, str]:
    return f"Lesion {entry.number}: ", entry.assessed.location if entry.assessed else ""


def _build_picture_row(
    pictures: Sequence[Picture], column_count: int, name: tuple[str, str]
) -> PictureRow:
    """Caption the first picture with `name`, a (prefix, location) pair.

    The other images are resampled to its slice, so its series and image number are not theirs.
    """
    first, *others = pictures
    captioned = Picture(f"{name[0]}{first.caption}, {name[1]}", first.image)
    return PictureRow([captioned, *others], column_count)


def _build_lesion_section(
    result: Result, renderer: SliceRenderer, entry: LesionEntry, pictures: Sequence[Picture]
) -> DocumentSection:
    lesion, location = entry.measured, renderer.describe_key_slice(entry.mask)
    blocks: list[Block] = [
        _build_picture_row(pictures, 4 if result.study.t2 else 2, ("", location)),
        _build_measurement_table(result, lesion),
    ]
    if entry.colour == colours.LESION:
        blocks.append(TextBlock(_describe_model_agreement(lesion), "muted"))
    blocks += _build_reason_table(lesion.reasons, "Lesion")
    title = [entry.title, *(lesion.sectors or ())[:1]]
    title += [] if entry.assessed or lesion.score is None else [format_lesion_risk(lesion)]
    return DocumentSection(", ".join(title), blocks)


def _build_measurement_table(result: Result, lesion: Lesion) -> TableBlock:
    is_mri = result.study.t2 is not None
    # Title, the lesion's value, the rest of the gland's value, decimal places.
    columns = [
        ("Axial diameter, mm", lesion.diameter_mm if is_mri else None, None, 0),
        ("3-D diameter, mm" if is_mri else "Diameter, mm", lesion.largest_dimension_mm, None, 0),
        ("Volume, ml", lesion.volume_ml, None, 2),
        ("Capsule contact, mm", lesion.capsule_contact_mm, None, 0),
        ("ADC median, µm²/s", lesion.adc_median, lesion.rest_adc_median, 0),
        ("ADC 10th percentile", lesion.adc_p10, lesion.rest_adc_p10, 0),
        ("Highest voxel score", lesion.peak_probability, None, 2),
    ]
    known = [column for column in columns if column[1] is not None]
    rows = [["Lesion", *(format_number(value, decimals) for _, value, _, decimals in known)]]
    if lesion.adc_median is not None:
        rest = ("" if value is None else format_number(value, 0) for _, _, value, _ in known)
        rows.append(["Rest of gland" if result.study.gland else "Rest of PZ", *rest])
    return TableBlock(["", *(column[0] for column in known)], rows, [1] * (len(known) + 1))


def _describe_model_agreement(lesion: Lesion) -> str:
    if not lesion.assessed_share:
        return "The model assessed none of this lesion."
    return (
        f"The model assessed {lesion.assessed_share:.0%} of this lesion and scores it "
        f"{format_number(lesion.score)}. Its mean voxel score is "
        f"{format_number(lesion.mean_probability)}, and its Dice with the binary map "
        f"{format_number(lesion.dice)}."
    )


def _build_reason_table(reasons: Sequence[Reason], subject: str) -> list[Block]:
    rows = [
        [
            reason.text[:1].upper() + reason.text[1:],
            "Lowers it" if reason.log_odds < 0 else "Raises it",
            format_significant(reason.lesion_value),
            format_significant(reason.rest_value),
        ]
        for reason in reasons
    ]
    header = ["What moves the score", "", subject, "Elsewhere"]
    return [TableBlock(header, rows, (5, 1, 1, 1))] if rows else []


def _build_model_comparison(result: Result, assessment: Assessment) -> list[Block]:
    """List the model's findings, each with the reader's lesions that it overlaps."""
    rows = []
    for entry in list_reported_lesions(result, None):
        overlapping = [
            f"lesion {lesion.number}"
            for lesion in assessment.lesions
            if entry.number in lesion.measured.findings
        ]
        rows.append(
            [
                entry.title,
                _format_lesion_score(entry.measured),
                _format_size(entry, result.study.t2 is not None),
                (entry.measured.sectors or ["–"])[0],
                ", ".join(overlapping) or "not among them",
            ]
        )
    score = "" if result.patient_score is None else f"Patient score {result.patient_score:.2f}. "
    text = f"{score}{result.assessed} {_describe_anatomy(result)} {describe_score(result)}"
    summary = TextBlock(text, bold=" ".join(list_headlines(result)))
    header = ["", "Score", "Size", "Sector", "In the reader's lesions"]
    table = [TableBlock(header, rows, (2, 4, 3, 3, 3))] if rows else []
    return [summary, *_build_unused_dti_notice(result), *table]


def _build_slice_blocks(result: Result, renderer: SliceRenderer) -> Iterator[Block]:
    study = result.study
    contours = [
        ("Gland", colours.GLAND, study.gland),
        ("PZ", colours.PZ, study.pz),
        ("Assessed", colours.REGION, result.maps),
        ("Model's finding", colours.FINDING, result.lesions),
        (
            "Reader's lesion" if study.reading else "Drawn lesion",
            colours.LESION,
            result.drawn_lesions,
        ),
    ]
    scale_name = "Probability" if is_calibrated(result) else "Map's score"
    shown = {name: colour for name, colour, content in contours if content}
    yield draw_colour_legend(shown, scale_name if result.maps else None)
    caption = "From base to apex, seen from the feet. " * bool(study.t2) + "The bar is 1 cm."
    if result.adc:
        caption += " ADC is shown from {} to {} µm²/s (10⁻⁶ mm²/s).".format(*ADC_WINDOW)
    if result.high_b:
        caption += f" High-b is shown at b = {result.high_b_value:.0f} s/mm²."
    if result.adc:
        caption += " Diffusion is resampled to the T2's slice, and black where it was not measured."
    yield TextBlock(caption, "muted")
    for location, pictures in renderer.render_all_slices():
        yield _build_picture_row(pictures, 4 if study.t2 else 2, ("", location))
