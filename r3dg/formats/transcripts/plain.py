"""Reads text and Word files, which have bare words, or names and timestamps too.

The sound later decides which lines are speech.
"""

import re
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from r3dg.errors import DataError, first_line
from r3dg.formats.tables import normalise_text, read_text
from r3dg.formats.times import CLOCK, parse_clock
from r3dg.formats.transcripts.cleaning import split_names, spoken, with_names, with_spoken_text
from r3dg.formats.transcripts.script import Script
from r3dg.records import Cut, Passage

# These two match a start, an end, and the text after them.
TIME_RANGE = re.compile(rf"[\[(]?\s*({CLOCK})\s*(?:-+>|[-–])\s*({CLOCK})\s*[\])]?:?\s*(.*)")
AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)\t?(.*)")
AUDACITY_FREQUENCIES = "\\\t"  # starts the line that gives a label's frequency band
NAME = r"[^\W\d][^:?!\[(]{0,49}?"
HEADING = re.compile(rf"(?:\[?({NAME})\]?\s+)?[\[(]?({CLOCK})[\])]?:?|[\[(]?({CLOCK})[\])]?\s+({NAME}):")  # Ana  0:04
NAME_AND_STAMP = re.compile(rf"({NAME})\s+[\[(]({CLOCK})[\])]:\s*")  # Ana (0:04): Hello
STAMP = re.compile(rf"[\[(]({CLOCK})[\])]\s*|(\d+:\d\d:\d\d(?:[.,]\d+)?)\s+")
BOLD = re.compile(r"\*\*(\w[^*\n]*)\*\*")  # in Markdown
MAX_DOCUMENT_BYTES = 50e6  # of a Word file's text and markup, unpacked


class Heading(NamedTuple):
    """A line that only says when the next words begin, and perhaps who says them."""

    speaker: str | None
    stamp: float  # seconds


def read_plain(path: Path) -> Script:
    return _parse(read_text(path))


def read_docx(path: Path) -> Script:
    """Reads a Word file's paragraphs, and the cells of its tables, as lines of text."""
    import docx
    from docx.table import Table

    try:
        with ZipFile(path) as archive:
            if archive.getinfo("word/document.xml").file_size > MAX_DOCUMENT_BYTES:
                raise ValueError(f"it holds more than {MAX_DOCUMENT_BYTES / 1e6:g} MB")
        lines = []
        for part in docx.Document(str(path)).iter_inner_content():
            if isinstance(part, Table):
                lines += [cell.text for row in part.rows for cell in row.cells]
            else:
                lines.append(part.text)
    except Exception as error:  # a damaged or foreign file fails in many ways
        raise DataError(f"Cannot read {path} as a Word file: {first_line(error)}. Save it as plain text.") from error
    return _parse(normalise_text("\n".join(lines)))


def _parse(text: str) -> Script:
    """Returns cuts if at least a quarter of the lines give a start and an end, and passages otherwise."""
    lines = [line.strip() for line in BOLD.sub(r"\1", text).splitlines() if line.strip()]
    ranges = [TIME_RANGE.fullmatch(line) or AUDACITY_LABEL.fullmatch(line) for line in lines]
    range_count = sum(match is not None for match in ranges)
    if range_count and range_count >= len(lines) / 4:
        return Script(with_spoken_text(with_names(_cuts(lines, ranges))))
    passages = [passage._replace(text=spoken(passage.text)) for passage in _passages(lines)]
    return Script(passages=[passage for passage in passages if passage.text], is_free_text=True)


def _cuts(lines: list[str], ranges: list[re.Match[str] | None]) -> list[Cut]:
    """Returns a cut for each range of times, with the text on its line and below it."""
    blocks: list[tuple[float, float, list[str]]] = []
    texts: list[str] = []  # the current block's lines; those above the first range belong to no block
    next_ranges = [*ranges[1:], None]
    for line, match, next_match in zip(lines, ranges, next_ranges, strict=True):
        is_cue_number = line.isdigit() and next_match is not None
        if match:
            texts = [match[3]]
            blocks.append((parse_clock(match[1]), parse_clock(match[2]), texts))
        elif not is_cue_number and not line.startswith(AUDACITY_FREQUENCIES):
            texts.append(line)
    return [Cut(start, max(start, end), "\n".join(texts).strip() or None) for start, end, texts in blocks]


def _passages(lines: list[str]) -> list[Passage]:
    """Returns a passage for each line of text. A name holds until the next one, and a timestamp for one passage."""
    headings = _headings(lines)
    stamped_lines = [_split_stamp(_with_stamp_first(line)) for line in lines]
    texts = [text for (_, text), heading in zip(stamped_lines, headings, strict=True) if not heading]
    named_texts = iter(split_names(texts))

    passages = []
    speaker, stamp = None, None
    for heading, (stamp_before_name, _) in zip(headings, stamped_lines, strict=True):
        if heading:
            speaker = heading.speaker or speaker
            stamp = heading.stamp
            continue
        name, rest = next(named_texts)
        speaker = name or speaker
        stamp_after_name, text = _split_stamp(rest)
        if stamp_before_name is not None:
            stamp = stamp_before_name
        elif stamp_after_name is not None:
            stamp = stamp_after_name
        if text:
            passages.append(Passage(text, speaker, stamp))
            stamp = None
    return passages


def _headings(lines: list[str]) -> list[Heading | None]:
    """Returns each line as a heading, or None.

    A lone heading counts only on the first line, since "We met at 10:30" may be speech.
    """
    headings = [_heading(line) for line in lines]
    count = sum(heading is not None for heading in headings)
    if count == 1 and not headings[0]:
        return [None] * len(lines)
    return headings


def _heading(line: str) -> Heading | None:
    match = HEADING.fullmatch(line)
    if not match:
        return None
    name = match[1] or match[4]
    has_wide_gap = "  " in line or "\t" in line
    if name and name.split()[-1].islower() and not has_wide_gap:  # a sentence that ends with a time
        return None
    return Heading(name, parse_clock(match[2] or match[3]))


def _with_stamp_first(line: str) -> str:
    """Rewrites "Ana (0:04): Hello" as "[0:04] Ana: Hello"."""
    match = NAME_AND_STAMP.match(line)
    if not match:
        return line
    name, stamp = match.groups()
    return f"[{stamp}] {name}: {line[match.end() :]}"


def _split_stamp(text: str) -> tuple[float | None, str]:
    """Returns the seconds of the timestamp that starts the text, if there is one, and the rest."""
    match = STAMP.match(text)
    if not match:
        return None, text
    return parse_clock(match[1] or match[2]), text[match.end() :]
