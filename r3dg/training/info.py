"""`info`: what a checkpoint or a dataset is, and a paragraph for a paper's methods."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from r3dg.models.checkpoint import Checkpoint
from r3dg.models.config import STREAMS, ModelConfig
from r3dg.models.history import Parent, TrainingHistory
from r3dg.pipeline.recipe import Recipe
from r3dg.records import BUNDLED_MODELS
from r3dg.runtime import hub
from r3dg.runtime.progress import counted

# Each work's citation in the text, and the rest of its reference.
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
MODEL_FAMILIES = ("whisper", "wav2vec2", "hubert", "roberta", "bert")  # keys of REFERENCES that begin a model's name
NOT_RECORDED = "not recorded"


class _Description(NamedTuple):
    facts: dict[str, Any]
    sentences: list[str]  # for the methods paragraph


def info(source: str | Path) -> dict[str, Any]:
    """Describes a bundled model (by name), a checkpoint or a dataset's folder.

    Beside the facts, `methods` is a paragraph for a paper, and `references` lists the works that it cites.
    """
    if source not in BUNDLED_MODELS and Path(source).is_dir():
        description = _describe_dataset(Path(source))
    else:
        description = _describe_checkpoint(Checkpoint.open(source))
    methods = " ".join(description.sentences)
    references = sorted(f"{citation}. {title}." for citation, title in REFERENCES.values() if citation in methods)
    return description.facts | {"methods": methods, "references": references}


def _describe_dataset(folder: Path) -> _Description:
    from r3dg.datasets.agreement import agreement
    from r3dg.datasets.store import Dataset

    dataset = Dataset(folder)
    annotation = agreement(folder)
    rows = [row for row in dataset.records_without_words if not row.rejected]
    splits = Counter(row.mode for row in rows)
    facts = {
        "kind": "dataset",
        "format_version": dataset.header.format_version,
        "version": dataset.header.version,
        "digest": dataset.digest,
        "utterances": len(rows),
        "splits": dict(splits),
        "annotators": annotation.annotators,
        "alpha": annotation.alpha,
        "recipe": dataset.recipe.shareable(),
    }
    recordings = len({row.source for row in rows})
    sentences = [
        f"The dataset holds {counted(len(rows), 'utterance')} from {counted(recordings, 'recording')} "
        f"({splits['train']:,} for training, {splits['valid']:,} for validation and {splits['test']:,} for testing), "
        f"and was made with r3dg-pipeline {dataset.header.version}.",
        *_recipe_sentences(dataset.recipe, STREAMS),
    ]
    if annotation.alpha is not None:
        sentences.append(
            f"{len(annotation.annotators)} annotators labelled it, with a Krippendorff's alpha of "
            f"{annotation.alpha:.2f} on the {annotation.shared:,} utterances that they shared."
        )
    return _Description(facts, sentences)


def _describe_checkpoint(checkpoint: Checkpoint) -> _Description:
    config, history = checkpoint.config, checkpoint.history
    recipe = Recipe.from_stored(checkpoint.recipe, checkpoint.path) if checkpoint.recipe else None
    sentences = [
        f"Utterances were scored from {', '.join(config.modalities)} by R3DG {_cited('r3dg')}, as implemented in "
        f"r3dg-pipeline {history.version}, with width {config.width} and "
        f"{counted(config.layers, 'block')} in each encoder."
    ]
    if recipe:
        sentences += _recipe_sentences(recipe, config.streams)
    if config.reads_words:
        sentences.append(_text_encoder_sentence(config))
    if history.text_from:
        sentences.append(f"That encoder was taken from the checkpoint {_parent_name(history.text_from)}.")
    sentences += _training_sentences(history)
    return _Description(_checkpoint_facts(checkpoint, recipe), sentences)


def _checkpoint_facts(checkpoint: Checkpoint, recipe: Recipe | None) -> dict[str, Any]:
    config, history = checkpoint.config, checkpoint.history
    if config.classes:
        predicts = ", ".join(config.classes)
    else:
        assert history.label_range is not None
        low, high = history.label_range
        predicts = f"a score, learned on {low:g} to {high:g}"
    facts: dict[str, Any] = {
        "kind": "checkpoint",
        "format_version": checkpoint.format_version,
        "version": history.version,
        "digest": checkpoint.digest,
        "predicts": predicts,
    }
    if history.data is None:
        facts |= {"started_from": NOT_RECORDED, "data": NOT_RECORDED}
    else:
        facts["started_from"] = _parent_name(history.init) if history.init else None
        if history.text_from:
            facts["text_from"] = _parent_name(history.text_from)
        facts["data"] = [asdict(source) for source in history.data]
    return facts | {
        "epoch": history.epoch,
        "validation_loss": round(history.validation_loss, 4),
        "recipe": recipe.shareable() if recipe else None,
        "model": config.to_dict() | {"text_model": hub.shareable_reference(config.text_model)},
        "training": dict(history.settings),
    }


def _recipe_sentences(recipe: Recipe, streams: tuple[str, ...]) -> list[str]:
    """Describes how the words, and the features of these streams, were extracted."""
    sentences = []
    if recipe.whisper != "none":
        alignment = ""
        if recipe.aligner != "none":
            alignment = f", and words were force-aligned with {_model_name(recipe.aligner)}"
        sentences.append(f"Speech without a given text was transcribed with {_model_name(recipe.whisper)}{alignment}.")
        if recipe.other_whisper != "same":
            sentences.append(f"Languages other than English were transcribed with {_model_name(recipe.other_whisper)}.")
    if "audio" in streams:
        sentences.append(_audio_sentence(recipe))
    if "face" in streams:
        sentences.append(_face_sentence(recipe))
    return sentences


def _audio_sentence(recipe: Recipe) -> str:
    if recipe.audio_model == "prosody":
        features = "MFCCs, pitch, voicing and energy"
    elif len(recipe.audio_layer) > 1:
        layers = ", ".join(map(str, recipe.audio_layer))
        features = f"the mean of layers {layers} of {_model_name(recipe.audio_model)}"
    else:
        features = f"layer {recipe.audio_layer[0]} of {_model_name(recipe.audio_model)}"
    pooling = "averaged over each word" if recipe.align == "word" else f"at {recipe.audio_rate:g} steps a second"
    return f"Audio features were {features}, {pooling}."


def _face_sentence(recipe: Recipe) -> str:
    if recipe.face_weights == "ferplus":
        weights = f"tuned on FER+ {_cited('ferplus')}"
    else:
        weights = f"from {_model_name(recipe.face_weights)}"
    return (
        f"Faces were detected with YuNet {_cited('yunet')}, and the speaker's was encoded {recipe.face_rate:g} "
        f"times a second by a ResNet18 {_cited('resnet')} {weights}."
    )


def _text_encoder_sentence(config: ModelConfig) -> str:
    tunings = {
        "adapter": f"with a rank-{config.adapter_rank} LoRA adapter {_cited('lora')}",
        "full": "fully fine-tuned",
        "frozen": "frozen",
    }
    return f"Text was encoded by {_model_name(config.text_model)}, {tunings[config.tuning]}."


def _training_sentences(history: TrainingHistory) -> list[str]:
    settings = history.settings
    start = f", starting from the checkpoint {_parent_name(history.init)}," if history.init else ""
    if settings.get("keep") == "last":
        kept = "the last epoch"
    else:
        kept = f"epoch {history.epoch}, which had the lowest validation loss"
    sentences = [
        f"It was trained{start} for {settings['epochs']} epochs with AdamW (rate {settings['learning_rate']:g}, "
        f"batches of {settings['batch_size']}, seed {settings['seed']}), keeping {kept}."
    ]
    if settings.get("freeze"):
        frozen = ", ".join(FROZEN_PARTS[part] for part in settings["freeze"])
        sentences.append(f"These parts were frozen in that training: {frozen}.")
    return sentences


def _cited(key: str) -> str:
    citation, _ = REFERENCES[key]
    return f"({citation})"


def _model_name(reference: str) -> str:
    """Returns a pretrained model's name, with its revision and its citation in brackets where they are known."""
    name, _, revision = hub.shareable_reference(reference).partition("@")
    notes = [f"revision {revision[:8]}"] if revision else []
    name_without_owner = name.rpartition("/")[2]
    notes += [REFERENCES[family][0] for family in MODEL_FAMILIES if name_without_owner.startswith(family)]
    return f"{name} ({'; '.join(notes)})" if notes else name


def _parent_name(parent: Parent) -> str:
    return f"{parent.bundled_name} {parent.digest}" if parent.bundled_name else parent.digest
