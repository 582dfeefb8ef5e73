"""Spreads jobs over workers, here or on a cluster, and returns their outcomes in order."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Protocol

from r3dg.pipeline.consumer import Engine, Outcome
from r3dg.pipeline.executors.local import CUDA_GROUP, LocalWorker, WorkerDied
from r3dg.pipeline.jobs import Job
from r3dg.records import Recording
from r3dg.runtime import progress
from r3dg.runtime.compute import cores

MAX_WORKERS = 8  # each holds its own models
CORES_PER_CUDA_WORKER = 4
RETRIES = 2
AHEAD = 256  # files that may be done while an earlier one is not


class Worker(Protocol):
    group: int  # files that it takes at once

    def run(self, jobs: Sequence[Job]) -> list[Outcome]: ...
    def close(self) -> None: ...


def start_workers(engine: Engine, ray_address: str | None) -> list[Worker]:
    if ray_address is not None:
        from r3dg.pipeline.executors.cluster import ray_workers

        return list(ray_workers(ray_address, engine.setup))
    cuda = engine.compute.cuda
    count = max(1, min(MAX_WORKERS, cores() // (CORES_PER_CUDA_WORKER if cuda else 1)))
    return [LocalWorker(engine.setup, count, CUDA_GROUP if cuda else 1) for _ in range(count)]


def close_all(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.close()


def outcomes(jobs: Sequence[Job], engine: Engine, workers: Sequence[Worker]) -> Iterator[Outcome]:
    """`engine` answers for files that are already done, so a finished batch starts no worker."""
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    stopped = False

    def attempt(worker: Worker, group: Sequence[Job], retries: int = RETRIES) -> list[Outcome]:
        try:
            return worker.run(group)
        except WorkerDied as death:
            if stopped:
                raise
            if retries:  # one at a time, to learn which file it was
                return [outcome for job in group for outcome in attempt(worker, [job], retries - 1)]
            problem = f"{group[0].path} crashed the program that read it ({death}). Copy or export it again."
            return [Outcome(Recording(str(group[0].path), error=problem))]

    def work(group: Sequence[Job]) -> list[Outcome]:
        found = [engine.finished(job) for job in group]
        if missing := [job for job, outcome in zip(group, found, strict=True) if outcome is None]:
            worker = idle.get()
            try:
                made = iter([] if stopped else attempt(worker, missing))
            finally:
                idle.put(worker)
            found = [outcome or next(made) for outcome in found]
        bar.advance(len(group))
        return [outcome for outcome in found if outcome]

    size = workers[0].group
    queue: deque[Future[list[Outcome]]] = deque()
    with progress.bar(f"{len(jobs)} files", len(jobs)) as bar, ThreadPoolExecutor(len(workers)) as threads:
        try:
            for first in range(0, len(jobs), size):
                queue.append(threads.submit(work, jobs[first : first + size]))
                if len(queue) > len(workers) + AHEAD // size:
                    yield from queue.popleft().result()
            while queue:
                yield from queue.popleft().result()
        except BaseException:
            stopped = True
            threads.shutdown(wait=False, cancel_futures=True)
            close_all(workers)
            raise
