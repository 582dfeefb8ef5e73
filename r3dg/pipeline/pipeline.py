"""`run` and `Pipeline`: recordings in, scored utterances out."""

import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from r3dg.errors import MediaError, ModelError, UsageError
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.consumer import Engine, Setup
from r3dg.pipeline.executors.pool import Worker, close_all, outcomes, start_workers
from r3dg.pipeline.inputs import Inputs, as_paths, find_entries, to_jobs, with_transcript
from r3dg.pipeline.jobs import Job
from r3dg.pipeline.options import SegmentMode, split_settings
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.results import Results
from r3dg.records import Recording, Utterance


class Pipeline:
    """Keeps its models loaded from call to call.

    `model` is "sentiment", "emotion" or a checkpoint's path, whose recipe decides the features. `details` adds
    each score with a modality left out, and the selected windows. `settings` are `language`, `translate`,
    `audio_track`, `whisper`, `aligner`, `face_detector`, `device`, `precision`, `cache_dir` and `cache`.
    """

    def __init__(
        self, model: str | Path = "sentiment", *, details: bool = False, ray_address: str | None = None, **settings: Any
    ) -> None:
        checkpoint = Checkpoint.open(model)
        if checkpoint.recipe is None:
            raise ModelError(
                f"{model} was trained on another tool's features, so it cannot score video. Use `evaluate`."
            )
        own = Recipe.from_stored(checkpoint.recipe, model)
        recipe, options = split_settings(settings, own)
        recipe = recipe.pinned()
        own.check_fits(recipe, f"the model {model}")
        self._setup = Setup(recipe, options, checkpoint, details)
        self._engine = Engine(self._setup, remote=ray_address is not None)
        self._ray_address = ray_address
        self._workers: list[Worker] = []
        weakref.finalize(self, close_all, self._workers)

    def run(self, inputs: Inputs, *, segment: SegmentMode = "auto", transcript: str | Path | None = None) -> Results:
        """Scores files, folders or tables. A single file that fails raises; a batch lists `failures`."""
        paths = as_paths(inputs)
        jobs = self.plan(paths, segment=segment, transcript=transcript)
        results = Results(tuple(event for event in self.events(jobs) if isinstance(event, Recording)))
        if results.failures and len(paths) == 1 and paths[0] == jobs[0].path:
            raise MediaError(results.failures[0].error)
        return results

    def stream(
        self, inputs: Inputs, *, segment: SegmentMode = "auto", transcript: str | Path | None = None
    ) -> Iterator[Utterance]:
        """Yields utterances as they are ready, and raises at a file that fails."""
        for event in self.events(self.plan(inputs, segment=segment, transcript=transcript)):
            if isinstance(event, Utterance):
                yield event
            elif event.error:
                raise MediaError(event.error)

    def plan(self, inputs: Inputs, *, segment: SegmentMode = "auto", transcript: str | Path | None = None) -> list[Job]:
        """Finds the files and checks the tables, without loading a model."""
        jobs = to_jobs(find_entries(inputs, segment))
        if transcript is None:
            return jobs
        if self._setup.options.translate:
            raise UsageError("--translate replaces the words, so it cannot go with --transcript. Drop one.")
        return [with_transcript(jobs, Path(transcript))]

    def events(self, jobs: Sequence[Job]) -> Iterator[Utterance | Recording]:
        """Each file's utterances, and then the file's `Recording`, which holds any failure."""
        if len(jobs) > 1 or self._ray_address:
            self._workers[:] = self._workers or start_workers(self._engine, self._ray_address)
            done = outcomes(jobs, self._engine, self._workers)
        elif earlier := self._engine.finished(jobs[0]):
            done = iter([earlier])
        else:
            try:
                yield from self._engine.score(jobs[0])
            except MediaError as error:
                yield Recording(str(jobs[0].path), error=str(error))
            return
        for outcome in done:
            yield from outcome.recording.events()

    def close(self) -> None:
        """Stops the workers of batches. They also stop when the pipeline is collected, or Python exits."""
        close_all(self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run(
    inputs: Inputs,
    model: str | Path = "sentiment",
    *,
    segment: SegmentMode = "auto",
    transcript: str | Path | None = None,
    **settings: Any,
) -> Results:
    """Scores every utterance of files, folders or tables. `settings` are those of `Pipeline`."""
    with Pipeline(model, **settings) as pipeline:
        return pipeline.run(inputs, segment=segment, transcript=transcript)
