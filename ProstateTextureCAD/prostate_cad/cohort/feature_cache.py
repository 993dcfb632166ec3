"""Features on disk, so that they are computed once and a cohort need not fit in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..execution.cache import read_cache_entry, write_cache_entry
from ..io.output import write_atomically
from ..pipeline.contract import Features
from ..volume import Array, Grid, Mask, Volume
from .scoring import CaseInfo, GroundTruth

_MAX_OPEN_ENTRIES = 32  # each keeps a memory-mapped file open
_MIN_MAPPED_BYTES = 2**20
_DATA_SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True)
class FeatureMetadata:
    """The values of a study that are cached beside its features."""

    cancer: bool
    has_lesion_mask: bool  # a non-empty one
    image_hash: str
    automatic_masks: tuple[str, ...]  # the segments that the engine produced
    is_flagged: bool
    is_synthetic: bool
    reader_dice: float | None
    age: float | None
    psa: float | None
    gland_volume_ml: float | None
    psa_density: float | None


@dataclass(frozen=True)
class CachedExample:
    """A training `Example` whose arrays are read from the cache, so it is cheap to pickle."""

    name: str
    patient: str
    pirads: int | None
    metadata: FeatureMetadata
    entry: Path
    pz_entry: Path | None = None  # another method's entry, whose PZ replaces the assessed region

    @property
    def cancer(self) -> bool:
        return self.metadata.cancer

    @property
    def psa_density(self) -> float | None:
        return self.metadata.psa_density

    @property
    def is_localised(self) -> bool:
        """Whether each voxel's label is known: the case is benign, or its cancer has a mask."""
        return self.metadata.has_lesion_mask or not self.cancer

    @property
    def case_info(self) -> CaseInfo:
        return CaseInfo(
            self.name,
            self.patient,
            self.cancer,
            self.psa_density,
            self.pirads,
            self.metadata.is_flagged,
        )

    @property
    def features(self) -> Features:
        return _load_entry(self.entry, self.pz_entry)[0]

    @property
    def lesion(self) -> Mask:
        return _load_entry(self.entry, self.pz_entry)[1]

    @property
    def ground_truth(self) -> GroundTruth:
        return _load_entry(self.entry, self.pz_entry)[2]


def read_feature_metadata(entry: Path) -> FeatureMetadata | None:
    """Return the metadata of a cache entry; None if the entry is missing or corrupt."""
    content = read_cache_entry(entry, *_DATA_SUFFIXES)
    return None if content is None else msgspec.convert(content, FeatureMetadata)


def write_features(
    entry: Path, features: Features, ground_truth: GroundTruth, metadata: FeatureMetadata
) -> None:
    """Write a cache entry. The metadata is written last, and marks the entry as complete.

    Parameters
    ----------
    entry : Path
        The cache directory joined with the entry's key.
    features, ground_truth, metadata
        The content of the entry.
    """
    volumes = {
        "mask": Volume(features.mask, features.grid),
        "assessed": features.assessed,
        **{f"truth_{name}": volume for name, volume in vars(ground_truth).items() if volume},
    }
    arrays: dict[str, Any] = {
        "names": np.array(features.names, str),
        "lesion": ground_truth.lesion.resample_array(features.grid),
        **{name: volume.array for name, volume in volumes.items()},
        **{f"affine_{name}": volume.grid.affine for name, volume in volumes.items()},
        **{f"extra_{name}": array for name, array in features.extras.items()},
    }
    matrix_buffer, array_buffer = BytesIO(), BytesIO()
    np.save(matrix_buffer, features.values, allow_pickle=False)
    np.savez(array_buffer, allow_pickle=False, **arrays)
    write_atomically(entry.with_suffix(".npy"), matrix_buffer.getvalue())
    write_atomically(entry.with_suffix(".npz"), array_buffer.getvalue())
    write_cache_entry(entry, asdict(metadata), *_DATA_SUFFIXES)


@lru_cache(_MAX_OPEN_ENTRIES)
def _load_entry(entry: Path, pz_entry: Path | None) -> tuple[Features, Mask, GroundTruth]:
    features, lesion, ground_truth = _read_arrays(entry)
    if pz_entry:
        ground_truth = _read_arrays(pz_entry)[2]
        assert ground_truth.pz is not None
        assessed = features.assessed
        in_pz = Volume(
            assessed.array & ground_truth.pz.resample_array(assessed.grid), assessed.grid
        )
        features = replace(features, assessed=in_pz)
    return features, lesion, ground_truth


def _read_arrays(entry: Path) -> tuple[Features, Mask, GroundTruth]:
    matrix_path = entry.with_suffix(".npy")
    # A memory-mapped matrix costs only the rows that training samples.
    is_large = matrix_path.stat().st_size > _MIN_MAPPED_BYTES
    values = np.load(matrix_path, mmap_mode="c" if is_large else None)
    with np.load(entry.with_suffix(".npz")) as archive:
        arrays: dict[str, Array] = dict(archive)
    volumes = {
        name: Volume(array, Grid(array.shape, arrays[f"affine_{name}"]))
        for name, array in arrays.items()
        if f"affine_{name}" in arrays
    }
    features = Features(
        volumes["mask"].grid,
        arrays["mask"],
        tuple(arrays["names"].tolist()),
        np.asarray(values),
        volumes["assessed"],
        _select_by_prefix("extra_", arrays),
    )
    return features, arrays["lesion"], GroundTruth(**_select_by_prefix("truth_", volumes))


def _select_by_prefix(prefix: str, items: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): items[name] for name in items if name.startswith(prefix)}
