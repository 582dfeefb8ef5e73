"""Label sheets: written for annotators to fill in, and read back under each one's name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace as changed
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from filelock import FileLock

from r3dg.api.inputs import Inputs, as_paths
from r3dg.datasets.annotators import Annotators
from r3dg.datasets.labels import (
    LOCK,
    REJECTED,
    TABLE,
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
from r3dg.records import is_numbered
from r3dg.runtime import progress
from r3dg.runtime.files import is_stream
from r3dg.runtime.outputs import check_outputs, writing

COLUMNS = ("id", "path", "start", "end", "text", "label", "speaker", "annotator")
# What a sheet came with, so that it is not taken for its annotator's work.
LABEL_WAS, SPEAKER_WAS = "label_was", "speaker_was"
BEFORE = "before_sheets"  # in an entry of the added labels: the cells that its row had without them
USUAL_LIMIT, USUAL_SHARE = 10, 0.75  # if this share of the numbers lies within ±10, one beyond is a slip such as 22


def write_sheet(folder: str | Path, sheet: str | Path, *, blank: bool = False, annotator: str = "") -> int:
    """Writes a CSV file to fill in, and returns its number of rows. `blank` hides the labels so far."""
    rows, sheet = Dataset(folder).rows, Path(sheet)
    check_outputs([sheet])
    if sheet.suffix.lower() != ".csv" and not is_stream(sheet):
        raise UsageError(f"A sheet's only format is CSV. Name it {sheet.with_suffix('.csv')}.")
    labels = [None if blank else _label_of(row) for row in rows]
    columns = (*COLUMNS, LABEL_WAS, SPEAKER_WAS) if set(labels) - {None} else (*COLUMNS, SPEAKER_WAS)
    lines = (
        row | {"label": label, "annotator": annotator, LABEL_WAS: label, SPEAKER_WAS: row["speaker"]}
        for row, label in zip(rows, labels, strict=True)
    )
    with writing(sheet) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        write_rows(file, [columns, *([line[column] for column in columns] for line in lines)])
    return len(rows)


class Filled(NamedTuple):
    """A sheet's line, with its utterance."""

    line: Row
    row: dict[str, Any]
    label: Label | None
    was: Label | None


def read_sheet(
    folder: str | Path,
    sheets: Inputs,
    *,
    replace: bool = False,
    with_table: bool = False,
    label_range: Sequence[float] | None = None,
) -> int:
    """Takes over the filled `label`, `speaker` and `mode` cells of one sheet or several, and counts the labels.

    Each annotator's labels are kept. One that would take the place of another is refused, unless it may `replace` it.
    `with_table` counts the labels that came with the dataset as one more annotator's.
    """
    paths = as_paths(sheets)
    tables = [read_table(sheet, ("id", "label")) for sheet in paths]
    with FileLock(Dataset(folder).folder / LOCK):
        dataset = Dataset(folder)
        added, speakers = read_added(dataset.folder), dataset.column("speaker")
        spellings = _spellings(dataset.rows)
        filled = [_filled(lines, dataset.rows, spellings) for lines in tables]
        _check_numbers([one for sheet in filled for one in sheet], dataset.column("label"), label_range)
        annotators = Annotators(dataset.folder, (name for entry in added.values() for name in annotations(entry)))
        for sheet in filled:
            renamed = annotators.newly_named([one.line for one in sheet])
            if renamed and any(_repeated(sheet, added, renamed[0])):
                _rename(added, *renamed)
            names = annotators.of_lines([one.line for one in sheet], paths, partial(_has_all_labels_of, sheet, added))
            _take_over(sheet, names, added, replace=replace, with_table=with_table)
        if speakers != [row["speaker"] for row in dataset.rows]:
            _keep_speakers_apart(dataset.rows, added)
        numeric = numeric_labels([row["label"] for row in dataset.rows])
        write_added(dataset.folder, {key: entry for key, entry in added.items() if entry})
        write_manifest(dataset.folder, dataset.rows, numeric_labels=numeric)
        annotators.remember()
    return sum(one.label is not None for sheet in filled for one in sheet)


