"""The measurements and the reader's categories as a structured report (TID 1500).

Slicer's QuantitativeReporting pairs the n-th group with the n-th segment, and fills a table by
position under the first group's headings. So each segment has one group, lesions first, every
group's measurements start alike, and the patient's values are outside the groups.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from highdicom import seg, sr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from ...lesions.measure import measure_gland_dimensions_mm
from ...pipeline.result import Result
from ...reading.assessment import Assessment
from ...reading.impression import SEMINAL_VESICLE_SENTENCES
from ...reading.lesion import AssessedLesion
from ...report.messages import RESEARCH_NOTICE, is_calibrated, list_headlines
from ...report.signed import describe_signature
from .source import PRODUCT, SourceSeries, create_private_code, identify_algorithm
from .structures import PROSTATE, ZONES, ExportedStructure

_ML = Code("ml", "UCUM", "milliliter")
_MM = Code("mm", "UCUM", "millimeter")
_ADC_UNIT = Code("um2/s", "UCUM", "um2/s")  # 10⁻⁶ mm²/s
_PSA_UNIT = Code("ng/ml", "UCUM", "ng/ml")
_DENSITY_UNIT = Code("ng/ml/ml", "UCUM", "ng/ml/ml")
_NO_UNIT = codes.UCUM.NoUnits
_PROCEDURE = Code("25056-3", "LN", "MRI unspecified body region")
_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_RISK_GROUP = create_private_code("risk-group", "Risk group")
_LEVEL_KEYWORDS = {"base": "Basal", "mid": "Middle", "apex": "Apical"}
# pydicom's keyword in CID 6304 for the last word of a sector's name.
_SECTOR_KEYWORDS = {
    "AFS": "{side}{level}AnteriorFibromuscularStromaOfProstate",
    "TZa": "{side}Anterior{level}TransitionZoneOfProstate",
    "TZp": "{side}Posterior{level}TransitionZoneOfProstate",
    "CZ": "CentralZoneOf{side}HalfProstate",
    "PZa": "{side}Anterior{level}PeripheralZoneOfProstate",
    "PZpl": "{side}Posterolateral{level}PeripheralZoneOfProstate",
    "PZpm": "{side}Posteromedial{level}PeripheralZoneOfProstate",
    "vesicle": "{side}SeminalVesicle",
    "urethra": "MaleExternalUrethralSphincter",
}
_ADC = codes.DCM.ApparentDiffusionCoefficient
# A `Lesion`'s field: the measurement's name, its unit, and the statistic that it is.
_COLUMNS = {
    "largest_dimension_mm": (
        create_private_code("largest", "Largest dimension in any plane"),
        _MM,
        None,
    ),
    "diameter_mm": (codes.SCT.LongAxis, _MM, None),
    "capsule_contact_mm": (codes.DCM.LesionCapsularContactLength, _MM, None),
    "adc_median": (_ADC, _ADC_UNIT, codes.SCT.Median),
    "adc_p10": (_ADC, _ADC_UNIT, create_private_code("p10", "10th percentile")),
}
# Each PI-RADS score's RadLex code and name, and the DICOM context group of its values.
_ASSESSMENTS = {
    "study": ("RID50294", "Overall", 6325),
    "lesion": ("RID50295", "Lesion", 6328),
    "PZ": ("RID50301", "T2WI PZ Lesion", 6329),
    "TZ": ("RID50307", "T2WI TZ Lesion", 6330),
    "dwi": ("RID50313", "DWI Lesion", 6331),
    "dce": ("RID50319", "DCE Lesion", 6332),
}


def build_structured_report(
    result: Result,
    source: SourceSeries,
    structures: Sequence[ExportedStructure],
    segments: seg.Segmentation,
) -> sr.Comprehensive3DSR:
    """Build a group for each segment, then the patient's measurements and evaluations.

    Parameters
    ----------
    result : Result
    source : SourceSeries
    structures : list of ExportedStructure
        Numbered from 1 in this order.
    segments : highdicom.seg.Segmentation
        Of `structures`.

    Returns
    -------
    highdicom.sr.Comprehensive3DSR
    """
    assessment, columns = source.assessment, dict(_COLUMNS)
    if not assessment:
        columns["score"] = (_get_score_concept(result, "Lesion"), _NO_UNIT, None)
    lesions = [each.entry.measured for each in structures if each.entry]
    shared_columns = {
        key: v for key, v in columns.items() if all(vars(n)[key] is not None for n in lesions)
    }
    groups = [
        _build_measurement_group(n, each, shared_columns, source, segments)
        for n, each in enumerate(structures, 1)
    ]
    device = sr.DeviceObserverIdentifyingAttributes(generate_uid(entropy_srcs=[PRODUCT]), PRODUCT)
    reader = assessment.reading.reader.replace("\\", "/") if assessment else ""
    person = sr.PersonObserverIdentifyingAttributes(reader) if reader else None
    observers = sr.ObservationContext(
        sr.ObserverContext(codes.DCM.Person, person) if person else None,
        sr.ObserverContext(codes.DCM.Device, device),
    )
    (root,) = sr.MeasurementReport(
        observers, _PROCEDURE, groups, title=codes.DCM.ImagingMeasurementReport
    )
    for name, items in (
        (
            codes.DCM.DerivedImagingMeasurements,
            _build_patient_measurements(result, assessment, len(lesions)),
        ),
        (_EVALUATIONS, _build_evaluations(result, assessment)),
    ):
        container = sr.ContainerContentItem(name, relationship_type="CONTAINS")
        container.ContentSequence = sr.ContentSequence(items)
        root.ContentSequence.append(container)
    return sr.Comprehensive3DSR(
        [*source.images, segments],
        root,
        is_complete=source.is_signed or not assessment,
        is_final=source.is_signed,
        **source.create_series_arguments(3, "measurements"),
    )


def get_sector_code(sector: str) -> Code:
    """Return the code in CID 6304 of one of the 41 `anatomy.sectors.SECTORS`."""
    tokens = sector.split()
    keyword = _SECTOR_KEYWORDS[tokens[-1]].format(
        side=tokens[0].capitalize(), level=_LEVEL_KEYWORDS.get(tokens[1])
    )
    code: Code = getattr(codes.cid6304, keyword)
    return code


def _build_measurement_group(
    number: int,
    structure: ExportedStructure,
    columns: dict[str, tuple[Code, Code, Code | None]],
    source: SourceSeries,
    segments: seg.Segmentation,
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    volume_ml = np.count_nonzero(structure.mask) * source.grid.voxel_ml
    measurements = [sr.Measurement(codes.SCT.Volume, float(volume_ml), _ML)]
    site, entry, evaluations = (
        structure.kind if structure.is_anatomy else PROSTATE,
        structure.entry,
        [],
    )
    sectors = []
    if entry:
        lesion = entry.measured
        site = ZONES.get(lesion.zone or "", PROSTATE)
        for key, (name, unit, statistic) in columns.items():
            value = float(getattr(lesion, key))
            measurements.append(sr.Measurement(name, value, unit, derivation=statistic))
        sectors = [get_sector_code(name) for name in lesion.sectors or ()]
        if not entry.assessed:
            evaluations += _build_text_items(_RISK_GROUP, lesion.risk_group)
        evaluations += _build_category_items(entry.assessed) if entry.assessed else []
    group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(structure.uid, structure.name),
        referenced_segment=sr.ReferencedSegment(
            segments.SOPClassUID,
            segments.SOPInstanceUID,
            number,
            source_series=sr.SourceSeriesForSegmentation(source.images[0].SeriesInstanceUID),
        ),
        finding_type=structure.kind,
        finding_sites=[sr.FindingSite(code) for code in (site, *sectors)],
        measurements=measurements,
    )
    group[0].ContentSequence.extend(evaluations)
    return group


def _build_category_items(lesion: AssessedLesion) -> list[sr.ContentItem]:
    scores, table = lesion.scores, lesion.scoring_table
    dce = {"positive": "+ve", "negative": "-ve"}.get(scores.dce or "", scores.dce)
    values = {"lesion": lesion.pirads, table: scores.t2, "dwi": scores.dwi, "dce": dce}
    return [
        *(_build_score_item(kind, value) for kind, value in values.items() if kind and value),
        *_build_text_items(create_private_code("epe", "Extraprostatic extension"), scores.epe),
        *_build_text_items(codes.DCM.Comment, scores.comment),
    ]


def _build_score_item(kind: str, value: int | str) -> sr.CodeContentItem:
    """Code a PI-RADS score by the concept whose meaning contains it, as "PI-RADS 4 - High"."""
    radlex_id, subject, group = _ASSESSMENTS[kind]
    values = getattr(codes, f"cid{group}").concepts.values()
    (code,) = (code for code in values if str(value) in code.meaning.split())
    name = Code(radlex_id, "RADLEX", f"PI-RADS {subject} Assessment Category")
    return sr.CodeContentItem(name, code, "CONTAINS")


def _build_patient_measurements(
    result: Result, assessment: Assessment | None, lesion_count: int
) -> list[sr.ContentItem]:
    study = result.study
    values = [
        (create_private_code("lesions", "Number of lesions"), lesion_count, _NO_UNIT),
        (
            _get_score_concept(result, "Patient"),
            None if assessment else result.patient_score,
            _NO_UNIT,
        ),
        (codes.LN.ProstateCancerAntigen, study.psa, _PSA_UNIT),
        (codes.LN.ProstateSpecificAntigenDensity, study.psa_density, _DENSITY_UNIT),
    ]
    if study.gland and study.gland_volume_ml is not None:
        axes = ("transverse", "anteroposterior", "craniocaudal")
        for axis, mm in zip(axes, measure_gland_dimensions_mm(study.gland), strict=True):
            values.append((create_private_code(axis, f"Gland {axis} diameter"), mm, _MM))
    return [
        sr.NumContentItem(name, float(value), unit, relationship_type="CONTAINS")
        for name, value, unit in values
        if value is not None
    ]


def _build_evaluations(result: Result, assessment: Assessment | None) -> list[sr.ContentItem]:
    if not assessment:
        (algorithm,) = identify_algorithm(result.model)
        origin = f"Unreviewed output of {algorithm.AlgorithmName} {algorithm.AlgorithmVersion}."
        summary = (RESEARCH_NOTICE, origin, *list_headlines(result), result.assessed)
        return [
            *_build_text_items(_RISK_GROUP, result.risk_group),
            *_build_text_items(codes.DCM.Comment, *summary, *result.warnings),
        ]
    reading = assessment.reading
    findings = [
        SEMINAL_VESICLE_SENTENCES.get(reading.seminal_vesicles or ""),
        reading.lymph_nodes and f"Lymph nodes: {reading.lymph_nodes}",
        reading.bones and f"Bones: {reading.bones}",
        reading.other_findings,
    ]
    pi_qual = reading.pi_qual and str(reading.pi_qual)
    signature = f"{describe_signature(reading)}."
    return [
        *([_build_score_item("study", assessment.pirads)] if assessment.pirads else []),
        *_build_text_items(codes.LN.IndicationsForProcedure, reading.indication),
        *_build_text_items(create_private_code("pi-qual", "PI-QUAL v2 score"), pi_qual or None),
        *(item for text in findings for item in _build_text_items(codes.DCM.Finding, text)),
        *_build_text_items(codes.DCM.Impression, assessment.impression),
        *_build_text_items(codes.DCM.Comment, RESEARCH_NOTICE, signature, *result.flags),
    ]


def _get_score_concept(result: Result, subject: str) -> Code:
    if is_calibrated(result):
        return create_private_code(subject.lower(), f"{subject} probability of significant cancer")
    return create_private_code(f"{subject.lower()}-score", f"{subject} score, uncalibrated")


def _build_text_items(name: Code, *parts: str | None) -> list[sr.ContentItem]:
    """Join the non-empty `parts` into one text item; return no item if there are none."""
    text = " ".join(filter(None, parts)).replace("\n", "\r\n")
    return [sr.TextContentItem(name, text, "CONTAINS")] if text else []
