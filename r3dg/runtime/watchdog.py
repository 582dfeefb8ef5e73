"""Ends a worker process that has work and makes no progress, even if a library holds Python's lock."""

import faulthandler
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Literal

_lock = Lock()
_open_blocks: Counter[str] = Counter()  # how many `during` blocks are running, by their state
_patience_seconds = 0.0  # 0 in the user's own process, which must never be ended
_last_reset = 0.0  # by `time.monotonic`
_devnull = -1  # the file descriptor for faulthandler's traceback, which nobody needs


def enable(patience_seconds: float) -> None:
    """From now on, this process ends if it works for this long without a sign of progress."""
    global _patience_seconds, _devnull
    _patience_seconds = patience_seconds
    _devnull = os.open(os.devnull, os.O_WRONLY)


def feed() -> None:
    """Says that work is moving on. It is cheap enough to call for every packet."""
    if _patience_seconds and time.monotonic() - _last_reset > _patience_seconds / 100:
        _reset_timer("work", 0)


@contextmanager
def during(state: Literal["work", "wait"]) -> Iterator[None]:
    """Marks a block as work, during which the timer runs, or as a wait of any length, such as for a download."""
    _reset_timer(state, 1)
    try:
        yield
    finally:
        _reset_timer(state, -1)


def _reset_timer(state: str, step: int) -> None:
    """Adds `step` to the count of a state's open blocks, and restarts the timer, or stops it if it must not run."""
    global _last_reset
    if not _patience_seconds:
        return
    with _lock:
        _open_blocks[state] += step
        _last_reset = time.monotonic()
        if _open_blocks["work"] and not _open_blocks["wait"]:
            faulthandler.dump_traceback_later(_patience_seconds, exit=True, file=_devnull)
        else:
            faulthandler.cancel_dump_traceback_later()
