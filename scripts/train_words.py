"""The tables of text that `train_bundled` learns from, and the adapters of its two text encoders.

An adapter learns sentiment, with emotion as a side task, so that both models share one pass over the words.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch

from r3dg.models.checkpoint import Checkpoint
from scripts.corpora import train, write_rows
from scripts.text_corpora import Sentence, sentences

ADAPTER = "--no-text-dropout --keep last --label-range=-3,3 --adapter-rank 16"
VALIDATION_ROWS = 150  # of each corpus

MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
RARE_EMOTIONS, RARE_WEIGHT = ("disgust", "fear"), 2.5  # English rows of these come up so much more often


class Stage(NamedTuple):
    """One training of an adapter."""

    options: str
    weights: dict[str, float]  # how often each corpus's rows come up in an epoch
    epochs: int = 1
    english: bool = True


STAGES = {
    "broad": Stage(
        "--learning-rate 6e-4 --restyle 0.12",
        {"goemotions": 0.35, "mosei": 0.45, "dynasent": 1.3, "meld": 0.7, "cebab": 0.2, "xed": 0.15}
        | {"emobank": 0.25, "brighter": 0.5, "mosi": 1.7, "interviews": 1.0},
    ),
    # MOSI is small and its labels are strong, so the broad stage scores its reviews too mildly.
    "reviews": Stage(
        "--learning-rate 4e-4 --restyle 0.2 --probe 0.5",
        {"mosi": 4, "dynasent": 0.7, "mosei": 0.08, "goemotions": 0.025, "meld": 0.15, "interviews": 0.5},
    ),
    # Under the finished voice, face and fusion, mostly on what people said aloud. Short epochs let it resume often.
    "spoken": Stage(
        "--learning-rate 5e-4 --restyle 0.15 --loss absolute --freeze streams,head --alpha 0",
        {"mosei": 0.19, "mosi": 1.2, "meld": 0.27, "dynasent": 0.36, "goemotions": 0.036, "interviews": 0.2},
        epochs=5,
    ),
    "multilingual": Stage(
        f"--learning-rate 8e-4 --restyle 0.05 --loss squared --text-model {MULTILINGUAL_ENCODER} --text-language any",
        {"brighter": 0.24, "dynasent": 0.24, "mosei": 0.02, "cebab": 0.02, "emobank": 0.02, "meld": 0.02}
        | {"goemotions": 0.01, "interviews": 0.3},
        epochs=5,
        english=False,
    ),
}

Row = dict[str, str]


def sentiment_row(one: Sentence) -> Row:
    return {"text": one.text, "label": str(one.sentiment), "mode": one.mode}


def emotion_row(one: Sentence) -> Row:
    return {"text": one.text, "label": one.emotion, "mode": one.mode}


def _row_with_side_tasks(one: Sentence) -> Row:
    sides = {"also_emotion": one.emotion, "also_fine_emotion": one.fine_emotion, "also_polarity": one.polarity}
    return sentiment_row(one) | sides


def _is_rare(one: Sentence) -> bool:
    return one.language == "en" and one.emotion in RARE_EMOTIONS


def _splits(data: Path, corpus: str, *, english: bool) -> tuple[list[Sentence], list[Sentence]]:
    """Its training rows, and a few for validation."""
    own = [one for one in sentences(data, corpus, "train", "valid") if one.language == "en" or not english]
    valid = [one for one in own if one.mode == "valid"]
    return [one for one in own if one.mode == "train"], Random(0).sample(valid, min(len(valid), VALIDATION_ROWS))


def sampled_table(
    data: Path, table: Path, shares: dict[str, float], as_row: Callable[[Sentence], Row], *, english: bool
) -> Path:
    """A share of each corpus, for a stage with a frozen encoder, whose time goes to encoding each row once."""
    rows: list[Row] = []
    for corpus, share in shares.items():
        training, valid = _splits(data, corpus, english=english)
        for one in training:
            if Random(one.text).random() < share * (RARE_WEIGHT if _is_rare(one) else 1):
                rows.append(as_row(one))
        rows += map(as_row, valid)
    return write_rows(table, [row for row in rows if row["label"]])


def adapter(data: Path, work: Path, name: str, *options: object, init: Path | None = None) -> Path:
    """Trains one of the `STAGES`."""
    stage, sources = STAGES[name], list[object]()
    for corpus, weight in stage.weights.items():
        training, valid = _splits(data, corpus, english=stage.english)
        common = [one for one in training if not _is_rare(one)] + valid
        rare = [one for one in training if _is_rare(one)]
        for part, rows, share in ((corpus, common, weight), (f"{corpus}-rare", rare, weight * RARE_WEIGHT)):
            if rows:
                table = write_rows(work / name / f"{part}.csv", list(map(_row_with_side_tasks, rows)))
                sources += [table, "--weight", f"{table}={share}"]
    settings = f"{ADAPTER} {stage.options} --epochs {stage.epochs}"
    return train(work / f"adapter-{name}.safetensors", [*sources, *options], settings, init)


def with_lower_rank(source: Path, rank: int) -> Path:
    """A smaller copy, in which each of the adapter's updates keeps only its largest singular values."""
    output = source.with_stem(f"{source.stem}-rank-{rank}")
    if output.exists():
        return output
    checkpoint = Checkpoint.open(source)
    weights = {f"{part}.{name}": value for part in ("text", "r3dg") for name, value in checkpoint.weights(part).items()}
    for down in [name for name in weights if "lora_A" in name]:
        up = down.replace("lora_A", "lora_B")
        left, strengths, right = torch.linalg.svd(weights[up] @ weights[down], full_matrices=False)
        scale = strengths[:rank].sqrt()
        weights[up], weights[down] = left[:, :rank] * scale, scale[:, None] * right[:rank]
    replace(checkpoint, path=output, config=replace(checkpoint.config, adapter_rank=rank)).write(weights)
    return output
