"""What the steps report about a recording, beside its rows."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from time import perf_counter

from r3dg.runtime import watchdog


class RunLog:
    """Steps only write to it, from any thread. It is read when the recording is done."""

    def __init__(self) -> None:
        self.notes: list[str] = []  # for the user
        self.missing_models: set[str] = set()  # why each could not be fetched
        self.picture_size: list[int] | None = None  # width and height, if any picture was read
        self.timings: dict[str, float] = defaultdict(float)  # seconds, by stage or step
        self._lock = Lock()

    def note(self, text: str) -> None:
        self.notes.append(text)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Adds the time of the block to `timings`. A finished block also shows that the process does not hang."""
        began = perf_counter()
        yield
        watchdog.feed()
        with self._lock:
            self.timings[name] += perf_counter() - began
