"""Divides a recording into utterances with timed words: at sentences and pauses, or where the user says."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from r3dg.errors import MediaError
from r3dg.extractors.speech.alignment import Alphabet, fits
from r3dg.extractors.speech.sentences import cut_utterances, ends_sentence
from r3dg.extractors.speech.words import anchor, join_words
from r3dg.extractors.timing import Window
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.windows import Excerpt, Observation
from r3dg.pipeline.words import timed
from r3dg.records import Cut, Word

MAX_CUT_MINUTES = 20
DIRECT_SECONDS = 60  # a given text over more sound than this is anchored to windows first: alignment is quadratic
NEAR_SECONDS = 0.5  # speech without words that comes this close may be part of an utterance


@dataclass(frozen=True)
class Segment:
    """An utterance, before its features."""

    index: int
    start: float
    end: float
    text: str
    language: str | None
    words: Sequence[Word]
    flags: tuple[str, ...]
    within: Sequence[Observation]  # the windows that its features come from


def sentences(observations: Iterable[Observation], alphabet: Alphabet | None) -> Iterator[Segment]:
    for index, (words, held) in enumerate(_sentence_words(observations)):
        start, end = words[0].start, words[-1].end
        within = [seen for seen in held if seen.window.overlaps(start, end)] or held[-1:]
        yield _segment(index, start, end, words, within, alphabet, given=None)


def _sentence_words(observations: Iterable[Observation]) -> Iterator[tuple[list[Word], list[Observation]]]:
    """A sentence that is unfinished at a window's edge waits for the next window."""
    held: list[Observation] = []
    waiting: list[Word] = []
    for seen in observations:
        if waiting and not _continues(held[-1], seen):
            yield waiting, held
            waiting = []
        held = [earlier for earlier in held if waiting and earlier.window.end > waiting[0].start] + [seen]
        found = cut_utterances([*waiting, *seen.words])
        waiting = found.pop() if found and not ends_sentence(found[-1][-1].word) else []
        yield from ((words, held) for words in found)
    if waiting:
        yield waiting, held


def _continues(before: Observation, after: Observation) -> bool:
    adjacent = before.window.past_sample == after.window.first_sample
    return adjacent and before.transcript.language == after.transcript.language


class GivenCuts:
    """The user's cuts of one recording, each with the windows that it needs."""

    def __init__(self, cuts: Sequence[Cut], stages: Stages, alphabet: Alphabet | None) -> None:
        self.cuts, self.stages, self.alphabet, duration = cuts, stages, alphabet, stages.media.duration
        self.ends = [round(max(cut.start, duration) if cut.end is None else cut.end, 3) for cut in cuts]
        longest = max(min(end, duration) - cut.start for cut, end in zip(cuts, self.ends, strict=True))
        if longest > MAX_CUT_MINUTES * 60:
            raise MediaError(
                f"{stages.media.path} would be one utterance of {longest / 60:.0f} minutes; "
                f"the limit is {MAX_CUT_MINUTES}. Use --segment auto, or shorter cuts."
            )
        self.windows = [window for window, _ in stages.windows()]
        window_ends = np.array([window.end for window in self.windows])
        self.needs: list[list[Window]] = []
        for cut, end in zip(cuts, self.ends, strict=True):
            first, last = np.searchsorted(window_ends, [cut.start, end])
            touched = [window for window in self.windows[first : last + 2] if window.overlaps(cut.start, end)]
            self.needs.append([window for window in touched if window.speech] or touched)

    def excerpts(self) -> Iterator[Excerpt]:
        wants_words: dict[Window, bool] = {}
        for cut, end, windows in zip(self.cuts, self.ends, self.needs, strict=True):
            for window in windows:
                wants_words[window] = wants_words.get(window) or cut.text is None or end - cut.start > DIRECT_SECONDS
        for window, samples in self.stages.sound_of(self.windows):
            if window in wants_words:
                yield Excerpt(window, samples, wants_words[window])

    def segments(self, observations: Iterable[Observation]) -> Iterator[Segment]:
        """In order of time, each as soon as its windows have come. `index` is its position among the cuts."""
        waiting = deque(sorted(range(len(self.cuts)), key=lambda index: self.cuts[index].start))
        held: dict[Window, Observation] = {}
        coming = iter(observations)
        while waiting:
            index = waiting.popleft()
            while any(window not in held for window in self.needs[index]):
                seen = next(coming)
                held[seen.window] = seen
            yield self._segment(index, [held[window] for window in self.needs[index]])
            held = {window: seen for window, seen in held.items() if window.end > self.cuts[index].start}

    def _segment(self, index: int, within: Sequence[Observation]) -> Segment:
        cut, end = self.cuts[index], self.ends[index]
        if not within:
            return Segment(index, cut.start, end, cut.text or "", None, [], ("outside_recording",), [])
        heard = [[word for word in seen.words if cut.start <= (word.start + word.end) / 2 < end] for seen in within]
        if cut.text is None:
            words = [word for window_words in heard for word in window_words]
        elif end - cut.start <= DIRECT_SECONDS:
            words = timed(cut.text, within, self.alphabet, cut.start, end)
        else:
            shares = anchor(cut.text, [join_words([word.word for word in window_words]) for window_words in heard])
            words = [
                word
                for share, seen in zip(shares, within, strict=True)
                for word in timed(share, [seen], self.alphabet, cut.start, end)
            ]
        return _segment(index, cut.start, end, words, within, self.alphabet, given=cut.text)


def _segment(
    index: int,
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
    if alphabet and words and "translated" not in flags:
        times = np.concatenate([seen.window.step_times for seen in within])
        letters = np.concatenate([seen.letters for seen in within])
        if not fits(words, letters[(start <= times) & (times < end)], alphabet):
            flags.append("low_alignment")
    text = given or join_words([word.word for word in words])
    language = seconds.most_common(1)[0][0] if words else None
    return Segment(index, start, end, text, language, words, tuple(dict.fromkeys(flags)), within)
