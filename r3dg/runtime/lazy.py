"""Work that is done at most once, and only if someone needs it."""

from collections.abc import Callable
from threading import Lock


class Once[T]:
    """Calling it gives the value. The first caller makes it, and other threads wait for that."""

    def __init__(self, make: Callable[[], T]) -> None:
        self.make, self.lock = make, Lock()
        self.made: list[T] = []

    def __call__(self) -> T:
        with self.lock:
            if not self.made:
                self.made.append(self.make())
        return self.made[0]
