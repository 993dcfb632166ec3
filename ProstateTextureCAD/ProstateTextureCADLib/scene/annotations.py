"""Text in the slice views: the patient's sides at the edges, and each lesion's number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import slicer
import vtk

from ..exchange import Array
from . import layouts
from .case import SceneCase

_SIDE_LETTERS = (("L", "R"), ("P", "A"), ("I", "S"))  # the negative and positive end of each axis
_SIDE_HEIGHT = 0.4  # as a fraction of the view, below the legend
_MARGIN_PX = 6


@dataclass(frozen=True)
class LesionLabel:
    """Text that is shown beside a mask in every view whose slice intersects the mask."""

    text: str
    colour: Sequence[float]
    key: str  # identifies the two arrays, so that an unchanged label is not rendered again
    indices: Array = field(compare=False)  # (voxel, 4): column, row, slice and 1
    ijk_to_ras: Array = field(compare=False)


_labels_by_case: dict[SceneCase, Sequence[LesionLabel]] = {}


class ViewAnnotations:
    """The text actors of one slice view. They follow the view as it is scrolled or turned."""

    def __init__(self, view_name: str) -> None:
        self.case: SceneCase | None = None
        self._view_name = view_name
        self._labels: Sequence[LesionLabel] = ()
        self._actors: list[Any] = []
        self._slice_node: Any = None

    def show_case(self, case: SceneCase | None) -> None:
        """Show the sides and the labels of an MRI case; with None, show nothing."""
        labels = _labels_by_case.get(case, ()) if case and not case["hidden"] else ()
        case = case if case and case.kind == "t2" else None
        if (case, labels) == (self.case, self._labels):
            return
        self.case, self._labels = case, labels
        if (node := layouts.get_slice_node(self._view_name)) not in (None, self._slice_node):
            self._slice_node = node
            node.AddObserver(vtk.vtkCommand.ModifiedEvent, self._update)
        self._update()

    def _update(self, *_: Any) -> None:
        manager = slicer.app.layoutManager()
        if not (widget := manager and manager.sliceWidget(self._view_name)):
            return
        renderer = widget.sliceView().renderWindow().GetRenderers().GetFirstRenderer()
        for actor in self._actors:
            renderer.RemoveViewProp(actor)
        is_shown = self.case and self._slice_node and self._slice_node.IsMappedInLayout()
        self._actors = self._create_actors() if is_shown else []
        for actor in self._actors:
            renderer.AddViewProp(actor)
        widget.sliceView().scheduleRender()

    def _create_actors(self) -> list[Any]:
        xy_to_ras = slicer.util.arrayFromVTKMatrix(self._slice_node.GetXYToRAS())
        width, height, _ = self._slice_node.GetDimensions()
        axis = int(np.abs(xy_to_ras[:3, 0]).argmax())
        left, right = _SIDE_LETTERS[axis][:: 1 if xy_to_ras[axis, 0] > 0 else -1]
        actors = [
            _create_actor(left, (1, 1, 1), _MARGIN_PX, height * _SIDE_HEIGHT),
            _create_actor(
                right, (1, 1, 1), width - _MARGIN_PX, height * _SIDE_HEIGHT, is_right_aligned=True
            ),
        ]
        for label in self._labels:
            ijk_to_xy = np.linalg.inv(xy_to_ras) @ label.ijk_to_ras
            x, y, depth = ijk_to_xy[:3] @ label.indices.T
            if (in_slice := np.abs(depth) <= np.abs(ijk_to_xy[2, :3]).sum() / 2).any():
                is_left = x[in_slice].mean() < width / 2  # outside the gland, clear of the rest
                edge = x[in_slice].min() - _MARGIN_PX if is_left else x[in_slice].max() + _MARGIN_PX
                position = edge, y[in_slice].mean()
                actors.append(_create_actor(label.text, label.colour, *position, bool(is_left)))
        return actors


def set_case_labels(case: SceneCase, labels: Sequence[LesionLabel]) -> None:
    """Set the labels that `ViewAnnotations.show_case` shows for `case`."""
    for removed in _labels_by_case.keys() - set(SceneCase.list_all()):
        del _labels_by_case[removed]
    _labels_by_case[case] = labels


@cache
def get_annotations(view_name: str) -> ViewAnnotations:
    """Return the annotations of a slice view."""
    return ViewAnnotations(view_name)


def _create_actor(
    text: str, colour: Sequence[float], x: float, y: float, is_right_aligned: bool = False
) -> Any:
    actor = vtk.vtkTextActor()
    actor.SetInput(text)
    actor.SetPosition(x, y)
    style = actor.GetTextProperty()
    style.SetFontSize(15)
    style.SetBold(True)
    style.SetColor(*colour)
    style.SetBackgroundOpacity(0.6)  # black, since fat is white on a T2
    style.SetVerticalJustificationToCentered()
    style.SetJustification(vtk.VTK_TEXT_RIGHT if is_right_aligned else vtk.VTK_TEXT_LEFT)
    return actor
