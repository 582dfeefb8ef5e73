"""The consumer that scores each utterance, and caches a recording's rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from r3dg.engine.cache import pack, unpack
from r3dg.engine.consumer import Consumer, facts_of, recording_of
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.options import Options
from r3dg.errors import MediaError, first_line
from r3dg.extractors.speech.words import join_words
from r3dg.formats import origin
from r3dg.models.checkpoint import Checkpoint
from r3dg.models.samples import Sample
from r3dg.pipeline.features import Features
from r3dg.pipeline.recipe import Recipe
from r3dg.records import SPOKEN_TEXT, Recording, Utterance
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest
from r3dg.runtime.lazy import Once

if TYPE_CHECKING:
    from r3dg.models.scorer import Scorer
    from r3dg.pipeline.stages import Stages


class Scoring(Consumer):
    def __init__(self, checkpoints: Mapping[str, Checkpoint], details: bool, recipe: Recipe, options: Options) -> None:
        super().__init__(recipe, options)
        self.checkpoints, self.details = checkpoints, details
        self.takes_context = any(checkpoint.config.context for checkpoint in checkpoints.values())
        self.scorers = Once(partial(_scorers, checkpoints, self.compute))

    def own_identity(self) -> object:
        models = [
            (name, one.digest, hub.identity(one.config.text_model), one.multilingual and one.multilingual.digest)
            for name, one in self.checkpoints.items()
        ]
        return models, self.details, self.compute.key, self.extractors.identities["face_detector"]()

    def network(self, name: str) -> Callable[..., Any]:
        return self._scored if name == "scores" else super().network(name)

    def load_networks(self) -> None:
        super().load_networks()
        self._load_scorers()

    def load_multilingual_networks(self) -> None:
        """Those that are otherwise loaded when a language other than English is first heard."""
        if self.recipe.other_whisper != "same":
            self.extractors.other_whisper()
        for scorer in self.scorers().values():
            scorer.multilingual().load()

    def _load_scorers(self) -> None:
        if not self.options.gpu_socket:
            for scorer in self.scorers().values():
                scorer.load()

    def _scored(self, features: Features, context: Sample | None, can_switch: bool) -> Utterance:
        if self.options.gpu_socket:
            return self.options.gpu_socket.call("scores", features, context, can_switch)
        from r3dg.pipeline.scoring import scored

        return scored(features, context, self.scorers(), can_switch=can_switch, details=self.details)

    def _multilingual_encoders(self, features: Features) -> set[str]:
        """Those that an utterance's language calls for. English needs none."""
        if not features.utterance.words:
            return set()
        unable = (one for one in self.checkpoints.values() if not one.knows(features.language))
        return {one.multilingual.config.text_model for one in unable if one.multilingual}

    def key(self, job: Job, content: str) -> str:
        contexts = [self.key(c, self._content(c)) if isinstance(c, Job) else c for c in job.contexts or ()]
        return digest(super().key(job, content), contexts)

    def _content(self, job: Job) -> str:
        return self.content(job, needed=self.cache_for(job).enabled or bool(self.recipe.degrade))

    def recall(self, job: Job) -> Outcome | None:
        if not (entry := self.cache_for(job).get(self.key(job, self._content(job)))):
            return None
        earlier = unpack(entry)
        rows = [Utterance.from_dict(row | {"video": job.video}) for row in earlier["rows"]]
        return Outcome(_as_asked(job, recording_of(job, earlier, rows), _fingerprint(job)))

    def consume(self, job: Job) -> Outcome:
        *_, recording = self.events(job)
        assert isinstance(recording, Recording)
        return Outcome(recording)

    def events(self, job: Job) -> Iterator[Utterance | Recording]:
        """Each utterance as soon as it is ready, and last the recording."""
        content, rows, file = self._content(job), [], _fingerprint(job)
        with self.analysed(job, content) as (stages, extracted):
            self.threads.meanwhile(self._load_scorers)  # or they would load last, with all other threads idle

            def score(pair: tuple[Features, Sample | None]) -> Utterance:
                features, context = pair
                can_switch = all(map(stages.can_use, self._multilingual_encoders(features)))
                with stages.timed("scores"):
                    return self._scored(features, context, can_switch)

            for row in self.threads.map(score, self._with_contexts(job, extracted, stages)):
                rows.append(row)
                if job.listening.wants(row.speaker):
                    yield _as_row_of(job, row, file)
        facts = facts_of(stages, len(rows))
        if not stages.missing_models:  # or later runs would go without them too
            entry = pack(facts | {"rows": [row.to_dict(full=True) for row in rows]})
            self.cache_for(job).put(self.key(job, content), entry)
        yield _as_asked(job, recording_of(job, facts, rows, stages), file)

    def _with_contexts(
        self, job: Job, extracted: Iterable[Features], stages: "Stages"
    ) -> Iterator[tuple[Features, Sample | None]]:
        """Each utterance with the context that its table gives, or else with the utterance before it."""
        before = None
        for features in extracted:
            yield features, self._context(job.contexts[features.utterance.index], stages) if job.contexts else before
            before = features.sample if self.takes_context else None

    def _context(self, source: Job | str | None, stages: "Stages") -> Sample | None:
        if not isinstance(source, Job):
            return Sample(source) if source else None
        with self.analysed(source, self._content(source)) as (its_stages, extracted):
            (features,) = extracted
        stages.missing_models |= its_stages.missing_models
        return features.sample


