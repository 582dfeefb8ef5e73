"""From what the user names (files, folders, tables and a transcript) to entries and jobs."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from r3dg.errors import DataError, UsageError, first_line
from r3dg.formats.corpora import CORPUS_SUFFIXES, Entry, is_media, read_corpus, read_cut
from r3dg.formats.tables import TABLE_SUFFIXES, read_table, read_text
from r3dg.pipeline.jobs import Job, Listening
from r3dg.pipeline.options import SegmentMode
from r3dg.records import Cut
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
            if mark not in seen:
                seen.add(mark)
                entries.append(replace(entry, cut=Cut()) if segment == "whole" and not entry.cut else entry)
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


def to_jobs(entries: Sequence[Entry], listening: Listening, *, contexts: bool = False) -> list[Job]:
    """One job for all the cuts of a file, so that it is decoded once. `contexts` keeps those that a table gives."""
    contexts = contexts and any(entry.context for entry in entries)
    files: dict[tuple[Path, bool], dict[tuple[Cut, Job | str | None], None]] = {}
    for entry in entries:
        if entry.path:
            rows = files.setdefault((entry.path, entry.cut is None), {})
            if entry.cut:
                rows[entry.cut, _context(entry.context, listening) if contexts else None] = None
    jobs = []
    for (path, _), rows in files.items():
        ordered = sorted(rows, key=lambda row: row[0].start)
        job = Job(path, tuple(cut for cut, _ in ordered) or None, listening=listening)
        jobs.append(replace(job, contexts=tuple(context for _, context in ordered)) if contexts else job)
    return jobs


def _context(entry: Entry | None, listening: Listening) -> Job | str | None:
    if entry and entry.path and entry.cut:
        return Job(entry.path, (entry.cut,), listening=listening)
    return entry.text if entry else None


def with_transcript(jobs: Sequence[Job], transcript: Path) -> Job:
    if len(jobs) != 1 or jobs[0].cuts not in (None, (Cut(),)):
        raise UsageError("--transcript goes with one recording. For several, use a table with path and text columns.")
    job, suffix = replace(jobs[0], contexts=None), transcript.suffix.lower()
    if suffix == ".txt":
        if not (text := " ".join(read_text(transcript).split())):
            raise DataError(f"{transcript} is empty. Put the spoken words in it.")
        return replace(job, cuts=(Cut(text=text),)) if job.cuts else replace(job, text=text)
    if suffix in TABLE_SUFFIXES:
        rows = read_table(transcript, ("start", "end"))
        if len({row["video"] or row["path"] for row in rows}) > 1:
            raise DataError(f"{transcript} has rows of several recordings. Keep only those of {job.path.name}.")
        if untimed := [row for row in rows if not (row["start"] and row["end"])]:
            raise untimed[0].error("start or end is empty. Fill it in")
        cuts = [read_cut(row) for row in rows]
    elif suffix in (".srt", ".vtt"):
        from r3dg.formats.subtitles import read_cues

        cuts = read_cues(transcript)
    else:
        raise UsageError(f"--transcript takes .txt, .srt, .vtt or .csv, not {transcript.name}.")
    cuts.sort(key=lambda cut: cut.start)
    return replace(job, cuts=(Cut(text=" ".join(c.text for c in cuts if c.text) or None),) if job.cuts else tuple(cuts))
