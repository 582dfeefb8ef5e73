"""Text formats with a row for each utterance, written as the rows arrive."""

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


def _emit(file: TextIO, text: str) -> None:
    with progress.paused():
        file.write(text)
        file.flush()


def table(utterances: Iterable[Utterance], layout: Layout, file: TextIO) -> None:
    """One model's readings get columns. Those of several would not fit, so they get a line below the row."""
    from rich.console import Console

    console, video = Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True), None
    several = len(layout.models) > 1
    classes = next(iter(layout.models.values()), ())
    part_width = max(map(len, ["words", *classes])) + 1

    def part_columns(cells: Mapping[str, str]) -> str:
        return "" if several else "".join(f"{cells.get(part, ''):<{part_width}}" for part in PARTS.values()) + " "

    titles = "".join(f"{printable(title):<16} " for title in (layout.models if several else ["score"]))
    header = f"{'start':>9}{'end':>10}  {titles}{part_columns({part: part for part in PARTS.values()})}text"
    for row in utterances:
        times = f"{clock(row.start):>9}{clock(row.end):>10}  "
        score = "".join(f"{verdict(one):<16} " for one in scores_of(row))
        parts = part_columns(readings(scores_of(row)[0], classes))
        text = printable(f"{row.speaker}: {row.text}" if row.speaker else row.text)
        text += f"  [{', '.join(row.flags)}]" if row.flags else ""
        if console.is_terminal:
            indent = len(times + score + parts)
            text = f"\n{' ' * indent}".join(textwrap.wrap(text, max(20, shutil.get_terminal_size().columns - indent)))
        with console.capture() as line:
            if row.video != video:
                console.print(("\n" if video else "") + printable(video := row.video), style="bold")
                console.print(header, style="dim")
            console.print(times, end="")
            console.print(score, style=COLOURS.get(row.label or ""), end="")
            console.print(parts, style="dim", end="")
            console.print(text)
            if "translated" in row.flags and (spoken := row.columns.get(SPOKEN_TEXT)):
                console.print(" " * len(times + score + parts) + printable(spoken), style="dim")
            if several and (below := all_readings(row, layout.models)):
                console.print(" " * len(times) + below, style="dim")
        _emit(file, line.get())


def jsonl(utterances: Iterable[Utterance], layout: Layout, file: TextIO) -> None:
    for row in utterances:
        _emit(file, as_json(layout.nested(row)) + "\n")


def json_array(utterances: Iterable[Utterance], layout: Layout, file: TextIO) -> None:
    file.write("[")
    for index, row in enumerate(utterances):
        _emit(file, f"{',' if index else ''}\n{as_json(layout.nested(row))}")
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
