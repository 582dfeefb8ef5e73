"""The columns of a table of results: a row's own fields, then each model's, then the input table's."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from r3dg.records import ROW_FIELDS, Score, Utterance
from r3dg.runtime.files import digest

Provenance = dict[str, Any]  # the version, the models with their digests and classes, and the recipe
MADE_BY = "made_by"
SHORT_DIGEST = 8


@dataclass(frozen=True)
class Layout:
    models: Mapping[str, Sequence[str]] = field(default_factory=dict)  # with their classes; none for a score
    passed: Sequence[str] = ()  # the input table's other columns
    provenance: Provenance = field(default_factory=dict)

    @classmethod
    def of(cls, provenance: Provenance, columns: Iterable[Iterable[str]], rows: Iterable[Utterance] = ()) -> "Layout":
        """Where no provenance names the models, the `rows` show them."""
        models = {name: facts["classes"] for name, facts in provenance.get("models", {}).items()}
        for row in () if models else rows:
            models |= {name: models.get(name) or tuple(score.probabilities or ()) for name, score in row.scores.items()}
        return cls(models, tuple(dict.fromkeys(name for names in columns for name in names)), provenance)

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
    def passed_columns(self) -> dict[str, str]:
        """Each with its name in the input. One that is ours too, such as `label`, becomes `input_label`."""
        taken, columns = {name.lower() for name in (*ROW_FIELDS, *self.model_columns, MADE_BY)}, {}
        for title in self.passed:
            name = title
            while name.lower() in taken:
                name = f"input_{name}"
            taken.add(name.lower())
            columns[name] = title
        return columns

    @property
    def columns(self) -> list[str]:
        return [*ROW_FIELDS, *self.model_columns, *self.passed_columns, MADE_BY]

    def nested(self, row: Utterance) -> dict[str, Any]:
        passed = {name: row.columns.get(title) for name, title in self.passed_columns.items()}
        return row.to_dict() | passed | {MADE_BY: self.made_by}

    def flat(self, row: Utterance) -> dict[str, Any]:
        """A value for each of `columns`."""
        values = self.nested(row)
        for column, (model, name) in self.model_columns.items():
            score = row.scores.get(model, Score())
            verdict = score.label if self.models[model] else score.score
            values[column] = verdict if name is None else (score.probabilities or {}).get(name)
        return {column: values[column] for column in self.columns}

    def cells(self, row: Utterance) -> list[Any]:
        """For a spreadsheet: flags are separated by spaces, and other nested values are JSON."""
        values = self.flat(row) | {"flags": " ".join(row.flags)}
        return [as_json(value) if isinstance(value, list | tuple | dict) else value for value in values.values()]


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
