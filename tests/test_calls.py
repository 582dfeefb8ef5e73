"""Calls to another process, over a child's pipes and over a socket."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from threading import Barrier

import psutil
import pytest

from r3dg.engine.networks import Networks, NetworkSpec
from r3dg.errors import DataError, Died
from r3dg.runtime.calls import Caller
from r3dg.runtime.child import Child
from r3dg.runtime.compute import Compute
from r3dg.runtime.sockets import listen


def remote(handler):
    """Networks whose calls go through a socket, to `handler`."""
    networks = Networks({"echo": NetworkSpec(list, uses_gpu=True)}, Compute("cpu", "int8"), are_remote=True)
    networks.use_owner(listen(handler))
    return networks


def test_calls_that_share_a_connection_run_at_once_and_get_their_own_answers():
    all_have_come = Barrier(20, timeout=30)

    def handler(name, number):
        all_have_come.wait()
        return name, number

    with ThreadPoolExecutor(20) as threads:
        assert list(threads.map(remote(handler)["echo"], range(20))) == [("echo", number) for number in range(20)]


def test_an_error_reaches_the_caller_and_a_lost_connection_is_opened_again():
    class Unloadable:
        def __reduce__(self):
            return os.stat, ("",)  # an OSError when it is unpickled

    def handler(_, wanted):
        if wanted == "error":
            raise DataError("No such row.")
        return Unloadable() if wanted == "rubbish" else wanted

    echo = remote(handler)["echo"]
    with pytest.raises(DataError, match="No such row"):
        echo("error")
    with pytest.raises(Died):
        echo("rubbish")
    assert echo("fine") == "fine"


@pytest.mark.skipif(sys.platform != "linux", reason="needs real-time signals")
def test_a_child_that_dies_of_a_signal_without_a_name_is_started_again():
    child = Child(partial(import_module, "os"))
    first = child.call("getpid")
    with pytest.raises(Died, match="exit status"):
        child.call("kill", first, signal.SIGRTMIN + 1)
    assert child.call("getpid") != first
    child.close()


def test_a_result_that_cannot_be_sent_ends_the_call():
    with pytest.raises(Died, match="exit status 1"):
        Child(partial(import_module, "ctypes")).call("c_char_p", b"a pointer cannot be pickled")


def test_ctrl_c_while_a_child_starts_leaves_no_process(monkeypatch):
    before, started = set(psutil.Process().children()), []

    def interrupted(*_):
        started.extend(set(psutil.Process().children()) - before)
        raise KeyboardInterrupt

    monkeypatch.setattr(Caller, "call", interrupted)
    child = Child(partial(time.sleep, 600))
    with pytest.raises(KeyboardInterrupt):
        child.call("anything")
    gone, alive = psutil.wait_procs(started, timeout=30)
    assert (len(gone), alive) == (1, [])
