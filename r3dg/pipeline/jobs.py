"""What to do with one recording."""

from dataclasses import dataclass
from pathlib import Path

from r3dg.records import Cut


@dataclass(frozen=True)
class Job:
    path: Path
    cuts: tuple[Cut, ...] | None = None  # None: cut at sentences and pauses
    text: str | None = None  # without cuts, an untimed transcript of the whole file
