"""DICOM SEG (binary, fractional and label map), and the checks that it shares with RTSTRUCT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...volume import Array, Grid, Volume
from ..limits import validate_voxel_count
from .contours import rasterise_contours, read_structures
from .geometry import SliceGeometry
from .header import (
    CorruptDicomError,
    DicomHeader,
    create_corrupt_file_error,
    read_header,
    translate_read_errors,
)
from .pixels import read_pixels

# A segment's name and number, and a function that decodes its mask.
DicomSegment = tuple[str, int, Callable[[], Volume]]


def read_segments(
    path: Path, t2_files: Sequence[Path] = (), image_grid: Grid | None = None
) -> list[DicomSegment]:
    """Read the segments of a SEG or an RTSTRUCT.

    Parameters
    ----------
    path : Path
    t2_files : sequence of Path
        The DICOM T2, whose patient and frame of reference the segments must have.
    image_grid : Grid, optional
        The grid on which contours that lie in its slices are rasterised.

    Returns
    -------
    list of (str, int, callable)
        Each segment's name, its number, and a function that returns its mask. That function raises
        InputError if the segment is unusable, so that an unused one has no effect.

    Raises
    ------
    InputError
        If the file is corrupt, or of another patient, study or frame of reference.
    """
    try:
        header = read_header(path)
        modality = header.get_text("Modality")
        if not header.is_image and modality in ("", "SEG"):
            raise create_corrupt_file_error(path)
        if modality not in ("SEG", "RTSTRUCT"):
            raise InputError(f"{path} is not a DICOM SEG or RTSTRUCT: its modality is {modality}.")
        t2 = read_header(t2_files[0]) if t2_files else None
        if t2 and header.patient_key != t2.patient_key:
            raise InputError(f"{path} is of another patient than the T2.")
        if modality == "RTSTRUCT":
            return _read_structure_set(header, t2, image_grid)
        _validate_frame_of_reference(header, header.get_text("FrameOfReferenceUID"), t2)
        return _read_seg(header)
    except CorruptDicomError:  # the user named this file, so its name need not be redacted
        raise InputError(f"{path} is damaged or cut short: copy or export it again.") from None


def _validate_frame_of_reference(header: DicomHeader, uid: str, t2: DicomHeader | None) -> None:
    """Raise InputError unless coordinates in the frame of reference `uid` apply to `t2`."""
    if t2 is None or (uid and uid == t2.get_text("FrameOfReferenceUID")):
        return
    if header.get_text("StudyInstanceUID") != t2.get_text("StudyInstanceUID"):
        raise InputError(f"{header.path} was drawn on another study than the T2's.")
    if uid and t2.get_text("FrameOfReferenceUID"):
        raise InputError(
            f"{header.path} is in another frame of reference than the T2, so its coordinates do "
            "not apply to it. Export it on the T2, or register it and save it as a label map."
        )


def _read_structure_set(
    header: DicomHeader, t2: DicomHeader | None, image_grid: Grid | None
) -> list[DicomSegment]:
    def rasterise(contours: list[Array], frame_of_reference: str) -> Volume:
        _validate_frame_of_reference(header, frame_of_reference, t2)
        return rasterise_contours(contours, image_grid, header.path)

    return [
        (roi.name, roi.number, cache(partial(rasterise, roi.contours, roi.frame_of_reference)))
        for roi in read_structures(header)
    ]


def _read_seg(header: DicomHeader) -> list[DicomSegment]:
    path = header.path
    validate_voxel_count((header.frame_count, *header.shape), path)
    with translate_read_errors(path):
        frames, segments = header.split_frames(), header.get_items("SegmentSequence")
    if len(frames) != header.frame_count or not segments:
        raise create_corrupt_file_error(path)
    geometry = SliceGeometry.from_frames(frames, str(path))
    spacing_mm = _compute_slice_spacing_mm(geometry, path)
    grid, slice_indices = geometry.build_grid(spacing_mm), geometry.get_slice_indices(spacing_mm)
    validate_voxel_count((len(segments), *grid.shape), path)
    pixels = read_pixels(header)
    frame_segments = np.array([frame.get_number("ReferencedSegmentNumber") for frame in frames])

    def decode_mask(number: int) -> Volume:
        if header.get_text("SegmentationType") == "LABELMAP":
            indices, planes = slice_indices, pixels == number
        else:
            is_own = frame_segments == number
            indices, planes = slice_indices[is_own], _binarise(pixels[is_own], number, header)
        mask = np.zeros(grid.shape, bool)
        for index, plane in zip(indices, planes, strict=True):
            mask[index] |= plane
        return Volume(mask, grid)

    numbers = [segment.get_integer("SegmentNumber") or 0 for segment in segments]
    return [
        (segment.decode_text("SegmentLabel", header), number, partial(decode_mask, number))
        for segment, number in zip(segments, numbers, strict=True)
        if number  # 0 is a label map's background
    ]


def _binarise(pixels: Array, number: int, header: DicomHeader) -> Array:
    """Threshold a segment at half of Maximum Fractional Value, unless it has one non-zero value.

    Some programs store a binary mask as FRACTIONAL with the value 1 or 100, and a maximum of 255.
    """
    peak, full_scale = int(pixels.max(initial=0)), header.get_number("MaximumFractionalValue") or 1
    if np.count_nonzero(pixels) == np.count_nonzero(pixels == peak) or not peak:
        return pixels > 0
    if peak <= full_scale / 2:
        raise InputError(
            f"{header.path}: fractional segment {number} peaks at {peak} of {full_scale:g}, so no "
            "voxel is over half. Export it as a binary segmentation."
        )
    return pixels > full_scale / 2


def _compute_slice_spacing_mm(geometry: SliceGeometry, path: Path) -> float:
    """Empty frames are usually omitted, so the gaps can be multiples of the spacing."""
    gaps_mm = np.diff(geometry.distinct_depths_mm)
    candidates = [geometry.nominal_spacing_mm]
    if gaps_mm.size:
        span_mm = gaps_mm.sum()
        candidates = [
            span_mm / max(round(span_mm / mm), 1) for mm in (*candidates, gaps_mm.min()) if mm
        ]
    spacing_mm = next((mm for mm in candidates if mm and geometry.matches_spacing(mm)), None)
    if spacing_mm is None:
        raise InputError(f"{path} does not record its slice spacing, or its slices are uneven.")
    return float(spacing_mm)
