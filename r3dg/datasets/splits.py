"""Seeded splits that keep each group, a speaker or a video, on one side."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

SEED = 0
SHARES = {"train": 0.7, "valid": 0.15, "test": 0.15}
SPLITS = tuple(SHARES)


def groups_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """What must stay in one split: a speaker whom the user gave, or else a whole recording.

    Recordings in which `--voice` found the same person stay together too, unless too few groups would be left.
    """
    leaders: dict[str, str] = {}

    def leader(video: str) -> str:
        while video in leaders:
            video = leaders[video]
        return video

    first_heard: dict[str, str] = {}
    for row in rows:
        if row["speaker"] and not row["speaker_given"]:
            one, other = leader(first_heard.setdefault(row["speaker"], row["video_id"])), leader(row["video_id"])
            if one != other:
                leaders[other] = one
    if len({leader(row["video_id"]) for row in rows}) < len(SPLITS):
        leaders.clear()
    return [row["speaker"] if row["speaker_given"] else leader(row["video_id"]) for row in rows]


def deal[T](groups: Sequence[str], shares: Mapping[T, float], known: Mapping[str, T]) -> dict[str, T]:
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
