"""Who speaks when. A first pass over all the sound clusters speaker embeddings, and each cluster is a speaker."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from r3dg.engine.jobs import Job
from r3dg.errors import UsageError
from r3dg.extractors.speakers.assignment import SpeakerPieces
from r3dg.extractors.speakers.clustering import cluster_speakers, unit
from r3dg.extractors.speakers.embeddings import EMBEDDING_WIDTH, project_embeddings
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.stages import EMBEDDINGS
from r3dg.pipeline.windows import with_progress
from r3dg.records import Cut, Word
from r3dg.runtime.threads import Threads

MIN_SIMILARITY = 0.48  # a cluster that is this similar to a known person's sample is theirs
MIN_SAMPLE_SECONDS = 2.0  # of speech, in such a sample
MIN_SAMPLE_SHARE = 0.75  # of that speech, which must be one person's


class Unnamed(NamedTuple):
    """A speaker who has no name yet."""

    channel: int
    number: int  # of their cluster or their face, within that channel


Speaker = str | Unnamed | None  # None: nothing tells who speaks


class KnownPerson(NamedTuple):
    """Someone whom `--voice` names."""

    name: str
    embedding: np.ndarray


class Embeddings(NamedTuple):
    """A channel's speech in short pieces, with a speaker embedding for each."""

    spans: np.ndarray  # (pieces, 2) starts and ends
    vectors: np.ndarray  # (pieces, width)

    @property
    def seconds(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]


@dataclass(frozen=True)
class Diarization:
    """Who speaks when in one channel. Without `clusters`, it has one speaker throughout."""

    speakers: Sequence[Speaker]  # of each cluster
    clusters: SpeakerPieces | None = None

    @property
    def cluster_count(self) -> int:
        return len(self.speakers)

    def speakers_of(self, words: Sequence[Word]) -> list[Speaker]:
        if not self.clusters:
            return [self.speakers[0]] * len(words)
        return [self.speakers[cluster] for cluster in self.clusters.of_words(words)]

    def main_speaker(self, start: float, end: float) -> Speaker:
        return self.speakers[self.clusters.main_speaker(start, end) if self.clusters else 0]

    def changes(self, start: float, end: float) -> list[float]:
        """The times between these two at which another speaker takes over."""
        return self.clusters.changes(start, end) if self.clusters else []

    def is_doubtful(self, speaker: Speaker, start: float, end: float) -> bool:
        """Whether the sound between these times fits another speaker nearly as well."""
        return self.clusters is not None and self.clusters.is_doubtful(self.speakers.index(speaker), start, end)


def without_diarization(job: Job, channel_count: int, own_channels: Mapping[str, int]) -> list[Diarization]:
    """Each channel's speaker, where the user has named them all or the speaker encoder is missing."""
    if job.speaker:
        return [Diarization([job.speaker])] * channel_count
    if channel_count > 1 or job.options.speakers == 1:
        names: dict[int, str] = {}
        for name, channel in own_channels.items():
            names.setdefault(channel, name)
        return [Diarization([names.get(channel) or Unnamed(channel, 0)]) for channel in range(channel_count)]
    return [Diarization([None])]


def diarize(
    job: Job,
    channels: Sequence[Channel],
    own_channels: Mapping[str, int],
    known_people: Sequence[KnownPerson],
    threads: Threads,
) -> list[Diarization]:
    """Returns who speaks when in each channel. A known person's sample or the user's cuts may name a cluster.

    `own_channels` gives the channel of each speaker whom the cuts name, where there are several channels.
    """
    by_channel = [_embeddings(channel, threads) for channel in channels]
    counts = _speaker_counts(job.options.speakers, by_channel)
    diarizations = []
    for number, embeddings in enumerate(by_channel):
        if not len(embeddings.spans):
            diarizations.append(Diarization([Unnamed(number, 0)]))
            continue
        with channels[number].runner.log.timed("speakers"):
            centroids = cluster_speakers(embeddings.vectors, embeddings.seconds, counts[number])
        clusters = SpeakerPieces(embeddings.spans, embeddings.vectors @ centroids.T)
        its_cuts = [
            cut for cut in job.cuts or () if len(channels) == 1 or own_channels.get(cut.speaker or "") == number
        ]
        names = _names_from_cuts(its_cuts, clusters)
        names |= _names_from_samples(known_people, centroids)
        speakers = [names.get(cluster, Unnamed(number, cluster)) for cluster in range(len(centroids))]
        diarizations.append(Diarization(speakers, clusters))

    found = {speaker for diarization in diarizations for speaker in diarization.speakers}
    if unmatched := [person.name for person in known_people if person.name not in found]:
        channels[0].runner.log.note(f"No voice in it matches the sample of {' or '.join(unmatched)}.")
    return diarizations


