"""Dynamic contrast-enhanced (DCE) series. They are displayed only: no model reads them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import InputError
from ...volume import Array, Grid, Volume
from .assembly import assemble_volumes
from .classification import get_echo_time_ms, is_marked_dynamic, may_be_dynamic
from .geometry import get_plane, is_axial
from .header import DicomHeader
from .stack import FrameStack, get_acquisition_time_s

_MIN_TIME_POINTS = 3
_MIN_UNMARKED_TIME_POINTS = 5  # fewer are pre- and post-contrast images, or a T1 map
_MIN_ENHANCEMENT = 0.05  # as a fraction of the baseline signal
_ARRIVAL_FRACTION, _EARLY_FRACTION = 0.1, 0.5  # of the peak enhancement


@dataclass(frozen=True, eq=False)
class DynamicSeries:
    """The time points of a DCE series, (time, slice, row, column), in the scanner's units."""

    array: Array
    grid: Grid
    times_s: Array | None  # from the first time point; None if the headers do not record them
    name: str

    def compute_early_subtraction(self, mask: Volume | None = None) -> Volume:
        """Subtract the baseline from the early time point.

        Parameters
        ----------
        mask : Volume, optional
            The tissue whose enhancement defines both, such as the gland, on any grid. The default
            is the whole volume.

        Returns
        -------
        Volume
            The first time point at which `mask` reaches half its peak enhancement, minus the mean
            of those before the contrast arrives.

        Raises
        ------
        InputError
            If `mask` lies outside the series, or does not enhance.
        """
        signal = self._compute_mean_signal(mask)
        if signal.max() < (1 + _MIN_ENHANCEMENT) * signal[0]:
            raise InputError(f"The DCE, {self.name}, shows no contrast enhancement.")
        baseline = self.array[: _find_rise_index(signal, _ARRIVAL_FRACTION)].mean(axis=0)
        return Volume(self.array[_find_rise_index(signal, _EARLY_FRACTION)] - baseline, self.grid)

    def compute_enhancement_curve(self, mask: Volume) -> Array:
        """Compute the mean enhancement of a region at each time point.

        Parameters
        ----------
        mask : Volume
            The region, on any grid.

        Returns
        -------
        (time,) ndarray
            The signal increase in percent of the mean before the contrast arrives.

        Raises
        ------
        InputError
            If `mask` lies outside the series.
        """
        signal = self._compute_mean_signal(mask)
        return 100 * (signal / signal[: _find_rise_index(signal, _ARRIVAL_FRACTION)].mean() - 1)

    def _compute_mean_signal(self, mask: Volume | None) -> Array:
        if mask is None:
            return self.array.mean(axis=(1, 2, 3), dtype=float)
        # Partial-volume weights keep a lesion that is smaller than a DCE voxel.
        weights = Volume(mask.array.astype(np.float32), mask.grid).resample_array(self.grid)
        inside = weights > 0
        if not self.array[0][inside].any():
            raise InputError(f"The segmentation lies outside the DCE, {self.name}.")
        return np.average(self.array[:, inside].astype(float), axis=1, weights=weights[inside])


def find_dynamic_stacks(stacks: Sequence[FrameStack]) -> list[FrameStack]:
    """Find the DCE: one stack with all time points, or one stack for each. Empty if there is none.

    A stack of which only the first frame was scanned counts if it is marked as dynamic.
    """
    groups: dict[tuple[object, ...], list[FrameStack]] = {}
    for stack in sorted(stacks, key=lambda stack: stack.acquisition_order):
        frame = stack.first_frame
        if stack.kind == "other" and may_be_dynamic(frame) and is_axial(frame):
            plane = tuple(np.round(get_plane(frame) or (), 2))
            settings = (get_echo_time_ms(frame), frame.get_number("FlipAngle"), stack.is_original)
            key = (plane, frame.shape, *settings, stack.volume_count > 1 and stack.series_uid)
            groups.setdefault(key, []).append(stack)

    def count_time_points(group: Sequence[FrameStack]) -> int:
        return sum(stack.volume_count for stack in group)

    def is_dynamic(group: Sequence[FrameStack]) -> bool:
        if not any(is_marked_dynamic(stack.first_frame) for stack in group):
            return count_time_points(group) >= _MIN_UNMARKED_TIME_POINTS
        return len(group[0].frames) == 1 or count_time_points(group) >= _MIN_TIME_POINTS

    candidates = filter(is_dynamic, groups.values())
    return max(candidates, key=lambda g: (count_time_points(g), g[0].is_original), default=[])


def assemble_dynamic_series(stacks: Sequence[FrameStack]) -> DynamicSeries:
    """Read the output of `find_dynamic_stacks`. Raises InputError if an image is missing."""
    name = stacks[0].name + (f" and {len(stacks) - 1} more" if len(stacks) > 1 else "")
    if error := next((stack.error for stack in stacks if stack.error), None):
        raise InputError(f"The DCE, {name}, cannot be read. {error}")
    merged = replace(stacks[0], frames=tuple(frame for stack in stacks for frame in stack.frames))
    series, frames = assemble_volumes(merged, f"The DCE, {name},", is_dynamic=True)
    times_s = np.array([get_time_s(volume[0]) for volume in frames], float)
    is_timed = bool((np.diff(times_s) > 0).all())  # False for NaN
    return DynamicSeries(
        series.array, series.grid, times_s - times_s[0] if is_timed else None, name
    )


def get_time_s(frame: DicomHeader) -> float | None:
    """Return a frame's time in seconds from an arbitrary origin, or None.

    GE gives all time points one acquisition time, and their offsets as Trigger Time.
    """
    time_s, offset_ms = get_acquisition_time_s(frame), frame.get_number("TriggerTime")
    if offset_ms is not None and frame.get_text("Manufacturer").upper().startswith("GE"):
        return 1 + offset_ms / 1000
    return time_s


def _find_rise_index(signal: Array, fraction: float) -> int:
    """Return the first index, at least 1, at which `signal` has made `fraction` of its rise."""
    return max(int(np.argmax(signal >= signal[0] + fraction * (signal.max() - signal[0]))), 1)
