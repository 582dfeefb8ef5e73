"""Label sheets: written for annotators to fill in, and read back under each one's name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from r3dg.api.inputs import Inputs, as_paths
from r3dg.datasets.annotators import Annotators, Renaming
from r3dg.datasets.labels import (
    LOCK,
    REJECTED,
    Added,
    AddedEntry,
    annotations,
    are_numeric,
    combine_annotations,
    independent_annotations,
    label_key,
    read_added,
    write_added,
)
from r3dg.datasets.manifest import write_manifest
from r3dg.datasets.rows import DatasetRow, Label
from r3dg.datasets.sheet_lines import LABEL_WAS, SPEAKER_WAS, SheetLine, check_numbers, parse_sheets
from r3dg.datasets.splits import fill_modes, split_groups
from r3dg.datasets.store import Dataset
from r3dg.errors import UsageError
from r3dg.formats.tables import Row, read_table, write_rows
from r3dg.records import is_numbered
from r3dg.runtime import progress
from r3dg.runtime.files import is_stream
from r3dg.runtime.outputs import check_outputs, writing

COLUMNS = ("id", "path", "start", "end", "text", "label", "speaker", "annotator")
TABLE_ANNOTATOR = "table"  # under --with-table, the annotator of the labels that came with the dataset
BEFORE_SHEETS = "before_sheets"  # a key of `AddedEntry`
NO_LABEL = {"label": None, "votes": None, "rejected": False}


def write_sheet(folder: str | Path, sheet: str | Path, *, blank: bool = False, annotator: str = "") -> int:
    """Writes a CSV file to fill in, and returns its number of rows. `blank` hides the labels so far."""
    rows = Dataset(folder).records_without_words
    sheet = Path(sheet)
    check_outputs([sheet])
    if sheet.suffix.lower() != ".csv" and not is_stream(sheet):
        raise UsageError(f"A sheet's only format is CSV. Name it {sheet.with_suffix('.csv')}.")
    labels = [None if blank else _sheet_label(row) for row in rows]
    has_labels = any(label is not None for label in labels)
    columns = (*COLUMNS, LABEL_WAS, SPEAKER_WAS) if has_labels else (*COLUMNS, SPEAKER_WAS)
    lines = []
    for row, label in zip(rows, labels, strict=True):
        cells = row.to_dict() | {"label": label, "annotator": annotator, LABEL_WAS: label, SPEAKER_WAS: row.speaker}
        lines.append([cells[column] for column in columns])
    with writing(sheet) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        write_rows(file, [columns, *lines])
    return len(rows)


def read_sheet(
    folder: str | Path,
    sheets: Inputs,
    *,
    replace: bool = False,
    with_table: bool = False,
    label_range: Sequence[float] | None = None,
) -> int:
    """Reads the filled `label`, `speaker` and `mode` cells of one sheet or several, and returns the number of labels.

    Each annotator's labels are kept. A label that would take the place of another is refused, unless `replace` is set.
    `with_table` counts the labels that came with the dataset as one more annotator's.
    """
    paths = as_paths(sheets)
    tables = [read_table(path, ("id", "label")) for path in paths]
    with FileLock(Dataset(folder).folder / LOCK):
        dataset = Dataset(folder)  # opened again, because another process may have held the lock
        added = read_added(dataset.folder)
        parsed_sheets = parse_sheets(tables, dataset.records)
        all_lines = [line for lines in parsed_sheets for line in lines]
        check_numbers(all_lines, dataset.records, label_range)

        known_names = [name for entry in added.values() for name in independent_annotations(entry) | annotations(entry)]
        annotators = Annotators(dataset.folder, known_names)
        editor = _LabelEditor(list(dataset.records), added, replace=replace, with_table=with_table)
        for table, lines in zip(tables, parsed_sheets, strict=True):
            renaming = annotators.take_renaming(table)
            if renaming and editor.repeats_any_label_of(lines, renaming.old_name):
                editor.rename_annotator(renaming)
            names = annotators.names_of_lines(table, paths, partial(editor.repeats_all_labels_of, lines))
            editor.apply_sheet(lines, names)
        if [row.speaker for row in editor.rows] != [row.speaker for row in dataset.records]:
            editor.split_again()

        editor.write(dataset.folder)
        annotators.remember()
    return sum(line.label is not None for line in all_lines)


def _sheet_label(row: DatasetRow) -> Label | None:
    """Returns a row's label as a sheet shows it."""
    return REJECTED if row.rejected else row.label


