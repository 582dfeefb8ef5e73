"""Reads text files and tables as people and spreadsheets save them, and writes CSV."""

import csv
import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from r3dg.errors import DataError, first_line
from r3dg.formats import times

Cells = tuple[tuple[str, str], ...]  # some of a row's cells, each as its column's title and its text
NumberedLines = Iterator[tuple[int, list[str]]]  # each line's number and its cells
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
DELIMITERS = ",;\t|"
HEADER_SEARCH_LINES = 20  # the header is looked for this far down
# The guard is an apostrophe before a cell's text, which makes a spreadsheet leave it alone. This matches text that a
# spreadsheet would run, or rewrite as a number or date (007, 9/11), and text that only looks as if it had the guard.
NEEDS_GUARD = re.compile(r"'*([=+\-@\t\r]|(?!(0|[1-9]\d{0,10})$)\d[\d.,:/%eE+-]*$)")
INVISIBLE = re.compile("[\u200b\ufeff]")  # zero-width spaces, which come with copied text
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
AMBIGUOUS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # as in 1,500
# How R, Excel and people write that a value is missing.
MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "-", "–", "?", ".")
VOTES_PREFIX = "votes_"
MODES = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "validation": "valid",
    "val": "valid",
    "dev": "valid",
    "test": "test",
    "testing": "test",
}


def read_text(path: Path) -> str:
    """Reads a text file in whichever common encoding it has."""
    from bs4 import UnicodeDammit

    try:
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except OSError as error:
        raise DataError(f"Cannot read {path}: {first_line(error)}. Check the path.") from error
    if "\0" in text:
        raise DataError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return normalise_text(text)


def load_json(path: Path) -> Any:
    """Returns the content of a JSON file, or the list of a JSONL file's values."""
    text = read_text(path)
    if path.suffix.lower() == ".jsonl":
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    return json.loads(text)


def normalise_text(text: str) -> str:
    """Removes zero-width spaces, turns no-break spaces into spaces, and composes accents."""
    return unicodedata.normalize("NFC", INVISIBLE.sub("", text).replace("\xa0", " "))


@dataclass(frozen=True)
class Row:
    """A table's row. Its cells go by `column_name`, and an absent column reads as an empty cell."""

    path: Path
    line: int
    cells: dict[str, str]
    comma_separated: bool
    titles: dict[str, str]  # by column name: the column's title as it was typed

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, problem: str) -> DataError:
        """Returns an error that names this row's file and line."""
        return DataError(f"{self.path}, line {self.line}: {problem}.")

    def others(self, used: Container[str]) -> Cells:
        """Returns the cells of every column that has a name and is not among `used`."""
        return tuple((title, self[name]) for name, title in self.titles.items() if name and name not in used)

    def number(self, text: str) -> float | None:
        """Parses a number with a decimal point or a decimal comma. Returns None if `text` is no finite number."""
        text = re.sub("^[−–]", "-", text)
        if self.comma_separated and AMBIGUOUS_COMMA.fullmatch(text):
            raise self.error(f"{text!r} could have a decimal comma or a thousands comma. Use a decimal point")
        if not NUMBER.fullmatch(text):
            return None
        number = float(text.replace(",", "."))
        return number if math.isfinite(number) else None

    def seconds(self, column: str) -> float | None:
        """Returns the time in a cell, written as seconds, m:ss or h:mm:ss, or None if the cell is empty."""
        cell = self[column]
        if not cell:
            return None
        seconds = times.parse_cell(cell, self.number)
        if seconds is None:
            raise self.error(f"{column} is {cell!r}, which is not a time. Use seconds or h:mm:ss")
        return seconds

    def label(self, column: str = "label") -> float | str | None:
        """Returns a cell as a number or a class's name, or None if its value is missing."""
        cell = self[column]
        number = self.number(cell)
        if number is not None:
            return number
        if cell.startswith("#") and cell.endswith(("!", "?")):
            raise self.error(f"{column} is the spreadsheet's error {cell}. Correct its formula")
        return None if cell.lower() in MISSING else cell

    def votes(self) -> dict[str, float] | None:
        """Returns the raters' votes for each class, from columns such as `votes_anger`, or None if nobody voted."""
        votes = {}
        for column, cell in self.cells.items():
            if not column.startswith(VOTES_PREFIX) or cell.lower() in MISSING:
                continue
            count = self.number(cell)
            if count is None or count < 0:
                raise self.error(f"{column} is {cell!r}, which is no number of votes")
            votes[column.removeprefix(VOTES_PREFIX)] = count
        return votes if any(votes.values()) else None

    def mode(self) -> str | None:
        """Returns the row's split as train, valid or test, or None if it names none."""
        text = self["mode"] or self["split"]
        if text and text.lower() not in MODES:
            raise self.error(f"mode is {text!r}. Use train, valid or test")
        return MODES.get(text.lower())


