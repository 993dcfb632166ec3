"""The panel's texts about a result and its lesions."""

from __future__ import annotations

from collections.abc import Sequence

from ..messages import Json
from ..scene.review import ItemStatus, ReviewItem
from .rich_text import escape_text, format_table, format_warning

_STATUS_LABELS = {
    ItemStatus.UNREVIEWED: "To review",
    ItemStatus.COVERED: "In your lesion",
    ItemStatus.DRAWN: "Drawn by you",
}
_STRUCTURE_NAMES = {"gland": "prostate", "pz": "peripheral zone"}


def format_summary(findings: Json | None, risk: str | None, changes: Sequence[str]) -> str:
    """Return rich text with the risk group, every reason to doubt it, then the gland's size."""
    if findings is None:
        return "No result yet for these images. Press <b>Apply</b>."
    alerts = [f"Out of date. Changed since: {', '.join(changes)}. Press Apply."] if changes else []
    alerts += ["Synthetic example: not a patient."] if findings["synthetic"] else []
    flags, sentences = findings["flags"], []
    if volume_ml := findings["gland_volume_ml"]:
        density = f", PSA density {findings['psa_density']:.2f}" if findings["psa_density"] else ""
        sentences.append(f"Prostate {volume_ml:.0f} ml{density}.")
    sentences.append(findings["assessed"])
    if automatic := [_STRUCTURE_NAMES[role] for role in findings["automatic"]]:
        sentences.append(f"Segmented automatically, so please check: {' and '.join(automatic)}.")
    heading = " ".join(filter(None, [risk, findings.get("headline")]))
    if flags:  # the summary scrolls, so the first line counts them
        heading += f" {len(flags)} warning{'s' * (len(flags) > 1)}:"
    return "".join(
        [
            *map(format_warning, alerts),
            f"<b>{escape_text(heading)}</b>",
            *map(format_warning, flags),
            f"<div>{escape_text(' '.join(sentences))}</div>",
            ""
            if findings["lesions"]
            else _format_reasons(findings["reasons"]),  # or each has its own
        ]
    )


def format_notes(findings: Json | None, score_meaning: str | None) -> str:
    """Return rich text on the model, its scores, the series that were used and the assumptions."""
    if findings is None:
        return ""
    series = findings["provenance"]["series"] or {}
    lines = [f"Model {findings['model']}, at its {findings['operating_point']} operating point."]
    if (score := findings["patient_score"]) is not None:
        lines.append(f"Patient score {score:.2f}.")
    lines += filter(None, [score_meaning])
    lines += [f"{role.upper().replace('_', '-')}: {text}" for role, text in series.items()]
    lines += [line for line in findings["warnings"] if line not in findings["flags"]]
    return escape_text("\n".join(lines))


def format_row(item: ReviewItem) -> tuple[str, ...]:
    """Return the plain-text cells of an item's row in the lesion table."""
    status = _STATUS_LABELS.get(item.status, item.status.capitalize())
    category = str(item.category or "?") if item.is_lesion else ""
    if (lesion := _get_measurements(item)) is None:
        return item.title, "", "", "", category, status
    scored = item.finding or lesion
    score = "" if scored["score"] is None else f"{scored['score']:.2f}"
    risk = (scored.get("risk_group") or score).capitalize()
    location = lesion["sectors"][0] if lesion["sectors"] else lesion["zone"] or ""
    return item.title, risk, location, f"{lesion['diameter_mm']:.0f} mm", category, status


def format_problem(item: ReviewItem) -> str:
    """Return rich text on what prevents the lesion from being signed, if anything does."""
    problem = (item.measured or {}).get("problem") if item.is_lesion else None
    return format_warning(problem) if problem else ""


def format_lesion(item: ReviewItem) -> str:
    """Return rich text with an item's measurements, and why the model scored it."""
    if (lesion := _get_measurements(item)) is None:
        return "It is measured once the result is up to date." if item.is_lesion else ""
    size = f"{lesion['diameter_mm']:.0f} mm axial"
    if lesion.get("size_plane", "axial") != "axial":
        size += f", {lesion['size_mm']:.0f} mm {lesion['size_plane']}"
    size += f", {lesion['volume_ml']:.2f} ml" if lesion["volume_ml"] else ""
    rows = [("Size", size + (f"; {lesion['location']}" if lesion.get("location") else ""))]
    if lesion["sectors"]:
        rows.append(("Sectors", ", ".join(lesion["sectors"])))
    if lesion["capsule_contact_mm"] is not None:
        rows.append(("Capsule contact", f"{lesion['capsule_contact_mm']:.0f} mm"))
    if lesion["adc_median"] is not None:
        adc = f"median {lesion['adc_median']:.0f}, 10th centile {lesion['adc_p10']:.0f}"
        if lesion["rest_adc_median"]:
            adc += f"; rest of the gland {lesion['rest_adc_median']:.0f}"
        rows.append(("ADC", f"{adc} (10⁻⁶ mm²/s)"))
    if item.finding and item.finding["score"] is not None:
        rows.append(("Finding's score", f"{item.finding['score']:.2f}"))
    if item.measured and item.status is not ItemStatus.ACCEPTED:
        agreement = "outside the assessed region"
        if lesion["mean_probability"] is not None:
            agreement = f"mean voxel score {lesion['mean_probability']:.2f}"
            agreement += f", Dice with the binary map {lesion['dice']:.2f}"
        rows.append(("Your lesion", agreement))
    return format_table(rows) + _format_reasons((item.finding or lesion)["reasons"])


def _get_measurements(item: ReviewItem) -> Json | None:
    """Return those of the reader's mask, or of the model's while the two are the same."""
    return item.measured or (item.finding if item.origin == "model" else None)


def _format_reasons(reasons: Sequence[Json]) -> str:
    rows = [
        (
            reason["text"][:1].upper() + reason["text"][1:],
            _format_number(reason["lesion_value"]),
            _format_number(reason["rest_value"]),
        )
        for reason in reasons
    ]
    return format_table(rows, ("What the score rests on", "Here", "Elsewhere")) if rows else ""


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 10 else f"{value:.2g}"
