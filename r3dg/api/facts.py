"""What is kept of a recording beside its rows, in the cache and in a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from r3dg.engine.run_log import RunLog
from r3dg.engine.stage import StageRunner
from r3dg.extractors.face.detection import NO_DETECTOR
from r3dg.records import Recording, Utterance


@dataclass(frozen=True)
class RecordingFacts:
    """What a `Recording` says beside its rows. Datasets store these fields by name, so they cannot be renamed."""

    duration: float  # seconds
    size: list[int] | None  # the picture's width and height
    track: int | None  # the audio track that was used
    notes: list[str]

    @classmethod
    def of_run(cls, runner: StageRunner, track: int | None, utterance_count: int) -> "RecordingFacts":
        """Gathers them when the recording is done."""
        media, log = runner.source.media, runner.log
        notes = list(log.notes)
        if media.partial:
            notes.append(f"It is cut off, so only its first {media.duration:.1f} s were read.")
        if lacks_face_detector(runner):
            notes.append(f"Its faces were not read, because {NO_DETECTOR}")
        if log.missing_models:
            causes = " ".join(sorted(log.missing_models))
            notes.append(f"A language other than English was read badly or not at all. {causes}")
        if track is None:
            notes.append("It has no sound.")
        elif not utterance_count:
            notes.append("No speech was found.")
        return cls(round(media.duration, 3), log.picture_size, track, notes)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "RecordingFacts":
        return cls(stored["duration"], stored["size"], stored["track"], stored["notes"])

    def recording(self, video: str, rows: Sequence[Utterance] = (), log: RunLog | None = None) -> Recording:
        """Without a `log`, it comes from an earlier run."""
        return Recording(
            video,
            tuple(rows),
            duration=self.duration,
            picture_size=(self.size[0], self.size[1]) if self.size else None,
            audio_track=self.track,
            notes=tuple(self.notes),
            cached=log is None,
            timings=dict(log.timings) if log else {},
        )


def lacks_face_detector(runner: StageRunner) -> bool:
    """Whether the recording has pictures in which this machine cannot look for faces."""
    return runner.source.media.video_stream is not None and not runner.networks.has("face_detector")