def _label_of(row: dict[str, Any]) -> Label | None:
    return REJECTED if row["rejected"] else row["label"]


def _spellings(rows: Sequence[dict[str, Any]]) -> dict[str, str]:
    names = (name for row in rows for name in (row["label"], *(row["votes"] or ())))
    return {name.lower(): name for name in names if isinstance(name, str)}


def _filled(lines: Sequence[Row], rows: Sequence[dict[str, Any]], spellings: dict[str, str]) -> list[Filled]:
    labels, shown = _labels(lines, "label", spellings), _labels(lines, LABEL_WAS, spellings)
    return [Filled(*parts) for parts in zip(lines, _rows_of(lines, rows), labels, shown, strict=True)]


def _check_numbers(
    filled: Sequence[Filled], known: Sequence[Label | None], label_range: Sequence[float] | None
) -> None:
    numbers = [label for label in (*known, *(one.label for one in filled)) if isinstance(label, float)]
    if not label_range and sum(abs(number) <= USUAL_LIMIT for number in numbers) < USUAL_SHARE * len(numbers):
        return
    if label_range and len(label_range) != 2:
        raise UsageError("--label-range takes two numbers: LOW,HIGH.")
    widest = max([USUAL_LIMIT, *(abs(label) for label in known if isinstance(label, float))])
    low, high = label_range or (-widest, widest)
    for line, _, label, _ in filled:
        if isinstance(label, float) and not low <= label <= high:
            if label_range:
                raise line.error(f"label is {line['label']}, outside {low:g} to {high:g}. Correct it")
            raise line.error(f"label is {line['label']}, far beyond the others. Correct it, or give --label-range")


def _repeated(sheet: Sequence[Filled], added: Added, annotator: str) -> list[bool]:
    """For each label that this annotator gave before, whether it stands in the sheet again."""
    pairs = ((annotations(added.get(label_key(one.row), {})).get(annotator), one.label) for one in sheet)
    return [earlier == label for earlier, label in pairs if earlier is not None]


def _has_all_labels_of(sheet: Sequence[Filled], added: Added, annotator: str) -> bool:
    return set(_repeated(sheet, added, annotator)) == {True}


def _rename(added: Added, old: str, new: str) -> None:
    for entry in added.values():
        labels = entry.get("annotations") or {}
        if old in labels and new not in labels:
            labels[new] = labels.pop(old)


def _take_over(sheet: Sequence[Filled], names: Sequence[str], added: Added, *, replace: bool, with_table: bool) -> None:
    """Changes `added` and the sheet's rows."""
    # A new sheet for the rest of the utterances has empty cells too, and they remove nothing.
    is_revised = {name: any(_repeated(sheet, added, name)) for name in set(names)}
    kept = 0
    for one, name in zip(sheet, names, strict=True):
        entry = added.setdefault(label_key(one.row), {})
        changes, labels = _placed(one.line, one.row, entry, replace=replace), annotations(entry)
        if one.label is not None and one.label != one.was:
            if not labels:
                changes[BEFORE] = {column: one.row[column] for column in ("label", "votes", "rejected")}
                labels = {TABLE: one.row["label"]} if with_table and one.row["label"] is not None else {}
            changes |= _labelled(one, labels, name, replace=replace)
        elif one.label is None and (one.was is not None or (name in labels and is_revised[name])):
            if replace:
                _remove(one, entry, name)
            kept += not replace
        entry.update(changes)
        one.row.update(changes)
    if kept:
        progress.log.warning("%s leaves %d earlier label(s) empty. --replace removes them.", sheet[0].line.path, kept)


