"""Pretrained models: fetched once from the Hugging Face hub, and then read from disk.

A reference is a hub name, `name@revision` or a local path. Once pinned, a local path is absolute.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import RLock
from typing import Any

from r3dg.errors import ModelError, first_line, is_out_of_memory
from r3dg.runtime.downloads import check_download, downloading
from r3dg.runtime.files import digest, file_digest, read_note, write_note
from r3dg.runtime.folders import state_dir

REVISIONS = {
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2": "4328cf26390c98c5e3c738b4460a05b95f4911f5",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
# Patterns for the files of a model.
SMALL_FILES = ["*.json", "*.txt", "*.model"]
WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin")
NATIVE_TOKENIZER = ("tokenizer.json", "vocab.json", "vocab.txt")  # these need no other package
TOKENIZER = (*NATIVE_TOKENIZER, "*.model")  # the last is SentencePiece's
PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
SHARED_LOCAL_NAME = re.compile(r"local:[0-9a-f]{32}")  # a local model, named by its content
_loading_lock = RLock()  # transformers imports its parts lazily, which fails when threads do it at once


def is_local(reference: str) -> bool:
    return Path(reference).is_absolute()


def pin(reference: str) -> str:
    """Returns the reference in a form that always means the same weights."""
    if Path(reference).exists():
        return str(Path(reference).resolve())
    if "@" in reference or SHARED_LOCAL_NAME.fullmatch(reference):
        return reference
    revision = REVISIONS.get(reference) or fetch(reference).name  # the hub names a snapshot's folder by its revision
    return f"{reference}@{revision}"


def identity(reference: str) -> str:
    """Returns what stands for a model in a cache key: its revision on the hub, or else its files' content."""
    if not is_local(reference):
        return reference
    path = fetch(reference)
    if path.is_file():
        return f"local:{file_digest(path)}"
    files = _files(path, [*SMALL_FILES, *WEIGHTS])
    digests = {file.name: file_digest(file) for file in files}
    return f"local:{digest(digests)}"


def shareable_reference(reference: str) -> str:
    """Returns the reference in a form that may be shared, in which a local model is named by its content.

    The model's path is noted on this machine only, where `resolve_reference` finds it again.
    """
    if not is_local(reference):
        return reference
    name = identity(reference) if on_disk(reference) else f"local:{digest(reference)}"
    write_note(state_dir() / "models" / digest(name), reference)
    return name


def resolve_reference(reference: str, folder: Path) -> str:
    """Turns a local model's shared name back into its path, if the model is where it was or is in `folder`.

    Any other reference is returned as it is.
    """
    if not SHARED_LOCAL_NAME.fullmatch(reference):
        return reference
    noted_path = read_note(state_dir() / "models" / digest(reference))
    places = [Path(noted_path)] if noted_path else []
    places += [file.parent for file in folder.glob("*/config.json")]
    places += folder.glob("*.safetensors")
    for path in places:
        if path.exists() and identity(str(path)) == reference:
            return str(path)
    return reference


def _files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    """Returns the files in `folder` that match any pattern. A link whose file was deleted does not count."""
    return [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]


def _snapshot(reference: str, weights: str, *, local: bool) -> Path | None:
    """Returns a model's folder in the hub's cache, or None if no file in it matches the pattern `weights`.

    Unless `local` is set, it first downloads those weights and the small files.
    """
    from huggingface_hub import snapshot_download

    name, _, revision = reference.partition("@")
    snapshot = snapshot_download(
        name, revision=revision or REVISIONS.get(name), allow_patterns=[*SMALL_FILES, weights], local_files_only=local
    )
    folder = Path(snapshot)
    return folder if _files(folder, [weights]) else None


def on_disk(reference: str) -> Path | None:
    """Returns the model's path if its weights are on this machine, without downloading anything."""
    if is_local(reference):
        return Path(reference) if Path(reference).exists() else None
    for weights in WEIGHTS:
        with suppress(OSError, ValueError):
            if folder := _snapshot(reference, weights, local=True):
                return folder
    return None


