"""`run` and `Pipeline`: recordings in, scored utterances out."""

import ctypes
import os
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from r3dg.api.inputs import find_entries, to_jobs
from r3dg.api.model_choice import Models, models_that_made, open_models, provenance, remember_own, shared_recipe
from r3dg.api.results import Results
from r3dg.api.scoring import Scoring
from r3dg.api.sidecars import with_transcripts
from r3dg.api.spool import Sources, Spooled, as_files
from r3dg.engine.consumer import crashed, failed
from r3dg.engine.jobs import Job, JobOptions
from r3dg.engine.options import SegmentMode, check_names, split_settings
from r3dg.engine.pool import Pool
from r3dg.errors import MediaError, RecordingFault, UsageError
from r3dg.records import Recording, Utterance
from r3dg.runtime.child import Died

_pools: "weakref.WeakSet[Pool[Scoring]]" = weakref.WeakSet()
_latest: list[tuple[object, "Pipeline"]] = []  # the signature that `run` last asked for, and its pipeline


class Pipeline:
    """Keeps its models loaded from call to call. Any number of threads may use it at once, and so may a fork.

    `model` is "sentiment", "emotion", "arousal", a checkpoint's path or several of these.
    Their recipe decides the features.
    `details` adds each score with a modality left out, and the selected windows. `settings` are the other options
    of the command `run`, and `cache`.
    """

    def __init__(
        self, model: Models = "sentiment", *, details: bool = False, ray_address: str | None = None, **settings: Any
    ) -> None:
        self.checkpoints = open_models(model)
        remember_own(self.checkpoints)
        own = shared_recipe(self.checkpoints)
        recipe, options, self._listening = split_settings(settings, own)
        own.check_fits(recipe, f"the model {next(iter(self.checkpoints))}")
        self.provenance = provenance(self.checkpoints, recipe)
        self._new_pool = partial(Pool, partial(Scoring, self.checkpoints, details, recipe), options, ray_address)
        self._by_process: dict[int, Pool[Scoring]] = {}
        self._pool()  # checks the options
        weakref.finalize(self, _close, self._by_process)

    def _pool(self) -> Pool[Scoring]:
        pool = self._by_process.get(os.getpid()) or self._by_process.setdefault(os.getpid(), self._new_pool())
        _pools.add(pool)
        return pool

    def run(self, inputs: Sources, **options: Any) -> Results:
        """Scores files, folders, tables or sound in memory. A single file that fails raises; a batch lists `failures`.

        `options` are `segment`, `transcript` and the fields of `JobOptions`, such as `language`, for this call.
        """
        with self.plan(inputs, **options) as (jobs, single):
            recordings = tuple(event for event in self.events(jobs) if isinstance(event, Recording))
            results = Results(recordings, self.provenance)
        if single:
            results.recordings[0].raise_error()
        return results

    def stream(self, inputs: Sources, **options: Any) -> Iterator[Utterance]:
        """Like `run`, but yields utterances as they are ready, and raises at a file that fails."""
        with self.plan(inputs, **options) as (jobs, _), closing(self.events(jobs)) as events:
            for event in events:
                if isinstance(event, Utterance):
                    yield event
                else:
                    event.raise_error()

    @contextmanager
    def plan(
        self, inputs: Sources, *, segment: SegmentMode = "auto", transcript: str | Path | None = None, **options: Any
    ) -> Iterator[tuple[list[Job], bool]]:
        """The jobs, and whether the input was one recording. It checks the tables, and loads no model."""
        check_names(options, JobOptions)
        listening = replace(self._listening, **options)
        if transcript and listening.translate:
            raise UsageError("--translate replaces the words, so it cannot go with --transcript. Drop one.")
        with as_files(inputs) as files:
            scoring = self._pool().local
            jobs = to_jobs(find_entries(list(files), segment), listening, contexts=scoring.takes_context, columns=True)
            jobs = [_as_spooled(job, files.get(job.path)) for job in jobs]
            jobs = with_transcripts(jobs, Path(transcript)) if transcript else jobs
            scoring.check_voice_model(jobs)
            yield jobs, list(files) == [jobs[0].path]

    def events(self, jobs: Sequence[Job]) -> Generator[Utterance | Recording, None, None]:
        """Each file's utterances, and then the file's `Recording`, which holds any failure."""
        pool = self._pool()
        if len(jobs) > 1 or pool.ray_address:
            with closing(pool.outcomes(jobs)) as outcomes:
                for outcome in outcomes:
                    yield from outcome.recording.events()
            return
        pool.start_gpu(jobs)
        if earlier := pool.local.finished(jobs[0]):
            pool.local.note_missing_voices(jobs[0], earlier.recording)
            yield from earlier.recording.events()
        else:
            try:
                for event in pool.local.events(jobs[0]):
                    if isinstance(event, Recording):
                        pool.local.note_missing_voices(jobs[0], event)
                    yield event
            except (MediaError, RecordingFault) as error:
                yield failed(jobs[0], error)
            except Died as death:
                yield crashed(jobs[0], death)

    def close(self) -> None:
        """Frees the models and stops the workers, as also happens when the pipeline is collected or Python exits."""
        _close(self._by_process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _signature(self) -> object:
        """Equal for pipelines that would do the same."""
        pool = self._pool()
        where = pool.options, pool.ray_address, pool.local.cache.folder, pool.local.cache.cap
        voice_file = self._listening.speakers != 1 and pool.local.extractors.voice_file()  # the hub may serve it now
        return pool.local.identity, self._listening, where, voice_file, [one.path for one in self.checkpoints.values()]


def _as_spooled(job: Job, spooled: Spooled | None) -> Job:
    return replace(job, name=spooled.name, spooled_from=spooled.description) if spooled else job


def _close(by_process: dict[int, Pool[Scoring]]) -> None:
    if pool := by_process.pop(os.getpid(), None):
        pool.close()


def _abandon_inherited_models() -> None:
    """Their threads were not forked, so freeing them would wait for ever."""
    for pool in _pools:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_models)


def run(
    inputs: Sources,
    model: Models | None = None,
    *,
    segment: SegmentMode = "auto",
    transcript: str | Path | None = None,
    **settings: Any,
) -> Results:
    """Scores every utterance of files, folders, tables or sound in memory. `settings` are those of `Pipeline`.

    `model` is by default "sentiment" or, for a table of results, the models that scored it.
    The latest call's models stay loaded, for the next call with the same settings.
    """
    pipeline = Pipeline(models_that_made(inputs) if model is None else model, **settings)
    signature = pipeline._signature()
    pipeline = next((kept for its_signature, kept in _latest[:] if its_signature == signature), pipeline)
    _latest[:] = [(signature, pipeline)]
    try:
        return pipeline.run(inputs, segment=segment, transcript=transcript)
    finally:
        pipeline._pool().rest()
