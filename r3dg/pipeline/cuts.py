"""Utterances at the times that the user gives: the windows that each needs, and its words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from r3dg.errors import MediaError
from r3dg.extractors.speech.alignment import Alphabet
from r3dg.extractors.speech.text import divide_among_windows, text_of
from r3dg.extractors.timing import Window
from r3dg.formats.origin import mark
from r3dg.pipeline.channel import Channel, Excerpt
from r3dg.pipeline.diarization import Diarization
from r3dg.pipeline.languages import language_of_part, transcribed_alone
from r3dg.pipeline.segment import Segment, new_segment
from r3dg.pipeline.transcription import Transcriber
from r3dg.pipeline.windows import AnalysedWindow
from r3dg.pipeline.words import timed_words
from r3dg.records import Cut, Passage, Word
from r3dg.runtime.threads import Threads

MAX_CUT_MINUTES = 20
MAX_ALIGNED_SECONDS = 60  # alignment is quadratic, so the text of a longer cut is first shared out among its windows
SAME_EDGE_SECONDS = 0.3
MIN_MISSING_SECONDS = 0.5  # of speech without words in a cut; less is the edge of a neighbour
ROUNDING_SECONDS = 1e-3  # results hold times in milliseconds
FLAGS_OF_THE_SOUND = ("translated", "language_uncertain", "overlap", "voice_uncertain")  # they outlast an edit
FLAGS_OF_THE_TEXT = ("transcript_doubtful", "words_missing", "low_alignment")


@dataclass(frozen=True)
class PlacedCut:
    """A cut, with the windows of one channel that it needs."""

    index: int  # among the user's cuts
    cut: Cut
    end: float  # the cut's own, or else the recording's
    windows: list[Window]

    @property
    def start(self) -> float:
        return self.cut.start

    @property
    def is_long(self) -> bool:
        return self.end - self.start > MAX_ALIGNED_SECONDS


def with_text(cuts: Sequence[Cut], passages: Sequence[Passage]) -> Sequence[Cut]:
    """Under `--segment whole`, a document's lines are the text of the one cut."""
    return [replace(cuts[0], text=" ".join(passage.text for passage in passages))] if passages else cuts


def place_cuts(cuts: Sequence[Cut], channel: Channel, all_channels: Sequence[Channel]) -> list[PlacedCut]:
    """The cuts in which this channel has speech. The first channel also takes those in which no channel has any."""
    ends = _ends_of(cuts, channel)
    overlapping = {other: _overlapping_windows(cuts, ends, other.windows()) for other in all_channels}
    placed = []
    for index, (cut, end) in enumerate(zip(cuts, ends, strict=True)):
        windows = overlapping[channel][index]
        is_silent = not any(window.speech for by_cut in overlapping.values() for window in by_cut[index])
        if spoken := [window for window in windows if window.speech]:
            placed.append(PlacedCut(index, cut, end, spoken))
        elif is_silent and channel is all_channels[0]:
            placed.append(PlacedCut(index, cut, end, windows))
    return placed


def _ends_of(cuts: Sequence[Cut], channel: Channel) -> list[float]:
    """A cut without an end lasts to the recording's. This also refuses a cut that is too long."""
    duration = channel.media.duration
    ends = [round(max(cut.start, duration) if cut.end is None else cut.end, 3) for cut in cuts]
    longest_seconds = max(min(end, duration) - cut.start for cut, end in zip(cuts, ends, strict=True))
    if longest_seconds > MAX_CUT_MINUTES * 60:
        raise MediaError(
            f"{channel.media.path} would be one utterance of {longest_seconds / 60:.0f} minutes; "
            f"the limit is {MAX_CUT_MINUTES}. Use --segment auto, or shorter cuts."
        )
    return ends


def _overlapping_windows(cuts: Sequence[Cut], ends: Sequence[float], windows: list[Window]) -> list[list[Window]]:
    """Returns, for each cut, the windows that it touches."""
    window_ends = np.array([window.end for window in windows])
    by_cut = []
    for cut, end in zip(cuts, ends, strict=True):
        first, last = np.searchsorted(window_ends, [cut.start, end])
        nearby = windows[first : last + 2]  # with one more, for a cut of no length on a window's edge
        by_cut.append([window for window in nearby if window.overlaps(cut.start, end)])
    return by_cut


def excerpts_for_cuts(cuts: Sequence[PlacedCut], channel: Channel) -> Iterator[Excerpt]:
    """Yields the windows that the cuts need. Whisper transcribes one only for a cut that is long or has no text."""
    needed = {window for placed in cuts for window in placed.windows}
    to_transcribe = {
        window for placed in cuts if placed.cut.text is None or placed.is_long for window in placed.windows
    }
    for excerpt in channel.excerpts_of(needed):
        yield replace(excerpt, needs_transcript=excerpt.window in to_transcribe)


def segments_of_cuts(
    cuts: Sequence[PlacedCut],
    windows: Iterable[AnalysedWindow],
    diarization: Diarization,
    transcriber: Transcriber,
    alphabet: Alphabet | None,
    threads: Threads,
) -> Iterator[Segment]:
    """Yields a segment for each cut, in order of time, as soon as its windows have come."""

    def segment_of(pair: tuple[PlacedCut, list[AnalysedWindow]]) -> Segment:
        placed, its_windows = pair
        segment = _segment(placed, its_windows, transcriber, alphabet)
        segment = replace(
            segment, index=placed.index, speaker=placed.cut.speaker or None, earlier_face=placed.cut.earlier_face
        )
        if placed.cut.speaker or not segment.is_spoken:
            return segment
        speaker = diarization.main_speaker(placed.start, placed.end)
        is_doubtful = diarization.is_doubtful(speaker, placed.start, placed.end)
        return replace(segment, speaker=speaker).flagged_if(is_doubtful, "voice_uncertain")

    return threads.map(segment_of, _with_their_windows(cuts, iter(windows)))