@dataclass
class _LabelEditor:
    """Applies sheets to a dataset's rows and added labels, in memory, so that a refused sheet changes no file."""

    rows: list[DatasetRow]
    added: Added
    replace: bool
    with_table: bool

    def write(self, folder: Path) -> None:
        numeric = are_numeric([row.label for row in self.rows])
        write_added(folder, {key: entry for key, entry in self.added.items() if entry})
        write_manifest(folder, self.rows, numeric_labels=numeric)

    def repeats_any_label_of(self, lines: Sequence[SheetLine], annotator: str) -> bool:
        return any(self._repetitions(lines, annotator))

    def repeats_all_labels_of(self, lines: Sequence[SheetLine], annotator: str) -> bool:
        repetitions = self._repetitions(lines, annotator)
        return bool(repetitions) and all(repetitions)

    def rename_annotator(self, renaming: Renaming) -> None:
        for entry in self.added.values():
            for labels in (entry.get("annotations", {}), entry.get("superseded", {})):
                if renaming.old_name in labels and renaming.new_name not in labels:
                    labels[renaming.new_name] = labels.pop(renaming.old_name)
            if entry.get("settled_by") == renaming.old_name:
                entry["settled_by"] = renaming.new_name

    def apply_sheet(self, lines: Sequence[SheetLine], annotators: Sequence[str]) -> None:
        """Takes over one sheet's labels, speakers and splits. `annotators` has the name for each line."""
        # An empty cell removes an annotator's label only in a revision of the sheet that gave it.
        # A new sheet for the rest of the utterances has empty cells too, and they remove nothing.
        is_revision = {name: self.repeats_any_label_of(lines, name) for name in set(annotators)}
        not_removed = 0
        for line, annotator in zip(lines, annotators, strict=True):
            changes = self._mode_and_speaker_changes(line)
            if line.label is None:
                had_own_label = is_revision[annotator] and annotator in annotations(self._entry(line))
                was_emptied = had_own_label or line.label_was is not None
                if was_emptied and self.replace:
                    self._remove_label(line, annotator)
                elif was_emptied:
                    not_removed += 1
            elif line.label != line.label_was:
                changes |= self._label_changes(line, line.label, annotator)
            self._entry(line).update(changes)
            self._update_row(line, changes)
        if not_removed:
            progress.log.warning(
                "%s leaves %s empty. --replace removes such labels.",
                lines[0].typed.path,
                progress.counted(not_removed, "earlier label"),
            )

    def split_again(self) -> None:
        """Assigns the random splits again, to keep each speaker in one. The splits that the user gave stay."""
        given_modes = []
        for row in self.rows:
            is_given = row.mode_given or "mode" in self.added.get(label_key(row), {})
            given_modes.append(row.mode if is_given else None)
        modes = fill_modes(given_modes, split_groups(self.rows))
        self.rows = [row.updated({"mode": mode}) for row, mode in zip(self.rows, modes, strict=True)]

    def _entry(self, line: SheetLine) -> AddedEntry:
        """Returns the entry of a line's utterance, which is created if there is none."""
        return self.added.setdefault(label_key(self.rows[line.row_index]), {})

    def _update_row(self, line: SheetLine, changes: AddedEntry) -> None:
        self.rows[line.row_index] = self.rows[line.row_index].updated(changes)

    def _repetitions(self, lines: Sequence[SheetLine], annotator: str) -> list[bool]:
        """Returns, for each line that the annotator has labelled before, whether it has the same label again."""
        repetitions = []
        for line in lines:
            entry = self.added.get(label_key(self.rows[line.row_index]), {})
            earlier = annotations(entry).get(annotator)
            if earlier is not None:
                repetitions.append(line.label == earlier)
        return repetitions

    def _mode_and_speaker_changes(self, line: SheetLine) -> AddedEntry:
        """Returns the `mode` and the `speaker` of a line, where the annotator has typed new ones."""
        typed, row = line.typed, self.rows[line.row_index]
        changes: AddedEntry = {}
        if typed.mode() not in (None, row.mode):
            changes["mode"] = typed.mode()
        speaker = typed["speaker"]
        if not speaker or speaker == row.speaker or not _speaker_was_typed(typed, row):
            return changes
        is_outdated = SPEAKER_WAS in typed.cells and typed[SPEAKER_WAS] != row.speaker
        if is_outdated and "speaker" in self._entry(line) and not self.replace:
            raise typed.error(
                f"speaker is {speaker!r} here, but {row.speaker!r} in an earlier sheet. Correct it, or use --replace"
            )
        return changes | {"speaker": speaker, "speaker_given": True}

    def _label_changes(self, line: SheetLine, label: Label, annotator: str) -> AddedEntry:
        """Returns the changes for a typed label: one more annotator's, or a correction of an earlier label."""
        row, entry = self.rows[line.row_index], self._entry(line)
        labels = annotations(entry)
        superseded = entry.get("superseded", {})
        if labels and line.label_was is None and annotator in superseded:  # a sheet from before the settlement
            if superseded[annotator] != label and not self.replace:
                raise line.typed.error(
                    f"{row.id} is labelled {line.typed['label']} here, but {superseded[annotator]} by {annotator} "
                    "before its conflict was settled. Use --replace"
                )
            return {"superseded": superseded | {annotator: label}}
        changes: AddedEntry = {}
        if not labels:
            changes[BEFORE_SHEETS] = {"label": row.label, "votes": row.votes, "rejected": row.rejected}
            if self.with_table and row.label is not None:
                labels = {TABLE_ANNOTATOR: row.label}
        shows_current_label = line.label_was == _sheet_label(row)  # an old sheet that is read again settles nothing
        may_settle = len(labels) > 1 and line.label_was is not None and shows_current_label
        if labels.get(annotator) == label and not may_settle:
            return changes

        if labels and line.label_was is None:
            # It joins the other annotators' labels, and can only take the place of this annotator's own.
            earlier = labels.get(annotator)
            whose, remedy = f"by {annotator} before", "Use --replace or, for another person, fill in annotator"
            labels[annotator] = label
        else:
            # It is the first label from a sheet, or was typed over the one shown, so it becomes the only one.
            earlier = _sheet_label(row)
            whose, remedy = "in the dataset", "Use --replace"
            if line.label_was is None:
                remedy += ", or --with-table to count both"
            if labels.keys() - {annotator}:
                changes |= {"superseded": independent_annotations(entry), "settled_by": annotator}
            labels = {annotator: label}
        if earlier not in (None, label) and not self.replace:
            raise line.typed.error(f"{row.id} is labelled {line.typed['label']} here, but {earlier} {whose}. {remedy}")
        return changes | combine_annotations(labels)

    def _remove_label(self, line: SheetLine, annotator: str) -> None:
        """Removes the label that the sheet came with, if the dataset still has it, or else the annotator's own."""
        entry = self._entry(line)
        if line.label_was is not None:
            if line.label_was == _sheet_label(self.rows[line.row_index]):
                entry.pop("superseded", None)
                entry.pop("settled_by", None)
                entry.update({"annotations": {}, **NO_LABEL})
                self._update_row(line, entry)
            return
        other_labels = {name: label for name, label in annotations(entry).items() if name != annotator}
        if other_labels:
            entry.update(combine_annotations(other_labels))
            self._update_row(line, entry)
        else:
            self._update_row(line, entry.pop(BEFORE_SHEETS, NO_LABEL))
            for key in ("annotations", *NO_LABEL):
                entry.pop(key, None)


def _speaker_was_typed(typed: Row, row: DatasetRow) -> bool:
    """Whether a line's speaker is the annotator's work, and not what the sheet came with."""
    speaker = typed["speaker"]
    if SPEAKER_WAS in typed.cells:
        return speaker != typed[SPEAKER_WAS]
    # A sheet without that column does not say. But nobody types a name such as talk.mp4/S1 over a real one.
    is_automatic = "/" in speaker and is_numbered(speaker.rpartition("/")[2])
    return not (is_automatic and row.speaker_given)
