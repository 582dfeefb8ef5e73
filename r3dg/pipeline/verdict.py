"""Gives an utterance its score, label and probabilities, or a flag that says why it has none."""

from dataclasses import replace

import numpy as np

from r3dg.models.checkpoint import Checkpoint
from r3dg.models.compose import mood
from r3dg.models.samples import Sample
from r3dg.models.scorer import Prediction, Scorer
from r3dg.pipeline.features import Features
from r3dg.records import Details, Utterance

SENTIMENT_LIMIT = 3.0
SURE, SURE_OF_TWO = 0.5, 0.6  # a likeliest class with less is flagged
DECIMALS = 4


def scored(features: Features, context: Sample | None, scorer: Scorer, *, details: bool) -> Utterance:
    utterance, config = features.utterance, scorer.config
    sample = replace(features.sample, context=context if config.context else None)
    usable = [name for name in config.modalities if name == "text" or sample.stream(name) is not None]
    if not (utterance.words and usable):
        return utterance
    language = "en" if "translated" in utterance.flags else utterance.language
    if config.text_language not in ("any", language):
        return replace(utterance, flags=(*utterance.flags, "unsupported_language"))

    prediction = scorer(sample)
    values = _values(prediction, scorer)
    best = int(np.argmax(values))
    if config.classes:
        probabilities = dict(zip(config.classes, values, strict=True))
        utterance = replace(utterance, score=values[best], label=config.classes[best], probabilities=probabilities)
        if values[best] < (SURE if len(values) > 2 else SURE_OF_TWO):
            utterance = replace(utterance, flags=(*utterance.flags, "unsure"))
    else:
        signed = scorer.checkpoint.training["label_range"][0] < 0
        utterance = replace(utterance, score=values[0], label=mood(values[0]) if signed else None)
    if details:
        without: dict[str, float] = {
            name: _values(scorer(sample.without(name)), scorer)[best] for name in usable if len(usable) > 1
        }
        utterance = replace(utterance, details=Details(without, _windows(prediction, features, sample, scorer)))
    return utterance


def _values(prediction: Prediction, scorer: Scorer) -> list[float]:
    logits = prediction.logits.astype(float)
    if scorer.config.classes:
        values = np.exp(logits - np.logaddexp.reduce(logits))
    else:
        values = logits.clip(*score_range(scorer.checkpoint))
    return values.round(DECIMALS).tolist()


def score_range(checkpoint: Checkpoint) -> tuple[float, float]:
    low, high = checkpoint.training["label_range"]
    return min(low, -SENTIMENT_LIMIT), max(high, SENTIMENT_LIMIT)


def _windows(
    prediction: Prediction, features: Features, sample: Sample, scorer: Scorer
) -> dict[str, list[tuple[float, float]]]:
    if sample.context or not scorer.config.mask_padding:  # rows then count context or padding too
        return {}
    windows = {}
    for name, chosen in prediction.chosen.items():
        spans = features.tensors[f"{name}_spans"][features.tensors[f"{name}_mask"]].round(3).tolist()
        windows[name] = list(dict.fromkeys((spans[first][0], spans[past - 1][1]) for first, past in chosen))
    return windows
