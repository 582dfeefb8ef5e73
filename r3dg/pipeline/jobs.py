"""What to do with one recording."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cut:
    """An utterance that the user chose. The defaults are the whole file, in Whisper's words."""

    start: float = 0.0
    end: float | None = None
    text: str | None = None


@dataclass(frozen=True)
class Job:
    path: Path
    cuts: tuple[Cut, ...] | None = None  # None: cut at sentences and pauses
    text: str | None = None  # without cuts, an untimed transcript of the whole file
