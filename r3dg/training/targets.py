"""From the labels that a source has to the targets that a model learns, and labels that cannot be meant."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from r3dg.errors import DataError, UsageError
from r3dg.models.samples import Sample

Label = float | str | None
SMALL_SCALE = 8  # no label within this of 0 is taken for a slip
STRAY_GAP = 2.5  # of the other labels' whole range


@dataclass(frozen=True)
class Labels:
    relabel: Mapping[str, str] = field(default_factory=dict)
    scale: Sequence[float] | None = None  # the lowest and highest that a number may be
    votes: float = 0.0  # the share of a target that comes from the raters' votes

    def __post_init__(self) -> None:
        if self.scale is not None and not (len(self.scale) == 2 and self.scale[0] < self.scale[1]):
            raise UsageError("--label-range takes the lowest and the highest label, such as 1,5.")

    def applied(self, sample: Sample) -> Sample:
        """Renamed, and mixed with its votes: as shares of classes, or as the mean of the scores that they name."""
        label, votes = self._renamed(sample.label), Counter[Label]()
        for name, count in (sample.shares or {}).items():
            if self._renamed(name) is not None and isinstance(self._renamed(name), float) == isinstance(label, float):
                votes[self._renamed(name)] += count  # type: ignore[assignment]
        if label is None or not (self.votes and votes.total()):
            return replace(sample, label=label, shares=None)
        spelling = {str(label).lower(): label}  # column names are read in lower case
        shares = Counter({spelling.get(str(name), name): self.votes * n / votes.total() for name, n in votes.items()})
        shares.update({label: 1 - self.votes})
        if isinstance(label, float):
            return replace(sample, label=sum(float(score or 0) * share for score, share in shares.items()), shares=None)
        return replace(sample, label=label, shares={str(name): share for name, share in shares.items() if share})

    def _renamed(self, label: Label) -> Label:
        if class_name(label) not in self.relabel:
            return label
        name = self.relabel[class_name(label)]
        try:
            return float(name)
        except ValueError:
            return name or None

    def check(self, labels: Mapping[str, Label]) -> None:
        """Refuses a number that is off the scale, such as -999 for "missing" or 22 for 2. Keys say where each is."""
        numbers = {origin: label for origin, label in labels.items() if isinstance(label, float)}
        if numbers:
            low, high = self.scale or _usual_range(np.array(list(numbers.values())))
            check_range(numbers, low, high, "the other labels'" if self.scale is None else "--label-range")


def check_range(numbers: Mapping[str, float], low: float, high: float, whose: str, margin: float = 0) -> None:
    for origin, label in numbers.items():
        if not low - margin <= label <= high + margin:
            raise DataError(
                f"{origin}: the label {label:g} is far outside {whose} {low:g} to {high:g}. Correct it, rename or "
                f"drop it with --relabel={label:g}=, or state the scale with --label-range."
            )


def _usual_range(numbers: np.ndarray) -> tuple[float, float]:
    """Grows from the values nearest 0 to each next one, until a gap that dwarfs all so far."""
    values = sorted(set(numbers.tolist()), key=abs)
    low = high = values[0]
    for rank, value in enumerate(values):
        gap = max(low - value, value - high)
        is_far = rank > 1 and abs(value) > SMALL_SCALE and gap > STRAY_GAP * (high - low)
        if not (is_far and np.mean((low <= numbers) & (numbers <= high)) > 0.5):
            low, high = min(low, value), max(high, value)
    return low, high


def class_name(label: Label) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)
