"""The mono-exponential signal decay: an ADC, weighted images and their validity masks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..study import DiffusionSeries
from ..volume import Array, Box, Grid, Mask, Volume
from .downsampling import compute_block_shape, downsample_grid, sum_blocks

MIN_ADC = 200.0  # no tissue diffuses so slowly: it is fat, noise or a scanner's mask
MAX_ADC = 4000.0  # free water at body temperature has about 3000

SHELL_TOLERANCE = 20.0  # scanners report one shell as 795, 800 and 805
_MONO_EXPONENTIAL_B = 1000.0  # PI-RADS fits ADC below this; above, the decay slows
_MIN_B_SPAN = 300.0
# Extrapolating to a lower b-value would amplify the noise floor of fluid.
_MAX_EXTRAPOLATION_ADC = 2000.0
_RAMP_MM = 1.5  # the width of the interpolation ramp round a hole in an upsampled file
_RAMP_FOOT_ADC = 500.0
_PIXEL_MM = 1.2  # files with finer pixels were upsampled


@dataclass(frozen=True, eq=False)
class SignalDecay:
    """Arrays on one grid. ADC is in 10⁻⁶ mm²/s, and the images are keyed by b-value in s/mm²."""

    grid: Grid
    adc: Array
    images: Mapping[float, Array]
    valid: Mask  # measured, unlike the holes of a noise mask
    covered: Mask  # within the field of view, holes included
    # The signal at the highest b-value where the ADC is missing; 0 elsewhere.
    invalid_adc_signal: Array

    @property
    def high_b(self) -> Array:
        """The image of the highest b-value."""
        return self.images[max(self.images)]

    @property
    def registration_image(self) -> Array:
        """An image with a contrast close to the T2: b = 0, extrapolated if need be, or the ADC."""
        if not self.images:
            return self.adc * self.valid
        (b_value, image), *others = self.images.items()
        if others:
            return self.compute_weighted_image(0) * self.valid
        adc = np.minimum(self.adc, _MAX_EXTRAPOLATION_ADC)
        return image * np.exp(np.float32(max(b_value, 1400) * 1e-6) * adc) * self.valid

    def assign_b_value(self, b_value: float) -> SignalDecay:
        """Return a copy that has only `high_b`, labelled with `b_value` in s/mm²."""
        return replace(self, images={b_value: self.high_b})

    def compute_weighted_image(self, b_value: float) -> Array:
        """Compute S(b) = S(b') exp(-(b - b') ADC) at `b_value`, from the nearest acquired b'."""
        nearest = min(self.images, key=lambda b: abs(b - b_value))
        downwards = b_value < nearest and nearest > _MONO_EXPONENTIAL_B
        adc = np.minimum(self.adc, _MAX_EXTRAPOLATION_ADC) if downwards else self.adc
        return self.images[nearest] * np.exp(np.float32((nearest - b_value) * 1e-6) * adc)


def build_decay_from_adc(adc: Volume, images: Mapping[float, Array], covered: Mask) -> SignalDecay:
    """Build the decay from a scanner's ADC.

    Parameters
    ----------
    adc : Volume
        In 10⁻⁶ mm²/s.
    images : mapping
        Weighted images on the same grid, by b-value in s/mm². May be empty.
    covered : ndarray of bool
        The field of view.

    Returns
    -------
    SignalDecay
    """
    return _mask_and_downsample(adc.grid, adc.array, images, covered)


def fit_decay(series: DiffusionSeries, box: Box) -> SignalDecay:
    """Fit the ADC by least squares on the logarithm of each b-value's image.

    Parameters
    ----------
    series : DiffusionSeries
        With at least two b-values.
    box : tuple of slice
        The voxels to fit.

    Returns
    -------
    SignalDecay
    """
    array = series.array[(slice(None), *box)]
    images = {
        b: _average_shell(array[volume_indices], series, volume_indices)
        for b, volume_indices in group_shells(series)
    }
    low_b_values = [b for b in images if b <= _MONO_EXPONENTIAL_B + SHELL_TOLERANCE]
    fit_b_values = np.array(
        low_b_values if low_b_values and np.ptp(low_b_values) >= _MIN_B_SPAN else list(images)
    )
    offsets = fit_b_values - fit_b_values.mean()
    adc = np.zeros(array.shape[1:], np.float32)
    for b, weight in zip(fit_b_values, -1e6 * offsets / np.square(offsets).sum(), strict=True):
        adc += np.float32(weight) * np.log(np.where(images[b] > 0, images[b], 1))
    adc[np.any([images[b] <= 0 for b in fit_b_values], axis=0)] = 0
    covered = find_field_of_view(series.array[int(np.argmin(series.b_values))], box)
    return _mask_and_downsample(series.grid.crop(box), adc, images, covered)


