"""A patient's visits side by side, T2 over ADC, moving together on the aligned gland.

The images stay where they are. Each view is turned instead, by its visit's matrix.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
import slicer

from ..errors import InputError
from ..exchange import Array
from . import layouts, views
from .case import MODULE, SceneCase
from .images import Node
from .rendering import pause_rendering
from .windowing import set_windows_from_gland

MAX_VISIT_COUNT = 8

_TO_FIRST_ATTRIBUTE = f"{MODULE}.ToFirstVisit"  # a view's attribute: the matrix, as JSON
_ROWS = {"image": "T2", "adc": "ADC"}
_VIEW_GROUP = 7  # keeps them out of the links between Slicer's own views


@pause_rendering()
def show_visits(visits: Sequence[tuple[SceneCase, Array]]) -> None:
    """Show each case in a column, oldest first. Its 4 × 4 matrix maps its RAS to the first's."""
    if len(visits) > MAX_VISIT_COUNT:
        raise InputError(f"At most {MAX_VISIT_COUNT} visits can be shown side by side.")
    if layouts.get_layout_node() is None:
        return
    for node in list_linked_views():
        node.RemoveAttribute(_TO_FIRST_ATTRIBUTE)
        layouts.get_composite_node(node.GetLayoutName()).SetBackgroundVolumeID(None)
    layouts.set_layout(_get_layout_id(len(visits)))
    for number, (case, to_first) in enumerate(visits, 1):
        images = views.get_displayed_images(case)
        set_windows_from_gland(case, images)
        for role, title in _ROWS.items():
            name = f"Visit{number}{title}"
            node, composite = layouts.get_slice_node(name), layouts.get_composite_node(name)
            node.SetLayoutLabel(case.date or str(number))
            node.SetViewGroup(_VIEW_GROUP)
            node.SetAttribute(_TO_FIRST_ATTRIBUTE, json.dumps(np.asarray(to_first).tolist()))
            composite.SetDoPropagateVolumeSelection(False)
            composite.SetLinkedControl(False)
            composite.SetBackgroundVolumeID(images[role].GetID() if role in images else None)
        case["hidden"] = False
        views.refresh_segments(case)
    layouts.align_view(layouts.get_slice_node("Visit1T2"), visits[0][0])
    jump_to(views.get_gland_centre(visits[0][0]))
    layouts.discard_slider_events()


def are_visits_shown() -> bool:
    """Return whether the layout is that of `show_visits`."""
    node = layouts.get_slice_node("Visit1T2")
    return bool(node and node.IsMappedInLayout())


def jump_to(position_ras: Sequence[float] | Array) -> None:
    """Centre every visit's views on a position in the first visit's space."""
    if leader := layouts.get_slice_node("Visit1T2"):
        leader.JumpSliceByCentering(*position_ras)
        synchronize_views(leader)


def list_linked_views() -> list[Node]:
    """Return the slice nodes of the visits' views."""
    return [
        n
        for n in slicer.util.getNodesByClass("vtkMRMLSliceNode")
        if n.GetAttribute(_TO_FIRST_ATTRIBUTE)
    ]


@pause_rendering()
def synchronize_views(source: Node) -> None:
    """Move the other visits' views to the position of `source`."""
    for node in list_linked_views():
        if node is not source:
            layouts.copy_view_geometry(
                node,
                source,
                np.linalg.inv(_get_matrix_to_first(node)) @ _get_matrix_to_first(source),
            )


def register_layouts() -> None:
    """Register the layouts with Slicer, so that a saved scene can refer to them."""
    for count in range(1, MAX_VISIT_COUNT + 1):
        _get_layout_id(count)


def _get_layout_id(count: int) -> int:
    return layouts.register_layout(
        [[f"Visit{n + 1}{row}" for n in range(count)] for row in _ROWS.values()]
    )


def _get_matrix_to_first(node: Node) -> Array:
    return np.array(json.loads(node.GetAttribute(_TO_FIRST_ATTRIBUTE)))
