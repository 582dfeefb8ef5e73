"""Spreads a batch's files over workers, here or on a cluster, and returns their outcomes in order.

A worker is a process with one copy of the models. Its threads take windows from whichever files it has open, so a
long video fills it as a folder does. With a GPU, workers only decode, and its owner runs the networks for them.
"""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from threading import RLock

from r3dg.engine.consumer import Consumer
from r3dg.engine.gpu_owner import GpuOwner, GpuUnusable
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.options import Options
from r3dg.engine.worker import Gate, Worker
from r3dg.runtime import gpu, progress, watchdog
from r3dg.runtime.child import Child
from r3dg.runtime.compute import Compute
from r3dg.runtime.threads import Threads

THREADS_PER_WORKER = 8  # more would wait for Python's lock
THREADS_PER_WORKER_WITH_GPU = 4
OPEN_FILES_WITH_GPU = 32  # in each worker: a GPU batches across the files that the workers have open
HANG_SECONDS = 600  # without a finished stage
FILES_AHEAD = 256  # that may be done while an earlier one is not


class Pool[C: Consumer]:
    """`make` builds a consumer in each process.

    `local_consumer` is that of this process. It answers for files that are already done, so a finished batch starts
    no worker and no GPU.
    """

    def __init__(self, make: Callable[[Options], C], options: Options, ray_address: str | None) -> None:
        self.options, self.ray_address = options, ray_address
        self.workers: list[Worker] = []
        self._make = make
        self._lock, self._open_batches = RLock(), 0
        self._free_slots: SimpleQueue[Worker] = SimpleQueue()  # each worker, once for each file that it can still take
        self._use_device("cpu" if ray_address else options.device)

    def _use_device(self, device: str) -> None:
        compute = Compute.planned(device, self.options.precision, self.options.workers)
        options = replace(self.options, compute=compute)
        self.local_consumer = self._make(replace(options, has_gpu_owner=compute.batched))
        make_owners_consumer = partial(_with_watchdog, self._make, HANG_SECONDS, options)
        self._gpu_owner = GpuOwner(make_owners_consumer) if compute.batched else None

    def start_gpu(self, jobs: Sequence[Job]) -> None:
        """Starts the GPU's owner, unless the jobs are all done. If that fails, `local_consumer` is replaced."""
        if not self._gpu_owner or all(map(self.local_consumer.outcome_without_work, jobs)):
            return
        with self._lock:
            if not self._gpu_owner:  # another thread has just fallen back to the CPU
                return
            try:
                self.local_consumer.networks.use_owner(self._gpu_owner.start())
            except GpuUnusable as problem:
                device = self.options.device
                self.close()
                self._use_device("cpu" if device == "auto" else device)  # a named GPU is tried again at the next call
                gpu.fall_back_or_raise(device, str(problem))

    def outcomes(self, jobs: Sequence[Job]) -> Generator[Outcome, None, None]:
        """Yields each job's outcome, in order. Several batches may be under way at once."""
        self.start_gpu(jobs)
        with self._lock:
            if not self.workers:
                self._start_workers(len(jobs))
            self._open_batches += 1
            free_slots = self._free_slots
            capacity = sum(worker.capacity for worker in self.workers)

        def work(job: Job) -> Outcome:
            outcome = self.local_consumer.outcome_without_work(job)
            if outcome is None:
                worker = free_slots.get()
                try:
                    outcome = worker.work(job)
                finally:
                    free_slots.put(worker)
            bar.advance()
            return outcome

        try:
            with (
                progress.bar(f"{len(jobs)} files", len(jobs)) as bar,
                closing(Threads(capacity, ahead=capacity + FILES_AHEAD)) as threads,
            ):
                for job, outcome in zip(jobs, threads.map(work, jobs), strict=True):
                    self.local_consumer.warn_once(job, outcome.recording)
                    yield outcome
        except BaseException:
            with self._lock:
                if self._open_batches == 1:  # nobody wants the files that are still open
                    self._stop_workers()
            raise
        finally:
            with self._lock:
                self._open_batches -= 1

    def _start_workers(self, job_count: int) -> None:
        self.workers = self._cluster_workers(self.ray_address) if self.ray_address else self._local_workers(job_count)
        self._free_slots = SimpleQueue()
        for _ in range(self.workers[0].capacity):
            for worker in self.workers:
                self._free_slots.put(worker)

    def _cluster_workers(self, address: str) -> list[Worker]:
        from r3dg.engine.cluster import start_actors

        actors, options = start_actors(address, partial(_with_watchdog, self._make, HANG_SECONDS), self.options)
        capacity = _capacity(options.workers or 1, has_gpu=options.device != "cpu")
        return [Worker(actor, capacity) for actor in actors]

    def _local_workers(self, job_count: int) -> list[Worker]:
        compute = self.local_consumer.compute
        most_threads = THREADS_PER_WORKER_WITH_GPU if compute.batched else THREADS_PER_WORKER
        count = min(job_count, math.ceil(compute.workers / most_threads))
        compute = replace(compute, workers=math.ceil(compute.workers / count))
        capacity = _capacity(compute.workers, has_gpu=compute.batched)

        self.local_consumer.fetch_optional_files()
        options = replace(self.local_consumer.options, compute=compute, ask_hub=False)
        make = partial(_with_watchdog, self._make, HANG_SECONDS, options)
        shared_gate = Gate(count * capacity) if self._gpu_owner else None
        children = [Child(make, {"OPENBLAS_NUM_THREADS": "1"}) for _ in range(count)]
        return [Worker(child, capacity, shared_gate, self._gpu_owner) for child in children]

    def stop_idle_workers(self) -> None:
        """Ends the workers, unless a batch needs them. The next batch starts new ones."""
        with self._lock:
            if not self._open_batches:
                self._stop_workers()

    def _stop_workers(self) -> None:
        for worker in self.workers:
            worker.remote.close()
        self.workers = []

    def close(self) -> None:
        """Ends the workers, and the GPU's process for good."""
        with self._lock:
            self._stop_workers()
            if self._gpu_owner:
                self._gpu_owner.close()


def _capacity(threads: int, *, has_gpu: bool) -> int:
    """How many files a worker has open at once."""
    return OPEN_FILES_WITH_GPU if has_gpu else threads + 1


def _with_watchdog(make: Callable[[Options], Consumer], patience_seconds: float, options: Options) -> Consumer:
    """Builds the consumer of a process that ends itself if it hangs."""
    watchdog.enable(patience_seconds)
    return make(options)
