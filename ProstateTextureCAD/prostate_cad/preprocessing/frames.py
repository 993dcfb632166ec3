"""Resample and equalise B-mode frames, and define the lattice on which they are scored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..common.errors import InputError
from ..features.echo import (
    compute_brightness,
    equalise_histogram,
    find_field_of_view,
    reflect_outside_field,
)
from ..study import Study
from ..volume import Array, Grid, Mask

MAX_POINT_COUNT = 5_000_000  # 1.5 GB of features: 420 frames of 70 × 60 mm at the default settings
_WIDTH_RANGE_MM = (5.0, 400.0)  # the range of real probes


@dataclass(frozen=True, eq=False)
class UltrasoundFrames:
    """`equalised` has every working pixel; the other arrays have every `stride`-th, on `grid`."""

    equalised: Array
    stride: int
    grid: Grid
    field_of_view: Mask
    brightness: Array

    def expand_to_pixels(self, points: Mask) -> Mask:
        """Convert the mask `points` on `grid` to a mask with the shape of `equalised`."""
        pixels = np.zeros(self.equalised.shape, bool)
        pixels[:, :: self.stride, :: self.stride] = points
        return pixels


def preprocess_frames(study: Study, pixel_mm: float, stride: int) -> UltrasoundFrames:
    """Resample the ultrasound, and equalise each frame over its own field of view.

    Parameters
    ----------
    study : Study
    pixel_mm : float
        The working pixel size.
    stride : int
        The spacing of the scored lattice, in working pixels.

    Returns
    -------
    UltrasoundFrames

    Raises
    ------
    InputError
        If the image size is implausible, or the lattice exceeds `MAX_POINT_COUNT`.
    """
    source = study.image
    size_mm = source.grid.spacing_mm[1:] * source.grid.shape[1:]
    if size_mm.min() < _WIDTH_RANGE_MM[0] or size_mm.max() > _WIDTH_RANGE_MM[1]:
        raise InputError(
            f"{study.get_display_name('ultrasound')} would be {size_mm[1]:.3g} mm wide and "
            f"{size_mm[0]:.3g} mm deep: check its pixel size, which --pixel-mm sets."
        )
    pixel_grid = _build_centred_grid(source.grid, pixel_mm)
    shape = (pixel_grid.shape[0], *(-(-length // stride) for length in pixel_grid.shape[1:]))
    if np.prod(shape) > MAX_POINT_COUNT:
        raise InputError(
            f"{study.get_display_name('ultrasound')} has too many frames for one run: "
            f"give at most {MAX_POINT_COUNT // (shape[1] * shape[2])} of this size."
        )
    frames = source.resample_array(pixel_grid, extend=True)
    fields = np.array([find_field_of_view(frame) for frame in frames])
    equalised = np.array(
        [
            reflect_outside_field(equalise_histogram(frame, field), field)
            for frame, field in zip(frames, fields, strict=True)
        ]
    )
    grid = Grid(shape, pixel_grid.affine @ np.diag([1, stride, stride, 1]))
    points = np.s_[:, ::stride, ::stride]
    return UltrasoundFrames(
        equalised, stride, grid, fields[points], compute_brightness(equalised)[points]
    )


def _build_centred_grid(source: Grid, pixel_mm: float) -> Grid:
    """Return a grid of square pixels with the extent and centre of `source`."""
    steps = np.array([1, *(pixel_mm / source.spacing_mm[1:])])
    shape = np.maximum(np.rint(source.shape / steps), 1).astype(int)
    scale = np.diag([*steps, 1])
    scale[:3, 3] = (np.subtract(source.shape, 1) - (shape - 1) * steps) / 2
    return Grid(tuple(shape.tolist()), source.affine @ scale)
