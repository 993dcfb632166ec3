"""Lesions as the report and the exports list them: numbered, titled and with their masks."""

from __future__ import annotations

from dataclasses import dataclass

from ..common import colours
from ..lesions.measure import Lesion, extract_drawn_lesions
from ..pipeline.result import Result
from ..reading.assessment import Assessment
from ..reading.lesion import AssessedLesion
from ..volume import Volume


@dataclass(frozen=True, eq=False)
class LesionEntry:
    """One of the model's findings, a drawn lesion, or one of the reader's lesions."""

    number: int
    title: str  # in the report
    exported_name: str  # in DICOM and markups, where it must also say who stands behind it
    measured: Lesion
    mask: Volume
    colour: str
    assessed: AssessedLesion | None = None

    @property
    def severity(self) -> str:
        """The reader's category or the model's risk group, as the sector map's legend names it."""
        if self.assessed and self.assessed.pirads:
            return f"PI-RADS {self.assessed.pirads}"
        group = None if self.assessed else self.measured.risk_group
        return f"{group.capitalize()} risk" if group else "Finding"


def list_reported_lesions(result: Result, assessment: Assessment | None) -> list[LesionEntry]:
    """List the reader's lesions or, if `assessment` is None, the model's findings."""
    if assessment:
        suffix = "" if assessment.reading.signed else " (draft)"
        return [
            LesionEntry(
                lesion.number,
                lesion.title,
                lesion.title + suffix,
                lesion.measured,
                lesion.mask,
                colours.LESION,
                lesion,
            )
            for lesion in assessment.lesions
        ]
    if not (maps := result.maps):
        return []
    return [
        LesionEntry(
            number,
            f"Finding {number}",
            f"Lesion {number} (unreviewed finding)",
            lesion,
            Volume(maps.labels == number, maps.grid),
            colours.FINDING,
        )
        for number, lesion in enumerate(result.lesions, 1)
    ]


def list_drawn_lesions(result: Result) -> list[LesionEntry]:
    """List the drawn lesions of a study that has no reading."""
    pairs = zip(result.drawn_lesions, extract_drawn_lesions(result.study), strict=False)
    return [
        LesionEntry(number, f"Drawn lesion {number}", "", lesion, mask, colours.LESION)
        for number, (lesion, (*_, mask)) in enumerate(pairs, 1)
    ]
