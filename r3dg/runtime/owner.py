"""Calls to the process that owns the GPU, over a local socket."""

import secrets
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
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


def _new_address() -> str:
    name = f"r3dg-{secrets.token_hex(8)}"
    return rf"\\.\pipe\{name}" if sys.platform == "win32" else str(Path(gettempdir(), name))


@dataclass(frozen=True)
class Line:
    """The socket, and the secret that opens it. An owner that takes a dead one's place listens on the same line."""

    address: str = field(default_factory=_new_address)
    secret: bytes = field(default_factory=secrets.token_bytes, repr=False)

    def call(self, network: str, *arguments: object) -> Any:
        try:
            with watchdog.during("wait"):  # a call that stalls ends the owner, by its own watchdog
                connection = self._connection()
                connection.send((network, arguments))
                answer = connection.recv()
        except (OSError, EOFError) as error:
            raise Died("the GPU's process ended") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _connection(self) -> Connection:
        """This thread's. One with something to read between calls has been closed by its owner's death."""
        own = vars(_connections)
        with suppress(KeyError, OSError):
            if not own[self.address].poll():
                return own[self.address]
        own[self.address] = Client(self.address, authkey=self.secret)
        return own[self.address]

    def listen(self, run: Callable[[str, tuple[object, ...]], object]) -> None:
        """The owner's end. From now on, threads in the background answer each call with `run`."""
        self.remove()
        listener = Listener(self.address, backlog=BACKLOG, authkey=self.secret)

        def accept() -> None:
            while True:
                with suppress(OSError, EOFError, AuthenticationError):  # a worker may die while it connects
                    threading.Thread(target=answer, args=(listener.accept(),), daemon=True).start()

        def answer(connection: Connection) -> None:
            with suppress(OSError, EOFError), connection:
                while True:
                    connection.send(attempt(partial(run, *connection.recv())))

        threading.Thread(target=accept, name="r3dg-owner", daemon=True).start()

    def remove(self) -> None:
        """Deletes the socket's file, which outlives a process that is killed."""
        if sys.platform != "win32":
            Path(self.address).unlink(missing_ok=True)
