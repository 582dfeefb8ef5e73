"""The consumer that stores each utterance's features in a dataset's shards."""

from dataclasses import asdict
from pathlib import Path

from r3dg.api.analyser import Analyser
from r3dg.api.facts import RecordingFacts, lacks_face_detector
from r3dg.datasets import shards
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.options import Options
from r3dg.errors import ModelError
from r3dg.extractors.face.detection import NO_DETECTOR
from r3dg.pipeline.recipe import Recipe


class Storing(Analyser):
    def __init__(self, folder: Path, recipe: Recipe, options: Options) -> None:
        super().__init__(recipe, options)
        self.folder = folder

    def own_identity(self) -> object:
        """Only what the user chose: a dataset may be finished on another machine than the one that began it."""
        chosen_detector = self.networks.weights_digest("face_detector") if self.options.face_detector else None
        return self.options.precision, chosen_detector

    def recall(self, job: Job) -> Outcome | None:
        content = self.content(job)
        key = self.key(job, content)
        index = shards.read_index(self.folder, key)
        if index and all(shards.is_whole(self.folder, shard, index) for shard in index["digests"]):
            return Outcome(RecordingFacts.from_stored(index).recording(job.video), key, content)
        return None

    def consume(self, job: Job) -> Outcome:
        content = self.content(job)
        key = self.key(job, content)
        with self.analysed(job, content) as (runner, analysis):
            if lacks_face_detector(runner):  # the dataset would stay without faces for good
                raise ModelError(f"Cannot extract faces, because {NO_DETECTOR}")
            rows = shards.write_tensors(self.folder, key, analysis.features)
        if runner.log.missing_models:
            raise ModelError(
                f"{min(runner.log.missing_models)} To make a new dataset without it, use --other-whisper same."
            )
        facts = RecordingFacts.of_run(runner, analysis.audio_track, len(rows))
        shards.write_index(self.folder, key, asdict(facts) | {"rows": rows})
        return Outcome(facts.recording(job.video, log=runner.log), key, content)
