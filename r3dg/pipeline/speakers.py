"""Who speaks when, by their voices: a first pass over all the sound, and the names that the voices get."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from r3dg.engine.jobs import Job
from r3dg.errors import MediaError, UsageError
from r3dg.extractors.voice.clustering import find_voices, unit
from r3dg.extractors.voice.turns import Voices
from r3dg.extractors.voice.voiceprints import WIDTH, personal
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.windows import Speaker, spoken_windows, with_progress
from r3dg.records import Word
from r3dg.runtime.threads import Threads

KNOWN = 0.48  # a voice that is this like a known person's sample is theirs
SAMPLE_SECONDS = 2.0  # the least speech in a sample


@dataclass(frozen=True)
class Cast:
    """The people in one feed. Without `voices`, all of it is `default`'s."""

    default: Speaker
    voices: Voices | None = None
    names: Sequence[Speaker] = field(default_factory=list)  # of the voices

    @property
    def size(self) -> int:
        return len(set(self.names)) or 1

    def of_words(self, words: Sequence[Word]) -> list[Speaker]:
        return (
            [self.names[voice] for voice in self.voices.of_words(words)] if self.voices else [self.default] * len(words)
        )

    def main(self, start: float, end: float) -> Speaker:
        return self.names[self.voices.main(start, end)] if self.voices else self.default

    def is_doubtful(self, speaker: Speaker, start: float, end: float) -> bool:
        return bool(self.voices) and self.voices.is_doubtful(self.names.index(speaker), start, end)  # type: ignore[union-attr]


def find_casts(job: Job, feeds: Sequence[Stages], threads: Threads) -> list[Cast]:
    wanted = job.listening.speakers
    if not (job.needs_voices and feeds[0].extractors.voice_file()):
        is_one_each = len(feeds) > 1 or wanted == 1
        return [Cast(job.speaker or ((number, 0) if is_one_each else None)) for number in range(len(feeds))]
    known = [(name, _sample_print(Job(sample), feeds[0], threads)) for name, sample in job.listening.voice]
    heard = [_voiceprints(feed, threads) for feed in feeds]
    busiest = int(
        np.argmax([np.diff(spans).sum() for spans, _ in heard])
    )  # it holds those who have no feed of their own
    casts = []
    for number, (spans, prints) in enumerate(heard):
        if not len(spans):
            casts.append(Cast((number, 0)))
            continue
        here = wanted and (max(1, wanted - len(feeds) + 1) if number == busiest else 1)
        with feeds[number].timed("speakers"):
            centres = find_voices(prints, np.diff(spans)[:, 0], here)
        voices = Voices(spans, prints @ centres.T)
        names = (_given_names(job, voices) if len(feeds) == 1 else {}) | _known_names(known, centres)
        casts.append(Cast((number, 0), voices, [names.get(voice, (number, voice)) for voice in range(len(centres))]))
    return casts


def _voiceprints(stages: Stages, threads: Threads) -> tuple[np.ndarray, np.ndarray]:
    excerpts = with_progress(spoken_windows(stages), "Telling voices apart", stages.media.duration)
    parts = list(threads.map(lambda excerpt: stages.voiceprints(excerpt.window, excerpt.samples), excerpts))
    spans = np.concatenate([np.zeros((0, 2)), *(part["spans"] for part in parts)])
    prints = np.concatenate([np.zeros((0, WIDTH), np.float32), *(part["prints"] for part in parts)])
    return spans, personal(prints, stages.extractors.voice_map())


def _sample_print(job: Job, like: Stages, threads: Threads) -> np.ndarray:
    """A bad sample is the option's fault, and not that of each recording that it is used for."""
    try:
        content = like.cache.content(job.path)
        if content in like.extractors.sample_prints:
            return like.extractors.sample_prints[content]
        with closing(Stages(job, content, like.recipe, like.extractors, like.compute, like.cache)) as stages:
            spans, prints = _voiceprints(stages, threads)
    except MediaError as error:
        raise UsageError(f"--voice: {error}") from error
    seconds = np.diff(spans)[:, 0]
    if seconds.sum() < SAMPLE_SECONDS:
        raise UsageError(
            f"--voice: {job.path} has {seconds.sum():.1f} s of speech. Use about 10 s of that person alone."
        )
    return like.extractors.sample_prints.setdefault(content, unit(seconds @ prints))


def _known_names(known: Sequence[tuple[str, np.ndarray]], centres: np.ndarray) -> dict[int, Speaker]:
    """The closest pairs come first, and a name goes to one voice."""
    pairs = [(float(centre @ sample), voice, name) for voice, centre in enumerate(centres) for name, sample in known]
    names: dict[int, Speaker] = {}
    for likeness, voice, name in sorted(pairs, reverse=True):
        if likeness >= KNOWN and voice not in names and name not in names.values():
            names[voice] = name
    return names


def _given_names(job: Job, voices: Voices) -> dict[int, Speaker]:
    """Where only some cuts name their speaker, the others take the name that their voice has there."""
    seconds = Counter[tuple[int, str]]()
    for cut in job.cuts or ():
        if cut.speaker and cut.end:
            seconds[voices.main(cut.start, cut.end), cut.speaker] += round(100 * (cut.end - cut.start))
    return {voice: name for (voice, name), _ in reversed(seconds.most_common())}


class Names:
    """Calls nameless speakers S1, S2 and so on, in the order in which it is asked for them."""

    def __init__(self, taken: Iterable[str | None]) -> None:
        used = set(taken)
        self.free: Iterator[str] = (name for number in count(1) if (name := f"S{number}") not in used)
        self.given: dict[Speaker, str] = {}

    def __call__(self, speaker: Speaker) -> str | None:
        if speaker is None or isinstance(speaker, str):
            return speaker
        if speaker not in self.given:
            self.given[speaker] = next(self.free)
        return self.given[speaker]
