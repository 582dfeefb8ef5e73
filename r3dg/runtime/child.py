"""An object in another Python process, whose methods any number of threads can call at once.

It is a plain subprocess because multiprocessing would run the user's script again in the child.
"""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from r3dg.errors import InternalError, R3DGError, RecordingFault, first_line, internal
from r3dg.runtime import progress


class Died(Exception):
    """The process ended before it answered. The message says how."""


class Child:
    """`make` builds the object there, when it is first needed and again after the process has died."""

    def __init__(self, make: Callable[[], object], environment: Mapping[str, str] | None = None) -> None:
        self.make, self.environment = make, dict(environment or {})
        self.lock = Lock()
        self.link: _Link | None = None
        self.refusal: Exception | None = None  # once it is closed, or could not start

    def call(self, method: str, *arguments: object) -> Any:
        with self.lock:
            if self.refusal:
                raise self.refusal
            link = self.link if self.link and self.link.alive else self._start()
        return link.ask(method, arguments)

    def _start(self) -> "_Link":
        try:
            self.link = link = _Link(self.environment)
            link.ask("", (self.make, progress.log.getEffectiveLevel()))
        except (Died, OSError, R3DGError) as error:
            self.close()
            cause = f"A worker process could not start ({first_line(error)}). Check the installation."
            self.refusal = error if isinstance(error, R3DGError) else InternalError(cause)
            raise self.refusal from None
        return link

    def close(self) -> None:
        """For good: calls that are under way fail, and do not start it again."""
        self.refusal = InternalError("The pipeline was closed while it was at work.")
        if self.link:
            self.link.kill()

    __del__ = close


class _Link:
    """One process, and the answers that it still owes."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        # This copy of the package, whichever other is installed, and nothing else from the folder that holds it.
        own_copy = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); import r3dg; del sys.path[0]"
        start = f"{own_copy}; from r3dg.runtime.child import serve; serve()"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**environment, **os.environ},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self.parent, self.alive = os.getpid(), True
        self.lock, self.numbers = Lock(), count()
        self.owed: dict[int, Future[Any]] = {}
        self.listener = Thread(target=self._listen, name="r3dg-child", daemon=True)
        self.listener.start()

    def ask(self, method: str, arguments: tuple[object, ...]) -> Any:
        assert self.process.stdin
        answer: Future[Any] = Future()
        with self.lock:
            if not self.alive:
                raise Died(self._ending())
            self.owed[number := next(self.numbers)] = answer
            with suppress(OSError):  # the listener reports a death
                pickle.dump((number, method, pickle.dumps(arguments)), self.process.stdin)
                self.process.stdin.flush()
        return answer.result()

    def _listen(self) -> None:
        assert self.process.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            while True:
                number, value = pickle.load(self.process.stdout)
                answer = self.owed.pop(number)
                answer.set_exception(value) if isinstance(value, Exception) else answer.set_result(value)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()
        with self.lock:
            with suppress(OSError), self.process:  # closes the pipes, and waits
                self.alive = False
            for answer in self.owed.values():
                answer.set_exception(Died(self._ending()))

    def _ending(self) -> str:
        status = self.process.wait()
        return signal.Signals(-status).name if status < 0 else f"exit status {status}"

    def kill(self) -> None:
        if os.getpid() == self.parent:  # a fork does not own it
            self.alive = False
            self.process.kill()


def attempt(call: Callable[[], object]) -> object:
    """The call's result, or its error in a form that another process can load and show."""
    try:
        return call()
    except (R3DGError, RecordingFault, Died, OSError) as error:
        return error
    except Exception as error:
        progress.log.debug("%s", traceback.format_exc())
        return internal(error)


def serve() -> None:
    """The child's end. It ends when the parent does, however that went."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions to keep Ctrl-C away
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a wait on standard input deadlocks native imports
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    lock, made = Lock(), list[object]()

    def perform(method: str, packed: bytes) -> object:
        if method:
            return getattr(made[0], method)(*pickle.loads(packed))
        make, level = pickle.loads(packed)
        progress.bars_allowed = False
        progress.log.addHandler(progress.Notices())
        progress.log.setLevel(level)
        made.append(make())
        return None

    def answer(number: int, method: str, packed: bytes) -> None:
        try:
            message = pickle.dumps((number, attempt(partial(perform, method, packed))))
            with lock:
                answers.write(message)
                answers.flush()
        except BaseException:  # an answer that never came would leave the parent waiting
            os._exit(1)

    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            Thread(target=answer, args=pickle.load(requests)).start()
    if made and hasattr(made[0], "close"):
        attempt(made[0].close)
    os._exit(0)
