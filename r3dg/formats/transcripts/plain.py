"""Text files: bare words, or with the names, stamps and headers of Otter, noScribe, Whisper and the like."""

import re
from pathlib import Path

from r3dg.formats.tables import read_text
from r3dg.formats.transcripts.script import TIME, Script, seconds, split_names, spoken, with_names, with_spoken_text
from r3dg.records import Cut, Passage

RANGE = re.compile(rf"[\[(]?\s*({TIME})\s*(?:-+>|[-–])\s*({TIME})\s*[\])]?:?\s*(.*)")
NAME = r"[^\W\d][^:?!\[(]{0,49}?"
HEADING = re.compile(rf"(?:({NAME})\s+)?[\[(]?({TIME})[\])]?:?|[\[(]?({TIME})[\])]?\s+({NAME}):")  # Ana  0:04
NAME_AND_STAMP = re.compile(rf"({NAME})\s+[\[(]({TIME})[\])]:\s*")  # Ana (0:04): Hello
STAMP = re.compile(rf"[\[(]({TIME})[\])]\s*|(\d+:\d\d:\d\d(?:[.,]\d+)?)\s+")
CREDIT = re.compile(
    r"(Transcribed|Transcript|Transcription|Generated|Subtitles) (by|with|using) .{0,80}", re.IGNORECASE
)
HEADER_LINES = 12


def read_plain(path: Path) -> Script:
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    ranges = [RANGE.fullmatch(line) for line in lines]
    if any(ranges) and sum(map(bool, ranges)) >= len(lines) / 4:
        return Script(with_spoken_text(with_names(_cuts(lines, ranges))))
    passages = _passages(lines)
    marked = [index for index, passage in enumerate(passages) if passage.speaker or passage.stamp is not None]
    if marked:  # a tool wrote it, perhaps with a header and its own name
        header = passages[: marked[0]]
        is_speech = len(header) > HEADER_LINES or (header and all(one.text[-1] in ".?!" for one in header))
        passages = [one for one in passages[0 if is_speech else marked[0] :] if not CREDIT.fullmatch(one.text)]
    return Script(passages=[one._replace(text=text) for one in passages if (text := spoken(one.text))])


def _cuts(lines: list[str], ranges: list[re.Match[str] | None]) -> list[Cut]:
    """Each range of times with the text on its line and below it."""
    found: list[tuple[float, float, list[str]]] = []
    for index, (line, match) in enumerate(zip(lines, ranges, strict=True)):
        is_cue_number = line.isdigit() and any(ranges[index + 1 : index + 2])
        if match:
            found.append((seconds(match[1]), seconds(match[2]), [match[3]]))
        elif found and not is_cue_number:
            found[-1][2].append(line)
    return [Cut(start, max(start, end), "\n".join(texts).strip() or None) for start, end, texts in found]


def _passages(lines: list[str]) -> list[Passage]:
    """A name holds until the next one. A stamp belongs to the words that follow it."""
    headings = [_heading(line) for line in lines]
    if sum(map(bool, headings)) < 2 and not any(headings[:1]):  # "We met at 10:30" may be a line of speech
        headings = [None] * len(lines)
    unstamped = [
        _without_stamp(NAME_AND_STAMP.sub(r"[\2] \1: ", line, 1) if NAME_AND_STAMP.match(line) else line)
        for line in lines
    ]
    named = split_names([text for (_, text), heading in zip(unstamped, headings, strict=True) if not heading])[::-1]
    passages, speaker, stamp = [], None, None
    for heading, (first_stamp, _) in zip(headings, unstamped, strict=True):
        if heading:
            speaker, stamp = heading[0] or speaker, heading[1]
            continue
        name, rest = named.pop()
        second_stamp, text = _without_stamp(rest)
        is_header = name and name.lower() in ("audio file", "file", "date", "title", "duration", "speakers", "source")
        if is_header:
            continue
        speaker, stamp = name or speaker, next((s for s in (first_stamp, second_stamp, stamp) if s is not None), None)
        if text:
            passages.append(Passage(text, speaker, stamp))
            stamp = None
    return passages


def _heading(line: str) -> tuple[str | None, float] | None:
    if not (match := HEADING.fullmatch(line)):
        return None
    name = match[1] or match[4]
    is_sentence = name and name.split()[-1].islower() and "  " not in line and "\t" not in line
    return None if is_sentence else (name, seconds(match[2] or match[3]))


def _without_stamp(text: str) -> tuple[float | None, str]:
    match = STAMP.match(text)
    return (seconds(match[1] or match[2]), text[match.end() :]) if match else (None, text)
