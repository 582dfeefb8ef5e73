"""The lines of a filled label sheet: which utterance each one is, and which label it gives."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from r3dg.datasets.labels import REJECTED, REJECTED_SPELLINGS
from r3dg.datasets.rows import DatasetRow, Label
from r3dg.errors import UsageError
from r3dg.formats.tables import Row, normalise_text, read_labels

# These columns hold what a sheet came with, so that it is not taken for its annotator's work.
LABEL_WAS = "label_was"
SPEAKER_WAS = "speaker_was"
# If this share of the numbers lies within ±10, one beyond that is a typing slip, such as 22 for 2.
USUAL_SHARE = 0.75
USUAL_LIMIT = 10


@dataclass(frozen=True)
class SheetLine:
    """One line of a filled sheet, matched to its utterance."""

    typed: Row  # the line as it stands in the sheet
    row_index: int  # of its utterance, among the dataset's rows
    label: Label | None  # as the annotator left it
    label_was: Label | None  # as the sheet came


def parse_sheets(tables: Sequence[Sequence[Row]], rows: Sequence[DatasetRow]) -> list[list[SheetLine]]:
    """Returns the lines of each sheet. A class is spelled as the dataset, or else the first sheet, spells it."""
    spellings = {}
    for row in rows:
        for name in (row.label, *(row.votes or ())):
            if isinstance(name, str):
                spellings[name.lower()] = name

    sheets = []
    for table in tables:
        labels = _read_labels(table, "label", spellings)
        shown_labels = _read_labels(table, LABEL_WAS, spellings)
        lines = zip(table, _find_rows(table, rows), labels, shown_labels, strict=True)
        sheets.append([SheetLine(cells, index, label, shown) for cells, index, label, shown in lines])
    return sheets


def check_numbers(lines: Sequence[SheetLine], rows: Sequence[DatasetRow], label_range: Sequence[float] | None) -> None:
    """Refuses a number outside `label_range` or, without one, a number far beyond the other labels."""
    if label_range:
        if len(label_range) != 2:
            raise UsageError("--label-range takes two numbers: LOW,HIGH.")
        low, high = label_range
        problem = f"outside {low:g} to {high:g}. Correct it"
    else:
        known = [row.label for row in rows if isinstance(row.label, float)]
        numbers = known + [line.label for line in lines if isinstance(line.label, float)]
        usual_count = sum(abs(number) <= USUAL_LIMIT for number in numbers)
        if usual_count < USUAL_SHARE * len(numbers):
            return  # the labels are on a wider scale, such as percent
        high = max([USUAL_LIMIT, *map(abs, known)])
        low = -high
        problem = "far beyond the others. Correct it, or give --label-range"
    for line in lines:
        if isinstance(line.label, float) and not low <= line.label <= high:
            raise line.typed.error(f"label is {line.typed['label']}, {problem}")


def _read_labels(table: Sequence[Row], column: str, spellings: dict[str, str]) -> list[Label | None]:
    """Returns one column's labels, with classes spelled as in `spellings`. New classes are added to it."""
    rejections = [cells[column].lower() in REJECTED_SPELLINGS for cells in table]
    # A rejection is read as an empty line, so that it does not count as a class name among numbers.
    others = [
        replace(cells, cells={}) if rejected else cells for cells, rejected in zip(table, rejections, strict=True)
    ]
    labels: list[Label | None] = []
    for label, rejected in zip(read_labels(others, column), rejections, strict=True):
        if rejected:
            labels.append(REJECTED)
        elif isinstance(label, str):
            labels.append(spellings.setdefault(label.lower(), label))
        else:
            labels.append(label)
    return labels


class _RowFinder:
    """Finds a line's utterance by its id or, if ids have changed since the sheet was written, by its file and times."""

    def __init__(self, rows: Sequence[DatasetRow]) -> None:
        self.rows = rows
        self.by_id = {row.id: index for index, row in enumerate(rows)}
        self.by_file_and_second: dict[tuple[str, int], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            self.by_file_and_second[PureWindowsPath(row.path).name, round(row.start)].append(index)

    def find(self, cells: Row) -> int | None:
        """Returns the index of the line's row."""
        same_id = self.by_id.get(cells["id"])
        if same_id is not None and not _differing_column(cells, self.rows[same_id]):
            return same_id
        file = PureWindowsPath(cells["path"]).name
        second = round(cells.seconds("start") or 0)
        nearby = [index for step in (-1, 0, 1) for index in self.by_file_and_second[file, second + step]]
        matching = [index for index in nearby if not _differing_column(cells, self.rows[index])]
        if len(matching) == 1 and cells["start"]:
            return matching[0]
        return same_id


def _find_rows(table: Sequence[Row], rows: Sequence[DatasetRow]) -> list[int]:
    """Returns the index of each line's row. Refuses a line that is unknown, repeated, or has other times or text."""
    finder = _RowFinder(rows)
    found_ids = set()
    indices = []
    for cells in table:
        index = finder.find(cells)
        if index is None:
            raise cells.error(f"the id {cells['id']!r} is not in the dataset")
        row = rows[index]
        if row.id in found_ids:
            raise cells.error(f"the id {cells['id']!r} is repeated")
        if column := _differing_column(cells, row):
            raise cells.error(
                f"{column} is {cells[column]!r}, but {getattr(row, column)!r} in the dataset. A sheet carries only "
                f"labels: put corrections in a table and `extract` it, or delete the {column} column"
            )
        found_ids.add(row.id)
        indices.append(index)
    return indices


def _differing_column(cells: Row, row: DatasetRow) -> str | None:
    """Returns the first filled column that differs from the dataset by more than a spreadsheet would change it."""
    for column, exact_seconds in (("start", row.start), ("end", row.end)):
        seconds = cells.seconds(column)
        if seconds is not None and not _could_be_rounded_from(seconds, exact_seconds):
            return column
    text = cells["text"]
    if not text or text.split() == normalise_text(row.text).split():
        return None
    is_number = cells.number(text) is not None  # which a spreadsheet may have rewritten
    return None if is_number else "text"


def _could_be_rounded_from(seconds: float, exact_seconds: float) -> bool:
    decimals = next((decimals for decimals in range(3) if round(seconds, decimals) == seconds), 3)
    return abs(seconds - exact_seconds) <= 0.51 / 10**decimals