def _remove(one: Filled, entry: dict[str, Any], annotator: str) -> None:
    """Takes back an annotator's own label, or the one that the sheet came with if the dataset still has it."""
    labels = annotations(entry)
    if one.was is not None:
        if one.was == _label_of(one.row):
            entry.update(annotations={}, label=None, votes=None, rejected=False)
            one.row.update(entry)
    elif others := {name: label for name, label in labels.items() if name != annotator}:
        entry.update(combined(others))
        one.row.update(entry)
    else:
        one.row.update(entry.pop(BEFORE, {"label": None, "votes": None, "rejected": False}))
        for column in ("annotations", "label", "votes", "rejected"):
            entry.pop(column, None)


def _labels(lines: Sequence[Row], column: str, spellings: dict[str, str]) -> list[Label | None]:
    """With class names spelled as they first were. New ones are added to `spellings`."""
    rejects = [line[column].lower() in (REJECTED, "rejected") for line in lines]
    rest = [changed(line, cells={}) if rejected else line for line, rejected in zip(lines, rejects, strict=True)]
    return [
        REJECTED if rejected else spellings.setdefault(label.lower(), label) if isinstance(label, str) else label
        for label, rejected in zip(read_labels(rest, column), rejects, strict=True)
    ]


def _placed(line: Row, row: dict[str, Any], entry: dict[str, Any], *, replace: bool) -> dict[str, Any]:
    """The `mode` and the `speaker`, where the annotator has typed others."""
    changes: dict[str, Any] = {"mode": line.mode()} if line.mode() not in (None, row["mode"]) else {}
    speaker = line["speaker"]
    if SPEAKER_WAS in line.cells:
        is_typed = speaker != line[SPEAKER_WAS]
    else:  # an older sheet does not say what it came with, but nobody types a name such as talk.mp4/S1 over a real one
        is_typed = not (row["speaker_given"] and "/" in speaker and is_numbered(speaker.rpartition("/")[2]))
    if not (speaker and is_typed) or speaker == row["speaker"]:
        return changes
    if "speaker" in entry and SPEAKER_WAS in line.cells and line[SPEAKER_WAS] != row["speaker"] and not replace:
        raise line.error(
            f"speaker is {speaker!r} here, but {row['speaker']!r} in an earlier sheet. Correct it, or use --replace"
        )
    return changes | {"speaker": speaker, "speaker_given": True}


def _labelled(one: Filled, labels: dict[str, Label], annotator: str, *, replace: bool) -> dict[str, Any]:
    """One more annotator's label; or a correction, of the annotator's own or of the one that the sheet came with."""
    line, row, label, was = one
    assert label is not None
    if labels.get(annotator) == label:
        return {}
    settles = was is not None or not labels
    earlier = _label_of(row) if settles else labels.get(annotator)
    if earlier not in (None, label) and not replace:
        if not settles:
            whose, remedy = f"by {annotator} before", "Use --replace or, for another person, fill in annotator"
        elif was is None:
            whose, remedy = "in the dataset", "Use --replace, or --with-table to count both"
        else:
            whose, remedy = "in the dataset", "Use --replace"
        raise line.error(f"{row['id']} is labelled {line['label']} here, but {earlier} {whose}. {remedy}")
    return combined(({} if settles else labels) | {annotator: label})


def _rows_of(lines: Sequence[Row], rows: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each line's utterance. If ids have changed since the sheet was written, its file and times find it."""
    by_id, by_second, seen = {row["id"]: row for row in rows}, defaultdict(list), set()
    for row in rows:
        by_second[PureWindowsPath(row["path"]).name, round(row["start"])].append(row)
    for line in lines:
        found = by_id.get(line["id"])
        if not found or _difference(line, found):
            file, second = PureWindowsPath(line["path"]).name, round(line.seconds("start") or 0)
            near = [row for step in (-1, 0, 1) for row in by_second[file, second + step]]
            moved = [row for row in near if not _difference(line, row)]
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
