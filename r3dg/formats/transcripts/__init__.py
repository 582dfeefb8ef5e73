"""Transcripts as other tools write them, reduced to the words that were spoken, with their times and speakers."""

from collections.abc import Callable
from pathlib import Path

from r3dg.errors import DataError, UsageError
from r3dg.formats.tables import TABLE_SUFFIXES
from r3dg.formats.transcripts import cues, data, plain, tiers
from r3dg.formats.transcripts.script import Script

READERS: dict[str, Callable[[Path], Script]] = {
    ".txt": plain.read_plain,
    ".srt": cues.read_cues,
    ".vtt": cues.read_cues,
    ".json": data.read_json,
    ".jsonl": data.read_json,
    ".textgrid": tiers.read_textgrid,
    ".eaf": tiers.read_eaf,
}
SUFFIXES = (*READERS, *TABLE_SUFFIXES)


def read_transcript(path: Path, duration: Callable[[], float]) -> Script:
    """`duration` is the recording's, and is asked for only where the unit of the times is in doubt."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"--transcript takes {', '.join(SUFFIXES)} or a folder of them, not {path.name}.")
    script = data.read_rows(path, duration) if suffix in TABLE_SUFFIXES else READERS[suffix](path)
    if not (script.cuts or script.passages):
        raise DataError(f"{path} is empty, or has no spoken words. Put them in it.")
    return script.in_order()
