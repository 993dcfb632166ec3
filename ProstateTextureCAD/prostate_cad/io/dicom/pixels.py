"""Stored pixel values, in any transfer syntax."""

from __future__ import annotations

import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from ...common.errors import InputError
from ...volume import Array
from ..limits import validate_voxel_count
from .files import open_file
from .header import DicomHeader, redact_file_name, translate_read_errors

if TYPE_CHECKING:
    from pydicom import Dataset

_IMPLICIT_LITTLE_ENDIAN = "1.2.840.10008.1.2"
# 12-bit JPEG, two kinds of lossless JPEG, and two of JPEG-LS.
_ITK_TRANSFER_SYNTAXES = tuple(f"1.2.840.10008.1.2.4.{end}" for end in (51, 57, 70, 80, 81))
_PIXEL_DESCRIPTION_TAGS = range(
    0x0028_0002, 0x0028_0104
)  # Samples per Pixel to Pixel Representation


def list_readable_transfer_syntaxes() -> list[str]:
    """List the UIDs that `read_pixels` decodes: uncompressed, then lossless, then lossy."""
    from pydicom import uid

    lossless = [uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]
    syntaxes = [
        *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
        *(uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, *lossless),
        *(uid.JPEG2000, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit),
    ]
    return [str(s) for s in syntaxes if s in _ITK_TRANSFER_SYNTAXES or _has_decoder(s)]


def read_pixels(header: DicomHeader) -> Array:
    """Decode a file's pixels as (frame, row, column[, RGB]). Raises InputError."""
    from pydicom.pixels import pixel_array

    validate_voxel_count(
        (header.frame_count, *header.shape), f"The DICOM file {redact_file_name(header.path)}"
    )
    syntax = header.get_text("TransferSyntaxUID") or _IMPLICIT_LITTLE_ENDIAN
    with translate_read_errors(header.path):
        if syntax in _ITK_TRANSFER_SYNTAXES:
            array = _decode_with_itk(_read_pixel_dataset(header, syntax))
        elif _has_decoder(syntax):
            array = pixel_array(_read_pixel_dataset(header, syntax))
        else:
            raise InputError(
                f"The DICOM file {redact_file_name(header.path)} is compressed in a way that "
                f"cannot be read (transfer syntax {syntax}): export it uncompressed."
            )
        colour = (3,) if header.get_number("SamplesPerPixel") == 3 else ()
        return array.reshape(header.frame_count, *header.shape, *colour)


def _read_pixel_dataset(header: DicomHeader, syntax: str) -> Dataset:
    """Read the pixel data and its description, without parsing the header again."""
    from pydicom import FileMetaDataset, dcmread
    from pydicom.filereader import read_dataset
    from pydicom.uid import UID

    uid = UID(syntax)
    description = [
        element for tag, element in header.elements.items() if tag in _PIXEL_DESCRIPTION_TAGS
    ]
    with open_file(header.path) as stream:
        if uid.is_deflated:
            return dcmread(stream)
        stream.seek(header.pixel_offset or 0)
        # Some files state the wrong transfer syntax; `read_header` detected the real encoding.
        is_implicit = any(element.is_raw and element.is_implicit_VR for element in description)
        dataset = read_dataset(stream, is_implicit, uid.is_little_endian)
    for element in description:
        dataset[element.tag] = element
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid
    return dataset


@cache
def _has_decoder(syntax: str) -> bool:
    from pydicom.pixels import get_decoder

    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False


def _decode_with_itk(dataset: Dataset) -> Array:
    """Decode the JPEG processes that archives favour, which pydicom cannot do by itself.

    Given the original file, ITK would rescale every frame by one slope.
    """
    from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

    dataset.SOPClassUID, dataset.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "pixels.dcm")
        dataset.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
