"""Read B-mode images and their masks from raster images, DICOM or volume files."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..volume import Array, Grid, Volume
from . import dicom
from .volumes import is_volume_file, read_volume

RASTER_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_FRAME_THICKNESS_MM = 1.0  # a 2-D image has no thickness


def read_ultrasound(path: Path, pixel_mm: float | None) -> Volume:
    """Read a B-mode image as (frame, row, column). `pixel_mm` overrides the file's pixel size.

    Raises InputError if the file is unreadable, or the pixel size is unknown.
    """
    if not path.is_file() or is_volume_file(path):
        volume = read_volume(path)
        if not pixel_mm:
            return volume
        scale = np.diag([1, *(pixel_mm / volume.grid.spacing_mm[1:]), 1])
        return Volume(volume.array, Grid(volume.grid.shape, volume.grid.affine @ scale))
    if path.suffix.lower() in RASTER_SUFFIXES:
        frames, spacing = read_raster_image(path), None
    else:
        frames, spacing = dicom.read_ultrasound(path)
    spacing = (pixel_mm, pixel_mm) if pixel_mm else spacing
    if spacing is None:
        raise InputError(f"{path} does not record its pixel size: give it, in mm.")
    return Volume(frames, Grid.create_axial(frames.shape, (_FRAME_THICKNESS_MM, *spacing)))


def read_raster_image(path: Path) -> Array:
    """Read a raster image's grey values as one frame. Transparent pixels are 0."""
    from PIL import Image

    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path) as image,
        ):
            if image.mode == "P" or len(image.getbands()) > 1:
                grey, alpha = np.moveaxis(np.asarray(image.convert("LA")), -1, 0)
                return np.where(alpha > 0, grey, 0)[None]
            return np.asarray(image)[None]
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is too large: over {Image.MAX_IMAGE_PIXELS:,} pixels.") from error
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path} cannot be read: it is damaged or cut short.") from error
