"""`export`: a dataset as an MMSA pickle."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from r3dg.datasets.splits import SPLITS
from r3dg.datasets.store import Dataset
from r3dg.errors import UsageError
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.runtime import hub, progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.files import is_stream
from r3dg.runtime.outputs import check_outputs, writing

STREAM_KEYS = {"audio": "audio", "face": "vision"}
BERT = "google-bert/bert-base-uncased"  # MMSA's models pass `text_bert` to this one


def export(
    dataset: str | Path,
    output: str | Path,
    *,
    text_model: str = BERT,
    text_length: int = 50,
    max_steps: int = 100,
    device: str = "auto",
    precision: Precision = "auto",
) -> None:
    """Writes an MMSA pickle, aligned if the dataset is. Longer unaligned sequences are averaged to `max_steps`."""
    output = Path(output)
    if output.suffix.lower() not in (".pkl", ".pickle") and not is_stream(output):
        raise UsageError(f"{output} is no pickle's name. Name a .pkl file.")
    check_outputs([output])
    source, compute = Dataset(dataset), Compute.choose(device, precision)
    config = ModelConfig(text_model=hub.pin(text_model), tuning="frozen", text_length=text_length)
    if max_steps < 1 or not source.kept_rows:
        raise UsageError(
            f"Nothing to export: {dataset} has {len(source.kept_rows)} rows, and --max-steps is {max_steps}."
        )
    from r3dg.models.text import TextEncoder, token_states
    from r3dg.models.tokens import Tokens

    tokens, encoder = Tokens(config.text_model, text_length), TextEncoder(config)
    aligned, shapes = source.recipe.align == "word", dict.fromkeys(STREAM_KEYS, (1, 1))
    for tensors in map(source.tensors, source.kept_rows):
        for name, (steps, width) in shapes.items():
            steps = text_length if aligned else max(steps, min(int(tensors[f"{name}_mask"].sum()), max_steps))
            shapes[name] = steps, max(width, tensors[name].shape[1])
    size = (
        4
        * len(source.kept_rows)
        * (text_length * encoder.width + sum(steps * width for steps, width in shapes.values()))
    )
    progress.log.info("Writing %d utterances, about %.0f MB, to %s.", len(source.kept_rows), size / 1e6, output)
    classes = sorted({row["label"] for row in source.kept_rows if isinstance(row["label"], str)})
    if unlabelled := sum(row["label"] is None for row in source.kept_rows):
        progress.log.warning("%d utterance(s) have no label, and get NaN.", unlabelled)

    content: dict[str, Any] = {"classes": classes} if classes else {}
    with progress.bar("Exporting", len(source.kept_rows)) as bar:
        for mode in SPLITS:
            rows = [row for row in source.kept_rows if row["mode"] == mode]
            if not rows:
                progress.log.warning("The %s split is empty, and MMSA needs all three.", mode)
            split = content[mode] = _empty_split(rows, classes, shapes, text_length, encoder.width, aligned=aligned)
            for index, row in enumerate(rows):
                encoding, tensors = tokens.encode(Sample(row["text"])), source.tensors(row)
                split["text_bert"][index, :, : len(encoding)] = encoding.ids, encoding.attention_mask, encoding.type_ids
                for name, key in STREAM_KEYS.items():
                    if aligned:
                        values = _by_piece(tensors[name], row, encoding)
                    else:
                        values = _at_most(tensors[name][tensors[f"{name}_mask"]], shapes[name][0])
                        split[f"{key}_lengths"][index] = max(1, len(values))
                    split[key][index, : len(values), : values.shape[1]] = values
            for index, states in token_states(encoder, tokens, [row["text"] for row in rows], compute):
                split["text"][index, : len(states)] = states
                bar.advance()
    with writing(output) as scratch, scratch.open("wb") as file:
        pickle.dump(content, file, protocol=5)


def _empty_split(
    rows: Sequence[dict[str, Any]],
    classes: list[str],
    shapes: dict[str, tuple[int, int]],
    length: int,
    width: int,
    *,
    aligned: bool,
) -> dict[str, np.ndarray]:
    labels = [classes.index(row["label"]) if row["label"] in classes else row["label"] for row in rows]
    split = {
        "id": np.array([row["id"] for row in rows], str),
        "raw_text": np.array([row["text"] for row in rows], str),
        "text": np.zeros((len(rows), length, width), np.float32),
        "text_bert": np.zeros((len(rows), 3, length), np.int64),
        "regression_labels": np.array(labels, np.float32),
    }
    for name, key in STREAM_KEYS.items():
        split[key] = np.zeros((len(rows), *shapes[name]), np.float32)
        if not aligned:
            split[f"{key}_lengths"] = np.ones(len(rows), np.int64)
    return split


def _at_most(values: np.ndarray, steps: int) -> np.ndarray:
    if len(values) <= steps:
        return values
    return np.stack([part.mean(axis=0, dtype=np.float32) for part in np.array_split(values, steps)])


def _by_piece(values: np.ndarray, row: dict[str, Any], encoding: Any) -> np.ndarray:
    """Each word's row once for each of its pieces, matched by characters, and zeros for special tokens."""
    pieces = np.zeros((len(encoding), values.shape[1]), np.float32)
    word_ends = np.cumsum([len(word["word"].replace(" ", "")) for word in row["words"]])
    spoken_letters = word_ends[-1] if len(word_ends) else 0
    scale = spoken_letters / max(1, len("".join(row["text"].split())))  # 1, unless the text is a translation
    for index, ((_, past), special) in enumerate(zip(encoding.offsets, encoding.special_tokens_mask, strict=True)):
        if not special and len(values):
            letters = scale * len("".join(row["text"][:past].split()))
            pieces[index] = values[min(int(np.searchsorted(word_ends, letters)), len(values) - 1)]
    return pieces
