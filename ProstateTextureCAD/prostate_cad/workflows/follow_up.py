"""Follow each patient's lesions from visit to visit, into a directory for each patient."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..execution.cases import CaseOutcome, CaseSource, collect_outcomes, load_case
from ..execution.executors import ProgressCallback, TaskExecutor
from ..io.output import is_intact, stage_output_directory
from ..io.tables import CaseRow
from ..pipeline.model import Model
from ..reading.follow_up.comparison import align_visits, compare_visits
from ..reading.follow_up.review import (
    FollowUpReview,
    load_follow_up_review,
    migrate_follow_up_review,
    save_follow_up_review,
)
from ..reading.follow_up.visit import METADATA_FILE, Visit
from ..report.follow_up import render_follow_up
from .detector import Detector, archive_result
from .patients import PatientHistory, group_by_patient
from .sources import redact_paths

FOLLOW_UP_FILE = "follow-up.json"
_CACHE_KEY_FILE = ".prostate-cad-inputs"
_ENTRY_KEYS = ("title", "date", "days", "to_first_lps", "affine_to_first_lps", "gland_dice")


def follow_up(
    cases: CaseSource | Sequence[Mapping[str, Any]],
    out: str | Path,
    method: str | None = None,
    model: Model | str | Path | None = None,
    *,
    operating_point: str = "balanced",
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
) -> list[dict[str, Any]]:
    """Align each patient's visits on the gland, pair their lesions, and measure the changes.

    Parameters
    ----------
    cases : path or list of dict
        A tree of DICOM studies, or a case table with `patient` and `date`, or a dict for each
        visit: `case`, `patient`, `date` and either `study` or the keywords of `load_study`.
        A visit's `lesion` is followed where it is given, and otherwise the model's findings.
        Beside `study`, `findings_of` names the model that produced its lesion masks.
    out : path
        Gets `PATIENT/follow-up.json` and `PATIENT/report.html`.
    method, model, operating_point, jobs, scheduler, progress
        As for `batch`.

    Returns
    -------
    list of dict
        For each patient: `patient`, `origin` (who that is), `status` ("done", "failed", or
        "skipped" with one visit), `message`, `folder`, and `follow_up`, the JSON file's content.

    Raises
    ------
    InputError
        If no patient can be followed.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from prostate_cad.phantom import phantom
    >>> visits = []
    >>> for year, radius_mm in ((2021, 5), (2023, 7)):
    ...     study = phantom(lesion_radius_mm=radius_mm, pixel_mm=1, field_mm=80)
    ...     images = {"t2": study.t2, "gland": study.gland, "pz": study.pz, "lesion": study.lesion}
    ...     visits.append({"case": str(year), "patient": "a", "date": f"{year}-03-01", **images})
    >>> with TemporaryDirectory() as out:
    ...     follow_up(visits, out)[0]["follow_up"]["lesions"][0]["status"]
    ['baseline', 'matched']
    """
    out, detector = Path(out).absolute(), Detector.from_options(method, model, operating_point)
    patients = group_by_patient(cases, out)
    if sum(not patient.error for patient in patients) == 1:
        jobs = jobs or 1
    with TaskExecutor(jobs, scheduler, progress) as executor:
        outcomes = collect_outcomes(executor, "Following", _follow_patient, patients, out, detector)
    summaries = [_summarise_outcome(outcome, out) for outcome in outcomes]
    if all(isinstance(outcome.error, InputError) for outcome in outcomes):
        lines = [f"{summary['patient']}: {summary['message']}" for summary in summaries]
        raise InputError("\n".join(["No patient can be followed.", *lines[:10]]))
    return summaries


def review_follow_up(directory: str | Path, review: Mapping[str, Any]) -> dict[str, Any]:
    """Save a reader's review of one patient, and write the follow-up again with it.

    Parameters
    ----------
    directory : str or Path
        The patient's directory, from `follow_up`.
    review : mapping
        `{"reader": "AB", "pairs": [{CASE: LABEL or None}], "precise": {CASE: SCORE}}`. It replaces
        the earlier review, which stays in the history of `review.json`.

    Returns
    -------
    dict
        The new content of `follow-up.json`.

    Raises
    ------
    InputError
        If the review is invalid, or the stored visits have changed.
    """
    directory, parsed_review = Path(directory), FollowUpReview.from_json(dict(review))
    content = read_follow_up(directory)
    visit_directories = [directory / visit["folder"] for visit in content["visits"]]
    if not all(is_intact(each, "visit") for each in visit_directories):
        raise InputError(f"The visits stored in {directory} have changed: run follow-up again.")
    visits = [Visit.read(each) for each in visit_directories]
    save_follow_up_review(parsed_review, visits, directory)
    entries = [{name: visit[name] for name in _ENTRY_KEYS} for visit in content["visits"]]
    return _write_follow_up(directory, content["patient"], visits, entries, content["left_out"])


def read_follow_up(directory: str | Path) -> dict[str, Any]:
    """Return the content of `follow-up.json` in a patient's `directory`."""
    if not is_intact(Path(directory), "follow-up"):
        raise InputError(
            f"{directory} does not hold a patient's follow-up as the command wrote it."
        )
    return json.loads(Path(directory, FOLLOW_UP_FILE).read_bytes())


