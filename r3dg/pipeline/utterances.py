"""Cuts a channel into utterances: at each change of speaker, and then at sentences and pauses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from r3dg.extractors.speech.alignment import Alphabet
from r3dg.extractors.speech.sentences import UNPUNCTUATED_PAUSE_SECONDS, cut_utterances, is_unfinished
from r3dg.extractors.timing import Window
from r3dg.pipeline.diarization import Diarization, Speaker
from r3dg.pipeline.segment import Segment, new_segment
from r3dg.pipeline.windows import AnalysedWindow
from r3dg.records import Word

MIN_WORDLESS_SECONDS = 0.2  # less is a scrap that a change of speaker cut off


class Turn(NamedTuple):
    """The words that one speaker says in a row, within one window."""

    speaker: Speaker
    words: list[Word]
    analysed: AnalysedWindow


def sentences(
    windows: Iterable[AnalysedWindow], diarization: Diarization, alphabet: Alphabet | None
) -> Iterator[Segment]:
    """Speech in a window without any words still gets its utterances, for the readings of its voice and face."""
    for has_words, neighbours in groupby(windows, key=lambda analysed: bool(analysed.words)):
        if has_words:
            yield from _sentences_with_words(neighbours, diarization, alphabet)
            continue
        for analysed in neighbours:
            for start, end in analysed.untranscribed:
                yield from _wordless(analysed.window.part(start, end), analysed, diarization)


def wordless_utterances(windows: Iterable[AnalysedWindow], diarization: Diarization) -> Iterator[Segment]:
    """The utterances of a run without Whisper."""
    for analysed in windows:
        yield from _wordless(analysed.window, analysed, diarization)


def _sentences_with_words(
    windows: Iterable[AnalysedWindow], diarization: Diarization, alphabet: Alphabet | None
) -> Iterator[Segment]:
    turns = (turn for analysed in windows for turn in _turns(analysed, diarization))
    for words, its_turns in _words_of_sentences(turns):
        start, end, last_turn = words[0].start, words[-1].end, its_turns[-1]
        its_windows = [turn.analysed for turn in its_turns if turn.analysed.window.overlaps(start, end)]
        segment = new_segment(start, end, words, its_windows or [last_turn.analysed], alphabet)
        is_named_by_user = any(last_turn.analysed.excerpt.given_speakers)
        is_doubtful = not is_named_by_user and diarization.is_doubtful(last_turn.speaker, start, end)
        yield replace(segment, speaker=last_turn.speaker).flagged_if(is_doubtful, "voice_uncertain")


def _wordless(stretch: Window, analysed: AnalysedWindow, diarization: Diarization) -> Iterator[Segment]:
    """With no words to cut by, an utterance is the speech between pauses and changes of speaker."""
    edges = stretch.pauses(UNPUNCTUATED_PAUSE_SECONDS) + diarization.changes(stretch.start, stretch.end)
    for part in stretch.divided_at(edges):
        if part.voiced_seconds < MIN_WORDLESS_SECONDS:
            continue
        start, end = round(part.speech[0][0], 3), round(part.speech[-1][1], 3)
        speaker = diarization.main_speaker(start, end)
        segment = replace(new_segment(start, end, [], [analysed], alphabet=None), speaker=speaker)
        yield segment.flagged_if(diarization.is_doubtful(speaker, start, end), "voice_uncertain")


def _turns(analysed: AnalysedWindow, diarization: Diarization) -> Iterator[Turn]:
    speakers = diarization.speakers_of(analysed.words)
    for index, name in enumerate(analysed.excerpt.given_speakers[: len(speakers)]):
        speakers[index] = name or speakers[index]
    for speaker, pairs in groupby(zip(speakers, analysed.words, strict=True), key=lambda pair: pair[0]):
        yield Turn(speaker, [word for _, word in pairs], analysed)


def _words_of_sentences(turns: Iterable[Turn]) -> Iterator[tuple[list[Word], list[Turn]]]:
    """Yields each sentence's words, with the turns that they may lie in.

    A sentence that is unfinished at a window's edge waits for the next window.
    """
    open_turns: list[Turn] = []
    unfinished: list[Word] = []
    for turn in turns:
        if unfinished and not _continues(open_turns[-1], turn):
            yield unfinished, open_turns
            unfinished = []
        if unfinished:
            open_turns = [earlier for earlier in open_turns if earlier.analysed.window.end > unfinished[0].start]
        else:
            open_turns = []
        open_turns.append(turn)

        finished = cut_utterances([*unfinished, *turn.words])
        unfinished = finished.pop() if is_unfinished(finished[-1]) else []
        for words in finished:
            yield words, open_turns
    if unfinished:
        yield unfinished, open_turns


def _continues(before: Turn, after: Turn) -> bool:
    """Whether only a window's edge lies between two turns."""
    is_adjacent = before.analysed.window.past_sample == after.analysed.window.first_sample
    is_same_language = before.analysed.transcript.language == after.analysed.transcript.language
    return is_adjacent and is_same_language and before.speaker == after.speaker
