"""Worklist entries, their triage status and order, and `index.html`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, Literal

from ..diagnostics import ResultStatus
from ..export.versions import get_signed_reading
from ..report.html import render_page
from .case_results import THUMBNAIL_FILENAME

_MIN_SUSPICIOUS_PIRADS = 3
_COPIED_KEYS = ("patient_score", "risk_group", "psa_density", "gland_volume_ml", "method", "model")

CaseStatus = Literal["done", "unchanged", "failed", "pending", "skipped"]


class TriageStatus(StrEnum):
    """The values of an entry's `verdict` key, in the order that breaks ties in score."""

    SUSPICIOUS = "findings"
    INDETERMINATE = "doubtful"
    FAILED = "failed"
    PENDING = "pending"
    CLEAR = "clear"
    SKIPPED = "skipped"


TRIAGE_LABELS = {
    TriageStatus.SUSPICIOUS: "Findings",
    TriageStatus.INDETERMINATE: "Not cleared",
    TriageStatus.FAILED: "Failed",
    TriageStatus.PENDING: "Not yet run",
    TriageStatus.CLEAR: "Nothing found",
    TriageStatus.SKIPPED: "Skipped",
}


def build_worklist_entry(
    case_name: str,
    status: CaseStatus,
    message: str = "",
    findings: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Build one study's entry of `worklist.json`.

    Parameters
    ----------
    case_name : str
    status : {"done", "unchanged", "failed", "pending", "skipped"}
    message : str
        Why the study failed, or a caveat on its result. A study with a caveat is never clear.
    findings : dict, optional
        The content of its `findings.json`. Required for "done" and "unchanged".

    Returns
    -------
    dict
    """
    findings = findings or {}
    lesions, reading = findings.get("lesions", []), get_signed_reading(findings) or {}
    triage_status = _derive_triage_status(findings) if findings else TriageStatus(status)
    if triage_status is TriageStatus.CLEAR and (message or status == "pending"):
        triage_status = TriageStatus.INDETERMINATE
    default_headline = f"{TRIAGE_LABELS[triage_status]}: this study was not assessed."
    return {
        "case": case_name,
        "status": status,
        "message": message,
        "verdict": triage_status.value,
        "headline": findings.get("headline") or default_headline,
        "folder": case_name if findings else None,
        "flags": findings.get("flags", []),
        "lesions": len(lesions) if findings else None,
        "top_lesion_score": lesions[0]["score"] if lesions else None,
        "pirads": reading.get("pirads"),
        "signed": bool(reading),
        **{key: findings.get(key) for key in _COPIED_KEYS},
        "synthetic": findings.get("synthetic", False),
        "undelivered": [],
    }


def sort_by_suspicion(entries: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sort most suspicious first. An unscored study is unknown, so it precedes every clear one."""
    entries, triage_order = list(entries), list(TriageStatus)
    max_clear_score = max(
        (
            entry["patient_score"] or 0
            for entry in entries
            if entry["verdict"] == TriageStatus.CLEAR
        ),
        default=-1,
    )

    def get_rank_key(entry: Mapping[str, Any]) -> tuple[float, ...]:
        score = entry["patient_score"]
        if score is None:
            score = max(entry["top_lesion_score"] or -1, max_clear_score)
        return (
            entry["verdict"] != TriageStatus.SKIPPED,
            entry["pirads"] if _is_suspicious_category(entry["pirads"]) else 0,
            score,
            -triage_order.index(entry["verdict"]),
        )

    return sorted(entries, key=get_rank_key, reverse=True)


def render_worklist(
    entries: Sequence[Mapping[str, Any]], notices: Sequence[str] = (), private_base_url: str = ""
) -> str:
    """Render the worklist page.

    Parameters
    ----------
    entries : list of dict
        In display order.
    notices : list of str
        Warnings about the whole worklist.
    private_base_url : str, optional
        For the private copy: the URL of the results, ending in a slash. That copy shows each
        entry's `patient` and `origin`.

    Returns
    -------
    str
    """
    return render_page(
        "worklist.html",
        studies=entries,
        notices=notices,
        triage_labels=TRIAGE_LABELS,
        counts=Counter(entry["verdict"] for entry in entries),
        model_names=sorted({entry["model"] for entry in entries if entry["model"]}),
        thumbnail_filename=THUMBNAIL_FILENAME,
        private_base_url=private_base_url,
    )


def _derive_triage_status(findings: dict[str, Any]) -> TriageStatus:
    reading = get_signed_reading(findings) or {}
    if findings["lesions"] or _is_suspicious_category(reading.get("pirads")):
        return TriageStatus.SUSPICIOUS
    is_unscored = findings["patient_score"] is None or reading.get("pirads") == "X"
    has_unread_lesion = findings["drawn_lesions"] and not reading
    if findings.get("status") == ResultStatus.CLEAR and not (is_unscored or has_unread_lesion):
        return TriageStatus.CLEAR
    return TriageStatus.INDETERMINATE


def _is_suspicious_category(category: object) -> bool:
    return isinstance(category, int) and category >= _MIN_SUSPICIOUS_PIRADS
