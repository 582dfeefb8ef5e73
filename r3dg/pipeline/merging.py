"""Brings the segments of a recording's channels together, as one sequence."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from r3dg.extractors.speech.alignment import Alphabet
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.cuts import MAX_ALIGNED_SECONDS
from r3dg.pipeline.segment import Segment
from r3dg.pipeline.words import timed_words
from r3dg.records import confidence

MIN_OVERLAP_SECONDS = 0.3
UNALIGNED_CONFIDENCE = 0.01  # so that words without any confidence still count by their number


def merged(by_channel: Sequence[Iterable[Segment]]) -> Iterator[Segment]:
    """Yields the segments in order of their starts, each marked with its channel."""

    def marked(segments: Iterable[Segment], channel: int) -> Iterator[Segment]:
        return (replace(segment, channel_index=channel) for segment in segments)

    streams = [marked(segments, channel) for channel, segments in enumerate(by_channel)]
    return heapq.merge(*streams, key=lambda segment: (segment.start, segment.index))


def numbered(segments: Iterable[Segment]) -> Iterator[Segment]:
    return (replace(segment, index=index) for index, segment in enumerate(segments))


def one_for_each_cut(segments: Iterable[Segment], alphabet: Alphabet | None) -> Iterator[Segment]:
    """Where several channels have speech during a user's cut, keeps the one in which most of its words are heard."""
    for _, group in groupby(segments, key=lambda segment: segment.index):
        candidates = list(group)
        if len(candidates) == 1:
            yield candidates[0]
        else:
            yield max(candidates, key=partial(_words_heard, alphabet=alphabet))


def _words_heard(segment: Segment, alphabet: Alphabet | None) -> float:
    if segment.end - segment.start > MAX_ALIGNED_SECONDS:
        return len(segment.words)
    words = timed_words(segment.text, segment.windows, alphabet, segment.start, segment.end)
    return len(words) * (confidence(words) or UNALIGNED_CONFIDENCE)


def flagging_overlap(segments: Iterable[Segment], channels: Sequence[Channel]) -> Iterator[Segment]:
    """Flags the segments during which another channel has speech."""
    speech = [_speech_spans(channel) for channel in channels]
    for segment in segments:
        others = np.concatenate([spans for channel, spans in enumerate(speech) if channel != segment.channel_index])
        overlap_seconds = np.diff(others.clip(segment.start, segment.end)).sum()
        yield segment.flagged_if(overlap_seconds >= MIN_OVERLAP_SECONDS, "overlap")


def _speech_spans(channel: Channel) -> np.ndarray:
    """The start and end of each stretch of speech, (stretches, 2)."""
    return np.reshape([stretch for window in channel.windows() for stretch in window.speech], (-1, 2))
