"""Gives words their times, and makes sure that they account for the speech that was detected."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from r3dg.engine.run_log import RunLog
from r3dg.extractors.speech.alignment import Alphabet, align, estimate, fits, unexplained
from r3dg.extractors.speech.text import Request, split_words
from r3dg.extractors.timing import STEP_RATE, Window
from r3dg.formats.display import clock
from r3dg.pipeline.transcription import Transcriber
from r3dg.pipeline.windows import AnalysedWindow
from r3dg.records import Word, confidence

TRUSTED_CONFIDENCE = 0.5
MIN_UNTRANSCRIBED_SECONDS = 1.0  # less is mostly a hesitation or a laugh
PLACES_IN_A_NOTE = 3
SCRAP_SECONDS = 0.25  # speech this short at the edge of a gap is the end of a neighbouring word


def timed_words(
    text: str, windows: Sequence[AnalysedWindow], alphabet: Alphabet | None, start: float = 0, end: float = np.inf
) -> list[Word]:
    """The words of a text that is said between `start` and `end`. Without an alphabet, their times are estimates."""
    times = np.concatenate([analysed.window.step_times for analysed in windows])
    first_step = min(int(np.searchsorted(times, start)), len(times) - 1)
    past_step = int(np.searchsorted(times, end - 1 / STEP_RATE, "right"))
    steps = slice(first_step, max(first_step + 1, past_step))
    if not (alphabet and text):
        return estimate(split_words(text), times[steps])
    logits = np.concatenate([analysed.logits for analysed in windows])
    return align(split_words(text), times[steps], logits[steps], alphabet)


def with_words(
    analysed: AnalysedWindow, transcriber: Transcriber, alphabet: Alphabet | None, log: RunLog
) -> AnalysedWindow:
    """Adds the window's timed words, and the stretches of speech that stay without any."""
    with log.timed("alignment"):
        words = timed_words(analysed.transcript.text, [analysed], alphabet)
    analysed = replace(analysed, words=words)
    if analysed.excerpt.given_transcript:
        return _flagged_if_wrong(analysed, alphabet)
    if not (analysed.excerpt.needs_transcript and transcriber.has_whisper):
        return analysed
    if not words:
        speech = analysed.window.speech
        has_long_stretch = any(end - start >= MIN_UNTRANSCRIBED_SECONDS for start, end in speech)
        return replace(analysed, untranscribed=[(speech[0][0], speech[-1][1])] if has_long_stretch else [])
    if alphabet and _is_trusted(words):
        return _with_skipped_words(analysed, transcriber, alphabet)
    return analysed


def _flagged_if_wrong(analysed: AnalysedWindow, alphabet: Alphabet | None) -> AnalysedWindow:
    """Checks the user's text for the whole window. Cut into short rows, a wrong one may seem to fit in places."""
    if not (analysed.words and alphabet) or analysed.logits is None or fits(analysed.words, analysed.logits, alphabet):
        return analysed
    flags = (*analysed.transcript.flags, "low_alignment")
    return replace(analysed, transcript=replace(analysed.transcript, flags=flags))


def _with_skipped_words(analysed: AnalysedWindow, transcriber: Transcriber, alphabet: Alphabet) -> AnalysedWindow:
    """Whisper sometimes skips a phrase, so speech that no word accounts for is transcribed again by itself."""
    assert analysed.logits is not None
    request = Request(analysed.transcript.language, vocabulary=transcriber.options.vocabulary)
    words, untranscribed, tried = list(analysed.words), [], set()
    while gaps := [gap for gap in unexplained(words, analysed.window, analysed.logits, alphabet) if gap not in tried]:
        start, end = gaps[0]
        tried.add(gaps[0])
        part = _without_scraps(analysed.window.part(start, end))
        text = transcriber.transcribe(analysed.excerpt, part, request).text
        found = timed_words(text, [analysed], alphabet, start, end)
        if _is_trusted(found):
            words = sorted([*words, *found], key=lambda word: word.start)
        elif part.voiced_seconds >= MIN_UNTRANSCRIBED_SECONDS:
            untranscribed.append((start, end))
    return replace(analysed, words=words, untranscribed=untranscribed)


def _is_trusted(words: Sequence[Word]) -> bool:
    return (confidence(words) or 0) >= TRUSTED_CONFIDENCE


def _without_scraps(gap: Window) -> Window:
    """The ends of the neighbouring words reach into a gap, and if they are louder, Whisper hears nothing else."""
    speech = [(start, end) for start, end in gap.speech if end - start > SCRAP_SECONDS]
    return gap.part(speech[0][0] - SCRAP_SECONDS, speech[-1][1] + SCRAP_SECONDS) if speech else gap


def noting_untranscribed(windows: Iterable[AnalysedWindow], log: RunLog) -> Iterator[AnalysedWindow]:
    """Passes the windows on, and at the end adds a note if any speech stayed without words."""
    starts: set[float] = set()
    for analysed in windows:
        starts.update(start for start, _ in analysed.untranscribed)
        yield analysed
    if starts:
        places = ", ".join(clock(start) for start in sorted(starts)[:PLACES_IN_A_NOTE])
        if len(starts) > PLACES_IN_A_NOTE:
            places += f" and {len(starts) - PLACES_IN_A_NOTE} more places"
        log.note(f"No words could be made out in what sounds like speech at {places}.")
