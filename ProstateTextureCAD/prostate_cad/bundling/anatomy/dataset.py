"""The studies that train and validate the segmenter, and their compact training arrays."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...anatomy.constants import LOCATOR_PIXEL_MM, SOURCE_PIXEL_MM
from ...anatomy.window import GlandExtent, build_centred_grid
from ...io.volumes import read_volume
from ...volume import Array, Volume
from ..data import get_fold, read_all_cases

EXPERT_COHORT = "prostatex"
_OVERVIEW_COHORTS = ("prostatex", "picai")  # mri/ repeats their patients, with one exception
_MISLABELLED_PATIENTS = ("PICAI-10319",)
_IMAGE_SHAPE = (33, 145, 145)
_OVERVIEW_SHAPE = (33, 81, 81)
_MIDLINE_COLUMNS = slice(66, 79)


@dataclass(frozen=True, eq=False)
class LabelledScan:
    """A T2 with its reference masks, on one grid whose axes are in LPS order."""

    t2: Volume
    gland: Volume
    pz: Volume


@dataclass(frozen=True)
class AnatomyCase:
    """One row of a cohort's case table."""

    cohort: str
    name: str
    patient: str
    manufacturer: str
    directory: Path

    @property
    def fold(self) -> int:
        return get_fold(self.patient)

    @property
    def has_valid_masks(self) -> bool:
        return self.patient not in _MISLABELLED_PATIENTS

    @property
    def is_trainable(self) -> bool:
        return self.cohort in _OVERVIEW_COHORTS and self.has_valid_masks

    def read_image(self, name: str) -> Volume:
        """Read `NAME.nii.gz` as float32, with its axes in LPS order."""
        volume = read_volume(self.directory / f"{name}.nii.gz").reorient_to_lps()
        return Volume(volume.array.astype(np.float32), volume.grid)

    def read_scan(self, mask_case: AnatomyCase | None = None) -> LabelledScan:
        """Read the T2 with its own masks, or with those of `mask_case`, a copy of the study."""
        t2 = self.read_image("t2")
        masks = [(mask_case or self).read_image(name) for name in ("gland", "pz")]
        return LabelledScan(t2, *(Volume(m.array > 0, m.grid).resample_to(t2.grid) for m in masks))


def read_anatomy_cases(data_directory: Path) -> list[AnatomyCase]:
    """Read every row of every cohort, including the copies of a study."""
    return [
        AnatomyCase(
            cohort=case.attributes["cohort"],
            name=case.name,
            patient=case.patient,
            manufacturer=case.attributes.get("manufacturer", ""),
            directory=Path(case.inputs["t2"]).parent,
        )
        for case in read_all_cases(data_directory)
    ]


def build_training_arrays(cases: Iterable[AnatomyCase]) -> dict[str, Array]:
    """Resample trainable cases round their glands, for `augmentation.BatchSampler`.

    Returns
    -------
    dict
        Arrays with one row per case. `image`, `overview`, `gland` and `pz` are uint8 volumes on
        the case's own slices, centred on the gland; images are 0 only where they have no data.
        The others are scalars: the gland's geometry and mean intensity, and the label source.
    """
    rows = [_build_row(case) for case in cases]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _build_row(case: AnatomyCase) -> dict[str, Array]:
    scan, overview = case.read_scan(), case.read_image("t2_overview")
    extent = GlandExtent.from_mask(scan.gland)
    centre = np.rint(overview.grid.to_index(extent.centre_lps_mm))
    fine = build_centred_grid(overview.grid, centre, _IMAGE_SHAPE, SOURCE_PIXEL_MM)
    coarse = build_centred_grid(overview.grid, centre, _OVERVIEW_SHAPE, LOCATOR_PIXEL_MM)
    t2 = Volume(np.maximum(scan.t2.array, 1), scan.t2.grid)
    context = Volume(np.maximum(overview.array, 1), overview.grid).resample_array(coarse)
    # The two files were scaled to 8 bits separately.
    downsampled = t2.resample_array(coarse)
    image = t2.resample_array(fine) * (context[downsampled > 0].sum() / downsampled.sum())
    gland, pz = (
        Volume(mask.array.astype(np.float32), mask.grid).resample_array(fine)
        for mask in (scan.gland, scan.pz)
    )
    scale = min(1, 255 / image.max())
    last_row = np.flatnonzero(gland[..., _MIDLINE_COLUMNS].max(axis=(0, 2)) > 0.5)[-1]
    scalars = {
        "slice_mm": overview.grid.spacing_mm[0],
        "area_mm2": extent.area_mm2,
        "radius_mm": (750 * scan.gland.volume_ml / np.pi) ** (1 / 3),
        "posterior_mm": (last_row - _IMAGE_SHAPE[1] // 2) * SOURCE_PIXEL_MM,
        "gland_mean": scale * image[gland > 0.5].mean(),
        "is_expert": case.cohort == EXPERT_COHORT,
    }
    return {
        "image": _quantise_image(scale * image),
        "overview": _quantise_image(scale * context),
        "gland": (17 * np.rint(15 * gland)).astype(np.uint8),
        "pz": (17 * np.rint(15 * pz)).astype(np.uint8),
        **{name: np.asarray(value) for name, value in scalars.items()},
    }


def _quantise_image(values: Array) -> Array:
    return np.where(values > 0, np.clip(2 * np.rint(values / 2), 1, 255), 0).astype(np.uint8)
