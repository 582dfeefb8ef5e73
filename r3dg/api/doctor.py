"""What this machine will use, and fetching it ahead of time."""

from importlib.metadata import PackageNotFoundError, version
from typing import Any

from r3dg import __version__
from r3dg.api.scoring import Scoring
from r3dg.engine.cache import Cache
from r3dg.engine.options import Options
from r3dg.errors import ModelError
from r3dg.extractors.face.detection import YUNET, detector_identity
from r3dg.extractors.speakers.embeddings import SPEAKER_MODEL
from r3dg.models.checkpoint import Checkpoint
from r3dg.pipeline.recipe import KEYWORDS, Recipe
from r3dg.runtime import conversions, hub, machine, progress
from r3dg.runtime.compute import Compute, has_dot_product
from r3dg.runtime.folders import models_dir

LIBRARIES = ("torch", "onnxruntime", "av")


def _recipe(checkpoint: Checkpoint) -> Recipe:
    return Recipe.from_stored(checkpoint.recipe, checkpoint.path) if checkpoint.recipe else Recipe().pinned()


def fetch(checkpoints: list[Checkpoint], compute: Compute, *, multilingual: bool) -> list[str]:
    """Downloads and converts all that `run` needs for these models: in English, or in any language.

    Returns the names of the small files that could not be had. Runs work without them.
    """
    failures = []
    for file in (YUNET, SPEAKER_MODEL):
        try:
            file.fetch()
        except ModelError as error:
            progress.log.warning("%s", error)
            failures.append(file.name)
    options = Options(compute=compute, ask_hub=False)
    for checkpoint in checkpoints:
        scoring = Scoring({"": checkpoint}, details=False, recipe=_recipe(checkpoint), options=options)
        scoring.load_networks()
        if multilingual:
            scoring.load_multilingual_networks()
    return failures


def repair(options: Options) -> list[str]:
    """Reads the converted models in full, and removes the damaged ones, with any result that they may have made."""
    if damaged := conversions.remove_damaged():
        Cache(options.cache_dir).prune(0)
    return damaged


def examine(checkpoints: list[Checkpoint], options: Options, compute: Compute, damaged: list[str]) -> dict[str, Any]:
    """What `doctor` prints. `damaged` are the converted models that `repair` has removed."""
    references, for_other_languages = [], []
    for checkpoint in checkpoints:
        recipe = _recipe(checkpoint)
        references += [recipe.whisper, recipe.aligner, recipe.audio_model, recipe.face_weights]
        if checkpoint.config.reads_words:
            references.append(checkpoint.config.text_model)
        for_other_languages.append(recipe.other_whisper)
        if checkpoint.multilingual:
            for_other_languages.append(checkpoint.multilingual.config.text_model)
    cache = Cache(options.cache_dir)
    is_mixed_precision = compute.dtype == "int8" and not has_dot_product()
    state = f"{', '.join(damaged)} damaged, so removed with the cached results" if damaged else "none damaged"
    return {
        "versions": {"r3dg-pipeline": __version__} | {name: _version(name) for name in LIBRARIES},
        "device": compute.device,
        "precision": "float32 for text, else int8" if is_mixed_precision else compute.dtype,
        "cores": machine.cores(),
        "workers": compute.workers,
        "models": _whereabouts(references),
        "for other languages": _whereabouts(for_other_languages),
        "face detector": "on disk" if YUNET.path.exists() else detector_identity(None) or "not fetched",
        "voice model": "on disk" if SPEAKER_MODEL.path.exists() else "not fetched",
        "converted models": f"{models_dir()}: {state}",
        "cache": f"{cache.folder}: {cache.usage().bytes / 1e6:.0f} MB of {cache.cap / 1e9:g} GB",
    }


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "not installed"


def _whereabouts(references: list[str]) -> dict[str, str]:
    return {
        name.partition("@")[0]: "on disk" if hub.on_disk(name) else "not fetched"
        for name in references
        if name not in KEYWORDS
    }
