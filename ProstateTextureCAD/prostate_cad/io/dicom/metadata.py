"""Image numbers and acquisition parameters of the selected series, for the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...dicom_source import DicomSource, ImageReference, SeriesParameters, SliceIndex
from .classification import get_fitted_b_range, is_fat_suppressed
from .dynamic import find_dynamic_stacks, get_time_s
from .geometry import compute_normal, get_plane_name
from .ranking import SELECTION_RULES, list_best, select_high_b_value, select_named_stack
from .scanning import scan_stacks, validate_single_study
from .stack import FrameStack


def build_dicom_source(files: Mapping[str, Sequence[str | Path]]) -> DicomSource:
    """Describe series whose pixels another program has loaded, from their headers.

    Parameters
    ----------
    files : mapping of str to list of paths
        The files of each series, by input name: `t2`, and any of `adc`, `high_b`, `dwi` and `dti`.

    Returns
    -------
    DicomSource

    Raises
    ------
    InputError
        If the files are unreadable, or are of more than one patient or study.
    """
    stacks = {
        name: select_named_stack(
            scan_stacks(paths, include_unused=True).stacks,
            name,
            f"The {SELECTION_RULES[name].label}",
        )
        for name, paths in files.items()
    }
    validate_single_study((stack.first_frame for stack in stacks.values()), "the DICOM inputs")
    t2_files: tuple[Path, ...] = ()
    if (t2 := stacks.get("t2")) and not t2.is_tiled:
        frames = {t2.frames[i].instance_key: t2.frames[i] for i in np.argsort(t2.depths_mm)}
        t2_files = tuple(dict.fromkeys(frame.path for frame in frames.values()))
    source = DicomSource(t2_files, {name: stack.name for name, stack in stacks.items()})
    for name, stack in stacks.items():
        source = add_series_metadata(source, name, stack)
    return source


def add_series_metadata(source: DicomSource, input_name: str, stack: FrameStack) -> DicomSource:
    """Return `source` with the parameters and image numbers of `stack`, under `input_name`."""
    parameters = _read_parameters(stack)
    indices: Sequence[int] = range(len(stack.frames))
    if input_name == "adc":
        parameters = replace(parameters, b_values=get_fitted_b_range(stack.first_frame))
    elif input_name == "high_b" and (b_value := select_high_b_value(stack)):
        parameters = replace(parameters, b_values=(float(b_value),))
        indices = [index for index in indices if stack.b_values[index] == b_value]
    source = replace(source, parameters={**source.parameters, input_name: parameters})
    if input_name not in ("t2", "adc", "high_b") or stack.is_tiled:
        return source
    images = tuple(
        ImageReference(
            frame.get_integer("SeriesNumber"),
            frame.get_integer("InstanceNumber"),
            frame.frame_index + 1 if frame.frame_count > 1 else None,
        )
        for frame in (stack.frames[index] for index in indices)
    )
    normal, depths_mm = compute_normal(stack.first_frame), stack.depths_mm[list(indices)]
    slice_index = SliceIndex(tuple(normal.tolist()), tuple(depths_mm.tolist()), images)
    return replace(source, slice_indices={**source.slice_indices, input_name: slice_index})


def read_auxiliary_parameters(stacks: Sequence[FrameStack]) -> dict[str, SeriesParameters]:
    """Return the parameters of `t2_sagittal`, `t2_coronal` and `dce`, where the study has them.

    The first frame of each stack is sufficient.
    """
    parameters = {name: _read_parameters(s) for name, s in select_t2_planes(stacks).items()}
    if phases := find_dynamic_stacks(stacks):
        times_s = {get_time_s(frame) for stack in phases for frame in stack.frames} - {None}
        count = sum(stack.volume_count for stack in phases)
        interval_s = None
        if count > 2 and len(times_s) == count:
            interval_s = round(float(np.median(np.diff(sorted(filter(None, times_s))))), 1)
        elif interval_ms := phases[0].first_frame.get_number("TemporalResolution"):
            interval_s = interval_ms / 1000 if 1000 <= interval_ms <= 120_000 else None
        parameters["dce"] = replace(_read_parameters(phases[0]), temporal_resolution_s=interval_s)
    return parameters


def select_t2_planes(stacks: Sequence[FrameStack]) -> dict[str, FrameStack]:
    """Select the best stack for `t2_sagittal` and `t2_coronal`, by the axial T2's rules."""
    t2_stacks = list(filter(SELECTION_RULES["t2"].accepts, stacks))
    axial_uids = {s.series_uid for s in t2_stacks if get_plane_name(s.first_frame) == "axial"}
    selected = {}
    for plane in ("sagittal", "coronal"):
        # Other planes within an axial series are its localisers.
        candidates = [s for s in t2_stacks if get_plane_name(s.first_frame) == plane]
        if best := list_best([s for s in candidates if s.series_uid not in axial_uids], "t2"):
            selected[f"t2_{plane}"] = best[0]
    return selected


def _read_parameters(stack: FrameStack) -> SeriesParameters:
    frame = stack.first_frame
    pixel_spacing_mm = tuple(map(float, frame.get_values("PixelSpacing")))
    field_of_view_mm = np.multiply(frame.shape, pixel_spacing_mm).round(1).tolist()
    field_strength = frame.get_number("MagneticFieldStrength")
    if field_strength and field_strength > 100:
        field_strength /= 10_000  # older GE scanners record gauss
    return SeriesParameters(
        series_number=stack.series_number,
        field_strength_t=field_strength or None,
        slice_thickness_mm=frame.get_number("SliceThickness") or None,
        pixel_spacing_mm=pixel_spacing_mm,
        field_of_view_mm=() if stack.is_tiled else tuple(field_of_view_mm),
        b_values=tuple(map(float, stack.shells)) if stack.kind == "weighted" else (),
        is_fat_suppressed=is_fat_suppressed(frame),
    )
