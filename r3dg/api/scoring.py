"""The consumer that scores each utterance, and caches a recording's rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from r3dg.api.analyser import Analyser
from r3dg.api.completing import completed_recording, completed_row, fingerprint_of
from r3dg.api.facts import RecordingFacts
from r3dg.engine.cache import pack, unpack
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.networks import NetworkSpec
from r3dg.engine.options import Options
from r3dg.engine.run_log import RunLog
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.samples import Sample
from r3dg.pipeline.features import Features
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Recording, Utterance
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest


class Scoring(Analyser):
    """`checkpoints` are the models, by the names that results give them. `details` is as for `Pipeline`."""

    def __init__(self, checkpoints: Mapping[str, Checkpoint], details: bool, recipe: Recipe, options: Options) -> None:
        self.checkpoints, self.details = checkpoints, details
        self.takes_context = any(checkpoint.config.context for checkpoint in checkpoints.values())
        super().__init__(recipe, options)

    def network_specs(self) -> dict[str, NetworkSpec]:
        scorers = NetworkSpec(partial(Scorers, self.checkpoints, self.compute, details=self.details), uses_gpu=True)
        return super().network_specs() | {"scorers": scorers}

    def load_networks(self) -> None:
        super().load_networks()
        self._load_english_scorers()

    def _load_english_scorers(self) -> None:
        if not self.networks.are_remote:
            for scorer in self.networks["scorers"].by_model.values():
                scorer.load()

    def load_multilingual_networks(self) -> None:
        """Loads those that are otherwise loaded when a language other than English is first heard."""
        if self.recipe.other_whisper != "same":
            self.networks.load("other_whisper")
        for scorer in self.networks["scorers"].by_model.values():
            scorer.multilingual().load()

    def own_identity(self) -> object:
        models = []
        for name, checkpoint in self.checkpoints.items():
            multilingual = checkpoint.multilingual.digest if checkpoint.multilingual else None
            models.append((name, checkpoint.digest, hub.identity(checkpoint.config.text_model), multilingual))
        return models, self.details, self.compute.key, self.networks.weights_digest("face_detector")

    def key(self, job: Job, content: str) -> str:
        contexts = [
            self.key(context, self._content(context)) if isinstance(context, Job) else context
            for context in job.contexts or ()
        ]
        return digest(super().key(job, content), contexts)

    def _content(self, job: Job) -> str:
        """The file's digest, which only the cache and the seed of `degrade` need."""
        return self.content(job, needed=self.cache_for(job).enabled or bool(self.recipe.degrade))

    def recall(self, job: Job) -> Outcome | None:
        entry = self.cache_for(job).get(self.key(job, self._content(job)))
        if entry is None:
            return None
        stored = unpack(entry)
        rows = [Utterance.from_dict(row | {"video": job.video}) for row in stored["rows"]]
        recording = RecordingFacts.from_stored(stored).recording(job.video, rows)
        return Outcome(completed_recording(recording, job, fingerprint_of(job)))

    def consume(self, job: Job) -> Outcome:
        *_, recording = self.events(job)
        assert isinstance(recording, Recording)
        return Outcome(recording)

    def events(self, job: Job) -> Iterator[Utterance | Recording]:
        """Yields each utterance as soon as it is ready, and last the recording."""
        content, fingerprint = self._content(job), fingerprint_of(job)
        rows = []
        with self.analysed(job, content) as (runner, analysis):
            # Otherwise the models would load last, with all other threads idle.
            self.threads.run_in_background(self._load_english_scorers)

            def score(pair: tuple[Features, Sample | None]) -> Utterance:
                features, context = pair
                can_read_language = all(map(runner.try_to_fetch, self._multilingual_encoders(features)))
                with runner.log.timed("scores"):
                    return self.networks["scorers"](features, context, can_read_language)

            for row in self.threads.map(score, self._with_contexts(job, analysis.features, runner.log)):
                rows.append(row)
                if job.options.wants(row.speaker):
                    yield completed_row(row, job, fingerprint)

        facts = RecordingFacts.of_run(runner, analysis.audio_track, len(rows))
        if not runner.log.missing_models:  # or later runs would go without them too
            entry = pack(asdict(facts) | {"rows": [row.to_dict(full=True) for row in rows]})
            self.cache_for(job).put(self.key(job, content), entry)
        yield completed_recording(facts.recording(job.video, rows, runner.log), job, fingerprint)

    def _multilingual_encoders(self, features: Features) -> set[str]:
        """The text encoders that an utterance's language calls for. English needs none."""
        if not features.utterance.words:
            return set()
        return {
            checkpoint.multilingual.config.text_model
            for checkpoint in self.checkpoints.values()
            if not checkpoint.knows(features.language) and checkpoint.multilingual
        }

    def _with_contexts(
        self, job: Job, all_features: Iterable[Features], log: RunLog
    ) -> Iterator[tuple[Features, Sample | None]]:
        """Yields each utterance with the context that its table gives, or else with the utterance before it."""
        previous = None
        for features in all_features:
            if job.contexts:
                yield features, self._given_context(job.contexts[features.utterance.index], log)
            else:
                yield features, previous
            if self.takes_context:
                previous = features.sample

    def _given_context(self, context: Job | str | None, log: RunLog) -> Sample | None:
        """A context is a text, or a recording that is one utterance."""
        if not isinstance(context, Job):
            return Sample(context) if context else None
        with self.analysed(context, self._content(context)) as (runner, analysis):
            [features] = analysis.features
        log.missing_models.update(runner.log.missing_models)
        return features.sample


class Scorers:
    """All the models of a run as one network, so that scoring an utterance is one call to the GPU's owner."""

    def __init__(self, checkpoints: Mapping[str, Checkpoint], compute: Compute, *, details: bool) -> None:
        from r3dg.models.scorer import Scorer
        from r3dg.pipeline.predictions import scored

        shared_text_networks: dict[str, Any] = {}
        self.by_model = {name: Scorer(one, compute, shared_text_networks) for name, one in checkpoints.items()}
        self._scored: Callable[..., Utterance] = partial(scored, scorers=self.by_model, details=details)

    def __call__(self, features: Features, context: Sample | None, can_read_language: bool) -> Utterance:
        """`can_read_language` is False if the utterance needs a multilingual encoder that could not be fetched."""
        return self._scored(features, context, can_read_language=can_read_language)
