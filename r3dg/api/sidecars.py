"""`--transcript`: the user's words for one recording, or a folder with a transcript for each."""

import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from r3dg.engine.jobs import Job
from r3dg.errors import DataError, MediaError, UsageError
from r3dg.formats.transcripts import SUFFIXES, read_transcript
from r3dg.records import Cut
from r3dg.runtime import progress

EXTRA_SUFFIX = re.compile(r"\.(transcript|cc|[a-z]{2}(-\w+)?)$")  # as in talk.transcript.vtt and talk.en-GB.srt


def with_transcripts(jobs: Sequence[Job], source: Path) -> list[Job]:
    if not source.is_dir():
        if len(jobs) != 1 or not _is_uncut(jobs[0]):
            raise UsageError("A --transcript file goes with one recording. For several, name the transcripts' folder.")
        return [_with_transcript(jobs[0], source)]
    listing = cache(_transcripts_in)
    found, root = [], os.path.commonpath([job.path.resolve().parent for job in jobs])
    for job in jobs:
        beside = [job.path.parent] if job.path.resolve().is_relative_to(source.resolve()) else []
        mirrored = source / job.path.resolve().parent.relative_to(root)  # as `-o DIR` writes them
        beside += [mirrored] if mirrored.is_dir() else []
        names = job.path.name.casefold(), job.path.stem.casefold()
        matches = next((files for f in (*beside, source) for name in names if (files := listing(f).get(name))), [])
        newest = max(matches, key=lambda path: path.stat().st_mtime) if matches and _is_uncut(job) else None
        if newest and len(matches) > 1:
            progress.log.warning("%s has %d transcripts. The newest is used: %s.", job.video, len(matches), newest.name)
        found.append(newest)
    if not any(found):
        raise DataError(f"{source} has no transcript with a recording's name, such as {jobs[0].path.stem}.vtt.")
    if shared := [path for path, count in Counter(found).items() if path and count > 1]:
        raise DataError(f"{shared[0]} has the name of several recordings. Put each one's transcript beside it.")
    if without := [job.video for job, path in zip(jobs, found, strict=True) if not path]:
        progress.log.warning(
            "%d recording(s) have no transcript and get Whisper's, such as %s.", len(without), without[0]
        )
    return [_with_transcript(job, path) if path else job for job, path in zip(jobs, found, strict=True)]


def _is_uncut(job: Job) -> bool:
    return job.cuts is None or (len(job.cuts) == 1 and replace(job.cuts[0], speaker=None) == Cut())


def _transcripts_in(folder: Path) -> dict[str, list[Path]]:
    """By the name of the recording that each could belong to."""
    found: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            for name in {path.stem, EXTRA_SUFFIX.sub("", path.stem)}:
                found.setdefault(name.casefold(), []).append(path)
    return found


def _with_transcript(job: Job, path: Path) -> Job:
    script = read_transcript(path, cache(partial(_duration, job.path)))
    job = replace(job, contexts=None, transcript=path)
    job = replace(job, has_free_text=script.is_free_text)
    if job.cuts and not script.is_free_text:  # one utterance for the whole file
        text = " ".join(part.text for part in script.cuts or script.passages if part.text)
        return replace(job, cuts=(replace(job.cuts[0], text=text or None),))
    if script.passages:
        return replace(
            job, passages=tuple(part._replace(speaker=part.speaker or job.speaker) for part in script.passages)
        )
    of_file = job.columns[0] if job.columns else ()
    columns = tuple(of_file + own for own in script.columns or [()] * len(script.cuts))
    cuts = tuple(replace(cut, speaker=cut.speaker or job.speaker) for cut in script.cuts)
    return replace(job, cuts=cuts, columns=columns if any(columns) else ())


def _duration(path: Path) -> float:
    from r3dg.extractors.decode.media import probe

    with suppress(MediaError):  # which is reported when its turn comes
        return probe(path).duration
    return math.inf
