"""Workers as Ray actors: one for each GPU, or for each few cores of a cluster without any."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

from r3dg.engine.consumer import Consumer
from r3dg.engine.options import Options
from r3dg.errors import Died, InternalError, UsageError, first_line
from r3dg.runtime import progress
from r3dg.runtime.calls import result_or_error

CORES_PER_ACTOR = 4
START_SECONDS = 120
MAX_CALLS = 64  # that an actor takes at once; the pool sends fewer


class _ConsumerHost:
    """The object in the actor's process."""

    def start(self, make: Callable[[], Consumer]) -> object:
        """Builds the consumer. Returns the error if that fails, and otherwise None."""
        progress.bars_allowed = False
        self.consumer = result_or_error(make)
        return self.consumer if isinstance(self.consumer, Exception) else None

    def call(self, method: str, *arguments: object) -> object:
        return result_or_error(partial(getattr(self.consumer, method), *arguments))


class Actor:
    """A consumer on a node of the cluster. It takes calls as a `Child` does, and is started again if it dies."""

    def __init__(self, ray: Any, make: Callable[[], Consumer], cpus: int, gpus: int) -> None:
        self.ray, self.make, self.lock, self.closed = ray, make, Lock(), False
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_concurrency=MAX_CALLS, scheduling_strategy="SPREAD")
        self.actor_class = remote(_ConsumerHost)
        self._launch()

    def _launch(self) -> None:
        self.handle = self.actor_class.remote()
        self.started = self.handle.start.remote(self.make)

    def wait(self, seconds: float) -> None:
        """Waits until it has started. Raises what keeps it from that, which is never a file's fault."""
        try:
            problem = self.ray.get(self.started, timeout=seconds)
        except self.ray.exceptions.GetTimeoutError as error:
            raise InternalError(
                f"Ray found no free place for a worker in {START_SECONDS} s. See `ray status`."
            ) from error
        except self.ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1].rstrip(".")
            raise InternalError(
                f"A Ray worker could not start ({cause}). Install this package on every node."
            ) from error
        if problem:
            raise problem

    def call(self, method: str, *arguments: object) -> Any:
        with self.lock:
            if self.closed:
                raise InternalError("The pipeline was closed while it was at work.")
            self.wait(START_SECONDS)
            handle = self.handle
        try:
            answer = self.ray.get(handle.call.remote(method, *arguments))
        except self.ray.exceptions.RayError as error:
            with self.lock:
                if self.handle is handle and not self.closed:
                    self.ray.kill(handle)
                    self._launch()
            raise Died(first_line(error)) from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self.closed = True
        if self.ray.is_initialized():
            self.ray.kill(self.handle)


def start_actors(address: str, make: Callable[[Options], Consumer], options: Options) -> tuple[list[Actor], Options]:
    """Returns the actors and the options that they run with.

    Every node must have this package, and see the files at the same paths.
    """
    ray = _connected(address)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise UsageError(f"The Ray cluster at {address} has no CPUs. Add a node.")
    gpu_nodes = [node for node in nodes if node.get("GPU")]
    if gpu_nodes and options.device != "cpu":
        count = sum(int(node["GPU"]) for node in gpu_nodes)
        cpus, gpus = max(1, min(int(node["CPU"] // node["GPU"]) for node in gpu_nodes)), 1
        device = "auto" if options.device == "auto" else "cuda"  # Ray shows each actor its own GPU as the first
    elif options.device.startswith("cuda"):
        raise UsageError(f"The Ray cluster at {address} has no GPU. Use --device cpu.")
    else:
        fewest_cores = int(min(node["CPU"] for node in nodes))
        cpus, gpus = max(1, min(options.workers or CORES_PER_ACTOR, fewest_cores)), 0
        count = sum(int(node["CPU"] // cpus) for node in nodes)
        device = "cpu"
    options = replace(options, device=device, workers=cpus)
    launched = [Actor(ray, partial(make, options), cpus, gpus) for _ in range(count)]
    return _those_that_start(ray, launched), options


def _those_that_start(ray: Any, launched: list[Actor]) -> list[Actor]:
    """Others may be using a part of the cluster, so the batch goes ahead with the actors that it gets."""
    ready, _ = ray.wait([actor.started for actor in launched], num_returns=len(launched), timeout=START_SECONDS)
    kept = [actor for actor in launched if actor.started in ready]
    kept = kept or launched[:1]  # if none has started, waiting for one raises the cause
    try:
        for actor in kept:
            actor.wait(0.1)
    except Exception:
        kept = []
        raise
    finally:
        for actor in launched:
            if actor not in kept:
                actor.close()
    return kept


def _connected(address: str) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise UsageError("--ray-address needs Ray. In the clone, run: pip install '.[cluster]'") from error
    try:
        ray.init(address, ignore_reinit_error=True, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot reach Ray at {address}: {first_line(error)}. Start it with `ray start`.") from error
    return ray
