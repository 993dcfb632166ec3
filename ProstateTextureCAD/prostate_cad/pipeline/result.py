"""Everything that one detection found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..diagnostics import Coverage, Flag, ResultStatus
from ..lesions.measure import Lesion, Reason
from ..study import Study
from ..volume import Array, Volume
from .contract import Features
from .model import Model
from .prediction import Prediction


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The volumes are on the grid of the user's own T2, and None for a patient-level method."""

    study: Study  # with any automatic masks
    model: Model
    operating_point: str
    threshold: float
    features: Features
    coverage: Coverage
    patient_score: float | None = None  # None if withheld: see `has_valid_patient_score`
    image_score: float | None = None  # `patient_score` without PSA density, gland volume and age
    risk_group: str | None = None  # low, intermediate or high; None without validated groups
    risk_group_cancer_rate: float | None = None  # among that group's studies, out of fold
    maps: Prediction | None = None
    lesions: tuple[Lesion, ...] = ()
    drawn_lesions: tuple[Lesion, ...] = ()  # in the order of `extract_drawn_lesions`
    reasons: tuple[Reason, ...] = ()  # of `patient_score`, apart from those of its lesions
    adc: Volume | None = None  # aligned with the T2, around the gland; 0 where it was not measured
    high_b: Volume | None = None  # likewise, computed at `high_b_value`
    high_b_value: float = 1400.0
    diffusion_to_t2: Array | None = None  # the 4 × 4 LPS transform applied; None if not moved
    flags: tuple[Flag, ...] = ()  # reasons to doubt the whole result
    warnings: tuple[str, ...] = ()  # the flags, then assumptions and corrections
    unused_inputs: tuple[str, ...] = ()

    def __repr__(self) -> str:
        score = "withheld" if self.patient_score is None else f"{self.patient_score:.2f}"
        lesions = f", {len(self.lesions)} lesion(s)" if self.maps else ""
        return f"<Result of {self.model.name}: patient score {score}{lesions}, flags {self.flags}>"

    @property
    def status(self) -> ResultStatus:
        """`CLEAR` needs no lesion, no flag, complete coverage and a patient score below 0.5."""
        if self.lesions:
            return ResultStatus.SUSPICIOUS
        if self.flags or not self.coverage.is_complete or (self.patient_score or 0) >= 0.5:
            return ResultStatus.INDETERMINATE
        return ResultStatus.CLEAR

    @property
    def assessed(self) -> str:
        """`coverage` as text for the reader, with a statement if a provided DTI was not used."""
        unused_dti = " This model did not use the DTI." if "dti" in self.unused_inputs else ""
        return self.coverage.describe() + unused_dti

    def lesion_rows(self) -> list[dict[str, Any]]:
        """Return a flat row for each found lesion, then each drawn one, for `pandas.DataFrame`."""
        return build_lesion_rows(map(asdict, self.lesions), map(asdict, self.drawn_lesions))

    @property
    def probability(self) -> Volume | None:
        return self._resample_to_output_grid("probability")

    @property
    def binary(self) -> Volume | None:
        return self._resample_to_output_grid("binary")

    @property
    def region(self) -> Volume | None:
        return self._resample_to_output_grid("region")

    @property
    def detection(self) -> Volume | None:
        """Each lesion filled with its score."""
        return self._resample_to_output_grid("detection")

    @property
    def labels(self) -> Volume | None:
        """Label n is the n-th of `lesions`."""
        return self._resample_to_output_grid("labels")

    def _resample_to_output_grid(self, name: str) -> Volume | None:
        if self.maps is None:
            return None
        grid = self.study.output_grid
        return Volume(
            Volume(getattr(self.maps, name), self.maps.grid).resample_array(grid, nearest=True),
            grid,
        )


def build_lesion_rows(
    found_lesions: Iterable[Mapping[str, Any]], drawn_lesions: Iterable[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Flatten lesions, in the form that `findings.json` has, into numbered table rows."""
    return [
        {"lesion": number, "source": source, **_flatten_lesion(lesion)}
        for source, lesions in (("found", found_lesions), ("drawn", drawn_lesions))
        for number, lesion in enumerate(lesions, 1)
    ]


def _flatten_lesion(lesion: Mapping[str, Any]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in lesion.items():
        if key.endswith("_lps_mm"):
            columns = (key.replace("lps", axis) for axis in "lps")
            row |= dict(zip(columns, value or [None] * 3, strict=True))
        elif key != "reasons":
            row[key] = "; ".join(map(str, value)) if isinstance(value, tuple | list) else value
    return row
