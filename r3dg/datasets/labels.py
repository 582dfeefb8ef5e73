"""Labels added after extraction. They are kept apart from the manifest, so extracting again cannot lose them."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from r3dg.datasets.splits import fill_modes
from r3dg.datasets.store import Dataset, write_manifest
from r3dg.errors import DataError
from r3dg.formats.tables import read_labels, read_table, write_rows
from r3dg.runtime.files import replacing

ADDED, LOCK = "labels.json", ".lock"
SHEET_COLUMNS = ("id", "path", "start", "end", "text", "label", "speaker")
ROUNDING_SECONDS = 0.51  # a spreadsheet may save times as whole numbers


def label_key(row: dict[str, Any]) -> str:
    """By content and time, so that a label never passes to another utterance that takes over the id."""
    return f"{row['source']} {row['start']:.1f} {row['end']:.1f} {row['id']}"


def read_added(folder: Path) -> dict[str, dict[str, Any]]:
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
    rows = Dataset(folder).rows
    if Path(sheet).exists():
        raise DataError(f"{sheet} exists, and may hold labels. Name another file, or delete it.")
    with replacing(Path(sheet)) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        write_rows(file, [SHEET_COLUMNS, *([row[column] for column in SHEET_COLUMNS] for row in rows)])
    return len(rows)


def read_sheet(folder: str | Path, sheet: str | Path) -> int:
    """Takes over the filled `label`, `speaker` and `mode` cells, and returns the number of labels."""
    dataset, lines = Dataset(folder), read_table(Path(sheet), ("id", "label"))
    labels = read_labels(lines)
    with FileLock(dataset.folder / LOCK):
        by_id, added, seen = {row["id"]: row for row in dataset.rows}, read_added(dataset.folder), set()
        speakers = dataset.column("speaker")
        for line, label in zip(lines, labels, strict=True):
            if line["id"] not in by_id or line["id"] in seen:
                raise line.error(
                    f"the id {line['id']!r} is {'repeated' if line['id'] in seen else 'not in the dataset'}"
                )
            seen.add(line["id"])
            row, start = by_id[line["id"]], line.seconds("start")
            if start is not None and abs(start - row["start"]) > ROUNDING_SECONDS:
                raise line.error(f"this utterance starts at {row['start']} s in the dataset. Write a new sheet")
            cells = {"label": label, "speaker": line["speaker"] or None, "mode": line.mode()}
            changes = {name: value for name, value in cells.items() if value not in (None, row[name])}
            if changes:
                added.setdefault(label_key(row), {}).update(changes)
                row.update(changes)
        if speakers != [row["speaker"] for row in dataset.rows]:
            _keep_speakers_apart(dataset.rows, added)
        numeric = numeric_labels([row["label"] for row in dataset.rows])
        with replacing(dataset.folder / ADDED) as scratch:
            scratch.write_text(json.dumps(added, indent=1))
        write_manifest(dataset.folder, dataset.rows, numeric_labels=numeric)
    return sum(label is not None for label in labels)


def _keep_speakers_apart(rows: list[dict[str, Any]], added: dict[str, dict[str, Any]]) -> None:
    """Deals the splits that we made again, now by speaker. Splits that the user gave stay."""
    given = [row["mode"] if row["mode_given"] or "mode" in added.get(label_key(row), {}) else None for row in rows]
    for row, mode in zip(rows, fill_modes(given, [row["speaker"] or row["video_id"] for row in rows]), strict=True):
        row["mode"] = mode
