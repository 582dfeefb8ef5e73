"""Utterances where the user says: the windows that each needs, and its words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from r3dg.engine.jobs import JobOptions
from r3dg.errors import MediaError
from r3dg.extractors.speech.alignment import Alphabet
from r3dg.extractors.speech.words import anchor, join_words
from r3dg.extractors.timing import Window
from r3dg.formats.origin import mark
from r3dg.pipeline.speakers import Cast
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.turns import heard_apart, is_in_another_language
from r3dg.pipeline.utterances import Segment, new_segment
from r3dg.pipeline.windows import Excerpt, Observation
from r3dg.pipeline.words import timed
from r3dg.records import Cut, Passage, Word, confidence
from r3dg.runtime.threads import Threads

MAX_CUT_MINUTES = 20
DIRECT_SECONDS = 60  # a given text over more sound than this is anchored to windows first: alignment is quadratic
SAME_EDGE_SECONDS = 0.3
OF_THE_SOUND = ("translated", "language_uncertain", "overlap", "voice_uncertain")  # flags that outlast an edit
OF_THE_TEXT = ("transcript_doubtful", "words_missing", "low_alignment")


def with_text(cuts: Sequence[Cut], passages: Sequence[Passage]) -> Sequence[Cut]:
    """Under `--segment whole`, a document's lines are the text of the one cut."""
    return [replace(cuts[0], text=" ".join(passage.text for passage in passages))] if passages else cuts


