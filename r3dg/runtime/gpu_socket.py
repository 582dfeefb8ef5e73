"""Calls to the process that owns the GPU, over a local socket."""

import os
import secrets
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from r3dg.runtime import watchdog
from r3dg.runtime.child import Died, attempt

BACKLOG = 256
_connections = threading.local()  # a call waits for its batch, so each thread needs its own


class GpuSocket:
    """An owner that takes a dead one's place has a new address, since Windows may still hold the old one."""

    def __init__(self) -> None:
        self.secret, self.address = secrets.token_bytes(), ""

    def call(self, network: str, *arguments: object) -> Any:
        address, own = self.address, vars(_connections)
        try:
            with watchdog.during("wait"):  # a call that stalls ends the owner, by its own watchdog
                if address not in own:
                    own[address] = Client(address, authkey=self.secret)
                own[address].send((network, arguments))
                answer = own[address].recv()
        except (OSError, EOFError) as error:
            own.pop(address, None)
            raise Died("the GPU's process ended") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def listen(self, run: Callable[[str, tuple[object, ...]], object]) -> None:
        """The owner's end. From now on, threads in the background answer each call with `run`."""
        name = f"r3dg-{secrets.token_hex(8)}"
        self.address = rf"\\.\pipe\{name}" if sys.platform == "win32" else str(Path(gettempdir(), name))
        listener = Listener(self.address, backlog=BACKLOG, authkey=self.secret)
        _allow_many_connections()

        def accept() -> None:
            try:
                while True:
                    with suppress(ConnectionError, EOFError, AuthenticationError):  # a worker may die as it connects
                        threading.Thread(target=answer, args=(listener.accept(),), daemon=True).start()
            finally:
                os._exit(1)  # callers would wait for ever

        def answer(connection: Connection) -> None:
            with suppress(OSError, EOFError), connection:
                while True:
                    connection.send(attempt(partial(run, *connection.recv())))

        threading.Thread(target=accept, name="r3dg-owner", daemon=True).start()

    def remove(self) -> None:
        """Deletes the socket's file, which outlives a process that is killed."""
        if self.address and sys.platform != "win32":
            Path(self.address).unlink(missing_ok=True)


def _allow_many_connections() -> None:
    """The workers of a machine with 128 cores have more threads than the usual limit of 1,024 open files."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
