"""Seeded splits that keep each group, a speaker or a video, on one side."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
SEED = 0
SHARES = {"train": 0.7, "valid": 0.15, "test": 0.15}
SPLITS = tuple(SHARES)


def deal(groups: Sequence[str], shares: Mapping[T, float], known: Mapping[str, T]) -> dict[str, T]:
    """Each group's part, given every row's group. With enough groups, no part stays empty."""
    sizes, parts = Counter(groups), dict(known)
    filled = {part: sum(size for group, size in sizes.items() if known.get(group) == part) for part in shares}
    order = sorted(sizes.keys() - known.keys())
    random.Random(SEED).shuffle(order)
    for group in order:
        parts[group] = min(filled, key=lambda part: filled[part] / shares[part])
        filled[parts[group]] += sizes[group]
    return parts


def fill_modes(
    modes: Sequence[str | None], groups: Sequence[str], earlier: Mapping[str, str] | None = None
) -> list[str]:
    """A row without a split takes its group's, given now or dealt `earlier`. Other groups are dealt out."""
    given = {group: mode for group, mode in zip(groups, modes, strict=True) if mode}
    parts = deal(groups, SHARES, dict(earlier or {}) | given)
    return [mode or parts[group] for group, mode in zip(groups, modes, strict=True)]
