"""Transcripts as other tools write them, reduced to the words that were spoken, with their times and speakers."""

from collections.abc import Callable
from pathlib import Path

from r3dg.errors import DataError, UsageError
from r3dg.formats.tables import TABLE_SUFFIXES
from r3dg.formats.transcripts import chat, cues, data, plain, services, tiers
from r3dg.formats.transcripts.script import Script

READERS: dict[str, Callable[[Path], Script]] = {
    ".txt": plain.read_plain,
    ".docx": plain.read_docx,
    **dict.fromkeys((".srt", ".vtt", ".sbv"), cues.read_cues),
    **dict.fromkeys((".ass", ".ssa"), cues.read_substation),
    ".cha": chat.read_chat,
    ".textgrid": tiers.read_textgrid,
    ".eaf": tiers.read_eaf,
}
# Their times may be seconds or milliseconds, which the recording's length decides.
READERS_OF_NUMBERS = dict.fromkeys((".json", ".jsonl"), services.read_json) | dict.fromkeys(
    TABLE_SUFFIXES, data.read_rows
)
SUFFIXES = (*READERS, *READERS_OF_NUMBERS)

# A transcript beyond both limits of a pair belongs to another recording.
MOST_BYTES, MOST_BYTES_A_SECOND = 2e6, 5000
MOST_WORDS, MOST_WORDS_A_SECOND = 2000, 20


def read_transcript(path: Path, duration: Callable[[], float]) -> Script:
    """`duration` is the recording's, and is asked for only where a size or a unit is in doubt."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UsageError(f"--transcript takes {', '.join(SUFFIXES)} or a folder of them, not {path.name}.")
    size = path.stat().st_size if path.is_file() and suffix != ".docx" else 0  # which may have pictures
    if size > MOST_BYTES and size > MOST_BYTES_A_SECOND * duration():
        raise DataError(
            f"{path} has {size / 1e6:.0f} MB, too much for {duration():.0f} s. Check that it is the right file."
        )
    script = READERS[suffix](path) if suffix in READERS else READERS_OF_NUMBERS[suffix](path, duration)
    if not (script.cuts or script.passages):
        raise DataError(f"{path} is empty, or has no spoken words. Put them in it.")
    words = sum(len(passage.text.split()) for passage in script.passages)
    if words > MOST_WORDS and words > MOST_WORDS_A_SECOND * duration():
        raise DataError(f"{path} has {words:,} words, too many for {duration():.0f} s. Cut it to what is said there.")
    return script.in_order()
