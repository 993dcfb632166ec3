"""Closed contours of a slice's mask."""

from __future__ import annotations

from typing import cast

import numpy as np
from contourpy import FillType, contour_generator

from ..volume import Array, Mask


def trace_contours(mask: Mask) -> list[list[Array]]:
    """Trace each component's outer contour and then its holes, as (row, column) points.

    Contours run halfway between pixel centres, so they enclose exactly the mask's centres. The
    first point is not repeated, and holes wind the other way.
    """
    if not mask.any():
        return []
    generator = contour_generator(z=np.pad(mask, 1), fill_type=FillType.OuterOffset)
    # A level just above 0.5 separates pixels that touch only at a corner.
    components, offsets = cast(tuple[list[Array], list[Array]], generator.filled(0.5 + 1e-6, 2))
    return [
        [contour[:-1, ::-1].round(3) - 1 for contour in np.split(points, starts[1:-1])]
        for points, starts in zip(components, offsets, strict=True)
    ]
