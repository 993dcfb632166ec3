"""One of the reader's lesions, with its size and image number as a radiologist reports them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..common.pirads import Score
from ..common.reading import LesionScores
from ..lesions.measure import Lesion
from ..study import Study
from ..volume import Array, Grid, Mask, Volume

# A larger size in another plane is reported from this excess on: thick slices limit its precision.
_MIN_EXCESS_MM = 1.5


@dataclass(frozen=True)
class LesionSize:
    """The longest axial diameter and, if it is longer, that in the sagittal or coronal plane."""

    axial_mm: float
    max_mm: float
    max_plane: str = "axial"

    def __str__(self) -> str:
        larger = "" if self.max_plane == "axial" else f", {self.max_mm:.0f} mm {self.max_plane}"
        return f"{self.axial_mm:.0f} mm axial{larger}"


@dataclass(frozen=True, eq=False)
class AssessedLesion:
    """One of the reader's lesions."""

    number: int  # independent of the scores
    pirads: Score | None  # None only in a draft
    derived_pirads: int | None  # from the sequence scores
    scoring_table: str | None
    scores: LesionScores
    measured: Lesion  # its zone and sectors follow the reader's zone, if they gave one
    mask: Volume
    size: LesionSize
    location: str  # of its largest cross-section, such as "series 4, image 6"
    problem: str = ""  # what prevents signing

    @property
    def title(self) -> str:
        """Such as "Lesion 1, PI-RADS 4"."""
        category = f"PI-RADS {self.pirads}" if self.pirads else "no category"
        return f"Lesion {self.number}, {category}"

    @property
    def is_overridden(self) -> bool:
        """Whether the reader's category differs from the derived one."""
        return self.derived_pirads not in (None, self.pirads)

    def to_json(self) -> dict[str, Any]:
        """Return an entry of `reading.lesions` in `findings.json`."""
        names = ("number", "pirads", "derived_pirads", "scoring_table", "location", "problem")
        return {
            **self.scores.to_json(),
            **asdict(self.measured),
            **{name: getattr(self, name) for name in names},
            "name": None,  # a segment's name may identify the patient
            "size_mm": self.size.max_mm,
            "size_plane": self.size.max_plane,
        }


def measure_lesion_size(mask: Volume, measured: Lesion) -> LesionSize:
    """Measure a lesion as PI-RADS v2.1 asks: axially, and in another plane if it is larger there.

    Parameters
    ----------
    mask : Volume
        Not empty, with the axes (slice, row, column) of an axial image.
    measured : Lesion
        The same lesion. Its `largest_dimension_mm` bounds the size in any plane.

    Returns
    -------
    LesionSize
    """
    axial_mm, spacing_mm = measured.diameter_mm, mask.grid.spacing_mm
    if (measured.largest_dimension_mm or 0) < axial_mm + _MIN_EXCESS_MM:
        return LesionSize(axial_mm, axial_mm)
    sizes_mm = {
        plane: max(
            _measure_section_mm(section, np.delete(spacing_mm, axis))
            for section in np.moveaxis(mask.array, axis, 0)
            if section.any()
        )
        for plane, axis in (("sagittal", 2), ("coronal", 1))
    }
    plane = max(sizes_mm, key=sizes_mm.__getitem__)
    max_mm = min(sizes_mm[plane], measured.largest_dimension_mm or 0)
    if max_mm < axial_mm + _MIN_EXCESS_MM:
        return LesionSize(axial_mm, axial_mm)
    return LesionSize(axial_mm, max_mm, plane)


def describe_key_slice(mask: Volume, study: Study) -> str:
    """Name the slice in which `mask` is largest; see `describe_slice`."""
    return describe_slice(mask.grid, int(mask.array.sum(axis=(1, 2)).argmax()), study)


def describe_slice(grid: Grid, index: int, study: Study) -> str:
    """Name a slice so that the reader can find it in their own viewer.

    Parameters
    ----------
    grid : Grid
        The grid of `study.image`, or a crop of it.
    index : int
        The slice's index in `grid`.
    study : Study

    Returns
    -------
    str
        "series 4, image 6" from the headers of a DICOM T2. Otherwise "slice 14", counted from 1
        in the file's order.
    """
    stored_grid, position_mm = study.output_grid, grid.to_lps((index, 0, 0))
    if study.dicom and (image := study.dicom.find_image(position_mm)):
        numbers = {
            "series": image.series_number,
            "image": image.instance_number,
            "frame": image.frame_number,
        }
        if image.instance_number is not None or image.frame_number is not None:
            return ", ".join(f"{name} {n}" for name, n in numbers.items() if n is not None)
    axis = np.abs(grid.directions[:, 0] @ stored_grid.directions).argmax()
    stored_index = round(stored_grid.to_index(position_mm)[axis])
    return f"slice {stored_index + 1}"


def _measure_section_mm(section: Mask, spacing_mm: Array) -> float:
    """Return the longest diameter of a (slice, pixel) section through thick slices."""
    slices = np.flatnonzero(section.any(axis=1))
    first, last = section[slices].argmax(axis=1), section[slices, ::-1].argmax(axis=1)
    ends = np.c_[np.tile(slices, 2), np.r_[first, section.shape[1] - 1 - last]] * spacing_mm
    chord_mm = np.linalg.norm(ends[:, None] - ends, axis=2).max() + spacing_mm[1]
    return float(max(chord_mm, (np.ptp(slices) + 1) * spacing_mm[0]))
