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
SMALL_FILES = ["*.json", "*.txt", "*.model"]
WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin")
TOKENIZER = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")
PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
UNPLACED = re.compile(r"local:[0-9a-f]{32}")
loading = RLock()  # transformers imports its parts lazily, which fails when threads do it at once


def is_local(reference: str) -> bool:
    return Path(reference).is_absolute()


def pin(reference: str) -> str:
    """The reference in a form that always means the same weights."""
    if Path(reference).exists():
        return str(Path(reference).resolve())
    if "@" in reference or UNPLACED.fullmatch(reference):
        return reference
    return f"{reference}@{REVISIONS.get(reference) or fetch(reference).name}"


def identity(reference: str) -> str:
    """What stands for a model in a cache key: its revision on the hub, or else its files' content."""
    if not is_local(reference):
        return reference
    path = fetch(reference)
    if path.is_file():
        return f"local:{file_digest(path)}"
    files = _files(path, [*SMALL_FILES, *WEIGHTS])
    return f"local:{digest({file.name: file_digest(file) for file in files})}"


def unplaced(reference: str) -> str:
    """The reference as it may be shared: a local model is named by its content, and its path stays here."""
    if not is_local(reference):
        return reference
    name = identity(reference) if on_disk(reference) else f"local:{digest(reference)}"
    write_note(state_dir() / "models" / digest(name), reference)
    return name


def placed(reference: str, folder: Path) -> str:
    """The inverse of `unplaced`, if the model is where it was, or is in `folder`."""
    if not UNPLACED.fullmatch(reference):
        return reference
    known = read_note(state_dir() / "models" / digest(reference))
    nearby = [*(file.parent for file in folder.glob("*/config.json")), *folder.glob("*.safetensors")]
    for path in [*([Path(known)] if known else []), *nearby]:
        if path.exists() and identity(str(path)) == reference:
            return str(path)
    return reference


def _files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    """Those that match any pattern. A link whose file was deleted does not count."""
    return [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]


def _snapshot(reference: str, weights: str, *, local: bool) -> Path | None:
    from huggingface_hub import snapshot_download

    name, _, revision = reference.partition("@")
    patterns = [*SMALL_FILES, weights]
    folder = Path(
        snapshot_download(
            name, revision=revision or REVISIONS.get(name), allow_patterns=patterns, local_files_only=local
        )
    )
    return folder if _files(folder, [weights]) else None


def on_disk(reference: str) -> Path | None:
    if is_local(reference):
        return Path(reference) if Path(reference).exists() else None
    for weights in WEIGHTS:
        with suppress(OSError, ValueError):
            if folder := _snapshot(reference, weights, local=True):
                return folder
    return None


def fetch(reference: str, one_of: Sequence[str] = ("*",)) -> Path:
    """The folder that holds a model's weights and small files.

    Another program may have fetched only a part. Unless `one_of` these files is there, the rest is fetched too.
    """
    if UNPLACED.fullmatch(reference):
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
    with downloading(name, f"{one_of[0]} of the model {name}" if folder else f"the model {name}"):
        for weights in WEIGHTS:
            if folder := _snapshot(reference, weights, local=False):
                return folder
    raise ModelError(f"The model {name} has no PyTorch weights. Choose one in transformers' format.")


def pretrained(kind: str, reference: str) -> Any:
    """`transformers.<kind>.from_pretrained`, and never with a weight that is damaged or left untrained."""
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
    return _load("AutoConfig", reference, fetch(reference, ["config.json"]))


def preprocessor(reference: str) -> Any | None:
    folder = fetch(reference, PREPROCESSOR)
    return _load("AutoFeatureExtractor", reference, folder) if _files(folder, PREPROCESSOR) else None


def save_tokenizer(reference: str, target: Path) -> None:
    """Without its files, transformers would make up a tokenizer of five tokens."""
    folder, remedy = fetch(reference, TOKENIZER), "Put its tokenizer.json in the model's folder."
    if not _files(folder, TOKENIZER):
        raise ModelError(f"The model {reference} has no tokenizer. {remedy}")
    if not _files(folder, TOKENIZER[:-1]) and not (find_spec("sentencepiece") and find_spec("google.protobuf")):
        raise ModelError(f"The model {reference} has only SentencePiece's tokenizer. Run: pip install sentencepiece")
    tokenizer = getattr(_load("AutoTokenizer", reference, folder), "backend_tokenizer", None)
    if tokenizer is None:
        raise ModelError(f"The tokenizer of {reference} is written in Python, which is not supported. {remedy}")
    known, rows = tokenizer.get_vocab_size(), config(reference).vocab_size
    if not 0.9 * rows <= known <= rows:  # some models have spare rows
        raise ModelError(f"The tokenizer of {reference} has {known} tokens, and its model {rows}. {remedy}")
    tokenizer.save(str(target), pretty=False)


def _load(kind: str, reference: str, folder: Path, **options: object) -> Any:
    with loading:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False, **options)
        except Exception as error:  # a damaged or foreign folder fails in many ways
            if is_out_of_memory(error):
                raise
            raise ModelError(f"Cannot load the model {reference}: {first_line(error)}.") from error