def fetch(reference: str, one_of: Sequence[str] = ("*",)) -> Path:
    """Returns the folder that holds a model's weights and small files, after downloading them if necessary.

    Another program may have fetched only a part. Unless `one_of` these files is there, the rest is fetched too.
    """
    if SHARED_LOCAL_NAME.fullmatch(reference):
        raise ModelError(
            "The checkpoint was trained with a local model that has since moved or changed. "
            "Put that model, or a link to it, in the checkpoint's folder."
        )
    folder = on_disk(reference)
    if folder and (is_local(reference) or _files(folder, one_of)):
        return folder
    if is_local(reference):
        raise ModelError(f"The model {reference} does not exist. Check the path.")
    name = reference.partition("@")[0]
    wanted = f"{one_of[0]} of the model {name}" if folder else f"the model {name}"
    with downloading(name, wanted):
        for weights in WEIGHTS:
            if folder := _snapshot(reference, weights, local=False):
                return folder
    raise ModelError(f"The model {name} has no PyTorch weights. Choose one in transformers' format.")


def pretrained(kind: str, reference: str) -> Any:
    """Loads a model with `transformers.<kind>.from_pretrained`. It refuses weights that are damaged or missing."""
    folder = fetch(reference, ["config.json"])
    for file in _files(folder, WEIGHTS):
        check_download(file)
    # On a GPU, transformers would otherwise download compiled kernels and run them.
    model, report = _load(kind, reference, folder, dtype="float32", use_kernels=False, output_loading_info=True)
    missing = [key for key in report["missing_keys"] if "pooler" not in key and "masked_spec_embed" not in key]
    if missing:
        raise ModelError(f"The model {reference} has no weights for {min(missing)}. Choose one that was trained whole.")
    return model


def config(reference: str) -> Any:
    """Returns the model's configuration, as transformers reads it."""
    return _load("AutoConfig", reference, fetch(reference, ["config.json"]))


def preprocessor(reference: str) -> Any | None:
    """Returns the model's feature extractor, or None if it comes without one."""
    folder = fetch(reference, PREPROCESSOR)
    return _load("AutoFeatureExtractor", reference, folder) if _files(folder, PREPROCESSOR) else None


def save_tokenizer(reference: str, target: Path) -> None:
    """Writes a model's tokenizer to one JSON file, which can be read without transformers."""
    folder = fetch(reference, TOKENIZER)
    remedy = "Put its tokenizer.json in the model's folder."
    if not _files(folder, TOKENIZER):  # transformers would make up a tokenizer of five tokens
        raise ModelError(f"The model {reference} has no tokenizer. {remedy}")
    if not _files(folder, NATIVE_TOKENIZER) and not (find_spec("sentencepiece") and find_spec("google.protobuf")):
        raise ModelError(f"The model {reference} has only SentencePiece's tokenizer. Run: pip install sentencepiece")
    tokenizer = getattr(_load("AutoTokenizer", reference, folder), "backend_tokenizer", None)
    if tokenizer is None:
        raise ModelError(f"The tokenizer of {reference} is written in Python, which is not supported. {remedy}")
    token_count = tokenizer.get_vocab_size()
    embedding_rows = config(reference).vocab_size
    if not 0.9 * embedding_rows <= token_count <= embedding_rows:  # some models have spare rows
        raise ModelError(
            f"The tokenizer of {reference} has {token_count} tokens, and its model {embedding_rows}. {remedy}"
        )
    tokenizer.save(str(target), pretty=False)


def _load(kind: str, reference: str, folder: Path, **options: object) -> Any:
    """Calls `transformers.<kind>.from_pretrained` on a folder, quietly, and never runs code from that folder."""
    with _loading_lock:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False, **options)
        except Exception as error:  # a damaged or foreign folder fails in many ways
            if is_out_of_memory(error):
                raise
            raise ModelError(f"Cannot load the model {reference}: {first_line(error)}.") from error
