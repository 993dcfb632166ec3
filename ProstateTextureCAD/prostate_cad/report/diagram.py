"""The report's drawings: the sector map, and the legend of the pictures' colours."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from ..anatomy.sectors import LEVELS, SIDES, ZONES, get_sector_zone
from ..volume import Array
from .document import Drawing, DrawingLabel, DrawingPolygon
from .entries import LesionEntry
from .picture import get_colour_table

# Borders in the patient's left half, as Bézier control points. x runs left and y posteriorly.
_ANTERIOR = ((0, -78), (24, -80), (44, -70))
_LATERAL = ((44, -70), (76, -56), (96, -30), (100, 0))
_POSTEROLATERAL = ((100, 0), (104, 38), (84, 70), (50, 77))
_POSTERIOR = ((50, 77), (22, 82), (0, 73))
_INNER_ANTERIOR = ((38, -46), (18, -52), (0, -50))
_INNER_LATERAL = ((64, 0), (64, -22), (54, -40), (38, -46))
_INNER_POSTEROLATERAL = ((38, 43), (54, 38), (64, 22), (64, 0))
_INNER_POSTERIOR = ((0, 45), (18, 47), (38, 43))
_CENTRE = ((0, 0),)
# Each sector's borders and label position, in drawing order: CZ covers part of TZp.
_SECTOR_SHAPES = {
    "AFS": ((_ANTERIOR, _INNER_ANTERIOR), (20, -64)),
    "PZa": ((_LATERAL, _INNER_LATERAL), (76, -22)),
    "TZa": ((_CENTRE, _INNER_LATERAL, _INNER_ANTERIOR), (28, -23)),
    "TZp": ((_CENTRE, _INNER_POSTERIOR, _INNER_POSTEROLATERAL), (40, 14)),
    "PZpl": ((_POSTEROLATERAL, _INNER_POSTEROLATERAL), (73, 40)),
    "PZpm": ((_POSTERIOR, _INNER_POSTERIOR), (23, 61)),
    "CZ": ((_INNER_POSTERIOR, ((38, 43), (26, 19), (0, 17))), (14, 34)),
}
_CENTRE_Y = 104
_LEVEL_PLACEMENTS = {"base": (252, 1.0), "mid": (488, 1.0), "apex": (712, 0.88)}  # x, scale
# The sectors outside the gland, as ellipses: label, centre x, and radii.
_EXTRAPROSTATIC_SHAPES = {
    "right seminal vesicle": ("R SV", 31, (29, 22)),
    "left seminal vesicle": ("L SV", 93, (29, 22)),
    "membranous urethra": ("US", 853, (22, 22)),
}
# Fills by category or risk group, most severe first. Each stays legible under black text.
SEVERITY_FILLS = {
    "PI-RADS 5": "#e8564c",
    "PI-RADS 4": "#f79a8c",
    "PI-RADS 3": "#ffd166",
    "PI-RADS 2": "#a9d8a0",
    "PI-RADS 1": "#d3ecce",
    "PI-RADS X": "#cdbfe6",
    "High risk": "#e8564c",
    "Intermediate risk": "#ffd166",
    "Low risk": "#a9d8a0",
    "Finding": "#f79a8c",
}
UNASSESSED_FILL = "#aab2bd"
_PZ_FILL, _OTHER_FILL, _STROKE = "#dcebf7", "#f6f8fa", "#535e6c"


def draw_sector_diagram(
    entries: Sequence[LesionEntry], assessed: Literal["all", "gland", "pz"]
) -> Drawing:
    """Draw the 41 sectors, seen from the feet, each shaded by its most severe lesion.

    Parameters
    ----------
    entries : list of LesionEntry
    assessed : {"all", "gland", "pz"}
        The sectors outside this part are grey.

    Returns
    -------
    Drawing
    """
    polygons, labels = [], []
    for level, (centre_x, scale) in _LEVEL_PLACEMENTS.items():
        labels.append(DrawingLabel(level.capitalize(), centre_x, _CENTRE_Y - 88, 13))
        for text, sign in (("R", -1), ("L", 1)):
            labels.append(
                DrawingLabel(text, centre_x + sign * (100 * scale + 9), _CENTRE_Y + 4, 12)
            )
    for name, text, points, (x, y) in _generate_sector_shapes():
        lesions = [entry for entry in entries if name in (entry.measured.sectors or ())]
        zone = get_sector_zone(name)
        is_assessed = assessed == "all" or zone == "PZ" or (assessed == "gland" and bool(zone))
        fill = UNASSESSED_FILL if not is_assessed else _PZ_FILL if zone == "PZ" else _OTHER_FILL
        if lesions:
            severities = {entry.severity for entry in lesions}
            fill = next(colour for key, colour in SEVERITY_FILLS.items() if key in severities)
            numbers = ",".join(map(str, sorted(entry.number for entry in lesions)))
            labels.append(DrawingLabel(numbers, x, y + 10, 12))
        polygons.append(DrawingPolygon(points.round(1).ravel().tolist(), fill, _STROKE, name))
        labels.append(DrawingLabel(text, x, y - 2 if lesions else y + 3))
    shown = [key for key in SEVERITY_FILLS if any(entry.severity == key for entry in entries)]
    for index, severity in enumerate(shown):
        polygons.append(_create_rectangle(135 * index, 20, SEVERITY_FILLS[severity], 200))
        labels.append(DrawingLabel(severity, 135 * index + 25, 204, 12, "start"))
    return Drawing("Sector diagram", 210 if shown else 188, polygons, labels)


def draw_colour_legend(contour_colours: Mapping[str, str], scale_name: str | None) -> Drawing:
    """Draw each named contour's colour and, if `scale_name` is given, the overlay's scale."""
    polygons, labels, x = [], [], 0.0
    for name, colour in contour_colours.items():
        polygons += [_create_rectangle(x, 20, "#333333"), _create_rectangle(x, 20, colour, 11, 4)]
        labels.append(DrawingLabel(name, x + 25, 15, 12, "start"))
        x += 42 + 6.5 * len(name)
    if scale_name:
        labels.append(DrawingLabel(f"{scale_name} 0", x, 15, 12, "start"))
        x += 7 * len(scale_name) + 12
        labels.append(DrawingLabel("1", x + 138, 15, 12))
        for step, (*rgb, opacity) in enumerate(get_colour_table()[::8].tolist()):
            blended = bytes(round(85 + (channel - 85) * opacity / 255) for channel in rgb)
            polygons.append(_create_rectangle(x + 4 * step, 4.5, f"#{blended.hex()}"))
    return Drawing("Key to the colours", 22, polygons, labels)


def _generate_sector_shapes() -> Iterator[tuple[str, str, Array, Sequence[float]]]:
    """Yield each sector's name, label text, polygon and label position."""
    for level in LEVELS:
        centre_x, scale = _LEVEL_PLACEMENTS[level]
        for side in SIDES:
            factors = np.array([1 if side == "left" else -1, 1]) * scale
            for part in (part for part in _SECTOR_SHAPES if part in ZONES[level]):
                borders, position = _SECTOR_SHAPES[part]
                points = np.vstack([*map(_sample_bezier_curve, borders), position])
                points = points * factors + (centre_x, _CENTRE_Y)
                yield f"{side} {level} {part}", part, points[:-1], points[-1].round(1).tolist()
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    for name, (text, centre_x, radii) in _EXTRAPROSTATIC_SHAPES.items():
        yield name, text, circle * radii + (centre_x, _CENTRE_Y), (centre_x, _CENTRE_Y)


def _create_rectangle(
    left: float, width: float, fill: str, centre_y: float = 11, height: float = 12
) -> DrawingPolygon:
    right, top, bottom = left + width, centre_y - height / 2, centre_y + height / 2
    return DrawingPolygon([left, top, right, top, right, bottom, left, bottom], fill)


def _sample_bezier_curve(control_points: Sequence[tuple[int, int]]) -> Array:
    """Sample a Bézier curve at 8 points, by de Casteljau's algorithm."""
    points, fractions = np.array(control_points, float)[:, None], np.linspace(0, 1, 8)[:, None]
    while len(points) > 1:
        points = points[:-1] * (1 - fractions) + points[1:] * fractions
    return points[0]
