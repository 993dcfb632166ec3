"""One-click lesion segmentation: its time, and its Dice with the findings of prostatex/.

The click is a random voxel in the inner half of a finding's largest slice. The parameters were
chosen on folds 1 to 4 of the patients, so fold 0 is reported separately.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from prostate_cad.io.volumes import read_volume
from prostate_cad.lesions.seeded import segment_from_seed
from prostate_cad.volume import Volume

from .harness import BenchmarkResult, get_data_directory

_SPHERE_RADIUS_MM = 6  # the best fixed radius on folds 1 to 4


def measure() -> Iterator[BenchmarkResult]:
    rng, rows = np.random.default_rng(0), []
    for path in sorted(get_data_directory().glob("prostatex/*/findings_t2.nii.gz")):
        names = ("t2", "adc", "gland", "findings_t2")
        t2, adc, gland, labels = (read_volume(path.with_name(f"{n}.nii.gz")) for n in names)
        gland = Volume(gland.array > 0, gland.grid)
        fold = int(hashlib.sha256(path.parent.name.encode()).hexdigest(), 16) % 5
        for label in np.unique(labels.array)[1:]:
            expected = labels.array == label
            slice_index = expected.sum(axis=(1, 2)).argmax()
            depth = ndimage.distance_transform_edt(expected[slice_index])
            seed = np.r_[slice_index, rng.choice(np.argwhere(depth >= depth.max() / 2))]
            start_time = time.perf_counter()
            mask = segment_from_seed(t2, adc, gland, t2.grid.to_lps(seed))
            seconds = time.perf_counter() - start_time
            axes = zip(
                np.indices(expected.shape, sparse=True), seed, t2.grid.spacing_mm, strict=True
            )
            sphere = sum(((i - at) * mm) ** 2 for i, at, mm in axes) <= _SPHERE_RADIUS_MM**2
            masks = mask.resample_array(t2.grid), sphere
            scores = (2 * (m & expected).sum() / (m.sum() + expected.sum()) for m in masks)
            rows.append((fold, seconds, *scores))
    table = np.array(rows)
    for name, selected in (("all folds", table), ("fold 0", table[table[:, 0] == 0])):
        _, seconds, dice, sphere_dice = selected.mean(axis=0)
        note = f"mean Dice {dice:.2f}; a {_SPHERE_RADIUS_MM} mm sphere, {sphere_dice:.2f}"
        yield BenchmarkResult(f"{len(selected)} findings, {name}", seconds, note=note)
