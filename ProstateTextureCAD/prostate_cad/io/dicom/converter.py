"""Read gradient directions and mosaics with dcm2niix, which tracks the vendors' conventions."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...common.errors import InputError
from ...study import DiffusionSeries
from ..diffusion_series import read_diffusion_series
from ..volumes import read_volume_stack
from .files import open_file
from .header import DicomHeader, translate_read_errors
from .pixels import read_pixels

if TYPE_CHECKING:
    from pydicom import Dataset

# Ignore the user's own defaults; write one plain NIfTI and no sidecar of header fields.
_DCM2NIIX_OPTIONS = ("-g", "i", "-b", "n", "-z", "n", "-i", "n", "-f", "series")
_TIMEOUT_SECONDS = 300
# What dcm2niix needs: the scan's settings, geometry and pixels, and the vendors' groups for them.
_REQUIRED_GROUPS = {0x18, 0x19, 0x20, 0x21, 0x25, 0x27, 0x28, 0x29, 0x43, 0x51, 0x65}
_REQUIRED_GROUPS |= {0x2001, 0x2005, 0x5200, 0x700D}
_REQUIRED_KEYWORDS = {
    *(
        "ImageType",
        "SpecificCharacterSet",
        "FrameType",
        "Modality",
        "Manufacturer",
        "ManufacturerModelName",
    ),
    *("AcquisitionTime", "ComplexImageComponent", "AcquisitionContrast"),
}
_IDENTIFYING_KEYWORDS = {"StudyID", "ProtocolName", "ImageComments", "DeviceSerialNumber"}


def convert_with_dcm2niix(files: Sequence[DicomHeader], name: str) -> DiffusionSeries:
    """Convert the `files` of one series. Raises InputError, naming `name`, if dcm2niix fails."""
    import dcm2niix

    with tempfile.TemporaryDirectory() as temporary:
        # dcm2niix takes a whole directory, and on Windows only one with an ASCII path.
        directory = Path(temporary)
        for number, header in enumerate(files, 1):
            _write_deidentified_copy(header, number, directory / f"{number}.dcm")
        # Its output quotes header values, so it is discarded.
        command = [str(dcm2niix.bin), *_DCM2NIIX_OPTIONS, "-o", ".", "."]
        try:
            process = subprocess.run(
                command, capture_output=True, cwd=directory, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise InputError(
                f"{name} could not be converted in {_TIMEOUT_SECONDS} seconds."
            ) from None
        # It writes Philips' trace image to a separate file with this suffix.
        outputs = [path for path in directory.glob("*.nii") if not path.stem.endswith("_ADC")]
        if process.returncode or len(outputs) != 1:
            raise InputError(f"{name} cannot be read as one series of equal volumes.")
        if not outputs[0].with_suffix(".bval").exists():
            array, grid, _ = read_volume_stack(outputs[0])
            return DiffusionSeries(array.astype(np.float32), grid, np.zeros(len(array)))
        series = read_diffusion_series(outputs[0])
    assert isinstance(series, DiffusionSeries)
    return DiffusionSeries(
        series.array.astype(np.float32), series.grid, series.b_values, series.gradients
    )


def _write_deidentified_copy(header: DicomHeader, number: int, target: Path) -> None:
    """Write an uncompressed copy without identity, which a killed process leaves on disk."""
    from pydicom import FileMetaDataset, dcmread, dcmwrite, uid

    pixels = read_pixels(header)
    with translate_read_errors(header.path), open_file(header.path) as stream:
        dataset = dcmread(stream, stop_before_pixels=True, force=True)
        _remove_identifying_attributes(dataset)
    # Canon writes the gradient into the comments, which are otherwise free text.
    if gradient := re.match(r"b=[\d.]+\([-\d., ]+\)", header.get_text("ImageComments")):
        dataset.ImageComments = gradient[0]
    dataset.SOPClassUID = header.get_text("SOPClassUID") or uid.MRImageStorage
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "2.25.1", "2.25.2"
    dataset.SOPInstanceUID = f"2.25.3{number}"
    dataset.add_new("PixelData", "OW", pixels.astype(pixels.dtype.newbyteorder("<")).tobytes())
    dataset.preamble, dataset.file_meta = None, FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = (
        uid.ImplicitVRLittleEndian if dataset.original_encoding[0] else uid.ExplicitVRLittleEndian
    )
    copy = BytesIO()
    with translate_read_errors(header.path):
        dcmwrite(copy, dataset, enforce_file_format=True)
    target.write_bytes(copy.getvalue())


def _remove_identifying_attributes(dataset: Dataset) -> None:
    for tag in list(dataset.keys()):
        vr = _get_retained_vr(int(tag), dataset.get_item(tag).VR)
        if vr is None:
            del dataset[tag]
        elif vr == "SQ":
            for item in dataset[tag].value:
                _remove_identifying_attributes(item)


@cache
def _get_retained_vr(tag: int, stored_vr: str | None) -> str | None:
    """Return an attribute's VR; None if dcm2niix does not need it, or it may identify anyone."""
    from pydicom.datadict import dictionary_has_tag, dictionary_VR, keyword_for_tag

    vr = dictionary_VR(tag) if dictionary_has_tag(tag) else stored_vr or "UN"
    keyword = keyword_for_tag(tag)
    is_needed = tag >> 16 in _REQUIRED_GROUPS or keyword in _REQUIRED_KEYWORDS
    is_safe = keyword not in _IDENTIFYING_KEYWORDS and vr not in ("PN", "DA", "DT", "UI")
    return vr if is_needed and is_safe else None
