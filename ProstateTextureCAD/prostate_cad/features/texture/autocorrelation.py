"""Normalised autocorrelation in a sliding window (Han et al. 2008).

For a window f of w × w pixels with mean m, and a lag of a rows and b columns,

    A(a, b) = Σ (f[y, x] − m) (f[y + a, x + b] − m) / ((w − a) (w − b))

over the pairs inside the window. The feature is A(a, b) / A(0, 0), and 0 where the window is
flat. Expanded, the sum is three box sums, so its cost does not depend on the window's size.
"""

from __future__ import annotations

from itertools import product

import numpy as np
from scipy import ndimage

from ...common.errors import InputError
from ...volume import Array, Mask
from ..jit import compile_kernel
from .arguments import MaskedImage, validate_window

_VARIANCE_TOLERANCE = (
    1e-10  # a variance under this fraction of the slice's squared range is rounding error
)


def compute_autocorrelation_maps(
    image: Array, mask: Mask, window: int = 25, lags: int = 7
) -> dict[str, Array]:
    """Compute `autocorrelation_A_B` for row lags A and column lags B under `lags`.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
        Features are computed where `mask` is non-zero.
    window : int
        Odd width in pixels. Slices are reflected at their borders.
    lags : int
        Number of lags along each axis, from 1 to `window`.

    Returns
    -------
    dict of arrays
        For each feature, one value per mask voxel, in the order of `image[mask]`.

    Raises
    ------
    InputError
        If an argument is invalid.
    """
    region = MaskedImage.from_arrays(image, mask)
    if not 1 <= lags <= validate_window(window):
        raise InputError(f"lags must be from 1 to window ({window}), not {lags}.")
    image, mask = region.image, region.mask
    values = np.empty((lags * lags, np.count_nonzero(mask)), np.float32)
    output_offset = 0
    for frame, slice_mask in zip(image, mask, strict=True):
        rows, columns = np.nonzero(slice_mask)
        if not rows.size:
            continue
        # Subtracting the minimum keeps integer values integral, so that their sums are exact.
        padded = np.pad(frame.astype(np.float64) - frame.min(), window // 2, "symmetric")
        integral = np.pad(padded.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
        starts = np.searchsorted(rows, np.arange(rows[-1] + 2))
        scratch = np.zeros((lags * lags + 4, padded.shape[1] + 1))
        min_variance = _VARIANCE_TOLERANCE * padded.max() ** 2
        columns = columns.astype(np.uint32)
        _slide_window(
            padded,
            integral,
            starts,
            columns,
            window,
            lags,
            min_variance,
            scratch,
            values,
            output_offset,
        )
        output_offset += rows.size
    names = (f"autocorrelation_{a}_{b}" for a, b in product(range(lags), repeat=2))
    return dict(zip(names, values, strict=True))


def compute_half_resolution_maps(
    image: Array, mask: Mask, window: int = 15, lags: int = 5
) -> dict[str, Array]:
    """Compute `coarse_autocorrelation_A_B` on the image downsampled by 2 in-plane.

    Parameters
    ----------
    image, mask : (slice, row, column) arrays
        Features are computed where `mask` is non-zero.
    window : int
        Odd width in pixels. Slices are reflected at their borders.
    lags : int
        Number of lags along each axis, from 1 to `window`.

    Returns
    -------
    dict of arrays
        For each feature, one value per mask voxel, in the order of `image[mask]`.
    """
    coarse = image.astype(np.float32)
    for axis in (1, 2):
        smoothed = ndimage.correlate1d(coarse, [0.25, 0.5, 0.25], axis)
        coarse = smoothed.take(range(0, smoothed.shape[axis], 2), axis)
    slices, rows, columns = np.nonzero(mask)
    coarse_indices = slices, rows // 2, columns // 2
    coarse_mask = np.zeros(coarse.shape, bool)
    coarse_mask[coarse_indices] = True
    order = coarse_mask.cumsum().reshape(coarse_mask.shape)[coarse_indices] - 1
    maps = compute_autocorrelation_maps(coarse, coarse_mask, window, lags)
    return {f"coarse_{name}": values.take(order) for name, values in maps.items()}


@compile_kernel
def _slide_window(
    image: Array,
    integral: Array,
    starts: Array,
    columns: Array,
    window: int,
    lags: int,
    min_variance: float,
    scratch: Array,
    values: Array,
    output_offset: int,
) -> None:
    """Row r's pixels are `columns[starts[r]:starts[r + 1]]`; their windows start at those indices.

    Row `lag` of `scratch` holds that lag's products, summed down each column of the window.
    Loops run over views from index 0, which is what lets the compiler vectorise them.
    """
    width = image.shape[1] - window + 1
    prefix_sums, mean, scale, result = scratch[-1], scratch[-2], scratch[-3], scratch[-4]
    for row in range(1 - window, starts.size - 1):
        for lag in range(lags * lags):
            a, b = lag // lags, lag % lags
            row_count, column_count = window - a, window - b
            products, length = scratch[lag], image.shape[1] - b
            if row + row_count > 0:
                first, second = image[row + row_count - 1], image[row + window - 1, b:]
                for x in range(length):
                    products[x] += first[x] * second[x]
            if row > 0:
                first, second = image[row - 1], image[row - 1 + a, b:]
                for x in range(length):
                    products[x] -= first[x] * second[x]
            if row < 0 or starts[row] == starts[row + 1]:
                continue

            total, shifted_sums = 0.0, prefix_sums[1:]
            for x in range(length):
                total += products[x]
                shifted_sums[x] = total
            shifted_sums, pair_count = prefix_sums[column_count:], row_count * column_count
            top, bottom = integral[row], integral[row + row_count]
            top_end, bottom_end = top[column_count:], bottom[column_count:]
            if lag == 0:
                for x in range(width):
                    mean[x] = (bottom_end[x] - top_end[x] - bottom[x] + top[x]) / pair_count
                    variance = (shifted_sums[x] - prefix_sums[x]) / pair_count - mean[x] * mean[x]
                    scale[x] = 1 / variance if variance > min_variance else 0.0
            upper, lower = integral[row + a, b:], integral[row + window, b:]
            upper_end, lower_end = upper[column_count:], lower[column_count:]
            inverse_count = 1 / pair_count
            for x in range(width):
                pair_sum = bottom_end[x] - top_end[x] - bottom[x] + top[x]
                pair_sum += lower_end[x] - upper_end[x] - lower[x] + upper[x]
                centred = (
                    shifted_sums[x] - prefix_sums[x] - mean[x] * pair_sum
                ) * inverse_count + mean[x] * mean[x]
                result[x] = centred * scale[x]
            row_columns, out = (
                columns[starts[row] : starts[row + 1]],
                values[lag, output_offset + starts[row] :],
            )
            for k in range(row_columns.size):
                out[k] = result[row_columns[k]]
