"""A case's latest result: its maps as nodes on the T2's grid, and its findings."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from ..exchange import Array, Patch
from ..messages import DetectionMessage
from . import colours
from .case import SceneCase, get_settings
from .images import Node, get_shape, get_voxels, set_voxels
from .outlines import Outlines
from .segments import list_segment_ids, write_segment
from .snapshot import Signature

VOLUME_ROLES = ("probability", "binary", "feature", "computed_adc", "computed_high_b")

_SCALAR = "vtkMRMLScalarVolumeNode"
_MIN_VISIBLE_PROBABILITY = 0.05  # below this probability the overlay is clear
_LEGEND_TITLES = {"imported": "Map's score", "ultrasound": "Probability"}  # by method
_FULL_COVERAGE_FRACTION = 0.99  # of the gland; resampling loses a few voxels
_LEGEND_LABEL_COUNT = 6  # on a legend
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Results:
    """Reads and stores the result of `case`."""

    case: SceneCase

    @property
    def findings(self) -> dict[str, Any] | None:
        """The content of findings.json; None before the first Apply."""
        return self.case["findings"]

    @property
    def probability(self) -> Node:
        """The probability volume, or None."""
        return self.case.get_reference("probability")

    @property
    def binary(self) -> Node:
        """The label map of the voxels at or above `threshold`, or None."""
        return self.case.get_reference("binary")

    @property
    def region(self) -> Node:
        """The segmentation of the assessed region, or None."""
        return self.case.get_reference("region")

    @property
    def has_maps(self) -> bool:
        """Whether there is a result with a probability map."""
        return bool(self.findings and self.probability and self.case["region"])

    @property
    def threshold(self) -> float:
        """The probability at which the binary map is drawn."""
        return self.case["threshold"]

    def get_finding_masks(self) -> list[Patch]:
        """Return the mask of each entry in the findings' `lesions`."""
        return [Patch.from_json(mask) for mask in self.case["finding masks"] or ()]

    def store_detection(self, detection: DetectionMessage, signature: Signature) -> None:
        """Replace the result with `detection`, computed from inputs with `signature`."""
        case, maps = self.case, detection.maps
        case["findings"] = None  # until all the maps are stored
        case["hidden"] = False
        retained_roles = {*maps, "binary"} if maps else ()
        self.remove_nodes(
            *(role for role in (*VOLUME_ROLES, "region") if role not in retained_roles)
        )
        case["finding masks"] = [mask.to_json() for mask in detection.finding_masks]
        if maps:
            self._store_maps(maps, detection.findings)
        case["signature"] = signature
        case["findings"] = detection.findings

    def clear(self) -> None:
        """Remove the result and its nodes."""
        self.case["findings"] = self.case["finding masks"] = None
        self.remove_nodes(*VOLUME_ROLES, "region", "findings")

    def set_threshold(self, threshold: float) -> None:
        """Redraw the binary map. The list of findings stays that of the operating point."""
        region = Patch.from_json(self.case["region"])
        values = get_voxels(self.probability.GetImageData())[region.box]
        binary = Patch(((values >= threshold) & region.array).view(np.uint8), region.corner)
        node = self._fill_volume("binary", "Binary map", binary, "vtkMRMLLabelMapVolumeNode")
        if node.GetDisplayNode() is None:
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetSliceIntersectionThickness(1)
            node.GetDisplayNode().SetAndObserveColorNodeID(colours.get_binary_table_id())
        self.case["threshold"] = threshold

    def store_feature(self, name: str, values: Patch, display_range: tuple[float, float]) -> Node:
        """Store a feature map, coloured over `display_range` and transparent outside its region.

        Parameters
        ----------
        name : str
            Of the feature.
        values : Patch
            NaN outside the region.
        display_range : tuple of float
        """
        get_settings()["3d"] = get_settings()["dce"] = False  # the map uses the same view
        node = self._fill_volume("feature", "Feature", values)
        node.SetName(f"{name} ({self.case.image.GetName()})")
        array = get_voxels(node.GetImageData())
        array[:] = np.nan
        array[values.box] = values.array
        slicer.util.arrayFromVolumeModified(node)
        low, high, decimals = _round_range(*display_range)
        display = _configure_display(node, low, high, colours.get_feature_table_id())
        display.SetInterpolate(False)
        display.SetThreshold(-_FLOAT32_MAX, _FLOAT32_MAX)
        display.ApplyThresholdOn()
        _configure_legend(
            node, name, f"%.{decimals}f", 0.03 + 0.017 * len(f"{-max(-low, high):.{decimals}f}")
        )
        return node

    def mark_stale(self, is_stale: bool) -> None:
        """Set the legend's title, which is visible even when the panel is not."""
        if self.has_maps:
            title = "OUT OF DATE" if is_stale else _get_legend_title(self.case["findings"])
            _configure_legend(self.probability, title, "%.1f")

    def _store_maps(self, maps: dict[str, Patch], findings: dict[str, Any]) -> None:
        # The window comes before the voxels, to spare Slicer a histogram of them.
        node = self.case.get_or_create_node("probability", _SCALAR, "Cancer probability")
        display = _configure_display(node, 0, 1, colours.get_probability_table_id())
        self._fill_volume("probability", "Cancer probability", maps["probability"])
        display.SetThreshold(min(_MIN_VISIBLE_PROBABILITY, findings["threshold"]), 1)
        display.ApplyThresholdOn()
        _configure_legend(node, _get_legend_title(findings), "%.1f")
        self._store_region(maps["region"])
        self._hide_region_if_full(maps["region"])
        self.set_threshold(findings["threshold"])
        for role, title in (("computed_adc", "ADC"), ("computed_high_b", "high-b")):
            if role in maps:
                self._fill_volume(role, f"Computed {title}", maps[role]).CreateDefaultDisplayNodes()

    def _store_region(self, region: Patch) -> None:
        packed = region.to_json()
        if self.region and list_segment_ids(self.region) and packed == self.case["region"]:
            return
        node = self.case.get_or_create_node("region", "vtkMRMLSegmentationNode", "Assessed region")
        if not list_segment_ids(node):
            node.SetReferenceImageGeometryParameterFromVolumeNode(self.case.image)
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetVisibility2DFill(False)
            node.GetSegmentation().AddEmptySegment(
                "", "Assessed region", colours.get_line_colour("region")
            )
        write_segment(node, list_segment_ids(node)[0], region, self.case.image)
        self.case["region"] = packed

    def _hide_region_if_full(self, region: Patch) -> None:
        """The region's contour only serves to show that part of the gland was not assessed."""
        gland = Outlines(self.case).get_union("gland")
        is_full = (
            gland is not None
            and region.extract_box(gland.box)[gland.array].mean() > _FULL_COVERAGE_FRACTION
        )
        self.region.GetDisplayNode().SetVisibility(not is_full)

    def _fill_volume(self, role: str, title: str, values: Patch, class_name: str = _SCALAR) -> Node:
        node, shape = (
            self.case.get_or_create_node(role, class_name, title),
            get_shape(self.case.image),
        )
        node.CopyOrientation(self.case.image)
        array: Array | None = get_voxels(node.GetImageData()) if node.GetImageData() else None
        if array is None or array.shape != shape or array.dtype != values.array.dtype:
            node.SetAndObserveImageData(set_voxels(vtk.vtkImageData(), values.expand(shape)))
        else:
            array[:] = 0
            array[values.box] = values.array
            slicer.util.arrayFromVolumeModified(node)
        return node

    def remove_nodes(self, *roles: str) -> None:
        """Remove the case's nodes with these roles from the scene."""
        for role in roles:
            if node := self.case.get_reference(role):
                slicer.mrmlScene.RemoveNode(node)


