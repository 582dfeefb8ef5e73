"""Turning calls that wait at the same time into one batch, which is how a GPU stays busy across files."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

import numpy as np

from r3dg.errors import is_out_of_memory


def pad(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Joins arrays along their first axis, with zeros at the end of every other axis that is short."""
    shape = np.max([array.shape for array in arrays], axis=0)
    joined = np.zeros((sum(len(array) for array in arrays), *shape[1:]), arrays[0].dtype)
    row = 0
    for array in arrays:
        joined[(slice(row, row + len(array)), *map(slice, array.shape[1:]))] = array
        row += len(array)
    return joined


class Batcher[Item, Answer]:
    """Runs the waiting items of similar size together, as soon as it is free, so a lone caller never waits.

    A batch costs its item count times its largest `size`, up to `budget`, which halves when memory runs out.
    """

    def __init__(
        self, run: Callable[[list[Item]], Sequence[Answer]], size: Callable[[Item], float], budget: float
    ) -> None:
        self.run, self.size, self.budget = run, size, budget
        self.waiting: list[tuple[Item, Future[Answer]]] = []
        self.queue_lock = Lock()
        # Not the callers' threads: cuBLAS keeps a workspace on the GPU for each thread, and cuDNN its plans.
        self.thread = ThreadPoolExecutor(1, "r3dg-batches")

    def __call__(self, item: Item) -> Answer:
        answer: Future[Answer] = Future()
        with self.queue_lock:
            self.waiting.append((item, answer))
        self.thread.submit(self._serve_all)
        return answer.result()

    def _serve_all(self) -> None:
        while self.waiting:
            self._serve(self._take())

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
        items, futures = [item for item, _ in batch], [future for _, future in batch]
        try:
            answers = list(zip(futures, self.run(items), strict=True))
        except Exception as error:
            if len(batch) == 1:
                futures[0].set_exception(error)
            elif is_out_of_memory(error):
                self.budget = len(batch) * max(map(self.size, items)) / 2
                with self.queue_lock:
                    self.waiting[:0] = batch
            else:  # one item's fault must not fail those that came with it
                for entry in batch:
                    self._serve([entry])
            return
        for future, answer in answers:
            future.set_result(answer)
