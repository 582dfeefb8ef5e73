"""What a checkpoint has seen, so that `evaluate` never passes training data off as test data.

It is stored as short digests: a checkpoint gets shared, and holds no path, name or sentence of the user's.
"""

from collections.abc import Sequence
from typing import Any

from r3dg.datasets.splits import SPLITS
from r3dg.runtime.files import digest
from r3dg.training.sources import Example

MARK_DIGITS = 12


def _mark(*parts: object) -> str:
    return digest(*parts)[:MARK_DIGITS]


def record_seen(examples: Sequence[Example], inherited: Sequence[dict[str, Any]]) -> dict[str, str]:
    """Each split's utterances, and the speakers trained on. `inherited` are its starting models' records."""
    marks: dict[str, set[str]] = {}
    for record in inherited:
        for name, joined in record.get("seen", {}).items():
            if name != "test":
                marks.setdefault(name, set()).update(joined.split())
    for example in examples:
        marks.setdefault(example.mode, set()).add(_mark(example.identity))
        if example.speaker and example.mode == "train":
            marks.setdefault("speakers", set()).add(_mark(example.speaker))
    return {name: " ".join(sorted(found)) for name, found in sorted(marks.items())}


def is_fold(training: dict[str, Any]) -> bool:
    return "fold" in training or "held_out" in training


def known_splits(examples: Sequence[Example], training: dict[str, Any]) -> list[str | None]:
    """The split in which the model met each example's group, by any of its utterances; the earliest, if several."""
    if "held_out" in training:  # a fold in format 1, which named its test groups
        return ["test" if example.group in training["held_out"] else "train" for example in examples]
    by_group: dict[str, str] = {}
    marks = [_mark(example.identity) for example in examples]
    for split in reversed(SPLITS):
        seen = set(training.get("seen", {}).get(split, "").split())
        by_group |= {example.group: split for example, mark in zip(examples, marks, strict=True) if mark in seen}
    return [by_group.get(example.group) for example in examples]


def choose(examples: Sequence[Example], training: dict[str, Any], split: str) -> tuple[list[Example], int]:
    """A split as this model knows it, and how many of its rows come from groups that it trained on all the same.

    A split that the user gave stands, since some corpora share speakers between theirs. Folds overrule it.
    """
    speakers = set(training.get("seen", {}).get("speakers", "").split())
    chosen, trained_on = [], 0
    for example, known in zip(examples, known_splits(examples, training), strict=True):
        mode = known if is_fold(training) else example.mode if example.given else known or example.mode
        if split in (mode, "all"):
            chosen.append(example)
            trained_on += known == "train" or bool(example.speaker and _mark(example.speaker) in speakers)
    return chosen, trained_on
