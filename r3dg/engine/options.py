"""Where and how a run computes. None of this changes what features mean."""

from dataclasses import dataclass
from pathlib import Path

from r3dg.errors import UsageError
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.settings import option_name

SET_BY_THE_POOL = {"compute", "has_gpu_owner", "ask_hub"}


@dataclass(frozen=True)
class Options:
    face_detector: str | Path | None = None
    voice_model: str | Path | None = None
    device: str = "auto"
    precision: Precision = "auto"
    workers: int | None = None
    cache_dir: str | Path | None = None
    cache: bool | None = None  # None: for files, and not for input from memory

    # Set by the pool, for the processes that it starts.
    compute: Compute | None = None  # in place of device, precision and workers
    has_gpu_owner: bool = False  # another process runs the networks that use the GPU
    ask_hub: bool = True  # False once the pool has asked for the optional files, so that all use the same

    def __post_init__(self) -> None:
        for name in ("face_detector", "voice_model"):
            path = getattr(self, name)
            if path and not Path(path).is_file():
                raise UsageError(f"{option_name(name)} {path} does not exist. Check the path.")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers must be at least 1, not {self.workers}.")
        for name in ("face_detector", "voice_model", "cache_dir"):  # a cluster's workers start in another folder
            if path := getattr(self, name):
                object.__setattr__(self, name, Path(path).absolute())
