"""Reopening a study with its saved review, and with the series that the reader chose."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from ..client.tasks import Steps
from ..errors import InputError
from ..exchange import compute_checksum
from ..messages import Json
from ..scene.case import STUDY_ATTRIBUTE, SceneCase
from ..scene.identity import get_identity
from ..scene.serialization import has_reader_input, restore_review, serialize_review
from ..scene.snapshot import compute_voxel_checksum
from . import analysis, series
from .autosave import read_json
from .session import Session


@dataclass(frozen=True)
class ReviewLocation:
    """Where reviews are stored. Each is named after its T2's voxels, and fits no other image."""

    shared_directory: Path | None = None  # of a batch; None for the private directory
    fallback_directory: Path | None = None  # where version 0.2 stored a plain directory's reviews

    def list_paths(self, session: Session, case: SceneCase) -> list[Path]:
        """Return the path that the review of `case` is written to, then any other to read."""
        checksum, identity = compute_voxel_checksum(case.image), get_identity(case.image)
        name = f"{case.image.GetAttribute(STUDY_ATTRIBUTE)}-{checksum.split()[0]}.json"
        if self.shared_directory:
            return [self.shared_directory / name]
        # Copies of one image under two patient IDs are two studies.
        key = json.dumps([checksum, identity.key or identity.name, identity.date])
        path = session.review_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
        return [path, self.fallback_directory / name] if self.fallback_directory else [path]


def resume_review(
    session: Session, case: SceneCase, location: ReviewLocation, is_new: bool = False
) -> Steps:
    """Restore the saved review of `case`, and save every later change.

    Parameters
    ----------
    session : Session
    case : SceneCase
    location : ReviewLocation
    is_new : bool
        Whether the study was just opened from its files. Only then does the saved review replace
        masks that came with it, and the case replace an earlier copy in the scene.

    Returns
    -------
    SceneCase
        `case`, or its replacement if the reader had chosen another T2.
    """
    session.autosave.ignore(case)  # a failure below is not retried
    if (case["origin"] or {}).get("synthetic"):
        return case
    yield from session.read_catalog_steps()
    visited_sources: list[Json] = []
    while _restore_values(session, case, location, is_new):
        source = (case["sources"] or {}).get("t2")
        if not (source and is_new) or source in visited_sources:
            yield from _restore_inputs(session, case)
            break
        visited_sources.append(source)
        try:
            case = yield from _replace_case(session, case, source)
        except InputError as error:
            session.runner.warn(f"The T2 that you chose earlier cannot be opened. {error}")
            break
    return case


def change_t2(session: Session, case: SceneCase, source: Json, location: ReviewLocation) -> Steps:
    """Replace `case` with the analysis of another T2 series of its study, and return that case.

    The review of `case` stays in its file, which from then on refers to `source`.

    Parameters
    ----------
    session : Session
    case : SceneCase
    source : dict
        The new T2: see `series`.
    location : ReviewLocation
    """
    inputs, sources = series.get_inputs(case) | {"t2": source}, case["sources"] or {}
    numbers = {name: case[name] for name in ("psa", "age")}
    analysed, choice = yield from analysis.analyse_files(session, inputs)
    if compute_checksum(analysed.study.images["t2"].array) == compute_voxel_checksum(case.image):
        return case
    case["sources"] = sources | {"t2": source}
    session.save_reviews()
    case.remove()
    case = analysis.add_analysed_case(session, analysed, choice)
    case["loaded numbers"] = (case["loaded numbers"] or {}) | {"psa": None}
    _restore_values(session, case, location, is_new=True)
    case["sources"] = {role: each for role, each in sources.items() if role != "t2"} or None
    for name, value in numbers.items():
        case[name] = value
    session.save_reviews()
    yield from _restore_inputs(session, case)
    return case


def _replace_case(session: Session, case: SceneCase, source: Json) -> Steps:
    inputs = series.get_inputs(case) | {"t2": source}
    analysed, choice = yield from analysis.analyse_files(session, inputs)
    loaded_numbers = case["loaded numbers"]
    case.remove()
    case = analysis.add_analysed_case(session, analysed, choice)
    for name, value in loaded_numbers.items():
        case[name] = case[name] or value
    case["loaded numbers"] = loaded_numbers
    return case


def _restore_values(
    session: Session, case: SceneCase, location: ReviewLocation, is_new: bool
) -> bool:
    """Restore the segments and values, start saving, and return whether anything was restored."""
    paths, autosave = location.list_paths(session, case), session.autosave
    session.save_reviews()
    for earlier_case in autosave.list_cases(paths[0]) if is_new else ():
        earlier_case.remove()
    current = serialize_review(case, session.number_inputs)
    autosave.track(case, paths[0], current)
    saved = next(filter(None, map(read_json, paths)), None)
    if saved is None:
        autosave.track(case, paths[0], current if is_new else None)
    elif saved == current:
        autosave.track(case, paths[0], current, is_restored=True)
    elif is_new or not has_reader_input(current):
        restore_review(case, saved)
        autosave.track(case, paths[0], serialize_review(case, session.number_inputs), True)
        analysis.show_if_current(case)
        return True
    else:
        session.runner.warn(
            "A different reading of this study was saved on this computer. To continue that one, "
            "open the study again. If you change this one, that one is kept as a backup."
        )
    return False


def _restore_inputs(session: Session, case: SceneCase) -> Steps:
    """Load the series that the reader chose, and update the result if any input has changed."""
    is_complete = yield from series.restore_sources(session, case)
    is_outdated = bool(analysis.list_changed_inputs(session, case))
    has_failed = case["findings"] is None and bool(case["origin"])  # on the uncorrected inputs
    if is_complete and (is_outdated or has_failed):
        yield from analysis.run_detection(session, case)
