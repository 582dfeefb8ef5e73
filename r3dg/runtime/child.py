"""An object in another Python process, whose methods any number of threads can call at once.

It is a plain subprocess because multiprocessing would run the user's script again in the child.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import IO, Any

from r3dg.errors import Died, InternalError, R3DGError, first_line
from r3dg.runtime import progress
from r3dg.runtime.calls import Caller, answer_calls, result_or_error

MAKE = "__make__"  # the first call to a child, which builds its object
EXIT_SECONDS = 5  # for a process to end by itself, once it has closed its pipe


class Child:
    """`make` builds the object in the child, when it is first called and again after the process has died."""

    def __init__(self, make: Callable[[], object], environment: Mapping[str, str] | None = None) -> None:
        self._make, self._environment = make, dict(environment or {})
        self._lock, self._parent_id = Lock(), os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._caller: Caller | None = None
        self._refusal: Exception | None = None  # what every call raises once it is closed, or could not start

    @property
    def is_closed(self) -> bool:
        return self._refusal is not None

    def call(self, method: str, *arguments: object) -> Any:
        with self._lock:
            if self._refusal:
                raise self._refusal
            if not (self._caller and self._caller.is_connected):
                self._caller = self._start()
            caller = self._caller
        return caller.call(method, *arguments)

    def _start(self) -> Caller:
        try:
            self._process = process = _launch(self._environment)
            assert process.stdout and process.stdin
            caller = Caller(_Pipes(process.stdout, process.stdin), partial(_cause_of_death, process))
            caller.call(MAKE, self._make, progress.log.getEffectiveLevel())
        except (Died, OSError, R3DGError) as error:
            self.close()
            cause = f"A worker process could not start ({first_line(error)}). Check the installation."
            self._refusal = error if isinstance(error, R3DGError) else InternalError(cause)
            raise self._refusal from None
        except BaseException:  # Ctrl-C: the next call starts another process, so this one must not live on
            self._kill()
            raise
        return caller

    def close(self) -> None:
        """Ends the process for good: calls that are under way fail, and do not start it again."""
        self._refusal = InternalError("The pipeline was closed while it was at work.")
        self._kill()

    def _kill(self) -> None:
        if self._process and os.getpid() == self._parent_id:  # a fork does not own it
            self._process.kill()

    __del__ = close


class _Pipes:
    """A connection over a child's standard input and output."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: object) -> None:
        self._outgoing.write(pickle.dumps(message))
        self._outgoing.flush()

    def recv(self) -> Any:
        return pickle.load(self._incoming)

    def close(self) -> None:
        self._incoming.close()
        self._outgoing.close()


def _launch(environment: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    # The child imports this copy of the package, whichever other is installed, and nothing else from its folder.
    folder = str(Path(__file__).parents[2])
    import_this_copy = f"import sys; sys.path.insert(0, {folder!r}); import r3dg; del sys.path[0]"
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"{import_this_copy}; from r3dg.runtime.child import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**environment, **os.environ},
        start_new_session=True,  # Ctrl-C is the parent's to handle
    )


def _cause_of_death(process: "subprocess.Popen[bytes]") -> str:
    with suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_SECONDS)
    process.kill()
    status = process.wait()
    return signal.Signals(-status).name if -status in signal.Signals else f"exit status {status}"


def serve() -> None:
    """The child's main function. The process ends when its parent does, however that went."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions to keep Ctrl-C away
    parent = _Pipes(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a wait on standard input deadlocks native imports
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    target: Any = None

    def handle(method: str, *arguments: Any) -> object:
        nonlocal target
        if method != MAKE:
            return getattr(target, method)(*arguments)
        make, log_level = arguments
        progress.bars_allowed = False
        progress.log.addHandler(progress.Notices())
        progress.log.setLevel(log_level)
        target = make()
        return None

    answer_calls(parent, handle)
    if hasattr(target, "close"):
        result_or_error(target.close)
    os._exit(0)