def _embeddings(channel: Channel, threads: Threads) -> Embeddings:
    runner = channel.runner
    excerpts = with_progress(channel.spoken_excerpts(), "Telling voices apart", channel.media.duration)
    spans, vectors = [np.zeros((0, 2))], [np.zeros((0, EMBEDDING_WIDTH), np.float32)]
    for arrays in threads.map(
        lambda excerpt: runner.run(EMBEDDINGS, excerpt.window, samples=excerpt.samples), excerpts
    ):
        spans.append(arrays["spans"])
        vectors.append(arrays["embeddings"])
    return Embeddings(
        np.concatenate(spans), project_embeddings(np.concatenate(vectors), runner.networks["speaker_projection"])
    )


def _speaker_counts(total: int | None, by_channel: Sequence[Embeddings]) -> list[int | None]:
    """Shares out `--speakers`: each channel has one, and the one with the most speech has all who are left."""
    if total is None:
        return [None] * len(by_channel)
    counts: list[int | None] = [1] * len(by_channel)
    busiest = int(np.argmax([embeddings.seconds.sum() for embeddings in by_channel]))
    counts[busiest] = max(1, total - (len(by_channel) - 1))
    return counts


def embedding_of_sample(sample: Channel, threads: Threads) -> np.ndarray:
    """The mean embedding of a recording of one person."""
    embeddings = _embeddings(sample, threads)
    seconds = embeddings.seconds.sum()
    if seconds < MIN_SAMPLE_SECONDS:
        raise UsageError(
            f"--voice: {sample.media.path} has {seconds:.1f} s of speech. Use about 10 s of that person alone."
        )
    centroids = cluster_speakers(embeddings.vectors, embeddings.seconds, count=None)
    seconds_by_speaker = np.bincount((embeddings.vectors @ centroids.T).argmax(axis=1), embeddings.seconds)
    if seconds_by_speaker.max() < MIN_SAMPLE_SHARE * seconds:
        raise UsageError(f"--voice: {sample.media.path} has more than one voice. Use about 10 s of that person alone.")
    return unit(embeddings.seconds @ embeddings.vectors)


def _names_from_samples(known_people: Sequence[KnownPerson], centroids: np.ndarray) -> dict[int, Speaker]:
    """Names by cluster. The most similar pairs come first, and each name goes to one cluster."""
    pairs = [
        (float(centroid @ person.embedding), cluster, person.name)
        for cluster, centroid in enumerate(centroids)
        for person in known_people
    ]
    names: dict[int, Speaker] = {}
    for similarity, cluster, name in sorted(pairs, reverse=True):
        if similarity >= MIN_SIMILARITY and cluster not in names and name not in names.values():
            names[cluster] = name
    return names


def _names_from_cuts(cuts: Sequence[Cut], clusters: SpeakerPieces) -> dict[int, Speaker]:
    """Names by cluster, where only some cuts name their speaker: each gets the name under which it speaks longest."""
    centiseconds = Counter[tuple[int, str]]()
    for cut in cuts:
        if cut.speaker and cut.end:
            centiseconds[clusters.main_speaker(cut.start, cut.end), cut.speaker] += round(100 * (cut.end - cut.start))
    names: dict[int, Speaker] = {}
    for (cluster, name), _ in centiseconds.most_common():
        names.setdefault(cluster, name)
    return names


class SpeakerNames:
    """Calls unnamed speakers S1, S2 and so on, in the order in which it is asked for them."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        taken = set(taken)
        numbered = (f"S{number}" for number in count(1))
        self._unused: Iterator[str] = (name for name in numbered if name not in taken)
        self._names: dict[Unnamed, str] = {}

    def name_of(self, speaker: Speaker) -> str | None:
        if not isinstance(speaker, Unnamed):
            return speaker
        if speaker not in self._names:
            self._names[speaker] = next(self._unused)
        return self._names[speaker]
