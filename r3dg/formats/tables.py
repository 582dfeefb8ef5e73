"""Text files and tables, as people and spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TextIO

from r3dg.errors import DataError, first_line

Cells = tuple[tuple[str, str], ...]  # some of a row's columns, with their values
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
TITLE_ROWS = 20  # the header is looked for this far down
# Text that a spreadsheet would run, or rewrite as a number or date (007, 9/11), and what looks like our guard.
NEEDS_GUARD = re.compile(r"'*([=+\-@\t\r]|(?!(0|[1-9]\d{0,10})$)\d[\d.,:/%eE+-]*$)")
INVISIBLE = re.compile("[\u200b\ufeff]")  # zero-width spaces, which come with copied text
MISSING = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "null", "-", "–", "?", ".")  # as R, Excel and people write it
VOTES = "votes_"
MODES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_text(path: Path) -> str:
    from bs4 import UnicodeDammit

    try:
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    except OSError as error:
        raise DataError(f"Cannot read {path}: {first_line(error)}. Check the path.") from error
    if "\0" in text:
        raise DataError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return tidy(text)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", INVISIBLE.sub("", text).replace("\xa0", " "))


@dataclass(frozen=True)
class Row:
    """A table's row. Column names are in lower case, and an absent column reads as an empty cell."""

    path: Path
    line: int
    cells: dict[str, str]
    comma_separated: bool
    titles: dict[str, str]  # each column's name as it was typed

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def error(self, problem: str) -> DataError:
        return DataError(f"{self.path}, line {self.line}: {problem}.")

    def others(self, used: Container[str]) -> Cells:
        return tuple((title, self[name]) for name, title in self.titles.items() if name and name not in used)

    def number(self, text: str) -> float | None:
        text = re.sub("^[−–]", "-", text)
        if self.comma_separated and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
            raise self.error(f"{text!r} could have a decimal comma or a thousands comma. Use a decimal point")
        plain = re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text)
        return number if plain and math.isfinite(number := float(text.replace(",", "."))) else None

    def seconds(self, column: str) -> float | None:
        """A time written as seconds, m:ss or h:mm:ss."""
        if not self[column]:
            return None
        parts = [self.number(part) for part in self[column].split(":")]
        if len(parts) > 3 or None in parts or self[column].startswith(("-", "−", "–")):
            raise self.error(f"{column} is {self[column]!r}, which is not a time. Use seconds or h:mm:ss")
        return sum((part or 0) * 60**place for place, part in enumerate(reversed(parts)))

    def label(self, column: str = "label") -> float | str | None:
        number = self.number(self[column])
        if number is not None:
            return number
        if self[column].startswith("#") and self[column].endswith(("!", "?")):
            raise self.error(f"{column} is the spreadsheet's error {self[column]}. Correct its formula")
        return None if self[column].lower() in MISSING else self[column]

    def votes(self) -> dict[str, float] | None:
        """The raters' votes for each class, from columns such as `votes_anger`."""
        votes = {}
        for column in self.cells:
            if column.startswith(VOTES) and self[column].lower() not in MISSING:
                if (count := self.number(self[column])) is None or count < 0:
                    raise self.error(f"{column} is {self[column]!r}, which is no number of votes")
                votes[column.removeprefix(VOTES)] = count
        return votes if any(votes.values()) else None

    def mode(self) -> str | None:
        text = self["mode"] or self["split"]
        if text and text.lower() not in MODES:
            raise self.error(f"mode is {text!r}. Use train, valid or test")
        return MODES.get(text.lower())


def column_name(title: str) -> str:
    """What a `Row` calls the column with this title."""
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def read_table(path: Path, *layouts: Sequence[str], renamed: Callable[[str], str] = str) -> list[Row]:
    """The rows below the first line that has all the columns of one of the layouts, once they are `renamed`."""
    for delimiter, lines in _readings(path):
        for _, cells in islice(lines, TITLE_ROWS):
            plain = list(map(column_name, cells))
            names: list[str] = []
            for name in plain:
                names.append(name if renamed(name) in (*plain, *names) else renamed(name))
            if any(set(layout) <= set(names) for layout in layouts):
                return _body(path, lines, names, [cell.strip() for cell in cells], delimiter)
    wanted = " or ".join(", ".join(layout) for layout in layouts)
    raise DataError(f"{path} has no header row with the columns {wanted}. Add one.")


def _readings(path: Path) -> Iterator[tuple[str, Iterator[tuple[int, list[str]]]]]:
    """Each way in which the file could be a table: a delimiter, and the numbered rows that it gives."""
    if path.suffix.lower() == ".xlsx":
        from r3dg.formats.spreadsheets import read_sheets

        for sheet in read_sheets(path):
            yield "", ((number, list(map(tidy, cells))) for number, cells in sheet)
        return
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        yield delimiter, ((reader.line_num, cells) for cells in reader)


def _body(
    path: Path, lines: Iterable[tuple[int, list[str]]], names: list[str], titles: list[str], delimiter: str
) -> list[Row]:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise DataError(f"{path} has two columns named {repeated[0]}. Rename one.")
    rows, titled = [], dict(zip(names, titles, strict=True))
    for line, cells in lines:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or [cell.lower() for cell in cells] in (names, [title.lower() for title in titles]):
            continue
        values = [cell[1:] if cell.startswith("'") and NEEDS_GUARD.match(cell) else cell for cell in cells]
        row = Row(path, line, dict(zip(names, chain(values, repeat("")), strict=False)), delimiter == ",", titled)
        if any(cells[len(names) :]) and delimiter:  # in a workbook, such cells are notes beside the table
            raise row.error(f"more cells than the header's {len(names)}. Put quotes around text with {delimiter!r}")
        if delimiter and "\n" in cells[-1] and cells[-1].count(delimiter) >= len(names) > len(cells):
            raise row.error("a quote opened above is never closed, and swallows the rows after it")
        rows.append(row)
    if not rows:
        raise DataError(f"{path} has a header but no rows.")
    return rows


def read_labels(rows: Sequence[Row], column: str = "label") -> list[float | str | None]:
    """All numbers or all class names; a mixture is a typing mistake."""
    labels = [row.label(column) for row in rows]
    numeric = [row for row, label in zip(rows, labels, strict=True) if isinstance(label, float)]
    named = [row for row, label in zip(rows, labels, strict=True) if isinstance(label, str)]
    if numeric and named:
        odd, usual = (rows[0] for rows in sorted((named, numeric), key=len))
        raise odd.error(
            f"{column} is {odd[column]!r}, but line {usual.line} has {usual[column]!r}. "
            "Labels must be all numbers or all names, and empty if unknown"
        )
    spellings: dict[str, str] = {}
    return [spellings.setdefault(label.lower(), label) if isinstance(label, str) else label for label in labels]


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """CSV in which a spreadsheet takes text as text. `read_table` removes the guarding apostrophe."""
    csv.writer(file).writerows(
        [f"'{cell}" if isinstance(cell, str) and NEEDS_GUARD.match(cell) else cell for cell in row] for row in rows
    )
