"""Reads transcripts that are tables: Whisper's, ELAN's and Premiere's exports, a user's own, and our results."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from r3dg.errors import DataError
from r3dg.formats import times
from r3dg.formats.corpora import read_cut
from r3dg.formats.saved_results import REMOVED, earlier_words, flags_of, is_ours, user_cells
from r3dg.formats.tables import Row, read_table
from r3dg.formats.transcripts.cleaning import spoken, with_spoken_text
from r3dg.formats.transcripts.script import Script
from r3dg.records import Cut

UNIT = r"(_*\(?(s|secs?|seconds|ms|msec|milliseconds|(hh:mm:)?ss\.ms(ec)?)\)?)?"
# By each column's standard name: a pattern for the other names that it goes by.
ALIASES = {
    "start": rf"(start|begin|onset|tmin|from)(_?time)?{UNIT}",
    "end": rf"(end|stop|offset|tmax|to)(_?time)?{UNIT}",
    "text": "transcript(ion)?|utterance|sentence|content|annotation|speech|dialogue|caption|subtitle",
    "speaker": "speaker_(name|id|label)|participant|who|name",
}
ELAN_NON_TIER = re.compile(r"(begin_time|end_time|duration)_|file(_path)?$")
PROSE_WORDS = 2  # a column whose cells average more words than this probably holds the text


def read_rows(path: Path, duration: Callable[[], float]) -> Script:
    """Returns a cut for each row. `duration` returns the recording's length in seconds."""
    rows = read_table(path, ("start", "end"), renamed=_standard_name)
    titles = rows[0].titles
    if len({row["video"] or row["path"] for row in rows}) > 1:
        raise DataError(f"{path} has rows of several recordings. Name it as the input, and not as --transcript.")
    for row in rows:
        if not (row["start"] and row["end"]):
            raise row.error("start or end is empty. Fill it in")
    cuts = [read_cut(row) for row in _without_timecodes(rows)]
    cuts = in_seconds(cuts, titles["start"], duration)

    if is_ours(titles):
        return _our_script(rows, cuts)
    if "text" not in titles:
        if titles["start"].lower().startswith("begin time -"):
            return Script(with_spoken_text(_elan_cuts(rows, cuts)))
        _refuse_untitled_text(path, rows)
    kept_rows = [row for row, cut in zip(rows, cuts, strict=True) if not cut.text or spoken(cut.text)]
    return Script(with_spoken_text(cuts), columns=[row.others((*ALIASES, "path", "video")) for row in kept_rows])


def in_seconds(cuts: list[Cut], title: str, duration: Callable[[], float]) -> list[Cut]:
    """Converts the cuts' times if they count milliseconds. `title` is their column's, and may name the unit."""
    starts = [cut.start for cut in cuts]
    ends = [cut.end or 0 for cut in cuts]
    if not times.are_milliseconds(starts, ends, title, duration):
        return cuts
    return [
        replace(cut, start=times.from_milliseconds(cut.start), end=times.from_milliseconds(end))
        for cut, end in zip(cuts, ends, strict=True)
    ]


def _standard_name(column: str) -> str:
    for name, pattern in ALIASES.items():
        if re.fullmatch(pattern, column):
            return name
    return column


def _without_timecodes(rows: list[Row]) -> list[Row]:
    """Rewrites the starts and ends that count frames as clock times."""
    columns = ("start", "end")
    frame_rate = times.guess_frame_rate(row[column] for row in rows for column in columns)
    rewritten = []
    for row in rows:
        clocks = {column: times.timecode_to_clock(row[column], frame_rate) for column in columns}
        rewritten.append(replace(row, cells=row.cells | clocks))
    return rewritten


def _our_script(rows: list[Row], cuts: list[Cut]) -> Script:
    """Adds what a table of our results knows of each cut, and drops the rows that the user has flagged as removed."""
    cuts = [replace(cut, earlier=earlier_words(row)) for cut, row in zip(cuts, rows, strict=True)]
    columns = user_cells(rows)
    kept = [index for index, row in enumerate(rows) if REMOVED not in flags_of(row)]
    return Script([cuts[index] for index in kept], columns=[columns[index] for index in kept])


def _refuse_untitled_text(path: Path, rows: list[Row]) -> None:
    """Refuses a table that seems to have the words under an unknown title, where they would be ignored."""
    for name, title in rows[0].titles.items():
        if name != "speaker" and fmean(len(row[name].split()) for row in rows) > PROSE_WORDS:
            raise DataError(f"{path} has no column named text. If {title} has the words, rename it; if not, add one.")


def _elan_cuts(rows: list[Row], cuts: list[Cut]) -> list[Cut]:
    """Returns a cut for each filled cell of ELAN's export. It has a column for each tier, which is a speaker."""
    titles = rows[0].titles
    tiers = {name: title for name, title in titles.items() if name not in ALIASES and not ELAN_NON_TIER.match(name)}
    if "speaker" in titles:  # here it is a tier's name
        tiers["speaker"] = titles["speaker"]
    return [
        replace(cut, text=row[name], speaker=None if name == "default" else title)
        for row, cut in zip(rows, cuts, strict=True)
        for name, title in tiers.items()
        if row[name]
    ]
