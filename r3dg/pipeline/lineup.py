"""The models of one run: their names, the recipe that they share, and what results say of them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from r3dg.errors import ModelError, UsageError
from r3dg.formats.layout import Provenance
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.recipe import Recipe
from r3dg.records import ROW_FIELDS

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
