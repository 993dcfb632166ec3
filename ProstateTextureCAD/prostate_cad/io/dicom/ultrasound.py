"""B-mode ultrasound, whose pixel size is in its region attributes."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from ...common.errors import InputError
from ...volume import Array
from .header import DicomHeader, read_header, translate_read_errors
from .pixels import read_pixels

_TWO_DIMENSIONAL, _TISSUE, _CENTIMETRES = 1, 1, 3  # PS3.3 C.8.5.5.1
_LUMA = np.array([299, 587, 114], np.float32)  # thousandths, as in ITU-R BT.601


def read_ultrasound(path: Path) -> tuple[Array, tuple[float, float] | None]:
    """Read the brightness as (frame, row, column), and the pixel spacing in mm if it is recorded.

    Pixels outside the tissue regions are set to 0, since scanners print the patient's name there.
    Raises InputError if the file is not one ultrasound image at one scale.
    """
    header = read_header(path)
    if (modality := header.get_text("Modality")) not in ("US", "OT", ""):
        raise InputError(f"{path} is not an ultrasound image: its modality is {modality}.")
    if not header.is_image:
        raise InputError(f"{path} is neither a raster image nor a complete DICOM image.")
    frames = _read_brightness(header)
    with translate_read_errors(path):
        regions = [
            r for r in header.get_items("SequenceOfUltrasoundRegions") if _is_tissue_region(r)
        ]
        stated = header.split_frames()[0].get_values("PixelSpacing")
    if not regions:
        is_stated = len(stated) == 2 and all(isinstance(mm, float) and mm > 0 for mm in stated)
        return frames, (float(stated[0]), float(stated[1])) if is_stated else None

    spacings_mm = np.array([_get_pixel_spacing_mm(region) for region in regions])
    if not np.allclose(spacings_mm, spacings_mm[0], rtol=0.01):
        raise InputError(f"{path} shows several views at different scales: export one view.")
    is_tissue = np.zeros(header.shape, bool)
    for region in regions:
        top, left, bottom, right = (
            int(region.get_number(f"RegionLocation{corner}") or 0)
            for corner in ("MinY0", "MinX0", "MaxY1", "MaxX1")
        )
        is_tissue[top : bottom + 1 if bottom else None, left : right + 1 if right else None] = True
    return frames * is_tissue, (float(spacings_mm[0, 0]), float(spacings_mm[0, 1]))


def _read_brightness(header: DicomHeader) -> Array:
    from pydicom import dcmread
    from pydicom.pixels import apply_color_lut

    pixels = read_pixels(header)
    photometric = header.get_text("PhotometricInterpretation")
    if photometric == "PALETTE COLOR":
        with translate_read_errors(header.path):
            pixels = apply_color_lut(pixels, dcmread(header.path, force=True))
        pixels = pixels >> 8 if pixels.max() > 255 else pixels
    if photometric == "MONOCHROME1":
        pixels = 2 ** int(header.get_number("BitsStored") or 8) - 1 - pixels.astype(np.float32)
    return (pixels @ _LUMA / 1000 if pixels.ndim == 4 else pixels).astype(np.float32)


def _is_tissue_region(region: DicomHeader) -> bool:
    """Exclude Doppler traces, ECGs and grey bars, which have regions of their own."""
    return (
        region.get_number("RegionSpatialFormat") in (_TWO_DIMENSIONAL, None)
        and region.get_number("RegionDataType") in (_TISSUE, None)
        and all(region.get_number(f"PhysicalUnits{axis}Direction") == _CENTIMETRES for axis in "XY")
        and all(0 < mm < 100 for mm in _get_pixel_spacing_mm(region))
    )


def _get_pixel_spacing_mm(region: DicomHeader) -> list[float]:
    return [10 * abs(region.get_number(f"PhysicalDelta{axis}") or 0) for axis in "YX"]
