"""Label sheets: written for annotators to fill in, and read back under each one's name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace as changed
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from r3dg.datasets.labels import (
    LOCK,
    REJECTED,
    Added,
    Label,
    annotations,
    combined,
    label_key,
    numeric_labels,
    read_added,
    write_added,
)
from r3dg.datasets.splits import fill_modes, groups_of
from r3dg.datasets.store import Dataset, write_manifest
from r3dg.errors import UsageError
from r3dg.formats.tables import Row, read_labels, read_table, tidy, write_rows
from r3dg.pipeline.inputs import Inputs, as_paths
from r3dg.runtime.files import is_stream
from r3dg.runtime.outputs import check_outputs, writing

COLUMNS = ("id", "path", "start", "end", "text", "label", "speaker")
SHOWN = "label_was"  # so that a label which came with the sheet is not taken for its annotator's


def write_sheet(folder: str | Path, sheet: str | Path, *, blank: bool = False) -> int:
    """Writes a CSV file to fill in, and returns its number of rows. `blank` hides the labels so far."""
    rows, sheet = Dataset(folder).rows, Path(sheet)
    check_outputs([sheet])
    if sheet.suffix.lower() != ".csv" and not is_stream(sheet):
        raise UsageError(f"A sheet's only format is CSV. Name it {sheet.with_suffix('.csv')}.")
    labels = [None if blank else REJECTED if row["rejected"] else row["label"] for row in rows]
    columns = (*COLUMNS, SHOWN) if set(labels) - {None} else COLUMNS
    lines = (row | {"label": label, SHOWN: label} for row, label in zip(rows, labels, strict=True))
    with writing(sheet) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        write_rows(file, [columns, *([line[column] for column in columns] for line in lines)])
    return len(rows)


def read_sheet(folder: str | Path, sheets: Inputs, *, replace: bool = False) -> int:
    """Takes over the filled `label`, `speaker` and `mode` cells of one sheet or several, and counts the labels.

    Each annotator's labels are kept. One that would take the place of another is refused, unless it may `replace` it.
    """
    dataset, count = Dataset(folder), 0
    tables = [read_table(sheet, ("id", "label")) for sheet in as_paths(sheets)]
    names = [lines[0].path.stem for lines in tables]
    with FileLock(dataset.folder / LOCK):
        added, speakers = read_added(dataset.folder), dataset.column("speaker")
        for lines, name in zip(tables, names, strict=True):
            name = str(lines[0].path.with_suffix("")) if names.count(name) > 1 else name
            known = [
                *(row["label"] for row in dataset.rows),
                *(name for row in dataset.rows for name in row["votes"] or ()),
            ]
            labels, shown = _labels(lines, "label", known), _labels(lines, SHOWN, known)
            for line, row, label, was in zip(lines, _rows_of(lines, dataset.rows), labels, shown, strict=True):
                entry = added.get(label_key(row), {})
                changes = _placed(line, row)
                if label is not None and label != was:
                    changes |= _labelled(
                        line, row, annotations(entry), line["annotator"] or name, label, replace=replace
                    )
                if changes:
                    added[label_key(row)] = entry | changes
                    row.update(changes)
            count += sum(label is not None for label in labels)
        if speakers != [row["speaker"] for row in dataset.rows]:
            _keep_speakers_apart(dataset.rows, added)
        numeric = numeric_labels([row["label"] for row in dataset.rows])
        write_added(dataset.folder, added)
        write_manifest(dataset.folder, dataset.rows, numeric_labels=numeric)
    return count


def _labels(lines: Sequence[Row], column: str, known: Sequence[Label | None]) -> list[Label | None]:
    """With class names spelled as the dataset has them."""
    rejects = [line[column].lower() in (REJECTED, "rejected") for line in lines]
    rest = [changed(line, cells={}) if rejected else line for line, rejected in zip(lines, rejects, strict=True)]
    spellings = {name.lower(): name for name in known if isinstance(name, str)}
    return [
        REJECTED if rejected else spellings.get(label.lower(), label) if isinstance(label, str) else label
        for label, rejected in zip(read_labels(rest, column), rejects, strict=True)
    ]


def _placed(line: Row, row: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {"mode": line.mode()} if line.mode() not in (None, row["mode"]) else {}
    if line["speaker"] and line["speaker"] != row["speaker"]:
        changes |= {"speaker": line["speaker"], "speaker_given": True}
    return changes


def _labelled(
    line: Row, row: dict[str, Any], labels: dict[str, Label], annotator: str, label: Label, *, replace: bool
) -> dict[str, Any]:
    """One more annotator's label; or a correction, of the annotator's own or of the one that the sheet came with."""
    if labels.get(annotator) == label:
        return {}
    settles = bool(line[SHOWN]) or not labels
    earlier = (REJECTED if row["rejected"] else row["label"]) if settles else labels.get(annotator)
    if earlier not in (None, label) and not replace:
        whose = "in the dataset" if settles else f"by {annotator} before"
        raise line.error(
            f"{row['id']} is labelled {line['label']} here, but {earlier} {whose}. Empty the cell, or use --replace"
        )
    return combined(({} if settles else labels) | {annotator: label})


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
    for row, mode in zip(rows, fill_modes(given, groups_of(rows)), strict=True):
        row["mode"] = mode
