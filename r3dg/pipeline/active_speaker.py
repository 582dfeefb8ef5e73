"""Active speaker detection: which of the people in the picture says an utterance.

Each face whose mouth moves is a candidate. Its evidence is the log odds that its lips made the sound, summed over all
that the speaker says around the utterance.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from r3dg.extractors.face.active_speaker import is_still, likeliest_person, lip_log_odds
from r3dg.extractors.face.encoder import FACE_FEATURES
from r3dg.pipeline.diarization import Speaker
from r3dg.pipeline.faces import MouthWatcher
from r3dg.pipeline.segment import Segment
from r3dg.runtime.threads import Threads

MIN_PRESENCE = 0.25  # of the frames of the person who is seen most; someone who is only glimpsed is no candidate
LOOK_AHEAD_SECONDS = 60  # an utterance waits for the evidence of this much that follows it
ENOUGH_SECONDS = 45  # of one speaker with one face; watching mouths is costly
MAX_RIVAL_LOG_ODDS = 8.0  # the most that another speaker's evidence counts, since two look-alikes can share a number
CLEAR_LOG_ODDS = 1.0  # a lone face that matches this well is talking, whatever evidence other speakers have for it
OFF_CAMERA_LOG_ODDS = -6.0  # if no face matches better, the speaker is not in the picture
SAME_PLACE = 0.25  # of a face's height

Evidence = dict[tuple[int, int], dict[Speaker, float]]  # by channel and person: each speaker's summed log odds


class ActiveSpeaker(NamedTuple):
    person: int | None  # None if the speaker's face is not seen
    flags: tuple[str, ...] = ()


class FaceRows(NamedTuple):
    """One person's face in each sampled picture that shows it, in order of time."""

    times: np.ndarray  # (rows,)
    boxes: np.ndarray  # (rows, 4)
    features: np.ndarray  # (rows, FACE_FEATURES)


@dataclass(frozen=True)
class _Candidates:
    """The people who may have said a segment."""

    segment: Segment
    face_heights: dict[int, float]  # by person
    is_anyone_visible: bool  # even with a still mouth
    needs_lip_match: bool
    log_odds: dict[int, float] = field(default_factory=dict)  # by person, from the lip match of this segment alone


def with_active_speakers(
    segments: Iterable[Segment],
    mouths: MouthWatcher,
    lip_match: np.ndarray,
    threads: Threads,
    *,
    several_speakers: bool,
) -> Iterator[tuple[Segment, ActiveSpeaker]]:
    """Yields each segment with its speaker's face. Among several speakers, even a lone face may be a listener's."""
    evidence: Evidence = defaultdict(lambda: defaultdict(float))
    waiting: deque[_Candidates] = deque()

    def decide_oldest() -> tuple[Segment, ActiveSpeaker]:
        oldest = waiting.popleft()
        chosen = _same_face_as_before(oldest) or _choose(oldest, evidence, several_speakers=several_speakers)
        return oldest.segment, chosen

    def gains_by_waiting(candidates: _Candidates) -> bool:
        return candidates.needs_lip_match and candidates.segment.speaker is not None

    unmatched = _find_candidates(segments, several_speakers=several_speakers)
    for candidates in threads.map(partial(_with_lip_log_odds, mouths=mouths, lip_match=lip_match), unmatched):
        segment = candidates.segment
        while waiting and waiting[0].segment.end + LOOK_AHEAD_SECONDS < segment.start:
            yield decide_oldest()
        for person, log_odds in candidates.log_odds.items():
            evidence[segment.channel_index, person][segment.speaker] += log_odds
        waiting.append(candidates)
        while waiting and not gains_by_waiting(waiting[0]):
            yield decide_oldest()
    while waiting:
        yield decide_oldest()


def _find_candidates(segments: Iterable[Segment], *, several_speakers: bool) -> Iterator[_Candidates]:
    matched_seconds: dict[tuple[Speaker, int, int], float] = defaultdict(float)  # by speaker, channel and person
    for segment in segments:
        activity = _mouth_activity(segment)
        most_frames = max(map(len, activity.values()), default=0)
        face_heights = {
            person: float(np.median(face_rows(person, segment).boxes[:, 3]))
            for person, values in activity.items()
            if len(values) >= MIN_PRESENCE * most_frames and not is_still(np.array(values))
        }

        pairings = [(segment.speaker, segment.channel_index, person) for person in face_heights]
        is_in_doubt = len(face_heights) > 1 or (several_speakers and bool(face_heights))
        has_enough_evidence = segment.speaker is not None and all(
            matched_seconds[pairing] >= ENOUGH_SECONDS for pairing in pairings
        )
        needs_lip_match = is_in_doubt and not has_enough_evidence
        if needs_lip_match:
            start, end = segment.extent
            for pairing in pairings:
                matched_seconds[pairing] += end - start
        yield _Candidates(segment, face_heights, bool(activity), needs_lip_match)


