"""Summaries and small tables."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from r3dg.runtime import progress

if TYPE_CHECKING:
    from r3dg.records import Recording

SHOWN_ITEMS = 20


class Tally:
    """Reports each file's notes as it finishes, and closes a batch with its counts and failures."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.errors: dict[str, list[str]] = {}  # the videos that a message must name

    def add(self, recording: "Recording") -> None:
        self.counts["failed" if recording.error else "cached" if recording.cached else "done"] += 1
        if recording.error:
            self.errors.setdefault(recording.error, []).extend([recording.video] if recording.internal else [])
        if recording.notes:
            progress.log.warning("%s: %s", recording.video, " ".join(recording.notes))
        progress.log.debug("%s: %.1f s, audio track %s", recording.video, recording.duration, recording.audio_track)
        for stage, seconds in recording.timings.items():
            progress.log.debug("  %s took %.3f s", stage, seconds)

    def close(self) -> None:
        if self.counts.total() > 1:
            counts = ", ".join(f"{self.counts[name]} {name}" for name in ("done", "cached", "failed"))
            progress.log.info("%d files: %s.", self.counts.total(), counts)
        for error, videos in self.errors.items():  # a fault of ours is told once, however many files it met
            others = f" and {len(videos) - 1} more" if len(videos) > 1 else ""
            progress.log.error("Error: %s%s", error, f" Not done: {videos[0]}{others}." if videos else "")
        if self.errors:
            raise click.exceptions.Exit(1)


def columns(rows: Iterable[Sequence[object]]) -> None:
    cells = [[progress.printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def as_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def outline(facts: Mapping[str, Any], most_items: int | None = SHOWN_ITEMS) -> None:
    """Names and values, with a line for each item of a nested value."""

    def flat(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{name}: {flat(item)}" for name, item in value.items())
        return " ".join(map(str, value)) if isinstance(value, list | tuple) else "-" if value is None else str(value)

    rows = []
    for name, value in facts.items():
        items = [{key: item} for key, item in value.items()] if isinstance(value, dict) else value
        lines = [flat(item) for item in items] or ["none"] if isinstance(items, list) else [flat(items)]
        if most_items and len(lines) > most_items:
            lines[most_items:] = [f"and {len(lines) - most_items} more; see --json"]
        rows += [("" if index else name.replace("_", " "), line) for index, line in enumerate(lines)]
    columns(rows)
