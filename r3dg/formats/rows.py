"""Writes the text formats that have a row for each utterance, as the rows arrive."""

import shutil
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import TextIO

from r3dg.formats.display import all_readings, clock, readings, scores_of, verdict
from r3dg.formats.layout import Layout, as_json
from r3dg.formats.tables import write_rows
from r3dg.records import PARTS, SPOKEN_TEXT, Utterance
from r3dg.runtime import progress
from r3dg.runtime.progress import printable

COLOURS = {"positive": "bright_blue", "negative": "dark_orange"}
SCORE_WIDTH = 16  # characters
MIN_TEXT_WIDTH = 20


def _emit(file: TextIO, text: str) -> None:
    """Writes text at once, and keeps the progress bar out of its way."""
    with progress.paused():
        file.write(text)
        file.flush()


def table(utterances: Iterable[Utterance], layout: Layout, file: TextIO) -> None:
    """Writes aligned columns for a person to read, under a heading for each video.

    One model's readings get columns. Those of several would not fit, so they get a line below the row.
    """
    from rich.console import Console

    console = Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)
    has_several_models = len(layout.models) > 1
    classes = next(iter(layout.models.values()), ())
    reading_width = max(len(name) for name in ["words", *classes]) + 1

    def reading_cells(by_part: Mapping[str, str]) -> str:
        if has_several_models:
            return ""
        return "".join(by_part.get(part, "").ljust(reading_width) for part in PARTS.values()) + " "

    score_titles = [printable(model) for model in layout.models] if has_several_models else ["score"]
    reading_titles = {part: part for part in PARTS.values()}
    header = _time_cells("start", "end") + _score_cells(score_titles) + reading_cells(reading_titles) + "text"

    video = None
    for row in utterances:
        scores = scores_of(row)
        time_text = _time_cells(clock(row.start), clock(row.end))
        score_text = _score_cells(verdict(score) for score in scores)
        reading_text = reading_cells(readings(scores[0], classes))
        indent = " " * len(time_text + score_text + reading_text)
        text = _text_cell(row)
        if console.is_terminal:
            width = max(MIN_TEXT_WIDTH, shutil.get_terminal_size().columns - len(indent))
            text = f"\n{indent}".join(textwrap.wrap(text, width))
        with console.capture() as captured:
            if row.video != video:
                gap = "\n" if video else ""
                console.print(gap + printable(row.video), style="bold")
                console.print(header, style="dim")
                video = row.video
            console.print(time_text, end="")
            console.print(score_text, style=COLOURS.get(row.label or ""), end="")
            console.print(reading_text, style="dim", end="")
            console.print(text)
            if "translated" in row.flags and (spoken := row.columns.get(SPOKEN_TEXT)):
                console.print(indent + printable(spoken), style="dim")
            if has_several_models and (reading_line := all_readings(row, layout.models)):
                console.print(" " * len(time_text) + reading_line, style="dim")
        _emit(file, captured.get())


def _time_cells(start: str, end: str) -> str:
    return f"{start:>9}{end:>10}  "


def _score_cells(cells: Iterable[str]) -> str:
    return "".join(cell.ljust(SCORE_WIDTH) + " " for cell in cells)


def _text_cell(row: Utterance) -> str:
    text = printable(f"{row.speaker}: {row.text}" if row.speaker else row.text)
    if row.flags:
        text += f"  [{', '.join(row.flags)}]"
    return text


def jsonl(utterances: Iterable[Utterance], layout: Layout, file: TextIO) -> None:
    for row in utterances:
        _emit(file, as_json(layout.nested(row)) + "\n")


def json_array(utterances: Iterable[Utterance], layout: Layout, file: TextIO) -> None:
    file.write("[")
    for index, row in enumerate(utterances):
        separator = ",\n" if index else "\n"
        _emit(file, separator + as_json(layout.nested(row)))
    file.write("\n]\n")


def csv(utterances: Iterable[Utterance], layout: Layout, file: TextIO) -> None:
    write_rows(file, [layout.columns])
    for row in utterances:
        with progress.paused():
            write_rows(file, [layout.cells(row)])
            file.flush()


WRITERS: dict[str, Callable[[Iterable[Utterance], Layout, TextIO], None]] = {
    "table": table,
    "jsonl": jsonl,
    "json": json_array,
    "csv": csv,
}
