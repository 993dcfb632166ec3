"""Text in any script as ReportLab's markup, so that nothing is silently lost from a PDF."""

from __future__ import annotations

import unicodedata
from functools import cache
from html import escape
from pathlib import Path

from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont

REGULAR, BOLD = "DejaVuSans", "DejaVuSans-Bold"
# PDF's standard fonts for Japanese, Chinese and Korean, each with an encoding that it covers.
_CID_FONT_ENCODINGS = {
    "HeiseiKakuGo-W5": "shift_jis",
    "STSong-Light": "gbk",
    "HYGothic-Medium": "euc_kr",
}
_CAUTIONS = {
    "cid": "The PDF's Chinese, Japanese or Korean text needs a font on the viewer's computer.",
    "code": "The PDF shows characters that it cannot print by their Unicode numbers, in brackets.",
}


class FontMapper:
    """Converts text to markup, and records the fallbacks that it needed."""

    def __init__(self) -> None:
        self._printable = _register_embedded_fonts()
        self._fallbacks: set[str] = set()

    @property
    def caution(self) -> str | None:
        sentences = [_CAUTIONS[fallback] for fallback in sorted(self._fallbacks)]
        return (
            " ".join([*sentences, "The HTML report has the text as typed."]) if sentences else None
        )

    def to_markup(self, text: str) -> str:
        """Escape text for a paragraph, keeping its line breaks."""
        return "".join(map(self._encode_character, unicodedata.normalize("NFC", text)))

    def _encode_character(self, character: str) -> str:
        if character == "\n":
            return "<br/>"
        if character in self._printable:
            return escape(character)
        for font, encoding in _CID_FONT_ENCODINGS.items():
            if len(character.encode(encoding, "ignore")) == 2:
                self._fallbacks.add("cid")
                return f'<font name="{_register_cid_font(font)}">{character}</font>'
        self._fallbacks.add("code")
        return f"[U+{ord(character):04X}]"


@cache
def _register_embedded_fonts() -> set[str]:
    """Register Matplotlib's DejaVu fonts, and return the characters that both render correctly.

    They have Arabic and Hebrew letters too, but ReportLab would set those from left to right.
    """
    from matplotlib import get_data_path

    directory = Path(get_data_path(), "fonts", "ttf")
    regular, bold = (TTFont(name, str(directory / f"{name}.ttf")) for name in (REGULAR, BOLD))
    pdfmetrics.registerFont(regular)
    pdfmetrics.registerFont(bold)
    shared = map(chr, regular.face.charToGlyph.keys() & bold.face.charToGlyph.keys())
    return {c for c in shared if c <= "\uffff" and unicodedata.bidirectional(c) not in ("R", "AL")}


@cache
def _register_cid_font(font: str) -> str:
    pdfmetrics.registerFont(UnicodeCIDFont(font))
    return font
