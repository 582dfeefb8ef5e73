"""The column `made_from`: which recording a row was made from, how, and what its cells were before any edit.

It holds no path, since tables get shared. Where the files lie is noted in the user's state folder.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from r3dg.records import Word
from r3dg.runtime.files import digest, read_note, sampled_checksum, write_note
from r3dg.runtime.folders import state_dir

CELL = re.compile(r"file (\w+)(?:; track (\d+))?(?:; speakers (\d+))?; row ([\d.]+) to ([\d.]+) (\w+) (\w+)")
MARK_LENGTH = 6
RowKey = tuple[str, float, float | None]


def mark(cell: str | None) -> str:
    """Returns a short digest of a cell, which later shows whether it was changed. Spacing does not count."""
    return digest(" ".join((cell or "").split()))[:MARK_LENGTH]


@dataclass(frozen=True)
class Origin:
    """The content of a `made_from` cell."""

    file: str  # the recording's fingerprint
    audio_track: int | None  # these two are the options of the run, if they were given
    speakers: int | None
    start: float  # the times that the row first had, in the run that cut it
    end: float
    text_mark: str  # see `mark`
    speaker_mark: str

    def __str__(self) -> str:
        options = {"track": self.audio_track, "speakers": self.speakers}
        given = [f"{name} {number}" for name, number in options.items() if number is not None]
        row = f"row {self.start:.3f} to {self.end:.3f} {self.text_mark} {self.speaker_mark}"
        return "; ".join([f"file {self.file}", *given, row])

    @classmethod
    def read(cls, cell: str) -> Self | None:
        """Parses a cell. Returns None for a row that a user added, or one from before version 0.5."""
        match = CELL.fullmatch(cell)
        if not match:
            return None
        file, track, speakers, start, end, text_mark, speaker_mark = match.groups()
        return cls(
            file=file,
            audio_track=None if track is None else int(track),
            speakers=None if speakers is None else int(speakers),
            start=float(start),
            end=float(end),
            text_mark=text_mark,
            speaker_mark=speaker_mark,
        )


def row_key(recording: str, origin: Origin | None, start: float, end: float | None) -> RowKey:
    """Returns what the versions of one row have in common: their recording, and their times before any edit.

    `start` and `end` are the row's present times, which stand in if it has no origin.
    """
    if origin:
        start, end = origin.start, origin.end
    return recording, round(start, 2), None if end is None else round(end, 2)


def has_new_text(text: str, origin: Origin | None, words: Sequence[Word], flags: Sequence[str]) -> bool:
    """Tells whether a row's text was changed after it was scored. Without an origin, only its words can tell."""
    if origin:
        return mark(text) != origin.text_mark
    scored_text = "".join(word.word for word in words)
    if not scored_text or "translated" in flags:
        return False
    return "".join(scored_text.split()) != "".join(text.split())


def fingerprint(path: Path) -> str:
    """Returns a checksum that takes a millisecond, and changes when a recording is replaced or trimmed."""
    return f"{sampled_checksum(path):08x}"


def remember(name: str, path: Path) -> None:
    """Notes where the recording or the checkpoint with this fingerprint or digest lies."""
    place = str(path.absolute())
    if read_note(_note_path(name)) != place:
        write_note(_note_path(name), place)


def last_seen(name: str) -> Path | None:
    """Returns the path that `remember` noted under this name, if a file is still there."""
    if not name.isalnum():  # it comes from a table, and must not lead out of the folder
        return None
    place = read_note(_note_path(name))
    return Path(place) if place and Path(place).is_file() else None


def _note_path(name: str) -> Path:
    return state_dir() / "places" / name
