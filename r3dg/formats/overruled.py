"""Finds the scores that a user has typed over a model's.

A table of results has each score twice: in plain cells, and in the JSON of `scores`. Where they differ, the user has
changed the plain cell, and it wins.
"""

from collections.abc import Iterable, Sequence

from r3dg.formats.findings import SCALE_LIMIT
from r3dg.formats.tables import Row, column_name
from r3dg.records import AROUSAL_LEVELS, POLARITIES, ManualScore, Score, polarity_of

BUNDLED_SCALES = ("sentiment", "arousal")  # the bundled models that give a number and not a class
ROUNDING_TOLERANCE = 0.0051  # a spreadsheet may save a number as it shows it, with two decimals


def with_manual_scores(row: Row, model_scores: dict[str, Score]) -> dict[str, Score]:
    """Returns the models' scores, each replaced by what the user has typed in its place, if anything.

    Each model has a column, and the first one also has `score` and `label`.
    """
    scores = {}
    for index, (model, model_score) in enumerate(model_scores.items()):
        is_first = index == 0
        columns = [column_name(model)]
        if is_first:
            columns.append("label" if model_score.probabilities else "score")
        scores[model] = _score_in_columns(row, columns, model, model_score)
        if is_first and not model_score.probabilities:
            _check_label(row, scores[model], model_score)
    return scores


def manual_scores(
    scores: dict[str, Score], model_scores: dict[str, Score], flags: Sequence[str]
) -> tuple[ManualScore, ...]:
    """Returns those of a row's `scores` that the user typed, now or before an earlier run.

    `scores` come from `with_manual_scores`. One that was typed before an earlier run is known by having no readings.
    """
    typed = []
    for model, score in scores.items():
        was_typed_now = score != model_scores[model]
        was_typed_earlier = "overruled" in flags and not any(score.readings.values())
        if score.score is not None and (was_typed_now or was_typed_earlier):
            typed.append(ManualScore(model, score.score, score.label, tuple(score.probabilities or ())))
    return tuple(typed)


def from_plain_cells(row: Row, models: Sequence[str]) -> dict[str, Score]:
    """Returns each model's score from a table that has no JSON."""
    scores = {}
    for model in models:
        if column_name(model) not in row.cells:
            continue
        value = row.label(column_name(model))
        if value is None:
            scores[model] = Score()
        elif isinstance(value, str):
            scores[model] = _class_score(row, value, model, models)
        else:
            scores[model] = _numeric_score(value, is_arousal=model == "arousal")
    return scores


def _class_score(row: Row, label: str, model: str, models: Sequence[str]) -> Score:
    """Returns the score for the class that a model's cell names, with the probabilities from its `p_` columns."""
    own_prefix = f"p_{column_name(model)}_"
    prefix = own_prefix if any(column.startswith(own_prefix) for column in row.cells) else "p_"
    other_prefixes = tuple(f"p_{column_name(other)}_" for other in models if other != model)
    probabilities = {
        title[len(prefix) :]: row.number(row[column]) or 0.0
        for column, title in row.titles.items()
        if column.startswith(prefix) and not column.startswith(other_prefixes)
    }
    if not probabilities and model in BUNDLED_SCALES:
        raise row.error(f"{model} is {label!r}. Use a number, or empty the cell")
    known_label = _find_class(label, probabilities)
    if known_label is None:
        return Score(1.0, label, probabilities | {label: 1.0})
    return Score(probabilities[known_label], known_label, probabilities)


def _find_class(text: str, classes: Iterable[str]) -> str | None:
    """Returns the class that `text` names, in any case."""
    return next((name for name in classes if name.casefold() == text.casefold()), None)


def _numeric_score(value: float, *, is_arousal: bool) -> Score:
    return Score(value, polarity_of(value, AROUSAL_LEVELS if is_arousal else POLARITIES))


def _score_in_columns(row: Row, columns: Sequence[str], model: str, model_score: Score) -> Score:
    """Returns the score that was typed in any of a model's columns, or else the model's own."""
    changed = {}
    for column in columns:
        typed = _typed_score(row, column, model, model_score) if column in row.cells else None
        if typed is not None:
            changed[column] = typed
    if not changed:
        return model_score
    first, *others = changed.values()
    if any(other != first for other in others):
        raise row.error(f"{' and '.join(changed)} were both changed, and disagree. Make them equal")
    return first


def _typed_score(row: Row, column: str, model: str, model_score: Score) -> Score | None:
    """Returns what a cell says, or None if that is the model's own score. A typed score has no readings."""
    value = row.label(column)
    if value is None:
        return None if model_score.score is None else Score()
    if model_score.probabilities or (model_score.score is None and isinstance(value, str)):
        classes = list(model_score.probabilities or [str(value)])
        return _typed_class(row, column, classes, model_score)
    if isinstance(value, str):
        raise row.error(f"{column} is {value!r}. Use a number, or empty the cell")
    if model_score.score is not None and abs(value - model_score.score) <= ROUNDING_TOLERANCE:
        return None
    if model in BUNDLED_SCALES and abs(value) > SCALE_LIMIT:
        raise row.error(f"{column} is {value:g}, outside -{SCALE_LIMIT:g} to {SCALE_LIMIT:g}. Correct it")
    if model_score.score is not None and model_score.label is None:  # a scale without a middle has no labels
        return Score(value)
    return _numeric_score(value, is_arousal=model_score.label in AROUSAL_LEVELS or model == "arousal")


def _typed_class(row: Row, column: str, classes: Sequence[str], model_score: Score) -> Score | None:
    label = _find_class(row[column], classes)
    if label is None:
        raise row.error(f"{column} is {row[column]!r}. Use one of {', '.join(classes)}, or empty the cell")
    if label == model_score.label:
        return None
    return Score(1.0, label, {name: float(name == label) for name in classes})


def _check_label(row: Row, score: Score, model_score: Score) -> None:
    """Refuses a `label` that does not follow from the number. Only the user can say which of the two is meant."""
    if score.score is not None and row["label"].lower() not in ("", model_score.label, score.label):
        raise row.error(f"label is {row['label']!r}, but the score is {score.score:+z.2f}. Change the score too")
