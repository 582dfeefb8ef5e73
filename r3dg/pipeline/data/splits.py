"""Seeded splits that keep each group, a speaker or a video, on one side."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
SEED = 0
SHARES = {"train": 0.7, "valid": 0.15, "test": 0.15}


def deal(groups: Sequence[str], shares: Mapping[T, float]) -> dict[str, T]:
    """Each group's part, given every row's group. With enough groups, no part stays empty."""
    sizes = Counter(groups)
    order = sorted(sizes)
    random.Random(SEED).shuffle(order)
    filled, parts = dict.fromkeys(shares, 0), {}
    for group in order:
        parts[group] = min(filled, key=lambda part: filled[part] / shares[part])
        filled[parts[group]] += sizes[group]
    return parts


def fill_modes(modes: Sequence[str | None], groups: Sequence[str]) -> list[str]:
    """A row without a split takes its group's; groups without any are dealt out."""
    known = {group: mode for group, mode in zip(groups, modes, strict=True) if mode}
    known |= deal([group for group in groups if group not in known], SHARES)
    return [mode or known[group] for group, mode in zip(groups, modes, strict=True)]
