"""In-plane noise filters. Slices are far thicker than a pixel is wide, so they are never mixed."""

from __future__ import annotations

import numpy as np

from ..volume import Array


def apply_median_filter(image: Array) -> Array:
    """Return the in-plane 3 × 3 median of a (slice, row, column) `image`, with edge padding."""
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), "edge")
    above, centre, below = padded[:, :-2], padded[:, 1:-1], padded[:, 2:]
    # With each column of three sorted, the median of nine is the middle one of the highest low,
    # the middle middle and the lowest high.
    low = _get_column_neighbours(np.minimum(np.minimum(above, centre), below))
    middle = _get_column_neighbours(_compute_median_of_three(above, centre, below))
    high = _get_column_neighbours(np.maximum(np.maximum(above, centre), below))
    return _compute_median_of_three(
        np.maximum(np.maximum(low[0], low[1]), low[2]),
        _compute_median_of_three(*middle),
        np.minimum(np.minimum(high[0], high[1]), high[2]),
    )


def apply_anisotropic_diffusion(
    image: Array, conductance: float, iterations: int = 5, step: float = 0.125
) -> Array:
    """Apply Perona-Malik smoothing, with the flux d exp(-(d / conductance)²) for a difference d.

    Parameters
    ----------
    image : ndarray
        (slice, row, column, ...). Further axes are components that share their edges, d being their
        norm.
    conductance : float
        In the image's units. Differences well above it are preserved.
    iterations : int
    step : float
        The time step; the scheme is stable up to 0.25.

    Returns
    -------
    ndarray of float32
    """
    smoothed = image.astype(np.float32)
    components = tuple(range(3, image.ndim))
    for _ in range(iterations):
        row_flux, column_flux = np.diff(smoothed, axis=1), np.diff(smoothed, axis=2)
        for flux in (row_flux, column_flux):
            contrast = np.square(flux / np.float32(conductance)).sum(components, keepdims=True)
            flux *= np.float32(step) * np.exp(-contrast)
        smoothed[:, :-1] += row_flux
        smoothed[:, 1:] -= row_flux
        smoothed[:, :, :-1] += column_flux
        smoothed[:, :, 1:] -= column_flux
    return smoothed


def _get_column_neighbours(columns: Array) -> tuple[Array, Array, Array]:
    return columns[..., :-2], columns[..., 1:-1], columns[..., 2:]


def _compute_median_of_three(first: Array, second: Array, third: Array) -> Array:
    return np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
