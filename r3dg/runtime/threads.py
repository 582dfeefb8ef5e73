"""The threads that all of a process's recordings share, and streams that keep them busy in flat memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any


class Threads:
    def __init__(self, count: int, ahead: int) -> None:
        """A stream starts at most `ahead` items before its reader wants them."""
        self.executor, self.ahead = ThreadPoolExecutor(count, "r3dg"), ahead
        self.chores: deque[Callable[[], object]] = deque(maxlen=1)

    def meanwhile(self, chore: Callable[[], object]) -> None:
        """Runs it behind the next item's work, on the first thread that is free. Nobody hears of its result."""
        self.chores.append(chore)

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return (results[0] for _, results in self.side_by_side([function], items))

    def side_by_side[Item](
        self, functions: list[Callable[[Item], Any]], items: Iterable[Item]
    ) -> Iterator[tuple[Item, list[Any]]]:
        """Each item in order, with what each function made of it."""
        started: deque[tuple[Item, list[Future[Any]]]] = deque()

        def oldest() -> tuple[Item, list[Any]]:
            results = [future.result() for future in started[0][1]]
            return started.popleft()[0], results

        try:
            for item in items:
                started.append((item, [self.executor.submit(function, item) for function in functions]))
                with suppress(IndexError):
                    self.executor.submit(self.chores.pop())
                while len(started) > self.ahead or (started and all(future.done() for future in started[0][1])):
                    yield oldest()
            while started:
                yield oldest()
        finally:
            for _, futures in started:
                for future in futures:
                    future.cancel()

    def close(self) -> None:
        self.executor.shutdown(wait=False, cancel_futures=True)
