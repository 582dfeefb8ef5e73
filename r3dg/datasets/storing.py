"""The consumer that stores each utterance's features in a dataset's shards."""

from pathlib import Path

from r3dg.datasets import shards
from r3dg.engine.consumer import Consumer, facts_of, recording_of
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.options import Options
from r3dg.errors import ModelError
from r3dg.extractors.face.detection import NO_DETECTOR
from r3dg.pipeline.recipe import Recipe


class Storing(Consumer):
    def __init__(self, folder: Path, recipe: Recipe, options: Options) -> None:
        super().__init__(recipe, options)
        self.folder = folder

    def own_identity(self) -> object:
        """Only what the user chose: a dataset may be finished on another machine than the one that began it."""
        return self.options.precision, self.options.face_detector and self.extractors.identities["face_detector"]()

    def recall(self, job: Job) -> Outcome | None:
        key = self.key(job, content := self.content(job))
        index = shards.read_index(self.folder, key)
        if index and all(shards.is_whole(self.folder, shard, index) for shard in index["digests"]):
            return Outcome(recording_of(job, index), key, content)
        return None

    def consume(self, job: Job) -> Outcome:
        key = self.key(job, content := self.content(job))
        with self.analysed(job, content) as (stages, extracted):
            if stages.lacks_face_detector:  # the dataset would stay without faces for good
                raise ModelError(f"Cannot extract faces, because {NO_DETECTOR}")
            rows = shards.write_tensors(self.folder, key, extracted)
        if stages.missing_models:
            raise ModelError(
                f"{min(stages.missing_models)} To make a new dataset without it, use --other-whisper same."
            )
        facts = facts_of(stages, len(rows))
        shards.write_index(self.folder, key, facts | {"rows": rows})
        return Outcome(recording_of(job, facts, stages=stages), key, content)