def _mouth_activity(segment: Segment) -> dict[int, list[float]]:
    """By person: how much their mouth moves in each sampled picture of the segment."""
    activity: dict[int, list[float]] = defaultdict(list)
    for analysed in segment.windows:
        tracks = analysed.faces.tracks
        rows = _is_during(tracks.times, segment)
        people = analysed.people[tracks.track_indices[rows]]
        for person, value in zip(people.tolist(), analysed.faces.activity[rows], strict=True):
            activity[person].append(value)
    return activity


def _with_lip_log_odds(candidates: _Candidates, mouths: MouthWatcher, lip_match: np.ndarray) -> _Candidates:
    if not candidates.needs_lip_match:
        return candidates
    segment, parts = candidates.segment, []
    for analysed in segment.windows:
        if len(analysed.people):
            watched = mouths.watch(segment.channel_index, analysed.excerpt, analysed.faces.tracks)
            parts.append((analysed.people[watched.track_indices], watched.times, watched.motion, watched.sound))
    people, times, motion, sound = _concatenated(parts)
    log_odds = {}
    for person in candidates.face_heights:
        rows = (people == person) & _is_during(times, segment)
        log_odds[person] = lip_log_odds(motion[rows], sound[rows], lip_match)
    return replace(candidates, log_odds=log_odds)


def _choose(candidates: _Candidates, evidence: Evidence, *, several_speakers: bool) -> ActiveSpeaker:
    log_odds = {person: _total_log_odds(person, candidates, evidence) for person in candidates.face_heights}
    if not log_odds or (several_speakers and max(log_odds.values()) < OFF_CAMERA_LOG_ODDS):
        return ActiveSpeaker(None, ("no_face", "silent_faces") if candidates.is_anyone_visible else ("no_face",))
    if len(log_odds) == 1:
        [person] = log_odds
        return ActiveSpeaker(person)
    person, is_clear = likeliest_person(log_odds, candidates.face_heights)
    return ActiveSpeaker(person, () if is_clear else ("speaker_uncertain",))


def _total_log_odds(person: int, candidates: _Candidates, evidence: Evidence) -> float:
    """The evidence that this face is the segment's speaker, less the evidence that it is another speaker."""
    speaker = candidates.segment.speaker
    by_speaker = evidence[candidates.segment.channel_index, person]
    log_odds = candidates.log_odds.get(person, 0.0) if speaker is None else by_speaker.get(speaker, 0.0)
    if len(candidates.face_heights) == 1 and log_odds >= CLEAR_LOG_ODDS:
        return log_odds
    rivals_log_odds = [theirs for other, theirs in by_speaker.items() if other not in (None, speaker)]
    return log_odds - min(max([0, *rivals_log_odds]), MAX_RIVAL_LOG_ODDS)


def _same_face_as_before(candidates: _Candidates) -> ActiveSpeaker | None:
    """A row of earlier results keeps its face. Its table may have lost the other rows, whose evidence chose it."""
    earlier = candidates.segment.earlier_face
    if earlier is None:
        return None
    if earlier.box is None:
        return ActiveSpeaker(None, earlier.flags)
    _, _, _, height = earlier.box
    for person in candidates.face_heights:
        box = np.median(face_rows(person, candidates.segment).boxes, axis=0)
        if abs(box - earlier.box).max() <= SAME_PLACE * height:
            return ActiveSpeaker(person, earlier.flags)
    return None


def face_rows(person: int | None, segment: Segment) -> FaceRows:
    """That person's face during the segment."""
    if person is None:
        return FaceRows(np.zeros(0), np.zeros((0, 4)), np.zeros((0, FACE_FEATURES), np.float16))
    parts = []
    for analysed in segment.windows:
        tracks = analysed.faces.tracks
        rows = (analysed.people[tracks.track_indices] == person) & _is_during(tracks.times, segment)
        parts.append((tracks.times[rows], tracks.boxes[rows], analysed.faces.features[rows]))
    return FaceRows(*_concatenated(parts))


def _concatenated(parts: Sequence[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Joins the first arrays of all the parts, then their second arrays, and so on."""
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _is_during(times: np.ndarray, segment: Segment) -> np.ndarray:
    start, end = segment.extent
    return (times >= start - 1e-9) & (times < end - 1e-9)
