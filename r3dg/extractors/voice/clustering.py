"""How many voices there are among voiceprints, and what each sounds like. Time grows in step with their number."""

import numpy as np

# Groups whose true centres are more alike than this are one person. It depends on the smaller one's seconds: among
# all the ways to pick a few pieces, some look like another voice by chance.
SAME_BY_SECONDS = {2: 0.22, 4: 0.35, 7: 0.44, 12: 0.49, 30: 0.52}
LEAST_SECONDS = 2.0  # of a speaker's talk
LEAST_SHARE = 0.005  # of all the talk: in hours of it, coughs and laughter would form speakers of their own
MOST_GROUPS = 48  # before merging
PIECES_PER_GROUP = 3
TYPICAL = 0.35  # the likeness of two pieces of one voice, assumed as far as a small group cannot show its own
TYPICAL_SECONDS = 3.0
ROUNDS = 4


def find_voices(prints: np.ndarray, seconds: np.ndarray, count: int | None) -> np.ndarray:
    """Unit vectors (voices, width): `count` of them if there are enough pieces, or as many as can be told apart."""
    groups = _divided(
        prints, seconds, min(max(len(prints) // PIECES_PER_GROUP, count or 2), max(MOST_GROUPS, count or 0))
    )
    groups = _merged(prints, seconds, groups, count)
    return _centres(prints, seconds, _settled(prints, seconds, groups))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _members(groups: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Each piece's weight in each group (groups, pieces)."""
    return (groups == np.unique(groups)[:, None]) * seconds


def _centres(prints: np.ndarray, seconds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return unit(_members(groups, seconds) @ prints)


def _settled(prints: np.ndarray, seconds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    for _ in range(ROUNDS):
        groups = (prints @ _centres(prints, seconds, groups).T).argmax(axis=1)
    return np.unique(groups, return_inverse=True)[1]


def _divided(prints: np.ndarray, seconds: np.ndarray, count: int) -> np.ndarray:
    """Halves the most scattered group along its widest direction, until there are `count`."""
    groups = np.zeros(len(prints), int)
    for new in range(1, min(count, len(prints))):
        members = _members(groups, seconds)
        scatter = members.sum(axis=1) - np.linalg.norm(members @ prints, axis=1)
        rows = np.flatnonzero(members[scatter.argmax()])
        offsets = prints[rows] - np.average(prints[rows], axis=0, weights=seconds[rows])
        widest = np.linalg.eigh((offsets.T * seconds[rows]) @ offsets)[1][:, -1]
        groups[rows[offsets @ widest > 0]] = new
    return _settled(prints, seconds, groups)


def _likeness(prints: np.ndarray, members: np.ndarray) -> np.ndarray:
    """The cosines between the groups' true centres: without the scatter that makes short speech unlike itself."""
    sums, totals, squares = members @ prints, members.sum(axis=1), np.square(members).sum(axis=1)
    products, assumed = sums @ sums.T, TYPICAL_SECONDS**2
    within = (products.diagonal() - squares + assumed * TYPICAL) / (totals**2 - squares + assumed)
    scales = totals * np.sqrt(within.clip(0.05))
    return products / np.outer(scales, scales)


def _merged(prints: np.ndarray, seconds: np.ndarray, groups: np.ndarray, count: int | None) -> np.ndarray:
    """Joins the most alike groups, and then those that are too small to be a speaker."""
    least = max(LEAST_SECONDS, LEAST_SHARE * seconds.sum())
    while groups.max() + 1 > (count or 1):
        members = _members(groups, seconds)
        totals = members.sum(axis=1)
        same = np.interp(np.minimum.outer(totals, totals), list(SAME_BY_SECONDS), list(SAME_BY_SECONDS.values()))
        likeness = _likeness(prints, members) - same
        np.fill_diagonal(likeness, -np.inf)
        kept, gone = np.unravel_index(likeness.argmax(), likeness.shape)
        if likeness[kept, gone] < 0:
            if totals.min() < least:
                kept, gone = likeness[totals.argmin()].argmax(), totals.argmin()
            elif not count:
                break
        groups = np.unique(np.where(groups == gone, kept, groups), return_inverse=True)[1]
    return groups
