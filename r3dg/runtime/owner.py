"""One process owns the GPU and runs the networks for all workers, so that their calls share batches and weights."""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any

from r3dg.runtime import watchdog
from r3dg.runtime.child import attempt

BACKLOG = 256
_connections = threading.local()  # a call waits for its batch, so each thread needs its own


@dataclass(frozen=True)
class Line:
    """A worker's way to the owner: a local socket, and the secret that opens it."""

    address: str
    secret: bytes

    def call(self, network: str, *arguments: object) -> Any:
        if self.address not in (own := vars(_connections)):
            own[self.address] = Client(self.address, authkey=self.secret)
        with watchdog.during("download"):  # the owner may have to fetch and convert the network first
            own[self.address].send((network, arguments))
            answer = own[self.address].recv()
        if isinstance(answer, Exception):
            raise answer
        return answer


class Owner:
    """`networks` gives the function that a name stands for."""

    def __init__(self, networks: Callable[[str], Callable[..., Any]]) -> None:
        secret = secrets.token_bytes(32)
        self.networks, self.listener, self.closed = networks, Listener(backlog=BACKLOG, authkey=secret), False
        self.line = Line(str(self.listener.address), secret)
        threading.Thread(target=self._accept, name="r3dg-owner", daemon=True).start()

    def _accept(self) -> None:
        with self.listener:
            while not self.closed:
                with suppress(OSError, EOFError, AuthenticationError):  # a worker may die while it connects
                    threading.Thread(target=self._serve, args=(self.listener.accept(),), daemon=True).start()

    def _serve(self, connection: Connection) -> None:
        with suppress(OSError, EOFError), connection:
            while True:
                connection.send(attempt(partial(self._run, *connection.recv())))

    def _run(self, network: str, arguments: tuple[object, ...]) -> Any:
        return self.networks(network)(*arguments)

    def close(self) -> None:
        self.closed = True
        with suppress(OSError):
            Client(self.line.address).close()  # wakes the thread that waits for connections
