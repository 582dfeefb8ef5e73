"""What scoring and storing share: the models, the key of a job's result, and whose fault an error is."""

import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from r3dg.engine.cache import Cache
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.options import Options
from r3dg.errors import InternalError, MediaError, ModelError, R3DGError, RecordingFault, fault_of, first_line
from r3dg.extractors.face.detection import NO_DETECTOR
from r3dg.pipeline.extractors import Extractors
from r3dg.pipeline.features import Features
from r3dg.pipeline.recipe import MODEL_FIELDS, STAGE_VERSIONS, Recipe
from r3dg.records import Recording, Utterance
from r3dg.runtime import progress, watchdog
from r3dg.runtime.child import Died
from r3dg.runtime.compute import Compute
from r3dg.runtime.downloads import OTHER_SOURCES
from r3dg.runtime.files import digest
from r3dg.runtime.threads import Threads

if TYPE_CHECKING:
    from r3dg.pipeline.stages import Stages

MAX_AHEAD = 32  # windows, in each step
VOICE_MODEL_REMEDY = f"Give its file with --voice-model. {OTHER_SOURCES}"
MACHINES_OWN = ("face_detector", "voice_printer")  # whatever this machine could get, so keys take them up one by one


class Consumer(ABC):
    """Takes what `analyse` yields. Any number of threads may give it jobs at once."""

    def __init__(self, recipe: Recipe, options: Options) -> None:
        self.recipe, self.options = recipe, options
        self.compute = options.compute or Compute.choose(options.device, options.precision, options.workers)
        self.extractors = Extractors(recipe, options, self.compute)
        self.cache = Cache(options.cache_dir, enabled=options.cache is None or bool(options.cache))
        self.threads = Threads(self.compute.lanes, ahead=min(self.compute.lanes + 1, MAX_AHEAD))
        self.said_no_voices = False

    @abstractmethod
    def own_identity(self) -> object:
        """What decides its results, beyond the features."""

    @abstractmethod
    def recall(self, job: Job) -> Outcome | None:
        """An earlier run's outcome."""

    @abstractmethod
    def consume(self, job: Job) -> Outcome: ...

    def load_networks(self) -> None:
        """All that the recipe names, one after another. Otherwise each is loaded when it is first needed."""
        if self.recipe.whisper != "none":
            self.extractors.whisper()
        if self.extractors.alphabet():
            self.extractors.aligner()
        self.extractors.voice()
        self.extractors.face_encoder()

    def cache_for(self, job: Job) -> Cache:
        """What came from memory leaves nothing on disk, unless the caller asked for the cache."""
        return Cache(enabled=False) if job.spooled_from and not self.options.cache else self.cache

    def network(self, name: str) -> Callable[..., Any]:
        """One of those that this process runs for its workers."""
        return self.extractors.networks[name]()

    def finished(self, job: Job) -> Outcome | None:
        """The outcome, if it takes no decoding: an earlier run's, or the failure of a missing file."""
        try:
            return self.recall(job)
        except MediaError as error:
            return Outcome(failed(job, error))

    def work(self, job: Job, gpu_address: str = "") -> Outcome:
        """Does a job. What would not stop other jobs is reported, and not raised."""
        if self.options.gpu_socket:
            self.options.gpu_socket.address = gpu_address  # the owner may have been started again
        try:
            if earlier := self.recall(job):
                return earlier
            if self.compute.batched and not self.options.gpu_socket:  # a cluster's worker owns its GPU
                self.load_networks()
            with watchdog.during("work"):
                return self.consume(job)
        except (MediaError, RecordingFault) as error:
            return Outcome(failed(job, error))

    def content(self, job: Job, *, needed: bool = True) -> str:
        """The file's digest."""
        try:
            if not job.path.is_file():
                problem = "is not a file" if job.path.exists() else "does not exist"
                raise MediaError(f"{job.path} {problem}. Check the path.")
            if not job.path.stat().st_size:
                raise MediaError(f"{job.path} is empty. Copy or export it again.")
            return self.cache_for(job).content(job.path) if needed else ""
        except OSError as error:
            raise MediaError(f"Cannot read {job.path}: {first_line(error)}. Check the file.") from error

    @cached_property
    def identity(self) -> str:
        settings = {name: value for name, value in self.recipe.to_dict().items() if name not in MODEL_FIELDS}
        weights = {name: made() for name, made in self.extractors.identities.items() if name not in MACHINES_OWN}
        return digest(settings, weights, STAGE_VERSIONS, self.own_identity())

    def key(self, job: Job, content: str) -> str:
        listening = replace(job.listening, only=(), voice=())
        samples = [(name, self.cache.content(sample)) for name, sample in job.listening.voice]
        voices = job.needs_voices and self.extractors.identities["voice_printer"]()
        text = job.passages, job.has_free_text
        return digest("file", content, job.cuts, text, job.speaker, listening, samples, voices, self.identity)

    def check_voice_model(self, jobs: Sequence[Job]) -> None:
        if any(job.needs_voices and job.listening.voice for job in jobs) and not self.extractors.voice_file():
            raise ModelError(f"--voice needs the voice model, which the hub did not serve. {VOICE_MODEL_REMEDY}")

    def note_missing_voices(self, job: Job, recording: Recording) -> None:
        """Once, at the first recording that has had to do without the voice model."""
        if not recording.error and job.needs_voices and not self.said_no_voices and not self.extractors.voice_file():
            self.said_no_voices = True
            progress.log.warning(
                "The model that tells voices apart could not be downloaded, "
                "so only faces and channels give speakers. %s",
                VOICE_MODEL_REMEDY,
            )

    @contextmanager
    def analysed(self, job: Job, content: str) -> Iterator[tuple["Stages", Iterator[Features]]]:
        """The one place that says whose fault an error is. Only the decoder's errors blame the file."""
        import av

        from r3dg.pipeline.analyse import analyse
        from r3dg.pipeline.stages import Stages

        try:
            cache = self.cache_for(job)
            with closing(Stages(job, content, self.recipe, self.extractors, self.compute, cache)) as stages:
                yield stages, analyse(job, stages, self.extractors, self.threads)
                stages.check_unchanged()
        except (R3DGError, RecordingFault, Died):
            raise
        except Exception as error:
            progress.log.debug("%s", traceback.format_exc())
            if isinstance(error, av.FFmpegError):
                raise MediaError(f"{job.path} is damaged ({first_line(error)}). Copy or export it again.") from error
            if isinstance(error, OSError):
                raise
            raise fault_of(error) from error


