"""Comparing one patient's visits in the scene, with the reader's pairings and PRECISE scores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..client.tasks import Job, Steps, Task
from ..errors import InputError
from ..messages import Json, VisitMessage
from ..scene import visit_views
from ..scene.case import SceneCase
from ..scene.images import LPS_TO_RAS
from ..scene.reading import SceneReading
from ..scene.review import Review, ReviewItem
from ..scene.snapshot import Snapshot, compute_voxel_checksum
from . import analysis
from .session import Session


def list_visits(case: SceneCase) -> list[SceneCase]:
    """Return the scene's MRI cases with the patient ID of `case`, oldest first."""
    others = [c for c in SceneCase.list_all() if c != case and c.image and c.kind == "t2"]
    same_patient = [
        other for other in others if case.patient_id and other.patient_id == case.patient_id
    ]
    return sorted([case, *same_patient], key=lambda visit: visit.date)


def is_reviewed(case: SceneCase) -> bool:
    """Return whether the reader has decided which lesions `case` has."""
    return not Review(case).describe_undecided(Review(case).items())


class SceneFollowUp:
    """The comparison of a case with its patient's other visits. A visit is named by its date.

    `content` is follow-up.json. The reader's review is kept on the latest visit, in the scene.
    """

    def __init__(self, session: Session, case: SceneCase) -> None:
        self.cases = list_visits(case)
        self.content: Json = {}
        self.directory = Path()  # it lasts until the session closes
        self._session = session
        self._signature: list[Any] = []
        if len(self.cases) < 2:
            raise InputError(
                "No other study in the scene has this patient's ID. Add a visit, or give each "
                "study the same Patient ID under Inputs."
            )
        for visit in self.cases:
            if not visit.date:
                raise InputError(f"{visit.image.GetName()} has no date: enter it under Inputs.")
        day, count = Counter(visit.date for visit in self.cases).most_common(1)[0]
        if count > 1:
            raise InputError(f"{count} studies are dated {day}: keep one of them in the scene.")

    @property
    def is_current(self) -> bool:
        """Whether the visits are still as they were when they were compared."""
        has_images = all(case.image for case in self.cases)
        return (
            has_images
            and list_visits(self.cases[0]) == self.cases
            and self._compute_signature() == self._signature
        )

    def get_lesions(self, visit: int) -> list[ReviewItem]:
        """Return the items followed at the visit with this index. Label n is the n-th."""
        reading = SceneReading(self.cases[visit])
        return (
            reading.lesions
            if is_reviewed(reading.case)
            else [i for i in reading.items if i.finding]
        )

    def compare_steps(self) -> Steps:
        """Compare the visits, show them, and return `content`."""
        self.directory, self.content = yield from self._write_comparison(
            self._session.create_temporary_directory()
        )
        self.show()
        return self.content

    def export(self, folder: str | Path) -> Task:
        """Write the files of `prostate-cad follow-up`. The result is the patient's directory."""

        def run_steps() -> Steps:
            self._check_current()
            return (yield from self._write_comparison(Path(folder)))[0]

        return self._session.start_task("Exporting the follow-up", run_steps())

    def pair(self, labels: Mapping[str, int | None]) -> Task:
        """Pair these labels, keyed by date, as one lesion. None means not seen at that visit."""
        paired = {entry for entry in labels.items() if entry[1]}
        pairs = [
            {day: label for day, label in pair.items() if (day, label) not in paired}
            for pair in self.content["review"]["pairs"]
        ]
        return self._update_review(pairs=[p for p in [*pairs, dict(labels)] if any(p.values())])

    def score(self, precise: str | None, day: str | None = None) -> Task:
        """Set the PRECISE score of the visit on `day`, by default the latest, as its reader."""
        review, day = self.content["review"], day or self.cases[-1].date
        authors = {date: author for date, author in review["scored_by"].items() if date != day}
        return self._update_review(precise=review["precise"] | {day: precise}, scored_by=authors)

    def show(self, lesion: int | None = None) -> None:
        """Show the visits side by side, centred on `content["lesions"][lesion]` if given."""
        if not visit_views.are_visits_shown() or lesion is None:
            matrices = [
                LPS_TO_RAS @ visit["to_first_lps"] @ LPS_TO_RAS for visit in self.content["visits"]
            ]
            visit_views.show_visits(list(zip(self.cases, matrices, strict=True)))
        if lesion is not None:
            position = self.content["lesions"][lesion]["position_lps_mm"][0]
            visit_views.jump_to(np.multiply(position, [-1, -1, 1]))

    def find_lesion(self, case: SceneCase, item: ReviewItem) -> int | None:
        """Return the index in `content["lesions"]` of an item of one visit, if it is followed."""
        visit = self.cases.index(case)
        checksums = [None, *(each.mask.checksum for each in self.get_lesions(visit))]
        for index, lesion in enumerate(self.content["lesions"]):
            if checksums[lesion["label"][visit] or 0] == item.mask.checksum:
                return index
        return None

    def _update_review(self, **changes: Any) -> Task:
        def run_steps() -> Steps:
            self._check_current()
            review = self.content["review"] | changes | {"reader": Review(self.cases[-1]).reader}
            request = {"directory": self.directory, "review": review}
            self.content = yield Job("review_follow_up", request)
            self.cases[-1]["follow-up"] = {"review": self.content["review"], **self._get_basis()}
            return self.content

        return self._session.start_task("Updating the follow-up", run_steps())

    def _write_comparison(self, output_directory: Path) -> Steps:
        session, visits = self._session, []
        yield from session.read_catalog_steps()
        for case in self.cases:
            if case["findings"] is None or analysis.find_changed_inputs(session, case):
                if not is_reviewed(case):
                    yield from analysis.run_detection(session, case)
            else:
                yield from analysis.measure_reading(session, case)
            if SceneReading(case).is_started and not is_reviewed(case):
                undecided = Review(case).describe_undecided(Review(case).items())
                raise InputError(f"The review of {case.date} is not finished. {undecided}")
        for index, case in enumerate(self.cases):
            study = Snapshot.capture(case, session.number_inputs).to_message()
            masks = [item.mask for item in self.get_lesions(index)]
            model_name = None if is_reviewed(case) else case["findings"]["model"]
            visits.append(VisitMessage(case.date, study, masks, model_name))
        signature, stored = self._compute_signature(), self.cases[-1]["follow-up"]
        # A review applies only to the images and masks that the reader saw.
        applies = stored and all(stored.get(k, v) == v for k, v in self._get_basis().items())
        if stored and not applies:
            session.runner.warn("The visits have changed, so give your pairings and score again.")
        request = {"visits": visits, "review": stored["review"] if applies else None}
        request |= {"output_directory": output_directory, **session.choice}
        directory, content = yield Job("compare_visits", request)
        self._signature = signature
        return Path(directory), content

    def _get_basis(self) -> Json:
        """Return what a stored review refers to. Version 0.2 stored only `of`."""
        images = [compute_voxel_checksum(case.image) for case in self.cases]
        return {"of": self._get_mask_checksums(), "images": images}

    def _check_current(self) -> None:
        if not self.is_current:
            raise InputError("The visits have changed: compare them again.")

    def _get_mask_checksums(self) -> list[Any]:
        return [
            [case.date, *(item.mask.checksum for item in self.get_lesions(visit))]
            for visit, case in enumerate(self.cases)
        ]

    def _compute_signature(self) -> list[Any]:
        signatures = [
            Snapshot.capture(c, self._session.number_inputs).signature for c in self.cases
        ]
        return [self._get_mask_checksums(), signatures]
