"""The pool's handle on one worker process, and what happens to a file when that process dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock, Semaphore
from typing import Any, Protocol

from r3dg.engine.faults import crashed
from r3dg.engine.gpu_owner import GpuOwner, GpuUnusable
from r3dg.engine.jobs import Job, Outcome
from r3dg.errors import Died, InternalError
from r3dg.runtime.sockets import Address

TRIES_ALONE = 2


class Remote(Protocol):
    """A consumer in another process: a `Child` on this machine, or an `Actor` on a Ray cluster."""

    def call(self, method: str, *arguments: object) -> Any: ...
    def close(self) -> None: ...


class Gate:
    """Admits the files that one crash would take down together: up to `capacity` at once, or one alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._free_slots, self._entering = capacity, Semaphore(capacity), Lock()

    @contextmanager
    def entered(self, *, alone: bool) -> Iterator[None]:
        slots = self._capacity if alone else 1
        with self._entering:
            for _ in range(slots):
                self._free_slots.acquire()
        try:
            yield
        finally:
            self._free_slots.release(slots)


class Worker:
    """It has up to `capacity` files open. Workers that share a GPU's owner share a `gate` too."""

    def __init__(
        self, remote: Remote, capacity: int, gate: Gate | None = None, gpu_owner: GpuOwner | None = None
    ) -> None:
        self.remote, self.capacity = remote, capacity
        self._gate, self._gpu_owner = gate or Gate(capacity), gpu_owner

    def work(self, job: Job) -> Outcome:
        """If its process or the GPU's dies, each file that was open is tried alone, to learn which was the cause."""
        for attempt in range(1 + TRIES_ALONE):
            try:
                with self._gate.entered(alone=attempt > 0):
                    return self.remote.call("work", job.absolute(), self._gpu_address())
            except Died as death:
                failure = crashed(job, death)
        return Outcome(failure)

    def _gpu_address(self) -> Address | None:
        """Starts the GPU's process again if it has died."""
        if not self._gpu_owner:
            return None
        try:
            return self._gpu_owner.start()
        except GpuUnusable as problem:
            raise InternalError(f"The GPU stopped working: {problem}. The same command resumes.") from None
