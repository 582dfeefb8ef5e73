"""Gives an utterance each model's score and readings, and the flags that say why one is missing or in doubt."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from r3dg.models.checkpoint import CHECKED_LANGUAGES, Checkpoint
from r3dg.models.samples import Sample
from r3dg.models.scorer import Prediction, Scorer
from r3dg.pipeline.features import Features
from r3dg.records import AROUSAL_LEVELS, NEUTRAL, PARTS, POLARITIES, Details, Reading, Score, Utterance, polarity_of

SENTIMENT_LIMIT = 3.0
# A label is flagged "unsure" if its probability is lower than this.
SURE_PROBABILITY = 0.5
SURE_PROBABILITY_OF_TWO_CLASSES = 0.6
# A reading must be at least this strong to contradict another.
CLEAR_SCORE = 1.25
CLEAR_PROBABILITY = 0.7
DECIMALS = 4


def scored(
    features: Features, context: Sample | None, scorers: Mapping[str, Scorer], *, can_read_language: bool, details: bool
) -> Utterance:
    """Returns the utterance of `features` with the score of each model in `scorers`.

    `context` is what was said before it, for the models that read that.
    `can_read_language` is False if the utterance needs a multilingual encoder that could not be fetched.
    `details` adds each score with a modality left out, and the spans that R3DG selected.
    """
    utterance = features.utterance
    scores: dict[str, Score] = {}
    details_by_model: dict[str, Details] = {}
    flags = list(utterance.flags)
    for model, default_scorer in scorers.items():
        scorer = default_scorer
        if utterance.words:
            language = features.sample.language
            if can_read_language:
                scorer = default_scorer.for_language(language)
            if not scorer.checkpoint.knows(language):
                flags.append("unsupported_language")
            elif scorer is not default_scorer and language not in CHECKED_LANGUAGES:
                flags.append("unchecked_language")

        sample = _readable_sample(features, context, scorer)
        modalities = [modality for modality in scorer.config.modalities if sample.has(modality)]
        if not modalities:
            scores[model] = Score()
            continue

        predict = partial(_prediction, scorer, is_translated="translated" in flags)
        prediction = predict(sample)
        readings = _readings(prediction, scorer)
        if "text" in scorer.config.modalities and not sample.text:
            scores[model] = Score(readings=readings)  # its fusion was never trained without words
        else:
            scores[model] = replace(_score(prediction.logits, scorer), readings=readings)
            if details:
                details_by_model[model] = Details(
                    _scores_without_each(modalities, prediction, sample, scorer, predict),
                    _selected_spans(prediction, features, sample, scorer),
                )
        flags += _doubt_flags(scores[model], scorer)

    first_score = next(iter(scores.values()))
    return replace(
        utterance,
        **first_score.as_fields(),
        scores=scores,
        details_by_model=details_by_model,
        flags=tuple(dict.fromkeys(flags)),
    )


def _readable_sample(features: Features, context: Sample | None, scorer: Scorer) -> Sample:
    """Returns the utterance's sample, without the parts that are empty or that this model cannot read."""
    sample = replace(features.sample, context=context if scorer.config.context else None)
    if not features.has_voice:
        sample = sample.without("audio")
    if not features.utterance.words or not scorer.checkpoint.knows(sample.language):
        sample = sample.without("text")
    return sample


def _prediction(scorer: Scorer, sample: Sample, *, is_translated: bool) -> Prediction:
    """Outside English, a bundled model's score is that of the words alone. A translation does not change that."""
    prediction = scorer(sample)
    if is_translated and scorer.checkpoint.multilingual and "text" in prediction.readings:
        return replace(prediction, logits=prediction.readings["text"])
    return prediction


def _score(logits: np.ndarray, scorer: Scorer) -> Score:
    """Returns the likeliest class with its probability or, for a model without classes, the score with its label."""
    values = _output_values(logits, scorer)
    classes = scorer.config.classes
    if classes:
        likeliest = classes[int(np.argmax(values))]
        return Score(max(values), likeliest, dict(zip(classes, values, strict=True)))
    score = values[0]
    lowest_label, _ = _label_range(scorer.checkpoint)
    if lowest_label >= 0:  # on such a scale, the sign says nothing
        return Score(score)
    names = AROUSAL_LEVELS if scorer.config.score_labels == "arousal" else POLARITIES
    return Score(score, polarity_of(score, names))