def column_name(title: str) -> str:
    """Returns what a `Row` calls the column with this title: "Video ID" is video_id."""
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def read_table(path: Path, *headers: Sequence[str], renamed: Callable[[str], str] = str) -> list[Row]:
    """Returns the rows below the first line that has all the columns of one of the `headers`.

    `renamed` gives the standard name of a column that may go by several.
    """
    for delimiter, lines in _candidate_tables(path):
        for _, cells in islice(lines, HEADER_SEARCH_LINES):
            names = _column_names(cells, renamed)
            if any(set(header) <= set(names) for header in headers):
                titles = [cell.strip() for cell in cells]
                return _read_body(path, lines, names, titles, delimiter)
    wanted = " or ".join(", ".join(header) for header in headers)
    raise DataError(f"{path} has no header row with the columns {wanted}. Add one.")


def _column_names(titles: Sequence[str], renamed: Callable[[str], str]) -> list[str]:
    """Gives each column its standard name, unless another column has that name already."""
    own_names = [column_name(title) for title in titles]
    names: list[str] = []
    for own_name in own_names:
        standard_name = renamed(own_name)
        is_taken = standard_name in own_names or standard_name in names
        names.append(own_name if is_taken else standard_name)
    return names


def _candidate_tables(path: Path) -> Iterator[tuple[str, NumberedLines]]:
    """Yields each way to read the file as a table: a delimiter and the lines it gives, or "" and a workbook's sheet."""
    if path.suffix.lower() == ".xlsx":
        from r3dg.formats.spreadsheets import read_sheets

        for sheet in read_sheets(path):
            yield "", ((number, [normalise_text(cell) for cell in cells]) for number, cells in sheet)
        return
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        yield delimiter, ((reader.line_num, cells) for cells in reader)


def _read_body(path: Path, lines: NumberedLines, names: list[str], titles: list[str], delimiter: str) -> list[Row]:
    """Returns the rows below the header, without empty lines and repeats of the header."""
    for name in names:
        if name and names.count(name) > 1:
            raise DataError(f"{path} has two columns named {name}. Rename one.")
    titles_by_name = dict(zip(names, titles, strict=True))
    header_spellings = (names, [title.lower() for title in titles])
    rows = []
    for line, raw_cells in lines:
        cells = [cell.strip() for cell in raw_cells]
        if not any(cells) or [cell.lower() for cell in cells] in header_spellings:
            continue
        values = [_without_guard(cell) for cell in cells]
        values += [""] * (len(names) - len(values))
        row = Row(path, line, dict(zip(names, values, strict=False)), delimiter == ",", titles_by_name)
        if delimiter:  # a workbook has no quotes, and its extra cells are notes beside the table
            _check_quotes(row, cells, len(names), delimiter)
        rows.append(row)
    if not rows:
        raise DataError(f"{path} has a header but no rows.")
    return rows


def _check_quotes(row: Row, cells: list[str], column_count: int, delimiter: str) -> None:
    """Refuses a line that has too many cells because quotes are missing, or too few because one is not closed."""
    if any(cells[column_count:]):
        raise row.error(f"more cells than the header's {column_count}. Put quotes around text with {delimiter!r}")
    last_cell_holds_rows = "\n" in cells[-1] and cells[-1].count(delimiter) >= column_count
    if len(cells) < column_count and last_cell_holds_rows:
        raise row.error("a quote opened above is never closed, and swallows the rows after it")


def read_labels(rows: Sequence[Row], column: str = "label") -> list[float | str | None]:
    """Returns a column's labels, which are all numbers or all class names. A mixture is a typing mistake.

    Names that differ only in case get the spelling of the first.
    """
    labels = [row.label(column) for row in rows]
    numeric = [row for row, label in zip(rows, labels, strict=True) if isinstance(label, float)]
    named = [row for row, label in zip(rows, labels, strict=True) if isinstance(label, str)]
    if numeric and named:
        fewer, more = sorted((named, numeric), key=len)
        odd, usual = fewer[0], more[0]
        raise odd.error(
            f"{column} is {odd[column]!r}, but line {usual.line} has {usual[column]!r}. "
            "Labels must be all numbers or all names, and empty if unknown"
        )
    spellings: dict[str, str] = {}
    return [spellings.setdefault(label.lower(), label) if isinstance(label, str) else label for label in labels]


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Writes CSV in which a spreadsheet takes text as text. `read_table` removes the guarding apostrophe."""
    csv.writer(file).writerows([_with_guard(cell) for cell in row] for row in rows)


def _with_guard(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and NEEDS_GUARD.match(cell) else cell


def _without_guard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and NEEDS_GUARD.match(cell) else cell
