"""Joins results from several files for a summary: each utterance once, and all scored by the same models."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from r3dg.errors import DataError
from r3dg.formats.display import clock
from r3dg.formats.layout import NOT_MODELS, read_made_by
from r3dg.formats.origin import Origin, RowKey, row_key
from r3dg.formats.saved_results import REMOVED, Saved
from r3dg.records import Utterance
from r3dg.runtime import progress


def joined(saved: Sequence[Saved]) -> list[Utterance]:
    """Returns the rows without repeats and without those that a user removed. Files that disagree are refused."""
    _check_same_models(saved)
    # A file may have several rows of one key: the parts of a split row, or those of a recording's copies.
    by_key: dict[RowKey, dict[Path, list[Saved]]] = defaultdict(lambda: defaultdict(list))
    for entry in saved:
        by_key[_key(entry.row)][entry.file].append(entry)
    kept: list[Saved] = []
    for by_file in by_key.values():
        kept += _agreed_rows([_without_repeats(entries) for entries in by_file.values()])
    if len(kept) < len(saved):
        progress.log.warning("Leaving out %s, as repeated or removed.", progress.counted(len(saved) - len(kept), "row"))
    return _with_distinct_names(kept)


def _without_repeats(entries: Sequence[Saved]) -> list[Saved]:
    distinct: dict[object, Saved] = {}
    for entry in entries:
        distinct.setdefault((entry.row.video, _content(entry.row)), entry)
    return list(distinct.values())


def _agreed_rows(versions: Sequence[list[Saved]]) -> list[Saved]:
    """Returns the rows to keep, given each file's version of one row. A removal in any file holds for all."""
    first, *others = versions
    is_removed = any(REMOVED in entry.row.flags for version in versions for entry in version)
    if others and is_removed:
        return []
    for other in others:
        if {_content(entry.row) for entry in other} != {_content(entry.row) for entry in first}:
            raise DataError(
                f"{first[0].row.video} at {clock(first[0].row.start)} is in {first[0].place} and, with another "
                f"text, speaker or score, in {other[0].place}. Leave out the older file."
            )
    return [entry for entry in first if REMOVED not in entry.row.flags]


def _recording(row: Utterance) -> str:
    """Returns the fingerprint of a row's recording, or else its name. A summary does not need the file itself."""
    origin = Origin.read(row.made_from)
    return origin.file if origin else row.video


def _key(row: Utterance) -> RowKey:
    return row_key(_recording(row), Origin.read(row.made_from), row.start, row.end)


def _content(row: Utterance) -> object:
    """Returns the values in which two versions of a row must agree."""
    scores = tuple((model, score.score, score.label) for model, score in row.scores.items())
    return round(row.start, 2), round(row.end, 2), row.text, row.speaker, scores


def _with_distinct_names(saved: Sequence[Saved]) -> list[Utterance]:
    """Where different recordings have one name, adds the name of the file of results to it."""
    recordings = {(entry.row.video, _recording(entry.row)) for entry in saved if entry.row.made_from}
    counts = Counter(video for video, _ in recordings)
    return [
        replace(entry.row, video=f"{entry.row.video} in {entry.file}") if counts[entry.row.video] > 1 else entry.row
        for entry in saved
    ]


def _check_same_models(saved: Sequence[Saved]) -> None:
    """Refuses two models of one name, whose scales differ. Another version or recipe only gets a warning."""
    # The rows are read backwards, so that each `made_by` ends up with the place of its first row.
    places = {entry.made_by: entry.place for entry in reversed(saved) if entry.made_by}
    first_seen: dict[str, tuple[str, str]] = {}  # by name: a version or digest, and its place
    differences = []
    for made_by, place in reversed(places.items()):
        for name, version in read_made_by(made_by).items():
            first_version, first_place = first_seen.setdefault(name, (version, place))
            if version == first_version:
                continue
            if name not in NOT_MODELS:
                raise DataError(
                    f"{first_place} and {place} were scored by different models called {name}, so their scores cannot "
                    "be averaged. `run` the tables again, and sum up the result."
                )
            differences.append(f"{place} has {name} {version}, and {first_place} has {first_version}")
    if differences:
        progress.log.warning("The rows were not all made alike: %s.", differences[0])
