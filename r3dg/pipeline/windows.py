"""Runs the networks on each window: Whisper for its text, wav2vec2 for its logits, and the face networks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from r3dg.engine.cache import Arrays
from r3dg.engine.stage import StageRunner
from r3dg.extractors.face.people import People
from r3dg.extractors.speech.text import Transcript
from r3dg.extractors.timing import Window
from r3dg.pipeline.channel import Excerpt
from r3dg.pipeline.faces import Faces, find_faces
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.stages import LOGITS
from r3dg.pipeline.transcription import LanguageTracker, Transcriber
from r3dg.records import Word
from r3dg.runtime import progress
from r3dg.runtime.threads import Threads


@dataclass(frozen=True, eq=False)
class AnalysedWindow:
    """All that is known of one window."""

    excerpt: Excerpt
    transcript: Transcript
    logits: np.ndarray | None  # (steps, alphabet), if the recipe has an aligner
    audio_features: np.ndarray | None  # of the whole window, if they came with the logits
    faces: Faces
    people: np.ndarray  # the person in each face track, by a number that holds from window to window

    # The next step, `words.with_words`, adds these.
    words: Sequence[Word] = ()
    untranscribed: Sequence[tuple[float, float]] = ()  # starts and ends of speech in which no words could be made out

    @property
    def window(self) -> Window:
        return self.excerpt.window

    def words_between(self, start: float, end: float) -> list[Word]:
        """The words whose middles lie between these times."""
        return [word for word in self.words if start <= (word.start + word.end) / 2 < end]

    def logits_between(self, start: float, end: float) -> np.ndarray:
        assert self.logits is not None, "the recipe has no aligner"
        times = self.window.step_times
        return self.logits[(start <= times) & (times < end)]


def analyse_windows(
    excerpts: Iterable[Excerpt], runner: StageRunner, transcriber: Transcriber, recipe: Recipe, threads: Threads
) -> Iterator[AnalysedWindow]:
    """Works on several windows at once. The language and the people then pass from each window to the next."""

    def logits_of(excerpt: Excerpt) -> Arrays:
        return {} if recipe.aligner == "none" else runner.run(LOGITS, excerpt.window, samples=excerpt.samples)

    def transcript_of(excerpt: Excerpt) -> Transcript:
        return excerpt.given_transcript or transcriber.transcribe_window(excerpt)

    def faces_in(excerpt: Excerpt) -> Faces:
        return find_faces(excerpt, runner, recipe)

    languages, people = LanguageTracker(transcriber), People()
    tasks = [logits_of, transcript_of, faces_in]
    for excerpt, (from_aligner, transcript, faces) in threads.side_by_side(tasks, excerpts):
        yield AnalysedWindow(
            excerpt=excerpt,
            transcript=excerpt.given_transcript or languages.settle(excerpt, transcript),
            logits=from_aligner.get("logits"),
            audio_features=from_aligner.get("features"),
            faces=faces,
            people=people.identify(faces.tracks),
        )


def with_progress[Item: (Excerpt, AnalysedWindow)](
    items: Iterable[Item], title: str, duration: float
) -> Iterator[Item]:
    """Passes the items on, and shows a bar of how far into the recording they have come."""
    reached = 0.0
    with progress.bar(title, duration) as bar:
        for item in items:
            yield item
            bar.advance(item.window.end - reached)
            reached = item.window.end
