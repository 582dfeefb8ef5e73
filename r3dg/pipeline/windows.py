"""A recording as a stream of windows: which of them matter, and what is heard and seen in each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from r3dg.engine.jobs import JobOptions
from r3dg.extractors.face.people import People
from r3dg.extractors.face.talker import Mouths
from r3dg.extractors.speech.words import Request, Transcript, anchor, join_words, split_words
from r3dg.extractors.timing import Span, Window
from r3dg.pipeline.stages import Faces, Stages
from r3dg.records import Passage, Word
from r3dg.runtime import progress
from r3dg.runtime.lazy import Once
from r3dg.runtime.threads import Threads

Speaker = str | tuple[int, int] | None  # a name; or a feed's number and that of a voice in it; or unknown


@dataclass(frozen=True, eq=False)
class Excerpt:
    """A window that the job needs, with its sound."""

    window: Window
    samples: np.ndarray
    wants_words: bool = True  # Whisper's; otherwise the user has given them
    given: Transcript | None = None  # its share of an untimed transcript
    given_speakers: Sequence[str | None] = ()  # of each of those words

    def samples_of(self, span: Span) -> np.ndarray:
        offset = self.window.first_sample
        return self.samples[span.first_sample - offset : span.past_sample - offset]


@dataclass(frozen=True, eq=False)
class Observation:
    """All that is known of one window."""

    excerpt: Excerpt
    transcript: Transcript
    letters: np.ndarray | None  # (steps, alphabet), if the recipe has an aligner
    voice: np.ndarray | None  # the whole window's features, if they came with the letters
    faces: Faces
    people: np.ndarray  # the person of each of its tracks
    mouths: Once[Mouths]  # costly, and needed only where several people move theirs
    words: Sequence[Word] = ()
    unheard: Sequence[tuple[float, float]] = ()  # speech in which no words could be made out
    speaker: Speaker = None  # once it has been divided into turns

    @property
    def window(self) -> Window:
        return self.excerpt.window


def with_progress[Windowed: (Excerpt, Observation)](
    items: Iterable[Windowed], name: str, duration: float
) -> Iterator[Windowed]:
    reached = 0.0
    with progress.bar(name, duration) as bar:
        for item in items:
            yield item
            bar.advance(item.window.end - reached)
            reached = item.window.end


def spoken_windows(stages: Stages) -> Iterator[Excerpt]:
    return (Excerpt(window, samples) for window, samples in stages.windows() if window.speech)


def first_hearing(stages: Stages, listening: JobOptions, threads: Threads) -> dict[Window, Transcript]:
    """Whisper's text for each spoken window, which an untimed text is then held against."""
    languages = Languages(stages, listening)
    return {
        excerpt.window: languages.settle(excerpt, transcript)
        for excerpt, (transcript,) in threads.side_by_side([languages.transcribe], spoken_windows(stages))
    }


def windows_with_text(
    passages: Sequence[Passage], heard: Mapping[Window, Transcript], stages: Stages
) -> Iterator[Excerpt]:
    """The spoken windows, each with its share of an untimed text."""
    if not heard:
        return
    words, speakers, hints = list[str](), list[str | None](), []
    edges = np.ravel([(window.start, window.end) for window in heard]), np.arange(1, 2 * len(heard) + 1) // 2
    for passage in passages:
        if passage.stamp is not None:
            hints.append((float(np.interp(passage.stamp, *edges)), len(words)))
        words += split_words(passage.text)
        speakers += [passage.speaker] * (len(words) - len(speakers))
    shares, first = anchor(join_words(words), [transcript.text for transcript in heard.values()], hints), 0
    for excerpt, share in zip(spoken_windows(stages), shares, strict=True):
        given, past = replace(heard[excerpt.window], text=share), first + len(split_words(share))
        yield replace(excerpt, wants_words=False, given=given, given_speakers=speakers[first:past])
        first = past


def observe(
    excerpts: Iterable[Excerpt], stages: Stages, listening: JobOptions, threads: Threads
) -> Iterator[Observation]:
    """Runs the networks on several windows at once. Languages and people then pass from each window to the next."""
    languages, people = Languages(stages, listening), People()
    networks = [
        lambda excerpt: stages.letters(excerpt.window, excerpt.samples),
        lambda excerpt: excerpt.given or languages.transcribe(excerpt),
        lambda excerpt: stages.faces(excerpt.window),
    ]
    for excerpt, (sound, transcript, faces) in threads.side_by_side(networks, excerpts):
        yield Observation(
            excerpt,
            excerpt.given or languages.settle(excerpt, transcript),
            sound.get("letters"),
            sound.get("features"),
            faces,
            people.identify(faces.tracks),
            Once(partial(stages.mouths, excerpt.window, excerpt.samples, faces.tracks)),
        )


class Languages:
    """Windows are transcribed side by side, expecting English, and settled in order."""

    def __init__(self, stages: Stages, listening: JobOptions) -> None:
        self.stages, self.listening, self.so_far = stages, listening, "en"

    def transcribe(self, excerpt: Excerpt, expected: str = "en") -> Transcript:
        request = Request(
            self.listening.language, expected, words=excerpt.wants_words, vocabulary=self.listening.vocabulary
        )
        return self.stages.transcript(excerpt.window, excerpt.samples, request)

    def settle(self, excerpt: Excerpt, transcript: Transcript) -> Transcript:
        if not transcript.guessed:
            self.so_far = transcript.language
        elif transcript.language != self.so_far:  # a short reply in a foreign conversation
            return self.transcribe(excerpt, self.so_far)
        return transcript
