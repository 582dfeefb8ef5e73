"""The columns of a table of results: a row's own fields, then each model's, then the input table's."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from r3dg.records import AROUSAL_LEVELS, BUNDLED_MODELS, PARTS, POLARITIES, ROW_FIELDS, Reading, Score, Utterance
from r3dg.runtime.files import digest

Provenance = dict[str, Any]  # the version, the models with their digests and classes, and the recipe
MADE_BY = "made_by"
MADE_FROM = "made_from"
# --plain leaves out these columns, which hold JSON or repeat the first model's own column.
NOT_PLAIN = ("score", "label", "probabilities", "words", "face_box", "scores")
NOT_MODELS = ("r3dg-pipeline", "recipe")  # what `made_by` names besides the models
SHORT_DIGEST = 8  # characters


class ModelColumn(NamedTuple):
    """A column that holds a model's score or label, or the probability of one of its classes."""

    model: str
    class_name: str | None  # None for the score or the label


class ReadingColumn(NamedTuple):
    """A column that holds the score or label that a model gives to the words, the voice or the face alone."""

    model: str
    part: str


@dataclass(frozen=True)
class Layout:
    """Names the columns of a table of results, and gives each row's values for them."""

    models: Mapping[str, Sequence[str]] = field(default_factory=dict)  # with their classes; none for a numeric score
    input_titles: Sequence[str] = ()  # the input table's other columns
    provenance: Provenance = field(default_factory=dict)
    arousal_models: frozenset[str] = frozenset()  # the models whose scores have arousal's labels
    plain: bool = False  # without the columns of `NOT_PLAIN`

    @classmethod
    def of(cls, provenance: Provenance, columns: Iterable[Iterable[str]], rows: Iterable[Utterance] = ()) -> "Layout":
        """Returns the layout for the models in `provenance` or, if it names none, for those that scored the `rows`.

        `columns` has the titles of the input table's other columns, for each input or row.
        """
        models = {}
        arousal_models = set()
        for name, facts in provenance.get("models", {}).items():
            models[name] = facts["classes"]
            if facts.get("score_labels") == "arousal":
                arousal_models.add(name)
        if not models:
            for row in rows:
                for name, score in row.scores.items():
                    if not models.get(name):  # a row without a score does not show the classes
                        models[name] = tuple(score.probabilities or ())
                    if score.label in AROUSAL_LEVELS:
                        arousal_models.add(name)
        input_titles = tuple(dict.fromkeys(title for titles in columns for title in titles))
        return cls(models, input_titles, provenance, frozenset(arousal_models))

    def labels(self, model: str) -> Sequence[str]:
        """Returns a model's classes, or the labels of its scores from the highest down."""
        if self.models[model]:
            return self.models[model]
        return AROUSAL_LEVELS if model in self.arousal_models else POLARITIES

    @cached_property
    def made_by(self) -> str:
        """One line that changes with the version, a model or the recipe."""
        if not self.provenance:
            return ""
        digests = {name: facts["digest"] for name, facts in self.provenance["models"].items()}
        digests["recipe"] = digest(self.provenance["recipe"])
        parts = [f"r3dg-pipeline {self.provenance['version']}"]
        parts += [f"{name} {full_digest[:SHORT_DIGEST]}" for name, full_digest in digests.items()]
        return "; ".join(parts)

    @cached_property
    def model_columns(self) -> dict[str, ModelColumn]:
        """A column for each model, and one such as `p_anger` for each class, with the model's name if it is taken."""
        columns = {model: ModelColumn(model, None) for model in self.models}
        for model, classes in self.models.items():
            is_taken = any(f"p_{class_name}" in columns for class_name in classes)
            prefix = f"p_{model}_" if is_taken else "p_"
            for class_name in classes:
                columns[prefix + class_name] = ModelColumn(model, class_name)
        return columns

    @cached_property
    def reading_columns(self) -> dict[str, ReadingColumn]:
        """A column such as `sentiment_voice` for each model and part, with `_reading` added if a model has its name."""
        taken = {name.lower() for name in self.model_columns}
        columns = {}
        for model in self.models:
            for part in PARTS.values():
                name = f"{model}_{part}"
                if name.lower() in taken:
                    name += "_reading"
                columns[name] = ReadingColumn(model, part)
        return columns

    @property
    def prediction_columns(self) -> list[str]:
        """The flat columns of all models."""
        return [*self.model_columns, *self.reading_columns]

    @cached_property
    def input_columns(self) -> dict[str, str]:
        """The input table's columns, each with its title there. One such as `label` becomes `input_label`."""
        taken = {name.lower() for name in (*ROW_FIELDS, *self.prediction_columns, MADE_BY, MADE_FROM)}
        columns = {}
        for title in self.input_titles:
            name = title
            while name.lower() in taken:
                name = f"input_{name}"
            taken.add(name.lower())
            columns[name] = title
        return columns

    @property
    def columns(self) -> list[str]:
        """Every column of a flat table, in order."""
        left_out = NOT_PLAIN if self.plain else ()
        row_fields = [name for name in ROW_FIELDS if name not in left_out]
        return [*row_fields, *self.prediction_columns, *self.input_columns, MADE_FROM, MADE_BY]

    def our_columns(self, titles: Iterable[str]) -> set[str]:
        """Returns the names, in lower case, that are ours and not the user's in a file of results with these titles.

        A model's readings come all three together. In a file from before version 0.4, such a name is the user's.
        """
        present = {title.lower() for title in titles}
        ours = {name.lower() for name in (*ROW_FIELDS, *self.model_columns, MADE_BY, MADE_FROM)}
        with_bundled = replace(self, models=dict.fromkeys(BUNDLED_MODELS, ()) | dict(self.models))
        for model in with_bundled.models:
            readings = {name.lower() for name, column in with_bundled.reading_columns.items() if column.model == model}
            if readings <= present:
                ours |= {model.lower(), *readings}
        return ours

    def nested(self, row: Utterance) -> dict[str, Any]:
        """Returns a row as JSON has it, where the models' values are only in `scores`."""
        from_input = {name: row.columns.get(title) for name, title in self.input_columns.items()}
        return row.to_dict() | from_input | {MADE_FROM: row.made_from, MADE_BY: self.made_by}

    def flat(self, row: Utterance) -> dict[str, Any]:
        """Returns a row's value for each of `columns`."""
        values = self.nested(row)
        for column, (model, class_name) in self.model_columns.items():
            score = row.scores.get(model, Score())
            if class_name is None:
                values[column] = self._label_or_score(model, score)
            else:
                values[column] = (score.probabilities or {}).get(class_name)
        for column, (model, part) in self.reading_columns.items():
            reading = row.scores.get(model, Score()).readings[part]
            values[column] = self._label_or_score(model, reading) if reading else None
        return {column: values[column] for column in self.columns}

    def _label_or_score(self, model: str, prediction: Score | Reading) -> str | float | None:
        return prediction.label if self.models[model] else prediction.score

    def cells(self, row: Utterance) -> list[Any]:
        """Returns a row's cells for a spreadsheet. Flags are separated by spaces, and other nested values are JSON."""
        values = self.flat(row) | {"flags": " ".join(row.flags)}
        return [as_json(value) if isinstance(value, list | tuple | dict) else value for value in values.values()]


def read_made_by(line: str) -> dict[str, str]:
    """Parses `Layout.made_by` into the program's version and each model's and the recipe's digest, by name."""
    versions = {}
    for part in line.split("; "):
        name, _, version = part.rpartition(" ")
        versions[name] = version
    return versions


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
