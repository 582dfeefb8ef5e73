"""Spreads a batch's files over workers, here or on a cluster, and returns their outcomes in order.

A worker is a process with one copy of the models. Its threads take windows from whichever files it has open, so a
long video fills it as a folder does. With a GPU, workers only decode, and this process runs the networks for them.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import Lock, RLock, Semaphore
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from r3dg.errors import InternalError
from r3dg.pipeline.consumer import Consumer, failed
from r3dg.pipeline.jobs import Job, Outcome
from r3dg.pipeline.options import Options
from r3dg.runtime import progress, watchdog
from r3dg.runtime.child import Child, Died
from r3dg.runtime.threads import Threads

if TYPE_CHECKING:
    from r3dg.runtime.owner import Owner

C = TypeVar("C", bound=Consumer)
PROCESS_THREADS = 8  # more would wait for Python's lock
DECODING_THREADS, BATCHED_FILES = 4, 32  # a GPU batches across the files that the workers have open
HANG_SECONDS = 600  # without a finished stage
LONE_TRIES = 2
AHEAD = 256  # files that may be done while an earlier one is not


class Remote(Protocol):
    """A consumer in another process."""

    def call(self, method: str, *arguments: object) -> Any: ...
    def close(self) -> None: ...


class Worker:
    def __init__(self, remote: Remote, files: int) -> None:
        self.remote, self.files = remote, files
        self.room, self.door = Semaphore(files), Lock()

    def work(self, job: Job) -> Outcome:
        """If the process dies, each file that it had open is tried alone, to learn which it was."""
        for alone in [False] + [True] * LONE_TRIES:
            try:
                with self._entered(self.files if alone else 1):
                    return self.remote.call("work", job.absolute())
            except Died as death:
                cause = f"The worker process crashed or hung ({death}). If memory was not short, report this."
        return Outcome(failed(job, InternalError(cause)))

    @contextmanager
    def _entered(self, places: int) -> Iterator[None]:
        with self.door:
            for _ in range(places):
                self.room.acquire()
        try:
            yield
        finally:
            self.room.release(places)


class Pool(Generic[C]):
    """`local` answers for files that are already done, so a finished batch starts no worker."""

    def __init__(self, make: Callable[[Options], C], options: Options, ray_address: str | None) -> None:
        self.make, self.options, self.ray_address = make, options, ray_address
        self.local = make(replace(options, device="cpu") if ray_address else options)
        self.lock, self.batches = RLock(), 0
        self.workers: list[Worker] = []
        self.owner: Owner | None = None
        self.places: SimpleQueue[Worker] = SimpleQueue()  # each worker, once for each file that it can still take

    def outcomes(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        """Several batches may be under way at once."""
        with self.lock:
            if not self.workers:
                self._hire(len(jobs))
            self.batches += 1
            places, files = self.places, sum(worker.files for worker in self.workers)

        def work(job: Job) -> Outcome:
            if not (outcome := self.local.finished(job)):
                worker = places.get()
                try:
                    outcome = worker.work(job)
                finally:
                    places.put(worker)
            bar.advance()
            return outcome

        try:
            with (
                progress.bar(f"{len(jobs)} files", len(jobs)) as bar,
                closing(Threads(files, files + AHEAD)) as threads,
            ):
                for job, outcome in zip(jobs, threads.map(work, jobs), strict=True):
                    self.local.note_missing_voices(job, outcome.recording)
                    yield outcome
        except BaseException:
            self.rest(own_batches=1)  # nobody wants the files that are still open
            raise
        finally:
            with self.lock:
                self.batches -= 1

    def _hire(self, jobs: int) -> None:
        if self.ray_address:
            from r3dg.pipeline.executors.cluster import actors

            hired = actors(self.ray_address, partial(_watched, self.make, HANG_SECONDS), self.options)
            self.workers = [
                Worker(actor, _open_files(own.workers or 1, batched=own.device != "cpu")) for actor, own in hired
            ]
        else:
            compute = self.local.compute
            count = min(jobs, math.ceil(compute.workers / (DECODING_THREADS if compute.batched else PROCESS_THREADS)))
            compute = replace(compute, workers=math.ceil(compute.workers / count))
            options = replace(self.options, device=compute.device, workers=compute.workers)
            if compute.batched:
                from r3dg.runtime.owner import Owner

                self.owner = Owner(self.local.network)
                options = replace(options, owner=(self.owner.line, compute))
            make, files = (
                partial(_watched, self.make, HANG_SECONDS, options),
                _open_files(compute.workers, batched=compute.batched),
            )
            self.workers = [Worker(Child(make, {"OPENBLAS_NUM_THREADS": "1"}), files) for _ in range(count)]
        self.places = SimpleQueue()
        for _ in range(self.workers[0].files):
            for worker in self.workers:
                self.places.put(worker)

    def rest(self, own_batches: int = 0) -> None:
        """Ends the workers, unless another batch needs them. The next batch starts new ones."""
        with self.lock:
            if self.batches <= own_batches:
                for worker in self.workers:
                    worker.remote.close()
                if self.owner:
                    self.owner.close()
                self.workers, self.owner = [], None


def _open_files(threads: int, *, batched: bool) -> int:
    return BATCHED_FILES if batched else threads + 1


def _watched(make: Callable[[Options], Consumer], patience_seconds: float, options: Options) -> Consumer:
    watchdog.enable(patience_seconds)
    return make(options)
