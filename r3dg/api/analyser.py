"""What scoring and storing share: running the method on a job, and the key under which its result is kept."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from r3dg.engine.cache import Cache
from r3dg.engine.consumer import Consumer
from r3dg.engine.jobs import Job
from r3dg.engine.networks import NetworkSpec
from r3dg.engine.options import Options
from r3dg.engine.stage import StageRunner
from r3dg.errors import MediaError, ModelError, UsageError
from r3dg.pipeline.networks import OPTIONAL_NETWORKS, can_diarize, network_specs
from r3dg.pipeline.recipe import MODEL_FIELDS, Recipe
from r3dg.pipeline.stages import STAGE_VERSIONS
from r3dg.records import Recording
from r3dg.runtime import progress
from r3dg.runtime.downloads import OTHER_SOURCES
from r3dg.runtime.files import digest

if TYPE_CHECKING:
    from r3dg.pipeline.analyse import Analysis
    from r3dg.pipeline.diarization import KnownPerson

VOICE_MODEL_REMEDY = f"Give its file with --voice-model. {OTHER_SOURCES}"


class Analyser(Consumer):
    """A consumer of the features that `analyse` makes. `Scoring` scores them, and `Storing` puts them in a dataset."""

    def __init__(self, recipe: Recipe, options: Options) -> None:
        self.recipe = recipe
        super().__init__(options)
        self._sample_embeddings: dict[str, np.ndarray] = {}  # of --voice, by content, so that a batch hears each once
        self._has_warned = False

    @abstractmethod
    def own_identity(self) -> object:
        """What decides its results, beyond the features."""

    def network_specs(self) -> dict[str, NetworkSpec]:
        return network_specs(self.recipe, self.options, self.compute)

    def load_networks(self) -> None:
        if self.recipe.whisper != "none":
            self.networks.load("whisper")
        if self.networks["alphabet"]:
            self.networks.load("aligner")
        self.networks.load("audio_encoder")
        self.networks.load("face_encoder")

    def fetch_optional_files(self) -> None:
        """Only the face detector's. The speaker encoder's is fetched by `key`, for a job that needs it."""
        self.networks.weights_digest("face_detector")

    @cached_property
    def identity(self) -> str:
        """A digest of all that decides the results of every job. An optional network counts only where it is used."""
        settings = {name: value for name, value in self.recipe.to_dict().items() if name not in MODEL_FIELDS}
        weights = {
            name: self.networks.weights_digest(name) for name in self.networks.names if name not in OPTIONAL_NETWORKS
        }
        return digest(settings, weights, STAGE_VERSIONS, self.own_identity())

    def key(self, job: Job, content: str) -> str:
        """The key of a whole recording's result. `content` is the digest of its file."""
        options = replace(job.options, only=(), voice=())  # rows are filtered later, and voices count by content
        voice_digests = [(name, self.cache.content(path)) for name, path in job.options.voice]
        speaker_encoder = self.networks.weights_digest("speaker_encoder") if job.needs_diarization else None
        given = job.cuts, job.passages, job.has_free_text, job.speaker
        return digest("file", content, given, options, voice_digests, speaker_encoder, self.identity)

    @contextmanager
    def analysed(self, job: Job, content: str) -> Iterator[tuple[StageRunner, "Analysis"]]:
        """Starts the method on the job's recording. Its utterances must be read within the block."""
        from r3dg.pipeline.analyse import analyse

        with self.opened(job, content, self.cache_for(job)) as runner:
            known_people = self.known_people(job, runner.cache)
            yield runner, analyse(job, runner, self.recipe, known_people, self.threads)

    def known_people(self, job: Job, cache: Cache) -> list["KnownPerson"]:
        from r3dg.pipeline.diarization import KnownPerson

        if not can_diarize(job, self.networks):
            return []
        return [KnownPerson(name, self._embedding_of(Job(path), cache)) for name, path in job.options.voice]

    def _embedding_of(self, voice_job: Job, cache: Cache) -> np.ndarray:
        from r3dg.pipeline.channel import Channel
        from r3dg.pipeline.diarization import embedding_of_sample

        content = cache.content(voice_job.path)
        if content not in self._sample_embeddings:
            try:
                with self.opened(voice_job, content, cache) as runner:
                    self._sample_embeddings[content] = embedding_of_sample(Channel(runner), self.threads)
            except MediaError as error:  # the option's fault, and not that of each recording that it is used for
                raise UsageError(f"--voice: {error}") from error
        return self._sample_embeddings[content]

    def _lacks_speaker_encoder(self, job: Job) -> bool:
        return job.needs_diarization and not can_diarize(job, self.networks)

    def check_voice_model(self, jobs: Sequence[Job]) -> None:
        """Refuses `--voice` before any work, if the speaker encoder is missing."""
        if any(job.options.voice and self._lacks_speaker_encoder(job) for job in jobs):
            raise ModelError(f"--voice needs the voice model, which the hub did not serve. {VOICE_MODEL_REMEDY}")

    def warn_once(self, job: Job, recording: Recording) -> None:
        """Warns at the first recording that has had to do without the speaker encoder."""
        if self._has_warned or recording.error or not self._lacks_speaker_encoder(job):
            return
        self._has_warned = True
        progress.log.warning(
            "The model that tells voices apart could not be downloaded, so only faces and channels give speakers. %s",
            VOICE_MODEL_REMEDY,
        )
