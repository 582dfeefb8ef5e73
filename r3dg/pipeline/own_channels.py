"""The user's cuts in a recording whose speakers each have their own channel: which channel's words a cut gets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from r3dg.extractors.speech.alignment import Alphabet
from r3dg.extractors.speech.sentences import cut_utterances
from r3dg.extractors.speech.text import join_words, text_of
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.cuts import MAX_ALIGNED_SECONDS
from r3dg.pipeline.segment import Segment
from r3dg.pipeline.words import timed_words
from r3dg.records import Cut, confidence

UNALIGNED_CONFIDENCE = 0.01  # so that words without any confidence still count by their number


def channels_of_speakers(cuts: Sequence[Cut], channels: Sequence[Channel]) -> dict[str, int]:
    """For each speaker whom the cuts name, the channel whose speech fits their cuts best.

    It is empty if a user's own table puts all its names on one channel, since each may then name a whole call.
    """
    speech = [channel.speech_spans() for channel in channels]
    fits: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(channels)))
    for cut in cuts:
        if cut.speaker:
            fits[cut.speaker] += [_fit(spans, cut) for spans in speech]
    found = {name: int(by_channel.argmax()) for name, by_channel in fits.items() if by_channel.any()}
    is_table_of_results = any(cut.earlier for cut in cuts)
    return found if is_table_of_results or len(set(found.values())) > 1 else {}


def _fit(speech_spans: np.ndarray, cut: Cut) -> float:
    """Returns the seconds of speech in the cut, with each stretch weighted by the share of it that lies inside.

    So an interjection outweighs the longer speech that it interrupts.
    """
    seconds_within = np.diff(speech_spans.clip(cut.start, cut.end))
    share_within = seconds_within / np.diff(speech_spans)
    return float((seconds_within * share_within).sum())


def chosen_for_cuts(
    segments: Iterable[Segment], cuts: Sequence[Cut], own_channels: Mapping[str, int], alphabet: Alphabet | None
) -> Iterator[Segment]:
    """Takes a segment for each cut and each channel with speech near it, and keeps those that belong to the cut."""
    for index, group in groupby(segments, key=lambda segment: segment.index):
        cut, candidates = cuts[index], list(group)
        speakers_own = [one for one in candidates if one.channel_index == own_channels.get(cut.speaker or "")]
        if len(candidates) == 1:
            yield candidates[0]
        elif cut.text is not None:
            yield max(candidates, key=partial(_words_heard, alphabet=alphabet))
        elif speakers_own and speakers_own[0].is_spoken:
            yield speakers_own[0]
        elif with_words := [one for one in candidates if one.words]:
            yield from with_words
        else:
            yield max(candidates, key=_speech_seconds)


def _words_heard(segment: Segment, alphabet: Alphabet | None) -> float:
    if segment.end - segment.start > MAX_ALIGNED_SECONDS:
        return len(segment.words)
    words = timed_words(segment.text, segment.windows, alphabet, segment.start, segment.end)
    return len(words) * (confidence(words) or UNALIGNED_CONFIDENCE)


def _speech_seconds(segment: Segment) -> float:
    return sum(end - start for start, end in segment.speech)


def joined_by_cut(segments: Iterable[Segment]) -> Iterator[Segment]:
    """Yields one segment for each cut. Where several channels have words in it, it gets them all."""
    for _, group in groupby(segments, key=lambda segment: segment.index):
        parts = list(group)
        yield parts[0] if len(parts) == 1 else _joined(parts)


def _joined(parts: Sequence[Segment]) -> Segment:
    """Its speaker, voice and face are those of whoever says most."""
    sentences = [sentence for part in parts for sentence in cut_utterances(part.words)]
    words = [word for sentence in sorted(sentences, key=lambda sentence: sentence[0].start) for word in sentence]
    flags = tuple(dict.fromkeys(flag for part in parts for flag in part.flags))
    if "translated" in flags:  # a translation has no times, so each channel's stays in one piece
        text = join_words([part.text for part in sorted(parts, key=lambda part: part.words[0].start)])
    else:
        text = text_of(words)
    return replace(max(parts, key=_speech_seconds), text=text, words=words, flags=flags)
