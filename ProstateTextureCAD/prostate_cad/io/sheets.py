"""Read the cells of an Excel workbook, a CSV file or a DataFrame, as text."""

from __future__ import annotations

import csv
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from ..common.errors import InputError
from .limits import read_limited_bytes

MAX_TABLE_MB = 32
MAX_HEADER_ROW = 30

_MAX_UNPACKED_MB = 128
_MAX_ROWS, _MAX_COLUMNS, _MAX_CELLS = 1_048_576, 2000, 20_000_000
_MAX_LINE_LENGTH = 100_000


@dataclass(frozen=True)
class Sheet:
    """The rows of a table, which are read on demand."""

    rows: Iterator[list[str]]
    delimiter: str = ""  # of a text file


def read_sheets(path: Path) -> Iterator[Sheet]:
    """Yield each sheet of a workbook; or a text file's rows, as each usual delimiter splits them.

    Raises InputError, also while rows are read, if the file is unreadable or exceeds a limit.
    """
    content = read_limited_bytes(path, MAX_TABLE_MB)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from (Sheet(_read_worksheet(sheet, path)) for sheet in _open_workbook(content, path))
        return
    from bs4 import UnicodeDammit

    # A byte-order mark takes precedence, as in Excel's UTF-16. Otherwise these are tried in order.
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    yield from (Sheet(_read_csv_rows(text, delimiter, path), delimiter) for delimiter in ",;\t")


def convert_data_frame(frame: Any) -> Sheet:
    """Convert a pandas DataFrame. A named index is a column, and a missing value is empty."""
    text = frame.to_csv(index=any(frame.index.names), float_format="%.15g")
    return Sheet(_read_csv_rows(text, ",", "The DataFrame"))


def _read_csv_rows(text: str, delimiter: str, name: object) -> Iterator[list[str]]:
    def read_lines() -> Iterator[str]:
        for number, line in enumerate(StringIO(text, newline=""), 1):
            if number > _MAX_ROWS or len(line) > _MAX_LINE_LENGTH:
                raise InputError(
                    f"{name} is over the limits of {_MAX_ROWS:,} lines and {_MAX_LINE_LENGTH:,} "
                    "characters a line."
                )
            yield line

    try:
        for row in csv.reader(read_lines(), delimiter=delimiter, skipinitialspace=True):
            yield [cell.strip() for cell in row] if any(row) else []
    except csv.Error as error:
        raise InputError(f"{name} is not a readable CSV table ({error}).") from error


def _open_workbook(content: bytes, path: Path) -> list[Any]:
    from openpyxl import load_workbook

    with _translate_workbook_errors(path):
        unpacked_bytes = sum(part.file_size for part in ZipFile(BytesIO(content)).infolist())
        if unpacked_bytes > _MAX_UNPACKED_MB << 20:
            raise InputError(f"{path} is too large: the limit is {_MAX_UNPACKED_MB} MB unpacked.")
        with warnings.catch_warnings(action="ignore"):  # about styles that it discards
            return list(load_workbook(BytesIO(content), read_only=True, data_only=True).worksheets)


def _read_worksheet(sheet: Any, path: Path) -> Iterator[list[str]]:
    """Read only as many columns as the rows that may be the header have.

    openpyxl pads each row to its last cell, which may be an empty, formatted one far to the right.
    """
    with _translate_workbook_errors(path):
        sheet.reset_dimensions()  # other programs state them incorrectly
        top_rows = sheet.iter_rows(max_row=MAX_HEADER_ROW, max_col=_MAX_COLUMNS, values_only=True)
        column_count = max(
            (index + 1 for row in top_rows for index, v in enumerate(row) if v is not None),
            default=0,
        )
        rows = sheet.iter_rows(max_col=column_count, values_only=True) if column_count else ()
        for number, row in enumerate(rows, 1):
            is_empty = row.count(None) == len(row)
            if number > _MAX_ROWS or (number * column_count > _MAX_CELLS and not is_empty):
                raise InputError(f"{path} is too large: the limit is {_MAX_CELLS:,} cells.")
            yield [] if is_empty else ["" if value is None else str(value).strip() for value in row]


@contextmanager
def _translate_workbook_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise their own types
        raise InputError(f"{path} is not a readable workbook: save it again as .xlsx.") from error
