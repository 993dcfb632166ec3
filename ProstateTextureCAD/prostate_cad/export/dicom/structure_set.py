"""The masks as an RT Structure Set, for which highdicom has no class."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pydicom import DataElement, Dataset
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from ...pipeline.result import Result
from ...report.contours import trace_contours
from ...volume import Array, Mask, compute_bounding_box
from .source import SourceFrame, SourceSeries, identify_algorithm
from .source_headers import create_item
from .structures import ExportedStructure

_STUDY_SOP_CLASS_UID = "1.2.840.10008.3.1.2.3.1"  # retired, but planning systems expect it
_CONTOUR_DATA = 0x3006_0050


def build_structure_set(
    result: Result, source: SourceSeries, structures: Sequence[ExportedStructure]
) -> Dataset:
    """Build each structure as closed contours on the T2's slices.

    Parameters
    ----------
    result : Result
    source : SourceSeries
    structures : list of ExportedStructure
        Numbered from 1 in this order.

    Returns
    -------
    Dataset
    """
    t2, series_arguments = source.images[0], source.create_series_arguments(4, "structures")
    # Explicit VR limits an attribute to 64 kB, which a long contour can pass.
    dataset = source.create_dataset(
        series_arguments, RTStructureSetStorage, "RTSTRUCT", ImplicitVRLittleEndian
    )
    references = {frame.slice: _build_image_reference(frame) for frame in source.frames}
    series = create_item(
        SeriesInstanceUID=t2.SeriesInstanceUID, ContourImageSequence=list(references.values())
    )
    study = create_item(
        ReferencedSOPClassUID=_STUDY_SOP_CLASS_UID,
        ReferencedSOPInstanceUID=t2.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    frame_of_reference = {"FrameOfReferenceUID": t2.FrameOfReferenceUID}
    numbered = list(enumerate(structures, 1))
    algorithm_name = identify_algorithm(result.model)[0].AlgorithmName
    dataset.update(
        create_item(
            **frame_of_reference,
            PositionReferenceIndicator=t2.PositionReferenceIndicator,
            OperatorsName="",
            StructureSetLabel=source.status_label,
            StructureSetDate=dataset.InstanceCreationDate,
            StructureSetTime=dataset.InstanceCreationTime,
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                create_item(**frame_of_reference, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[
                create_item(
                    ROINumber=number,
                    ROIName=structure.name,
                    ReferencedFrameOfReferenceUID=t2.FrameOfReferenceUID,
                    ROIGenerationAlgorithm=structure.origin,
                    ROIGenerationDescription="Given"
                    if structure.origin == "MANUAL"
                    else algorithm_name,
                )
                for number, structure in numbered
            ],
            ROIContourSequence=[
                create_item(
                    ReferencedROINumber=number,
                    ROIDisplayColor=structure.rgb,
                    ContourSequence=_build_contour_items(structure.mask, source, references),
                )
                for number, structure in numbered
            ],
            RTROIObservationsSequence=[
                create_item(
                    ObservationNumber=number,
                    ReferencedROINumber=number,
                    # A finding is no target volume until a clinician has made it one.
                    RTROIInterpretedType="ORGAN" if structure.is_anatomy else "",
                    ROIInterpreter="",
                )
                for number, structure in numbered
            ],
        )
    )
    return dataset


def trace_keyhole_polygons(mask: Mask) -> list[Array]:
    """Trace one polygon of (row, column) points for each component of a slice's mask.

    Readers disagree on what a contour within a contour means, so each hole is joined to the
    outside by a channel of no width: the keyhole of PS3.3 C.8.8.6.3.
    """
    polygons = []
    for outer, *holes in trace_contours(mask):
        while holes:
            distances = [np.linalg.norm(outer[:, None] - hole, axis=2) for hole in holes]
            nearest = int(np.argmin([gap.min() for gap in distances]))
            exit_index, entry_index = np.unravel_index(
                distances[nearest].argmin(), distances[nearest].shape
            )
            hole = np.roll(holes.pop(nearest), -entry_index, axis=0)
            outer = np.concatenate([outer[: exit_index + 1], hole, hole[:1], outer[exit_index:]])
        polygons.append(_remove_collinear_points(outer))
    return polygons


def _remove_collinear_points(polygon: Array) -> Array:
    """Remove the points that lie along a straight side."""
    steps = np.diff(polygon, axis=0, prepend=polygon[-1:], append=polygon[:1])
    return polygon[(steps[:-1] != steps[1:]).any(axis=1)]


def _build_image_reference(frame: SourceFrame) -> Dataset:
    reference = create_item(
        ReferencedSOPClassUID=frame.image.SOPClassUID,
        ReferencedSOPInstanceUID=frame.image.SOPInstanceUID,
    )
    if frame.number:
        reference.ReferencedFrameNumber = frame.number
    return reference


def _build_contour_items(
    mask: Mask, source: SourceSeries, references: dict[int, Dataset]
) -> list[Dataset]:
    box = compute_bounding_box(mask)
    grid, contours = source.grid.crop(box), []
    for index, part in enumerate(mask[box]):
        for polygon in trace_keyhole_polygons(part):
            points = grid.to_lps(np.insert(polygon, 0, index, axis=1))
            contour = create_item(
                ContourImageSequence=[references[box[0].start + index]],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
            )
            # As one string: pydicom would make and check an object for each number.
            text = "\\".join(map(str, points.round(4).ravel().tolist()))
            contour.add(DataElement(_CONTOUR_DATA, "DS", text, already_converted=True))
            contours.append(contour)
    return contours
