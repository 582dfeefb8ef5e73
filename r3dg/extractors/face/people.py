"""Tells which face tracks, across windows and shots, show one person. It goes by colours and place, not by the face."""

from dataclasses import dataclass

import numpy as np

SAME_PLACE_SIMILARITY = 0.6  # enough for a face that is where one just was
SAME_PLACE_MARGIN = 0.1  # more is needed to join two tracks than to continue one
SAME_PLACE_OVERLAP = 0.3
ANYWHERE_SIMILARITY = 0.8  # set high: one person under two ids does less harm than two under one
MAX_REMEMBERED = 200  # people


@dataclass(frozen=True)
class Tracks:
    """One window's face tracks: a row for each face in each sampled picture, ordered by track and then by time."""

    times: np.ndarray  # (rows,) seconds
    boxes: np.ndarray  # (rows, 4) x, y, width and height in displayed pixels
    track_indices: np.ndarray  # (rows,) index of the track
    appearances: np.ndarray  # (tracks, regions, colours) each track's appearance: histograms of hair, face and clothes
    picture_size: np.ndarray  # (2,) width and height

    def rows_by_track(self) -> list[np.ndarray]:
        """Returns the indices of each track's rows."""
        return [np.flatnonzero(self.track_indices == track) for track in range(len(self.appearances))]


def overlap(box: np.ndarray, other: np.ndarray) -> float:
    """Returns the intersection over union of two boxes, each given as x, y, width and height."""
    top_left = np.maximum(box[:2], other[:2])
    bottom_right = np.minimum(box[:2] + box[2:], other[:2] + other[2:])
    intersection = (bottom_right - top_left).clip(0).prod()
    union = box[2:].prod() + other[2:].prod() - intersection
    return float(intersection / union)


def appearance_similarity(appearance: np.ndarray, other: np.ndarray) -> float:
    """Returns the mean Bhattacharyya coefficient, 0..1, of the colour histograms of the regions that both have."""
    shared_regions = np.sqrt(appearance.sum(axis=1) * other.sum(axis=1)).sum()
    if not shared_regions:
        return 0.0
    return float(np.sqrt(appearance * other).sum() / shared_regions)


@dataclass
class _Person:
    appearance: np.ndarray
    last_box: np.ndarray
    last_seen: float  # seconds


class People:
    """Numbers the people of one recording. It must be given the windows in order."""

    def __init__(self) -> None:
        self.known: dict[int, _Person] = {}  # by number; the one who was seen last comes last
        self.count = 0

    def identify(self, tracks: Tracks) -> np.ndarray:
        """Returns the number of the person in each track."""
        numbers = []
        for rows, appearance in zip(tracks.rows_by_track(), tracks.appearances, strict=True):  # in order of their start
            first, last = rows[0], rows[-1]
            number = self._recognise(appearance, tracks.boxes[first], tracks.times[first])
            if number is None:
                number = self.count
                self.count += 1
            self._remember(number, _Person(appearance, tracks.boxes[last], tracks.times[last]))
            numbers.append(number)
        return np.array(numbers, int)

    def _recognise(self, appearance: np.ndarray, box: np.ndarray, start: float) -> int | None:
        """Returns the known person who best fits a track that begins with this box, if anyone fits."""
        margins = {}
        for number, person in self.known.items():
            if person.last_seen >= start:  # they are in another track at this time
                continue
            is_in_same_place = overlap(person.last_box, box) > SAME_PLACE_OVERLAP
            needed = SAME_PLACE_SIMILARITY + SAME_PLACE_MARGIN if is_in_same_place else ANYWHERE_SIMILARITY
            similarity = appearance_similarity(person.appearance, appearance)
            if similarity > needed:
                margins[number] = similarity - needed
        return max(margins, key=lambda number: margins[number], default=None)

    def _remember(self, number: int, person: _Person) -> None:
        earlier = self.known.pop(number, None)
        if earlier:
            person.appearance = (earlier.appearance + person.appearance) / 2
        self.known[number] = person
        if len(self.known) > MAX_REMEMBERED:
            longest_unseen = next(iter(self.known))
            del self.known[longest_unseen]
