"""What to do with one recording, and what came of it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from r3dg.errors import DataError, UsageError
from r3dg.formats.tables import Cells, read_text
from r3dg.records import SPOKEN_TEXT, Cut, Passage, Recording, language_code

MAX_SPEAKERS = 50


@dataclass(frozen=True)
class JobOptions:
    """The options that may differ from one recording to the next."""

    language: str | None = None
    translate: bool = False
    audio_track: int | None = None
    speakers: int | None = None
    voice: tuple[tuple[str, Path], ...] = ()  # names with their samples; a mapping will do
    only: tuple[str, ...] = ()
    vocabulary: tuple[str, ...] = ()  # a file with one term a line will do

    def __post_init__(self) -> None:
        voices = self.voice.items() if isinstance(self.voice, Mapping) else self.voice or ()
        tidied: dict[str, Any] = {
            "language": self.language and language_code(self.language),
            "voice": tuple((name.strip(), Path(sample).expanduser().absolute()) for name, sample in voices),
            "only": (self.only,) if isinstance(self.only, str) else tuple(self.only or ()),
            "vocabulary": _terms(self.vocabulary or ()),
        }
        for name, value in tidied.items():
            object.__setattr__(self, name, value)
        for name in ("speakers", "audio_track"):
            number = getattr(self, name)
            if not isinstance(number, Integral | None):
                raise UsageError(f"{name} must be a whole number or None, not {number!r}.")
        if self.speakers is not None and not 1 <= self.speakers <= MAX_SPEAKERS:
            raise UsageError(f"--speakers must lie between 1 and {MAX_SPEAKERS}, not {self.speakers}.")
        for name, sample in self.voice:
            if not (name and sample.is_file()):
                raise UsageError(f"--voice {name}={sample} needs a name, and a recording that exists.")

    def wants(self, speaker: str | None) -> bool:
        """Whether `only` lets this speaker's rows through."""
        return not self.only or (speaker or "").casefold() in map(str.casefold, self.only)


def _terms(vocabulary: Any) -> tuple[str, ...]:
    """The distinct terms of a list, or of a file with one on each line."""
    is_file = isinstance(vocabulary, str | os.PathLike)
    lines = read_text(Path(vocabulary)).splitlines() if is_file else vocabulary
    tidied = [" ".join(line.split()).strip(",;") for line in lines]
    terms = tuple(dict.fromkeys(term for term in tidied if term))
    if is_file and not terms:
        raise DataError(f"{vocabulary} is empty. Put one name or term on each line.")
    return terms


@dataclass(frozen=True)
class Job:
    """One recording, with all that the user said about it."""

    path: Path
    cuts: tuple[Cut, ...] | None = None  # None: cut at sentences and pauses
    passages: tuple[Passage, ...] = ()  # an untimed transcript of the whole file; a cut beside it spans them all
    has_free_text: bool = False  # some passages may not be speech
    speaker: str | None = None  # without cuts, the one person in it
    columns: tuple[Cells, ...] = ()  # to pass on to the rows: for each cut, or else one for all
    options: JobOptions = field(default_factory=JobOptions)
    contexts: tuple["Job | str | None", ...] | None = None  # of each cut; None: each follows the one before
    transcript: Path | None = None  # the file that its words came from
    name: str = ""  # what rows and notices call the recording, if not by its path
    spooled_from: str = ""  # if `path` is only a temporary copy: the input, as an error describes it

    @property
    def video(self) -> str:
        return self.name or str(self.path)

    @property
    def given_speakers(self) -> list[str | None]:
        """The speaker that the user named for each cut or passage, or else for the whole file."""
        return [part.speaker for part in self.cuts or self.passages] or [self.speaker]

    @property
    def added_columns(self) -> list[str]:
        """The titles of the columns that its rows have beside their own fields."""
        passed = [title for cells in self.columns for title, _ in cells]
        return [*passed, SPOKEN_TEXT] if self.options.translate else passed

    @property
    def needs_diarization(self) -> bool:
        """Whether any speaker is left to be found by the sound."""
        return None in self.given_speakers and (self.options.speakers != 1 or bool(self.options.voice))

    def absolute(self) -> "Job":
        """The same job with absolute paths, for a process that works in another folder."""
        contexts = self.contexts
        if contexts:
            contexts = tuple(context.absolute() if isinstance(context, Job) else context for context in contexts)
        return replace(self, path=self.path.absolute(), name=self.video, contexts=contexts)


@dataclass(frozen=True)
class Outcome:
    """What came of a job."""

    recording: Recording
    key: str = ""  # under which a dataset stores its rows
    content: str = ""  # the file's digest
