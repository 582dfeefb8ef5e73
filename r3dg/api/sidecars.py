"""Gives jobs the transcripts of `--transcript`, which names one file, or a folder with a file for each recording."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from r3dg.engine.jobs import Job
from r3dg.errors import DataError, MediaError, UsageError
from r3dg.formats.transcripts import SUFFIXES, read_transcript
from r3dg.records import Cut
from r3dg.runtime import progress

EXTRA_SUFFIX = re.compile(r"\.(transcript|cc|[a-z]{2}(-\w+)?)$")  # as in talk.transcript.vtt and talk.en-GB.srt
TranscriptsByName = dict[str, list[Path]]


def with_transcripts(jobs: Sequence[Job], source: Path) -> list[Job]:
    """Returns the jobs with their transcripts. A job for which the folder `source` has none stays as it is."""
    if not source.is_dir():
        if len(jobs) != 1 or not _covers_whole_file(jobs[0]):
            raise UsageError("A --transcript file goes with one recording. For several, name the transcripts' folder.")
        return [_with_transcript(jobs[0], source)]

    paths = _find_transcripts(jobs, source)
    if not any(paths):
        raise DataError(f"{source} has no transcript with a recording's name, such as {jobs[0].path.stem}.vtt.")
    for path, count in Counter(paths).items():
        if path and count > 1:
            raise DataError(f"{path} has the name of several recordings. Put each one's transcript beside it.")
    lacking = [job.video for job, path in zip(jobs, paths, strict=True) if not path]
    if lacking:
        progress.log.warning(
            "There is no transcript for %s, such as %s, so Whisper's is used.",
            progress.counted(len(lacking), "recording"),
            lacking[0],
        )
    return [_with_transcript(job, path) if path else job for job, path in zip(jobs, paths, strict=True)]


def _covers_whole_file(job: Job) -> bool:
    """Whether the job has no cuts, or only the one that `--segment whole` makes."""
    if job.cuts is None:
        return True
    return len(job.cuts) == 1 and replace(job.cuts[0], speaker=None) == Cut()


def _find_transcripts(jobs: Sequence[Job], source: Path) -> list[Path | None]:
    """Returns each job's transcript under the folder `source`, or None if it has none."""
    transcripts_in = cache(_transcripts_in)
    recordings_root = os.path.commonpath([job.path.resolve().parent for job in jobs])
    paths: list[Path | None] = []
    for job in jobs:
        folders = _folders_to_search(job.path, source, recordings_root)
        matches = _first_matches(job.path, folders, transcripts_in)
        if not matches or not _covers_whole_file(job):
            paths.append(None)
            continue
        newest = max(matches, key=lambda path: path.stat().st_mtime)
        if len(matches) > 1:
            progress.log.warning("%s has %d transcripts. The newest is used: %s.", job.video, len(matches), newest.name)
        paths.append(newest)
    return paths


def _folders_to_search(recording: Path, source: Path, recordings_root: str) -> list[Path]:
    """Returns the folders in which a recording's transcript may lie, the most specific first."""
    folders = []
    if recording.resolve().is_relative_to(source.resolve()):
        folders.append(recording.parent)
    mirrored = source / recording.resolve().parent.relative_to(recordings_root)  # as `-o DIR` writes them
    if mirrored.is_dir():
        folders.append(mirrored)
    return [*folders, source]


def _first_matches(
    recording: Path, folders: Sequence[Path], transcripts_in: Callable[[Path], TranscriptsByName]
) -> list[Path]:
    """Returns a recording's transcripts in the first folder that has any. talk.mp4.srt goes before talk.srt."""
    for folder in folders:
        for name in (recording.name, recording.stem):
            if matches := transcripts_in(folder).get(name.casefold()):
                return matches
    return []


def _transcripts_in(folder: Path) -> TranscriptsByName:
    """Returns a folder's transcripts, by the case-folded name of each recording that they could belong to."""
    transcripts: TranscriptsByName = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            for name in {path.stem, EXTRA_SUFFIX.sub("", path.stem)}:
                transcripts.setdefault(name.casefold(), []).append(path)
    return transcripts


def _with_transcript(job: Job, path: Path) -> Job:
    transcript = read_transcript(path, cache(partial(_duration_seconds, job.path)))
    job = replace(job, contexts=None, transcript=path, has_free_text=transcript.is_free_text)

    if job.cuts and not transcript.is_free_text:  # the whole file is one utterance
        parts = transcript.cuts or transcript.passages
        text = " ".join(part.text for part in parts if part.text)
        return replace(job, cuts=(replace(job.cuts[0], text=text or None),))

    if transcript.passages:  # it has the words, but not their times
        passages = [passage._replace(speaker=passage.speaker or job.speaker) for passage in transcript.passages]
        return replace(job, passages=tuple(passages))

    cuts = tuple(replace(cut, speaker=cut.speaker or job.speaker) for cut in transcript.cuts)
    file_cells = job.columns[0] if job.columns else ()
    cells_by_cut = transcript.columns or [()] * len(cuts)
    columns = tuple(file_cells + cut_cells for cut_cells in cells_by_cut)
    return replace(job, cuts=cuts, columns=columns if any(columns) else ())


def _duration_seconds(path: Path) -> float:
    from r3dg.extractors.decode.media import probe

    try:
        return probe(path).duration
    except MediaError:  # it is reported when the recording's turn comes
        return math.inf
