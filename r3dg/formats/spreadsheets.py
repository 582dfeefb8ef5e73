"""Excel workbooks: read as the text that their cells show, and written so that text stays text."""

import datetime
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from r3dg.errors import DataError, first_line
from r3dg.runtime.progress import printable

WIDE_COLUMNS = {"text": 70, "video": 30, "value": 70}  # in characters
LARGE_BYTES, MOST_EMPTY_ROWS = 5e6, 50_000  # unpacked; and one after another


def read_sheets(path: Path) -> list[list[tuple[int, list[str]]]]:
    """Each sheet's rows that are not empty, with their numbers."""
    try:
        with ZipFile(path) as archive:
            is_large = sum(member.file_size for member in archive.infolist()) > LARGE_BYTES
        with (
            warnings.catch_warnings(action="ignore"),  # of styles that it does not know
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            return [list(_filled_rows(sheet, is_large=is_large)) for sheet in workbook]
    except Exception as error:  # a damaged or foreign file fails in many ways
        raise DataError(f"Cannot read {path} as a workbook: {first_line(error)}. Save it again, or as CSV.") from error


def _filled_rows(sheet: Any, *, is_large: bool) -> Iterator[tuple[int, list[str]]]:
    """Empty rows cost nothing, unless the file spells each one out. Then it is large, and a million take 15 s."""
    sheet.reset_dimensions()  # one formatted cell in a far corner would make every row that wide
    latest = 0
    for number, row in enumerate(sheet.rows, 1):
        if any(cell.value is not None for cell in row):
            latest = number
            yield number, list(map(_shown, row))
        elif is_large and number - latest > MOST_EMPTY_ROWS:
            raise ValueError(f"more than {MOST_EMPTY_ROWS:,} empty rows follow row {latest}, so delete them")


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        # Excel takes a typed 1:30 for hours and minutes, and shows it as typed. In a transcript it means 90 s.
        has_seconds = "s" in cell.number_format.lower()
        return str(round(value.total_seconds() / (1 if has_seconds else 60), 3))
    return "" if value is None else str(value)


def write_sheets(path: Path, sheets: Mapping[str, Iterable[Sequence[object]]]) -> None:
    """Each sheet's first row is its header."""
    workbook = openpyxl.Workbook(write_only=True)
    for title, content in sheets.items():
        sheet, rows = workbook.create_sheet(title), iter(content)
        header = next(rows)
        sheet.freeze_panes = "A2"
        for number, name in enumerate(map(str, header), 1):
            sheet.column_dimensions[get_column_letter(number)].width = WIDE_COLUMNS.get(name, max(11, len(name) + 2))
        sheet.append([_text_cell(sheet, str(name), bold=True) for name in header])
        for row in rows:
            sheet.append([_text_cell(sheet, value) if isinstance(value, str) else value for value in row])
    # Written to a full disk, its archive would stay open and fail again later.
    workbook.save(content := io.BytesIO())
    path.write_bytes(content.getbuffer())


def _text_cell(sheet: Any, text: str, *, bold: bool = False) -> Any:
    cell = WriteOnlyCell(sheet, printable(text))
    cell.data_type = "s"  # what starts with = would be a formula
    if bold:
        cell.font = Font(bold=True)
    return cell
