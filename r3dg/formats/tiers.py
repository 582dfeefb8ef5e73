"""Writes Praat TextGrid and ELAN, with tiers for utterances, words, scores, readings and each speaker; and RTTM."""

import mimetypes
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from r3dg.formats.display import all_readings, link, verdicts
from r3dg.formats.layout import MADE_BY, Layout
from r3dg.records import Recording
from r3dg.runtime.progress import printable

Interval = tuple[float, float, str]
SHORTEST = 0.001  # seconds


def _tiers(recording: Recording, layout: Layout) -> dict[str, list[Interval]]:
    rows = recording.utterances
    readings = ((row.start, row.end, all_readings(row, layout.models)) for row in rows)
    tiers = {
        "utterance": in_sequence((row.start, row.end, row.text) for row in rows),
        "word": in_sequence((word.start, word.end, word.word) for row in rows for word in row.words),
        "score": in_sequence((row.start, row.end, verdicts(row)) for row in rows),
        "readings": in_sequence(interval for interval in readings if interval[2]),
    }
    for speaker in dict.fromkeys(row.speaker for row in rows):
        own = ((row.start, row.end, row.text) for row in rows if row.speaker == speaker)
        if speaker:
            tiers[printable(f"{speaker} (speaker)" if speaker in tiers else speaker)] = in_sequence(own)
    return tiers


def in_sequence(intervals: Iterable[Interval]) -> list[Interval]:
    """A tier allows neither overlaps, which given cuts may have, nor intervals without length."""
    tier: list[Interval] = []
    for start, end, text in sorted(intervals, key=lambda interval: interval[0]):
        start = max(round(start, 3), tier[-1][1] if tier else 0)
        tier.append((start, round(max(end, start + SHORTEST), 3), printable(text)))
    return tier


def write_textgrid(recording: Recording, layout: Layout, path: Path) -> None:
    from praatio import textgrid

    tiers = _tiers(recording, layout)
    end = max([recording.duration, *(tier[-1][1] for tier in tiers.values() if tier)])
    grid = textgrid.Textgrid(0, end)
    for name, tier in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, tier, 0, end))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def write_eaf(recording: Recording, layout: Layout, path: Path, folder: Path) -> None:
    from pympi import Eaf

    document = Eaf(author="r3dg-pipeline")
    document.remove_tier("default")
    document.add_property(MADE_BY, printable(layout.made_by))
    kind = mimetypes.guess_type(recording.video)[0] or "video/*"
    addresses = Path(recording.video).resolve().as_uri(), link(recording.video, folder)
    document.add_linked_file(*(printable(unquote(address)) for address in addresses), kind)  # ELAN decodes no escapes
    for name, tier in _tiers(recording, layout).items():
        document.add_tier(name)
        for start, end, text in tier:
            document.add_annotation(name, round(start * 1000), round(end * 1000), text)
    document.to_file(str(path))


def rttm(recording: Recording) -> str:
    """Its fields are separated by spaces, so names get underscores."""

    def field(name: str) -> str:
        return "_".join(printable(name).split())

    opening = f"SPEAKER {field(Path(recording.video).stem)} 1"
    return "".join(
        f"{opening} {row.start:.3f} {row.end - row.start:.3f} <NA> <NA> {field(row.speaker or '<NA>')} <NA> <NA>\n"
        for row in recording.utterances
        if row.words
    )
