"""`info`: what a checkpoint or a dataset is, and a paragraph for a paper's methods."""

from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Any

from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import TrainConfig
from r3dg.pipeline.recipe import Recipe
from r3dg.records import BUNDLED_MODELS
from r3dg.runtime import hub

REFERENCES = {
    "r3dg": ("Zhuang et al., 2025", "R3DG. Research, doi:10.34133/research.0729"),
    "whisper": ("Radford et al., 2023", "Robust speech recognition via large-scale weak supervision. ICML"),
    "wav2vec2": (
        "Baevski et al., 2020",
        "wav2vec 2.0: A framework for self-supervised learning of speech representations. NeurIPS",
    ),
    "hubert": ("Hsu et al., 2021", "HuBERT. IEEE/ACM Transactions on Audio, Speech, and Language Processing 29"),
    "roberta": ("Liu et al., 2019", "RoBERTa: A robustly optimized BERT pretraining approach. arXiv:1907.11692"),
    "bert": ("Devlin et al., 2019", "BERT: Pre-training of deep bidirectional transformers. NAACL"),
    "lora": ("Hu et al., 2022", "LoRA: Low-rank adaptation of large language models. ICLR"),
    "yunet": ("Wu et al., 2023", "YuNet: A tiny millisecond-level face detector. Machine Intelligence Research 20"),
    "resnet": ("He et al., 2016", "Deep residual learning for image recognition. CVPR"),
    "ferplus": (
        "Barsoum et al., 2016",
        "Training deep networks for facial expression recognition with crowd-sourced label distribution. ICMI",
    ),
}
FROZEN_PARTS = {"text": "the text encoder", "streams": "the audio and face branches", "head": "the last fusion"}
FAMILIES = ("whisper", "wav2vec2", "hubert", "roberta", "bert")


def info(source: str | Path) -> dict[str, Any]:
    """`source` is a bundled model's name, a checkpoint or a dataset's folder."""
    is_dataset = source not in BUNDLED_MODELS and Path(source).is_dir()
    facts, sentences = _of_dataset(Path(source)) if is_dataset else _of_checkpoint(Checkpoint.open(source))
    methods = " ".join(sentences)
    references = sorted(f"{authors}. {title}." for authors, title in REFERENCES.values() if authors in methods)
    return facts | {"methods": methods, "references": references}


def _cited(key: str) -> str:
    return f"({REFERENCES[key][0]})"


def _model(reference: str) -> str:
    name, _, revision = hub.unplaced(reference).partition("@")
    family = next((family for family in FAMILIES if name.rpartition("/")[2].startswith(family)), None)
    notes = [*([f"revision {revision[:8]}"] if revision else []), *([REFERENCES[family][0]] if family else [])]
    return f"{name} ({'; '.join(notes)})" if notes else name


def _features(recipe: Recipe, streams: tuple[str, ...] = ("audio", "face")) -> list[str]:
    sentences = []
    if recipe.whisper != "none":
        timing = "" if recipe.aligner == "none" else f", and words were force-aligned with {_model(recipe.aligner)}"
        sentences.append(f"Speech without a given text was transcribed with {_model(recipe.whisper)}{timing}.")
        if recipe.other_whisper != "same":
            sentences.append(f"Languages other than English were transcribed with {_model(recipe.other_whisper)}.")
    pooled = "averaged over each word" if recipe.align == "word" else f"at {recipe.audio_rate:g} steps a second"
    if "audio" in streams and recipe.audio_model == "prosody":
        sentences.append(f"Audio features were MFCCs, pitch, voicing and energy, {pooled}.")
    elif "audio" in streams:
        layers = (
            f"the mean of layers {', '.join(map(str, recipe.audio_layer))}"
            if recipe.audio_layer[1:]
            else f"layer {recipe.audio_layer[0]}"
        )
        sentences.append(f"Audio features were {layers} of {_model(recipe.audio_model)}, {pooled}.")
    if "face" in streams:
        weights = (
            f"tuned on FER+ {_cited('ferplus')}"
            if recipe.face_weights == "ferplus"
            else f"from {_model(recipe.face_weights)}"
        )
        sentences.append(
            f"Faces were detected with YuNet {_cited('yunet')}, and the speaker's was encoded {recipe.face_rate:g} "
            f"times a second by a ResNet18 {_cited('resnet')} {weights}."
        )
    return sentences


