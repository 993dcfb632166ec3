"""One visit, stored with all that follow-up needs, so that a review never reloads its study."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ...anatomy.segmentation import segment_missing_anatomy
from ...common.errors import InputError
from ...io.hashing import hash_image
from ...io.volumes import read_volume, write_volume
from ...lesions import measure
from ...loading import load_required_series
from ...pipeline.images import preprocess_images
from ...pipeline.result import Result
from ...study import Study
from ...volume import Array, Grid, Volume, compute_bounding_box

METADATA_FILE = "visit.json"
MEASURES = ("volume_ml", "diameter_mm", "largest_dimension_mm", "adc_median")
_MARGIN_MM = (6, 12, 12)
_VOLUMES = ("t2", "adc", "high_b", "gland", "pz", "region", "lesions")
_MASKS = ("gland", "pz", "region")


@dataclass(frozen=True, eq=False)
class Visit:
    """The field names are the keys of `visit.json`. The volumes share one crop of the T2's grid."""

    case: str
    lesions_from: Literal["reader", "model"]
    model: str | None
    image_hash: str
    synthetic: bool
    psa: float | None
    age: float | None
    gland_volume_ml: float
    psa_density: float | None
    automatic: list[str]  # the masks that were segmented automatically
    flags: list[str]
    lesions: Mapping[int, Mapping[str, Any]]  # by label: `MEASURES`, score, zone and centroid
    volumes: Mapping[str, Volume]  # `region` is what was assessed, and `lesions` a label map
    patient_score: float | None = None

    @classmethod
    def from_result(cls, case: str, result: Result) -> Visit:
        """Create the visit `case` from the findings of `result`, which must locate lesions."""
        study, maps = result.study, result.maps
        if maps is None:
            raise InputError(f"{result.model.name} does not locate lesions, so none can be paired.")
        labels = Volume(maps.labels, maps.grid)
        grid = _crop_grid(study, [labels] if result.lesions else [])
        volumes = {
            "adc": result.adc and result.adc.resample_to(grid),
            "high_b": result.high_b and result.high_b.resample_to(grid),
            "region": Volume(maps.region, maps.grid).resample_to(grid),
            "lesions": Volume(labels.resample_array(grid, nearest=True), grid),
        }
        names = (*MEASURES, "score", "zone", "centroid_lps_mm")
        lesions = {
            label: {name: metadata[name] for name in names}
            for label, metadata in enumerate(map(asdict, result.lesions), 1)
        }
        flags = [*result.flags, *([] if result.coverage.is_complete else [result.assessed])]
        visit = cls._create(case, study, result.model.name, flags, lesions, volumes)
        return replace(visit, patient_score=result.patient_score)

    @classmethod
    def from_drawn_lesions(cls, case: str, study: Study, model: str | None = None) -> Visit:
        """Create the visit `case` from the lesion masks of `study`, without detection.

        `model` names the model that produced the masks, if the reader did not.
        """
        study = segment_missing_anatomy(study)
        drawn_lesions = measure.extract_drawn_lesions(study)
        if not drawn_lesions and study.reading and study.reading.lesions:
            raise InputError("the reading lists lesions, but their masks are not given.")
        stored_labels = [label for label, _, _ in drawn_lesions]
        numbers = (
            stored_labels
            if len(set(stored_labels)) == len(stored_labels)
            else range(1, len(stored_labels) + 1)
        )
        masks = {number: mask for number, (_, _, mask) in zip(numbers, drawn_lesions, strict=True)}
        grid = _crop_grid(study, list(masks.values()))
        labels = np.zeros(grid.shape, np.int32)
        # Largest first, so that a small segment inside a large one stays visible.
        for label in sorted(masks, key=lambda label: -masks[label].volume_ml):
            labels[masks[label].resample_array(grid)] = label
        volumes: dict[str, Volume | None] = {
            "region": Volume(np.ones(grid.shape, bool), grid),
            "lesions": Volume(labels, grid),
        }
        adc = np.zeros(grid.shape, np.float32)
        flags: list[str] = list(study.flags)
        if requirements := [name for name in ("diffusion", "adc") if study.select_inputs(name)][:1]:
            try:
                study = load_required_series(study, requirements)
                images = preprocess_images(study, grid, requirements)
            except InputError:
                flags.append("The diffusion images are unusable, so ADC was not measured.")
            else:
                flags += images.flags
                adc = images.diffusion.adc * images.diffusion.valid
                volumes["adc"] = Volume(adc, grid)
                if images.diffusion.has_weighted_images:
                    volumes["high_b"] = Volume(images.diffusion.weighted, grid)
        lesions = {
            label: {
                "volume_ml": mask.volume_ml,
                "diameter_mm": measure.measure_axial_diameter_mm(mask),
                "largest_dimension_mm": measure.measure_largest_dimension_mm(mask),
                "adc_median": measure.summarize_adc(adc, mask.resample_array(grid) & (adc > 0))[0],
                "score": None,
                "zone": study.pz and measure.classify_zone(mask, study.gland, study.pz),
                "centroid_lps_mm": measure.compute_centroid_lps_mm(mask),
            }
            for label, mask in masks.items()
        }
        return cls._create(case, study, model, flags, lesions, volumes)

    @classmethod
    def _create(
        cls,
        case: str,
        study: Study,
        model: str | None,
        flags: list[str],
        lesions: Mapping[int, Mapping[str, Any]],
        volumes: Mapping[str, Volume | None],
    ) -> Visit:
        assert volumes["lesions"] and study.gland_volume_ml
        grid = volumes["lesions"].grid
        anatomy = {name: getattr(study, name) for name in ("t2", "gland", "pz")}
        return cls(
            case,
            lesions_from="model" if model else "reader",
            model=model,
            image_hash=hash_image(study.image),
            synthetic=study.synthetic,
            psa=study.psa,
            age=study.age,
            gland_volume_ml=study.gland_volume_ml,
            psa_density=study.psa_density,
            automatic=list(study.automatic),
            flags=flags,
            lesions=lesions,
            volumes={
                name: v.resample_to(grid) for name, v in (anatomy | dict(volumes)).items() if v
            },
        )

    @classmethod
    def read(cls, directory: Path) -> Visit:
        """Read the visit that `write` stored in `directory`."""
        metadata = json.loads((directory / METADATA_FILE).read_bytes())
        metadata["lesions"] = {int(label): lesion for label, lesion in metadata["lesions"].items()}
        paths = {name: directory / f"{name}.nrrd" for name in _VOLUMES}
        volumes = {name: read_volume(path) for name, path in paths.items() if path.exists()}
        masks = {n: Volume(v.array > 0, v.grid) for n, v in volumes.items() if n in _MASKS}
        return cls(**metadata, volumes=volumes | masks)

    def write(self, directory: Path) -> None:
        """Write `visit.json`, and each volume as NAME.nrrd, to `directory`."""
        for name, volume in self.volumes.items():
            write_volume(
                volume, directory / f"{name}.nrrd", compress=volume.array.dtype.kind != "f"
            )
        metadata = {each.name: getattr(self, each.name) for each in fields(self)}
        del metadata["volumes"]
        (directory / METADATA_FILE).write_text(
            json.dumps(metadata, indent=2, allow_nan=False), "utf-8"
        )

    @property
    def gland(self) -> Volume:
        return self.volumes["gland"]

    @property
    def region(self) -> Volume:
        return self.volumes["region"]

    def get_lesion_mask(self, label: int) -> Volume:
        """Return the mask of the lesion `label`."""
        return Volume(self.volumes["lesions"].array == label, self.gland.grid)

    @cached_property
    def points_mm(self) -> dict[int, Array]:
        """Each lesion's voxels in LPS; or its centroid, if another segment covers it."""
        voxels = {label: np.argwhere(self.get_lesion_mask(label).array) for label in self.lesions}
        return {
            label: self.gland.grid.to_lps(indices)
            if len(indices)
            else np.array([self.lesions[label]["centroid_lps_mm"]])
            for label, indices in voxels.items()
        }


def _crop_grid(study: Study, lesions: list[Volume]) -> Grid:
    """Return the T2's grid, cropped round the gland and `lesions`."""
    if study.t2 is None or study.gland is None:
        raise InputError("follow-up needs an axial T2, and the whole gland where the PZ is given.")
    grid, foreground = study.t2.grid, study.gland.array.copy()
    for lesion in lesions:
        foreground |= lesion.resample_array(grid, nearest=True) > 0
    return grid.crop(compute_bounding_box(foreground, np.ceil(_MARGIN_MM / grid.spacing_mm)))
