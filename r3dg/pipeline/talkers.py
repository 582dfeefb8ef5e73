"""Which of the people in the picture says an utterance, judged by all that its speaker says around it."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from r3dg.extractors.face.encoder import FEATURES
from r3dg.extractors.face.talker import best_match, is_still, lip_odds
from r3dg.pipeline.utterances import Segment
from r3dg.pipeline.windows import Observation, Speaker
from r3dg.runtime.threads import Threads

MIN_PRESENCE = 0.25  # of the most-seen person's frames; someone glimpsed is no candidate
AHEAD_SECONDS = 60  # an utterance waits for the evidence of this much that follows it
ENOUGH_SECONDS = 45  # of one voice with one face; watching mouths is costly
RIVAL_ODDS = 8.0  # the most that another voice's claim counts, since two look-alikes can share a number
OWN_ODDS = 1.0  # a lone face that matches this well is talking, whoever else has a claim
OFF_CAMERA_ODDS = -6.0
SAME_PLACE = 0.25  # of a face's height


class Sightings(NamedTuple):
    """One person's face, in order of time."""

    times: np.ndarray  # (rows,)
    boxes: np.ndarray  # (rows, 4)
    features: np.ndarray  # (rows, 512)


class Talker(NamedTuple):
    person: int | None
    flags: tuple[str, ...]


@dataclass(frozen=True)
class _Case:
    segment: Segment
    heights: dict[int, float]  # of the faces whose mouths move
    anyone_seen: bool
    watched: bool  # whether their mouths are compared with the sound
    odds: dict[int, float] = field(default_factory=dict)  # log odds that each of them made it


def with_talkers(
    segments: Iterable[Segment], lip_match: np.ndarray, threads: Threads, *, several_speakers: bool
) -> Iterator[tuple[Segment, Talker]]:
    """Each segment with its speaker's face. In a conversation even a lone face is checked: it may be a listener's."""
    pooled: dict[tuple[int, int], Counter[Speaker]] = {}  # by feed and person: each speaker's log odds
    waiting: deque[_Case] = deque()

    def decided() -> tuple[Segment, Talker]:
        case = waiting.popleft()
        return case.segment, _choose(case, pooled, several_speakers=several_speakers)

    for case in threads.map(
        partial(_weighed, lip_match=lip_match), _cases(segments, several_speakers=several_speakers)
    ):
        segment = case.segment
        while waiting and waiting[0].segment.end + AHEAD_SECONDS < segment.start:
            yield decided()
        for person, odds in case.odds.items():
            pooled.setdefault((segment.feed, person), Counter())[segment.speaker] += odds  # type: ignore[assignment]
        waiting.append(case)
        while waiting and not (waiting[0].watched and waiting[0].segment.speaker):  # more evidence would not count
            yield decided()
    while waiting:
        yield decided()


def _cases(segments: Iterable[Segment], *, several_speakers: bool) -> Iterator[_Case]:
    watched_seconds: dict[tuple[Speaker, int, int], float] = {}
    for segment in segments:
        start, end = segment.extent
        activity: dict[int, list[float]] = {}
        for seen in segment.within:
            rows = _during(seen.faces.tracks.times, start, end)
            people = seen.people[seen.faces.tracks.owners[rows]]
            for person, value in zip(people.tolist(), seen.faces.activity[rows], strict=True):
                activity.setdefault(person, []).append(value)
        most = max(map(len, activity.values()), default=0)
        heights = {
            person: float(np.median(sightings(person, segment.within, start, end).boxes[:, 3]))
            for person, values in activity.items()
            if len(values) >= MIN_PRESENCE * most and not is_still(np.array(values))
        }
        pairs = [(segment.speaker, segment.feed, person) for person in heights]
        is_open = len(heights) > 1 or (several_speakers and bool(heights))
        watched = is_open and (not segment.speaker or any(watched_seconds.get(p, 0) < ENOUGH_SECONDS for p in pairs))
        if watched:
            watched_seconds.update({pair: watched_seconds.get(pair, 0) + end - start for pair in pairs})
        yield _Case(segment, heights, bool(activity), watched)


def _weighed(case: _Case, lip_match: np.ndarray) -> _Case:
    if not case.watched:
        return case
    within = [seen for seen in case.segment.within if len(seen.people)]
    people = np.concatenate([seen.people[seen.mouths().owners] for seen in within])
    during = _during(np.concatenate([seen.mouths().times for seen in within]), *case.segment.extent)
    motion = np.concatenate([seen.mouths().motion for seen in within])
    sound = np.concatenate([seen.mouths().sound for seen in within])
    rows = {person: (people == person) & during for person in case.heights}
    return replace(case, odds={person: lip_odds(motion[own], sound[own], lip_match) for person, own in rows.items()})


def _choose(case: _Case, pooled: dict[tuple[int, int], Counter[Speaker]], *, several_speakers: bool) -> Talker:
    if earlier := _as_before(case):
        return earlier
    speaker, odds = case.segment.speaker, {}
    for person in case.heights:
        claims = pooled.get((case.segment.feed, person), Counter())
        rival = max([0, *(claim for other, claim in claims.items() if other and other != speaker)])
        own = claims[speaker] if speaker else case.odds.get(person, 0.0)
        odds[person] = own - (min(rival, RIVAL_ODDS) if own < OWN_ODDS or len(case.heights) > 1 else 0)
    if not odds or (several_speakers and max(odds.values()) < OFF_CAMERA_ODDS):
        return Talker(None, ("no_face", "silent_faces") if case.anyone_seen else ("no_face",))
    if len(odds) == 1:
        return Talker(next(iter(odds)), ())
    person, clear = best_match(odds, case.heights)
    return Talker(person, () if clear else ("speaker_uncertain",))


def _as_before(case: _Case) -> Talker | None:
    """A row of results keeps its face. Its table may have lost the other rows, whose evidence chose it."""
    segment, seen = case.segment, case.segment.seen_before
    if seen is None:
        return None
    if seen.box is None:
        return Talker(None, seen.flags)
    for person in case.heights:
        box = np.median(sightings(person, segment.within, *segment.extent).boxes, axis=0)
        if abs(box - seen.box).max() <= SAME_PLACE * seen.box[3]:
            return Talker(person, seen.flags)
    return None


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
