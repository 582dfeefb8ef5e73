"""`export`: a dataset as an MMSA pickle."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from r3dg.datasets.rows import DatasetRow
from r3dg.datasets.splits import SPLITS
from r3dg.datasets.store import Dataset
from r3dg.errors import UsageError
from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.runtime import hub, progress
from r3dg.runtime.compute import Compute, Precision
from r3dg.runtime.files import is_stream
from r3dg.runtime.outputs import check_outputs, writing

MMSA_KEYS = {"audio": "audio", "face": "vision"}  # what MMSA calls each stream
BERT = "google-bert/bert-base-uncased"  # MMSA's models pass `text_bert` to this one
FLOAT_BYTES = 4


class _Shape(NamedTuple):
    """The size to which every utterance's features of one modality are padded."""

    steps: int
    width: int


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
    opened = Dataset(dataset)
    compute = Compute.choose(device, precision)
    config = ModelConfig(text_model=hub.pin(text_model), tuning="frozen", text_length=text_length)
    rows = [row for row in opened.records if not row.rejected]
    if max_steps < 1 or not rows:
        raise UsageError(f"Nothing to export: {dataset} has {len(rows)} rows, and --max-steps is {max_steps}.")
    from r3dg.models.text import TextEncoder, token_states
    from r3dg.models.tokens import Tokens

    tokens = Tokens(config.text_model, text_length)
    encoder = TextEncoder(config)
    aligned = opened.recipe.align == "word"
    shapes = _stream_shapes(opened, rows, max_steps)
    if aligned:
        shapes = {stream: _Shape(text_length, shape.width) for stream, shape in shapes.items()}
    shapes["text"] = _Shape(text_length, encoder.width)

    size_bytes = FLOAT_BYTES * len(rows) * sum(shape.steps * shape.width for shape in shapes.values())
    progress.log.info(
        "Writing %s, about %.0f MB, to %s.", progress.counted(len(rows), "utterance"), size_bytes / 1e6, output
    )
    if unlabelled := sum(row.label is None for row in rows):
        progress.log.warning("There is no label for %s, so NaN is written.", progress.counted(unlabelled, "utterance"))

    classes = sorted({row.label for row in rows if isinstance(row.label, str)})
    content: dict[str, Any] = {"classes": classes} if classes else {}
    with progress.bar("Exporting", len(rows)) as bar:
        for mode in SPLITS:
            split_rows = [row for row in rows if row.mode == mode]
            if not split_rows:
                progress.log.warning("The %s split is empty, and MMSA needs all three.", mode)
            split = _empty_split(split_rows, classes, shapes, aligned=aligned)
            for index, row in enumerate(split_rows):
                encoding = tokens.encode(Sample(row.text))
                _fill_row(split, index, row, encoding, opened.read_slot(row.shard, row.slot), aligned=aligned)
            for index, states in token_states(encoder, tokens, [row.text for row in split_rows], compute):
                split["text"][index, : len(states)] = states
                bar.advance()
            content[mode] = split
    with writing(output) as scratch, scratch.open("wb") as file:
        pickle.dump(content, file, protocol=5)


def _stream_shapes(dataset: Dataset, rows: Sequence[DatasetRow], max_steps: int) -> dict[str, _Shape]:
    """Returns, for audio and face, the width and the longest sequence, up to `max_steps`."""
    shapes = dict.fromkeys(MMSA_KEYS, _Shape(1, 1))
    for row in rows:
        tensors = dataset.read_slot(row.shard, row.slot)
        for stream, shape in shapes.items():
            steps = min(int(tensors[f"{stream}_mask"].sum()), max_steps)
            shapes[stream] = _Shape(max(shape.steps, steps), max(shape.width, tensors[stream].shape[1]))
    return shapes


def _empty_split(
    rows: Sequence[DatasetRow], classes: list[str], shapes: dict[str, _Shape], *, aligned: bool
) -> dict[str, np.ndarray]:
    """Returns one split's arrays, with the ids, texts and labels filled in, and zeros for the features."""
    labels = [classes.index(row.label) if isinstance(row.label, str) else row.label for row in rows]
    split = {
        "id": np.array([row.id for row in rows], str),
        "raw_text": np.array([row.text for row in rows], str),
        "text": np.zeros((len(rows), *shapes["text"]), np.float32),
        "text_bert": np.zeros((len(rows), 3, shapes["text"].steps), np.int64),
        "regression_labels": np.array(labels, np.float32),
    }
    for stream, key in MMSA_KEYS.items():
        split[key] = np.zeros((len(rows), *shapes[stream]), np.float32)
        if not aligned:
            split[f"{key}_lengths"] = np.ones(len(rows), np.int64)
    return split


def _fill_row(
    split: dict[str, np.ndarray],
    index: int,
    row: DatasetRow,
    encoding: Any,
    tensors: dict[str, np.ndarray],
    *,
    aligned: bool,
) -> None:
    """Puts one utterance's tokens, audio features and face features at `index` in a split's arrays."""
    split["text_bert"][index, :, : len(encoding)] = encoding.ids, encoding.attention_mask, encoding.type_ids
    for stream, key in MMSA_KEYS.items():
        if aligned:
            features = _features_by_token(tensors[stream], row, encoding)
        else:
            real_steps = tensors[stream][tensors[f"{stream}_mask"]]
            features = _averaged_down(real_steps, max_steps=split[key].shape[1])
            split[f"{key}_lengths"][index] = max(1, len(features))
        split[key][index, : len(features), : features.shape[1]] = features


def _averaged_down(features: np.ndarray, max_steps: int) -> np.ndarray:
    if len(features) <= max_steps:
        return features
    return np.stack([part.mean(axis=0, dtype=np.float32) for part in np.array_split(features, max_steps)])


def _features_by_token(word_features: np.ndarray, row: DatasetRow, encoding: Any) -> np.ndarray:
    """Repeats each word's features for each of its tokens. Special tokens get zeros.

    A token is matched to a word by the number of characters, without spaces, up to its end.
    """
    features = np.zeros((len(encoding), word_features.shape[1]), np.float32)
    if len(word_features) == 0:
        return features
    word_ends = np.cumsum([len(word.word.replace(" ", "")) for word in row.utterance.words])
    spoken_characters = word_ends[-1] if len(word_ends) else 0
    scale = spoken_characters / max(1, _count_characters(row.text))  # 1, unless the text is a translation
    is_special = encoding.special_tokens_mask
    for token, (_, token_end) in enumerate(encoding.offsets):
        if not is_special[token]:
            position = scale * _count_characters(row.text[:token_end])
            word = min(int(np.searchsorted(word_ends, position)), len(word_features) - 1)
            features[token] = word_features[word]
    return features


def _count_characters(text: str) -> int:
    """Returns the number of characters other than white space."""
    return len("".join(text.split()))
