"""Which tracks, across windows and shots, show the same person. It goes by colours and place, not by the face."""

from dataclasses import dataclass

import numpy as np

SAME_PLACE_LIKENESS = 0.6  # enough for a face that is where one just was
ANYWHERE_LIKENESS = 0.8  # set high: one person under two ids does less harm than two under one
REMEMBERED = 200  # people


@dataclass(frozen=True)
class Tracks:
    """One window's faces: a row for each face in each sampled picture, ordered by track and then by time."""

    times: np.ndarray  # (rows,) seconds
    boxes: np.ndarray  # (rows, 4) x, y, width and height in displayed pixels
    owners: np.ndarray  # (rows,) index of the track
    looks: np.ndarray  # (tracks, regions, colours)
    picture_size: np.ndarray  # (2,) width and height


def overlap(a: np.ndarray, b: np.ndarray) -> float:
    """Intersection over union of two boxes."""
    shared = (np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return float(shared / (a[2:].prod() + b[2:].prod() - shared))


def likeness(a: np.ndarray, b: np.ndarray) -> float:
    """0..1: the mean Bhattacharyya coefficient over the regions that both looks have."""
    weight = np.sqrt(a.sum(axis=1) * b.sum(axis=1)).sum()
    return float(np.sqrt(a * b).sum() / weight) if weight else 0.0


@dataclass
class _Person:
    look: np.ndarray
    box: np.ndarray
    last_seen: float


class People:
    """Takes a recording's windows in order."""

    def __init__(self) -> None:
        self.known: dict[int, _Person] = {}
        self.count = 0

    def identify(self, tracks: Tracks) -> np.ndarray:
        """The person of each track."""
        people = []
        spans = [np.flatnonzero(tracks.owners == index) for index in range(len(tracks.looks))]
        for rows, look in zip(spans, tracks.looks, strict=True):  # tracks are in order of their first time
            start, box = tracks.times[rows[0]], tracks.boxes[rows[0]]
            merits = {}
            for number, person in self.known.items():
                in_place = overlap(person.box, box) > 0.3
                needed = SAME_PLACE_LIKENESS + 0.1 if in_place else ANYWHERE_LIKENESS
                if person.last_seen < start and (alike := likeness(person.look, look)) > needed:
                    merits[number] = alike - needed
            number = max(merits, key=merits.__getitem__, default=self.count)
            self.count = max(self.count, number + 1)
            earlier = self.known.pop(number, None)
            look = (earlier.look + look) / 2 if earlier else look
            self.known[number] = _Person(look, tracks.boxes[rows[-1]], tracks.times[rows[-1]])
            if len(self.known) > REMEMBERED:
                del self.known[next(iter(self.known))]
            people.append(number)
        return np.array(people, int)
