"""Reads SRT, WebVTT, SBV and ASS, as Zoom, Teams, YouTube, noScribe, subtitle editors and this program write them.

The first three are parsed here, because subtitle libraries skip a mistyped time and join its text to the cue before,
or end a cue at a stray blank line.
"""

import html
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from r3dg.errors import DataError, first_line
from r3dg.formats.subtitles import SPEAKER_SEPARATOR, WORD_JOINER
from r3dg.formats.tables import read_text
from r3dg.formats.times import CLOCK, UNPADDED_CLOCK, from_milliseconds, parse_clock, parse_unpadded_clock
from r3dg.formats.transcripts.cleaning import NAME_PREFIX, spoken, with_names, with_spoken_text
from r3dg.formats.transcripts.script import Script
from r3dg.records import Cut, Passage

TIMING = re.compile(rf"\s*({CLOCK})\s*-->\s*({CLOCK})(?:\s.*)?")
MISTYPED_TIMING = re.compile(rf"\s*{CLOCK}\s*\W+\s*{CLOCK}\s*")
SBV_TIMING = re.compile(r"^(\d+:\d\d:\d\d\.\d+),(\d+:\d\d:\d\d\.\d+)\s*$")
CUE_ID = re.compile(r"\d+|[\w/.-]*\d[\w/-]*-\d+|[0-9a-f-]{32,}")
# The line that this program writes below a cue's text: its scores in brackets and, in SRT, its speaker.
OUR_SCORES = re.compile(rf"^\[(?:no score|[+-]\d+\.\d\d|\d+%).*?(?:{SPEAKER_SEPARATOR}(.+))?\]$", re.MULTILINE)
VOICE_TAG = re.compile(r"<v(?:\.\S+)?\s+([^>]+)>")
TAG = re.compile(r"</?(?:[biuscv]|font|lang|ruby|rt)(?:[ .][^>]*)?>|<[\d:.]+>", re.IGNORECASE)
STYLE_CODE = re.compile(r"\{\\[^}]*\}")
VTT_METADATA = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")


def read_cues(path: Path) -> Script:
    """Reads SRT, WebVTT or SBV."""
    is_vtt = path.suffix.lower() == ".vtt"
    cues = []
    is_ours = False
    for start, end, markup in _read_blocks(path):
        text = TAG.sub("", markup)
        our_scores = OUR_SCORES.search(text)
        if our_scores:
            is_ours = True
        text = OUR_SCORES.sub("", text)
        text = html.unescape(text) if is_vtt else STYLE_CODE.sub("", text)
        text = text.replace(WORD_JOINER, "").strip()
        cues.append(Cut(start, end, text or None, _speaker(markup, our_scores)))
    if is_ours:  # our own cues hold only the words that were scored, so nothing is removed from them
        return Script([replace(cue, text=" ".join(cue.text.split())) if cue.text else cue for cue in cues])
    if _is_rolling(cues):
        return Script(passages=_rolling_passages(cues))
    return Script(with_spoken_text(with_names(_with_announced_names(cues))))


def read_substation(path: Path) -> Script:
    """Reads ASS or SSA, in which a line's speaker has a field of its own."""
    import pysubs2

    try:
        events = pysubs2.SSAFile.from_string(read_text(path)).get_text_events()
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise DataError(f"Cannot read {path} as subtitles: {first_line(error)}. Save it again, or as SRT.") from error
    cuts = []
    for event in events:
        start, end = from_milliseconds(event.start), from_milliseconds(event.end)
        cuts.append(Cut(start, end, event.plaintext or None, event.name.strip() or None))
    return Script(with_spoken_text(with_names(cuts)))


def _speaker(markup: str, our_scores: re.Match[str] | None) -> str | None:
    """Returns the name in a cue's voice tags if they agree, or else the one after our scores."""
    names = set(VOICE_TAG.findall(markup))
    if len(names) == 1:
        name = html.unescape(names.pop()).strip()
    elif our_scores and our_scores[1]:
        name = our_scores[1]
    else:
        return None
    return name.replace(WORD_JOINER, "") or None


