"""Adds to scored rows what the cache does not hold: the cells of the user's table, and where each row came from."""

from dataclasses import replace

from r3dg.engine.jobs import Job
from r3dg.errors import unreadable
from r3dg.extractors.speech.text import text_of
from r3dg.formats import origin
from r3dg.records import SPOKEN_TEXT, Recording, Utterance


def fingerprint_of(job: Job) -> str:
    """What finds the file again when its results are run. It is empty for input from memory, which is gone by then."""
    if job.spooled_from:
        return ""
    try:
        fingerprint = origin.fingerprint(job.path)
    except OSError as error:
        raise unreadable(job.path, error) from error
    origin.remember(fingerprint, job.path)
    return fingerprint


def completed_recording(recording: Recording, job: Job, fingerprint: str) -> Recording:
    """Completes each row, and keeps only the speakers that `--only` names."""
    wanted = [row for row in recording.utterances if job.options.wants(row.speaker)]
    notes = recording.notes
    if recording.utterances and not wanted:
        speakers = ", ".join(dict.fromkeys(row.speaker or "unknown" for row in recording.utterances))
        notes = (*notes, f"{' or '.join(job.options.only)} does not speak in it. Its speakers: {speakers}.")
    return replace(recording, utterances=tuple(completed_row(row, job, fingerprint) for row in wanted), notes=notes)


def completed_row(row: Utterance, job: Job, fingerprint: str) -> Utterance:
    earlier = job.cuts[row.index].earlier if job.cuts else None  # if it is a row of earlier results
    first_times = earlier.first_times if earlier and earlier.first_times else (row.start, row.end)
    made_from = origin.Origin(
        fingerprint,
        job.options.audio_track,
        job.options.speakers,
        *first_times,
        origin.mark(row.text),
        origin.mark(row.speaker),
    )
    row = replace(row, columns=_added_columns(row, job), made_from=str(made_from) if fingerprint else "")

    overruled = earlier.overruled if earlier else ()
    typed_scores = {typed.model: typed.as_score() for typed in overruled if typed.model in row.scores}
    if not typed_scores:
        return row
    scores = row.scores | typed_scores
    first_score = next(iter(scores.values()))
    return replace(row, **first_score.as_fields(), scores=scores, flags=(*row.flags, "overruled"))


def _added_columns(row: Utterance, job: Job) -> dict[str, str]:
    columns = {}
    if job.columns:
        columns = dict(job.columns[row.index if job.cuts else 0])
    if job.options.translate and not columns.get(SPOKEN_TEXT):
        columns[SPOKEN_TEXT] = text_of(row.words) if "translated" in row.flags else row.text
    return columns
