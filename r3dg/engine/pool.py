"""Spreads a batch's files over workers, here or on a cluster, and returns their outcomes in order.

A worker is a process with one copy of the models. Its threads take windows from whichever files it has open, so a
long video fills it as a folder does. With a GPU, workers only decode, and its owner runs the networks for them.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import Lock, RLock, Semaphore
from typing import Any, Protocol

from r3dg.engine.consumer import Consumer, crashed
from r3dg.engine.gpu_owner import Owner
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.options import Options
from r3dg.errors import InternalError
from r3dg.runtime import gpu, progress, watchdog
from r3dg.runtime.child import Child, Died
from r3dg.runtime.compute import Compute
from r3dg.runtime.threads import Threads

PROCESS_THREADS = 8  # more would wait for Python's lock
DECODING_THREADS, BATCHED_FILES = 4, 32  # a GPU batches across the files that the workers have open
HANG_SECONDS = 600  # without a finished stage
LONE_TRIES = 2
AHEAD = 256  # files that may be done while an earlier one is not


class Remote(Protocol):
    """A consumer in another process."""

    def call(self, method: str, *arguments: object) -> Any: ...
    def close(self) -> None: ...


class Gate:
    """Admits the files that one crash would take down together: up to `places` at once, or one alone."""

    def __init__(self, places: int) -> None:
        self.places, self.free, self.entering = places, Semaphore(places), Lock()

    @contextmanager
    def entered(self, *, alone: bool) -> Iterator[None]:
        count = self.places if alone else 1
        with self.entering:
            for _ in range(count):
                self.free.acquire()
        try:
            yield
        finally:
            self.free.release(count)


class Worker:
    def __init__(self, remote: Remote, files: int, gate: Gate | None = None, owner: Owner | None = None) -> None:
        self.remote, self.files, self.gate, self.owner = remote, files, gate or Gate(files), owner

    def work(self, job: Job) -> Outcome:
        """If its process or the GPU's dies, each file that was open is tried alone, to learn which it was."""
        for alone in [False] + [True] * LONE_TRIES:
            try:
                with self.gate.entered(alone=alone):
                    return self.remote.call("work", job.absolute(), self._gpu_address())
            except Died as death:
                failure = crashed(job, death)
        return Outcome(failure)

    def _gpu_address(self) -> str:
        """Starts the GPU's process again if it has died."""
        if not self.owner:
            return ""
        if problem := self.owner.start():
            raise InternalError(f"The GPU stopped working: {problem}. The same command resumes.")
        return self.owner.socket.address


class Pool[C: Consumer]:
    """`local` answers for files that are already done, so a finished batch starts no worker and no GPU."""

    def __init__(self, make: Callable[[Options], C], options: Options, ray_address: str | None) -> None:
        self.make, self.options, self.ray_address = make, options, ray_address
        self.lock, self.batches = RLock(), 0
        self.workers: list[Worker] = []
        self.places: SimpleQueue[Worker] = SimpleQueue()  # each worker, once for each file that it can still take
        self._compute_on("cpu" if ray_address else options.device)

    def _compute_on(self, device: str) -> None:
        compute = Compute.planned(device, self.options.precision, self.options.workers)
        options = replace(self.options, compute=compute)
        self.owner = Owner(partial(_watched, self.make, HANG_SECONDS, options)) if compute.batched else None
        self.local = self.make(replace(options, gpu_socket=self.owner.socket) if self.owner else options)

    def start_gpu(self, jobs: Sequence[Job]) -> None:
        """Unless the jobs are all done. If the GPU cannot start, `local` is replaced."""
        if not self.owner or all(map(self.local.finished, jobs)):
            return
        with self.lock:
            if self.owner and (problem := self.owner.start()):
                device = self.options.device
                self.close()
                self._compute_on("cpu" if device == "auto" else device)  # a named GPU is tried again at the next call
                gpu.fall_back_or_raise(device, problem)

    def outcomes(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        """Several batches may be under way at once."""
        self.start_gpu(jobs)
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
            from r3dg.engine.cluster import actors

            hired = actors(self.ray_address, partial(_watched, self.make, HANG_SECONDS), self.options)
            self.workers = [
                Worker(actor, _open_files(own.workers or 1, batched=own.device != "cpu")) for actor, own in hired
            ]
        else:
            self.workers = self._processes(jobs)
        self.places = SimpleQueue()
        for _ in range(self.workers[0].files):
            for worker in self.workers:
                self.places.put(worker)

    def _processes(self, jobs: int) -> list[Worker]:
        compute = self.local.compute
        count = min(jobs, math.ceil(compute.workers / (DECODING_THREADS if compute.batched else PROCESS_THREADS)))
        compute = replace(compute, workers=math.ceil(compute.workers / count))
        files = _open_files(compute.workers, batched=compute.batched)
        # Only this process asks the hub: for YuNet here, and for the voice model when it makes a job's key.
        self.local.extractors.yunet_file()
        make = partial(_watched, self.make, HANG_SECONDS, replace(self.local.options, compute=compute, ask_hub=False))
        shared_gate = Gate(count * files) if self.owner else None
        children = [Child(make, {"OPENBLAS_NUM_THREADS": "1"}) for _ in range(count)]
        return [Worker(child, files, shared_gate, self.owner) for child in children]

    def rest(self, own_batches: int = 0) -> None:
        """Ends the workers, unless another batch needs them. The next batch starts new ones."""
        with self.lock:
            if self.batches <= own_batches:
                for worker in self.workers:
                    worker.remote.close()
                self.workers = []

    def close(self) -> None:
        """Also ends the GPU's process, for good."""
        with self.lock:
            self.rest(own_batches=self.batches)
            if self.owner:
                self.owner.close()


def _open_files(threads: int, *, batched: bool) -> int:
    return BATCHED_FILES if batched else threads + 1


def _watched(make: Callable[[Options], Consumer], patience_seconds: float, options: Options) -> Consumer:
    watchdog.enable(patience_seconds)
    return make(options)
