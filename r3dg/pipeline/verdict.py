"""Gives an utterance each model's score, label and probabilities, or a flag that says why it has none."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from r3dg.models.checkpoint import Checkpoint
from r3dg.models.compose import mood
from r3dg.models.samples import Sample
from r3dg.models.scorer import Prediction, Scorer
from r3dg.pipeline.features import Features
from r3dg.records import Details, Score, Utterance

SENTIMENT_LIMIT = 3.0
SURE, SURE_OF_TWO = 0.5, 0.6  # a likeliest class with less is flagged
DECIMALS = 4


def scored(features: Features, context: Sample | None, scorers: Mapping[str, Scorer], *, details: bool) -> Utterance:
    utterance = features.utterance
    language = "en" if "translated" in utterance.flags else utterance.language
    scores, looks, flags = dict.fromkeys(scorers, Score()), {}, list(utterance.flags)
    for model, scorer in scorers.items():
        sample = replace(features.sample, context=context if scorer.config.context else None)
        usable = [name for name in scorer.config.modalities if name == "text" or sample.stream(name) is not None]
        if not (utterance.words and usable):
            continue
        if scorer.config.text_language not in ("any", language):
            flags.append("unsupported_language")
            continue
        prediction = scorer(sample)
        values = _values(prediction, scorer)
        scores[model] = _score(values, scorer)
        if scorer.config.classes and max(values) < (SURE if len(values) > 2 else SURE_OF_TWO):
            flags.append("unsure")
        if details:
            best, left_out = int(np.argmax(values)), usable if len(usable) > 1 else []
            without: dict[str, float] = {name: _values(scorer(sample.without(name)), scorer)[best] for name in left_out}
            looks[model] = Details(without, _windows(prediction, features, sample, scorer))
    first = vars(next(iter(scores.values())))
    return replace(utterance, **first, scores=scores, details_by_model=looks, flags=tuple(dict.fromkeys(flags)))


def _score(values: list[float], scorer: Scorer) -> Score:
    if classes := scorer.config.classes:
        return Score(max(values), classes[int(np.argmax(values))], dict(zip(classes, values, strict=True)))
    is_signed = scorer.checkpoint.training["label_range"][0] < 0
    return Score(values[0], mood(values[0]) if is_signed else None)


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
