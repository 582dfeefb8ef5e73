"""Shares out a transcript without times among the windows, by holding it against what Whisper hears."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from r3dg.extractors.speech.text import Transcript, divide_among_windows, join_words, split_words
from r3dg.extractors.timing import Window
from r3dg.pipeline.channel import Channel, Excerpt
from r3dg.pipeline.transcription import LanguageTracker, Transcriber
from r3dg.records import Passage
from r3dg.runtime.threads import Threads


def transcribe_all(channel: Channel, transcriber: Transcriber, threads: Threads) -> dict[Window, Transcript]:
    """Whisper's text for each window that has speech."""
    languages = LanguageTracker(transcriber)
    transcribed = threads.side_by_side([transcriber.transcribe_window], channel.spoken_excerpts())
    return {excerpt.window: languages.settle(excerpt, transcript) for excerpt, (transcript,) in transcribed}


def excerpts_with_text(
    passages: Sequence[Passage], heard: Mapping[Window, Transcript], channel: Channel
) -> Iterator[Excerpt]:
    """Yields the windows that have speech, each with its share of the passages. `heard` is Whisper's text for them."""
    if not heard:
        return
    words: list[str] = []
    speakers: list[str | None] = []  # of each word
    hints: list[tuple[float, int]] = []  # a position among the windows, and the index of a word that is said near it
    # Window 0 runs from position 0 to 1, window 1 from 1 to 2, and so on. The pauses between them take no room.
    window_edges = np.ravel([(window.start, window.end) for window in heard])
    positions = np.ravel([(index, index + 1) for index in range(len(heard))])
    for passage in passages:
        if passage.stamp is not None:
            hints.append((float(np.interp(passage.stamp, window_edges, positions)), len(words)))
        its_words = split_words(passage.text)
        words += its_words
        speakers += [passage.speaker] * len(its_words)

    shares = divide_among_windows(join_words(words), [transcript.text for transcript in heard.values()], hints)
    first_word = 0
    for excerpt, share in zip(channel.spoken_excerpts(), shares, strict=True):
        past_word = first_word + len(split_words(share))
        yield replace(
            excerpt,
            needs_transcript=False,
            given_transcript=replace(heard[excerpt.window], text=share),
            given_speakers=speakers[first_word:past_word],
        )
        first_word = past_word
