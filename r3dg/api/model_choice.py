"""The models of one run: their names, the recipe that they share, and what results say of them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from r3dg.errors import ModelError, UsageError
from r3dg.formats.layout import SHORT_DIGEST, Provenance
from r3dg.formats.origin import last_seen, remember
from r3dg.formats.scored import models_named_in
from r3dg.formats.tables import TABLE_SUFFIXES
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.recipe import Recipe
from r3dg.records import BUNDLED_MODELS, ROW_FIELDS
from r3dg.runtime.files import digest

Models = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def open_models(models: Models) -> dict[str, Checkpoint]:
    """By the name that results give each: its file's, without the suffix. Names may be joined by commas."""
    given = [os.fspath(model) for model in ([models] if isinstance(models, str | os.PathLike) else models)]
    checkpoints: dict[str, Checkpoint] = {}
    for model in (part for one in given for part in ([one] if Path(one).is_file() else one.split(","))):
        checkpoint = Checkpoint.open(model.strip() if not Path(model).is_file() else model)
        name = checkpoint.path.stem + ("_model" if checkpoint.path.stem.lower() in ROW_FIELDS else "")
        if checkpoints.setdefault(name, checkpoint).digest != checkpoint.digest:
            raise UsageError(f"Two models are called {name}, so their columns would be too. Rename one's file.")
    if not checkpoints:
        raise UsageError("There is no model. Name sentiment, emotion, arousal or a checkpoint.")
    return checkpoints


def models_that_made(inputs: object) -> list[str | Path]:
    """If the inputs are tables of our own results, the models that scored them. Otherwise the default."""
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    tables = [Path(one) for one in given if isinstance(one, str | os.PathLike)]
    models: dict[str, str | Path] = {}
    for table in (one for one in tables if one.suffix.lower() in TABLE_SUFFIXES and one.is_file()):
        for name, short_digest in models_named_in(table).items():
            own = last_seen(digest(name, short_digest))
            if own and not Checkpoint.open(own).digest.startswith(short_digest):
                raise UsageError(f"{table} was scored by {own}, which has changed since. Give --model.")
            if not own and name not in BUNDLED_MODELS:
                raise UsageError(f"{table} was scored by the model {name}, which is not where it was. Give --model.")
            models.setdefault(name, own or name)
    return list(models.values()) or ["sentiment"]


def remember_own(checkpoints: Mapping[str, Checkpoint]) -> None:
    """So that their results can be run again without naming them. A copy under another name is another model."""
    for name, checkpoint in checkpoints.items():
        if not checkpoint.bundled:
            remember(digest(name, checkpoint.digest[:SHORT_DIGEST]), checkpoint.path)


def shared_recipe(checkpoints: Mapping[str, Checkpoint]) -> Recipe:
    """Features are made once, so every model that reads them must have learned from the same kind."""
    recipes = {}
    for name, checkpoint in sorted(checkpoints.items(), key=lambda item: not item[1].config.streams):
        if checkpoint.recipe is None:
            raise ModelError(
                f"{name} was trained on another tool's features, so it cannot score video. Use `evaluate`."
            )
        recipes[name] = Recipe.from_stored(checkpoint.recipe, checkpoint.path)
    (first, recipe), *others = recipes.items()
    for name, other in others:
        if checkpoints[name].config.streams:
            try:
                recipe.check_fits(other, first)
            except UsageError as error:
                raise UsageError(f"{name} needs a run of its own: its {error}") from error
    return recipe


def provenance(checkpoints: Mapping[str, Checkpoint], recipe: Recipe) -> Provenance:
    from r3dg import __version__

    return {
        "version": __version__,
        "models": {
            name: {"digest": one.digest, "classes": one.config.classes, "score_labels": one.config.score_labels}
            for name, one in checkpoints.items()
        },
        "recipe": recipe.shareable(),
    }