def _of_dataset(folder: Path) -> tuple[dict[str, Any], list[str]]:
    from r3dg.datasets.agreement import agreement
    from r3dg.datasets.store import Dataset, read_header

    dataset, header, agreed = Dataset(folder), read_header(folder), agreement(folder)
    rows, splits = dataset.kept_rows, Counter(row["mode"] for row in dataset.kept_rows)
    facts = {
        "kind": "dataset",
        "format_version": header["format_version"],
        "version": header.get("version", "0.1.0"),
        "digest": dataset.digest,
        "utterances": len(rows),
        "splits": dict(splits),
        "annotators": agreed.annotators,
        "alpha": agreed.alpha,
        "recipe": dataset.recipe.shareable(),
    }
    sentences = [
        f"The dataset holds {len(rows):,} utterances from {len({row['source'] for row in rows}):,} recordings "
        f"({splits['train']:,} for training, {splits['valid']:,} for validation and {splits['test']:,} for testing), "
        f"and was made with r3dg-pipeline {facts['version']}.",
        *_features(dataset.recipe),
    ]
    if agreed.alpha is not None:
        sentences.append(
            f"{len(agreed.annotators)} annotators labelled it, with a Krippendorff's alpha of {agreed.alpha:.2f} "
            f"on the {agreed.shared:,} utterances that they shared."
        )
    return facts, sentences


def _origin(recorded: dict[str, Any] | None) -> str | None:
    return " ".join(filter(None, [recorded["bundled"], recorded["digest"]])) if recorded else None


def _of_checkpoint(checkpoint: Checkpoint) -> tuple[dict[str, Any], list[str]]:
    config, record = checkpoint.config, checkpoint.training
    recipe = checkpoint.recipe and Recipe.from_stored(checkpoint.recipe, checkpoint.path)
    start, text_from = _origin(record.get("init")), _origin(record.get("text_from"))
    facts = {
        "kind": "checkpoint",
        "format_version": checkpoint.format_version,
        "version": record.get("version", "0.1.0"),
        "digest": checkpoint.digest,
        "predicts": ", ".join(config.classes) or "a score, learned on {:g} to {:g}".format(*record["label_range"]),
        "started_from": start or (None if "init" in record else "not recorded"),
        **({"text_from": text_from} if text_from else {}),
        "data": record.get("data", "not recorded"),
        "epoch": record["epoch"],
        "validation_loss": round(record["validation_losses"][record["epoch"] - 1], 4),
        "recipe": recipe.shareable() if recipe else None,
        "model": config.to_dict() | {"text_model": hub.unplaced(config.text_model)},
        "training": {field.name: record[field.name] for field in fields(TrainConfig) if field.name in record},
    }
    sentences = [
        f"Utterances were scored from {', '.join(config.modalities)} by R3DG {_cited('r3dg')}, as implemented in "
        f"r3dg-pipeline {facts['version']}, with width {config.width} and {config.layers} block(s) in each encoder.",
        *(_features(recipe, config.streams) if recipe else []),
    ]
    if config.reads_words:
        adapter = f"with a rank-{config.adapter_rank} LoRA adapter {_cited('lora')}"
        tuning = {"adapter": adapter, "full": "fully fine-tuned", "frozen": "frozen"}[config.tuning]
        sentences.append(f"Text was encoded by {_model(config.text_model)}, {tuning}.")
    if text_from:
        sentences.append(f"That encoder was taken from the checkpoint {text_from}.")
    origin = f", starting from the checkpoint {start}," if start else ""
    kept = (
        "the last epoch"
        if record.get("keep") == "last"
        else f"epoch {record['epoch']}, which had the lowest validation loss"
    )
    sentences.append(
        f"It was trained{origin} for {record['epochs']} epochs with AdamW (rate {record['learning_rate']:g}, "
        f"batches of {record['batch_size']}, seed {record['seed']}), keeping {kept}."
    )
    if frozen := [FROZEN_PARTS[name] for name in record.get("freeze", ())]:
        sentences.append(f"These parts were frozen in that training: {', '.join(frozen)}.")
    return facts, sentences
