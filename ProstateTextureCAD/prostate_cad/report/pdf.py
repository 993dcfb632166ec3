"""The report of one study as a PDF, laid out by ReportLab."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

from reportlab import platypus, rl_config
from reportlab.graphics import shapes
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle

from .. import __version__
from .document import Block, Document, Drawing, PictureRow, TableBlock, TextBlock, TileRow
from .fonts import BOLD, REGULAR, FontMapper

rl_config.useA85 = False  # ASCII85 encoding of the pictures would take most of the time

_MARGIN = 40  # points
_WIDTH = A4[0] - 2 * _MARGIN
_TEXT_COLOUR, _MUTED_COLOUR, _RULE_COLOUR, _TILE_COLOUR = map(
    HexColor, ("#1b2430", "#535e6c", "#c9d0d9", "#eef1f5")
)
_FOOTER = (
    f"ProstateTextureCAD {__version__}. Research use only: not a medical device, not for diagnosis."
)


def _create_style(size: float, **changes: Any) -> ParagraphStyle:
    defaults = {"fontName": REGULAR, "textColor": _TEXT_COLOUR, "spaceAfter": 4}
    return ParagraphStyle("", fontSize=size, leading=1.35 * size, **defaults | changes)


_BOX_STYLE = {
    "borderPadding": 5,
    "leftIndent": 5,
    "rightIndent": 5,
    "spaceBefore": 9,
    "spaceAfter": 10,
}
_STYLES = {
    "title": _create_style(15, fontName=BOLD, spaceAfter=8),
    "heading": _create_style(10.5, fontName=BOLD, spaceBefore=10, keepWithNext=True),
    "headline": _create_style(12.5, fontName=BOLD, spaceAfter=6),
    "tile": _create_style(12.5, fontName=BOLD, spaceAfter=0),
    "plain": _create_style(8.5),
    "cell": _create_style(7.8),
    "muted": _create_style(7.2, textColor=_MUTED_COLOUR, spaceBefore=2),
    "flag": _create_style(8.5, backColor=HexColor("#fff3dc"), **_BOX_STYLE),
    "impression": _create_style(9, borderColor=_RULE_COLOUR, borderWidth=0.7, **_BOX_STYLE),
}


def render_pdf(document: Document) -> tuple[bytes, str | None]:
    """Render a document on A4 pages. Also returns a caution if any text needed a fallback."""
    factory = _FlowableFactory()
    header_lines = filter(None, (document.patient, document.header))
    header = factory.create_paragraph("", "plain", bold="\n".join(header_lines))
    story = [factory.create_paragraph(document.title, "title")]
    for section in document.sections:
        parts = [factory.create_paragraph(section.title, "heading")] if section.title else []
        parts += [factory.create_flowable(block) for block in section.blocks]
        story += [platypus.PageBreak()] if section.starts_page else []
        story += parts if section.may_split else [platypus.KeepTogether(parts)]
    if caution := factory.font_mapper.caution:
        story.insert(1, factory.create_paragraph(caution, "flag"))
    top = 36 + header.wrap(_WIDTH, A4[1])[1]

    def draw_header_and_footer(canvas: Any, template: Any) -> None:
        header.drawOn(canvas, _MARGIN, A4[1] - top + 10)
        canvas.setStrokeColor(_RULE_COLOUR)
        canvas.line(_MARGIN, A4[1] - top + 6, A4[0] - _MARGIN, A4[1] - top + 6)
        canvas.setFont(REGULAR, 7)
        canvas.drawString(_MARGIN, 24, _FOOTER)
        canvas.drawRightString(A4[0] - _MARGIN, 24, f"Page {template.page}")

    stream = BytesIO()
    frame = platypus.Frame(_MARGIN, _MARGIN, _WIDTH, A4[1] - _MARGIN - top, 0, 0, 0, 0)
    pages = [platypus.PageTemplate(frames=[frame], onPage=draw_header_and_footer)]
    metadata = {
        "title": document.title,
        "author": "",
        "subject": "",
        "creator": "ProstateTextureCAD",
    }
    platypus.BaseDocTemplate(stream, pagesize=A4, pageTemplates=pages, **metadata).build(story)
    return stream.getvalue(), caution


class _FlowableFactory:
    """Converts a document's blocks into ReportLab's flowables."""

    def __init__(self) -> None:
        self.font_mapper = FontMapper()

    def create_paragraph(self, text: str, style: str, bold: str = "") -> Any:
        opening = f'<font name="{BOLD}">{self.font_mapper.to_markup(bold)}</font> ' if bold else ""
        return platypus.Paragraph(opening + self.font_mapper.to_markup(text), _STYLES[style])

    def create_flowable(self, block: Block) -> Any:
        match block:
            case TextBlock(text, style, bold):
                return self.create_paragraph(text, style, bold)
            case TileRow(tiles):
                cells = [
                    [self.create_paragraph(value, "tile"), self.create_paragraph(caption, "muted")]
                    for value, caption in tiles
                ]
                background, gaps = (
                    ("BACKGROUND", _TILE_COLOUR),
                    ("INNERGRID", 5, HexColor("#ffffff")),
                )
                return _create_table(
                    [cells], [1] * len(cells), background, gaps, ("LEFTPADDING", 9)
                )
            case TableBlock(header, rows, widths):
                header_cells = (
                    [[self.create_paragraph(cell, "muted") for cell in header]] if header else []
                )
                body = [[self.create_paragraph(cell, "cell") for cell in row] for row in rows]
                return _create_table(header_cells + body, widths, ("LINEBELOW", 0.4, _RULE_COLOUR))
            case PictureRow():
                return _create_table(
                    [list(self._create_picture_cells(block))],
                    [1] * block.column_count,
                    ("TOPPADDING", 0),
                )
            case _:
                return _create_drawing(block)

    def _create_picture_cells(self, row: PictureRow) -> Iterator[list[Any]]:
        for picture in row.pictures:
            max_width = _WIDTH / row.column_count - 3
            image = platypus.Image(
                BytesIO(picture.jpeg), max_width, 1.5 * max_width, "proportional"
            )
            yield [image, self.create_paragraph(picture.caption, "muted")]
        yield from [[]] * (row.column_count - len(row.pictures))


def _create_table(cells: list[list[Any]], widths: Sequence[float], *style: tuple[Any, ...]) -> Any:
    """Create a table as wide as the page. Each command of `style` applies to all cells."""
    defaults = [("VALIGN", "TOP"), ("LEFTPADDING", 0), ("RIGHTPADDING", 3), ("BOTTOMPADDING", 2)]
    commands = [(name, (0, 0), (-1, -1), *values) for name, *values in (*defaults, *style)]
    columns = [_WIDTH * width / sum(widths) for width in widths]
    is_text = isinstance(cells[0][0], platypus.Paragraph)  # a row of pictures is never split
    return platypus.Table(cells, columns, style=commands, spaceAfter=4, splitInRow=is_text)


def _create_drawing(block: Drawing) -> Any:
    scale = _WIDTH / block.WIDTH
    drawing = shapes.Drawing(_WIDTH, block.height * scale, transform=(scale, 0, 0, scale, 0, 0))
    for polygon in block.polygons:
        points = [
            block.height - value if n % 2 else value for n, value in enumerate(polygon.points)
        ]
        fill, stroke = HexColor(polygon.fill), polygon.stroke and HexColor(polygon.stroke)
        drawing.add(shapes.Polygon(points, fillColor=fill, strokeColor=stroke, strokeWidth=0.8))
    for label in block.labels:
        font = {"fontName": REGULAR, "fontSize": 0.9 * label.size, "textAnchor": label.anchor}
        drawing.add(shapes.String(label.x, block.height - label.y, label.text, **font))
    return drawing
