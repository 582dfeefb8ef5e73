"""Sorts the keyword arguments of `run`, `Pipeline` and `extract` into the three records that hold them."""

import re
from dataclasses import fields, replace
from typing import Any, Literal

from r3dg.engine.jobs import JobOptions
from r3dg.engine.options import SET_BY_THE_POOL, Options
from r3dg.errors import UsageError
from r3dg.pipeline.recipe import Recipe

SegmentMode = Literal["auto", "whole"]
CANNOT_TRANSLATE = re.compile(r"turbo$|\.en$")  # names of Whispers


def split_settings(settings: dict[str, Any], recipe: Recipe) -> tuple[Recipe, Options, JobOptions]:
    """`settings` are fields of `Options` or `JobOptions`, or fields of `Recipe` that override those of `recipe`."""
    check_names(settings, Recipe, Options, JobOptions)
    if "whisper" in settings:  # it then hears every language, unless `other_whisper` is given too
        recipe = replace(recipe, other_whisper="same")
    recipe = recipe.updated(settings)
    translator = recipe.whisper if recipe.other_whisper == "same" else recipe.other_whisper
    if settings.get("translate") and CANNOT_TRANSLATE.search(str(translator)):  # known before any download
        raise UsageError(f"Whisper {translator} cannot translate. With --translate, use small, medium or large.")
    return recipe.pinned(), Options(**_only(Options, settings)), JobOptions(**_only(JobOptions, settings))


def check_names(settings: dict[str, Any], *records: Any) -> None:
    """Refuses a setting that is a field of none of these dataclasses."""
    unknown = settings.keys() - _names_in(*records)
    if misplaced := unknown & _names_in(Recipe, Options):
        raise UsageError(f"The option {min(misplaced)!r} holds for all calls. Pass it to Pipeline(...).")
    if unknown:
        raise UsageError(f"Unknown option {min(unknown)!r}.")


def _names_in(*records: Any) -> set[str]:
    return {field.name for record in records for field in fields(record)} - SET_BY_THE_POOL


def _only(record: Any, settings: dict[str, Any]) -> dict[str, Any]:
    return {field.name: settings[field.name] for field in fields(record) if field.name in settings}
