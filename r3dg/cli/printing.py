"""Prints what commands tell the user: the outcome of a batch, small tables, outlines and JSON."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from r3dg.runtime import progress

if TYPE_CHECKING:
    from r3dg.records import Recording

MAX_SHOWN_ITEMS = 20


class Tally:
    """Reports each file's notes as it finishes, and closes a batch with its counts and failures."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        # For each error's message, the videos to name after it. Only an internal error does not name its own.
        self.videos_by_error: dict[str, list[str]] = {}

    def add(self, recording: "Recording") -> None:
        if recording.error:
            self.counts["failed"] += 1
            videos = self.videos_by_error.setdefault(recording.error, [])
            if recording.internal:
                videos.append(recording.video)
        elif recording.cached:
            self.counts["cached"] += 1
        else:
            self.counts["done"] += 1
        if recording.notes:
            progress.log.warning("%s: %s", recording.video, " ".join(recording.notes))
        progress.log.debug("%s: %.1f s, audio track %s", recording.video, recording.duration, recording.audio_track)
        for stage, seconds in recording.timings.items():
            progress.log.debug("  %s took %.3f s", stage, seconds)

    def close(self) -> None:
        """Prints the counts and the errors, and ends the command with status 1 if any file failed."""
        if self.counts.total() > 1:
            counts = ", ".join(f"{self.counts[name]} {name}" for name in ("done", "cached", "failed"))
            progress.log.info("%d files: %s.", self.counts.total(), counts)
        for error, videos in self.videos_by_error.items():  # an internal error is told once, however many files met it
            if videos:
                others = f" and {len(videos) - 1} more" if len(videos) > 1 else ""
                progress.log.error("Error: %s Not done: %s%s.", error, videos[0], others)
            else:
                progress.log.error("Error: %s", error)
        if self.videos_by_error:
            raise click.exceptions.Exit(1)


def columns(rows: Iterable[Sequence[object]]) -> None:
    """Prints rows of cells in left-aligned columns."""
    table = [[progress.printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        click.echo("  ".join(padded).rstrip())


def as_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def outline(facts: Mapping[str, Any], most_items: int | None = MAX_SHOWN_ITEMS) -> None:
    """Prints names and values in two columns. A list or a dict gets a line for each item, up to `most_items`."""
    rows = []
    for name, value in facts.items():
        lines = _as_lines(value)
        if most_items and len(lines) > most_items:
            lines[most_items:] = [f"and {len(lines) - most_items} more; see --json"]
        rows.append((name.replace("_", " "), lines[0]))
        rows += [("", line) for line in lines[1:]]
    columns(rows)


def _as_lines(value: Any) -> list[str]:
    if isinstance(value, dict):
        lines = [f"{name}: {_as_one_line(item)}" for name, item in value.items()]
    elif isinstance(value, list):
        lines = [_as_one_line(item) for item in value]
    else:
        lines = [_as_one_line(value)]
    return lines or ["none"]


def _as_one_line(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_as_one_line(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    return "-" if value is None else str(value)
