"""Merges tables of results for a new run. A corrected row replaces its original, and a conflict is refused."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from r3dg.errors import DataError
from r3dg.formats.corpora import Entry
from r3dg.formats.display import clock
from r3dg.formats.origin import RowKey, has_new_text, mark, row_key
from r3dg.formats.saved_results import REMOVED
from r3dg.formats.tables import Cells
from r3dg.records import Cut, EarlierWords, ManualScore


def merged(entries: Sequence[Entry]) -> list[Entry]:
    """Returns each row once, with all its edits. `entries` are rows of our own results, from any number of tables."""
    # A table may be named twice.
    by_line = {(_real_path(entry.table), entry.line): entry for entry in entries}
    # A table has several rows of one key if its user split the row.
    by_key: dict[RowKey, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for (table, _), entry in by_line.items():
        by_key[_key(entry)][table].append(entry)
    rows = []
    for by_table in by_key.values():
        rows += _merge_versions(list(by_table.values()))
    return _with_consistent_ids([entry for entry in rows if not _is_removed(entry)])


def _with_consistent_ids(entries: list[Entry]) -> list[Entry]:
    """Gives each recording the first of its names, and each row an id of its own.

    The tables may name one recording in several ways, and each table numbers its own rows.
    """
    first_entries: dict[str, Entry] = {}
    renamed = []
    for entry in entries:
        first = first_entries.setdefault(_real_path(entry.path), entry)
        renamed.append(replace(entry, path=first.path, video_id=first.video_id, name=first.name))
    ids = {(entry.video_id, entry.clip_id) for entry in renamed}
    if len(ids) == len(renamed):
        return renamed
    return [replace(entry, clip_id=str(number)) for number, entry in enumerate(renamed, 1)]


def _real_path(path: Path | None) -> str:
    return os.path.realpath(path or "")


def _cut(entry: Entry) -> Cut:
    """Returns the cut, which every row of our results has."""
    assert entry.cut
    return entry.cut


def _earlier(entry: Entry) -> EarlierWords:
    """Returns what the earlier run heard, which every row of our results has."""
    earlier = _cut(entry).earlier
    assert earlier
    return earlier


def _key(entry: Entry) -> RowKey:
    """Identifies the recording by its path and not its fingerprint, since a run gives each copy its own rows."""
    return row_key(_real_path(entry.path), entry.origin, _cut(entry).start, _cut(entry).end)


def _is_removed(entry: Entry) -> bool:
    return REMOVED in _earlier(entry).flags


def _times(entry: Entry) -> tuple[float, float | None]:
    return _cut(entry).start, _cut(entry).end


def _has_new_times(entry: Entry) -> bool:
    return bool(entry.origin and _times(entry) != (entry.origin.start, entry.origin.end))


def _has_new_text(entry: Entry) -> bool:
    earlier = _earlier(entry)
    return has_new_text(entry.text, entry.origin, earlier.words, earlier.flags)


def _has_new_speaker(entry: Entry) -> bool:
    if entry.origin:
        return mark(_cut(entry).speaker) != entry.origin.speaker_mark
    return entry.speaker is not None  # a name in place of a number such as S1


def _is_edited(entry: Entry) -> bool:
    return _is_removed(entry) or _has_new_times(entry) or _has_new_text(entry) or _has_new_speaker(entry)


def _merge_versions(versions: list[list[Entry]]) -> list[Entry]:
    """Returns what becomes of one row, given each table's version of it. A split row's version has several entries."""
    if any(len(version) > 1 for version in versions):
        return _choose_split(versions)
    entries = [version[0] for version in versions]
    if any(_is_removed(entry) for entry in entries):
        _check_removal(entries)
        return []
    return [_merge_cells(entries)]


def _choose_split(versions: list[list[Entry]]) -> list[Entry]:
    """Returns the edited version of a row that some table has split. All edited versions must agree."""
    edited = [version for version in versions if any(_is_edited(entry) for entry in version)]
    first, *others = edited or versions
    for other in others:
        if [_cut(entry) for entry in other] != [_cut(entry) for entry in first]:
            raise _conflict("rows", first[0], other[0])
    return first


def _check_removal(entries: list[Entry]) -> None:
    """Refuses a row that one table removes while another corrects its text."""
    removed = [entry for entry in entries if _is_removed(entry)]
    removed_texts = [entry.text for entry in removed]
    for entry in entries:
        if _has_new_text(entry) and entry.text not in removed_texts:
            raise _conflict("edits, of which one removes it,", removed[0], entry)


def _merge_cells(entries: list[Entry]) -> Entry:
    """Returns one row in which each cell comes from the table where it was edited."""
    for_times = _choose_edited(entries, "times", _has_new_times, _times)
    for_text = _choose_edited(entries, "texts", _has_new_text, lambda entry: entry.text)
    for_speaker = _choose_edited(entries, "speakers", _has_new_speaker, lambda entry: _cut(entry).speaker)
    start, end = _times(for_times)
    earlier = _earlier(for_speaker)._replace(overruled=_merge_manual_scores(entries))
    cut = replace(_cut(for_speaker), start=start, end=end, text=_cut(for_text).text, earlier=earlier)
    if _has_new_times(for_times):
        cut = replace(cut, earlier_face=None)
    return replace(for_speaker, cut=cut, columns=_merge_user_cells(entries))


def _choose_edited(
    entries: list[Entry], what: str, is_edited: Callable[[Entry], bool], value_of: Callable[[Entry], object]
) -> Entry:
    """Returns the entry in which a value was edited, or else the first. `what` names the value in a conflict."""
    edited = [entry for entry in entries if is_edited(entry)]
    first, *others = edited or entries
    for other in others:
        if value_of(other) != value_of(first):
            raise _conflict(what, first, other)
    return first


def _merge_manual_scores(entries: list[Entry]) -> tuple[ManualScore, ...]:
    """Returns the scores that were typed in any of the tables."""
    by_model: dict[str, tuple[ManualScore, Entry]] = {}
    for entry in entries:
        for typed in _earlier(entry).overruled:
            first_typed, first_entry = by_model.setdefault(typed.model, (typed, entry))
            if typed != first_typed:
                raise _conflict(f"values of {typed.model}", first_entry, entry)
    return tuple(typed for typed, _ in by_model.values())


def _merge_user_cells(entries: list[Entry]) -> Cells:
    """Returns the user's own cells, such as notes, from whichever table has them filled in."""
    cells: dict[str, str] = {}
    sources: dict[str, Entry] = {}
    for entry in entries:
        for title, cell in entry.columns:
            if not cells.get(title):
                cells[title] = cell
                sources[title] = entry
            elif cell and cell != cells[title]:
                raise _conflict(f"values of {title}", sources[title], entry)
    return tuple(cells.items())


def _conflict(what: str, first: Entry, second: Entry) -> DataError:
    return DataError(
        f"{first.name} at {clock(_cut(first).start)} has different {what} in {first.table}, line {first.line}, and in "
        f"{second.table}, line {second.line}. Delete one of those lines, or leave out the older table."
    )
