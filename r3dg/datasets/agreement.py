"""How far a dataset's annotators agree, and where they do not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from r3dg.datasets.labels import REJECTED, annotations, independent_annotations, label_key, read_added
from r3dg.datasets.rows import Label
from r3dg.datasets.store import Dataset

CONFLICT_SHARE = 0.25  # numbers conflict if they lie further apart than this share of all the labels' range


@dataclass(frozen=True)
class Agreement:
    annotators: dict[str, int]  # the number of labels that each one gave
    shared: int  # the number of utterances that several of them labelled
    alpha: float | None  # Krippendorff's: interval for numbers, nominal for classes
    rejected: int  # the number of rejected utterances
    conflicts: list[dict[str, Any]]  # each with its id, text and labels


def agreement(folder: str | Path) -> Agreement:
    """Measures the agreement between the annotators whose sheets were read into a dataset."""
    dataset = Dataset(folder)
    added = read_added(dataset.folder)
    rows = dataset.records_without_words
    entries = [added.get(label_key(row), {}) for row in rows]
    annotations_by_row = [independent_annotations(entry) for entry in entries]
    # Krippendorff calls the labels of one item a unit.
    units = [[label for label in labels.values() if label != REJECTED] for labels in annotations_by_row]
    numbers = [label for unit in units for label in unit if isinstance(label, float)]
    tolerance = CONFLICT_SHARE * (max(numbers) - min(numbers)) if numbers else 0.0
    return Agreement(
        annotators=dict(Counter(name for labels in annotations_by_row for name in labels)),
        shared=sum(len(unit) > 1 for unit in units),
        alpha=alpha(units),
        rejected=sum(row.rejected for row in rows),
        conflicts=[
            {"id": row.id, "text": row.text, "labels": labels}
            for row, labels in zip(rows, map(annotations, entries), strict=True)
            if _conflict(list(labels.values()), tolerance)
        ],
    )


def _conflict(labels: Sequence[Label], tolerance: float) -> bool:
    """Whether one utterance's labels differ, and by more than `tolerance` if they are all numbers."""
    if len(set(labels)) < 2:
        return False
    numbers = [label for label in labels if isinstance(label, float)]
    if len(numbers) < len(labels):
        return True
    return max(numbers) - min(numbers) > tolerance


def alpha(units: Sequence[Sequence[Label]]) -> float | None:
    """Returns Krippendorff's alpha for each utterance's labels, or None if nothing can be compared.

    It is 1 minus the ratio of the disagreement within utterances to that between any two labels.
    """
    units = [unit for unit in units if len(unit) > 1]
    pooled = [label for unit in units for label in unit]
    if len(set(pooled)) < 2:
        return None
    observed = sum(_disagreement(unit) for unit in units)
    expected = _disagreement(pooled)
    return float(1 - observed / expected)


def _disagreement(labels: Sequence[Label]) -> float:
    """Returns the sum, over the labels, of each one's mean distance to the others.

    The distance between numbers is their squared difference. That between classes is 1 if they differ.
    """
    if isinstance(labels[0], float):
        return 2 * len(labels) * float(np.var(np.array(labels), ddof=1))
    equal_pairs = sum(count**2 for count in Counter(labels).values())
    return (len(labels) ** 2 - equal_pairs) / (len(labels) - 1)
