"""What to do with one recording, and what came of it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from r3dg.records import Cut, Recording


@dataclass(frozen=True)
class Listening:
    """The options that may differ from one recording to the next."""

    language: str | None = None
    translate: bool = False
    audio_track: int | None = None

    def __post_init__(self) -> None:
        if self.language:  # en-GB and EN mean en
            object.__setattr__(self, "language", self.language.lower().replace("_", "-").partition("-")[0])


@dataclass(frozen=True)
class Job:
    path: Path
    cuts: tuple[Cut, ...] | None = None  # None: cut at sentences and pauses
    text: str | None = None  # without cuts, an untimed transcript of the whole file
    listening: Listening = field(default_factory=Listening)
    contexts: tuple["Job | str | None", ...] | None = None  # of each cut; None: each follows the one before
    name: str = ""  # what rows and messages call the recording, if not by its path

    @property
    def video(self) -> str:
        return self.name or str(self.path)

    def absolute(self) -> "Job":
        """For a process that works in another folder."""
        contexts = self.contexts and tuple(c.absolute() if isinstance(c, Job) else c for c in self.contexts)
        return replace(self, path=self.path.absolute(), name=self.video, contexts=contexts)


@dataclass(frozen=True)
class Outcome:
    recording: Recording
    key: str = ""  # under which a dataset stores its rows
    content: str = ""  # the file's digest