class GivenCuts:
    """The user's cuts in one feed. Among several feeds, it takes those in which it has speech."""

    def __init__(
        self,
        cuts: Sequence[Cut],
        stages: Stages,
        feeds: Sequence[Stages],
        listening: JobOptions,
        alphabet: Alphabet | None,
    ) -> None:
        self.cuts, self.stages, self.listening, self.alphabet = cuts, stages, listening, alphabet
        duration = stages.media.duration
        self.ends = [round(max(cut.start, duration) if cut.end is None else cut.end, 3) for cut in cuts]
        longest = max(min(end, duration) - cut.start for cut, end in zip(cuts, self.ends, strict=True))
        if longest > MAX_CUT_MINUTES * 60:
            raise MediaError(
                f"{stages.media.path} would be one utterance of {longest / 60:.0f} minutes; "
                f"the limit is {MAX_CUT_MINUTES}. Use --segment auto, or shorter cuts."
            )
        self.needs: dict[int, list[Window]] = {}
        for index, by_feed in enumerate(zip(*map(self._touched, feeds), strict=True)):
            touched = by_feed[feeds.index(stages)]
            if spoken := [window for window in touched if window.speech]:
                self.needs[index] = spoken
            elif stages is feeds[0] and not any(window.speech for windows in by_feed for window in windows):
                self.needs[index] = touched

    def _touched(self, feed: Stages) -> Iterator[list[Window]]:
        windows = feed.all_windows()
        window_ends = np.array([window.end for window in windows])
        for cut, end in zip(self.cuts, self.ends, strict=True):
            first, last = np.searchsorted(window_ends, [cut.start, end])
            yield [window for window in windows[first : last + 2] if window.overlaps(cut.start, end)]

    def excerpts(self) -> Iterator[Excerpt]:
        wants_words: dict[Window, bool] = {}
        for index, windows in self.needs.items():
            cut, is_long = self.cuts[index], self.ends[index] - self.cuts[index].start > DIRECT_SECONDS
            for window in windows:
                wants_words[window] = wants_words.get(window) or cut.text is None or is_long
        for window, samples in self.stages.sound_of(self.stages.all_windows()):
            if window in wants_words:
                yield Excerpt(window, samples, wants_words[window])

    def segments(self, observations: Iterable[Observation], cast: Cast, threads: Threads) -> Iterator[Segment]:
        """In order of time, each as soon as its windows have come. `index` is its position among the cuts."""

        def segment_of(pair: tuple[int, list[Observation]]) -> Segment:
            index, within = pair
            cut, end = self.cuts[index], self.ends[index]
            segment = self._segment(cut, end, within)
            speaker = cut.speaker or (cast.main(cut.start, end) if segment.is_spoken else None)
            doubtful = bool(speaker) and not cut.speaker and cast.is_doubtful(speaker, cut.start, end)
            segment = replace(segment, index=index, speaker=speaker, seen_before=cut.seen)
            return segment.flagged("voice_uncertain", doubtful)

        return threads.map(segment_of, self._with_windows(observations))

    def _with_windows(self, observations: Iterable[Observation]) -> Iterator[tuple[int, list[Observation]]]:
        held: dict[Window, Observation] = {}
        coming = iter(observations)
        for index in sorted(self.needs, key=lambda index: self.cuts[index].start):
            while any(window not in held for window in self.needs[index]):
                seen = next(coming)
                held[seen.window] = seen
            yield index, [held[window] for window in self.needs[index]]
            held = {window: seen for window, seen in held.items() if window.end > self.cuts[index].start}

    def _segment(self, cut: Cut, end: float, within: Sequence[Observation]) -> Segment:
        if not within:
            return Segment(cut.start, end, cut.text or "", None, [], ("outside_recording",), [])
        if not (cut.earlier and cut.text and (cut.earlier.words or cut.earlier.language)):
            within = [self._in_own_language(seen, cut.start, end) for seen in within]
            words = self._words(cut, end, within, self.alphabet)
            return new_segment(cut.start, end, words, within, self.alphabet, given=cut.text)

        # A row of our own output stays as it was, but for what the user has changed.
        before, language, flags = cut.earlier.words, cut.earlier.language, cut.earlier.flags
        language, has_words = self.listening.language or language, bool(before)
        before = before or (Word("", cut.start, end, 0),)  # without their column, its words still span the cut
        fits_the_cut = cut.start - 1e-3 <= before[0].start and before[-1].end <= end + 1e-3
        # The words of a translated row are those that were spoken, whatever its text says now.
        is_as_said = has_words and ("translated" in flags or join_words([word.word for word in before]) == cut.text)
        if fits_the_cut and is_as_said:
            kept = tuple(flag for flag in flags if flag in OF_THE_SOUND + OF_THE_TEXT)
            return Segment(cut.start, end, cut.text, language, before, kept, within)
        alphabet = None if "translated" in flags else self.alphabet
        words = self._words(cut, end, within, alphabet)
        words = _with_edges_of(before, words) if fits_the_cut else words
        segment = new_segment(cut.start, end, words, within, alphabet, given=cut.text)
        is_edited = mark(cut.text) != cut.earlier.text_mark
        lasting = OF_THE_SOUND if is_edited else OF_THE_SOUND + OF_THE_TEXT
        kept = tuple(flag for flag in flags if flag in lasting and flag not in segment.flags)
        return replace(
            segment, language=language or segment.language, flags=kept + segment.flags, has_users_text=is_edited
        )

    def _in_own_language(self, seen: Observation, start: float, end: float) -> Observation:
        part, alphabet = seen.window.part(start, end), self.alphabet
        if self.listening.language or not (alphabet and is_in_another_language(part, seen, self.stages, alphabet)):
            return seen
        return heard_apart(part, seen, self.stages, self.listening, alphabet)

    def _words(self, cut: Cut, end: float, within: Sequence[Observation], alphabet: Alphabet | None) -> list[Word]:
        heard = [[word for word in seen.words if cut.start <= (word.start + word.end) / 2 < end] for seen in within]
        if cut.text is None:
            return [word for window_words in heard for word in window_words]
        if end - cut.start <= DIRECT_SECONDS:
            return timed(cut.text, within, alphabet, cut.start, end)
        shares = anchor(cut.text, [join_words([word.word for word in window_words]) for window_words in heard])
        return [
            word
            for share, seen in zip(shares, within, strict=True)
            for word in timed(share, [seen], alphabet, cut.start, end)
        ]


def _with_edges_of(before: Sequence[Word], words: list[Word]) -> list[Word]:
    """A corrected text keeps the old one's first and last moment where they are near, and so its features."""
    if words and abs(words[0].start - before[0].start) <= SAME_EDGE_SECONDS and before[0].start < words[0].end:
        words[0] = replace(words[0], start=before[0].start)
    if words and abs(words[-1].end - before[-1].end) <= SAME_EDGE_SECONDS and before[-1].end > words[-1].start:
        words[-1] = replace(words[-1], end=before[-1].end)
    return words


def from_the_best_feed(segments: Iterable[Segment], alphabet: Alphabet | None) -> Iterator[Segment]:
    """Where several feeds have speech during a cut, the one in which most of its words are heard."""

    def words_heard(segment: Segment) -> float:
        words = timed(segment.text, segment.within, alphabet, segment.start, segment.end)
        return len(words) * (confidence(words) or 0.01)

    for _, group in groupby(segments, lambda segment: segment.index):
        rivals = list(group)
        is_short = rivals[0].end - rivals[0].start <= DIRECT_SECONDS
        yield (
            rivals[0] if len(rivals) == 1 else max(rivals, key=words_heard if is_short else lambda one: len(one.words))
        )
