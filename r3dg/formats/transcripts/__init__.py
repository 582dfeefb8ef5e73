"""Reads transcripts as other tools write them, and keeps the words that were spoken, with times and speakers."""

from collections.abc import Callable
from pathlib import Path

from r3dg.errors import DataError, UsageError
from r3dg.formats.tables import TABLE_SUFFIXES
from r3dg.formats.transcripts.chat import read_chat
from r3dg.formats.transcripts.cues import read_cues, read_substation
from r3dg.formats.transcripts.plain import read_docx, read_plain
from r3dg.formats.transcripts.praat_elan import read_eaf, read_textgrid
from r3dg.formats.transcripts.script import Script
from r3dg.formats.transcripts.services import read_json
from r3dg.formats.transcripts.tabular import read_rows

READERS: dict[str, Callable[[Path], Script]] = {
    ".txt": read_plain,
    ".docx": read_docx,
    ".srt": read_cues,
    ".vtt": read_cues,
    ".sbv": read_cues,
    ".ass": read_substation,
    ".ssa": read_substation,
    ".cha": read_chat,
    ".textgrid": read_textgrid,
    ".eaf": read_eaf,
}
# In these formats the times may be seconds or milliseconds, which the recording's duration decides.
READERS_WITH_DURATION: dict[str, Callable[[Path, Callable[[], float]], Script]] = {
    ".json": read_json,
    ".jsonl": read_json,
    **dict.fromkeys(TABLE_SUFFIXES, read_rows),
}
SUFFIXES = (*READERS, *READERS_WITH_DURATION)

# A transcript that is past both limits on bytes, or both limits on words, belongs to another recording.
MAX_BYTES = 2e6
MAX_BYTES_PER_SECOND = 5000
MAX_WORDS = 2000
MAX_WORDS_PER_SECOND = 20


def read_transcript(path: Path, duration: Callable[[], float]) -> Script:
    """Reads a transcript in the format that its suffix names.

    `duration` returns the recording's length in seconds. It is called only where a size or a unit is in doubt.
    """
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"--transcript takes {', '.join(SUFFIXES)} or a folder of them, not {path.name}.")
    if suffix != ".docx":  # a Word file may be large because of its pictures
        _check_size(path, duration)
    script = READERS[suffix](path) if suffix in READERS else READERS_WITH_DURATION[suffix](path, duration)
    if not (script.cuts or script.passages):
        raise DataError(f"{path} is empty, or has no spoken words. Put them in it.")
    words = sum(len(passage.text.split()) for passage in script.passages)
    if words > MAX_WORDS and words > MAX_WORDS_PER_SECOND * duration():
        raise DataError(f"{path} has {words:,} words, too many for {duration():.0f} s. Cut it to what is said there.")
    return script.in_order()


def _check_size(path: Path, duration: Callable[[], float]) -> None:
    size = path.stat().st_size if path.is_file() else 0
    if size > MAX_BYTES and size > MAX_BYTES_PER_SECOND * duration():
        raise DataError(
            f"{path} has {size / 1e6:.0f} MB, too much for {duration():.0f} s. Check that it is the right file."
        )