def _read_blocks(path: Path) -> list[tuple[float, float, str]]:
    """Returns each cue's start, its end, and its text with the markup still in it."""
    suffix = path.suffix.lower()
    lines = re.split(r"\r*\n|\r", read_text(path))
    if suffix == ".sbv":
        lines = [SBV_TIMING.sub(r"\1 --> \2", line) for line in lines]
    timing_indices = [index for index, line in enumerate(lines) if "-->" in line or MISTYPED_TIMING.fullmatch(line)]
    if not timing_indices:
        raise DataError(f"{path} has no cues with times. For untimed text, use a .txt file.")
    is_unpadded = any(UNPADDED_CLOCK.search(lines[index]) for index in timing_indices)
    parse_time = parse_unpadded_clock if is_unpadded else parse_clock

    blocks = []
    for index, next_index in pairwise([*timing_indices, len(lines)]):
        timing = TIMING.fullmatch(lines[index])
        if not timing:
            raise DataError(f"{path}, line {index + 1}: cannot read the times. Write 00:00:01,000 --> 00:00:02,500.")
        start, end = parse_time(timing[1]), parse_time(timing[2])
        if end < start:
            raise DataError(f"{path}, line {index + 1}: the cue ends before it starts. Correct its times.")
        body = [line.strip() for line in lines[index + 1 : next_index]]
        blocks.append((start, end, _cue_text(body, is_last=next_index == len(lines), is_vtt=suffix == ".vtt")))
    return blocks


def _cue_text(body: list[str], *, is_last: bool, is_vtt: bool) -> str:
    """Joins the lines between two timings, without WebVTT's metadata and the next cue's identifier."""
    if not is_last and len(body) > 1:
        last_line_stands_alone = body[-1] and not body[-2] and any(body[:-2])
        if CUE_ID.fullmatch(body[-1]) or (is_vtt and last_line_stands_alone):
            body = body[:-1]
    paragraphs = re.split(r"\n{2,}", "\n".join(body).strip())
    if is_vtt:
        paragraphs = [paragraph for paragraph in paragraphs if not VTT_METADATA.match(paragraph)]
    return "\n".join(paragraphs)


def _with_announced_names(cues: list[Cut]) -> list[Cut]:
    """Names the speakers of noScribe, which tags them by number and gives each one's name in a cue of its own."""
    names: dict[str | None, str] = {}
    speech = []
    for cue in cues:
        announcement = NAME_PREFIX.fullmatch(cue.text or "")
        if cue.speaker and announcement:
            names[cue.speaker] = announcement[1] or announcement[2]  # with brackets, or without
        else:
            speech.append(cue)
    return [replace(cue, speaker=names.get(cue.speaker, cue.speaker)) for cue in speech]


def _is_rolling(cues: list[Cut]) -> bool:
    """Tells whether these are automatic captions that scroll, where each cue repeats the line before it."""
    lines_by_cue = [cue.text.split("\n") for cue in cues if cue.text]
    repeats = sum(before[-1] == after[0] for before, after in pairwise(lines_by_cue))
    return repeats >= max(2, len(lines_by_cue) / 2) and any(len(lines) > 1 for lines in lines_by_cue)


def _rolling_passages(cues: list[Cut]) -> list[Passage]:
    """Returns each new line of scrolling captions. They break wherever a line is full, so they make poor cuts."""
    passages = []
    previous_line = None
    for cue in cues:
        if not cue.text:
            continue
        lines = cue.text.split("\n")
        new_lines = lines[1:] if lines[0] == previous_line else lines
        if text := spoken("\n".join(new_lines)):
            passages.append(Passage(text, cue.speaker, cue.start))
        previous_line = lines[-1]
    return passages
