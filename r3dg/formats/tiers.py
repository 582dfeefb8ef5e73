"""Writes Praat TextGrid and ELAN, with tiers for utterances, words, scores, readings and each speaker; and RTTM."""

import mimetypes
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from r3dg.formats.display import all_readings, link, verdicts
from r3dg.formats.layout import MADE_BY, Layout
from r3dg.records import Recording, Utterance
from r3dg.runtime.progress import printable

Interval = tuple[float, float, str]  # start and end in seconds, and text
MIN_INTERVAL_SECONDS = 0.001
NO_WORDS = "[no words]"  # the text of a row that has none, since an empty interval is a gap
SPEAKER_SUFFIX = " (speaker)"  # added to a speaker's name if another tier has that name


def _tiers(recording: Recording, layout: Layout) -> dict[str, list[Interval]]:
    """Returns each tier's intervals, by the tier's name."""
    rows = recording.utterances
    readings = [(row.start, row.end, all_readings(row, layout.models)) for row in rows]
    tiers = {
        "utterance": without_overlaps((row.start, row.end, row.text or NO_WORDS) for row in rows),
        "word": without_overlaps((word.start, word.end, word.word) for row in rows for word in row.words),
        "score": without_overlaps((row.start, row.end, verdicts(row)) for row in rows),
        "readings": without_overlaps((start, end, text) for start, end, text in readings if text),
    }
    for speaker in dict.fromkeys(row.speaker for row in rows if row.speaker):
        name = speaker + SPEAKER_SUFFIX if speaker in tiers else speaker
        intervals = [(row.start, row.end, row.text or NO_WORDS) for row in rows if row.speaker == speaker]
        tiers[printable(name)] = without_overlaps(intervals)
    return tiers


def without_overlaps(intervals: Iterable[Interval]) -> list[Interval]:
    """Sorts the intervals, starts each one no earlier than the last one ends, and gives each a length.

    A tier allows neither overlaps, which a user's cuts may have, nor intervals without length.
    """
    tier: list[Interval] = []
    previous_end: float = 0
    for start, end, text in sorted(intervals, key=lambda interval: interval[0]):
        start = max(round(start, 3), previous_end)
        end = round(max(end, start + MIN_INTERVAL_SECONDS), 3)
        tier.append((start, end, printable(text)))
        previous_end = end
    return tier


def write_textgrid(recording: Recording, layout: Layout, path: Path) -> None:
    from praatio import textgrid

    tiers = _tiers(recording, layout)
    ends = [end for tier in tiers.values() for _, end, _ in tier]
    end = max([recording.duration, *ends])
    grid = textgrid.Textgrid(0, end)
    for name, tier in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, tier, 0, end))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def write_eaf(recording: Recording, layout: Layout, path: Path, folder: Path) -> None:
    """Writes an ELAN file to `path`. Its link to the recording is relative to `folder`, where it will end up."""
    from pympi import Eaf

    document = Eaf(author="r3dg-pipeline")
    document.remove_tier("default")
    document.add_property(MADE_BY, printable(layout.made_by))
    mime_type = mimetypes.guess_type(recording.video)[0] or "video/*"
    # ELAN decodes no escapes in a URL.
    absolute_url = printable(unquote(Path(recording.video).resolve().as_uri()))
    relative_url = printable(unquote(link(recording.video, folder)))
    document.add_linked_file(absolute_url, relative_url, mime_type)
    for name, tier in _tiers(recording, layout).items():
        document.add_tier(name)
        for start, end, text in tier:
            document.add_annotation(name, round(start * 1000), round(end * 1000), text)
    document.to_file(str(path))


def rttm(recording: Recording) -> str:
    """Returns the speakers' turns as RTTM. Its fields are separated by spaces, so names get underscores."""

    def field(name: str) -> str:
        return "_".join(printable(name).split())

    opening = f"SPEAKER {field(Path(recording.video).stem)} 1"
    return "".join(
        f"{opening} {row.start:.3f} {row.end - row.start:.3f} <NA> <NA> {field(row.speaker or '<NA>')} <NA> <NA>\n"
        for row in recording.utterances
        if _is_speech(row)
    )


def _is_speech(row: Utterance) -> bool:
    """Whether someone talks in a row, even if it has no words. A user's cut may lie in silence."""
    is_untranscribed = "no_words" in row.flags and "no_speech" not in row.flags
    return bool(row.words) or is_untranscribed or "words_missing" in row.flags
