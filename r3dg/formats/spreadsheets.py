"""Excel workbooks: read as the text that their cells show, and written so that text stays text."""

import datetime
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from r3dg.errors import DataError, first_line
from r3dg.runtime.progress import printable

WIDE_COLUMNS = {"text": 70, "video": 30, "value": 70}  # in characters


def read_sheets(path: Path) -> list[list[list[str]]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            return [
                [list(map(_shown, row)) for row in sheet.rows] for sheet in openpyxl.load_workbook(path, data_only=True)
            ]
    except Exception as error:  # a damaged or foreign file fails in many ways
        raise DataError(f"Cannot read {path} as a workbook: {first_line(error)}. Save it again, or as CSV.") from error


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
    with path.open("wb") as file:
        workbook.save(file)


def _text_cell(sheet: Any, text: str, *, bold: bool = False) -> Any:
    cell = WriteOnlyCell(sheet, printable(text))
    cell.data_type = "s"  # what starts with = would be a formula
    if bold:
        cell.font = Font(bold=True)
    return cell
