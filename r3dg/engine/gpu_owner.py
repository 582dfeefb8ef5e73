"""The process that owns the GPU. It runs the networks for all workers, so that their calls share batches and weights.

It is never the user's own process. CUDA does not survive a fork, and after a kernel has stalled or faulted, only a new
process can use the GPU again.
"""

import os
import traceback
from collections.abc import Callable
from functools import partial
from threading import RLock

from r3dg.engine.consumer import Consumer
from r3dg.engine.faults import classifying_faults
from r3dg.errors import Died, InternalError, ModelError, RecordingFault, UsageError, first_line
from r3dg.runtime import gpu, progress, watchdog
from r3dg.runtime.child import Child
from r3dg.runtime.lazy import Once
from r3dg.runtime.sockets import Address, listen


class GpuUnusable(Exception):
    """The GPU cannot run the networks. The message is the cause."""


class GpuOwner:
    """Starts and ends that process. `make` builds the consumer whose networks it runs."""

    def __init__(self, make: Callable[[], Consumer]) -> None:
        self._child = Child(partial(_NetworkServer, make), {"PYTHONWARNINGS": "ignore"})
        self._lock = RLock()
        self._address: Address | None = None

    def start(self) -> Address:
        """Starts the process unless it is running, and returns where it takes calls. It may raise `GpuUnusable`."""
        with self._lock:
            try:
                address_or_problem = self._child.call("start")
            except Died as death:
                if not self._address:
                    raise GpuUnusable(f"its process died ({death})") from death
                self._forget_address()  # it was running, and died of an earlier call
                return self.start()
            if address_or_problem != self._address:
                self._forget_address()
            if isinstance(address_or_problem, str):
                raise GpuUnusable(address_or_problem)
            self._address = address_or_problem
            return address_or_problem

    def close(self) -> None:
        self._child.close()
        self._forget_address()

    def _forget_address(self) -> None:
        address, self._address = self._address, None
        if address:
            address.remove()


class _NetworkServer:
    """The object in the owner's process."""

    def __init__(self, make: Callable[[], Consumer]) -> None:
        self._consumer = make()
        self._address: Address | None = None
        self.start = Once(self._start)

    def _start(self) -> Address | str:
        """Returns its address, or what keeps the GPU from working.

        It loads and tries every network, so that a GPU which cannot run one is known before any work is done.
        """
        try:
            with watchdog.during("work"):
                if problem := self._gpu_problem():
                    return problem
                self._consumer.load_networks()
            self._address = listen(self._run_network)
        except (ModelError, UsageError):  # a model that cannot be had, or does not fit, is no fault of the GPU
            raise
        except Exception as error:
            progress.log.debug("%s", traceback.format_exc())
            return f"{type(error).__name__}: {first_line(error)}"
        return self._address

    def close(self) -> None:
        """Called when the user's process has ended without closing the owner."""
        if self._address:
            self._address.remove()

    def _run_network(self, name: str, *arguments: object) -> object:
        try:
            with classifying_faults(), watchdog.during("work"):
                return self._consumer.networks[name](*arguments)
        except (InternalError, RecordingFault):
            if self._gpu_problem():  # a kernel's fault would fail every later call
                os._exit(1)
            raise

    def _gpu_problem(self) -> str | None:
        compute = self._consumer.compute
        return gpu.problem(compute.device) if compute.cuda else None
