"""Valid copies of the T2's headers, for the DICOM objects that refer to them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from pydicom import DataElement, Dataset, FileMetaDataset, config, dcmread
from pydicom.datadict import dictionary_VM
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds, is_valid_ds, validate_value

from ...io.dicom.files import open_file
from ...io.dicom.geometry import get_plane
from ...io.dicom.header import DicomHeader, read_header, silence_pydicom, translate_read_errors
from ...study import Study
from ...volume import Grid

_COPIED_GROUPS = (0x08, 0x10, 0x12, 0x18, 0x20, 0x28)  # study, patient, trial, scan, place, pixels
_GEOMETRY_KEYWORDS = (
    *("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing", "SliceThickness"),
    *("SpacingBetweenSlices", "SliceLocation"),
)
_INSTANCE_KEYWORDS = ("SOPInstanceUID", "InstanceNumber", "NumberOfFrames")
# Exported objects must hold these, if only empty, and anonymisers often remove them.
_REQUIRED_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"),
    *("StudyDate", "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator"),
)


def build_source_datasets(study: Study) -> list[Dataset]:
    """Build a header for each file of a study's DICOM T2, without pixels or private attributes.

    Text is Unicode, malformed values are left out, required ones are present, and the geometry is
    exactly that of `study.output_grid`. A multi-frame file keeps its frames, with the orientation
    and spacing in the shared group.
    """
    assert study.dicom is not None
    grid = study.output_grid
    headers = [read_header(path) for path in study.dicom.t2_files]
    shared = _read_shared_attributes(headers[0])
    orientation = _copy_orientation(headers[0], grid)
    step_mm, *pixel_mm = _format_decimals(grid.spacing_mm)
    measures = {
        "PixelSpacing": pixel_mm,
        "SliceThickness": step_mm,
        "SpacingBetweenSlices": step_mm,
    }

    def get_position(frame: DicomHeader) -> dict[str, Any]:
        corner = frame.get_values("ImagePositionPatient") if get_plane(frame) else (0, 0, 0)
        index = round(grid.to_index(np.array(corner, float))[0])
        return {"ImagePositionPatient": _format_decimals(grid.to_lps([index, 0, 0]))}

    images: dict[str, Dataset] = {}
    with silence_pydicom():
        for number, header in enumerate(headers, 1):
            uid = header.get_text("SOPInstanceUID")
            if not uid or uid in images:
                uid = generate_uid(entropy_srcs=[shared.SeriesInstanceUID, str(number)])
            image = images[uid] = create_item(SOPInstanceUID=uid, InstanceNumber=number)
            image.update(shared)
            image.file_meta = FileMetaDataset()
            image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            frames = header.split_frames()
            if shared.SOPClassUID.keyword == "MRImageStorage":
                image.update(create_item(**get_position(frames[0]), **measures))
                image.ImageOrientationPatient = orientation
                continue
            image.NumberOfFrames = len(frames)
            image.SharedFunctionalGroupsSequence = [
                create_item(
                    PlaneOrientationSequence=[create_item(ImageOrientationPatient=orientation)],
                    PixelMeasuresSequence=[create_item(**measures)],
                )
            ]
            image.PerFrameFunctionalGroupsSequence = [
                create_item(PlanePositionSequence=[create_item(**get_position(frame))])
                for frame in frames
            ]
    return list(images.values())


def _copy_orientation(header: DicomHeader, grid: Grid) -> list[str]:
    """Return the T2's own orientation text: Cornerstone rejects a map whose text differs.

    A value that is no valid decimal string is shortened. The grid's orientation is used if the
    header has another or none.
    """
    expected = grid.directions[:, :0:-1].T.ravel()
    values = header.split_frames()[0].get_values("ImageOrientationPatient")
    if len(values) != len(expected) or not np.allclose(
        np.array(values, float), expected, atol=1e-3
    ):
        return _format_decimals(expected)
    return [str(v) if is_valid_ds(str(v)) else format_number_as_ds(float(v)) for v in values]


def _read_shared_attributes(header: DicomHeader) -> Dataset:
    """Read the attributes that all the series' files share."""
    with translate_read_errors(header.path), open_file(header.path) as stream:
        shared = _copy_valid_attributes(dcmread(stream, stop_before_pixels=True, force=True))
        shared.SpecificCharacterSet = "ISO_IR 192"
        shared.SOPClassUID = header.get_text("SOPClassUID") or header.get_text(
            "MediaStorageSOPClassUID"
        )
        shared.Modality = "MR"
        for keyword in (*_GEOMETRY_KEYWORDS, *_INSTANCE_KEYWORDS):
            shared.pop(keyword, None)
        shared.update(
            create_item(**{keyword: "" for keyword in _REQUIRED_KEYWORDS if keyword not in shared})
        )
        if shared.PatientSex not in ("M", "F", "O"):
            shared.PatientSex = ""
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
            if not shared.get(keyword):
                known = [keyword, header.get_text("SeriesInstanceUID"), header.patient_key]
                setattr(shared, keyword, generate_uid(entropy_srcs=known))
    return shared


def _copy_valid_attributes(dataset: Dataset) -> Dataset:
    """Copy the public attributes that can be decoded and encoded again."""
    kept = create_item()
    for tag in dataset.keys():  # noqa: SIM118, as iterating would decode them all
        if tag.group in _COPIED_GROUPS and tag.element:
            with suppress(Exception):  # pydicom raises many kinds on a malformed value
                element = dataset[tag]
                if element.VR != "SQ":
                    kept.add_new(tag, element.VR, _get_valid_value(element))
                elif tag.group in (0x10, 0x12):
                    kept.add_new(
                        tag, "SQ", [_copy_valid_attributes(item) for item in element.value]
                    )
    return kept


def _get_valid_value(element: DataElement) -> Any:
    """Raises ValueError if malformed. Names and identifiers stay as they are, to match a PACS."""
    kind = element.VR
    values = list(element.value) if element.VM > 1 else [element.value] * element.VM
    if dictionary_VM(element.tag) == "1":
        values = values[:1]
    if kind in ("DA", "TM"):
        values = [str(value).replace("-", "").replace(":", "") for value in values]
        values = [str((DA if kind == "DA" else TM)(value)) for value in values]
    if kind in ("AS", "CS", "DA", "DS", "DT", "IS", "TM"):
        for value in values:
            validate_value(kind, str(value), config.RAISE)
    if kind == "PN":
        values = [str(value) for value in values]
    return values if len(values) > 1 else next(iter(values), element.empty_value)


def _format_decimals(numbers: Any) -> list[str]:
    return [f"{number:.9g}" for number in np.round(numbers, 9) + 0.0]


def create_item(**attributes: Any) -> Dataset:
    """Create a dataset with these attributes, by keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset
