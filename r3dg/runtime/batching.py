"""Turning calls that wait at the same time into one batch, which is how a GPU stays busy across files."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Lock
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def pad(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Joins arrays along their first axis, with zeros at the end of every other axis that is short."""
    shape = np.max([array.shape for array in arrays], axis=0)
    joined = np.zeros((sum(len(array) for array in arrays), *shape[1:]), arrays[0].dtype)
    row = 0
    for array in arrays:
        joined[(slice(row, row + len(array)), *map(slice, array.shape[1:]))] = array
        row += len(array)
    return joined


class Batcher(Generic[Item, Answer]):
    """Whichever caller gets its turn runs the waiting items of similar size, so a lone caller never waits.

    A batch costs its item count times its largest `size`, up to `budget`, which halves when memory runs out.
    """

    def __init__(
        self, run: Callable[[list[Item]], Sequence[Answer]], size: Callable[[Item], float], budget: float
    ) -> None:
        self.run, self.size, self.budget = run, size, budget
        self.waiting: list[tuple[Item, Future[Answer]]] = []
        self.queue_lock, self.turn = Lock(), Lock()

    def __call__(self, item: Item) -> Answer:
        answer: Future[Answer] = Future()
        with self.queue_lock:
            self.waiting.append((item, answer))
        while not answer.done():
            with self.turn:
                if not answer.done():
                    self._serve(self._take())
        return answer.result()

    def _take(self) -> list[tuple[Item, "Future[Answer]"]]:
        """The oldest item, and those nearest to it in size."""
        with self.queue_lock:
            largest = oldest = self.size(self.waiting[0][0])
            self.waiting.sort(key=lambda entry: abs(self.size(entry[0]) - oldest))
            count = 1
            for item, _ in self.waiting[1:]:
                largest = max(largest, self.size(item))
                if (count + 1) * largest > self.budget:
                    break
                count += 1
            batch, self.waiting = self.waiting[:count], self.waiting[count:]
        return batch

    def _serve(self, batch: list[tuple[Item, "Future[Answer]"]]) -> None:
        import torch

        items = [item for item, _ in batch]
        try:
            for (_, future), answer in zip(batch, self.run(items), strict=True):
                future.set_result(answer)
        except BaseException as error:
            if isinstance(error, torch.OutOfMemoryError) and len(batch) > 1:
                self.budget = len(batch) * max(map(self.size, items)) / 2
                with self.queue_lock:
                    self.waiting[:0] = batch
                return
            for _, future in batch:
                future.set_exception(error)