def failed(job: Job, error: Exception) -> Recording:
    message, path = str(error), os.fspath(job.path)
    if job.spooled_from and message.startswith(path):
        message = job.spooled_from.capitalize() + message.removeprefix(path)
    message = message.replace(path, job.spooled_from or job.video)
    return Recording(job.video, error=message, internal=not isinstance(error, MediaError))


def crashed(job: Job, death: Died) -> Recording:
    cause = f"The worker process crashed or hung ({death}). If memory was not short, report this."
    return failed(job, InternalError(cause))


def facts_of(stages: "Stages", utterances: int) -> dict[str, Any]:
    """What is stored of a recording, beside its rows."""
    media, notes = stages.media, list(stages.notes)
    if media.partial:
        notes.append(f"It is cut off, so only its first {media.duration:.1f} s were read.")
    if stages.lacks_face_detector:
        notes.append(f"Its faces were not read, because {NO_DETECTOR}")
    if stages.missing_models:
        causes = " ".join(sorted(stages.missing_models))
        notes.append(f"A language other than English was read badly or not at all. {causes}")
    if media.audio_track is None:
        notes.append("It has no sound.")
    elif not utterances:
        notes.append("No speech was found.")
    duration = round(media.duration, 3)
    return {"duration": duration, "size": stages.picture_size or None, "track": media.audio_track, "notes": notes}


def recording_of(
    job: Job, facts: dict[str, Any], rows: Sequence[Utterance] = (), stages: "Stages | None" = None
) -> Recording:
    """Without `stages`, it comes from an earlier run."""
    return Recording(
        job.video,
        tuple(rows),
        duration=facts["duration"],
        picture_size=facts["size"] and tuple(facts["size"]),
        audio_track=facts["track"],
        notes=tuple(facts["notes"]),
        cached=stages is None,
        timings=dict(stages.timings) if stages else {},
    )
