"""The consumer that scores each utterance, and caches a recording's rows."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from r3dg.models.checkpoint import Checkpoint
from r3dg.models.samples import Sample
from r3dg.pipeline.cache import pack, unpack
from r3dg.pipeline.consumer import Consumer, facts_of, recording_of
from r3dg.pipeline.features import Features
from r3dg.pipeline.jobs import Job, Outcome
from r3dg.pipeline.options import Options
from r3dg.pipeline.recipe import Recipe
from r3dg.records import Recording, Utterance
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest
from r3dg.runtime.lazy import Once

if TYPE_CHECKING:
    from r3dg.models.scorer import Scorer


class Scoring(Consumer):
    def __init__(self, checkpoint: Checkpoint, details: bool, recipe: Recipe, options: Options) -> None:
        super().__init__(recipe, options)
        self.checkpoint, self.details = checkpoint, details
        self.scorer = Once(partial(_scorer, checkpoint, self.compute))

    def own_identity(self) -> object:
        text = hub.identity(self.checkpoint.config.text_model)
        detector = self.extractors.identities["face_detector"]()
        return self.checkpoint.digest, text, self.details, self.compute.key, detector

    def key(self, job: Job, content: str) -> str:
        contexts = [self.key(c, self._content(c)) if isinstance(c, Job) else c for c in job.contexts or ()]
        return digest(super().key(job, content), contexts)

    def _content(self, job: Job) -> str:
        return self.content(job, needed=self.cache.enabled or bool(self.recipe.degrade))

    def recall(self, job: Job) -> Outcome | None:
        if not (entry := self.cache.get(self.key(job, self._content(job)))):
            return None
        earlier = unpack(entry)
        rows = [Utterance.from_dict(row | {"video": job.video}) for row in earlier["rows"]]
        return Outcome(recording_of(job, earlier, rows))

    def consume(self, job: Job) -> Outcome:
        *_, recording = self.events(job)
        assert isinstance(recording, Recording)
        return Outcome(recording)

    def events(self, job: Job) -> Iterator[Utterance | Recording]:
        """Each utterance as soon as it is ready, and last the recording."""
        from r3dg.pipeline.verdict import scored

        content, rows = self._content(job), []
        with self.analysed(job, content) as (stages, extracted):

            def score(pair: tuple[Features, Sample | None]) -> Utterance:
                with stages.timed("scores"):
                    return scored(*pair, self.scorer(), details=self.details)

            for row in self.threads.map(score, self._with_contexts(job, extracted)):
                rows.append(row)
                yield row
        facts = facts_of(stages, len(rows))
        self.cache.put(self.key(job, content), pack(facts | {"rows": [row.to_dict(full=True) for row in rows]}))
        yield recording_of(job, facts, rows, stages)

    def _with_contexts(self, job: Job, extracted: Iterable[Features]) -> Iterator[tuple[Features, Sample | None]]:
        """Each utterance with the context that its table gives, or else with the utterance before it."""
        before = None
        for features in extracted:
            yield features, self._context(job.contexts[features.utterance.index]) if job.contexts else before
            before = features.sample if self.checkpoint.config.context else None

    def _context(self, source: Job | str | None) -> Sample | None:
        if not isinstance(source, Job):
            return Sample(source) if source else None
        with self.analysed(source, self._content(source)) as (_, extracted):
            (features,) = extracted
        return features.sample


def _scorer(checkpoint: Checkpoint, compute: Compute) -> "Scorer":
    from r3dg.models.scorer import Scorer

    return Scorer(checkpoint, compute)
