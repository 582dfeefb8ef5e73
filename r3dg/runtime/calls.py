"""Calls to another process. Workers, the converter and the GPU's owner all take them in this one way.

Each call has a number, so any number of threads can share one connection and get their answers in any order.
`child` provides a connection over pipes, and `sockets` one that several processes can open.
"""

import os
import pickle
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Lock, Thread
from typing import Any, Protocol

from r3dg.errors import Died, R3DGError, RecordingFault, internal
from r3dg.runtime import progress

Handler = Callable[..., object]  # takes a method's name and its arguments
CONNECTION_LOST = (OSError, EOFError, pickle.UnpicklingError)


class Connection(Protocol):
    """Carries pickled messages in both directions."""

    def send(self, message: Any, /) -> None: ...
    def recv(self) -> Any: ...
    def close(self) -> None: ...


class Caller:
    """The calling end of a connection. When that is lost, `cause_of_death` says why, and all calls raise `Died`."""

    def __init__(self, connection: Connection, cause_of_death: Callable[[], str]) -> None:
        self._connection, self._cause_of_death = connection, cause_of_death
        self._lock, self._numbers = Lock(), count()
        self._unanswered: dict[int, Future[Any]] = {}
        self._cause: str | None = None
        Thread(target=self._receive_answers, name="r3dg-answers", daemon=True).start()

    @property
    def is_connected(self) -> bool:
        return self._cause is None

    def call(self, method: str, *arguments: object) -> Any:
        """Returns the method's result, or raises its error."""
        answer: Future[Any] = Future()
        pickled_arguments = pickle.dumps(arguments)
        with self._lock:
            if not self.is_connected:
                raise Died(self._cause)
            number = next(self._numbers)
            self._unanswered[number] = answer
            with suppress(OSError):  # `_receive_answers` reports a lost connection
                self._connection.send((number, method, pickled_arguments))
        return answer.result()

    def _receive_answers(self) -> None:
        try:
            with suppress(*CONNECTION_LOST):
                while True:
                    number, result = self._connection.recv()
                    answer = self._unanswered.pop(number)
                    if isinstance(result, Exception):
                        answer.set_exception(result)
                    else:
                        answer.set_result(result)
        finally:
            self._fail_unanswered_calls(self._cause_of_death())

    def _fail_unanswered_calls(self, cause: str) -> None:
        with self._lock:
            self._cause = cause
            with suppress(OSError):
                self._connection.close()
            for answer in self._unanswered.values():
                answer.set_exception(Died(cause))


def answer_calls(connection: Connection, handler: Handler) -> None:
    """The answering end. It runs each call on a thread of its own, and returns when the caller has gone."""
    lock, is_open = Lock(), True

    def handle(method: str, pickled_arguments: bytes) -> object:
        return handler(method, *pickle.loads(pickled_arguments))

    def answer(number: int, method: str, pickled_arguments: bytes) -> None:
        try:
            result = result_or_error(partial(handle, method, pickled_arguments))
            with lock, suppress(OSError):  # the caller may have gone meanwhile
                if is_open:
                    connection.send((number, result))
        except BaseException:  # an answer that never came would leave the caller waiting
            os._exit(1)

    with suppress(*CONNECTION_LOST):
        while True:
            Thread(target=answer, args=connection.recv(), daemon=True).start()
    with lock, suppress(OSError):
        is_open = False
        connection.close()


def result_or_error(call: Callable[[], object]) -> object:
    """The call's result, or its error in a form that another process can load and show."""
    try:
        return call()
    except (R3DGError, RecordingFault, Died, OSError) as error:
        return error
    except Exception as error:
        progress.log.debug("%s", traceback.format_exc())
        return internal(error)
