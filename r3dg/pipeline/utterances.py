"""Divides a recording's turns into utterances, at sentences and pauses, and brings its feeds together."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from r3dg.extractors.speech.alignment import Alphabet, fits
from r3dg.extractors.speech.sentences import BARE_PAUSE_SECONDS, cut_utterances, is_unfinished
from r3dg.extractors.speech.words import join_words
from r3dg.pipeline.speakers import Cast
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.windows import Observation, Speaker
from r3dg.records import BLEEP, Seen, Word

MARGIN_SECONDS = 0.2  # of features before the first word and after the last
NEAR_SECONDS = 0.5  # speech without words that comes this close may be part of an utterance
OVERLAP_SECONDS = 0.3
SHORTEST_PHRASE_SECONDS = 0.2  # less is a scrap that a change of speaker cut off


@dataclass(frozen=True)
class Segment:
    """An utterance, before its features."""

    start: float
    end: float
    text: str
    language: str | None
    words: Sequence[Word]
    flags: tuple[str, ...]
    within: Sequence[Observation]  # the windows that its features come from
    speaker: Speaker = None
    index: int = 0
    feed: int = 0
    has_users_text: bool = False
    seen_before: Seen | None = None

    @property
    def extent(self) -> tuple[float, float]:
        """When its features start and end: around its speech, if it has any."""
        if not self.within:
            return 0, 0
        start, end = self.start, self.end
        if stretches := self.speech:
            start, end = stretches[0][0] - MARGIN_SECONDS, stretches[-1][1] + MARGIN_SECONDS
        return max(start, self.within[0].window.start), min(end, self.within[-1].window.end)

    @property
    def speech(self) -> list[tuple[float, float]]:
        """The start and end of each of its words, or else of each stretch of speech that was detected in it."""
        if self.words:
            return [(word.start, word.end) for word in self.words]
        return [stretch for seen in self.within for stretch in seen.window.part(self.start, self.end).speech]

    @property
    def is_spoken(self) -> bool:
        return bool(self.speech)

    def flagged(self, flag: str, holds: bool) -> "Segment":
        return replace(self, flags=(*self.flags, flag)) if holds and flag not in self.flags else self


def sentences(turns: Iterable[Observation], cast: Cast, alphabet: Alphabet | None) -> Iterator[Segment]:
    for words, held in _sentence_words(turns):
        start, end, speaker = words[0].start, words[-1].end, held[-1].speaker
        within = [seen for seen in held if seen.window.overlaps(start, end)] or held[-1:]
        segment = replace(new_segment(start, end, words, within, alphabet, given=None), speaker=speaker)
        is_found = not any(held[-1].excerpt.given_speakers)
        yield segment.flagged("voice_uncertain", is_found and cast.is_doubtful(speaker, start, end))


def phrases(windows: Iterable[Observation], cast: Cast) -> Iterator[Segment]:
    """Utterances where there are no words to cut by: the speech between pauses and changes of speaker."""
    for seen in windows:
        window = seen.window
        edges = window.pauses(BARE_PAUSE_SECONDS)
        if cast.voices:
            edges += cast.voices.changes(window.start, window.end)
        for part in window.divided_at(edges):
            start, end = round(part.speech[0][0], 3), round(part.speech[-1][1], 3)
            if part.voiced_seconds >= SHORTEST_PHRASE_SECONDS:
                speaker = cast.main(start, end)
                segment = replace(new_segment(start, end, [], [seen], None, given=None), speaker=speaker)
                yield segment.flagged("voice_uncertain", cast.is_doubtful(speaker, start, end))


def _sentence_words(turns: Iterable[Observation]) -> Iterator[tuple[list[Word], list[Observation]]]:
    """A sentence that is unfinished at a window's edge waits for the next window."""
    held: list[Observation] = []
    waiting: list[Word] = []
    for seen in turns:
        if waiting and not _continues(held[-1], seen):
            yield waiting, held
            waiting = []
        held = [earlier for earlier in held if waiting and earlier.window.end > waiting[0].start] + [seen]
        found = cut_utterances([*waiting, *seen.words])
        waiting = found.pop() if found and is_unfinished(found[-1]) else []
        yield from ((words, held) for words in found)
    if waiting:
        yield waiting, held


def _continues(before: Observation, after: Observation) -> bool:
    adjacent = before.window.past_sample == after.window.first_sample
    return adjacent and (before.speaker, before.transcript.language) == (after.speaker, after.transcript.language)


def in_order(streams: Sequence[Iterable[Segment]]) -> Iterator[Segment]:
    """The feeds' segments by their starts, each marked with its feed."""

    def marked(feed: int, segments: Iterable[Segment]) -> Iterator[Segment]:
        return (replace(segment, feed=feed) for segment in segments)

    return heapq.merge(*map(marked, range(len(streams)), streams), key=lambda segment: (segment.start, segment.index))


def numbered(segments: Iterable[Segment]) -> Iterator[Segment]:
    return (replace(segment, index=index) for index, segment in enumerate(segments))


def noting_overlap(segments: Iterable[Segment], feeds: Sequence[Stages]) -> Iterator[Segment]:
    """Flags those during which another feed has speech."""
    speech = [np.reshape([pair for window in feed.all_windows() for pair in window.speech], (-1, 2)) for feed in feeds]
    for segment in segments:
        others = np.concatenate([spans for feed, spans in enumerate(speech) if feed != segment.feed])
        yield segment.flagged("overlap", np.diff(others.clip(segment.start, segment.end)).sum() >= OVERLAP_SECONDS)


def new_segment(
    start: float,
    end: float,
    words: Sequence[Word],
    within: Sequence[Observation],
    alphabet: Alphabet | None,
    *,
    given: str | None,
) -> Segment:
    seconds = Counter[str]()
    flags: list[str] = []
    for seen in within:
        seconds[seen.transcript.language] += round(100 * seen.window.voiced_seconds)
        flags += [flag for flag in seen.transcript.flags if not given or flag == "language_uncertain"]
        if not given and any(a - NEAR_SECONDS < end and start < b + NEAR_SECONDS for a, b in seen.unheard):
            flags.append("words_missing")
    if alphabet and words:
        times = np.concatenate([seen.window.step_times for seen in within])
        letters = np.concatenate([seen.letters for seen in within])
        if not fits(words, letters[(start <= times) & (times < end)], alphabet):
            flags.append("low_alignment")
    text = given or join_words([word.word for word in words])
    if BLEEP in text:
        flags.append("words_missing")
    language = seconds.most_common(1)[0][0] if words else None
    return Segment(start, end, text, language, words, tuple(dict.fromkeys(flags)), within, has_users_text=bool(given))
