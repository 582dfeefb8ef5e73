"""Gives an utterance each model's score and readings, and the flags that say why one is missing or in doubt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from r3dg.models.checkpoint import CHECKED_LANGUAGES, Checkpoint
from r3dg.models.samples import Sample
from r3dg.models.scorer import Prediction, Scorer
from r3dg.pipeline.features import Features
from r3dg.records import AROUSAL_LEVELS, NEUTRAL, PARTS, POLARITIES, Details, Reading, Score, Utterance, polarity_of

SENTIMENT_LIMIT = 3.0
SURE, SURE_OF_TWO = 0.5, 0.6  # a likeliest class with less is flagged
CLEAR_SCORE, CLEAR_PROBABILITY = 1.25, 0.7  # a reading that is this strong can contradict another
DECIMALS = 4


def scored(
    features: Features, context: Sample | None, scorers: Mapping[str, Scorer], *, can_switch: bool, details: bool
) -> Utterance:
    """`can_switch` is False if the utterance needs a multilingual encoder that could not be fetched."""
    utterance, whole = features.utterance, features.sample
    scores, looks, flags = {}, {}, list(utterance.flags)
    for model, own in scorers.items():
        scorer = own.for_language(whole.language) if can_switch and utterance.words else own
        sample = replace(whole, context=context if scorer.config.context else None)
        if not features.has_voice:
            sample = sample.without("audio")
        if not utterance.words:
            sample = sample.without("text")
        elif not scorer.checkpoint.knows(sample.language):
            sample = sample.without("text")
            flags.append("unsupported_language")
        elif scorer is not own and sample.language not in CHECKED_LANGUAGES:
            flags.append("unchecked_language")
        usable = [name for name in scorer.config.modalities if sample.has(name)]
        if not usable:
            scores[model] = Score()
            continue

        prediction = scorer(sample)
        if "text" in scorer.config.modalities and not sample.text:  # its fusion has never been without words
            scores[model] = Score(readings=_readings(prediction, scorer))
        else:
            scores[model] = replace(_score(prediction.logits, scorer), readings=_readings(prediction, scorer))
            if details:
                looks[model] = _details(prediction, features, sample, scorer, usable)
        flags += _doubts(scores[model], scorer)
    first = next(iter(scores.values())).as_fields()
    return replace(utterance, **first, scores=scores, details_by_model=looks, flags=tuple(dict.fromkeys(flags)))


def _score(logits: np.ndarray, scorer: Scorer) -> Score:
    values = _values(logits, scorer)
    if classes := scorer.config.classes:
        return Score(max(values), classes[int(np.argmax(values))], dict(zip(classes, values, strict=True)))
    is_signed = scorer.checkpoint.training["label_range"][0] < 0
    names = AROUSAL_LEVELS if scorer.config.score_labels == "arousal" else POLARITIES
    return Score(values[0], polarity_of(values[0], names) if is_signed else None)


def _values(logits: np.ndarray, scorer: Scorer) -> list[float]:
    logits = logits.astype(float)
    if scorer.config.classes:
        values = np.exp(logits - np.logaddexp.reduce(logits))
    else:
        values = logits.clip(*score_range(scorer.checkpoint))
    return values.round(DECIMALS).tolist()


def _readings(prediction: Prediction, scorer: Scorer) -> dict[str, Reading | None]:
    readings: dict[str, Reading | None] = dict.fromkeys(PARTS.values())
    for modality, logits in prediction.readings.items():
        alone = _score(logits, scorer)
        assert alone.score is not None
        readings[PARTS[modality]] = Reading(alone.score, alone.label)
    return readings


def _doubts(score: Score, scorer: Scorer) -> list[str]:
    classes, flags = scorer.config.classes, []
    if classes and score.score is not None and score.score < (SURE if len(classes) > 2 else SURE_OF_TWO):
        flags.append("unsure")
    if disagree(score.readings, CLEAR_PROBABILITY if classes else CLEAR_SCORE):
        flags.append("mixed_signals")
    return flags


def disagree(readings: Mapping[str, Reading | None], least: float) -> bool:
    """Whether two parts clearly show different things. A neutral part contradicts nothing."""
    return len({one.label for one in readings.values() if one and one.label != NEUTRAL and abs(one.score) >= least}) > 1


def _details(
    prediction: Prediction, features: Features, sample: Sample, scorer: Scorer, usable: Sequence[str]
) -> Details:
    best = int(np.argmax(prediction.logits))
    left_out = usable if len(usable) > 1 else []
    without = {name: _values(scorer(sample.without(name)).logits, scorer)[best] for name in left_out}
    return Details(without, _windows(prediction, features, sample, scorer))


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
