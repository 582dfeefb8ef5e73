"""Reads Excel workbooks as the text that their cells show, and writes them so that text stays text."""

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
from r3dg.formats import times
from r3dg.runtime.progress import printable

COLUMN_WIDTHS = {"text": 70, "video": 30, "value": 70}  # in characters
MIN_COLUMN_WIDTH = 11
LARGE_BYTES = 5e6  # unpacked
MAX_EMPTY_ROWS = 50_000  # one after another, in a large workbook


def read_sheets(path: Path) -> list[list[tuple[int, list[str]]]]:
    """Returns each sheet's rows that are not empty, with their numbers."""
    try:
        with ZipFile(path) as archive:
            is_large = sum(member.file_size for member in archive.infolist()) > LARGE_BYTES
        with (
            warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles that it does not know
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            return [list(_filled_rows(sheet, is_large=is_large)) for sheet in workbook]
    except Exception as error:  # a damaged or foreign file fails in many ways
        raise DataError(f"Cannot read {path} as a workbook: {first_line(error)}. Save it again, or as CSV.") from error


def _filled_rows(sheet: Any, *, is_large: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the cells of each row that is not empty.

    Empty rows cost nothing, unless the file spells each one out. Then it is large, and a million take 15 s.
    """
    sheet.reset_dimensions()  # one formatted cell in a far corner would make every row that wide
    last_filled = 0
    for number, row in enumerate(sheet.rows, 1):
        if any(cell.value is not None for cell in row):
            last_filled = number
            yield number, [_cell_text(cell) for cell in row]
        elif is_large and number - last_filled > MAX_EMPTY_ROWS:
            raise ValueError(f"more than {MAX_EMPTY_ROWS:,} empty rows follow row {last_filled}, so delete them")


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time | datetime.timedelta):
        return str(times.from_excel(value, cell.number_format))
    return "" if value is None else str(value)


def write_sheets(path: Path, sheets: Mapping[str, Iterable[Sequence[object]]]) -> None:
    """Writes a workbook, given each sheet's title and rows. A sheet's first row is its header."""
    workbook = openpyxl.Workbook(write_only=True)
    for title, content in sheets.items():
        sheet = workbook.create_sheet(title)
        rows = iter(content)
        header = [str(name) for name in next(rows)]
        sheet.freeze_panes = "A2"
        for number, name in enumerate(header, 1):
            width = COLUMN_WIDTHS.get(name, max(MIN_COLUMN_WIDTH, len(name) + 2))
            sheet.column_dimensions[get_column_letter(number)].width = width
        sheet.append([_text_cell(sheet, name, bold=True) for name in header])
        for row in rows:
            sheet.append([_text_cell(sheet, value) if isinstance(value, str) else value for value in row])
    # It is saved to memory first. On a full disk, openpyxl would leave its archive open, and fail again later.
    buffer = io.BytesIO()
    workbook.save(buffer)
    path.write_bytes(buffer.getbuffer())


def _text_cell(sheet: Any, text: str, *, bold: bool = False) -> Any:
    cell = WriteOnlyCell(sheet, printable(text))
    cell.data_type = "s"  # what starts with = would be a formula
    if bold:
        cell.font = Font(bold=True)
    return cell
