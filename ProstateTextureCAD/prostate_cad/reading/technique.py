"""A study's protocol, and the technical prerequisites of PI-QUAL v2 as its headers record them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..common.reading import Reading
from ..dicom_source import SeriesParameters
from ..study import Study

PI_QUAL_DESCRIPTIONS = {1: "inadequate", 2: "acceptable", 3: "optimal"}
_MIN_HIGH_B_VALUE = 1400  # s/mm², acquired or calculated
_MAX_ADC_B_VALUE = 1000
_THICKNESS_TOLERANCE_MM = 0.05


@dataclass(frozen=True)
class Prerequisite:
    """One technical prerequisite. `is_met` is None if the headers do not record its value."""

    requirement: str
    value: str | None
    is_met: bool | None


def get_protocol(reading: Reading, study: Study) -> str:
    """Return the reader's `protocol`, or "multiparametric" if DCE was acquired or scored."""
    is_scored = any(scores.dce in ("positive", "negative") for scores in reading.lesions)
    has_dce = is_scored or "dce" in _get_parameters(study) or "dce" in reading.inadequate_sequences
    return reading.protocol or ("multiparametric" if has_dce else "biparametric")


def describe_protocol(reading: Reading, study: Study) -> str:
    """State the protocol and the field strength."""
    protocol, t2 = get_protocol(reading, study), _get_parameters(study).get("t2")
    field_strength = f" at {t2.field_strength_t:.2g} T" if t2 and t2.field_strength_t else ""
    is_inferred = protocol == "biparametric" and not reading.protocol
    basis = ": no DCE series or score was provided" * is_inferred
    return f"{protocol.capitalize()} MRI{field_strength}{basis}. Assessed by PI-RADS v2.1."


def check_prerequisites(study: Study) -> list[Prerequisite]:
    """Check the essential technical prerequisites of PI-QUAL v2.

    Parameters
    ----------
    study : Study

    Returns
    -------
    list of Prerequisite
        Those of T2 and DWI, and of DCE if the study has it. Only DICOM headers are used, since
        other formats record the slice spacing and not the thickness.
    """
    series = _get_parameters(study)
    diffusion = [series[name] for name in ("adc", "high_b", "dwi", "dti") if name in series]
    max_b_value = max((b for each in diffusion for b in each.b_values), default=None)
    fitted = [series[name].b_values for name in ("adc", "dwi", "dti") if name in series]
    adc_b_values = next(filter(None, fitted), None)
    prerequisites = [
        _check_thickness("T2", series.get("t2"), 3),
        _check_thickness("DWI", next(iter(diffusion), None), 4),
        _check_value(
            f"high b-value ≥ {_MIN_HIGH_B_VALUE} s/mm²",
            max_b_value,
            lambda b_value: b_value >= _MIN_HIGH_B_VALUE,
        ),
        Prerequisite(
            f"ADC from two or more b-values ≤ {_MAX_ADC_B_VALUE} s/mm²",
            (adc_b_values and ", ".join(f"{b_value:g}" for b_value in adc_b_values)) or None,
            _has_low_b_values(adc_b_values),
        ),
    ]
    if dce := series.get("dce"):
        fat_suppression = {True: "yes", False: "no", None: None}[dce.is_fat_suppressed]
        prerequisites += [
            _check_thickness("DCE", dce, 3),
            _check_value(
                "DCE temporal resolution ≤ 15 s", dce.temporal_resolution_s, lambda s: s <= 15
            ),
            Prerequisite("DCE fat suppression", fat_suppression, dce.is_fat_suppressed),
        ]
    return prerequisites


def describe_prerequisites(study: Study) -> str:
    """List the prerequisites that are not met, met and not recorded, on one line each."""
    if not _get_parameters(study):
        return "Not checked: the images have no DICOM headers."
    prerequisites, lines = check_prerequisites(study), []
    for title, is_met in (("Not met", False), ("Met", True), ("Not in the headers", None)):
        texts = [
            each.requirement + (f" ({each.value})" if each.value else "")
            for each in prerequisites
            if each.is_met is is_met
        ]
        lines += [f"{title}: {'; '.join(texts)}."] if texts else []
    return "\n".join(lines)


def _get_parameters(study: Study) -> Mapping[str, SeriesParameters]:
    return study.dicom.parameters if study.dicom else {}


def _check_thickness(sequence: str, series: SeriesParameters | None, max_mm: int) -> Prerequisite:
    return _check_value(
        f"{sequence} slices ≤ {max_mm} mm",
        series.slice_thickness_mm if series else None,
        lambda thickness_mm: thickness_mm <= max_mm + _THICKNESS_TOLERANCE_MM,
    )


def _check_value(
    requirement: str, value: float | None, predicate: Callable[[float], bool]
) -> Prerequisite:
    if value is None:
        return Prerequisite(requirement, None, None)
    return Prerequisite(requirement, f"{round(value, 1):g}", bool(predicate(value)))


def _has_low_b_values(b_values: tuple[float, ...] | None) -> bool | None:
    """Return None for a single b-value: an ADC's header may record only the highest."""
    if not b_values or len(set(b_values)) < 2:
        return None
    return sum(b_value <= _MAX_ADC_B_VALUE for b_value in set(b_values)) >= 2
