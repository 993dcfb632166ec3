"""Case tables: one study a row, in the forms in which spreadsheets save them."""

from __future__ import annotations

import csv
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from difflib import get_close_matches
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from ..common.errors import InputError
from ..study import INPUTS, NUMBER_INPUTS, PATH_INPUTS, get_input_names
from .numbers import UNIT_PATTERNS, normalise_name, parse_number
from .selectors import split_selector
from .sheets import MAX_HEADER_ROW, convert_data_frame, read_sheets

MAX_CASES = 100_000
SUMMARY_NAME = "summary.csv"

_LOG = logging.getLogger(__name__)
_RESERVED_CASE_NAMES = {  # files that are written beside the cases' directories
    *(SUMMARY_NAME, "lesions.csv", "index.html", "report.html"),
    *("worklist.json", "progress.json", "follow-up.json", "review.json"),
}
_WINDOWS_DEVICE = r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?"
_MAX_NAME_BYTES = 200
_IMAGE_COLUMNS = get_input_names("image", "series", "ultrasound", "dicom")
_COLUMNS = {"case", "patient", "cancer", "pirads", "date", *INPUTS}
_COLUMN_ALIASES = {"t2w": "t2"} | dict.fromkeys(("bvalue", "bval", "highbval"), "high_b_value")
_COLUMNS_BY_HEADING = {name.replace("_", ""): name for name in sorted(_COLUMNS)} | _COLUMN_ALIASES
_READER_HEADING = re.compile(r"lesionreader(\d{1,2})")
_DATE_FORMATS = ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y")
_MISSING_VALUES = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"}


class DataFrameLike(Protocol):
    """A pandas DataFrame. pandas is not a dependency."""

    def to_csv(self) -> Any:
        """Return the table as CSV text."""


Table = str | Path | DataFrameLike


@dataclass(frozen=True)
class CaseRow:
    """One study to be read. `inputs` are the keyword arguments of `load_study`."""

    name: str
    inputs: Mapping[str, Any]
    patient: str = ""  # studies of one patient stay in one fold
    cancer: bool | None = None
    pirads: int | None = None
    date: date | None = None  # of the scan
    readers: tuple[str, ...] = ()  # several readers' lesion masks, whose overlap is the label
    reader_dice: float | None = None  # if that overlap has been computed already
    has_model_lesion_mask: bool = False  # a lesion's mask is a model's, accepted without edits
    unlabelled_reason: str | None = None  # why a training set has no label for this study
    location: str = ""  # the table and row, for messages
    error: str | None = None  # why the row is unusable
    attributes: Mapping[str, str] = field(default_factory=dict)  # every cell, by its heading

    @property
    def display_name(self) -> str:
        """The name of the case for messages."""
        return f"{self.location} ({self.name})" if self.location else self.name


@dataclass(frozen=True)
class TableRow:
    """One non-empty row below a table's header."""

    number: int  # as a spreadsheet shows it
    cells: Mapping[str, str]  # by known column, such as `psa` for the heading "PSA [ng/ml]"
    attributes: Mapping[str, str]  # by heading as written, for all columns
    decimal_mark: str
    error: str | None = None  # if its cell count differs from the header's


def read_cases(path: Table) -> list[CaseRow]:
    """Read a case table.

    Parameters
    ----------
    path : str, Path or pandas.DataFrame
        A CSV or .xlsx file, whose paths are relative to its directory; or a DataFrame, whose paths
        are relative to the working directory.

    Returns
    -------
    list of CaseRow
        An unusable row has an `error`.

    Raises
    ------
    InputError
        If the table is unreadable, has no header or no case, or exceeds a limit.
    """
    name, base_directory = "DataFrame", Path.cwd()
    if isinstance(path, str | Path):
        name, base_directory = Path(path).name, Path(path).absolute().parent
    cases: list[CaseRow] = []
    row_numbers: dict[str, int] = {}
    patients: dict[str, str] = {}
    expected = "a case column and a t2, dicom or ultrasound column"
    for row in read_table_rows(path, _is_case_header, expected):
        if len(cases) == MAX_CASES:
            raise InputError(
                f"{_describe_table(path)} has more than {MAX_CASES:,} cases: split it."
            )
        location = f"{name}, row {row.number}"
        case = CaseRow(row.cells["case"], {}, location=location, attributes=row.attributes)
        try:
            _validate_path_component(case.name)
            first_number = row_numbers.setdefault(normalise_name(case.name), row.number)
            if first_number != row.number:
                raise InputError(f"row {first_number} has the same case name.")
            case = _parse_row(case, row, base_directory)
        except InputError as error:
            case = replace(case, error=str(error))
        patient = row.cells.get("patient", "")
        if not is_missing_value(patient):
            case = replace(case, patient=patients.setdefault(normalise_name(patient), patient))
        cases.append(case)
    if not cases:
        raise InputError(f"{_describe_table(path)} has a header but no cases.")
    return cases


