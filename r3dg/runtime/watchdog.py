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
_open: Counter[str] = Counter()
_patience_seconds = 0.0  # 0 in the user's own process, which must never be ended
_fed = 0.0
_sink = -1


def enable(patience_seconds: float) -> None:
    global _patience_seconds, _sink
    _patience_seconds, _sink = patience_seconds, os.open(os.devnull, os.O_WRONLY)


def feed() -> None:
    """Says that work is moving on. It is cheap enough to call for every packet."""
    if _patience_seconds and time.monotonic() - _fed > _patience_seconds / 100:
        _change("work", 0)


@contextmanager
def during(state: Literal["work", "wait"]) -> Iterator[None]:
    """The clock runs during work, but not during a wait that may take any time, such as for a download."""
    _change(state, 1)
    try:
        yield
    finally:
        _change(state, -1)


def _change(state: str, step: int) -> None:
    global _fed
    if not _patience_seconds:
        return
    with _lock:
        _open[state] += step
        _fed = time.monotonic()
        if _open["work"] and not _open["wait"]:
            faulthandler.dump_traceback_later(_patience_seconds, exit=True, file=_sink)
        else:
            faulthandler.cancel_dump_traceback_later()
