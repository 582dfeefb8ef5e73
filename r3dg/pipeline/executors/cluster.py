"""The batch's workers as Ray actors: one for each GPU, or for each few cores of a cluster without any."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from r3dg.errors import R3DGError, UsageError, first_line
from r3dg.pipeline.consumer import Engine, Outcome, Setup
from r3dg.pipeline.executors.local import CUDA_GROUP, WorkerDied, work_on
from r3dg.pipeline.jobs import Job
from r3dg.runtime import progress
from r3dg.runtime.compute import cores

CORES_PER_ACTOR = 2


class Actor:
    def __init__(self, setup: Setup, cpus: int) -> None:
        progress.bars_allowed = False
        self.engine = Engine(setup, max(1, cores() // cpus))

    def run(self, jobs: Sequence[Job]) -> list[Outcome] | Exception:
        try:
            return work_on(self.engine, jobs)
        except (R3DGError, OSError) as error:
            return error


class RayWorker:
    def __init__(self, ray: Any, setup: Setup, cpus: int, gpus: int) -> None:
        self.ray, self.arguments, self.group = ray, (setup, cpus), CUDA_GROUP if gpus else 1
        self.kind = ray.remote(num_cpus=cpus, num_gpus=gpus, scheduling_strategy="SPREAD")(Actor)
        self.actor: Any = None

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        self.actor = self.actor or self.kind.remote(*self.arguments)
        try:
            answer = self.ray.get(self.actor.run.remote([replace(job, path=job.path.absolute()) for job in jobs]))
        except self.ray.exceptions.RayError as error:
            self.close()
            raise WorkerDied(first_line(error)) from error
        if isinstance(answer, Exception):
            raise answer
        return [_as_named(outcome, str(job.path)) for job, outcome in zip(jobs, answer, strict=True)]

    def close(self) -> None:
        actor, self.actor = self.actor, None
        if actor and self.ray.is_initialized():
            self.ray.kill(actor)


def _as_named(outcome: Outcome, video: str) -> Outcome:
    utterances = tuple(replace(utterance, video=video) for utterance in outcome.recording.utterances)
    return replace(outcome, recording=replace(outcome.recording, video=video, utterances=utterances))


def ray_workers(address: str, setup: Setup) -> list[RayWorker]:
    """Every node needs this package, and must see the inputs and outputs at the same paths."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise UsageError("--ray-address needs Ray. In the clone, run: pip install '.[cluster]'") from error
    try:
        ray.init(address, ignore_reinit_error=True, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UsageError(f"Cannot reach Ray at {address}: {first_line(error)}. Start it with `ray start`.") from error

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise UsageError(f"The Ray cluster at {address} has no CPUs. Add a node.")
    if setup.options.device != "cpu" and any(node.get("GPU") for node in nodes):
        setup = replace(setup, options=replace(setup.options, device="cuda"))
        shares = [max(1, int(node["CPU"] // node["GPU"])) for node in nodes for _ in range(int(node.get("GPU", 0)))]
        return [RayWorker(ray, setup, min(shares), 1) for _ in shares]
    if setup.options.device.startswith("cuda"):
        raise UsageError(f"The Ray cluster at {address} has no GPU. Use --device cpu.")
    cpus = int(min(CORES_PER_ACTOR, *(node["CPU"] for node in nodes)))
    return [RayWorker(ray, setup, cpus, 0) for node in nodes for _ in range(int(node["CPU"] // cpus))]
