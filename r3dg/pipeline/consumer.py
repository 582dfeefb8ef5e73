"""The work on one file. A clip, a folder, a dataset and a cluster all come through here."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from r3dg.datasets import shards
from r3dg.errors import MediaError, R3DGError, first_line
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.cache import Cache, pack, unpack
from r3dg.pipeline.extractors import Toolbox
from r3dg.pipeline.features import Features
from r3dg.pipeline.jobs import Job
from r3dg.pipeline.options import Options
from r3dg.pipeline.recipe import STAGE_VERSIONS, Recipe
from r3dg.records import Recording, Utterance
from r3dg.runtime import hub, progress
from r3dg.runtime.compute import Compute
from r3dg.runtime.files import digest
from r3dg.runtime.lazy import Once

if TYPE_CHECKING:
    from r3dg.models.scorer import Scorer
    from r3dg.pipeline.stages import Stages


@dataclass(frozen=True)
class Setup:
    """All that another process needs to do the same work. It scores with `checkpoint`, or stores in `dataset`."""

    recipe: Recipe
    options: Options
    checkpoint: Checkpoint | None = None
    details: bool = False
    dataset: Path | None = None


class Engine:
    def __init__(self, setup: Setup, share: int = 1, *, remote: bool = False) -> None:
        """`share` engines divide this machine's cores. A `remote` one only looks up what a cluster has done."""
        self.setup, options = setup, setup.options
        self.compute = replace(Compute.choose("cpu" if remote else options.device, options.precision), share=share)
        self.tools = Toolbox(setup.recipe, options, self.compute)
        self.cache = Cache(options.cache_dir, enabled=options.cache)
        self.scorer = Once(self._scorer)
        self.identity = Once(self._identity)

    def _scorer(self) -> "Scorer":
        from r3dg.models.scorer import Scorer

        assert self.setup.checkpoint
        return Scorer(self.setup.checkpoint, self.compute)

    def _identity(self) -> str:
        setup, options = self.setup, self.setup.options
        recipe = replace(setup.recipe, text_model="")  # it plays no part in extraction
        models = [hub.identity(value) for value in astuple(recipe) if isinstance(value, str) and value]
        parts: list[object] = [recipe, models, STAGE_VERSIONS, options.language, options.translate, options.audio_track]
        if setup.checkpoint:
            text = hub.identity(setup.checkpoint.config.text_model)
            parts += [setup.checkpoint.digest, text, setup.details, self.compute.key, self.tools.detector_identity()]
        else:  # a dataset may be finished on another machine than the one that began it
            parts += [options.precision]
        return digest(parts)

    def content(self, job: Job) -> str:
        """The file's digest, if anything will be stored under it."""
        try:
            if not job.path.is_file():
                raise MediaError(
                    f"{job.path} {'is not a file' if job.path.exists() else 'does not exist'}. Check the path."
                )
            if not job.path.stat().st_size:
                raise MediaError(f"{job.path} is empty. Copy or export it again.")
            return self.cache.content(job.path) if self.cache.enabled or self.setup.dataset else ""
        except OSError as error:
            raise MediaError(f"Cannot read {job.path}: {first_line(error)}. Check the file.") from error

    def key(self, job: Job, content: str) -> str:
        return digest("file", content, job.cuts, job.text, self.identity())

    def finished(self, job: Job) -> "Outcome | None":
        """The outcome, if it takes no decoding: an earlier run's, or the failure of a missing file."""
        try:
            key = self.key(job, content := self.content(job))
        except MediaError as error:
            return Outcome(Recording(str(job.path), error=str(error)))
        if self.setup.dataset:
            stored = shards.read_index(self.setup.dataset, key)
            return Outcome(_recording(job, stored, cached=True), key, content) if stored else None
        if not (entry := self.cache.get(key)):
            return None
        earlier = unpack(entry)
        rows = [Utterance.from_dict(row | {"video": str(job.path)}) for row in earlier["rows"]]
        return Outcome(_recording(job, earlier, rows, cached=True))

    def work(self, job: Job) -> "Outcome":
        """Does a job. Whatever is wrong with its file is reported, not raised."""
        try:
            if self.setup.dataset:
                return self._store(job, self.setup.dataset)
            *_, recording = self.score(job)
            assert isinstance(recording, Recording)
            return Outcome(recording)
        except MediaError as error:
            return Outcome(Recording(str(job.path), error=str(error)))

    def score(self, job: Job) -> Iterator[Utterance | Recording]:
        """Each utterance as soon as it is ready, and last the recording."""
        from r3dg.pipeline.scoring import scored

        content, utterances, before = self.content(job), [], None
        with self._opened(job, content) as (stages, extracted):
            for features in extracted:
                utterances.append(scored(features, before, self.scorer(), details=self.setup.details))
                before = features
                yield utterances[-1]
            facts = _facts(stages, len(utterances))
        self.cache.put(self.key(job, content), pack(facts | {"rows": [row.to_dict(full=True) for row in utterances]}))
        yield _recording(job, facts, utterances)

    def _store(self, job: Job, dataset: Path) -> "Outcome":
        key = self.key(job, content := self.content(job))
        with self._opened(job, content) as (stages, extracted):
            rows = shards.write_tensors(dataset, key, extracted)
            facts = _facts(stages, len(rows))
        shards.write_index(dataset, key, facts | {"rows": rows})
        return Outcome(_recording(job, facts), key, content)

    @contextmanager
    def _opened(self, job: Job, content: str) -> Iterator[tuple["Stages", Iterator[Features]]]:
        from r3dg.pipeline.assemble import assemble
        from r3dg.pipeline.stages import Stages
        from r3dg.pipeline.utterances import segments

        try:
            with closing(Stages(job.path, content, self.tools, self.cache)) as stages:
                yield stages, (assemble(segment, stages) for segment in segments(stages, job))
                stages.check_unchanged()
        except (R3DGError, OSError):
            raise
        except Exception as error:  # one odd file must not end a night's batch
            progress.log.debug("%s", traceback.format_exc())
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise MediaError(f"Cannot process {job.path} ({cause}). Export it again, or report this.") from error


@dataclass(frozen=True)
class Outcome:
    recording: Recording
    key: str = ""  # under which a dataset stores its rows
    content: str = ""  # the file's digest


def _facts(stages: "Stages", utterances: int) -> dict[str, Any]:
    media, notes = stages.media, []
    if media.partial:
        notes.append(f"It is cut off, so only its first {media.duration:.1f} s were read.")
    if media.audio_track is None:
        notes.append("It has no sound.")
    elif not utterances:
        notes.append("No speech was found.")
    return {
        "duration": round(media.duration, 3),
        "size": stages.picture_size,
        "track": media.audio_track,
        "notes": notes,
    }


def _recording(job: Job, facts: dict[str, Any], rows: Sequence[Utterance] = (), *, cached: bool = False) -> Recording:
    size, notes = facts["size"] and tuple(facts["size"]), tuple(facts["notes"])
    return Recording(str(job.path), tuple(rows), facts["duration"], size, facts["track"], notes, cached=cached)
