"""SRT, WebVTT, SBV and ASS, as Zoom, Teams, YouTube, noScribe, subtitle editors and this program write them.

For the first three, subtitle libraries skip a mistyped time and join its text to the cue before, or end a cue at a
stray blank line.
"""

import html
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from r3dg.errors import DataError, first_line
from r3dg.formats.subtitles import JOINER, SAID_BY
from r3dg.formats.tables import read_text
from r3dg.formats.transcripts.script import NAME_PREFIX, TIME, Script, seconds, spoken, with_names, with_spoken_text
from r3dg.records import Cut, Passage

TIMING = re.compile(rf"\s*({TIME})\s*-->\s*({TIME})(?:\s.*)?")
MISTYPED_TIMING = re.compile(rf"\s*{TIME}\s*\W+\s*{TIME}\s*")
SBV_TIMING = re.compile(r"^(\d+:\d\d:\d\d\.\d+),(\d+:\d\d:\d\d\.\d+)\s*$")
UNPADDED = re.compile(r"\d:\d:\d")  # as in 0:0:4.90
CUE_NAME = re.compile(r"\d+|[\w/.-]*\d[\w/-]*-\d+|[0-9a-f-]{32,}")
OUR_NOTE = re.compile(rf"^\[(?:no score|[+-]\d+\.\d\d|\d+%).*?(?:{SAID_BY}(.+))?\]$", re.MULTILINE)
VOICE = re.compile(r"<v(?:\.\S+)?\s+([^>]+)>")
TAG = re.compile(r"</?(?:[biuscv]|font|lang|ruby|rt)(?:[ .][^>]*)?>|<[\d:.]+>", re.IGNORECASE)
STYLE = re.compile(r"\{\\[^}]*\}")


def read_cues(path: Path) -> Script:
    cues, is_ours = [], False
    for start, end, text in _blocks(path):
        voices, note = set(VOICE.findall(text)), OUR_NOTE.search(TAG.sub("", text))
        speaker = html.unescape(voices.pop()).strip() if len(voices) == 1 else note and note[1]
        is_ours |= bool(note)
        text = OUR_NOTE.sub("", TAG.sub("", text))
        text = html.unescape(text) if path.suffix.lower() == ".vtt" else STYLE.sub("", text)
        speaker = speaker and speaker.replace(JOINER, "")
        cues.append(Cut(start, end, text.replace(JOINER, "").strip() or None, speaker or None))
    if is_ours:  # it has only what was scored
        return Script([replace(cue, text=cue.text and " ".join(cue.text.split())) for cue in cues])
    if _is_rolling(cues):
        return Script(passages=_new_lines(cues))
    return Script(with_spoken_text(with_names(_with_announced_names(cues))))


def read_substation(path: Path) -> Script:
    """ASS and SSA, in which a line's speaker has a field of its own."""
    import pysubs2

    try:
        events = pysubs2.SSAFile.from_string(read_text(path)).get_text_events()
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise DataError(f"Cannot read {path} as subtitles: {first_line(error)}. Save it again, or as SRT.") from error
    cuts = [Cut(one.start / 1000, one.end / 1000, one.plaintext or None, one.name.strip() or None) for one in events]
    return Script(with_spoken_text(with_names(cuts)))


def _blocks(path: Path) -> list[tuple[float, float, str]]:
    lines = re.split(r"\r*\n|\r", read_text(path))
    if path.suffix.lower() == ".sbv":
        lines = [SBV_TIMING.sub(r"\1 --> \2", line) for line in lines]
    timed = [index for index, line in enumerate(lines) if "-->" in line or MISTYPED_TIMING.fullmatch(line)]
    if not timed:
        raise DataError(f"{path} has no cues with times. For untimed text, use a .txt file.")
    blocks, is_unpadded = [], any(UNPADDED.search(lines[index]) for index in timed)
    for first, following in pairwise([*timed, len(lines) + 1]):
        if not (timing := TIMING.fullmatch(lines[first])):
            raise DataError(f"{path}, line {first + 1}: cannot read the times. Write 00:00:01,000 --> 00:00:02,500.")
        start, end = (seconds(_padded(time) if is_unpadded else time) for time in timing.groups())
        if end < start:
            raise DataError(f"{path}, line {first + 1}: the cue ends before it starts. Correct its times.")
        body = [line.strip() for line in lines[first + 1 : following]]
        blocks.append((start, end, _text(body, is_last=following > len(lines), vtt=path.suffix.lower() == ".vtt")))
    return blocks


def _padded(time: str) -> str:
    """Teams leaves out the leading zeros of every number, so 4.90 is 4 s and 90 ms."""
    return re.sub(r"(?<=[.,])\d+$", lambda match: match[0].zfill(3), time)


def _text(body: list[str], *, is_last: bool, vtt: bool) -> str:
    """What lies between two timings, less notes and the next cue's name."""
    if not is_last and len(body) > 1:
        stands_alone = body[-1] and not body[-2] and any(body[:-2])
        if CUE_NAME.fullmatch(body[-1]) or (vtt and stands_alone):
            body = body[:-1]
    paragraphs = re.split(r"\n{2,}", "\n".join(body).strip())
    return "\n".join(one for one in paragraphs if not (vtt and re.match(r"(NOTE|STYLE|REGION)(\s|$)", one)))


def _with_announced_names(cues: list[Cut]) -> list[Cut]:
    """noScribe tags voices by number, and gives each one's name in a cue of its own."""
    announced = {id(cue): match[2] for cue in cues if cue.speaker and (match := NAME_PREFIX.fullmatch(cue.text or ""))}
    names = {cue.speaker: announced[id(cue)] for cue in cues if id(cue) in announced}
    return [replace(cue, speaker=names.get(cue.speaker, cue.speaker)) for cue in cues if id(cue) not in announced]


def _is_rolling(cues: list[Cut]) -> bool:
    """Automatic captions scroll: each cue repeats the last line of the one before."""
    lines = [cue.text.split("\n") for cue in cues if cue.text]
    repeats = sum(before[-1] == after[0] for before, after in pairwise(lines))
    return repeats >= max(2, len(lines) / 2) and any(len(own) > 1 for own in lines)


def _new_lines(cues: list[Cut]) -> list[Passage]:
    """Such captions break wherever a line is full, so their cuts are worth nothing."""
    passages, last = [], None
    for cue in (cue for cue in cues if cue.text):
        lines = (cue.text or "").split("\n")
        if text := spoken("\n".join(lines[1:] if lines[0] == last else lines)):
            passages.append(Passage(text, cue.speaker, cue.start))
        last = lines[-1]
    return passages
