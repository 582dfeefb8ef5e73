"""Parses times into seconds: clock times, plain numbers, milliseconds, timecodes and Excel's time values.

The readers of tables and transcripts find the times in their files, and word their own error messages.
"""

import datetime
import re
from collections.abc import Callable, Iterable, Sequence
from statistics import median

CLOCK = r"(?:\d+:)?\d{1,3}:\d\d?(?:[.,]\d+)?"  # m:ss or h:mm:ss with any fraction, for use in other patterns
UNPADDED_CLOCK = re.compile(r"\d:\d:\d")  # as in 0:0:4.90
TIMECODE = re.compile(r"(?P<clock>\d\d[:;]\d\d[:;]\d\d)[:;](?P<frame>\d\d)")
FRAME_RATES = (25, 30, 50, 60, 100)  # 24 taken for 25 is at most 0.04 s off
MILLISECONDS_UNIT = re.compile(r"(?<!\.)(?<![a-z])(ms|msec|milliseconds)\b", re.IGNORECASE)
# Times without a unit may be milliseconds if, read as seconds, most cuts last this long,
LONG_CUT_SECONDS = 100
# and the last one ends after this many times the recording's duration.
OVERRUN_FACTOR = 20


def from_milliseconds(milliseconds: float) -> float:
    return milliseconds / 1000


def parse_clock(text: str) -> float:
    """Parses a time that a reader's pattern has matched, such as 1:02.5, 00:01:02,500 or 62.5, to the millisecond."""
    parts = [float(part) for part in text.replace(",", ".").split(":")]
    return round(_total_seconds(parts), 3)


def parse_cell(text: str, parse_number: Callable[[str], float | None]) -> float | None:
    """Parses a table's cell that holds seconds, m:ss or h:mm:ss. Returns None if it holds anything else.

    The table supplies `parse_number`, because what a comma means depends on its delimiter.
    """
    parts = [parse_number(part) for part in text.split(":")]
    numbers = [part for part in parts if part is not None]
    if len(parts) > 3 or len(numbers) < len(parts) or text.startswith(("-", "−", "–")):
        return None
    return _total_seconds(numbers)


def _total_seconds(parts: Sequence[float]) -> float:
    """Adds up hours, minutes and seconds. The hours, or the hours and the minutes, may be left out."""
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))


def parse_unpadded_clock(text: str) -> float:
    """Parses a time from Teams, which drops the leading zeros of every number: 0:0:4.90 is 4 s and 90 ms."""
    padded = re.sub(r"(?<=[.,])\d+$", lambda fraction: fraction[0].zfill(3), text)
    return parse_clock(padded)


def from_excel(value: datetime.time | datetime.timedelta, number_format: str) -> float:
    """Returns the seconds that the user meant by a cell which Excel has stored as a time or a duration."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    seconds = value.total_seconds()
    if "s" not in number_format.lower():
        # Excel takes a typed 1:30 for hours and minutes, and shows it as typed. In a transcript it means 90 s.
        seconds /= 60
    return round(seconds, 3)


def guess_frame_rate(texts: Iterable[str]) -> int:
    """Returns the lowest usual frame rate that all the timecodes among `texts` fit.

    Video editors count frames, as in 00:00:03:19, and do not say how many make a second.
    """
    timecodes = [TIMECODE.fullmatch(text) for text in texts]
    highest_frame = max((int(timecode["frame"]) for timecode in timecodes if timecode), default=0)
    return next(rate for rate in FRAME_RATES if rate > highest_frame)


def timecode_to_clock(text: str, frame_rate: int) -> str:
    """Rewrites 00:00:03:15 as 00:00:03.500, at 30 frames a second. Text that is no timecode is returned as it is."""
    timecode = TIMECODE.fullmatch(text)
    if not timecode:
        return text
    clock = timecode["clock"].replace(";", ":")
    milliseconds = 1000 * int(timecode["frame"]) // frame_rate
    return f"{clock}.{milliseconds:03}"


def are_milliseconds(
    starts: Sequence[float], ends: Sequence[float], title: str, duration_seconds: Callable[[], float]
) -> bool:
    """Tells whether a transcript's times count milliseconds. `title` is their column's, and may name the unit.

    Whisper's TSV counts milliseconds without saying so. Read as seconds, its cuts would overrun the recording.
    """
    if MILLISECONDS_UNIT.search(title):
        return True
    are_long = median(end - start for start, end in zip(starts, ends, strict=True)) >= LONG_CUT_SECONDS
    are_whole = all(end % 1 == 0 for end in ends)
    return are_long and are_whole and max(ends) > OVERRUN_FACTOR * duration_seconds()
