"""A readers-writer lock: many threads may hold it together, or one alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition


class SharedLock:
    """A readers-writer lock in which a waiting writer goes before any reader that comes later."""

    def __init__(self) -> None:
        self.changed = Condition()
        self.sharers = 0  # threads that hold it together
        self.closed = False  # while a thread holds it alone, or waits to

    @contextmanager
    def together(self) -> Iterator[None]:
        """Holds the lock beside any other threads that share it."""
        with self.changed:
            self.changed.wait_for(lambda: not self.closed)
            self.sharers += 1
        try:
            yield
        finally:
            with self.changed:
                self.sharers -= 1
                self.changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Holds the lock exclusively. It keeps new threads out, and waits until those that share it have left."""
        with self.changed:
            self.changed.wait_for(lambda: not self.closed)
            self.closed = True
            self.changed.wait_for(lambda: not self.sharers)
        try:
            yield
        finally:
            with self.changed:
                self.closed = False
                self.changed.notify_all()
