"""Gives words their times, and makes sure that they account for the speech that was detected."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from r3dg.extractors.speech.alignment import Alphabet, align, estimate, fits, unexplained
from r3dg.extractors.speech.words import Request, split_words
from r3dg.extractors.timing import STEP_RATE, Window
from r3dg.formats.display import clock
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.windows import Observation
from r3dg.records import Word, confidence

TRUSTED_CONFIDENCE = 0.5
UNHEARD_SECONDS = 1.0  # less is mostly a hesitation or a laugh
NOTED_PLACES = 3
SCRAP_SECONDS = 0.25


def timed(
    text: str, within: Sequence[Observation], alphabet: Alphabet | None, start: float = 0, end: float = np.inf
) -> list[Word]:
    """The words of a text that is said between `start` and `end`. Without an alphabet, times are estimates."""
    times = np.concatenate([seen.window.step_times for seen in within])
    first = min(int(np.searchsorted(times, start)), len(times) - 1)
    steps = slice(first, max(first + 1, int(np.searchsorted(times, end - 1 / STEP_RATE, "right"))))
    if not (alphabet and text):
        return estimate(split_words(text), times[steps])
    letters = np.concatenate([seen.letters for seen in within])
    return align(split_words(text), times[steps], letters[steps], alphabet)


def with_words(
    seen: Observation, stages: Stages, alphabet: Alphabet | None, vocabulary: tuple[str, ...]
) -> Observation:
    """Whisper sometimes skips a phrase, so speech that no word accounts for is heard again by itself."""
    with stages.timed("alignment"):
        words = timed(seen.transcript.text, [seen], alphabet)
    is_checkable = seen.excerpt.given and words
    if is_checkable and alphabet and seen.letters is not None and not fits(words, seen.letters, alphabet):
        # A wrong text falls into short rows, each of which may find a place where it seems to fit.
        seen = replace(seen, transcript=replace(seen.transcript, flags=(*seen.transcript.flags, "low_alignment")))
    if not seen.excerpt.wants_words or stages.recipe.whisper == "none":
        return replace(seen, words=words)
    if not words:
        return replace(
            seen, unheard=[(start, end) for start, end in seen.window.speech if end - start >= UNHEARD_SECONDS]
        )
    if not alphabet or seen.letters is None or (confidence(words) or 0) < TRUSTED_CONFIDENCE:
        return replace(seen, words=words)

    unheard, tried = [], set()
    while gaps := [gap for gap in unexplained(words, seen.window, seen.letters, alphabet) if gap not in tried]:
        start, end = gaps[0]
        tried.add(gaps[0])
        part = _without_scraps(seen.window.part(start, end))
        request = Request(seen.transcript.language, vocabulary=vocabulary)
        text = stages.transcript(part, seen.excerpt.samples_of(part), request).text
        found = timed(text, [seen], alphabet, start, end)
        if (confidence(found) or 0) >= TRUSTED_CONFIDENCE:
            words = sorted([*words, *found], key=lambda word: word.start)
        elif part.voiced_seconds >= UNHEARD_SECONDS:
            unheard.append((start, end))
    return replace(seen, words=words, unheard=unheard)


def _without_scraps(gap: Window) -> Window:
    """The ends of the neighbouring words reach into a gap, and if they are louder, Whisper hears nothing else."""
    phrases = [(start, end) for start, end in gap.speech if end - start > SCRAP_SECONDS]
    return gap.part(phrases[0][0] - SCRAP_SECONDS, phrases[-1][1] + SCRAP_SECONDS) if phrases else gap


def noting_unheard(observations: Iterable[Observation], notes: list[str]) -> Iterator[Observation]:
    """Passes them on, and at the end adds a note if any speech stayed without words."""
    starts = []
    for seen in observations:
        starts += [start for start, _ in seen.unheard]
        yield seen
    if starts := sorted(set(starts)):  # each turn of a window tells of it
        more = f" and {len(starts) - NOTED_PLACES} more places" if len(starts) > NOTED_PLACES else ""
        places = ", ".join(map(clock, starts[:NOTED_PLACES]))
        notes.append(f"No words could be made out in what sounds like speech at {places}{more}.")