def read_table_rows(
    table: Table,
    is_header: Callable[[Collection[str]], bool],
    expected_columns: str,
    *,
    warn_ignored: bool = True,
) -> Iterator[TableRow]:
    """Find a table's header, and yield the rows below it.

    Parameters
    ----------
    table : str, Path or pandas.DataFrame
    is_header : callable
        Given a row's cells, each as its known column or else in lower case without punctuation,
        returns whether it is the header.
    expected_columns : str
        What the header must have, for the error message.
    warn_ignored : bool
        Log a warning for each heading that nearly names a column of a case table.

    Raises
    ------
    InputError
        If the table is unreadable, has no header, or has a column twice.
    """
    name = _describe_table(table)
    is_file = isinstance(table, str | Path)
    for sheet in read_sheets(Path(str(table))) if is_file else [convert_data_frame(table)]:
        rows = enumerate(sheet.rows, 1)
        for number, headings in islice(rows, MAX_HEADER_ROW):
            while headings and not headings[-1]:
                headings.pop()
            if is_header([_match_column(text) or normalise_heading(text) for text in headings]):
                columns = _resolve_columns(headings, f"{name}, row {number}", warn_ignored)
                break
        else:
            continue
        column_count, delimiter = len(columns), sheet.delimiter
        for number, cells in rows:
            if not any(cells) or cells[:column_count] == headings:
                continue
            if delimiter and any(
                "\n" in c and c.count(delimiter) >= column_count - 1 for c in cells
            ):
                raise InputError(f"{name}, row {number}: a quotation mark is never closed.")
            error = None
            if delimiter and (any(cells[column_count:]) or len(cells) < column_count):
                error = f"it has {len(cells)} cells, and the header {column_count}."
            cells += [""] * (column_count - len(cells))
            yield TableRow(
                number,
                {column: cell for column, cell in zip(columns, cells, strict=False) if column},
                {heading: cell for heading, cell in zip(headings, cells, strict=False) if heading},
                "," if delimiter == ";" else ".",
                error,
            )
        return
    raise InputError(
        f"{name} has no header row with {expected_columns}. A table is an .xlsx file, or text "
        "separated by commas, semicolons or tabs."
    )


def is_missing_value(cell: str) -> bool:
    """Return whether `cell` is empty, or a placeholder such as "NA" or "-"."""
    return cell.casefold() in _MISSING_VALUES


def validate_case_name(name: str) -> None:
    """Raise InputError if `name` cannot be the name of a result directory on every system."""
    _validate_path_component(name)
    if re.search('[*?"<>|]| $', name) or re.fullmatch(_WINDOWS_DEVICE, name.casefold()):
        raise InputError(
            "Windows cannot store a directory of this case's name: it allows none of "
            "* ? \" < > |, nor a device's name such as CON, NUL or COM1."
        )


def encode_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Encode `rows` as UTF-8 CSV in which no text is a spreadsheet formula. None is empty."""
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([_format_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode()


def _format_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _describe_table(table: Table) -> str:
    return str(table) if isinstance(table, str | Path) else "The DataFrame"


def _is_case_header(columns: Collection[str]) -> bool:
    return "case" in columns and any(column in columns for column in _IMAGE_COLUMNS)


def _validate_path_component(name: str) -> None:
    if not name:
        raise InputError("the case has no name.")
    if re.search(r"[/\\:\x00-\x1f]|^\.|\.$", name) or name.casefold() in _RESERVED_CASE_NAMES:
        raise InputError(
            "the case name must be a valid directory name: no slash, colon or line break, no dot "
            f"at either end, and not that of a result, such as {SUMMARY_NAME}."
        )
    if len(name.encode()) > _MAX_NAME_BYTES:
        raise InputError(f"the case name is longer than {_MAX_NAME_BYTES} bytes.")


def _resolve_columns(
    headings: Sequence[str], location: str, warn_ignored: bool
) -> list[str | None]:
    """Return each heading's column or None, and log a warning for one that nearly matches."""
    keys = [normalise_heading(heading) for heading in headings]
    # A column's own name takes precedence over its aliases.
    redundant = {a for a, column in _COLUMN_ALIASES.items() if normalise_heading(column) in keys}
    columns = [None if key in redundant else _match_column(key) for key in keys]
    if duplicates := [column for column in columns if column and columns.count(column) > 1]:
        raise InputError(f"{location}: two columns are named {duplicates[0]}.")
    absent = {key: column for key, column in _COLUMNS_BY_HEADING.items() if column not in columns}
    for heading, key, column in zip(headings, keys, columns, strict=True):
        words = re.findall(r"[^\W_]+", normalise_name(heading))
        similar = get_close_matches(key[:50], absent, 1, 0.75) or [
            word for word in words if word in absent and len(word) > 1
        ]
        if similar and not column and warn_ignored:
            _LOG.warning(
                '%s: the column "%s" is ignored. If it is %s, give it that heading%s.',
                *(location, heading, name := absent[similar[0]]),
                f" and values in {INPUTS[name].unit}" if name in NUMBER_INPUTS else "",
            )
    return columns