def _follow_patient(
    patient: PatientHistory, output_directory: Path, detector: Detector
) -> dict[str, Any]:
    directory = output_directory / patient.name
    migrate_follow_up_review(directory)
    visits, included, exclusions = [], [], []
    for study_entry in patient.studies:
        try:
            visits.append(
                _load_or_analyse_visit(
                    study_entry.case, directory / study_entry.case.name, detector
                )
            )
            included.append(study_entry)
        except InputError as error:
            exclusions.append(
                f"The visit {study_entry.case.name} ({study_entry.title}) is left out: {error}"
            )
    if len(visits) < 2:
        raise InputError(" ".join(exclusions))
    entries = [
        {
            "title": study_entry.title,
            "date": study_entry.display_date,
            "days": (study_entry.study_date - included[0].study_date).days,
        }
        | alignment
        for study_entry, alignment in zip(included, align_visits(visits), strict=True)
    ]
    return _write_follow_up(
        directory, patient.name, visits, entries, list(map(redact_paths, exclusions))
    )


def _load_or_analyse_visit(case: CaseRow, directory: Path, detector: Detector) -> Visit:
    """Read the visit from `directory`, analysing it first unless its cache key is unchanged."""
    cache_key = detector.compute_cache_key(case)
    if not (
        is_intact(directory, "visit")
        and (directory / _CACHE_KEY_FILE).read_text("ascii") == cache_key
    ):
        study = case.inputs.get("study") or load_case(case)[0]
        model_name = case.inputs.get("findings_of")
        if study.lesion or study.reading is not None or model_name:
            visit = Visit.from_drawn_lesions(case.name, study, model_name)
        else:
            visit = Visit.from_result(case.name, detector.detect(study))
        with stage_output_directory(directory, "visit", completion_file=METADATA_FILE) as staging:
            visit.write(staging)
            (staging / _CACHE_KEY_FILE).write_text(cache_key, "ascii")
    return Visit.read(directory)


def _write_follow_up(
    directory: Path,
    patient: str,
    visits: Sequence[Visit],
    entries: Sequence[Mapping[str, Any]],
    exclusions: Sequence[str],
) -> dict[str, Any]:
    review, review_flags = load_follow_up_review(visits, directory)
    content = compare_visits(patient, visits, entries, review, [*exclusions, *review_flags])
    content["left_out"] = exclusions
    text = json.dumps(content, indent=2, allow_nan=False)
    with stage_output_directory(directory, "follow-up", completion_file=FOLLOW_UP_FILE) as staging:
        (staging / "report.html").write_text(render_follow_up(content, visits), "utf-8")
        (staging / FOLLOW_UP_FILE).write_text(text, "utf-8")
    return json.loads(text)


def _summarise_outcome(
    outcome: CaseOutcome[PatientHistory, dict[str, Any]], output_directory: Path
) -> dict[str, Any]:
    patient, content = outcome.case, outcome.value
    directory = output_directory / patient.name
    if content:
        status, message = "done", " ".join(content["left_out"])
    else:
        status, message = "skipped" if patient.has_single_study else "failed", outcome.message
        if patient.has_directory:
            message += archive_result(directory, "follow-up", FOLLOW_UP_FILE)
    return {
        "patient": patient.name,
        "origin": patient.origin,
        "status": status,
        "message": message,
        "folder": str(directory) if content else None,
        "follow_up": content,
    }
