"""Divides a window into turns: where the speaker changes, and where the language does."""

from dataclasses import replace
from itertools import groupby

from r3dg.engine.jobs import JobOptions
from r3dg.extractors.speech.alignment import Alphabet, clarity
from r3dg.extractors.speech.words import Request
from r3dg.extractors.timing import Window
from r3dg.pipeline.speakers import Cast
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.windows import Observation
from r3dg.pipeline.words import timed
from r3dg.records import confidence

PAUSE_SECONDS = 0.4  # without known voices, a turn may end at a pause of this length
LEAST_SECONDS = 1.0  # of speech, to judge a language by
ENGLISH_CLARITY = 0.88  # see `clarity`
FITTING_CONFIDENCE, FITTING_SHARE = 0.6, 0.5  # of words that were really said, and of the speech that they fill


def turns(
    seen: Observation, cast: Cast, stages: Stages, listening: JobOptions, alphabet: Alphabet | None
) -> list[Observation]:
    """The same window for each turn, with only that turn's words."""
    found = []
    for part in _by_language(seen, cast, stages, listening, alphabet):
        speakers = cast.of_words(part.words)
        for index, name in enumerate(seen.excerpt.given_speakers[: len(speakers)]):
            speakers[index] = name or speakers[index]
        for speaker, pairs in groupby(zip(speakers, part.words, strict=True), lambda pair: pair[0]):
            found.append(replace(part, words=[word for _, word in pairs], speaker=speaker))
    return found or [seen]


def _by_language(
    seen: Observation, cast: Cast, stages: Stages, listening: JobOptions, alphabet: Alphabet | None
) -> list[Observation]:
    """Whisper hears one language in a window, and drops or translates a turn in another. Those are heard apart."""
    parts = _stretches(seen.window, cast)
    if listening.language or not (alphabet and seen.excerpt.wants_words) or len(parts) < 2:
        return [seen]
    if not any(is_in_another_language(part, seen, stages, alphabet) for part in parts):
        return [seen]
    return [heard_apart(part, seen, stages, listening, alphabet) for part in parts]


def is_in_another_language(part: Window, seen: Observation, stages: Stages, alphabet: Alphabet) -> bool:
    """Whether a part differs from its window. Whisper is asked only about one that stands out."""
    if (
        part.voiced_seconds < LEAST_SECONDS
        or part.speech == seen.window.speech
        or not _stands_out(part, seen, alphabet)
    ):
        return False
    request = Request(None, seen.transcript.language, words=False)
    return stages.transcript(part, seen.excerpt.samples_of(part), request).language != seen.transcript.language


def heard_apart(
    part: Window, seen: Observation, stages: Stages, listening: JobOptions, alphabet: Alphabet
) -> Observation:
    """The window, with the language and the words of this part alone."""
    wants_words = seen.excerpt.wants_words
    request = Request(None, seen.transcript.language, words=wants_words, vocabulary=listening.vocabulary)
    transcript = stages.transcript(part, seen.excerpt.samples_of(part), request)
    words = timed(transcript.text, [seen], alphabet, part.start, part.end)
    is_unheard = wants_words and not words and part.voiced_seconds >= LEAST_SECONDS
    return replace(seen, transcript=transcript, words=words, unheard=[(part.start, part.end)] if is_unheard else [])


def _stretches(window: Window, cast: Cast) -> list[Window]:
    if cast.voices and cast.voices.count > 1:
        return window.divided_at(cast.voices.changes(window.start, window.end))
    return window.divided_at(window.pauses(PAUSE_SECONDS))


def _stands_out(part: Window, seen: Observation, alphabet: Alphabet) -> bool:
    """Whether it sounds unlike its window's language, by evidence that costs nothing more."""
    assert seen.letters is not None
    times = seen.window.step_times
    is_clear = clarity(seen.letters[(part.start <= times) & (times < part.end)], alphabet) >= ENGLISH_CLARITY
    if seen.transcript.language != "en":
        return is_clear
    words = [word for word in seen.words if part.start <= (word.start + word.end) / 2 < part.end]
    filled = sum(word.end - word.start for word in words) / part.voiced_seconds
    return not is_clear and ((confidence(words) or 0) < FITTING_CONFIDENCE or filled < FITTING_SHARE)
