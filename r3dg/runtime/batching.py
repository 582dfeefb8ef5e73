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
        rows = slice(row, row + len(array))
        other_axes = [slice(size) for size in array.shape[1:]]
        joined[rows, *other_axes] = array
        row += len(array)
    return joined


class Batcher[Item, Answer]:
    """Collects the items of concurrent callers, and passes those of similar size to `run` as one batch.

    A batch starts as soon as the last one has ended, so a lone caller never waits. A batch costs its number of items
    times its largest `size`, and may cost up to `budget`. The budget is halved when memory runs out.
    """

    def __init__(
        self, run: Callable[[list[Item]], Sequence[Answer]], size: Callable[[Item], float], budget: float
    ) -> None:
        self.run = run
        self.size = size
        self.budget = budget
        self.waiting: list[tuple[Item, Future[Answer]]] = []
        self.queue_lock = Lock()
        # Not the callers' threads: cuBLAS keeps a workspace on the GPU for each thread, and cuDNN its plans.
        self.thread = ThreadPoolExecutor(1, "r3dg-batches")

    def __call__(self, item: Item) -> Answer:
        """Returns the answer for one item, once its batch has run."""
        answer: Future[Answer] = Future()
        with self.queue_lock:
            self.waiting.append((item, answer))
        self.thread.submit(self._run_all)
        return answer.result()

    def _run_all(self) -> None:
        while self.waiting:
            self._run_batch(self._take_batch())

    def _take_batch(self) -> list[tuple[Item, "Future[Answer]"]]:
        """Takes the oldest item off the queue, and as many of those nearest to it in size as the budget allows."""
        with self.queue_lock:
            first_item, _ = self.waiting[0]
            first_size = self.size(first_item)
            by_nearness = sorted(self.waiting, key=lambda entry: abs(self.size(entry[0]) - first_size))
            largest = first_size
            count = 1
            for item, _ in by_nearness[1:]:
                largest = max(largest, self.size(item))
                if (count + 1) * largest > self.budget:
                    break
                count += 1
            batch = by_nearness[:count]
            taken = {answer for _, answer in batch}
            self.waiting = [(item, answer) for item, answer in self.waiting if answer not in taken]
        return batch

    def _run_batch(self, batch: list[tuple[Item, "Future[Answer]"]]) -> None:
        """Runs a batch, and hands each caller its answer or its error."""
        items = [item for item, _ in batch]
        futures = [future for _, future in batch]
        try:
            answers = list(zip(futures, self.run(items), strict=True))
        except Exception as error:
            if len(batch) == 1:
                futures[0].set_exception(error)
            elif is_out_of_memory(error):
                self.budget = len(batch) * max(map(self.size, items)) / 2
                with self.queue_lock:
                    self.waiting[:0] = batch  # back to the front of the queue
            else:  # one item's fault must not fail those that came with it
                for entry in batch:
                    self._run_batch([entry])
            return
        for future, answer in answers:
            future.set_result(answer)
