"""One channel of a recording, as a stream of windows that begin and end in pauses."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from r3dg.engine.cache import pack, unpack
from r3dg.engine.stage import StageRunner
from r3dg.extractors.decode.media import Media
from r3dg.extractors.decode.sound import slices
from r3dg.extractors.speech.text import Transcript
from r3dg.extractors.timing import Span, Window
from r3dg.pipeline.stages import SPEECH


@dataclass(frozen=True, eq=False)
class Excerpt:
    """A window with its sound, and with the user's words for it if there are any."""

    window: Window
    samples: np.ndarray
    needs_transcript: bool = True  # False if the user has given its words
    given_transcript: Transcript | None = None  # its share of an untimed transcript
    given_speakers: Sequence[str | None] = ()  # of each word of that share

    def samples_of(self, span: Span) -> np.ndarray:
        offset = self.window.first_sample
        return self.samples[span.first_sample - offset : span.past_sample - offset]


class Channel:
    """A stream of sound that is analysed by itself: a track's mix, or a channel or track that holds its own speaker."""

    def __init__(self, runner: StageRunner) -> None:
        self.runner = runner  # runs stages on this channel's sound
        self._windows: list[Window] | None = None  # so that speech is detected once, even without the cache

    @property
    def media(self) -> Media:
        return self.runner.source.media

    def windows(self) -> list[Window]:
        """All of them, with speech or without."""
        return self._known_windows() or [excerpt.window for excerpt in self._detect_speech()]

    def speech_spans(self) -> np.ndarray:
        """The start and end of each stretch of speech, (stretches, 2)."""
        return np.reshape([stretch for window in self.windows() for stretch in window.speech], (-1, 2))

    def spoken_excerpts(self) -> Iterator[Excerpt]:
        """Yields the windows that have speech. The first comes before the rest of the sound is decoded."""
        known = self._known_windows()
        excerpts = self._with_samples(known) if known else self._detect_speech()
        yield from (excerpt for excerpt in excerpts if excerpt.window.speech)

    def excerpts_of(self, wanted: Container[Window]) -> Iterator[Excerpt]:
        """Yields these windows, in order of time."""
        return (excerpt for excerpt in self._with_samples(self.windows()) if excerpt.window in wanted)

    def _with_samples(self, windows: list[Window]) -> Iterator[Excerpt]:
        return (Excerpt(window, samples) for window, samples in slices(self.runner.source.sound(), windows))

    def _known_windows(self) -> list[Window] | None:
        if self._windows is None and (entry := self.runner.cached(SPEECH)):
            self._windows = [Window(first, past, tuple(map(tuple, speech))) for first, past, speech in unpack(entry)]
        return self._windows

    def _detect_speech(self) -> Iterator[Excerpt]:
        windows = []
        for window, samples in self.runner.stream(SPEECH):
            windows.append(window)
            yield Excerpt(window, samples)
        self.runner.store(SPEECH, pack([astuple(window) for window in windows]))
        self._windows = windows
