"""A table of results has each verdict twice: in plain cells, and in the JSON of `scores`. What a user types wins."""

from collections.abc import Sequence

from r3dg.formats.findings import SCALE_LIMIT
from r3dg.formats.tables import Row, column_name
from r3dg.records import AROUSAL_LEVELS, POLARITIES, Score, Typed, polarity_of

BUNDLED_SCALES = ("sentiment", "arousal")
ROUNDING = 0.0051  # a spreadsheet may save a number as it shows it, with two decimals


def as_typed(row: Row, scores: dict[str, Score]) -> dict[str, Score]:
    """`scores` are the models' own. Each model has a column, and the first one also has `score` and `label`."""
    typed = {}
    for number, (model, score) in enumerate(scores.items()):
        columns = [column_name(model)]
        if number == 0:
            columns.append("label" if score.probabilities else "score")
        changed = {
            column: overruled
            for column in columns
            if column in row.cells and (overruled := _overruled(row, column, model, score)) is not None
        }
        first, *others = changed.values() or [score]
        if any(other != first for other in others):
            raise row.error(f"{' and '.join(changed)} were both changed, and disagree. Make them equal")
        if number == 0 and not score.probabilities:
            _check_label(row, first, score)
        typed[model] = first
    return typed


def by_hand(row: Row, scores: dict[str, Score]) -> tuple[Typed, ...]:
    """The scores that the user typed, now or before an earlier run. Those have no readings."""
    was_overruled = "overruled" in row["flags"].split()
    return tuple(
        Typed(model, score.score, score.label, tuple(score.probabilities or ()))
        for model, score in as_typed(row, scores).items()
        if score.score is not None and (score != scores[model] or (was_overruled and not any(score.readings.values())))
    )


def of_plain_cells(row: Row, models: Sequence[str]) -> dict[str, Score]:
    """Each model's verdict, in a table that has no JSON."""
    scores = {}
    for model in (model for model in models if column_name(model) in row.cells):
        value = row.label(column_name(model))
        if isinstance(value, str):
            own = f"p_{column_name(model)}_"
            prefix = own if any(column.startswith(own) for column in row.cells) else "p_"
            others = tuple(f"p_{column_name(other)}_" for other in models if other != model)
            chances = {
                title[len(prefix) :]: row.number(row[column]) or 0.0
                for column, title in row.titles.items()
                if column.startswith(prefix) and not column.startswith(others)
            }
            if not chances and model in BUNDLED_SCALES:
                raise row.error(f"{model} is {value!r}. Use a number, or empty the cell")
            label = next((name for name in chances if name.casefold() == value.casefold()), value)
            scores[model] = Score(chances.setdefault(label, 1.0), label, chances)
        else:
            scores[model] = Score() if value is None else _numeric(value, is_arousal=model == "arousal")
    return scores


def _numeric(value: float, *, is_arousal: bool) -> Score:
    return Score(value, polarity_of(value, AROUSAL_LEVELS if is_arousal else POLARITIES))


def _overruled(row: Row, column: str, model: str, score: Score) -> Score | None:
    """What the cell says, if that is not the model's score. It has no readings, since it is not the model's."""
    value = row.label(column)
    if value is None:
        return None if score.score is None else Score()
    if score.probabilities or (score.score is None and isinstance(value, str)):
        classes = list(score.probabilities or [str(value)])
        label = next((name for name in classes if name.casefold() == row[column].casefold()), None)
        if label is None:
            raise row.error(f"{column} is {row[column]!r}. Use one of {', '.join(classes)}, or empty the cell")
        return None if label == score.label else Score(1.0, label, {name: float(name == label) for name in classes})
    if isinstance(value, str):
        raise row.error(f"{column} is {value!r}. Use a number, or empty the cell")
    if score.score is not None and abs(value - score.score) <= ROUNDING:
        return None
    if model in BUNDLED_SCALES and abs(value) > SCALE_LIMIT:
        raise row.error(f"{column} is {value:g}, outside -{SCALE_LIMIT:g} to {SCALE_LIMIT:g}. Correct it")
    if score.score is not None and score.label is None:  # a scale without a middle has no labels
        return Score(value)
    return _numeric(value, is_arousal=score.label in AROUSAL_LEVELS or model == "arousal")


def _check_label(row: Row, typed: Score, own: Score) -> None:
    """A number's label follows from it, so another one in `label` is a contradiction that only the user can settle."""
    if typed.score is not None and row["label"].lower() not in ("", own.label, typed.label):
        raise row.error(f"label is {row['label']!r}, but the score is {typed.score:+.2f}. Change the score too")
