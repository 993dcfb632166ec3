"""Sentences about a result, shared by the report, the commands and the panel."""

from __future__ import annotations

from ..diagnostics import ResultStatus
from ..lesions.measure import Lesion
from ..pipeline.result import Result

RESEARCH_NOTICE = "For research use only. Not for diagnosis."
NOTHING_FOUND = "No suspicious region."
_MIN_CANCER_COUNT = 20


def format_headline(result: Result) -> str:
    """State what the model found, in one sentence.

    It is `NOTHING_FOUND` only if the whole gland was assessed and nothing was flagged.
    """
    if not result.maps:
        return "The gland was scored as a whole."
    if count := len(result.lesions):
        if group := result.lesions[0].risk_group:
            regions = f"{count} suspicious regions; the highest is"
            return f"{regions if count > 1 else '1 suspicious region, which is'} of {group} risk."
        regions = f"{count} suspicious regions; the highest scores"
        start = regions if count > 1 else "1 suspicious region, which scores"
        return f"{start} {result.lesions[0].score:.2f}."
    if result.status == ResultStatus.CLEAR:
        return NOTHING_FOUND
    if result.flags:
        return "Inconclusive: nothing was found, but this result is flagged."
    if not result.coverage.is_complete:
        return "Nothing was found in the part that was assessed; the rest is unknown."
    return f"Nothing was localised, yet the patient score is {result.patient_score:.2f}."


def describe_risk(result: Result) -> str | None:
    """State the study's risk group and the cancer rate observed in it.

    Returns None without a risk group, and for a low one that a flag or incomplete coverage puts
    in doubt.
    """
    is_doubtful = bool(result.flags) or (bool(result.maps) and not result.coverage.is_complete)
    if result.risk_group is None or (result.risk_group == "low" and is_doubtful):
        return None
    group, rate = f"{result.risk_group.capitalize()} risk", result.risk_group_cancer_rate
    if rate is None:
        return f"{group}."
    return f"{group}: {_format_rate(rate)} of such studies had significant cancer."


def list_headlines(result: Result) -> list[str]:
    """List the sentences that lead a result: any risk group, and then `format_headline`."""
    return [*filter(None, [describe_risk(result)]), format_headline(result)]


def format_lesion_risk(lesion: Lesion) -> str:
    """Format a lesion's risk group with its observed cancer rate, or else its score."""
    if lesion.risk_group is None:
        return "no score" if lesion.score is None else f"score {lesion.score:.2f}"
    rate = lesion.risk_group_cancer_rate
    observed = "" if rate is None else f" ({_format_rate(rate)} were cancer)"
    return f"{lesion.risk_group} risk{observed}"


def describe_unused_dti(result: Result) -> str | None:
    """Return the sentence to show beside the result if the user gave a DTI that went unused."""
    if "dti" not in result.unused_inputs:
        return None
    return f"The DTI was not used: {result.model.name} has no tensor features."


def is_calibrated(result: Result) -> bool:
    """Return whether scores are probabilities. An untrained model's are another tool's."""
    return bool(result.model.card.get("training"))


def describe_score(result: Result) -> str:
    """Explain what a score means."""
    if not is_calibrated(result):
        return "Scores are the map's own, uncalibrated: they are not probabilities of cancer."
    if not result.study.t2:
        return "Scores are probabilities of the kind of lesion that the model was trained on."
    return (
        "Scores are the model's probabilities of significant cancer (ISUP grade 2 or more). "
        "They are not PI-RADS categories."
    )


def format_sample_size_caution(count: object) -> str | None:
    """Return a caution for metrics from `count` patients with cancer, if they are few."""
    if not isinstance(count, int) or count >= _MIN_CANCER_COUNT:
        return None
    patients = "1 patient" if count == 1 else f"{count} patients"
    return (
        f"These figures rest on only {patients} with cancer. Other patients may give very "
        "different ones, and the intervals may be too narrow."
    )


def _format_rate(rate: float) -> str:
    """Format an observed rate, never as the certainty of 0% or 100%."""
    return "under 1%" if rate < 0.01 else "over 99%" if rate > 0.99 else f"{rate:.0%}"
