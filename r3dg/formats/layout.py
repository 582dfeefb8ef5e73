"""The columns of a table of results: a row's own fields, then each model's, then the input table's."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from r3dg.records import AROUSAL_LEVELS, BUNDLED_MODELS, PARTS, POLARITIES, ROW_FIELDS, Score, Utterance
from r3dg.runtime.files import digest

Provenance = dict[str, Any]  # the version, the models with their digests and classes, and the recipe
MADE_BY, MADE_FROM = "made_by", "made_from"
# These columns hold JSON, or repeat a model's own.
NOT_PLAIN = ("score", "label", "probabilities", "words", "face_box", "scores")
NO_MODELS = ("r3dg-pipeline", "recipe")  # what else `made_by` names
SHORT_DIGEST = 8


@dataclass(frozen=True)
class Layout:
    models: Mapping[str, Sequence[str]] = field(default_factory=dict)  # with their classes; none for a score
    passed: Sequence[str] = ()  # the input table's other columns
    provenance: Provenance = field(default_factory=dict)
    of_arousal: frozenset[str] = frozenset()  # the models whose scores have arousal's labels
    plain: bool = False  # without the columns of `NOT_PLAIN`

    @classmethod
    def of(cls, provenance: Provenance, columns: Iterable[Iterable[str]], rows: Iterable[Utterance] = ()) -> "Layout":
        """Where no provenance names the models, the `rows` show them."""
        known = provenance.get("models", {})
        models = {name: facts["classes"] for name, facts in known.items()}
        of_arousal = {name for name, facts in known.items() if facts.get("score_labels") == "arousal"}
        for row in () if known else rows:
            models |= {name: models.get(name) or tuple(score.probabilities or ()) for name, score in row.scores.items()}
            of_arousal |= {name for name, score in row.scores.items() if score.label in AROUSAL_LEVELS}
        passed = tuple(dict.fromkeys(name for names in columns for name in names))
        return cls(models, passed, provenance, frozenset(of_arousal))

    def labels(self, model: str) -> Sequence[str]:
        """Its classes, or the names of its scores from the highest down."""
        return self.models[model] or (AROUSAL_LEVELS if model in self.of_arousal else POLARITIES)

    @cached_property
    def made_by(self) -> str:
        """One line that changes with the version, a model or the recipe."""
        if not self.provenance:
            return ""
        marks = {name: facts["digest"] for name, facts in self.provenance["models"].items()}
        marks["recipe"] = digest(self.provenance["recipe"])
        parts = (f"{name} {mark[:SHORT_DIGEST]}" for name, mark in marks.items())
        return "; ".join([f"r3dg-pipeline {self.provenance['version']}", *parts])

    @cached_property
    def model_columns(self) -> dict[str, tuple[str, str | None]]:
        """Each with its model, and the class whose probability it holds; None for the score or the label."""
        columns: dict[str, tuple[str, str | None]] = {model: (model, None) for model in self.models}
        for model, classes in self.models.items():
            prefix = f"p_{model}_" if any(f"p_{name}" in columns for name in classes) else "p_"
            columns |= {prefix + name: (model, name) for name in classes}
        return columns

    @cached_property
    def reading_columns(self) -> dict[str, tuple[str, str]]:
        """Each with its model, and the part whose score or label it holds. Another model may have its usual name."""
        taken, columns = {name.lower() for name in self.model_columns}, {}
        for model, part in product(self.models, PARTS.values()):
            name = f"{model}_{part}"
            columns[f"{name}_reading" if name.lower() in taken else name] = model, part
        return columns

    def own_among(self, titles: Iterable[str]) -> set[str]:
        """Our columns in a file that is read back, in lower case.

        A model's readings come all three together. In a file from before version 0.4, such a name is the user's.
        """
        found = {title.lower() for title in titles}
        own = {name.lower() for name in (*ROW_FIELDS, *self.model_columns, MADE_BY, MADE_FROM)}
        every = replace(self, models=dict.fromkeys(BUNDLED_MODELS, ()) | dict(self.models))
        for model in every.models:
            readings = {name.lower() for name, (owner, _) in every.reading_columns.items() if owner == model}
            if readings <= found:
                own |= {model.lower(), *readings}
        return own

    @property
    def predictions(self) -> list[str]:
        """The flat columns of all models."""
        return [*self.model_columns, *self.reading_columns]

    @cached_property
    def passed_columns(self) -> dict[str, str]:
        """Each with its name in the input. One that is ours too, such as `label`, becomes `input_label`."""
        taken, columns = {name.lower() for name in (*ROW_FIELDS, *self.predictions, MADE_BY, MADE_FROM)}, {}
        for title in self.passed:
            name = title
            while name.lower() in taken:
                name = f"input_{name}"
            taken.add(name.lower())
            columns[name] = title
        return columns

    @property
    def columns(self) -> list[str]:
        own = [name for name in ROW_FIELDS if not (self.plain and name in NOT_PLAIN)]
        return [*own, *self.predictions, *self.passed_columns, MADE_FROM, MADE_BY]

    def nested(self, row: Utterance) -> dict[str, Any]:
        passed = {name: row.columns.get(title) for name, title in self.passed_columns.items()}
        return row.to_dict() | passed | {MADE_FROM: row.made_from, MADE_BY: self.made_by}

    def flat(self, row: Utterance) -> dict[str, Any]:
        """A value for each of `columns`."""
        values = self.nested(row)
        for column, (model, name) in self.model_columns.items():
            score = row.scores.get(model, Score())
            verdict = score.label if self.models[model] else score.score
            values[column] = verdict if name is None else (score.probabilities or {}).get(name)
        for column, (model, part) in self.reading_columns.items():
            reading = row.scores.get(model, Score()).readings[part]
            values[column] = reading and (reading.label if self.models[model] else reading.score)
        return {column: values[column] for column in self.columns}

    def cells(self, row: Utterance) -> list[Any]:
        """For a spreadsheet: flags are separated by spaces, and other nested values are JSON."""
        values = self.flat(row) | {"flags": " ".join(row.flags)}
        return [as_json(value) if isinstance(value, list | tuple | dict) else value for value in values.values()]


def read_made_by(line: str) -> dict[str, str]:
    """The inverse of `Layout.made_by`: the version or digest of the program, each model and the recipe."""
    return {name: mark for name, _, mark in (part.rpartition(" ") for part in line.split("; "))}


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
