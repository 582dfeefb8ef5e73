"""From what the user names (files, folders and tables) to entries and jobs."""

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
ADDRESS = re.compile(r"(https?|ftp|rtsp|rtmp|s3|gs):/", re.IGNORECASE)  # as a path, it has lost a slash


def as_paths(inputs: Inputs) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(item) for item in inputs]


def find_entries(inputs: Inputs, segment: SegmentMode = "auto") -> list[Entry]:
    """Reads and checks every table. A file that is named twice, or reached by two routes, counts once."""
    check_choice("segment", segment, SegmentMode)
    entries, seen = [], set()
    for path in as_paths(inputs):
        if ADDRESS.match(path.as_posix()) and not path.exists():
            raise UsageError(
                f"{path.parts[0]}// addresses are never opened. Download the recording, and name the file."
            )
        if path.suffix.lower() in (".jsonl", ".parquet") and path.is_file():
            raise DataError(f"{path} is no recording. A table of recordings or results must be CSV, TSV or XLSX.")
        if path.suffix.lower() in CORPUS_SUFFIXES and not path.is_dir():
            found = read_corpus(path)
            if any(entry.path is None for entry in found):
                raise DataError(f"{path} names no recordings. Add a path column, or video_id and clip_id.")
        else:
            found = [Entry(str(file), "0", file) for file in (_walk(path) if path.is_dir() else [path])]
            if not found:
                raise DataError(f"{path} holds no video or sound files. Name another folder.")
        for entry in found:
            assert entry.path
            mark = (entry.video_id, entry.clip_id, entry.path) if entry.cut else os.path.realpath(entry.path)
            if entry.table:
                entries.append(entry)
            elif mark not in seen:
                seen.add(mark)
                entries.append(
                    replace(entry, cut=Cut(speaker=entry.speaker)) if segment == "whole" and not entry.cut else entry
                )
    results = merged([entry for entry in entries if entry.table])
    scored = {os.path.realpath(path) for path in {entry.path for entry in results} if path}
    others = (entry for entry in entries if not entry.table)
    entries = [entry for entry in others if entry.cut or os.path.realpath(entry.path or "") not in scored] + results
    if not entries:
        raise UsageError("There are no inputs. Name a file, a folder or a table.")
    return entries


def _walk(folder: Path) -> Iterator[Path]:
    """In natural order, so that 2.mp4 comes before 10.mp4. Links are followed, but not in circles."""

    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot list {error.filename}: {first_line(error)}. Check its permissions.")

    def natural(name: str) -> list[tuple[int, str]]:
        return [(int(part) if part.isdecimal() else -1, part) for part in re.split(r"(\d+)", name)]

    visited = set()
    for root, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(root)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=natural)
        yield from filter(is_media, (Path(root, name) for name in sorted(files, key=natural)))


def to_jobs(
    entries: Sequence[Entry], listening: JobOptions, *, contexts: bool = False, columns: bool = False
) -> list[Job]:
    """One job for all the cuts of a file, so that it is decoded once. It keeps a table's `contexts` and `columns`."""
    contexts = contexts and any(entry.context for entry in entries)
    files: dict[tuple[Path, bool], dict[object, Entry]] = {}
    for entry in entries:
        if entry.path:
            same = entry.cut, contexts and entry.context, columns and entry.columns
            files.setdefault((entry.path, entry.cut is None), {}).setdefault(same, entry)
    jobs = []
    for (path, is_whole), found in files.items():
        rows = sorted(found.values(), key=lambda entry: entry.cut.start if entry.cut else 0)
        jobs.append(
            Job(
                path,
                cuts=tuple(_to_run(entry, listening) for entry in rows if entry.cut) or None,
                speaker=rows[0].speaker if is_whole else None,
                columns=tuple(entry.columns for entry in rows) if columns and any(e.columns for e in rows) else (),
                listening=_as_before(listening, rows),
                contexts=tuple(_context(e.context, listening) for e in rows) if contexts and not is_whole else None,
                name=rows[0].name,
            )
        )
    return jobs


def _to_run(entry: Entry, listening: JobOptions) -> Cut:
    """`--voice` names the speakers that an earlier run could only number. One that the user typed stays."""
    cut, origin = entry.cut, entry.origin
    assert cut
    is_typed = origin and origin.speaker_mark != mark(cut.speaker)
    is_unnamed = cut.earlier and cut.speaker and is_numbered(cut.speaker) and not is_typed
    return replace(cut, speaker=None) if listening.voice and is_unnamed else cut


def _as_before(listening: JobOptions, rows: Sequence[Entry]) -> JobOptions:
    """Rows of our own results are run on the sound that they were made from, unless the user says otherwise."""
    origins = [entry.origin for entry in rows if entry.origin]
    if len({origin.audio_track for origin in origins}) > 1 and listening.audio_track is None:
        raise DataError(f"The rows of {rows[0].name} are from different audio tracks. Run each track's by themselves.")
    if not origins:
        return listening
    track = origins[0].audio_track if listening.audio_track is None else listening.audio_track
    return replace(listening, audio_track=track, speakers=listening.speakers or origins[0].speakers)


def _context(entry: Entry | None, listening: JobOptions) -> Job | str | None:
    if entry and entry.path and entry.cut:
        return Job(entry.path, (entry.cut,), listening=listening)
    return entry.text if entry else None
