"""Stepping through a directory of studies, with each review saved on disk."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from ..client.tasks import Job, Steps, Task
from ..errors import InputError
from ..messages import Json
from ..scene.case import SceneCase
from ..scene.reading import ReadingState, SceneReading
from . import analysis
from .autosave import read_json, write_json
from .restoration import ReviewLocation, resume_review
from .session import Session

_WORKLIST_FILE = "worklist.json"


class SceneWorklist:
    """The studies of a directory in reading order. One of them at a time is in the scene.

    Attributes
    ----------
    studies : list of dict
        The entries of the batch's worklist.json. Studies that arrive later are appended.
    index : int
        Of the open study in `studies`.
    case : SceneCase or None
        The open study.
    """

    def __init__(self, session: Session, directory: Path, source: str | Path | None) -> None:
        self.directory, self.index = directory, 0
        self.studies: list[Json] = []
        self.case: SceneCase | None = None
        self._session, self._source = session, source
        self._modified_ns: int | None = None
        self._prefetched: tuple[Json, Task] | None = None
        name = hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]
        private_directory = session.review_directory / name
        if (directory / _WORKLIST_FILE).is_file():
            self.location = ReviewLocation(shared_directory=directory / "reviews")
        else:
            self.location = ReviewLocation(fallback_directory=private_directory)
        self._progress_path = (
            self.location.shared_directory or private_directory
        ) / "progress.json"
        self._progress = self._read_progress()

    @property
    def is_outdated(self) -> bool:
        """Whether worklist.json has changed since it was read, as while the service runs."""
        return self._get_modified_ns() != self._modified_ns

    @property
    def result_directory(self) -> Path | None:
        """The open study's directory in the batch; None for a plain directory of studies."""
        study = self.studies[self.index]
        is_batch = self.location.shared_directory is not None
        return self.directory / (study["folder"] or study["case"]) if is_batch else None

    def get_state(self, index: int) -> ReadingState:
        """Return how far the study at `index` has been read."""
        study = self.studies[index]
        state = ReadingState(self._progress["states"].get(study["case"], ""))
        return ReadingState.SIGNED if study.get("signed") and not state else state

    def next(self) -> Task:
        """Open the following study. The task's result is its case."""
        return self.go_to(self.index + 1)

    def go_to(self, index: int) -> Task:
        """Save the review, and open the study at `index`, from 0. The result is its case."""
        return self._session.start_task("Opening the study", self.open_steps(index))

    def update(self) -> Task:
        """Read worklist.json again in the background. No listed study changes its index."""
        return self._session.start_task("Updating", self.read_steps(), False, is_background=True)

    def read_steps(self) -> Steps:
        """Read the list of studies, and return the worker's listing."""
        self._modified_ns = self._get_modified_ns()
        listing = yield Job("read_worklist", {"directory": self.directory, "source": self._source})
        is_first = not self.studies
        # A rejected entry may have the name of a real study, which it must not replace.
        names = {study["case"] for study in listing["studies"] if not study.get("rejected")}
        entries = [s for s in listing["studies"] if not (s.get("rejected") and s["case"] in names)]
        studies = {study["case"]: study for study in [*self.studies, *entries]}
        self.studies = list(studies.values())
        if is_first and self._progress["current"] in studies:
            self.index = list(studies).index(self._progress["current"])
        return listing

    def open_steps(self, index: int) -> Steps:
        """Replace the open study with the one at `index`, and return its case."""
        if not 0 <= index < len(self.studies):
            raise InputError("The worklist has no more studies.")
        self.save()
        failure = None
        try:
            analysed, choice = self._get_prefetched(index) or (yield from self._analyse(index))
        except InputError as error:
            failure = error
        self.save()  # the reader may have continued meanwhile
        previous_case, self.case, self.index = self.case, None, index
        if previous_case and previous_case.image:
            previous_case.remove()
        self._write_progress({})
        self._prefetch_next()
        if failure:
            analysis.clear_current_case()
            raise InputError(f"Study {index + 1} of the worklist cannot be opened. {failure}")
        self.case = analysis.add_analysed_case(self._session, analysed, choice)
        try:
            yield from resume_review(self._session, self.case, self.location, is_new=True)
        finally:
            if self.case.image is None:  # replaced by the T2 that the reader had chosen
                self.case = SceneCase.get_current()
        if self.case and self.case["findings"] is None and analysed.error_message:
            raise InputError(analysed.error_message)
        return self.case

    def save(self) -> None:
        """Write the open study's review and its state, if they have changed."""
        self._session.save_reviews()
        if self.case is None or not (self.case.image and self.case.get_reference("outlines")):
            return
        reading, name = SceneReading(self.case), self.studies[self.index]["case"]
        # Until the lesions are measured, their categories are unknown.
        is_known = reading.is_measured or reading.is_signed or not reading.lesions
        if is_known and (state := reading.state) != self._progress["states"].get(name, ""):
            self._write_progress({name: state})

    def _analyse(self, index: int) -> Steps:
        study = self.studies[index]
        if study["inputs"] is None:
            raise InputError(study["message"] or "Its images were not found.")
        return (yield from analysis.analyse_files(self._session, study["inputs"]))

    def _prefetch_next(self) -> None:
        if (index := self.index + 1) < len(self.studies):
            task = self._session.start_task("Preparing", self._analyse(index), False, True)
            self._prefetched = self.studies[index], task

    def _get_prefetched(self, index: int) -> tuple | None:
        """Tasks run in order, so the prefetch has ended. It is void if its entry has changed."""
        if self._prefetched is None or self._prefetched[0] != self.studies[index]:
            return None
        result = self._prefetched[1].result
        return result if result and result[1] == self._session.choice else None

    def _get_modified_ns(self) -> int | None:
        try:
            return (self.directory / _WORKLIST_FILE).stat().st_mtime_ns
        except OSError:
            return None

    def _read_progress(self) -> Json:
        return read_json(self._progress_path) or {"current": None, "states": {}}

    def _write_progress(self, changed_states: Json) -> None:
        """Merge into the file, which another reader of the same batch may have changed."""
        states = self._progress["states"] | self._read_progress()["states"] | changed_states
        progress = {"current": self.studies[self.index]["case"], "states": states}
        write_json(self._progress_path, progress, backs_up=False)
        self._progress = progress
