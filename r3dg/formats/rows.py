"""Text formats with a row for each utterance, written as the rows arrive."""

import json
import shutil
import textwrap
from collections.abc import Callable, Iterable
from typing import TextIO

from r3dg.formats.display import clock, verdict
from r3dg.formats.tables import write_rows
from r3dg.records import ROW_FIELDS, Utterance
from r3dg.runtime import progress
from r3dg.runtime.progress import printable

COLOURS = {"positive": "bright_blue", "negative": "dark_orange"}


def _emit(file: TextIO, text: str) -> None:
    with progress.paused():
        file.write(text)
        file.flush()


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def table(utterances: Iterable[Utterance], file: TextIO) -> None:
    from rich.console import Console

    console, video = Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True), None
    for row in utterances:
        times, score = f"{clock(row.start):>9}{clock(row.end):>10}  ", f"{verdict(row):<16} "
        text = printable(row.text) + (f"  [{', '.join(row.flags)}]" if row.flags else "")
        if console.is_terminal:
            indent = len(times + score)
            text = f"\n{' ' * indent}".join(textwrap.wrap(text, max(20, shutil.get_terminal_size().columns - indent)))
        with console.capture() as line:
            if row.video != video:
                console.print(("\n" if video else "") + printable(video := row.video), style="bold")
                console.print(f"{'start':>9}{'end':>10}  {'score':<16} text", style="dim")
            console.print(times, end="")
            console.print(score, style=COLOURS.get(row.label or ""), end="")
            console.print(text)
        _emit(file, line.get())


def jsonl(utterances: Iterable[Utterance], file: TextIO) -> None:
    for row in utterances:
        _emit(file, _json(row.to_dict()) + "\n")


def json_array(utterances: Iterable[Utterance], file: TextIO) -> None:
    file.write("[")
    for index, row in enumerate(utterances):
        _emit(file, f"{',' if index else ''}\n{_json(row.to_dict())}")
    file.write("\n]\n")


def csv(utterances: Iterable[Utterance], file: TextIO) -> None:
    """Flags are separated by spaces, and other nested values are JSON."""
    write_rows(file, [list(ROW_FIELDS)])
    for row in utterances:
        cells = row.to_dict() | {"flags": " ".join(row.flags)}
        with progress.paused():
            write_rows(
                file, [[_json(cell) if isinstance(cell, list | tuple | dict) else cell for cell in cells.values()]]
            )
            file.flush()


WRITERS: dict[str, Callable[[Iterable[Utterance], TextIO], None]] = {
    "table": table,
    "jsonl": jsonl,
    "json": json_array,
    "csv": csv,
}
