"""Turns a source's labels into the targets that a model learns, and refuses labels that must be mistakes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from r3dg.errors import DataError, UsageError
from r3dg.models.samples import Sample

Label = float | str | None
SMALL_SCALE = 8  # a label within this distance of 0 is never an outlier
OUTLIER_GAP = 2.5  # an outlier lies further from the other labels than this many times their range


@dataclass(frozen=True)
class Labels:
    """The options that say how labels are read: `--relabel`, `--label-range` and `--votes`."""

    relabel: Mapping[str, str] = field(default_factory=dict)  # old name to new name or number; empty drops the row
    scale: Sequence[float] | None = None  # the lowest and highest that a number may be
    votes: float = 0.0  # the share of a target that comes from the raters' votes

    def __post_init__(self) -> None:
        if self.scale is not None and not (len(self.scale) == 2 and self.scale[0] < self.scale[1]):
            raise UsageError("--label-range takes the lowest and the highest label, such as 1,5.")

    def applied(self, sample: Sample) -> Sample:
        """Returns the sample with its label renamed, and mixed with the raters' votes that are in its `shares`.

        For classes, the mix is each class's share. For scores, it is the weighted mean of the scores voted for.
        """
        label = self._renamed(sample.label)
        votes = self._renamed_votes(sample.shares or {}, numeric=isinstance(label, float))
        total_votes = sum(votes.values())
        if label is None or not self.votes or not total_votes:
            return replace(sample, label=label, shares=None)

        shares: dict[float | str, float] = {}
        for name, count in votes.items():
            is_label = str(name) == str(label).lower()  # the names of the votes' columns are read in lower case
            shares[label if is_label else name] = self.votes * count / total_votes
        shares[label] = shares.get(label, 0) + (1 - self.votes)
        if isinstance(label, float):
            mean = sum(float(score) * share for score, share in shares.items())
            return replace(sample, label=mean, shares=None)
        return replace(sample, label=label, shares={str(name): share for name, share in shares.items() if share})

    def _renamed(self, label: Label) -> Label:
        if class_name(label) not in self.relabel:
            return label
        name = self.relabel[class_name(label)]
        try:
            return float(name)
        except ValueError:
            return name or None

    def _renamed_votes(self, votes: Mapping[str, float], *, numeric: bool) -> dict[float | str, float]:
        """Returns the votes under their new names, keeping only numbers or only classes."""
        renamed: dict[float | str, float] = defaultdict(float)
        for old_name, count in votes.items():
            name = self._renamed(old_name)
            if name is not None and isinstance(name, float) == numeric:
                renamed[name] += count
        return renamed

    def check(self, labels: Mapping[str, Label]) -> None:
        """Refuses a number that is off the scale, such as -999 for "missing" or 22 for 2. Labels are by location."""
        numbers = {location: label for location, label in labels.items() if isinstance(label, float)}
        if not numbers:
            return
        if self.scale is None:
            low, high = _range_without_outliers(np.array(list(numbers.values())))
            check_range(numbers, low, high, "the other labels'")
        else:
            low, high = self.scale
            check_range(numbers, low, high, "--label-range")


def check_range(numbers: Mapping[str, float], low: float, high: float, whose: str, margin: float = 0) -> None:
    """Refuses a number, given by location, that is more than `margin` outside a range. `whose` names the range."""
    for location, label in numbers.items():
        if not low - margin <= label <= high + margin:
            raise DataError(
                f"{location}: the label {label:g} is far outside {whose} {low:g} to {high:g}. Correct it, rename or "
                f"drop it with --relabel={label:g}=, or state the scale with --label-range."
            )


def _range_without_outliers(numbers: np.ndarray) -> tuple[float, float]:
    """Returns a range that is grown outwards from the value nearest 0.

    A value is left out if it lies far beyond the range so far, and that range already holds most of the numbers.
    """
    values = sorted(set(numbers.tolist()), key=abs)
    low = high = values[0]
    for rank, value in enumerate(values):
        gap = max(low - value, value - high)
        has_range = rank >= 2  # a single value has none to compare the gap with
        if has_range and abs(value) > SMALL_SCALE and gap > OUTLIER_GAP * (high - low):
            share_within = np.mean((low <= numbers) & (numbers <= high))
            if share_within > 0.5:
                continue
        low = min(low, value)
        high = max(high, value)
    return low, high


def class_name(label: Label) -> str:
    """Returns a label as the name of a class: 2.0 gives "2"."""
    return f"{label:g}" if isinstance(label, float) else str(label)
