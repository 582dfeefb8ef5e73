"""Seeded splits into train, valid and test that keep each group, a speaker or a video, in one split."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence

from r3dg.datasets.rows import DatasetRow

SEED = 0
SHARES = {"train": 0.7, "valid": 0.15, "test": 0.15}
SPLITS = tuple(SHARES)


def split_groups(rows: Sequence[DatasetRow]) -> list[str]:
    """Returns each row's group, which must stay in one split: its speaker if the user named one, or else its video.

    Videos in which `--voice` found the same person form one group, unless too few groups would be left.
    """
    group_of_video = _join_videos_with_a_shared_speaker(rows)
    if len(set(group_of_video.values())) < len(SPLITS):
        group_of_video = {video: video for video in group_of_video}
    return [row.speaker if row.speaker and row.speaker_given else group_of_video[row.video_id] for row in rows]


def _join_videos_with_a_shared_speaker(rows: Sequence[DatasetRow]) -> dict[str, str]:
    """Returns, for each video, one video that stands for all those that share speakers with it (union-find)."""
    parents: dict[str, str] = {}

    def root(video: str) -> str:
        while video in parents:
            video = parents[video]
        return video

    first_video_of_speaker: dict[str, str] = {}
    for row in rows:
        if row.speaker and not row.speaker_given:
            first_video = first_video_of_speaker.setdefault(row.speaker, row.video_id)
            if root(row.video_id) != root(first_video):
                parents[root(row.video_id)] = root(first_video)
    return {row.video_id: root(row.video_id) for row in rows}


def assign_groups[Part](
    groups: Sequence[str], shares: Mapping[Part, float], fixed: Mapping[str, Part]
) -> dict[str, Part]:
    """Returns the part, such as a split or a fold, of each group. `groups` has one item for each row.

    The groups in `fixed` keep their parts. Each other one, in a seeded random order, goes to the part that is
    furthest below its share of the rows. With enough groups, no part stays empty.
    """
    group_sizes = Counter(groups)
    part_sizes = {part: sum(size for group, size in group_sizes.items() if fixed.get(group) == part) for part in shares}
    unassigned = sorted(group_sizes.keys() - fixed.keys())
    random.Random(SEED).shuffle(unassigned)
    parts = dict(fixed)
    for group in unassigned:
        emptiest = min(part_sizes, key=lambda part: part_sizes[part] / shares[part])
        parts[group] = emptiest
        part_sizes[emptiest] += group_sizes[group]
    return parts


def fill_modes(
    modes: Sequence[str | None], groups: Sequence[str], earlier: Mapping[str, str] | None = None
) -> list[str]:
    """Returns each row's split, given each row's `mode` (which may be empty) and group.

    A row without a mode takes its group's split: that of another row, or else the one that the group had `earlier`.
    The remaining groups are split at random, by `SHARES`.
    """
    given = {group: mode for group, mode in zip(groups, modes, strict=True) if mode}
    split_of_group = assign_groups(groups, SHARES, dict(earlier or {}) | given)
    return [mode or split_of_group[group] for group, mode in zip(groups, modes, strict=True)]
