"""Six edge detectors (Gholizadeh 2020). Each marks a pixel 1 or 0.

Thresholds are fixed fractions of the value range, and every operator has a small support,
so an edge depends on neither the mask nor the rest of the slice.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ...volume import compute_bounding_box
from ..jit import compile_kernel
from ..threads import run_in_threads
from .arguments import Array, MaskedImage, ValueRange, validate_feature_names
from .gradients import X_STENCILS
from .stencils import compute_magnitude, correlate_stencils

NAMES = ("roberts", "prewitt", "sobel", "scharr", "canny", "log")

# Roberts' two diagonals are added and subtracted, which gives the same magnitude along x and y.
_X_STENCILS = {
    "roberts": np.outer([0, 1, 1], [0, -1, 1]),
    "prewitt": X_STENCILS["prewitt"],
    "sobel": X_STENCILS["sobel"],
    "scharr": np.outer([3, 10, 3], [-1, 0, 1]),
}
# Gradient magnitudes, in value ranges per pixel.
_EDGE_THRESHOLD = 0.05
_CANNY_LOW_THRESHOLD, _CANNY_HIGH_THRESHOLD = 0.01, 0.025
_CANNY_SIGMA_PX, _CANNY_LINK_RADIUS_PX = np.sqrt(2), 4
_LOG_SIGMA_PX = 2.0
_LOG_THRESHOLD = 0.002  # across a zero crossing, in value ranges per pixel²
_MARGIN_PX = 12  # Canny's smoothing (6), gradient (1), thinning (1) and linking (4)


def edge_maps(
    image: ArrayLike,
    mask: ArrayLike,
    features: Iterable[str] | None = None,
    value_range: ValueRange | None = None,
) -> dict[str, Array]:
    """Detect in-plane edges by six operators: 1 on an edge, and 0 elsewhere.

    `roberts`, `prewitt`, `sobel` and `scharr` mark where the slope peaks above 5% of the range a
    pixel. `canny` smooths (σ = √2), and marks peaks above 2.5%, or above 1% within four steps of
    those. `log` marks where the Laplacian of Gaussian (σ = 2) is negative, and a 4-neighbour's is
    positive and more than 0.2% higher.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
    features : list of str, optional
        Compute only these, of the six in NAMES.
    value_range : (low, high), optional
        Thresholds are fractions of this; by default the whole image's range.

    Returns
    -------
    dict of arrays
        For each feature, a value for each mask voxel, in the order of `image[mask]`.

    Examples
    --------
    >>> step = np.array([[[0, 0, 0, 9, 9, 9]]])
    >>> edge_maps(step, step >= 0)["sobel"]
    array([0., 0., 1., 1., 0., 0.])
    """
    names = validate_feature_names(features, NAMES)
    region = MaskedImage.from_arrays(image, mask, value_range)
    slice_offsets = np.cumsum([0, *map(np.count_nonzero, region.mask)])
    maps = np.empty((len(names), slice_offsets[-1]), region.image.dtype)
    margin = _MARGIN_PX if {"canny", "log"}.intersection(names) else 2

    def process_slice(slice_index: int, _: int) -> None:
        if slice_offsets[slice_index] == slice_offsets[slice_index + 1]:
            return
        box = compute_bounding_box(region.mask[slice_index])
        patch = _extract_padded_patch(region.image[slice_index], box, margin)
        rows, columns = np.nonzero(region.mask[slice_index][box])
        flat_indices = (rows + margin) * patch.shape[1] + columns + margin
        for name, values in zip(names, maps, strict=True):
            edges, border = _detect_edges(name, patch, region.range_width or np.inf)
            values[slice_offsets[slice_index] : slice_offsets[slice_index + 1]] = edges[
                flat_indices - border * (patch.shape[1] + 1)
            ]

    run_in_threads(process_slice, len(region.mask))
    return dict(zip(names, maps, strict=True))


def _extract_padded_patch(plane: Array, box: tuple[slice, ...], margin: int) -> Array:
    """Extract `box` with a margin, reflected at the slice borders."""
    rows, columns = (
        np.arange(extent.start - margin, extent.stop + margin) % (2 * length)
        for extent, length in zip(box, plane.shape, strict=True)
    )
    rows = np.minimum(rows, 2 * plane.shape[0] - 1 - rows)
    columns = np.minimum(columns, 2 * plane.shape[1] - 1 - columns)
    return plane.take(rows, 0).take(columns, 1).astype(np.float64)


def _detect_edges(name: str, patch: Array, range_width: float) -> tuple[Array, int]:
    """Return a flattened edge map, and the width of the border that filtering removed."""
    width = patch.shape[1]
    if name == "log":
        gaussian, second_derivative = _build_gaussian_kernels(_LOG_SIGMA_PX)
        vertical = correlate_stencils(patch, np.array([gaussian, second_derivative])[:, :, None])
        laplacian = correlate_stencils(
            vertical[0], second_derivative[None, None]
        ) + correlate_stencils(vertical[1], gaussian[None, None])
        edges = np.zeros(laplacian.size, np.uint8)
        _mark_zero_crossings(laplacian.ravel(), width, _LOG_THRESHOLD * range_width, edges)
        return edges, gaussian.size // 2
    if name == "canny":
        gaussian, _ = _build_gaussian_kernels(_CANNY_SIGMA_PX)
        smoothed = correlate_stencils(
            correlate_stencils(patch, gaussian[None, :, None])[0], gaussian[None, None]
        )[0]
        edges = _find_gradient_maxima(
            smoothed,
            "sobel",
            _CANNY_LOW_THRESHOLD * range_width,
            _CANNY_HIGH_THRESHOLD * range_width,
        )
        _link_weak_edges(edges, width, _CANNY_LINK_RADIUS_PX)
        return edges > 1, gaussian.size // 2 + 1
    return _find_gradient_maxima(patch, name, _EDGE_THRESHOLD * range_width, np.inf), 1


def _build_gaussian_kernels(sigma_px: float) -> tuple[Array, Array]:
    """Return a Gaussian and its second derivative, corrected to sum to zero."""
    squares = np.arange(-round(4 * sigma_px), round(4 * sigma_px) + 1) ** 2 / sigma_px**2
    gaussian = np.exp(-squares / 2)
    gaussian /= gaussian.sum()
    return gaussian, gaussian * (squares - gaussian @ squares) / sigma_px**2


def _find_gradient_maxima(
    patch: Array, operator: str, low_threshold: float, high_threshold: float
) -> Array:
    """Label gradient maxima: 1 above `low_threshold` and 2 above `high_threshold`."""
    x = _X_STENCILS[operator].astype(np.float64)
    gain = float(x[:, 2].sum() - x[:, 0].sum())  # the response to a slope of 1
    gradient_x, gradient_y = correlate_stencils(patch, np.array([x, x.T])).reshape(2, -1)
    magnitude, edges = np.empty(gradient_x.size), np.zeros(gradient_x.size, np.uint8)
    compute_magnitude(gradient_x, gradient_y, magnitude)
    _suppress_non_maxima(
        gradient_x,
        gradient_y,
        magnitude,
        patch.shape[1],
        low_threshold * gain,
        high_threshold * gain,
        edges,
    )
    return edges


@compile_kernel
def _suppress_non_maxima(
    gradient_x: Array,
    gradient_y: Array,
    magnitude: Array,
    width: int,
    low_threshold: float,
    high_threshold: float,
    edges: Array,
) -> None:
    """Compare each magnitude with its two neighbours in the nearest of four directions."""
    above, middle, below = magnitude, magnitude[width:], magnitude[2 * width :]
    xs, ys, out = gradient_x[width + 1 :], gradient_y[width + 1 :], edges[width + 1 :]
    tan_22 = np.sqrt(2.0) - 1
    for i in range(magnitude.size - 2 * width - 2):
        x, y, centre = xs[i], ys[i], middle[i + 1]
        horizontal, vertical = max(middle[i], middle[i + 2]), max(above[i + 1], below[i + 1])
        falling, rising = max(above[i], below[i + 2]), max(above[i + 2], below[i])
        neighbour_max = falling if x * y > 0 else rising
        neighbour_max = horizontal if abs(y) <= tan_22 * abs(x) else neighbour_max
        neighbour_max = vertical if abs(x) <= tan_22 * abs(y) else neighbour_max
        # The tolerance keeps both sides of a perfect step, whichever way they were rounded.
        out[i] = (centre >= neighbour_max * (1 - 1e-9)) * (
            (centre > low_threshold) + (centre > high_threshold)
        )


@compile_kernel
def _link_weak_edges(edges: Array, width: int, max_steps: int) -> None:
    """Mark weak edges (1) that are n steps along an edge from a strong one (2) as n + 2."""
    for last in range(2, max_steps + 2):
        for i in range(width + 1, edges.size - width - 1):
            if edges[i] == last:
                for vertical in range(-1, 2):
                    for index in range(i + vertical * width - 1, i + vertical * width + 2):
                        if edges[index] == 1:
                            edges[index] = last + 1


@compile_kernel
def _mark_zero_crossings(values: Array, width: int, threshold: float, edges: Array) -> None:
    """Mark the negative pixel of each 4-neighbour sign change larger than `threshold`."""
    above, middle, below = values[1:], values[width:], values[2 * width + 1 :]
    out = edges[width + 1 :]
    for i in range(values.size - 2 * width - 2):
        centre, neighbour_max = middle[i + 1], max(above[i], below[i], middle[i], middle[i + 2])
        out[i] = (centre < 0) & (neighbour_max > 0) & (neighbour_max - centre > threshold)
