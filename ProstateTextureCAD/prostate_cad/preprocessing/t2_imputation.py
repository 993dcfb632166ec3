"""Impute the voxels that a T2 lacks round the gland."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..common.errors import InputError
from ..study import Study
from ..volume import Volume


def impute_missing_t2(study: Study) -> Study:
    """Replace zero T2 voxels near the gland by their neighbours, as they would score as cancer.

    Parameters
    ----------
    study : Study

    Returns
    -------
    Study

    Raises
    ------
    InputError
        If over a quarter of the gland is zero or negative.
    """
    mask = study.gland or study.pz
    if not study.t2 or not mask:
        return study
    region = mask.crop_to_foreground(margin_mm=10)
    first = np.rint(study.t2.grid.to_index(region.grid.affine[:3, 3])).astype(int)
    box = tuple(map(slice, first, first + region.grid.shape))
    holes = study.t2.array[box] <= 0
    if not holes[region.array].any():
        return study
    if (missing_fraction := holes[region.array].mean()) > 0.25:
        raise InputError(
            f"{study.get_display_name('t2')} is zero or negative in {missing_fraction:.0%} of "
            "the segmented region: give the scanner's own T2, not a masked or normalised one."
        )
    imputed = study.t2.array.copy()
    crop = imputed[box]
    # Most scans have only stray zeros, which need no search for the nearest measured voxel.
    z, y, x = np.unravel_index(np.flatnonzero(holes), holes.shape)
    padded = np.pad(crop, ((0, 0), (1, 1), (1, 1)))
    neighbours = np.stack([padded[z, y + i, x + j] for i, j in ((0, 1), (1, 0), (1, 2), (2, 1))])
    crop[z, y, x] = neighbours.sum(axis=0) / np.maximum(np.count_nonzero(neighbours, axis=0), 1)
    if (holes := crop <= 0)[region.array].any():
        nearest = ndimage.distance_transform_edt(holes, region.grid.spacing_mm, False, True)
        imputed[box] = crop[tuple(nearest)]
    return replace(study, t2=Volume(imputed, study.t2.grid))
