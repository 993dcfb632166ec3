"""The Gabor and Kirsch filter banks (Khalvati 2015)."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from .arguments import Array, MaskedImage, validate_feature_names
from .stencils import compute_magnitude, compute_stencil_maps, correlate_stencils
from .windows import FeatureTables, compute_window_maps

_GABOR_PARAMETERS = {
    f"gabor_{wavelength_px}px_{angle}": (wavelength_px, angle)
    for wavelength_px in (3, 5, 8)
    for angle in (0, 45, 90, 135)
}
GABOR_NAMES = tuple(_GABOR_PARAMETERS)
_SIGMA_PER_WAVELENGTH = 3 * np.sqrt(np.log(2) / 2) / np.pi  # a bandwidth of one octave

_COMPASS_POINTS = (
    "north",
    "northeast",
    "east",
    "southeast",
    "south",
    "southwest",
    "west",
    "northwest",
)
KIRSCH_NAMES = tuple(f"kirsch_{point}" for point in _COMPASS_POINTS)


def gabor_maps(
    image: ArrayLike, mask: ArrayLike, features: Iterable[str] | None = None
) -> dict[str, Array]:
    """Compute the magnitude of complex Gabor responses, at three wavelengths and four angles.

    The wave runs along the rows at 0°, and turns anticlockwise with row 0 at the top. Each filter
    is one octave wide, and cut at 3σ.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    features : list of str, optional
        Compute only these, of the 12 in GABOR_NAMES.

    Returns
    -------
    dict of arrays
        For each feature, a value for each mask voxel, in the order of `image[mask]`.

    Examples
    --------
    >>> waves = np.sin(np.arange(40) * 2 * np.pi / 5).reshape(1, 1, 40)
    >>> maps = gabor_maps(waves, waves > 0)
    >>> max(maps, key=lambda name: maps[name].mean())
    'gabor_5px_0'
    """
    names = validate_feature_names(features, GABOR_NAMES)
    region = MaskedImage.from_arrays(image, mask)
    window = max((_build_gabor_stencils(name)[0].shape[1] for name in names), default=3)

    def compute_tables(band: Array) -> FeatureTables:
        band, table = band.astype(np.float64), np.empty((len(names), band.shape[1]))
        for row, name in zip(table, names, strict=True):
            vertical, horizontal = _build_gabor_stencils(name)
            margin = (window - vertical.shape[1]) // 2
            intermediate = correlate_stencils(band[margin : window - margin], vertical)[:, 0]
            compute_magnitude(
                *correlate_stencils(intermediate, horizontal)[:, 0, margin:],
                row[: row.size - margin],
            )
        yield names, table

    return compute_window_maps(region, window, names, compute_tables)


@cache
def _build_gabor_stencils(name: str) -> tuple[Array, Array]:
    """Return the vertical and horizontal stencils of a separable complex Gabor filter."""
    wavelength_px, angle = _GABOR_PARAMETERS[name]
    sigma_px = _SIGMA_PER_WAVELENGTH * wavelength_px
    offsets = np.arange(-np.ceil(3 * sigma_px), np.ceil(3 * sigma_px) + 1)
    envelope = np.exp(-0.5 * (offsets / sigma_px) ** 2) / (np.sqrt(2 * np.pi) * sigma_px)
    # Rounding makes the constant axis exactly real, and zero weights are skipped.
    y, x = np.round([-np.sin(np.radians(angle)), np.cos(np.radians(angle))], 15)
    vertical, horizontal = (
        envelope * np.exp(2j * np.pi * offsets * k / wavelength_px) for k in (y, x)
    )
    return (
        np.array([vertical.real, vertical.imag])[:, :, None],
        np.array([[horizontal.real, -horizontal.imag], [horizontal.imag, horizontal.real]]),
    )


def _build_kirsch_stencil(rotation: int) -> Array:
    """Return weights of 5 on three adjacent neighbours and −3 on the other five."""
    clockwise_from_north = [0, 0, 1, 2, 2, 2, 1, 0], [1, 2, 2, 2, 1, 0, 0, 0]
    stencil = np.zeros((3, 3))
    stencil[clockwise_from_north] = np.roll([5, 5, -3, -3, -3, -3, -3, 5], rotation)
    return stencil


def kirsch_maps(
    image: ArrayLike, mask: ArrayLike, features: Iterable[str] | None = None
) -> dict[str, Array]:
    """Compute Kirsch's compass responses, positive where that side is brighter. Row 0 is north.

    Each is 5 × the three neighbours on that side − 3 × the other five.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    features : list of str, optional
        Compute only these, of the eight in KIRSCH_NAMES.

    Returns
    -------
    dict of arrays
        For each feature, a value for each mask voxel, in the order of `image[mask]`.

    Examples
    --------
    >>> ramp = np.array([[[0, 1, 2]]])
    >>> kirsch_maps(ramp, ramp == 1)["kirsch_east"]
    array([24.])
    """
    stencils = {
        name: (_build_kirsch_stencil(rotation),) for rotation, name in enumerate(KIRSCH_NAMES)
    }
    return compute_stencil_maps(
        MaskedImage.from_arrays(image, mask),
        validate_feature_names(features, KIRSCH_NAMES),
        stencils,
    )
