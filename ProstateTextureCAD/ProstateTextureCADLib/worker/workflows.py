"""Jobs on many studies: the worklist, and one patient's follow-up."""

from __future__ import annotations

from pathlib import Path

from prostate_cad.common.errors import InputError

from ..messages import Json, VisitMessage
from .catalog import get_automatic_pz_kind
from .conversion import replace_lesions, to_study
from .protocol import report_progress


def read_worklist(directory: str, source: str | None) -> Json:
    """Return the `studies` of a batch or a DICOM tree, and the `choice` that a batch ran with."""
    from prostate_cad.workflows import worklist

    if not Path(directory, worklist.WORKLIST_FILENAME).is_file():
        studies = worklist.list_studies(directory)["studies"]
        return {"studies": studies, "choice": None, "is_located": True, "destinations": []}
    listing = worklist.open_worklist(directory, source)
    choice = {name: listing[name] for name in ("method", "operating_point")}
    return {
        "studies": listing["studies"],
        "choice": choice | {"model": listing["model_file"]},
        "is_located": listing["sources_known"],
        "destinations": listing["destinations"],
    }


def refresh_worklist(directory: str) -> None:
    """Rewrite a batch's page and tables after a reading was signed."""
    from prostate_cad.workflows import worklist

    worklist.refresh_worklist(directory)


def compare_visits(
    visits: list[VisitMessage],
    output_directory: str,
    review: Json | None,
    method: str | None,
    model: str | None,
    operating_point: str,
) -> tuple[str, Json]:
    """Compare the visits, and apply any `review`. Return the patient's directory and its JSON.

    Parameters
    ----------
    visits : list of VisitMessage
    output_directory : str
    review : dict or None
        `review` of an earlier follow-up.json of the same visits.
    method, model, operating_point
        As for `prostate_cad.detect`.
    """
    from prostate_cad.workflows.follow_up import follow_up

    rows = []
    for visit in visits:
        study = to_study(visit.study, get_automatic_pz_kind(method, model))
        # With a reading, each mask is one lesion, however many components it has.
        entries = [{"label": label} for label in range(1, len(visit.lesions) + 1)]
        study = replace_lesions(study, visit.lesions, {"signed": False, "lesions": entries})
        rows.append(
            {"case": visit.date, "patient": "follow-up", "date": visit.date, "study": study}
            | {"findings_of": visit.findings_of}
        )
    options: Json = {"model": model} if model else {"method": method}
    options |= {"operating_point": operating_point, "jobs": 1, "progress": report_progress}
    (outcome,) = follow_up(rows, output_directory, **options)
    if outcome["message"]:  # a visit was excluded
        raise InputError(outcome["message"])
    directory = outcome["folder"]
    return directory, review_follow_up(directory, review) if review else outcome["follow_up"]


def review_follow_up(directory: str, review: Json) -> Json:
    """Apply a reader's pairings and PRECISE scores, and return follow-up.json."""
    from prostate_cad.workflows import follow_up

    return follow_up.review_follow_up(directory, review)
