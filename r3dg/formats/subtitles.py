"""SRT and WebVTT. A cue has the text, and below it the score in brackets, which reading takes off again."""

import html
import re
from itertools import takewhile
from pathlib import Path

from r3dg.errors import DataError
from r3dg.formats.display import verdict
from r3dg.formats.tables import read_text
from r3dg.records import Cut, Recording
from r3dg.runtime.progress import printable

JOINER = "\u2060"  # invisible; SRT has no escapes, so it keeps a player from reading text as a tag or a time
OUR_SCORE = re.compile(r"^\[(no score|[+-]\d+\.\d\d|\d+%)[^\]]*\]$", re.MULTILINE)
TAG = re.compile(r"</?(?:[biuscv]|font|lang|ruby|rt)(?:[ .][^>]*)?>|<[\d:.]+>", re.IGNORECASE)
STYLE = re.compile(r"\{\\[^}]*\}")
TIME = r"(?:(\d+):)?(\d\d?):(\d\d?)(?:[.,](\d+))?"
TIMING = re.compile(rf"\s*{TIME}\s*-->\s*{TIME}(?:\s.*)?")


def render(recording: Recording, *, vtt: bool) -> str:
    def stamp(seconds: float) -> str:
        whole, thousandths = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{'.' if vtt else ','}{thousandths:03}"

    cues = ["WEBVTT\n"] * vtt
    for number, row in enumerate(recording.utterances, 1):
        text = "\n".join(filter(None, [printable(row.text), f"[{verdict(row)}]"]))
        text = html.escape(text, quote=False) if vtt else re.sub(r"[<{]|--(?=>)", rf"\g<0>{JOINER}", text)
        cues.append(f"{number}\n{stamp(row.start)} --> {stamp(row.end)}\n{text}\n")
    return "\n".join(cues)


def read_cues(path: Path) -> list[Cut]:
    """A subtitle library would skip a mistyped time and join its text to the cue before; this names the line."""
    lines = read_text(path).splitlines()
    timed = [
        index for index, line in enumerate(lines) if "-->" in line or re.match(rf"\s*{TIME}\s*\W+\s*{TIME}\s*$", line)
    ]
    if not timed:
        raise DataError(f"{path} has no cues with times. For untimed text, use a .txt file.")
    cuts = []
    for first, following in zip(timed, [*timed[1:], None], strict=True):
        if not (timing := TIMING.fullmatch(lines[first])):
            raise DataError(f"{path}, line {first + 1}: cannot read the times. Write 00:00:01,000 --> 00:00:02,500.")
        start, end = (_seconds(*timing.groups("0")[at : at + 4]) for at in (0, 4))
        if end < start:
            raise DataError(f"{path}, line {first + 1}: the cue ends before it starts. Correct its times.")
        body = [line.strip() for line in lines[first + 1 : following]]
        if following and len(body) > 1 and body[-1].isdigit():
            body.pop()  # the next cue's number
        if path.suffix.lower() == ".vtt":  # notes and cue names follow a blank line
            text = html.unescape(TAG.sub("", "\n".join(takewhile(bool, body))))
        else:
            text = STYLE.sub("", TAG.sub("", "\n".join(body))).replace(JOINER, "")
        text = OUR_SCORE.sub("", text)
        cuts.append(Cut(start, end, " ".join(text.split()) or None))
    return cuts


def _seconds(hours: str, minutes: str, seconds: str, fraction: str) -> float:
    return round(int(hours) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}"), 3)
