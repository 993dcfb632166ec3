"""The document model of a report. `content` builds it; `page` and `pdf` render it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .picture import Picture


@dataclass(frozen=True)
class TextBlock:
    """A paragraph of plain text, in which line breaks count, after an optional `bold` opening."""

    text: str
    style: Literal["plain", "headline", "impression", "flag", "muted"] = "plain"
    bold: str = ""


@dataclass(frozen=True)
class TileRow:
    """Key values side by side, each a value and its caption."""

    tiles: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class TableBlock:
    """A table of plain text, in which line breaks count."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    widths: Sequence[float]  # relative


@dataclass(frozen=True)
class PictureRow:
    """One row of pictures, `column_count` of which would fill the width."""

    pictures: Sequence[Picture]
    column_count: int


@dataclass(frozen=True)
class DrawingPolygon:
    points: Sequence[float]  # x, y, x, y...
    fill: str
    stroke: str | None = None
    name: str = ""


@dataclass(frozen=True)
class DrawingLabel:
    text: str
    x: float
    y: float  # of the baseline
    size: float = 9
    anchor: Literal["start", "middle"] = "middle"


@dataclass(frozen=True)
class Drawing:
    """Polygons and labels, with y downwards, on a canvas whose `WIDTH` is scaled to the page."""

    WIDTH = 880
    title: str
    height: float
    polygons: Sequence[DrawingPolygon]
    labels: Sequence[DrawingLabel]


Block = TextBlock | TileRow | TableBlock | PictureRow | Drawing


@dataclass(frozen=True)
class DocumentSection:
    title: str  # empty for none
    blocks: Sequence[Block]
    may_split: bool = False  # over pages
    starts_page: bool = False


@dataclass(frozen=True)
class Document:
    title: str
    header: str  # on every printed page
    sections: Sequence[DocumentSection]
    patient: str = ""  # the patient's identity, also on every printed page
