"""How far a dataset's annotators agree, and where they do not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from r3dg.datasets.labels import REJECTED, Label, annotations, label_key, read_added
from r3dg.datasets.store import Dataset

CONFLICT_SHARE = 0.25  # numbers conflict if they lie further apart than this share of all the labels' range


@dataclass(frozen=True)
class Agreement:
    annotators: dict[str, int]  # with their numbers of labels
    shared: int  # utterances that several of them labelled
    alpha: float | None  # Krippendorff's: interval for numbers, nominal for classes
    rejected: int
    conflicts: list[dict[str, Any]]  # each with its id, text and labels


def agreement(folder: str | Path) -> Agreement:
    dataset = Dataset(folder)
    added = read_added(dataset.folder)
    by_row = [annotations(added.get(label_key(row), {})) for row in dataset.rows]
    units = [[label for label in labels.values() if label != REJECTED] for labels in by_row]
    numbers = [label for unit in units for label in unit if isinstance(label, float)] or [0.0]
    tolerance = CONFLICT_SHARE * (max(numbers) - min(numbers))

    def conflict(labels: list[Any]) -> bool:
        is_numeric = all(isinstance(label, float) for label in labels)
        return len(set(labels)) > 1 and not (is_numeric and max(labels) - min(labels) <= tolerance)

    return Agreement(
        dict(Counter(name for labels in by_row for name in labels)),
        sum(len(unit) > 1 for unit in units),
        alpha(units),
        sum(row["rejected"] for row in dataset.rows),
        [
            {"id": row["id"], "text": row["text"], "labels": labels}
            for row, labels in zip(dataset.rows, by_row, strict=True)
            if conflict(list(labels.values()))
        ],
    )


def alpha(units: Sequence[Sequence[Label]]) -> float | None:
    """1 less the disagreement within utterances over that between any two labels. None if nothing can be compared."""
    units = [unit for unit in units if len(unit) > 1]
    pooled = [label for unit in units for label in unit]
    if len(set(pooled)) < 2:
        return None
    return float(1 - sum(map(_disagreement, units)) / _disagreement(pooled))


def _disagreement(labels: Sequence[Label]) -> float:
    """The sum over the labels of each one's mean distance to the others."""
    if isinstance(labels[0], float):
        return 2 * len(labels) * float(np.var(np.array(labels), ddof=1))
    return (len(labels) ** 2 - sum(count**2 for count in Counter(labels).values())) / (len(labels) - 1)
