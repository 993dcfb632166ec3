"""The generated sentences of an impression, in plain text that pastes into any reporting system."""

from __future__ import annotations

from collections.abc import Sequence

from ..common.pirads import CATEGORY_DESCRIPTIONS, INADEQUATE, Score
from ..common.reading import LesionScores, Reading
from ..lesions.measure import measure_gland_dimensions_mm
from ..study import Study
from .lesion import AssessedLesion

ZONE_NAMES = {
    "PZ": "peripheral zone",
    "TZ": "transition zone",
    "CZ": "central zone",
    "AFS": "anterior fibromuscular stroma",
}
SEMINAL_VESICLE_SENTENCES = {
    "none": "No seminal vesicle invasion.",
    "left": "Invasion of the left seminal vesicle.",
    "right": "Invasion of the right seminal vesicle.",
    "both": "Invasion of both seminal vesicles.",
}
_EXTENSION_SENTENCES = {
    "none": "No extraprostatic extension.",
    "possible": "Possible extraprostatic extension.",
    "definite": "Definite extraprostatic extension.",
}


def generate_impression(
    reading: Reading, lesions: Sequence[AssessedLesion], pirads: Score | None, study: Study
) -> str:
    """Generate one line each for the category, every lesion, the seminal vesicles and the gland.

    Parameters
    ----------
    reading : Reading
    lesions : list of AssessedLesion
    pirads : int, "X" or None
        The study's category.
    study : Study

    Returns
    -------
    str
    """
    lines = [
        describe_category(pirads, bool(lesions)),
        *map(describe_lesion, lesions),
        SEMINAL_VESICLE_SENTENCES.get(reading.seminal_vesicles or ""),
        describe_gland(study),
    ]
    return "\n".join(filter(None, lines))


def describe_category(pirads: Score | None, has_lesions: bool) -> str:
    """State a study's category and its meaning."""
    if pirads is None:
        return "No category yet."
    opening = "" if has_lesions or pirads == INADEQUATE else "No suspicious lesion. "
    return f"{opening}PI-RADS {pirads}: {CATEGORY_DESCRIPTIONS[pirads]}."


def describe_lesion(lesion: AssessedLesion) -> str:
    """State a lesion's size, position, scores and extension, and the reader's comment."""
    measured, scores = lesion.measured, lesion.scores
    volume = "" if measured.volume_ml is None else f" ({measured.volume_ml:.2f} ml)"
    zone = f" in the {ZONE_NAMES[measured.zone]}" if measured.zone else ""
    sectors = f" ({', '.join(measured.sectors)})" if measured.sectors else ""
    adc = "" if measured.adc_median is None else f"median ADC {measured.adc_median:.0f} µm²/s"
    signal = "; ".join(filter(None, (format_sequence_scores(scores), adc)))
    sentences = [
        f"{lesion.title}: {lesion.size}{volume}{zone}{sectors}; {lesion.location}.",
        signal and f"{signal[0].upper()}{signal[1:]}.",
        _EXTENSION_SENTENCES.get(scores.epe or ""),
        scores.comment,
    ]
    return " ".join(filter(None, sentences))


def format_sequence_scores(scores: LesionScores) -> str:
    """List the scores that were given, such as "T2 2, DWI 3, DCE positive"."""
    values = {"T2": scores.t2, "DWI": scores.dwi, "DCE": scores.dce}
    unscored = {"T2": "inadequate", "DWI": "inadequate", "DCE": "inadequate or absent"}
    return ", ".join(
        f"{name} {unscored[name] if score == INADEQUATE else score}"
        for name, score in values.items()
        if score
    )


def describe_gland(study: Study) -> str:
    """State the gland's size and the PSA density; empty without a gland mask."""
    if not study.gland or study.gland_volume_ml is None:
        return ""
    sizes = " x ".join(f"{size_mm:.0f}" for size_mm in measure_gland_dimensions_mm(study.gland))
    text = f"The gland measures {sizes} mm (transverse x AP x craniocaudal), "
    text += f"{study.gland_volume_ml:.0f} ml."
    if study.is_gland_truncated:
        text += " Part of it lies outside the T2, so it is larger."
    if study.psa_density is not None:
        text += f" PSA {study.psa:g} ng/ml, PSA density {study.psa_density:.2f} ng/ml²."
    return text
