"""The threads that all of a process's recordings share, and streams that keep them busy in flat memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any


class Threads:
    def __init__(self, count: int, ahead: int) -> None:
        """A stream starts at most `ahead` items before its reader wants them."""
        self._executor, self._ahead = ThreadPoolExecutor(count, "r3dg"), ahead
        self._background_task: deque[Callable[[], object]] = deque(maxlen=1)

    def run_in_background(self, task: Callable[[], object]) -> None:
        """Queues the task behind the next item's work, so that it delays no item. Its result and errors are dropped."""
        self._background_task.append(task)

    def map[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yields the function's result for each item, in order."""
        return (result for _, (result,) in self.side_by_side([function], items))

    def side_by_side[Item](
        self, functions: Sequence[Callable[[Item], Any]], items: Iterable[Item]
    ) -> Iterator[tuple[Item, list[Any]]]:
        """Yields each item in order, with the result of each function for it."""
        started: deque[tuple[Item, list[Future[Any]]]] = deque()

        def is_oldest_done() -> bool:
            _, futures = started[0]
            return all(future.done() for future in futures)

        def take_oldest() -> tuple[Item, list[Any]]:
            item, futures = started[0]
            results = [future.result() for future in futures]
            started.popleft()  # only now, so that an error above still cancels this item's other work
            return item, results

        try:
            for item in items:
                started.append((item, [self._executor.submit(function, item) for function in functions]))
                with suppress(IndexError):  # there is no task, or another stream has just taken it
                    self._executor.submit(self._background_task.pop())
                while len(started) > self._ahead or (started and is_oldest_done()):
                    yield take_oldest()
            while started:
                yield take_oldest()
        finally:
            for _, futures in started:
                for future in futures:
                    future.cancel()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