def _get_legend_title(findings: dict[str, Any]) -> str:
    """The MRI methods are trained on significant cancer."""
    return _LEGEND_TITLES.get(findings["method"], "Probability\nof ISUP 2+")


def _round_range(low: float, high: float) -> tuple[float, float, int]:
    """Return an enclosing range with round labels, and the number of decimals that they need."""
    step = (high - low or abs(high) or 1) / (_LEGEND_LABEL_COUNT - 1)
    exponent = math.floor(math.log10(step)) - 1
    unit = 10.0**exponent
    first, step = math.floor(low / unit), math.ceil(step / unit)
    return first * unit, (first + step * (_LEGEND_LABEL_COUNT - 1)) * unit, max(-exponent, 0)


def _configure_display(node: Node, low: float, high: float, table_id: str) -> Node:
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(low, high)
    display.SetAndObserveColorNodeID(table_id)
    return display


def _configure_legend(node: Node, title: str, number_format: str, width: float = 0.07) -> None:
    """`width` is a fraction of the view's width. Slicer shrinks the labels to fit it."""
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
    legend.SetTitleText(title)
    legend.SetLabelFormat(number_format)
    legend.SetNumberOfLabels(_LEGEND_LABEL_COUNT)
    legend.SetSize(width, 0.4)
    legend.SetPosition(0.98, 0.8)  # the top right corner, clear of the gland
    for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
        text.SetFontFamilyToArial()
        text.SetFontSize(12)
        text.SetBackgroundOpacity(0.6)  # black, since fat is white on a T2
        text.SetShadow(False)
