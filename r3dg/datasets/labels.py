"""Labels added after extraction. They are kept apart from the manifest, so extracting again cannot lose them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from r3dg.datasets.splits import fill_modes
from r3dg.datasets.store import Dataset, write_manifest
from r3dg.errors import DataError, UsageError
from r3dg.formats.tables import Row, read_labels, read_table, tidy, write_rows
from r3dg.runtime.files import is_stream, replacing
from r3dg.runtime.outputs import check_outputs, writing

ADDED, LOCK = "labels.json", ".lock"
SHEET_COLUMNS = ("id", "path", "start", "end", "text", "label", "speaker")
DRIFT_SECONDS = 0.5  # how far another version or recipe may move an utterance's edges
Added = dict[str, dict[str, Any]]  # by `label_key`: the cells that sheets have set


def label_key(row: dict[str, Any]) -> str:
    """An utterance is its recording's content and its times. The id only tells copies apart."""
    return f"{row['source']} {row['start']:.1f} {row['end']:.1f} {row['id']}"


def followed(added: Added, keys: Sequence[str]) -> Added:
    """With each entry under the key that its utterance has now. One whose utterance is gone keeps its key."""
    free: dict[str, list[str]] = {}
    for key in keys:
        if key not in added:
            free.setdefault(key.partition(" ")[0], []).append(key)
    moves, current = [], set(keys)
    for old in (key for key in added if key not in current):
        for new in free.get(old.partition(" ")[0], []):
            (start, end), (new_start, new_end) = (map(float, key.split(" ", 3)[1:3]) for key in (old, new))
            drift = max(abs(start - new_start), abs(end - new_end))
            if drift <= min(DRIFT_SECONDS, (end - start) / 2) + 1e-6:
                moves.append((drift, old, new))
    moved = dict(added)
    for _, old, new in sorted(moves, key=lambda move: move[0]):
        if old in moved and new not in moved:
            moved[new] = moved.pop(old)
    return moved


def write_added(folder: Path, added: Added) -> None:
    with replacing(folder / ADDED) as scratch:
        scratch.write_text(json.dumps(added, indent=1))


def read_added(folder: Path) -> Added:
    try:
        return json.loads((folder / ADDED).read_bytes()) if (folder / ADDED).exists() else {}
    except ValueError as error:
        raise DataError(f"{folder / ADDED} is damaged. Delete it, and read the label sheet in again.") from error


def numeric_labels(labels: list[Any]) -> bool:
    names = [label for label in labels if isinstance(label, str)]
    if names and any(isinstance(label, float) for label in labels):
        raise DataError(f"Some labels are numbers and some are names, such as {names[0]!r}. Use one kind.")
    return not names


def write_sheet(folder: str | Path, sheet: str | Path) -> int:
    """Writes a CSV file to fill in, and returns its number of rows."""
    rows, sheet = Dataset(folder).rows, Path(sheet)
    check_outputs([sheet])
    if sheet.suffix.lower() != ".csv" and not is_stream(sheet):
        raise UsageError(f"A sheet's only format is CSV. Name it {sheet.with_suffix('.csv')}.")
    with writing(sheet) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        write_rows(file, [SHEET_COLUMNS, *([row[column] for column in SHEET_COLUMNS] for row in rows)])
    return len(rows)


def read_sheet(folder: str | Path, sheet: str | Path, *, replace: bool = False) -> int:
    """Takes over the filled `label`, `speaker` and `mode` cells, and returns the number of labels.

    A label that differs from the utterance's present one is refused, unless it may `replace` that.
    """
    dataset, lines = Dataset(folder), read_table(Path(sheet), ("id", "label"))
    labels = read_labels(lines)
    with FileLock(dataset.folder / LOCK):
        added, speakers = read_added(dataset.folder), dataset.column("speaker")
        for line, row, label in zip(lines, _rows_of(lines, dataset.rows), labels, strict=True):
            cells = {"label": label, "speaker": line["speaker"] or None, "mode": line.mode()}
            changes: dict[str, Any] = {name: value for name, value in cells.items() if value not in (None, row[name])}
            if "label" in changes and row["label"] is not None and not replace:
                raise line.error(
                    f"{row['id']} is labelled {line['label']} here, but {row['label']} in the dataset. "
                    "Empty the cell, or use --replace"
                )
            if "label" in changes and row["votes"]:
                changes["votes"] = None
            if changes:
                added.setdefault(label_key(row), {}).update(changes)
                row.update(changes)
        if speakers != [row["speaker"] for row in dataset.rows]:
            _keep_speakers_apart(dataset.rows, added)
        numeric = numeric_labels([row["label"] for row in dataset.rows])
        write_added(dataset.folder, added)
        write_manifest(dataset.folder, dataset.rows, numeric_labels=numeric)
    return sum(label is not None for label in labels)


def _rows_of(lines: Sequence[Row], rows: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each line's utterance. If ids have changed since the sheet was written, its file and times find it."""
    by_id, by_file, seen = {row["id"]: row for row in rows}, defaultdict(list), set()
    for row in rows:
        by_file[PureWindowsPath(row["path"]).name].append(row)
    for line in lines:
        found = by_id.get(line["id"])
        if not found or _difference(line, found):
            moved = [row for row in by_file[PureWindowsPath(line["path"]).name] if not _difference(line, row)]
            found = moved[0] if len(moved) == 1 and line["start"] else found
        if not found or found["id"] in seen:
            raise line.error(f"the id {line['id']!r} is {'repeated' if found else 'not in the dataset'}")
        if column := _difference(line, found):
            raise line.error(
                f"{column} is {line[column]!r}, but {found[column]!r} in the dataset. A sheet carries only labels: "
                f"put corrections in a table and `extract` it, or delete the {column} column"
            )
        seen.add(found["id"])
        yield found


def _difference(line: Row, row: dict[str, Any]) -> str | None:
    """The first filled column that says something else than the dataset, beyond what a spreadsheet does to it."""
    for column in ("start", "end"):
        seconds = line.seconds(column)
        if seconds is not None and all(abs(seconds - row[column]) > 0.51 / 10**places for places in _places(seconds)):
            return column
    same_text = line["text"].split() == tidy(row["text"]).split() or line.number(line["text"]) is not None
    return None if same_text or not line["text"] else "text"


def _places(seconds: float) -> list[int]:
    """The numbers of decimals to which it may have been rounded."""
    return [places for places in range(3) if round(seconds, places) == seconds] or [3]


def _keep_speakers_apart(rows: list[dict[str, Any]], added: Added) -> None:
    """Deals the splits that we made again, now by speaker. Splits that the user gave stay."""
    given = [row["mode"] if row["mode_given"] or "mode" in added.get(label_key(row), {}) else None for row in rows]
    for row, mode in zip(rows, fill_modes(given, [row["speaker"] or row["video_id"] for row in rows]), strict=True):
        row["mode"] = mode
