"""What a user chooses for a run that does not change what features mean."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from r3dg.errors import UsageError
from r3dg.pipeline.recipe import Recipe
from r3dg.runtime.compute import Precision

SegmentMode = Literal["auto", "whole"]


@dataclass(frozen=True)
class Options:
    language: str | None = None
    translate: bool = False
    audio_track: int | None = None
    face_detector: str | Path | None = None
    device: str = "auto"
    precision: Precision = "auto"
    cache_dir: str | Path | None = None
    cache: bool = True

    def __post_init__(self) -> None:
        if self.face_detector and not Path(self.face_detector).is_file():
            raise UsageError(f"--face-detector {self.face_detector} does not exist. Check the path.")
        for name in ("face_detector", "cache_dir"):  # a cluster's workers start in another folder
            if path := getattr(self, name):
                object.__setattr__(self, name, Path(path).absolute())
        if self.language:  # en-GB and EN mean en
            object.__setattr__(self, "language", self.language.lower().replace("_", "-").partition("-")[0])


def split_settings(settings: dict[str, Any], recipe: Recipe) -> tuple[Recipe, Options]:
    """`settings` are fields of `Options`, or fields of `Recipe` that override those of `recipe`."""
    names = {field.name for field in fields(Options)}
    if unknown := sorted(settings.keys() - names - {field.name for field in fields(Recipe)}):
        raise UsageError(f"Unknown option {unknown[0]!r}.")
    return recipe.updated(settings), Options(**{name: settings[name] for name in names & settings.keys()})
