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
from r3dg.errors import ModelError, R3DGError, UsageError, fault_of, first_line
from r3dg.runtime import gpu, progress, watchdog
from r3dg.runtime.child import Child, Died
from r3dg.runtime.gpu_socket import GpuSocket
from r3dg.runtime.lazy import Once


class Owner:
    """`make` builds the consumer whose networks it runs."""

    def __init__(self, make: Callable[[], Consumer]) -> None:
        self.socket = GpuSocket()
        self.child = Child(partial(_Host, make, self.socket), {"PYTHONWARNINGS": "ignore"})
        self.lock, self.is_running = RLock(), False

    def start(self) -> str | None:
        """Starts the process unless it is running. Returns what keeps the GPU from working, if anything."""
        with self.lock:
            was_running, self.is_running = self.is_running, False
            try:
                problem, address = self.child.call("start")
            except Died as death:
                if was_running:  # it died of an earlier call
                    return self.start()
                return f"its process died ({death})"
            if address != self.socket.address:
                self.socket.remove()
                self.socket.address = address
            self.is_running = problem is None
            return problem

    def close(self) -> None:
        self.child.close()
        self.socket.remove()


class _Host:
    """The owner's end."""

    def __init__(self, make: Callable[[], Consumer], socket: GpuSocket) -> None:
        self.consumer, self.socket = make(), socket
        self.problem = Once(self._start)

    def start(self) -> tuple[str | None, str]:
        """What keeps the GPU from working, if anything, and the address at which it takes calls."""
        return self.problem(), self.socket.address

    def close(self) -> None:
        """Called when the user's process has ended without closing the owner."""
        self.socket.remove()

    def _start(self) -> str | None:
        """Loads and tries every network, so that a GPU which cannot run one is known before any work is done."""
        try:
            with watchdog.during("work"):
                if problem := self._gpu_problem():
                    return problem
                self.consumer.load_networks()
            self.socket.listen(self._run)
        except (ModelError, UsageError):  # a model that cannot be had, or does not fit, is no fault of the GPU
            raise
        except Exception as error:
            progress.log.debug("%s", traceback.format_exc())
            return f"{type(error).__name__}: {first_line(error)}"
        return None

    def _run(self, network: str, arguments: tuple[object, ...]) -> object:
        try:
            with watchdog.during("work"):
                return self.consumer.network(network)(*arguments)
        except (R3DGError, OSError):
            raise
        except Exception as error:
            progress.log.debug("%s", traceback.format_exc())
            if self._gpu_problem():  # a kernel's fault would fail every later call
                os._exit(1)
            raise fault_of(error) from error

    def _gpu_problem(self) -> str | None:
        compute = self.consumer.compute
        return gpu.problem(compute.device) if compute.cuda else None