def _with_their_windows(
    cuts: Sequence[PlacedCut], coming: Iterator[AnalysedWindow]
) -> Iterator[tuple[PlacedCut, list[AnalysedWindow]]]:
    """Holds a window only while a later cut may need it."""
    held: dict[Window, AnalysedWindow] = {}
    for placed in sorted(cuts, key=lambda placed: placed.start):
        while any(window not in held for window in placed.windows):
            analysed = next(coming)
            held[analysed.window] = analysed
        yield placed, [held[window] for window in placed.windows]
        held = {window: analysed for window, analysed in held.items() if window.end > placed.start}


def _segment(
    placed: PlacedCut, windows: Sequence[AnalysedWindow], transcriber: Transcriber, alphabet: Alphabet | None
) -> Segment:
    cut = placed.cut
    if not windows:
        return Segment(placed.start, placed.end, cut.text or "", None, [], ("outside_recording",), [])
    is_row_of_results = cut.text and cut.earlier and (cut.earlier.words or cut.earlier.language)
    if is_row_of_results:
        return _segment_from_earlier_row(placed, windows, transcriber.options.language, alphabet)
    if alphabet and not transcriber.options.language:
        windows = [_in_the_cuts_language(placed, analysed, transcriber, alphabet) for analysed in windows]
    windows = [_with_own_untranscribed(placed, analysed) for analysed in windows]
    return new_segment(placed.start, placed.end, _words(placed, windows, alphabet), windows, alphabet, cut.text)


def _with_own_untranscribed(placed: PlacedCut, analysed: AnalysedWindow) -> AnalysedWindow:
    """Keeps only the untranscribed speech inside the cut. Speech beside it may get words as part of another cut."""
    own_part = analysed.window.part(placed.start, placed.end)
    within = [gap for gap in analysed.untranscribed if own_part.part(*gap).voiced_seconds >= MIN_MISSING_SECONDS]
    return replace(analysed, untranscribed=within)


def _in_the_cuts_language(
    placed: PlacedCut, analysed: AnalysedWindow, transcriber: Transcriber, alphabet: Alphabet
) -> AnalysedWindow:
    part = analysed.window.part(placed.start, placed.end)
    if language_of_part(part, analysed, transcriber, alphabet) != analysed.transcript.language:
        return transcribed_alone(part, analysed, transcriber, alphabet)
    return analysed


def _segment_from_earlier_row(
    placed: PlacedCut, windows: Sequence[AnalysedWindow], users_language: str | None, alphabet: Alphabet | None
) -> Segment:
    """A row of our own results stays as it was, but for what the user has changed."""
    earlier, text, start, end = placed.cut.earlier, placed.cut.text, placed.start, placed.end
    assert earlier and text
    language = users_language or earlier.language
    old_words = earlier.words or (Word("", start, end, 0),)  # a table without their column: they still span the cut
    old_words_fit = start - ROUNDING_SECONDS <= old_words[0].start and old_words[-1].end <= end + ROUNDING_SECONDS
    is_translated = "translated" in earlier.flags  # then its words are those that were spoken, whatever its text says
    old_words_hold = bool(earlier.words) and (is_translated or text_of(old_words) == text)
    if old_words_fit and old_words_hold:
        flags = tuple(flag for flag in earlier.flags if flag in FLAGS_OF_THE_SOUND + FLAGS_OF_THE_TEXT)
        return Segment(start, end, text, language, old_words, flags, windows)

    if is_translated:  # its text cannot be aligned with the sound
        alphabet = None
    words = _words(placed, windows, alphabet)
    if old_words_fit:
        words = _with_edges_of(old_words, words)
    segment = new_segment(start, end, words, windows, alphabet, text)
    is_edited = mark(text) != earlier.text_mark
    lasting = FLAGS_OF_THE_SOUND if is_edited else FLAGS_OF_THE_SOUND + FLAGS_OF_THE_TEXT
    old_flags = tuple(flag for flag in earlier.flags if flag in lasting and flag not in segment.flags)
    return replace(
        segment, language=language or segment.language, flags=old_flags + segment.flags, has_users_text=is_edited
    )


def _words(placed: PlacedCut, windows: Sequence[AnalysedWindow], alphabet: Alphabet | None) -> list[Word]:
    """The user's text with times or, without a text, Whisper's words within the cut."""
    text, start, end = placed.cut.text, placed.start, placed.end
    if text is not None and not placed.is_long:
        return timed_words(text, windows, alphabet, start, end)
    heard = [analysed.words_between(start, end) for analysed in windows]
    if text is None:
        return [word for words in heard for word in words]
    shares = divide_among_windows(text, [text_of(words) for words in heard])
    words = []
    for share, analysed in zip(shares, windows, strict=True):
        words += timed_words(share, [analysed], alphabet, start, end)
    return words


def _with_edges_of(old_words: Sequence[Word], words: Sequence[Word]) -> list[Word]:
    """A corrected text keeps the old one's first and last moment where they are near, and so its features."""
    old_start, old_end = old_words[0].start, old_words[-1].end
    words = list(words)
    if words and abs(words[0].start - old_start) <= SAME_EDGE_SECONDS and old_start < words[0].end:
        words[0] = replace(words[0], start=old_start)
    if words and abs(words[-1].end - old_end) <= SAME_EDGE_SECONDS and old_end > words[-1].start:
        words[-1] = replace(words[-1], end=old_end)
    return words
