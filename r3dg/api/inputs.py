"""Turns the files, folders and tables that the user names into entries, and entries into jobs."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from r3dg.api.settings import SegmentMode
from r3dg.engine.jobs import Job, JobOptions
from r3dg.errors import DataError, UsageError, first_line
from r3dg.formats.corpora import CORPUS_SUFFIXES, Entry, is_media, read_corpus
from r3dg.formats.corrections import merged
from r3dg.formats.origin import mark
from r3dg.records import Cut, is_numbered
from r3dg.runtime.settings import check_choice

Inputs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
URL_START = re.compile(r"(https?|ftp|rtsp|rtmp|s3|gs):/", re.IGNORECASE)  # `Path` has reduced its two slashes to one


def as_paths(inputs: Inputs) -> list[Path]:
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    return [Path(item) for item in inputs]


def find_entries(inputs: Inputs, segment: SegmentMode = "auto") -> list[Entry]:
    """Returns an entry for each recording and each row of a table. Every table is read and checked.

    A file that is named twice, or reached by two routes, counts once. Rows of earlier results come last.
    """
    check_choice("segment", segment, SegmentMode)
    entries = [entry for path in as_paths(inputs) for entry in _entries_of(path)]

    new_entries = _without_repeats([entry for entry in entries if not entry.table])
    if segment == "whole":
        new_entries = [_with_cut(entry) for entry in new_entries]

    # A recording that has rows among the earlier results is scored by those rows, and not cut afresh as well.
    result_entries = merged([entry for entry in entries if entry.table])
    result_paths = {entry.path for entry in result_entries if entry.path}
    scored_files = {os.path.realpath(path) for path in result_paths}
    new_entries = [entry for entry in new_entries if entry.cut or _real_path(entry) not in scored_files]

    if not new_entries and not result_entries:
        raise UsageError("There are no inputs. Name a file, a folder or a table.")
    return new_entries + result_entries


def _entries_of(path: Path) -> list[Entry]:
    """Returns the entries of one file, folder or table. Each of them has a path."""
    suffix = path.suffix.lower()
    if URL_START.match(path.as_posix()) and not path.exists():
        raise UsageError(f"{path.parts[0]}// addresses are never opened. Download the recording, and name the file.")
    if suffix in (".jsonl", ".parquet") and path.is_file():
        raise DataError(f"{path} is no recording. A table of recordings or results must be CSV, TSV or XLSX.")
    if suffix in CORPUS_SUFFIXES and not path.is_dir():
        entries = read_corpus(path)
        if any(entry.path is None for entry in entries):
            raise DataError(f"{path} names no recordings. Add a path column, or video_id and clip_id.")
        return entries
    files = list(_media_files_in(path)) if path.is_dir() else [path]
    if not files:
        raise DataError(f"{path} holds no video or sound files. Name another folder.")
    return [Entry(video_id=str(file), clip_id="0", path=file) for file in files]


def _without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    first_by_key: dict[object, Entry] = {}
    for entry in entries:
        key = (entry.video_id, entry.clip_id, entry.path) if entry.cut else _real_path(entry)
        first_by_key.setdefault(key, entry)
    return list(first_by_key.values())


def _real_path(entry: Entry) -> str:
    assert entry.path
    return os.path.realpath(entry.path)


def _with_cut(entry: Entry) -> Entry:
    """Gives an entry that has no cut a single one, which spans its whole file."""
    return entry if entry.cut else replace(entry, cut=Cut(speaker=entry.speaker))


def _media_files_in(folder: Path) -> Iterator[Path]:
    """Yields the recordings under a folder in natural order. Links are followed, but not in circles."""

    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot list {error.filename}: {first_line(error)}. Check its permissions.")

    visited = set()
    for root, subfolders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real_root = os.path.realpath(root)
        if real_root in visited:
            subfolders.clear()
            continue
        visited.add(real_root)
        visible = [name for name in subfolders if not name.startswith(".")]
        subfolders[:] = sorted(visible, key=_natural_order)  # `os.walk` descends into what this list holds
        for name in sorted(files, key=_natural_order):
            path = Path(root, name)
            if is_media(path):
                yield path


def _natural_order(name: str) -> list[tuple[int, str]]:
    """Returns a sort key by which 2.mp4 comes before 10.mp4."""
    return [(int(part) if part.isdecimal() else -1, part) for part in re.split(r"(\d+)", name)]


def to_jobs(
    entries: Sequence[Entry], job_options: JobOptions, *, contexts: bool = False, columns: bool = False
) -> list[Job]:
    """Returns one job for all the cuts of a file, so that it is decoded once. An uncut file is a job of its own.

    With `contexts`, the jobs keep the context that a table gives for each cut. With `columns`, they keep the
    table's other cells.
    """
    contexts = contexts and any(entry.context for entry in entries)
    groups: dict[tuple[Path, bool], dict[object, Entry]] = {}
    for entry in entries:
        if entry.path:
            is_uncut = entry.cut is None
            group = groups.setdefault((entry.path, is_uncut), {})
            # Entries that differ in nothing that the job keeps are run once.
            key = (entry.cut, entry.context if contexts else None, entry.columns if columns else None)
            group.setdefault(key, entry)
    return [
        _job_for(path, list(group.values()), job_options, contexts=contexts, columns=columns)
        for (path, _), group in groups.items()
    ]


def _job_for(path: Path, entries: Sequence[Entry], options: JobOptions, *, contexts: bool, columns: bool) -> Job:
    """Returns the job for one file's entries, of which either all or none have a cut."""
    entries = sorted(entries, key=lambda entry: entry.cut.start if entry.cut else 0)
    first = entries[0]
    job = Job(path, options=_with_earlier_options(options, entries), name=first.name)
    if columns and any(entry.columns for entry in entries):
        job = replace(job, columns=tuple(entry.columns for entry in entries))
    if first.cut is None:
        return replace(job, speaker=first.speaker)
    if contexts:
        job = replace(job, contexts=tuple(_as_context(entry.context, options) for entry in entries))
    return replace(job, cuts=tuple(_cut_to_run(entry, options) for entry in entries))


def _cut_to_run(entry: Entry, options: JobOptions) -> Cut:
    """Returns the entry's cut, without its speaker if `--voice` is to name them.

    That is a speaker whom an earlier run could only number, such as S1. A name that the user typed stays.
    """
    cut, origin = entry.cut, entry.origin
    assert cut
    was_numbered = cut.earlier and cut.speaker and is_numbered(cut.speaker)
    was_typed = origin and origin.speaker_mark != mark(cut.speaker)
    if options.voice and was_numbered and not was_typed:
        return replace(cut, speaker=None)
    return cut


def _with_earlier_options(options: JobOptions, entries: Sequence[Entry]) -> JobOptions:
    """Rows of earlier results keep that run's audio track and number of speakers, unless the user gives others."""
    origins = [entry.origin for entry in entries if entry.origin]
    if not origins:
        return options
    audio_track = options.audio_track
    if audio_track is None:
        if len({origin.audio_track for origin in origins}) > 1:
            raise DataError(
                f"The rows of {entries[0].name} are from different audio tracks. Run each track's by themselves."
            )
        audio_track = origins[0].audio_track
    return replace(options, audio_track=audio_track, speakers=options.speakers or origins[0].speakers)


def _as_context(entry: Entry | None, options: JobOptions) -> Job | str | None:
    """Returns a job for a context that is cut from a recording, and the text of any other."""
    if entry is None:
        return None
    if entry.path and entry.cut:
        return Job(entry.path, cuts=(entry.cut,), options=options)
    return entry.text
