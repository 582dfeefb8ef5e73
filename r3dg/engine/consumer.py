"""A consumer does jobs: it turns a recording into rows, or into a dataset's shards. Each process has one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from r3dg.engine.cache import Cache
from r3dg.engine.faults import classifying_faults, failed
from r3dg.engine.jobs import Job, Outcome
from r3dg.engine.networks import Networks, NetworkSpec
from r3dg.engine.options import Options
from r3dg.engine.run_log import RunLog
from r3dg.engine.stage import StageRunner
from r3dg.errors import MediaError, RecordingFault, unreadable
from r3dg.records import Recording
from r3dg.runtime import watchdog
from r3dg.runtime.compute import Compute
from r3dg.runtime.threads import Threads

if TYPE_CHECKING:
    from r3dg.runtime.sockets import Address

MAX_AHEAD = 32  # windows, in each step


class Consumer(ABC):
    """It holds a process's networks, cache and threads. Any number of threads may give it jobs at once."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.compute = options.compute or Compute.choose(options.device, options.precision, options.workers)
        self.networks = Networks(self.network_specs(), self.compute, are_remote=options.has_gpu_owner)
        self.cache = Cache(options.cache_dir, enabled=options.cache is None or bool(options.cache))
        self.threads = Threads(self.compute.concurrent_calls, ahead=min(self.compute.concurrent_calls + 1, MAX_AHEAD))

    @abstractmethod
    def network_specs(self) -> dict[str, NetworkSpec]:
        """The networks that it may need, by name."""

    @abstractmethod
    def load_networks(self) -> None:
        """Loads those that every recording needs, one after another. Otherwise each is loaded at its first use."""

    @abstractmethod
    def fetch_optional_files(self) -> None:
        """Called before workers start. They do not ask the hub for such files, so that all of them use the same."""

    @abstractmethod
    def warn_once(self, job: Job, recording: Recording) -> None:
        """Called in the user's process for each finished recording, to tell of what holds for the whole run."""

    @abstractmethod
    def recall(self, job: Job) -> Outcome | None:
        """The job's outcome from an earlier run, if there is one."""

    @abstractmethod
    def consume(self, job: Job) -> Outcome:
        """Does the job."""

    def outcome_without_work(self, job: Job) -> Outcome | None:
        """The outcome, if it takes no decoding: that of an earlier run, or the failure of a missing file."""
        try:
            return self.recall(job)
        except MediaError as error:
            return Outcome(failed(job, error))

    def work(self, job: Job, gpu_owner: "Address | None" = None) -> Outcome:
        """Does a job in a worker. An error that would not stop other jobs is part of the outcome, and is not raised."""
        if gpu_owner:
            self.networks.use_owner(gpu_owner)
        try:
            if earlier := self.recall(job):
                return earlier
            if self.compute.batched and not self.networks.are_remote:  # a cluster's worker owns its GPU
                self.load_networks()
            with watchdog.during("work"):
                return self.consume(job)
        except (MediaError, RecordingFault) as error:
            return Outcome(failed(job, error))

    def cache_for(self, job: Job) -> Cache:
        """Input from memory leaves nothing on disk, unless the caller asked for the cache."""
        if job.spooled_from and not self.options.cache:
            return Cache(enabled=False)
        return self.cache

    def content(self, job: Job, *, needed: bool = True) -> str:
        """Checks that the file is there and returns its digest, or an empty string if that is not `needed`."""
        try:
            if not job.path.is_file():
                problem = "is not a file" if job.path.exists() else "does not exist"
                raise MediaError(f"{job.path} {problem}. Check the path.")
            if not job.path.stat().st_size:
                raise MediaError(f"{job.path} is empty. Copy or export it again.")
            return self.cache_for(job).content(job.path) if needed else ""
        except OSError as error:
            raise unreadable(job.path, error) from error

    @contextmanager
    def opened(self, job: Job, content: str, cache: Cache) -> Iterator[StageRunner]:
        """Opens the job's recording, to run stages on it. Errors within the block are classified."""
        from r3dg.engine.source import open_source

        log = RunLog()
        with classifying_faults(), ExitStack() as stack:
            with log.timed("open"):
                source = stack.enter_context(
                    open_source(job.path, content, job.options.audio_track, self.compute.threads)
                )
            yield StageRunner(source, self.networks, cache, log)
