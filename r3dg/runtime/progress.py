"""Progress bars and notices, on standard error. Bars show only in a terminal."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

log = logging.getLogger("r3dg")
bars_allowed = True  # off under --quiet, and in workers, whose parent draws the bar
_lock = RLock()


@cache
def console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@cache
def _display() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    description = TextColumn("{task.description}", markup=False)
    columns = description, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console(), transient=True, redirect_stdout=False)


def shown() -> bool:
    """Whether progress bars are drawn at all."""
    return bars_allowed and sys.stderr.isatty()


class Bar:
    """One progress bar. Where bars are not shown, it does nothing."""

    def __init__(self, description: str, total: float | None) -> None:
        self.task = _display().add_task(printable(description), total=total) if shown() else None

    def advance(self, amount: float = 1) -> None:
        if self.task is not None:
            _display().advance(self.task, amount)


@contextmanager
def bar(description: str, total: float | None = None) -> Iterator[Bar]:
    """Shows a bar while the block runs. Several may be shown at once."""
    with _lock:
        line = Bar(description, total)
        if line.task is not None:
            _display().start()
    try:
        yield line
    finally:
        with _lock:
            if line.task is not None:
                _display().remove_task(line.task)
                if not _display().tasks:
                    _display().stop()


@contextmanager
def paused() -> Iterator[None]:
    """Takes the bars down while results are printed to the same terminal."""
    with _lock:
        live = shown() and _display().live.is_started
        if live:
            _display().stop()
        try:
            yield
        finally:
            if live:
                _display().start()


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def printable(text: str) -> str:
    """Returns the text without characters that would steer a terminal or break XML."""
    return CONTROL.sub(lambda match: " " if match[0] in "\t\n\r" else "\ufffd", text)


class Notices(logging.Handler):
    """Prints each notice as one plain line, above any bars."""

    def emit(self, record: logging.LogRecord) -> None:
        with paused():
            message = record.getMessage()
            lines = message.splitlines() if record.levelno == logging.DEBUG else [message]
            print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)
