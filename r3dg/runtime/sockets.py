"""A local socket, through which several processes call one: the workers call the GPU's owner."""

import os
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path
from tempfile import gettempdir
from threading import Thread

from r3dg.errors import Died
from r3dg.runtime.calls import Caller, Handler, answer_calls

BACKLOG = 256
ENDED = "the GPU's process ended"


@dataclass(frozen=True)
class Address:
    """Where a process takes calls, and the secret that a caller must know."""

    name: str
    secret: bytes = field(repr=False)

    def connect(self) -> Caller:
        try:
            connection = Client(self.name, authkey=self.secret)
        except (OSError, EOFError) as error:
            raise Died(ENDED) from error
        return Caller(connection, lambda: ENDED)

    def remove(self) -> None:
        """Deletes the socket's file, which outlives a process that is killed."""
        if sys.platform != "win32":
            Path(self.name).unlink(missing_ok=True)


def listen(handler: Handler) -> Address:
    """Answers calls in the background from now on. Each address is new, since Windows may still hold a dead one."""
    name = f"r3dg-{secrets.token_hex(8)}"
    name = rf"\\.\pipe\{name}" if sys.platform == "win32" else str(Path(gettempdir(), name))
    address = Address(name, secrets.token_bytes())
    listener = Listener(address.name, backlog=BACKLOG, authkey=address.secret)

    def accept_callers() -> None:
        try:
            while True:
                with suppress(ConnectionError, EOFError, AuthenticationError):  # a worker may die as it connects
                    Thread(target=answer_calls, args=(listener.accept(), handler), daemon=True).start()
        finally:
            os._exit(1)  # callers would wait for ever

    Thread(target=accept_callers, name="r3dg-socket", daemon=True).start()
    return address
