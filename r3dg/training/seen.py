"""Which utterances a model has seen, so that `evaluate` never passes training data off as test data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from r3dg.models.history import TrainingHistory, fingerprint
from r3dg.training.sources import Example


class Selection(NamedTuple):
    """The examples of one split, for one model."""

    examples: list[Example]
    trained_on: int  # how many of them come from speakers or recordings that the model trained on


def record_seen(examples: Sequence[Example], parents: Sequence[TrainingHistory]) -> dict[str, str]:
    """Returns `TrainingHistory.seen` for a model trained on these examples.

    The model has also seen whatever the models that it started from were trained or validated on.
    """
    seen: dict[str, set[str]] = defaultdict(set)
    for parent in parents:
        for name in parent.seen.keys() - {"test"}:
            seen[name] |= parent.fingerprints(name)
    for example in examples:
        seen[example.mode].add(fingerprint(example.identity))
        if example.speaker and example.mode == "train":
            seen["speakers"].add(fingerprint(example.speaker))
    return {name: " ".join(sorted(seen[name])) for name in sorted(seen)}


def select_split(examples: Sequence[Example], history: TrainingHistory, split: str) -> Selection:
    """Returns the examples that are in a split (or in "all") for the model with this history."""
    trained_speakers = history.fingerprints("speakers")
    groups = [example.group for example in examples]
    known_splits = history.known_splits(groups, [example.identity for example in examples])
    selected = []
    trained_on = 0
    for example, known_split in zip(examples, known_splits, strict=True):
        if split != "all" and split != _split_of(example, known_split, history):
            continue
        selected.append(example)
        if known_split == "train" or (example.speaker and fingerprint(example.speaker) in trained_speakers):
            trained_on += 1
    return Selection(selected, trained_on)


def _split_of(example: Example, known_split: str | None, history: TrainingHistory) -> str | None:
    """Returns an example's split for a model that met its group in `known_split`."""
    if history.is_fold:
        return known_split  # folds overrule the data's own splits
    if example.mode_given:
        return example.mode  # the user's split stands, since some corpora share speakers between their splits
    return known_split or example.mode
