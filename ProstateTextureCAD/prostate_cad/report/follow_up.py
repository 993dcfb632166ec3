"""Render a patient's follow-up as HTML, with a column for each visit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..common.colours import FINDING, GLAND, LESION
from ..reading.follow_up.alignment import transform_points
from ..reading.follow_up.repeatability import SIMULATED_MODEL, exceeds_repeatability
from ..reading.follow_up.visit import Visit
from ..volume import Array, Grid, Mask, Volume
from .html import render_page
from .picture import ADC_WINDOW, Picture, apply_window, draw_slice

_IMAGES = {"t2": "T2", "adc": "ADC", "high_b": "High-b"}
_PIXEL_MM = 0.4
_MARGIN_MM = 8
_WIDTH = 300
_PROJECTION_COLOUR = "#ffffff"


def render_follow_up(content: Mapping[str, Any], visits: Sequence[Visit]) -> str:
    """Return the HTML page for `content`, the value of `follow-up.json`, and its `visits`."""
    entries = content["visits"]
    size_mm = max(_measure_gland_width_mm(visit) for visit in visits) + 2 * _MARGIN_MM
    first = visits[0].gland
    gland_centre = first.grid.to_lps(np.argwhere(first.array).mean(axis=0))
    centres = [
        transform_points(gland_centre, np.linalg.inv(entry["to_first_lps"])) for entry in entries
    ]

    def draw_visit_columns(lesion: Mapping[str, Any] | None) -> dict[str, list[Picture | None]]:
        columns = []
        for index, (visit, centre) in enumerate(zip(visits, centres, strict=True)):
            mask, colour = visit.gland, GLAND
            if lesion and (label := lesion["label"][index]):
                mask = visit.get_lesion_mask(label)
                colour = FINDING if visit.model else LESION
            elif lesion:
                mask, colour = (
                    _project_lesion_mask(lesion, index, visits, entries),
                    _PROJECTION_COLOUR,
                )
            position = lesion["position_lps_mm"][index] if lesion else centre
            columns.append(
                _draw_pictures(
                    visit, _build_slice_grid(visit, centre, position, size_mm), mask, colour
                )
            )
        image_names = _IMAGES if lesion else ["t2"]
        return {
            _IMAGES[name]: [column.get(name) for column in columns]
            for name in image_names
            if any(name in column for column in columns)
        }

    def is_marked(change: float, measure: str, index_after: int, index_before: int) -> bool:
        is_comparable = (
            visits[index_after].model == visits[index_before].model in (None, SIMULATED_MODEL)
        )
        return is_comparable and exceeds_repeatability(
            change, measure, visits[index_after].lesions_from
        )

    return render_page(
        "follow_up.html",
        **content,
        latest=Counter(lesion["status"][-1] for lesion in content["lesions"]),
        pictures=[draw_visit_columns(lesion) for lesion in content["lesions"]],
        glands=draw_visit_columns(None),
        is_marked=is_marked,
        simulated_model=SIMULATED_MODEL,
    )


def _measure_gland_width_mm(visit: Visit) -> float:
    grid = visit.gland.crop_to_foreground().grid
    return float((grid.spacing_mm * grid.shape)[1:].max())


def _project_lesion_mask(
    lesion: Mapping[str, Any],
    index: int,
    visits: Sequence[Visit],
    entries: Sequence[Mapping[str, Any]],
) -> Volume:
    """Transform a lesion's mask from another visit to the visit `index`, where it is absent."""
    reference = lesion["outline_from"][index]
    to_first, from_first = (entries[n]["affine_to_first_lps"] for n in (reference, index))
    mask = visits[reference].get_lesion_mask(lesion["label"][reference])
    return Volume(mask.array, mask.grid.apply_transform(np.linalg.solve(from_first, to_first)))


def _build_slice_grid(visit: Visit, centre: Array, position: Array, size_mm: float) -> Grid:
    """Return a square grid round `centre`, on the visit's own slice through `position`.

    One plane for all visits would blur all but the first, as slices are thick.
    """
    grid, pixel_count = visit.gland.grid, round(size_mm / _PIXEL_MM)
    scale = np.diag([1, *(_PIXEL_MM / grid.spacing_mm[1:]), 1])
    scale[:3, 3] = grid.to_index(centre) - size_mm / 2 / grid.spacing_mm
    scale[0, 3] = round(grid.to_index(position)[0])
    return Grid((1, pixel_count, pixel_count), grid.affine @ scale)


def _draw_pictures(visit: Visit, plane: Grid, mask: Volume, colour: str) -> dict[str, Picture]:
    contours: list[tuple[Mask, str]] = [(mask.resample_array(plane)[0], colour)]
    pictures = {}
    for name in _IMAGES.keys() & visit.volumes.keys():
        image = visit.volumes[name]
        window_max = 1.1 * np.percentile(image.array[visit.gland.array][::7], 99.9)
        grey = apply_window(
            image.resample_array(plane)[0], *(ADC_WINDOW if name == "adc" else (0, window_max))
        )
        png = draw_slice(grey, plane.spacing_mm[1:], contours, width=_WIDTH)
        pictures[name] = Picture(_IMAGES[name], png)
    return pictures
