"""What a user chooses for a run that does not change what features mean."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from r3dg.engine.jobs import JobOptions
from r3dg.errors import UsageError
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.settings import option_name

if TYPE_CHECKING:
    from r3dg.runtime.gpu_socket import GpuSocket

SegmentMode = Literal["auto", "whole"]
POOLS_OWN = {"compute", "gpu_socket", "ask_hub"}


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
    gpu_socket: "GpuSocket | None" = None  # to the process that runs the networks, if another does
    ask_hub: bool = True  # False once the pool has asked for the optional files, so that all use the same

    def __post_init__(self) -> None:
        for name in ("face_detector", "voice_model"):
            if (path := getattr(self, name)) and not Path(path).is_file():
                raise UsageError(f"{option_name(name)} {path} does not exist. Check the path.")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers must be at least 1, not {self.workers}.")
        for name in ("face_detector", "voice_model", "cache_dir"):  # a cluster's workers start in another folder
            if path := getattr(self, name):
                object.__setattr__(self, name, Path(path).absolute())


def split_settings(settings: dict[str, Any], recipe: Recipe) -> tuple[Recipe, Options, JobOptions]:
    """`settings` are fields of `Options` or `JobOptions`, or fields of `Recipe` that override those of `recipe`."""
    check_names(settings, Recipe, Options, JobOptions)
    options, listening = (
        {field.name: settings[field.name] for field in fields(kind) if field.name in settings}
        for kind in (Options, JobOptions)
    )
    recipe = (replace(recipe, other_whisper="same") if "whisper" in settings else recipe).updated(settings)
    translator = recipe.whisper if recipe.other_whisper == "same" else recipe.other_whisper
    if settings.get("translate") and re.search(r"turbo$|\.en$", str(translator)):  # known before any download
        raise UsageError(f"Whisper {translator} cannot translate. With --translate, use small, medium or large.")
    return recipe.pinned(), Options(**options), JobOptions(**listening)


def check_names(settings: dict[str, Any], *kinds: Any) -> None:
    if unknown := settings.keys() - ({field.name for kind in kinds for field in fields(kind)} - POOLS_OWN):
        raise UsageError(f"Unknown option {min(unknown)!r}.")