def _match_column(heading: str) -> str | None:
    """Return the column that a heading such as "High-b value" or "PSA [ng/ml]" denotes."""
    key = normalise_heading(heading)
    if reader := _READER_HEADING.fullmatch(key):
        return f"lesion_reader_{int(reader[1])}"
    for prefix, column in _COLUMNS_BY_HEADING.items():
        if key.startswith(prefix):
            unit = UNIT_PATTERNS.get(column, "").replace("/", "")
            if re.fullmatch(f"((in)?({unit}))?", key.removeprefix(prefix)):
                return column
    return None


def normalise_heading(heading: str) -> str:
    """Return a heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", normalise_name(heading))


def _parse_row(case: CaseRow, row: TableRow, base_directory: Path) -> CaseRow:
    if row.error:
        raise InputError(row.error)
    cells = {column: cell for column, cell in row.cells.items() if not is_missing_value(cell)}
    if cells.get("high_b_value", "").lower().endswith((".bval", ".bvals")):
        del cells["high_b_value"]  # a "bval" column of files, which are found by their names
    paths = {
        column: _resolve_path(column, cell, base_directory)
        for column, cell in cells.items()
        if column in PATH_INPUTS or column.startswith("lesion_reader")
    }
    numbers = {
        column: parse_number(column, cell, row.decimal_mark)
        for column, cell in cells.items()
        if column in (*NUMBER_INPUTS, "cancer", "pirads")
    }
    readers = tuple(paths.pop(column) for column in sorted(paths) if column not in PATH_INPUTS)
    cancer, pirads = numbers.pop("cancer", None), numbers.pop("pirads", None)
    if not any(column in paths for column in _IMAGE_COLUMNS):
        raise InputError("it names no image.")
    if readers and "lesion" in paths:
        raise InputError("it has both a lesion and readers' lesions: keep one or the other.")
    if cancer not in (None, 0, 1):
        raise InputError(f'cancer is "{cells["cancer"]}": it must be 0, 1 or empty.')
    if pirads not in (None, 1, 2, 3, 4, 5):
        raise InputError(f'pirads is "{cells["pirads"]}": it must be 1 to 5, or empty.')
    return replace(
        case,
        inputs=paths | numbers,
        cancer=None if cancer is None else bool(cancer),
        pirads=None if pirads is None else int(pirads),
        date=_parse_date(cells["date"], case.display_name) if "date" in cells else None,
        readers=readers,
    )


def _parse_date(cell: str, case_name: str) -> date | None:
    """Only follow-up requires dates, so an ambiguous one is a warning and not an error."""
    dates = set()
    with suppress(ValueError):
        iso_text = re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", cell)
        dates.add(datetime.fromisoformat(iso_text).date())
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            dates.add(datetime.strptime(cell, date_format).date())
    if len(dates) == 1:
        return dates.pop()
    _LOG.warning('%s: the date "%s" is ignored. Write it as 2024-03-31.', case_name, cell)
    return None


def _resolve_path(column: str, cell: str, base_directory: Path) -> str:
    """Return `cell` as an absolute path that exists, with its selector."""
    path = base_directory / cell.replace("\\", "/")
    try:
        if split_selector(path)[0].exists():
            return str(path)
    except OSError as error:
        raise InputError(f"the {column} file {cell} cannot be read ({error.strerror}).") from error
    raise InputError(f"the {column} file {path} does not exist.")
