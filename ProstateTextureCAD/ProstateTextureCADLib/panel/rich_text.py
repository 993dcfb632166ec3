"""Qt rich text. Text from users and files is escaped here."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape

WARNING_STYLE = "color: #3d2600; background: #ffe3a3"  # for a widget

# The engine's messages refer to the command line. These are the panel's equivalents.
_COMMAND_SYNTAX = {
    r"(as )?STUDY:SERIES_NUMBER": "from its list under Inputs",
    r"--pixel-mm": "its field under Inputs",
    r"with `prostate-cad train`": "under Training",
    r"by its index, from FILE:0 to FILE:\d+": "in Slicer, and choose it under Inputs",
    r"with FILE:NAME or FILE:LABEL": "under Segment",
}
_COLUMN_GAP = "&nbsp;" * 2  # between columns


def escape_text(text: str) -> str:
    """Return plain text as rich text, without command-line syntax."""
    for pattern, replacement in _COMMAND_SYNTAX.items():
        text = re.sub(pattern, replacement, text)
    return escape(text).replace("\n", "<br>")


def format_paragraphs(lines: Iterable[str]) -> str:
    """Return one paragraph for each line."""
    return "".join(f"<p>{escape_text(line)}</p>" for line in lines)


def format_heading(heading: str, text: str = "") -> str:
    """Return a paragraph with a bold first line."""
    return f"<p><b>{escape_text(heading)}</b>{'<br>' * bool(text)}{escape_text(text)}</p>"


def format_warning(text: str) -> str:
    """Return an amber box. Its text colour is fixed, to be legible in light and dark themes."""
    cell = f'<td style="color: #3d2600">{escape_text(text)}</td>'
    return f'<table width="100%" cellpadding="3" bgcolor="#ffe3a3"><tr>{cell}</tr></table>'


def format_table(rows: Sequence[Sequence[str]], header: Sequence[str] = ()) -> str:
    """Return a table with an optional header row."""
    lines = (
        ["".join(f'<th align="left">{escape_text(cell)}{_COLUMN_GAP}</th>' for cell in header)]
        if header
        else []
    )
    lines += ["".join(f"<td>{escape_text(cell)}{_COLUMN_GAP}</td>" for cell in row) for row in rows]
    return f'<table cellspacing="4">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
