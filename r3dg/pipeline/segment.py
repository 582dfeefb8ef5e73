"""A segment is an utterance before it has features: its times, its words and the windows that it lies in."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from r3dg.extractors.speech.alignment import Alphabet, fits
from r3dg.extractors.speech.text import text_of
from r3dg.pipeline.diarization import Speaker
from r3dg.pipeline.windows import AnalysedWindow
from r3dg.records import BLEEP, EarlierFace, Word

MARGIN_SECONDS = 0.2  # of features before the first word and after the last
NEAR_SECONDS = 0.5  # speech without words that comes this close may be part of an utterance


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    language: str | None
    words: Sequence[Word]
    flags: tuple[str, ...]
    windows: Sequence[AnalysedWindow]  # that its features come from; none if it lies past the recording's end
    speaker: Speaker = None
    index: int = 0  # among the recording's rows
    channel_index: int = 0  # among the channels that are analysed
    has_users_text: bool = False
    earlier_face: EarlierFace | None = None  # if it is a row of earlier results

    @property
    def extent(self) -> tuple[float, float]:
        """When its features start and end: around its speech, if it has any."""
        if not self.windows:
            return 0, 0
        start, end = self.start, self.end
        if speech := self.speech:
            starts, ends = zip(*speech, strict=True)  # the words of several channels are not in order of time
            start, end = min(starts) - MARGIN_SECONDS, max(ends) + MARGIN_SECONDS
        return max(start, self.windows[0].window.start), min(end, self.windows[-1].window.end)

    @property
    def speech(self) -> list[tuple[float, float]]:
        """The start and end of each of its words, or else of each stretch of speech that was detected in it."""
        if self.words:
            return [(word.start, word.end) for word in self.words]
        parts = [analysed.window.part(self.start, self.end) for analysed in self.windows]
        return [stretch for part in parts for stretch in part.speech]

    @property
    def is_spoken(self) -> bool:
        return bool(self.speech)

    def flagged_if(self, condition: bool, flag: str) -> "Segment":
        return replace(self, flags=(*self.flags, flag)) if condition and flag not in self.flags else self


def new_segment(
    start: float,
    end: float,
    words: Sequence[Word],
    windows: Sequence[AnalysedWindow],
    alphabet: Alphabet | None,
    users_text: str | None = None,
) -> Segment:
    """A segment with the language and the flags that its windows give it."""
    text = users_text or text_of(words)
    flags: list[str] = []
    for analysed in windows:
        if users_text:  # doubts about Whisper's words do not concern it
            flags += [flag for flag in analysed.transcript.flags if flag == "language_uncertain"]
            continue
        flags += analysed.transcript.flags
        if _has_untranscribed_speech_near(start, end, analysed):
            flags.append("words_missing")
    if alphabet and words:
        logits = np.concatenate([analysed.logits_between(start, end) for analysed in windows])
        if not fits(words, logits, alphabet):
            flags.append("low_alignment")
    if BLEEP in text:
        flags.append("words_missing")
    language = _main_language(windows) if words else None
    distinct_flags = tuple(dict.fromkeys(flags))
    return Segment(start, end, text, language, words, distinct_flags, windows, has_users_text=bool(users_text))


def _has_untranscribed_speech_near(start: float, end: float, analysed: AnalysedWindow) -> bool:
    return any(
        gap_start - NEAR_SECONDS < end and start < gap_end + NEAR_SECONDS
        for gap_start, gap_end in analysed.untranscribed
    )


def _main_language(windows: Sequence[AnalysedWindow]) -> str:
    """The language with the most speech."""
    centiseconds = Counter[str]()
    for analysed in windows:
        centiseconds[analysed.transcript.language] += round(100 * analysed.window.voiced_seconds)
    [(language, _)] = centiseconds.most_common(1)
    return language
