"""Brings the segments of a recording's channels together, as one sequence."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from r3dg.pipeline.channel import Channel
from r3dg.pipeline.segment import Segment

MIN_OVERLAP_SECONDS = 0.3


def merged(by_channel: Sequence[Iterable[Segment]]) -> Iterator[Segment]:
    """Yields the segments in order of their starts, each marked with its channel."""

    def marked(segments: Iterable[Segment], channel: int) -> Iterator[Segment]:
        return (replace(segment, channel_index=channel) for segment in segments)

    streams = [marked(segments, channel) for channel, segments in enumerate(by_channel)]
    return heapq.merge(*streams, key=lambda segment: (segment.start, segment.index))


def numbered(segments: Iterable[Segment]) -> Iterator[Segment]:
    return (replace(segment, index=index) for index, segment in enumerate(segments))


def flagging_overlap(segments: Iterable[Segment], channels: Sequence[Channel]) -> Iterator[Segment]:
    """Flags the segments during which another channel has speech."""
    speech = [channel.speech_spans() for channel in channels]
    for segment in segments:
        others = np.concatenate([spans for channel, spans in enumerate(speech) if channel != segment.channel_index])
        overlap_seconds = np.diff(others.clip(segment.start, segment.end)).sum()
        yield segment.flagged_if(overlap_seconds >= MIN_OVERLAP_SECONDS, "overlap")
