"""Work that is done at most once, and only if someone needs it."""

from collections.abc import Callable
from threading import Lock


class Once[T]:
    """A value that `make` computes at the first call. Other threads wait for it, and later calls return it."""

    def __init__(self, make: Callable[[], T]) -> None:
        self.make = make
        self.lock = Lock()
        self.made: list[T] = []  # empty until then, since the value itself may be None

    def __call__(self) -> T:
        with self.lock:
            if not self.made:
                self.made.append(self.make())
        return self.made[0]
