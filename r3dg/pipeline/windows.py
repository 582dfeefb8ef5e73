"""A recording as a stream of windows whose stages run side by side, a few windows ahead of their use."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from r3dg.extractors.face.people import People
from r3dg.extractors.face.talker import Mouths
from r3dg.extractors.speech.words import Request, Transcript
from r3dg.extractors.timing import Span, Window
from r3dg.pipeline.stages import Stages
from r3dg.runtime import progress
from r3dg.runtime.lazy import Later

MAX_AHEAD = 16  # windows


class Memory:
    """What earlier windows tell about later ones."""

    def __init__(self) -> None:
        self.people = People()
        self.language = "en"


class Scene:
    """A window, with its stages' results on demand. Use a recording's scenes in order."""

    def __init__(self, window: Window, samples: np.ndarray, stages: Stages, memory: Memory) -> None:
        self.window, self.samples, self.stages, self.memory = window, samples, stages, memory
        pool, options = stages.tools.pool, stages.tools.options
        self.requests = {
            words: Request(options.language, "en", options.translate and words, words) for words in (True, False)
        }
        self.heard = {w: Later(pool, partial(stages.transcript, window, samples, r)) for w, r in self.requests.items()}
        self.sound = Later(pool, partial(stages.letters, window, samples))
        self.faces = Later(stages.video_lane, partial(stages.faces, window))
        self.settled: dict[bool, Transcript] = {}

    def start(self, *, words: bool) -> None:
        if words or not self.requests[False].language:
            self.heard[words].start()
        self.sound.start()
        self.faces.start()

    def cancel(self) -> None:
        for work in self.heard.values():
            work.cancel()
        self.sound.cancel()
        self.faces.cancel()

    def transcript(self, *, words: bool = True) -> Transcript:
        """Without `words`, only the language."""
        request = self.requests[words]
        if not self.window.voiced_seconds or (request.language and not words):
            return Transcript("", request.language or self.memory.language)
        if words not in self.settled:
            transcript = self.heard[words]()
            if not transcript.guessed:
                self.memory.language = transcript.language
            elif self.memory.language != transcript.language:  # a short reply in a foreign conversation
                request = replace(request, expected=self.memory.language)
                transcript = self.stages.transcript(self.window, self.samples, request)
            self.settled[words] = transcript
        return self.settled[words]

    def phrase(self, start: float, end: float) -> str:
        """What Whisper hears in a part of the window alone."""
        span = Span.covering(start, end).within(self.window)
        part = Window(span.first_sample, span.past_sample, ((span.start, span.end),))
        return self.stages.transcript(part, self._samples(span), Request(self.transcript().language)).text

    def voice(self, span: Span) -> np.ndarray:
        known = self.sound().get("features") if span == self.window.span else None
        return self.stages.voice(span, self._samples(span), known)

    def _samples(self, span: Span) -> np.ndarray:
        return self.samples[span.first_sample - self.window.first_sample : span.past_sample - self.window.first_sample]

    @cached_property
    def people(self) -> np.ndarray:
        """The person of each of its tracks."""
        return self.memory.people.identify(self.faces().tracks)

    @cached_property
    def mouths(self) -> Mouths:
        return self.stages.mouths(self.window, self.samples, self.faces().tracks)


def scenes(stages: Stages, prepare: Callable[[Scene], object]) -> Iterator[Scene]:
    """`prepare` sees each spoken scene early, and starts the stages that will be needed."""
    memory, ahead = Memory(), deque[Scene]()
    with progress.bar(stages.media.path.name, stages.media.duration) as bar:
        try:
            for window, samples in stages.windows():
                ahead.append(Scene(window, samples, stages, memory))
                if window.voiced_seconds:
                    prepare(ahead[-1])
                if len(ahead) > min(stages.tools.compute.lanes + 1, MAX_AHEAD):
                    yield ahead[0]
                    done = ahead.popleft().window
                    bar.advance(done.end - done.start)
            while ahead:
                yield ahead[0]
                ahead.popleft()
        finally:
            for scene in ahead:
                scene.cancel()
