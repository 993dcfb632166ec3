"""The masks as a Segmentation, and the probability as a Parametric Map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

from ...pipeline.result import Result
from ...report.messages import is_calibrated
from ...volume import Array, Volume
from .source import SourceSeries, create_private_code, identify_algorithm
from .source_headers import create_item
from .structures import PROSTATE, ExportedStructure


def build_segmentation(
    result: Result, source: SourceSeries, structures: Sequence[ExportedStructure]
) -> hd.seg.Segmentation:
    """Build a binary segmentation, the only type in which segments may overlap.

    Parameters
    ----------
    result : Result
    source : SourceSeries
    structures : list of ExportedStructure
        Numbered from 1 in this order.

    Returns
    -------
    highdicom.seg.Segmentation
    """
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            structure.name,
            structure.category,
            structure.kind,
            structure.origin,
            None if structure.origin == "MANUAL" else identify_algorithm(result.model),
            tracking_uid=structure.uid,
            tracking_id=structure.name,
            anatomic_regions=[PROSTATE] if structure.entry else None,
            display_color=hd.color.CIELabColor.from_rgb(*structure.rgb),
        )
        for number, structure in enumerate(structures, 1)
    ]
    # moveaxis returns a view, so each frame stays contiguous in memory.
    masks = np.moveaxis(np.stack([structure.mask for structure in structures]), 0, -1)
    return hd.seg.Segmentation(
        **_get_frame_arguments(masks, source),
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        content_label="PROSTATE_CAD",
        **source.create_series_arguments(1, "segmentation"),
    )


def build_parametric_map(result: Result, source: SourceSeries) -> hd.pm.ParametricMap:
    """Build the model's map as 32-bit floats."""
    probability = result.probability
    assert probability
    quantity = create_private_code("voxel", "Voxel probability of significant cancer")
    if not is_calibrated(result):
        quantity = create_private_code("voxel-score", "Voxel score, uncalibrated")
    mapping = hd.pm.RealWorldValueMapping(
        "PROBABILITY",
        f"{quantity.meaning}; 0 where not assessed",
        codes.UCUM.NoUnits,
        value_range=(0.0, 1.0),
        slope=1,
        intercept=0,
        quantity_definition=quantity,
    )
    dataset = hd.pm.ParametricMap(
        **_get_frame_arguments(probability.array, source),
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        window_center=0.5,
        window_width=1.0,
        content_label="PROSTATE_CAD",
        content_qualification="RESEARCH",
        **source.create_series_arguments(2, "probability"),
    )
    _adapt_for_dcmqi(dataset, probability)
    return dataset


def _adapt_for_dcmqi(dataset: Dataset, probability: Volume) -> None:
    """Meet the requirements of dcmqi, Slicer's reader, beyond those of the standard.

    It crashes without the frames' anatomy. And it stacks frames along their normal whatever their
    positions say, so in highdicom's order the map would show upside down.
    """
    anatomy = create_item(
        AnatomicRegionSequence=[hd.sr.CodedConcept.from_code(PROSTATE)], FrameLaterality="U"
    )
    dataset.SharedFunctionalGroupsSequence[0].FrameAnatomySequence = [anatomy]

    def get_slice_index(groups: Dataset) -> float:
        position = groups.PlanePositionSequence[0].ImagePositionPatient
        return probability.grid.to_index(np.array(position, float))[0]

    dataset.PerFrameFunctionalGroupsSequence = sorted(
        dataset.PerFrameFunctionalGroupsSequence, key=get_slice_index
    )
    for number, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence, 1):
        groups.FrameContentSequence[0].DimensionIndexValues = number
    dataset.FloatPixelData = np.asarray(probability.array, "<f4").tobytes()


def _get_frame_arguments(array: Array, source: SourceSeries) -> dict[str, Any]:
    """Order the slices as the source's frames, so that each references the frame it lies on."""
    if source.has_one_frame_per_slice:
        order = [frame.slice for frame in source.frames]
        pixels = array if order == sorted(order) else array[order]
        return {"source_images": source.images, "pixel_array": pixels}
    corners = source.grid.to_lps([(index, 0, 0) for index in range(len(array))])
    return {
        "source_images": source.images[:1],
        "further_source_images": source.images[1:] or None,
        "pixel_array": array,
        "plane_positions": [hd.PlanePositionSequence("PATIENT", c.tolist()) for c in corners],
    }
