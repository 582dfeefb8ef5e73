"""Which of the people in the picture says an utterance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from r3dg.extractors.face.encoder import FEATURES
from r3dg.extractors.face.talker import best_match, is_still, synchrony
from r3dg.pipeline.windows import Observation

MIN_PRESENCE = 0.25  # of the most-seen person's frames; someone glimpsed is no candidate


class Sightings(NamedTuple):
    """One person's face, in order of time."""

    times: np.ndarray  # (rows,)
    boxes: np.ndarray  # (rows, 4)
    features: np.ndarray  # (rows, 512)


def find_speaker(
    within: Sequence[Observation], start: float, end: float, lip_match: np.ndarray
) -> tuple[int | None, tuple[str, ...]]:
    """The person who is talking, if one is visible, and flags."""
    activity: dict[int, list[float]] = {}
    for seen in within:
        rows = _during(seen.faces.tracks.times, start, end)
        people = seen.people[seen.faces.tracks.owners[rows]]
        for person, value in zip(people.tolist(), seen.faces.activity[rows], strict=True):
            activity.setdefault(person, []).append(value)
    most = max(map(len, activity.values()), default=0)
    candidates = [
        person
        for person, values in activity.items()
        if len(values) >= MIN_PRESENCE * most and not is_still(np.array(values))
    ]
    if not candidates:
        return None, ("no_face", "silent_faces") if activity else ("no_face",)
    if len(candidates) == 1:
        return candidates[0], ()

    watched = [seen for seen in within if len(seen.people)]
    people = np.concatenate([seen.people[seen.mouths().owners] for seen in watched])
    times = np.concatenate([seen.mouths().times for seen in watched])
    motion = np.concatenate([seen.mouths().motion for seen in watched])
    sound = np.concatenate([seen.mouths().sound for seen in watched])
    evidence, heights = {}, {}
    for person in candidates:
        rows = (people == person) & _during(times, start, end)
        evidence[person] = synchrony(motion[rows], sound[rows], lip_match)
        heights[person] = float(np.median(sightings(person, within, start, end).boxes[:, 3]))
    person, clear = best_match(evidence, heights)
    return person, () if clear else ("speaker_uncertain",)


def sightings(person: int | None, within: Sequence[Observation], start: float, end: float) -> Sightings:
    if person is None:
        return Sightings(np.zeros(0), np.zeros((0, 4)), np.zeros((0, FEATURES), np.float16))
    parts = []
    for seen in within:
        tracks = seen.faces.tracks
        rows = (seen.people[tracks.owners] == person) & _during(tracks.times, start, end)
        parts.append((tracks.times[rows], tracks.boxes[rows], seen.faces.features[rows]))
    return Sightings(*map(np.concatenate, zip(*parts, strict=True)))


def _during(times: np.ndarray, start: float, end: float) -> np.ndarray:
    return (times >= start - 1e-9) & (times < end - 1e-9)