def _fingerprint(job: Job) -> str:
    """Empty for input from memory, which cannot be run again."""
    if job.spooled_from:
        return ""
    try:
        file = origin.fingerprint(job.path)
    except OSError as error:
        raise MediaError(f"Cannot read {job.path}: {first_line(error)}. Check the file.") from error
    origin.remember(file, job.path)
    return file


def _as_row_of(job: Job, row: Utterance, file: str) -> Utterance:
    """With the cells and the typed scores of the user's table, and with its origin."""
    columns = dict(job.columns[row.index if job.cuts else 0]) if job.columns else {}
    if job.listening.translate and not columns.get(SPOKEN_TEXT):
        columns[SPOKEN_TEXT] = join_words([word.word for word in row.words]) if "translated" in row.flags else row.text
    options = job.listening.audio_track, job.listening.speakers
    earlier = job.cuts[row.index].earlier if job.cuts else None
    times = (earlier and earlier.first_times) or (row.start, row.end)
    made_from = origin.Origin(file, *options, *times, origin.mark(row.text), origin.mark(row.speaker))
    overruled = earlier.overruled if earlier else ()
    if typed := {one.model: one.as_score() for one in overruled if one.model in row.scores}:
        scores = row.scores | typed
        row = replace(row, **next(iter(scores.values())).as_fields(), scores=scores, flags=(*row.flags, "overruled"))
    return replace(row, columns=columns, made_from=str(made_from) if file else "")


def _as_asked(job: Job, recording: Recording, file: str) -> Recording:
    """The cache holds every speaker's rows, and nothing of the user's table."""
    rows = tuple(_as_row_of(job, row, file) for row in recording.utterances if job.listening.wants(row.speaker))
    notes = recording.notes
    if recording.utterances and not rows:
        heard = ", ".join(dict.fromkeys(row.speaker or "unknown" for row in recording.utterances))
        notes = (*notes, f"{' or '.join(job.listening.only)} does not speak in it. Its speakers: {heard}.")
    return replace(recording, utterances=rows, notes=notes)


def _scorers(checkpoints: Mapping[str, Checkpoint], compute: Compute) -> dict[str, "Scorer"]:
    from r3dg.models.scorer import Scorer

    text_networks: dict[str, Any] = {}
    return {name: Scorer(checkpoint, compute, text_networks) for name, checkpoint in checkpoints.items()}
