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
from r3dg.errors import Died, InternalError, ModelError, R3DGError, RecordingFault, UsageError, first_line
from r3dg.runtime import gpu, progress, watchdog
from r3dg.runtime.child import Child
from r3dg.runtime.lazy import Once
from r3dg.runtime.sockets import Address, listen


class GpuUnusable(R3DGError):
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
                address = self._child.call("start")
            except GpuUnusable:
                self._forget_address()
                raise
            except Died as death:
                if not self._address:
                    raise GpuUnusable(f"its process died ({death})") from death
                self._forget_address()  # it was running, and died of an earlier call
                return self.start()
            if address != self._address:
                self._forget_address()
            self._address = address
            return address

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

    def _start(self) -> Address:
        """Returns its address, or raises `GpuUnusable`.

        It loads and tries every network, so that a GPU which cannot run one is known before any work is done.
        """
        try:
            with watchdog.during("work"):
                if problem := self._gpu_problem():
                    raise GpuUnusable(problem)
                self._consumer.load_networks()
            self._address = listen(self._run_network)
        except GpuUnusable:
            raise
        except (ModelError, UsageError):  # a model that cannot be had, or does not fit, is no fault of the GPU
            raise
        except Exception as error:
            progress.log.debug("%s", traceback.format_exc())
            raise GpuUnusable(f"{type(error).__name__}: {first_line(error)}") from error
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
