"""Automatic masks of the training studies, each from networks that never saw the patient.

Detection models are calibrated on them, since the bundled ensemble has seen every study. They are
stored so that those models can be rebuilt without training the networks again.
"""

from __future__ import annotations

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

import numpy as np

from ...anatomy.bundled import MODEL_DIRECTORY
from ...common.errors import InputError
from ...io.output import write_atomically
from ...learning.storage import locate_bundled_file
from ...volume import Grid, Volume

OUT_OF_FOLD_PATH = MODEL_DIRECTORY / "out_of_fold_masks.npz"
_PZ_LABEL = 2


def read_out_of_fold_masks(cohort: str, case_name: str, t2_grid: Grid) -> tuple[Volume, Volume]:
    """Read a training study's automatic gland and PZ.

    Parameters
    ----------
    cohort, case_name
        The study's subdirectory of the training data, and its name in that case table.
    t2_grid
        The grid of the study's T2, on which the boolean masks are returned.

    Raises
    ------
    InputError
        If no masks are stored for the study.
    """
    key = f"{cohort}/{case_name}"
    with np.load(locate_bundled_file(OUT_OF_FOLD_PATH), allow_pickle=False) as archive:
        if f"{key}/labels" not in archive:
            raise InputError(f"{key} has no out-of-fold masks: run `bundle --only anatomy` first.")
        labels, affine = archive[f"{key}/labels"], archive[f"{key}/affine"]
    grid = Grid(labels.shape, affine)
    gland, pz = (Volume(mask, grid) for mask in (labels > 0, labels == _PZ_LABEL))
    return gland.resample_to(t2_grid), pz.resample_to(t2_grid)


def write_out_of_fold_masks(
    path: Path, masks: Mapping[tuple[str, str], tuple[Volume, Volume]]
) -> None:
    """Write the gland and PZ of each (cohort, case name), cropped to the gland."""
    arrays = {}
    for (cohort, case_name), (gland, pz) in masks.items():
        cropped = gland.crop_to_foreground()
        labels = np.where(pz.resample_array(cropped.grid), _PZ_LABEL, cropped.array)
        arrays[f"{cohort}/{case_name}/labels"] = labels.astype(np.uint8)
        arrays[f"{cohort}/{case_name}/affine"] = cropped.grid.affine
    buffer = BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())
