"""N4 bias field correction (Tustison 2010).

This is ITK's algorithm. On a regular grid its B-spline fit is three small matrix products, which is
far faster than ITK's implementation for scattered points.
"""

from __future__ import annotations

import numpy as np

from ..volume import Array, Grid, Mask, Volume
from .downsampling import compute_block_shape, downsample_grid, sum_blocks

SPAN_MM = 200.0  # the paper's field of view

_PIXEL_MM = 6.0
_MIN_VOXEL_COUNT = 200
_BACKGROUND_FRACTION = 0.1  # of the median: air and padding, whose logarithm is noise
_CONVERGENCE_TOLERANCE = 0.001
# Sharpening the histogram of log intensities, with ITK's defaults.
_BIN_COUNT = 200
_PADDED_BIN_COUNT = 512
_BLUR_FWHM = 0.15
_WIENER_NOISE = 0.01


def correct_bias_field(image: Volume, levels: int = 3, iterations: int = 100) -> Array:
    """Return `image` divided by its bias field. See `estimate_bias_field` for the parameters."""
    return image.array / estimate_bias_field(image, levels, iterations).resample_array(
        image.grid, extend=True
    )


def estimate_bias_field(image: Volume, levels: int = 3, iterations: int = 100) -> Volume:
    """Estimate the smooth multiplicative field of an image.

    Parameters
    ----------
    image : Volume
    levels : int
        The number of resolution levels.
    iterations : int
        The maximum for each level.

    Returns
    -------
    Volume
        On a coarser grid, with a geometric mean of 1 in tissue.
    """
    block = compute_block_shape(image.grid, _PIXEL_MM)
    sums, grid = sum_blocks(image.array, block), downsample_grid(image.grid, block)
    level = np.median(sums[sums > 0]) if (sums > 0).any() else 1
    tissue = sums > _BACKGROUND_FRACTION * level
    log_image = np.log(np.where(tissue, sums / level, 1))
    if tissue.sum() < _MIN_VOXEL_COUNT or np.ptp(log_image[tissue]) < 1e-3:
        return Volume(np.ones(grid.shape, np.float32), grid)
    log_field = fit_log_bias_field(log_image, tissue, grid, (iterations,) * levels, SPAN_MM)
    return Volume(np.exp(log_field - log_field[tissue].mean(), dtype=np.float32), grid)


def fit_log_bias_field(
    log_image: Array, tissue: Mask, grid: Grid, iterations: tuple[int, ...], span_mm: float
) -> Array:
    """Fit cubic B-splines with one span at the first level, and twice as many at each next.

    Parameters
    ----------
    log_image : ndarray
    tissue : ndarray of bool
        The voxels to fit.
    grid : Grid
    iterations : tuple of int
        The maximum for each level.
    span_mm : float
        The minimum length of the first span. A crop round the gland is thus regularised like a
        whole pelvis, and keeps its zones and tumours.

    Returns
    -------
    ndarray
        The logarithm of the field.
    """
    values = log_image[tissue].astype(float)
    field, residual = np.zeros(grid.shape), np.zeros(grid.shape)
    for level, count in enumerate(iterations):
        bases = [
            _build_spline_basis(length, max(span_mm / spacing, length - 1, 1), 2**level)
            for length, spacing in zip(grid.shape, grid.spacing_mm, strict=True)
        ]
        # Lee, Wolberg and Shin's approximation; each of its sums factors by axis.
        weights = [(basis**3 / (basis**2).sum(axis=1, keepdims=True)).T for basis in bases]
        support = _multiply_along_axes([(basis**2).T for basis in bases], tissue.astype(float))
        for _ in range(count):
            residual[tissue] = values - _sharpen_histogram(values)
            update = _multiply_along_axes(
                bases, _multiply_along_axes(weights, residual) / np.maximum(support, 1e-300)
            )
            field += update
            change = update[tissue]
            values -= change
            if change.std() < _CONVERGENCE_TOLERANCE:
                break
    return field


def _build_spline_basis(length: int, extent: float, spans: int) -> Array:
    """Cubic B-splines, (voxel, control point), over `extent` voxels centred on the image."""
    position = (np.arange(length) + (extent - (length - 1)) / 2) * spans / extent
    distance = np.abs(position[:, None] - np.arange(-1, spans + 2))
    return (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6


def _multiply_along_axes(matrices: list[Array], array: Array) -> Array:
    slice_matrix, row_matrix, column_matrix = matrices
    planes = row_matrix @ array @ column_matrix.T
    return (slice_matrix @ planes.reshape(len(planes), -1)).reshape(-1, *planes.shape[1:])


def _sharpen_histogram(values: Array) -> Array:
    """Return each log intensity's expected value under the deconvolved histogram."""
    low = values.min()
    width = (values.max() - low) / (_BIN_COUNT - 1)
    offset = (_PADDED_BIN_COUNT - _BIN_COUNT) // 2
    position = (values - low) / width + offset
    lower_bin = position.astype(np.intp)
    upper_weight = position - lower_bin
    upper = np.bincount(lower_bin, upper_weight, _PADDED_BIN_COUNT)
    histogram = np.bincount(lower_bin, minlength=_PADDED_BIN_COUNT) - upper + np.roll(upper, 1)
    bins = np.arange(_PADDED_BIN_COUNT)
    lag, fwhm = np.minimum(bins, _PADDED_BIN_COUNT - bins), _BLUR_FWHM / width
    blur = np.fft.rfft(2 * np.sqrt(np.log(2) / np.pi) / fwhm * 0.5 ** (2 * lag / fwhm) ** 2).real
    deconvolved = np.fft.irfft(np.fft.rfft(histogram) * blur / (blur**2 + _WIENER_NOISE)).clip(0)
    moments = np.stack([deconvolved * (low + (bins - offset) * width), deconvolved])
    total, count = np.fft.irfft(np.fft.rfft(moments) * blur)
    expected = np.divide(total, count, out=np.zeros(_PADDED_BIN_COUNT), where=count != 0)
    return expected[lower_bin] + np.diff(expected)[lower_bin] * upper_weight
