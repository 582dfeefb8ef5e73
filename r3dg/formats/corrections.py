"""Several tables of results as one: a corrected row takes the place of its original, and a clash is named."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from r3dg.errors import DataError
from r3dg.formats.corpora import Entry
from r3dg.formats.display import clock
from r3dg.formats.origin import has_new_text, mark
from r3dg.formats.scored import REMOVED
from r3dg.records import Cut, Typed

Versions = dict[object, list[Entry]]  # of one row, by table. A table has several if its user split the row


def merged(entries: Sequence[Entry]) -> list[Entry]:
    """`entries` are rows of our own results, from any number of tables."""
    by_row: dict[object, Versions] = defaultdict(lambda: defaultdict(list))
    # A table may be named twice.
    lines = {(os.path.realpath(entry.table or ""), entry.line): entry for entry in entries}
    for (table, _), entry in lines.items():
        by_row[_identity(entry)][table].append(entry)
    rows = [
        entry for versions in by_row.values() for entry in _settled(list(versions.values())) if not _is_removed(entry)
    ]
    # One recording may be named in several ways, and its rows are numbered within each table.
    firsts = {os.path.realpath(entry.path or ""): entry for entry in reversed(rows)}
    named = ((entry, firsts[os.path.realpath(entry.path or "")]) for entry in rows)
    rows = [replace(entry, path=first.path, video_id=first.video_id, name=first.name) for entry, first in named]
    if len({(entry.video_id, entry.clip_id) for entry in rows}) < len(rows):
        rows = [replace(entry, clip_id=str(number)) for number, entry in enumerate(rows, 1)]
    return rows


def _cut(entry: Entry) -> Cut:
    assert entry.cut
    return entry.cut


def _identity(entry: Entry) -> object:
    """Its recording, and the times that it had before any edit."""
    times = entry.origin or _cut(entry)
    return os.path.realpath(entry.path or ""), round(times.start, 2), times.end and round(times.end, 2)


def _is_removed(entry: Entry) -> bool:
    earlier = _cut(entry).earlier
    return bool(earlier and REMOVED in earlier.flags)


def _times(entry: Entry) -> tuple[float, float | None]:
    return _cut(entry).start, _cut(entry).end


def _has_new_times(entry: Entry) -> bool:
    return bool(entry.origin and _times(entry) != (entry.origin.start, entry.origin.end))


def _has_new_text(entry: Entry) -> bool:
    earlier = _cut(entry).earlier
    assert earlier
    return has_new_text(entry.text, entry.origin, earlier.words, earlier.flags)


def _has_new_speaker(entry: Entry) -> bool:
    return mark(_cut(entry).speaker) != entry.origin.speaker_mark if entry.origin else entry.speaker is not None


def _is_edited(entry: Entry) -> bool:
    return _is_removed(entry) or _has_new_times(entry) or _has_new_text(entry) or _has_new_speaker(entry)


def _settled(versions: list[list[Entry]]) -> Iterator[Entry]:
    """Each cell comes from the table in which it was edited."""
    if any(len(own) > 1 for own in versions):
        edited = [own for own in versions if any(map(_is_edited, own))] or versions
        for other in edited[1:]:
            if [_cut(entry) for entry in other] != [_cut(entry) for entry in edited[0]]:
                raise _clash("rows", edited[0][0], other[0])
        yield from edited[0]
        return
    rows = [entry for (entry,) in versions]
    if removed := [entry for entry in rows if _is_removed(entry)]:
        for entry in rows:
            if _has_new_text(entry) and entry.text not in [one.text for one in removed]:
                raise _clash("edits, of which one removes it,", removed[0], entry)
        return
    of_times = _chosen(rows, "times", _has_new_times, _times)
    of_text = _chosen(rows, "texts", _has_new_text, lambda entry: entry.text)
    of_speaker = _chosen(rows, "speakers", _has_new_speaker, lambda entry: _cut(entry).speaker)
    start, end = _times(of_times)
    cut = replace(_cut(of_speaker), start=start, end=end, text=_cut(of_text).text)
    assert cut.earlier
    cut = replace(cut, earlier=cut.earlier._replace(overruled=_overruled(rows)))
    if _has_new_times(of_times):
        cut = replace(cut, seen=None)
    yield replace(of_speaker, cut=cut, columns=_columns(rows))


def _chosen(rows: list[Entry], what: str, is_new: Callable[[Entry], bool], cell: Callable[[Entry], object]) -> Entry:
    first, *others = [entry for entry in rows if is_new(entry)] or rows
    for other in others:
        if cell(other) != cell(first):
            raise _clash(what, first, other)
    return first


def _overruled(rows: list[Entry]) -> tuple[Typed, ...]:
    by_model: dict[str, tuple[Typed, Entry]] = {}
    for entry in rows:
        earlier = _cut(entry).earlier
        for typed in earlier.overruled if earlier else ():
            known, owner = by_model.setdefault(typed.model, (typed, entry))
            if known != typed:
                raise _clash(f"values of {typed.model}", owner, entry)
    return tuple(typed for typed, _ in by_model.values())


def _columns(rows: list[Entry]) -> tuple[tuple[str, str], ...]:
    """The user's own cells, such as notes, from whichever table has them filled in."""
    filled: dict[str, tuple[str, Entry]] = {}
    for entry in rows:
        for title, cell in entry.columns:
            known, owner = filled.get(title, ("", entry))
            if known and cell and cell != known:
                raise _clash(f"values of {title}", owner, entry)
            filled[title] = (known, owner) if known else (cell, entry)
    return tuple((title, cell) for title, (cell, _) in filled.items())


def _clash(what: str, first: Entry, second: Entry) -> DataError:
    return DataError(
        f"{first.name} at {clock(_cut(first).start)} has different {what} in {first.table}, line {first.line}, and in "
        f"{second.table}, line {second.line}. Delete one of those lines, or leave out the older table."
    )
