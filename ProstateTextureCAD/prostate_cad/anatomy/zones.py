"""The peripheral zone (PZ) as part of a gland mask."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..learning.storage import storable
from ..volume import Array, Volume
from .coordinates import compute_slice_coordinate

_MIN_PZ_FRACTION = 0.02  # of the gland, so that every gland has a PZ


@storable
@dataclass(frozen=True)
class Parabola:
    """Rampun's PZ: in each slice, the gland posterior to `vertex - curvature · x²`.

    Both coordinates run from -1 to 1 across the slice's gland.
    """

    stored_name = "Parabola"

    vertex: float
    curvature: float

    def segment_pz(self, gland: Volume) -> Volume:
        """Segment the PZ of a non-empty gland mask, on the gland's grid."""
        cropped = gland.crop_to_foreground()
        border = self.vertex - self.curvature * compute_slice_coordinate(cropped.array, 2) ** 2
        scores = compute_slice_coordinate(cropped.array, 1) - border
        return select_pz(cropped, scores).resample_to(gland.grid)


def select_pz(gland: Volume, scores: Array) -> Volume:
    """Select the gland voxels with positive `scores`, and at least the 2% that score highest."""
    pz = gland.array & (scores > 0)
    if pz.sum() < _MIN_PZ_FRACTION * gland.array.sum():
        pz = gland.array & (scores >= np.quantile(scores[gland.array], 1 - _MIN_PZ_FRACTION))
    return Volume(pz, gland.grid)