def _output_values(logits: np.ndarray, scorer: Scorer) -> list[float]:
    """Returns the probability of each class or, for a model without classes, a list that holds the score."""
    logits = logits.astype(float)
    if scorer.config.classes:
        values = np.exp(logits - np.logaddexp.reduce(logits))  # softmax
    else:
        low, high = score_range(scorer.checkpoint)
        values = logits.clip(low, high)
    return values.round(DECIMALS).tolist()


def score_range(checkpoint: Checkpoint) -> tuple[float, float]:
    """Returns the limits to which a model's scores are clipped: -3 and 3, or wider if its labels were."""
    low, high = _label_range(checkpoint)
    return min(low, -SENTIMENT_LIMIT), max(high, SENTIMENT_LIMIT)


def _label_range(checkpoint: Checkpoint) -> tuple[float, float]:
    assert checkpoint.history.label_range, "a classifier gives no score"
    return checkpoint.history.label_range


def _readings(prediction: Prediction, scorer: Scorer) -> dict[str, Reading | None]:
    """Returns what the words, the voice and the face each say alone, with None for a part that was not read."""
    readings: dict[str, Reading | None] = dict.fromkeys(PARTS.values())
    for modality, logits in prediction.readings.items():
        alone = _score(logits, scorer)
        assert alone.score is not None
        readings[PARTS[modality]] = Reading(alone.score, alone.label)
    return readings


def _doubt_flags(score: Score, scorer: Scorer) -> list[str]:
    classes = scorer.config.classes
    flags = []
    if classes and score.score is not None:
        sure_probability = SURE_PROBABILITY if len(classes) > 2 else SURE_PROBABILITY_OF_TWO_CLASSES
        if score.score < sure_probability:
            flags.append("unsure")
    clear = CLEAR_PROBABILITY if classes else CLEAR_SCORE
    if disagree(score.readings, clear) or overturns_words(score, clear):
        flags.append("mixed_signals")
    return flags


def disagree(readings: Mapping[str, Reading | None], least: float) -> bool:
    """Whether two readings with a strength of `least` or more have different labels. Neutral contradicts nothing."""
    return len({reading.label for reading in readings.values() if reading and _is_clear(reading, least)}) > 1


def overturns_words(score: Score, least: float) -> bool:
    """Whether the voice and the face have led the score away from the label of a clear reading of the words."""
    words = score.readings["words"]
    return words is not None and _is_clear(words, least) and score.label != words.label


def _is_clear(reading: Reading, least: float) -> bool:
    return reading.label != NEUTRAL and abs(reading.score) >= least


def _scores_without_each(
    modalities: Sequence[str],
    prediction: Prediction,
    sample: Sample,
    scorer: Scorer,
    predict: Callable[[Sample], Prediction],
) -> dict[str, float]:
    """Returns the score with each modality left out in turn. For classes, it is the predicted one's probability."""
    if len(modalities) < 2:
        return {}
    predicted = int(np.argmax(prediction.logits))
    scores = {}
    for modality in modalities:
        logits = predict(sample.without(modality)).logits
        scores[modality] = _output_values(logits, scorer)[predicted]
    return scores


def _selected_spans(
    prediction: Prediction, features: Features, sample: Sample, scorer: Scorer
) -> dict[str, list[tuple[float, float]]]:
    """Returns the start and end in seconds of the spans that R3DG selected, for "audio" and "face", best first."""
    if sample.context or not scorer.config.mask_padding:  # the selected rows would count context or padding too
        return {}
    spans_by_modality = {}
    for modality, row_ranges in prediction.chosen.items():
        is_present = features.tensors[f"{modality}_mask"]
        row_times = features.tensors[f"{modality}_spans"][is_present].round(3).tolist()
        spans = []
        for first_row, past_last_row in row_ranges:
            start, _ = row_times[first_row]
            _, end = row_times[past_last_row - 1]
            spans.append((start, end))
        spans_by_modality[modality] = list(dict.fromkeys(spans))
    return spans_by_modality
