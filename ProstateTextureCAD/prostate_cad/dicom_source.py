"""What a study records of the DICOM series that it came from. It is plain, serialisable data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class ImageReference:
    """One image as a PACS numbers it. A value that the header lacks is None."""

    series_number: int | None
    instance_number: int | None
    frame_number: int | None = None  # from 1, in a multi-frame file


@dataclass(frozen=True)
class SeriesParameters:
    """A series' acquisition parameters. A value that the headers lack is None or empty."""

    series_number: int | None = None
    field_strength_t: float | None = None
    slice_thickness_mm: float | None = None
    pixel_spacing_mm: tuple[float, ...] = ()  # (row, column)
    field_of_view_mm: tuple[float, ...] = ()  # (row, column)
    b_values: tuple[float, ...] = ()  # s/mm²; for an ADC, those that it was fitted from
    temporal_resolution_s: float | None = None
    is_fat_suppressed: bool | None = None


@dataclass(frozen=True)
class SliceIndex:
    """The images of a series, with each one's position along the slice normal."""

    normal_lps: tuple[float, ...]
    depths_mm: tuple[float, ...]
    images: tuple[ImageReference, ...]


@dataclass(frozen=True)
class SeriesReference:
    """A selected series whose pixels are not loaded: its frames, or why it is unusable."""

    name: str = ""  # such as "series 7 (ADC)"
    frame_kind: str = ""
    frames: tuple[tuple[Path, int], ...] = ()  # each frame's file, and its index in that file
    error: str = ""  # raised when a method requires the series; it may contain a path


Acquisition = Mapping[str, SeriesReference]  # by input name: adc, high_b and dwi


@dataclass(frozen=True)
class DicomSource:
    """The series selected from a DICOM study. Mappings are keyed by input name.

    Only paths can identify the patient. Slicer scenes store the field names: see `to_json`.
    """

    t2_files: tuple[Path, ...]  # what exported DICOM objects refer to
    series_summaries: Mapping[str, str]  # series number and description, of the loaded series
    auto_selected_inputs: tuple[str, ...] = ()  # those that the user did not name
    parameters: Mapping[str, SeriesParameters] = field(default_factory=dict)
    slice_indices: Mapping[str, SliceIndex] = field(default_factory=dict)
    unread_series: Mapping[str, SeriesReference] = field(default_factory=dict)
    # Repeats of the diffusion acquisition that pass the quality checks as well as the loaded one.
    other_acquisitions: tuple[Acquisition, ...] = ()

    def find_image(self, lps_mm: ArrayLike, input_name: str = "t2") -> ImageReference | None:
        """Find the image that is nearest to a point.

        Parameters
        ----------
        lps_mm : (3,) array_like
            The point, in LPS millimetres.
        input_name : {"t2", "adc", "high_b"}
            The series to search.

        Returns
        -------
        ImageReference or None
            None if that input did not come from DICOM.
        """
        if (index := self.slice_indices.get(input_name)) is None:
            return None
        distances_mm = np.abs(np.subtract(index.depths_mm, np.dot(index.normal_lps, lps_mm)))
        return index.images[int(distances_mm.argmin())]

    def to_json(self) -> dict[str, Any]:
        """Convert to JSON types, with absolute paths."""
        import msgspec

        content = msgspec.json.decode(
            msgspec.json.encode(self, enc_hook=lambda path: str(path.absolute()))
        )
        content["choice"] = content.pop("series_summaries")
        return dict(content)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> DicomSource:
        """Restore the output of `to_json`. Only `t2_files` and `choice` are required."""
        import msgspec

        summaries = content["choice"]
        fields = {"auto_selected_inputs": list(summaries), **content, "series_summaries": summaries}
        return msgspec.convert(fields, cls, dec_hook=lambda _, path: Path(path))
