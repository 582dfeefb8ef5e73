"""Opens and names the models of one run, and finds the recipe that they share."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from r3dg.errors import ModelError, UsageError
from r3dg.formats.layout import SHORT_DIGEST, Provenance
from r3dg.formats.origin import last_seen, remember
from r3dg.formats.saved_results import models_named_in
from r3dg.formats.tables import TABLE_SUFFIXES
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.recipe import Recipe
from r3dg.records import BUNDLED_MODELS, ROW_FIELDS
from r3dg.runtime.files import digest

Models = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def open_models(models: Models) -> dict[str, Checkpoint]:
    """Returns the checkpoints by the name that each has in results. A string may name several, joined by commas."""
    checkpoints: dict[str, Checkpoint] = {}
    for model in _split_at_commas(models):
        checkpoint = Checkpoint.open(model)
        name = _name_in_results(checkpoint)
        if name not in checkpoints:
            checkpoints[name] = checkpoint
        elif checkpoints[name].digest != checkpoint.digest:
            raise UsageError(f"Two models are called {name}, so their columns would be too. Rename one's file.")
    if not checkpoints:
        raise UsageError("There is no model. Name sentiment, emotion, arousal or a checkpoint.")
    return checkpoints


def _split_at_commas(models: Models) -> list[str]:
    """Returns each model's name or path. The path of an existing file keeps its commas and spaces."""
    if isinstance(models, str | os.PathLike):
        models = [models]
    names = []
    for model in models:
        text = os.fspath(model)
        if Path(text).is_file():
            names.append(text)
        else:
            names += [part if Path(part).is_file() else part.strip() for part in text.split(",")]
    return names


def _name_in_results(checkpoint: Checkpoint) -> str:
    """Returns the file's name without its suffix. It titles a column, so it must not be that of a row's field."""
    stem = checkpoint.path.stem
    return f"{stem}_model" if stem.lower() in ROW_FIELDS else stem


def models_that_made(inputs: object) -> list[str | Path]:
    """Returns the models that scored the tables of results among the inputs, or else the default model."""
    models: dict[str, str | Path] = {}
    for table in _tables_among(inputs):
        for name, short_digest in models_named_in(table).items():
            models.setdefault(name, _find_model(name, short_digest, table))
    return list(models.values()) or ["sentiment"]


def _tables_among(inputs: object) -> list[Path]:
    sources = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    return [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()]


def _find_model(name: str, short_digest: str, table: Path) -> str | Path:
    """Returns the path that `remember_own` noted for a model that `table` names, or the name of a bundled one."""
    path = last_seen(digest(name, short_digest))
    if path:
        if not Checkpoint.open(path).digest.startswith(short_digest):
            raise UsageError(f"{table} was scored by {path}, which has changed since. Give --model.")
        return path
    if name not in BUNDLED_MODELS:
        raise UsageError(f"{table} was scored by the model {name}, which is not where it was. Give --model.")
    return name


def remember_own(checkpoints: Mapping[str, Checkpoint]) -> None:
    """Notes where the user's own checkpoints lie, so that their results can be run again without `--model`.

    A copy under another name counts as another model.
    """
    for name, checkpoint in checkpoints.items():
        if not checkpoint.bundled:
            remember(digest(name, checkpoint.digest[:SHORT_DIGEST]), checkpoint.path)


def shared_recipe(checkpoints: Mapping[str, Checkpoint]) -> Recipe:
    """Returns the recipe by which a run makes its features.

    They are made once, so every model that reads audio or face features must have learned from the same kind.
    """
    feature_readers = [name for name, checkpoint in checkpoints.items() if checkpoint.config.streams]
    text_only = [name for name in checkpoints if name not in feature_readers]
    names = feature_readers + text_only
    recipes = {name: _recipe_of(name, checkpoints[name]) for name in names}

    first = names[0]
    for name in feature_readers[1:]:
        try:
            recipes[first].check_fits(recipes[name], first)
        except UsageError as error:
            raise UsageError(f"{name} needs a run of its own: its {error}") from error
    return recipes[first]


def _recipe_of(name: str, checkpoint: Checkpoint) -> Recipe:
    if checkpoint.recipe is None:
        raise ModelError(f"{name} was trained on another tool's features, so it cannot score video. Use `evaluate`.")
    return Recipe.from_stored(checkpoint.recipe, checkpoint.path)


def provenance(checkpoints: Mapping[str, Checkpoint], recipe: Recipe) -> Provenance:
    """Returns the version, the models and the recipe, as results record them."""
    from r3dg import __version__

    models = {
        name: {
            "digest": checkpoint.digest,
            "classes": checkpoint.config.classes,
            "score_labels": checkpoint.config.score_labels,
        }
        for name, checkpoint in checkpoints.items()
    }
    return {"version": __version__, "models": models, "recipe": recipe.shareable()}