def group_shells(series: DiffusionSeries) -> list[tuple[float, Array]]:
    """Return each distinct b-value of `series`, ascending, with the indices of its volumes."""
    order = np.argsort(series.b_values, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(series.b_values[order]) > SHELL_TOLERANCE) + 1)
    return [(float(np.median(series.b_values[group])), group) for group in groups]


def find_field_of_view(image: Array, box: Box) -> Mask:
    """Return the voxels of `box` where `image` has signal on both sides, in a row or column.

    This includes the holes of a noise mask, and excludes the padding of a resampled file.
    """
    slices, rows, columns = box
    return (
        _fill_between_extremes(image[slices, :, columns] > 0, 1)[:, rows]
        | _fill_between_extremes(image[slices, rows] > 0, 2)[..., columns]
    )


def compute_enclosing_box(grid: Grid, points_lps_mm: Array, margin_mm: Array) -> Box:
    """Return the non-empty box of `grid` that encloses `points_lps_mm` with `margin_mm`."""
    indices = grid.to_index(points_lps_mm)
    block = np.array([1, *compute_block_shape(grid, _PIXEL_MM)])
    radii = margin_mm / grid.spacing_mm
    first = np.clip(np.floor(indices.min(0) - radii), 0, grid.shape - block) // block * block
    last = np.clip(np.ceil(indices.max(0) + radii) + 1, first + block, grid.shape)
    return tuple(map(slice, first.astype(int).tolist(), last.astype(int).tolist()))


def _fill_between_extremes(signal: Mask, axis: int) -> Mask:
    length = signal.shape[axis]
    position = np.arange(length).reshape(-1, *[1] * (2 - axis))
    first = signal.argmax(axis, keepdims=True)
    last = length - np.flip(signal, axis).argmax(axis, keepdims=True)
    return (position >= first) & (position < last) & signal.any(axis, keepdims=True)


def _dilate_in_plane(mask: Mask, radii: Iterable[int]) -> Mask:
    """Dilate by `radii` in rows and columns. Shifting is faster than SciPy's filters."""
    dilated = mask.copy()
    for lines, steps in zip((dilated.swapaxes(1, 2), dilated), radii, strict=True):
        for _ in range(steps):
            lines[..., 1:] |= lines[..., :-1]
            lines[..., :-1] |= lines[..., 1:]
    return dilated


def _average_shell(volumes: Array, series: DiffusionSeries, volume_indices: Array) -> Array:
    """Return the mean of repeated volumes, or the geometric mean of gradient directions."""
    volumes = np.maximum(volumes, 0, dtype=np.float32)
    mean = volumes.mean(axis=0)
    if series.gradients is None or np.ptp(series.gradients[volume_indices], axis=0).max() < 0.01:
        return mean
    # A single direction with zero signal must not zero the geometric mean.
    floor = np.maximum(0.1 * mean, np.finfo(np.float32).tiny)
    return np.exp(np.log(np.maximum(volumes, floor)).mean(axis=0)) * (mean > 0)


def _mask_and_downsample(
    grid: Grid, adc: Array, images: Mapping[float, Array], covered: Mask
) -> SignalDecay:
    """Mask invalid voxels, and average an upsampled image back to a coarser grid."""
    valid = covered & (adc >= MIN_ADC)
    if images:
        valid &= images[min(images)] > 0
    # Interpolation leaves a ramp of falsely low ADC round a hole; its lowest values identify it.
    radii = (_RAMP_MM / grid.spacing_mm[1:] + 0.01).astype(int)
    if radii.any():
        beside_hole = _dilate_in_plane(adc <= 0, (1, 1))
        ramp_start = (adc > 0) & ((adc < MIN_ADC) | (beside_hole & (adc < _RAMP_FOOT_ADC)))
        valid &= ~_dilate_in_plane(ramp_start, radii)
    block = compute_block_shape(grid, _PIXEL_MM)
    count = sum_blocks(valid, block)

    def average_blocks(image: Array) -> Array:
        return sum_blocks(image * valid, block) / np.maximum(count, 1)

    return SignalDecay(
        downsample_grid(grid, block),
        np.minimum(average_blocks(adc), MAX_ADC),
        {b: np.maximum(average_blocks(image), 0) for b, image in images.items()},
        count > 0,
        2 * sum_blocks(covered, block) >= block.prod(),
        sum_blocks((images[max(images)] if images else 0) * (adc < MIN_ADC), block) / block.prod(),
    )
