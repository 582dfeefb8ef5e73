"""The column `made_from`: which recording a row was made from, how, and what its cells were before any edit.

It holds no path, since tables get shared. This machine notes where the files lie.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from r3dg.records import Word
from r3dg.runtime.files import digest, read_note, sampled_checksum, write_note
from r3dg.runtime.folders import state_dir

LINE = re.compile(r"file (\w+)(?:; track (\d+))?(?:; speakers (\d+))?; row ([\d.]+) to ([\d.]+) (\w+) (\w+)")
MARK_LENGTH = 6


def mark(cell: str | None) -> str:
    """Tells whether a cell was changed."""
    return digest(" ".join((cell or "").split()))[:MARK_LENGTH]


@dataclass(frozen=True)
class Origin:
    file: str  # its fingerprint
    audio_track: int | None  # these two are the options of the run, if they were given
    speakers: int | None
    start: float  # the times that it first had, in the run that cut it
    end: float
    text_mark: str
    speaker_mark: str

    def __str__(self) -> str:
        options = {"track": self.audio_track, "speakers": self.speakers}
        given = [f"{name} {number}" for name, number in options.items() if number is not None]
        row = f"row {self.start:.3f} to {self.end:.3f} {self.text_mark} {self.speaker_mark}"
        return "; ".join([f"file {self.file}", *given, row])

    @classmethod
    def read(cls, cell: str) -> Self | None:
        """None for a row that a user added, or one from before version 0.5."""
        if not (match := LINE.fullmatch(cell)):
            return None
        file, track, speakers, start, end, text_mark, speaker_mark = match.groups()
        track_number, count = (None if number is None else int(number) for number in (track, speakers))
        return cls(file, track_number, count, float(start), float(end), text_mark, speaker_mark)


def has_new_text(text: str, origin: Origin | None, words: Sequence[Word], flags: Sequence[str]) -> bool:
    """Whether a row's text was changed after it was scored. Without an origin, only its words can tell."""
    if origin:
        return mark(text) != origin.text_mark
    scored = "".join(word.word for word in words)
    return bool(scored) and "translated" not in flags and "".join(scored.split()) != "".join(text.split())


def fingerprint(path: Path) -> str:
    """Takes a millisecond, and changes when a recording is replaced or trimmed."""
    return f"{sampled_checksum(path):08x}"


def remember(name: str, path: Path) -> None:
    """Notes where the recording or the checkpoint with this fingerprint or digest lies."""
    note, place = state_dir() / "places" / name, str(path.absolute())
    if read_note(note) != place:
        write_note(note, place)


def last_seen(name: str) -> Path | None:
    place = read_note(state_dir() / "places" / name) if name.isalnum() else None
    return Path(place) if place and Path(place).is_file() else None
