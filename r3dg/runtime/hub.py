"""Pretrained models: fetched once from the Hugging Face hub, converted once, and then read from disk.

A reference is a hub name, `name@revision` or a local folder.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import Any

from platformdirs import user_cache_path

from r3dg.errors import ModelError, first_line
from r3dg.runtime import progress
from r3dg.runtime.files import digest, replacing, stamp

REVISIONS = {
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
PATIENCE_SECONDS = 60
SMALL_FILES = ["*.json", "*.txt", "*.model"]
WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin")
loading = RLock()  # transformers imports its parts lazily, which fails when threads do it at once


def models_dir() -> Path:
    return Path(os.environ.get("R3DG_MODELS_DIR") or user_cache_path("r3dg-pipeline") / "models")


def is_local(reference: str) -> bool:
    return Path(reference).exists()


def pin(reference: str) -> str:
    """The reference in a form that always means the same weights."""
    if is_local(reference):
        return str(Path(reference).resolve())
    if "@" in reference:
        return reference
    return f"{reference}@{REVISIONS.get(reference) or fetch(reference).name}"


def identity(reference: str) -> object:
    """A part for cache keys. Local weights can be replaced under the same name."""
    if not is_local(reference):
        return reference
    path = Path(reference)
    return [stamp(file) for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]


def _snapshot(reference: str, weights: str, *, local: bool) -> Path | None:
    from huggingface_hub import snapshot_download

    name, _, revision = reference.partition("@")
    patterns = [*SMALL_FILES, weights]
    folder = Path(
        snapshot_download(
            name, revision=revision or REVISIONS.get(name), allow_patterns=patterns, local_files_only=local
        )
    )
    return folder if any(folder.glob(weights)) else None


def on_disk(reference: str) -> Path | None:
    if is_local(reference):
        return Path(reference)
    for weights in WEIGHTS:
        with suppress(OSError, ValueError):
            if folder := _snapshot(reference, weights, local=True):
                return folder
    return None


@contextmanager
def downloading(name: str) -> Iterator[None]:
    """Fails at once if the hub is out of reach, where a download would retry for a minute."""
    from huggingface_hub import model_info, utils

    utils.logging.set_verbosity_error()
    if not sys.stderr.isatty() or not progress.log.isEnabledFor(logging.WARNING):
        utils.disable_progress_bars()
    model_info(name, revision="main", timeout=PATIENCE_SECONDS)
    with progress.paused():  # the hub draws its own bars
        yield


def fetch(reference: str) -> Path:
    """The folder that holds a model's weights, configuration and tokenizer."""
    if folder := on_disk(reference):
        return folder
    name, problem = reference.partition("@")[0], "it has no PyTorch weights"
    try:
        with downloading(name):
            for weights in WEIGHTS:
                if folder := _snapshot(reference, weights, local=False):
                    return folder
    except Exception as error:  # the hub's errors and its HTTP client's share no base
        problem = first_line(error).partition(". ")[0]
    raise ModelError(f"Cannot get the model {name}: {problem}. Check its name and the connection, or give a folder.")


def pretrained(kind: str, reference: str) -> Any:
    """`transformers.<kind>.from_pretrained`, quietly, and never with a weight left untrained."""
    with loading:
        return _load(kind, reference, fetch(reference))


def _load(kind: str, reference: str, folder: Path) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    loader = getattr(transformers, kind)
    try:
        if kind in ("AutoTokenizer", "AutoConfig"):
            return loader.from_pretrained(folder, trust_remote_code=False)
        model, report = loader.from_pretrained(
            folder, dtype="float32", output_loading_info=True, trust_remote_code=False
        )
    except Exception as error:  # a damaged or foreign folder fails in many ways
        raise ModelError(f"Cannot load the model {reference}: {first_line(error)}.") from error
    missing = [key for key in report["missing_keys"] if "pooler" not in key and "masked_spec_embed" not in key]
    if missing:
        raise ModelError(f"The model {reference} has no weights for {min(missing)}. Choose one that was trained whole.")
    return model


def converted(name: str, parts: object, convert: Callable[[Path], None]) -> Path:
    """The folder that `convert` fills, once for each value of `parts`."""
    folder = models_dir() / f"{name}-{digest(parts)}"
    if not folder.exists():
        from filelock import FileLock

        models_dir().mkdir(parents=True, exist_ok=True)
        # One at a time: exporting is not thread-safe, and takes a few times the model's size in memory.
        with FileLock(models_dir() / "convert.lock", is_singleton=True):
            if not folder.exists():
                progress.log.info("Preparing %s, which is done once.", name)
                with progress.bar(f"Preparing {name}"), replacing(folder) as scratch:
                    scratch.mkdir()
                    convert(scratch)
    return folder
