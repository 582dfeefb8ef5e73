"""Text and Word files: bare words, or with names and stamps. The sound later decides which lines are speech."""

import re
from pathlib import Path
from zipfile import ZipFile

from r3dg.errors import DataError, first_line
from r3dg.formats.tables import read_text, tidy
from r3dg.formats.transcripts.script import TIME, Script, seconds, split_names, spoken, with_names, with_spoken_text
from r3dg.records import Cut, Passage

RANGE = re.compile(rf"[\[(]?\s*({TIME})\s*(?:-+>|[-–])\s*({TIME})\s*[\])]?:?\s*(.*)")
AUDACITY_LABEL = re.compile(r"(\d+[.,]\d+)\t(\d+[.,]\d+)\t?(.*)")
NAME = r"[^\W\d][^:?!\[(]{0,49}?"
HEADING = re.compile(rf"(?:\[?({NAME})\]?\s+)?[\[(]?({TIME})[\])]?:?|[\[(]?({TIME})[\])]?\s+({NAME}):")  # Ana  0:04
NAME_AND_STAMP = re.compile(rf"({NAME})\s+[\[(]({TIME})[\])]:\s*")  # Ana (0:04): Hello
STAMP = re.compile(rf"[\[(]({TIME})[\])]\s*|(\d+:\d\d:\d\d(?:[.,]\d+)?)\s+")
BOLD = re.compile(r"\*\*(\w[^*\n]*)\*\*")  # in Markdown
LARGEST_DOCUMENT_BYTES = 50e6  # of a Word file's text and markup, unpacked


def read_plain(path: Path) -> Script:
    return _script(read_text(path))


def read_docx(path: Path) -> Script:
    """Its paragraphs, and the cells of its tables, as lines of text."""
    import docx
    from docx.table import Table

    try:
        with ZipFile(path) as archive:
            if archive.getinfo("word/document.xml").file_size > LARGEST_DOCUMENT_BYTES:
                raise ValueError(f"it holds more than {LARGEST_DOCUMENT_BYTES / 1e6:g} MB")
        lines = []
        for part in docx.Document(str(path)).iter_inner_content():
            lines += [cell.text for row in part.rows for cell in row.cells] if isinstance(part, Table) else [part.text]
    except Exception as error:  # a damaged or foreign file fails in many ways
        raise DataError(f"Cannot read {path} as a Word file: {first_line(error)}. Save it as plain text.") from error
    return _script(tidy("\n".join(lines)))


def _script(text: str) -> Script:
    lines = [line.strip() for line in BOLD.sub(r"\1", text).splitlines() if line.strip()]
    ranges = [RANGE.fullmatch(line) or AUDACITY_LABEL.fullmatch(line) for line in lines]
    if any(ranges) and sum(map(bool, ranges)) >= len(lines) / 4:
        return Script(with_spoken_text(with_names(_cuts(lines, ranges))))
    passages = [one._replace(text=words) for one in _passages(lines) if (words := spoken(one.text))]
    return Script(passages=passages, is_free_text=True)


def _cuts(lines: list[str], ranges: list[re.Match[str] | None]) -> list[Cut]:
    """Each range of times with the text on its line and below it."""
    found: list[tuple[float, float, list[str]]] = []
    for index, (line, match) in enumerate(zip(lines, ranges, strict=True)):
        is_cue_number = line.isdigit() and any(ranges[index + 1 : index + 2])
        if match:
            found.append((seconds(match[1]), seconds(match[2]), [match[3]]))
        elif found and not is_cue_number and not line.startswith("\\\t"):  # that is the band of an Audacity label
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
