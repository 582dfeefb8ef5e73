"""`run` and `Pipeline`: recordings in, scored utterances out."""

import ctypes
import os
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from r3dg.api.inputs import find_entries, to_jobs
from r3dg.api.model_choice import Models, models_that_made, open_models, provenance, remember_own, shared_recipe
from r3dg.api.results import Results
from r3dg.api.scoring import Scoring
from r3dg.api.settings import SegmentMode, check_names, split_settings
from r3dg.api.sidecars import with_transcripts
from r3dg.api.spool import RunInputs, Spooled, as_files
from r3dg.engine.faults import crashed, failed
from r3dg.engine.jobs import Job, JobOptions
from r3dg.engine.pool import Pool
from r3dg.errors import Died, MediaError, RecordingFault, UsageError
from r3dg.records import Recording, Utterance

_pools: "weakref.WeakSet[Pool[Scoring]]" = weakref.WeakSet()
_latest: "_Kept | None" = None  # the pipeline that `run` used last


class Pipeline:
    """Keeps its models loaded from call to call. Any number of threads may use it at once, and so may a fork.

    `model` is "sentiment", "emotion", "arousal", a checkpoint's path or several of these.
    Their recipe decides the features.
    `details` adds each score with a modality left out, and the spans that R3DG selected. `settings` are the other
    options of the command `run`, and `cache`.
    """

    def __init__(
        self, model: Models = "sentiment", *, details: bool = False, ray_address: str | None = None, **settings: Any
    ) -> None:
        self.checkpoints = open_models(model)
        remember_own(self.checkpoints)
        models_recipe = shared_recipe(self.checkpoints)
        recipe, options, self._job_options = split_settings(settings, models_recipe)
        models_recipe.check_fits(recipe, f"the model {next(iter(self.checkpoints))}")
        self.provenance = provenance(self.checkpoints, recipe)
        make_scoring = partial(Scoring, self.checkpoints, details, recipe)
        self._new_pool = partial(Pool, make_scoring, options, ray_address)
        self._by_process: dict[int, Pool[Scoring]] = {}
        self._pool()  # checks the options
        weakref.finalize(self, _close, self._by_process)

    def _pool(self) -> Pool[Scoring]:
        """The pool of this process. A fork cannot use its parent's, and so gets a new one."""
        pool = self._by_process.get(os.getpid())
        if pool is None:
            pool = self._by_process.setdefault(os.getpid(), self._new_pool())  # another thread may have been quicker
        _pools.add(pool)
        return pool

    def run(self, inputs: RunInputs, **options: Any) -> Results:
        """Scores files, folders, tables or sound in memory. A single file that fails raises; a batch lists `failures`.

        `options` are `segment`, `transcript` and the fields of `JobOptions`, such as `language`, for this call.
        """
        with self.plan(inputs, **options) as (jobs, single):
            recordings = tuple(event for event in self.events(jobs) if isinstance(event, Recording))
            results = Results(recordings, self.provenance)
        if single:
            results.recordings[0].raise_error()
        return results

    def stream(self, inputs: RunInputs, **options: Any) -> Iterator[Utterance]:
        """Like `run`, but yields utterances as they are ready, and raises at a file that fails."""
        with self.plan(inputs, **options) as (jobs, _), closing(self.events(jobs)) as events:
            for event in events:
                if isinstance(event, Utterance):
                    yield event
                else:
                    event.raise_error()

    @contextmanager
    def plan(
        self, inputs: RunInputs, *, segment: SegmentMode = "auto", transcript: str | Path | None = None, **options: Any
    ) -> Iterator[tuple[list[Job], bool]]:
        """The jobs, and whether the input was one recording. It checks the tables, and loads no model."""
        check_names(options, JobOptions)
        job_options = replace(self._job_options, **options)
        if transcript and job_options.translate:
            raise UsageError("--translate replaces the words, so it cannot go with --transcript. Drop one.")
        with as_files(inputs) as files:
            scoring = self._pool().local_consumer
            entries = find_entries(list(files), segment)
            jobs = to_jobs(entries, job_options, contexts=scoring.takes_context, columns=True)
            jobs = [_as_spooled(job, files.get(job.path)) for job in jobs]
            if transcript:
                jobs = with_transcripts(jobs, Path(transcript))
            scoring.check_voice_model(jobs)
            is_single_recording = list(files) == [jobs[0].path]
            yield jobs, is_single_recording

    def events(self, jobs: Sequence[Job]) -> Generator[Utterance | Recording, None, None]:
        """Yields each file's utterances, and then the file's `Recording`, which holds any failure."""
        pool = self._pool()
        if len(jobs) > 1 or pool.ray_address:
            with closing(pool.outcomes(jobs)) as outcomes:
                for outcome in outcomes:
                    yield from outcome.recording.events()
        else:
            pool.start_gpu(jobs)
            yield from _events_in_this_process(jobs[0], pool.local_consumer)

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
        scoring = pool.local_consumer
        machine = pool.options, pool.ray_address, scoring.cache.folder, scoring.cache.cap
        files = [checkpoint.path for checkpoint in self.checkpoints.values()]
        # The hub may serve the speaker encoder now, though it did not at the last call.
        speaker_encoder = (
            scoring.networks.weights_digest("speaker_encoder") if self._job_options.speakers != 1 else None
        )
        return scoring.identity, self._job_options, machine, files, speaker_encoder


def _events_in_this_process(job: Job, scoring: Scoring) -> Iterator[Utterance | Recording]:
    """A single recording needs no worker, so its utterances come as soon as each is ready."""
    earlier = scoring.outcome_without_work(job)
    events = earlier.recording.events() if earlier else scoring.events(job)
    try:
        for event in events:
            if isinstance(event, Recording):
                scoring.warn_once(job, event)
            yield event
    except (MediaError, RecordingFault) as error:
        yield failed(job, error)
    except Died as death:
        yield crashed(job, death)


class _Kept(NamedTuple):
    signature: object
    pipeline: Pipeline


def _as_spooled(job: Job, spooled: Spooled | None) -> Job:
    return replace(job, name=spooled.name, spooled_from=spooled.description) if spooled else job


def _close(by_process: dict[int, Pool[Scoring]]) -> None:
    if pool := by_process.pop(os.getpid(), None):
        pool.close()


def _abandon_inherited_models() -> None:
    """Keeps a fork from ever freeing its parent's models. Their threads were not forked, so it would wait for ever."""
    for pool in _pools:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_models)


def run(
    inputs: RunInputs,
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
    global _latest
    pipeline = Pipeline(models_that_made(inputs) if model is None else model, **settings)
    signature, latest = pipeline._signature(), _latest
    if latest and latest.signature == signature:
        pipeline = latest.pipeline
    else:
        _latest = _Kept(signature, pipeline)
    del latest  # so that another pipeline's models are freed before this one loads its own
    try:
        return pipeline.run(inputs, segment=segment, transcript=transcript)
    finally:
        pipeline._pool().stop_idle_workers()
