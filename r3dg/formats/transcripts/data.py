"""Transcripts as tables: Whisper's, ELAN's and Premiere's exports, a user's own, and our results."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

from r3dg.errors import DataError
from r3dg.formats import scored
from r3dg.formats.corpora import read_cut
from r3dg.formats.tables import Row, read_table
from r3dg.formats.transcripts.script import Script, spoken, with_spoken_text
from r3dg.records import Cut

UNIT = r"(_*\(?(s|secs?|seconds|ms|msec|milliseconds|(hh:mm:)?ss\.ms(ec)?)\)?)?"
ALIASES = {
    "start": rf"(start|begin|onset|tmin|from)(_?time)?{UNIT}",
    "end": rf"(end|stop|offset|tmax|to)(_?time)?{UNIT}",
    "text": "transcript(ion)?|utterance|sentence|content|annotation|speech|dialogue|caption|subtitle",
    "speaker": "speaker_(name|id|label)|participant|who|name",
}
IN_MILLISECONDS = re.compile(r"(?<!\.)(?<![a-z])(ms|msec|milliseconds)\b", re.IGNORECASE)
ELAN_TIMES = re.compile(r"(begin_time|end_time|duration)_|file(_path)?$")
TIMECODE = re.compile(r"(\d\d[:;]\d\d[:;]\d\d)[:;](\d\d)")
FRAME_RATES = (25, 30, 50, 60)  # 24 taken for 25 is at most 0.04 s off
LONG_SECONDS = 100  # cuts that are mostly this long may be in milliseconds


def _renamed(column: str) -> str:
    return next((name for name, pattern in ALIASES.items() if re.fullmatch(pattern, column)), column)


def read_rows(path: Path, duration: Callable[[], float]) -> Script:
    rows = read_table(path, ("start", "end"), renamed=_renamed)
    titles = rows[0].titles
    if len({row["video"] or row["path"] for row in rows}) > 1:
        raise DataError(f"{path} has rows of several recordings. Name it as the input, and not as --transcript.")
    if untimed := [row for row in rows if not (row["start"] and row["end"])]:
        raise untimed[0].error("start or end is empty. Fill it in")
    cuts = in_seconds([read_cut(row) for row in _without_timecodes(rows)], titles["start"], duration)
    if scored.is_ours(titles):
        cuts = [replace(cut, earlier=scored.heard(row)) for cut, row in zip(cuts, rows, strict=True)]
        left = [index for index, row in enumerate(rows) if scored.REMOVED not in scored.flags_of(row)]
        columns = scored.passed_on(rows)
        return Script([cuts[index] for index in left], columns=[columns[index] for index in left])
    if "text" not in titles and titles["start"].lower().startswith("begin time -"):
        return Script(with_spoken_text(_elan_cuts(rows, cuts)))
    for name, title in titles.items():
        if "text" not in titles and name != "speaker" and fmean(len(row[name].split()) for row in rows) > 2:
            raise DataError(f"{path} has no column named text. If {title} has the words, rename it; if not, add one.")
    kept = [(cut, row) for cut, row in zip(cuts, rows, strict=True) if not cut.text or spoken(cut.text)]
    return Script(with_spoken_text(cuts), columns=[row.others((*ALIASES, "path", "video")) for _, row in kept])


def _without_timecodes(rows: list[Row]) -> list[Row]:
    """Video editors count frames, as in 00:00:03:19, and do not say how many make a second. The highest tells."""
    codes = [{name: TIMECODE.fullmatch(row[name]) for name in ("start", "end")} for row in rows]
    frames = [int(code[2]) for pair in codes for code in pair.values() if code]
    rate = next((rate for rate in FRAME_RATES if rate > max(frames, default=0)), 100)
    times = [
        {name: f"{code[1].replace(';', ':')}.{1000 * int(code[2]) // rate:03}" for name, code in pair.items() if code}
        for pair in codes
    ]
    return [replace(row, cells=row.cells | own) for row, own in zip(rows, times, strict=True)]


def in_seconds(cuts: list[Cut], title: str, duration: Callable[[], float]) -> list[Cut]:
    """Whisper's TSV counts milliseconds without saying so. As seconds, its cuts would overrun the recording."""
    ends = [cut.end or 0 for cut in cuts]
    is_long = median(end - cut.start for cut, end in zip(cuts, ends, strict=True)) >= LONG_SECONDS
    if IN_MILLISECONDS.search(title) or (is_long and all(end % 1 == 0 for end in ends) and max(ends) > 20 * duration()):
        return [replace(cut, start=cut.start / 1000, end=end / 1000) for cut, end in zip(cuts, ends, strict=True)]
    return cuts


def _elan_cuts(rows: list[Row], cuts: list[Cut]) -> list[Cut]:
    """ELAN exports a column for each tier, which is a speaker."""
    tiers = {
        name: title for name, title in rows[0].titles.items() if name not in ALIASES and not ELAN_TIMES.match(name)
    }
    tiers |= {"speaker": rows[0].titles["speaker"]} if "speaker" in rows[0].titles else {}
    return [
        replace(cut, text=row[name], speaker=None if name == "default" else title)
        for row, cut in zip(rows, cuts, strict=True)
        for name, title in tiers.items()
        if row[name]
    ]
