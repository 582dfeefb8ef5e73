"""From a segment to an utterance: picks the speaker's face, pools the features and raises the flags."""

from collections.abc import Sequence

import numpy as np

from r3dg.extractors.face.encoder import FEATURES
from r3dg.extractors.face.talker import best_match, is_still, synchrony
from r3dg.extractors.pooling import pool
from r3dg.extractors.timing import STEP_RATE, Span, Window, ticks
from r3dg.pipeline.features import Features
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.utterances import Segment
from r3dg.pipeline.windows import Scene
from r3dg.records import Box, FaceFrame, Utterance, confidence

MARGIN_SECONDS = 0.2  # of features before the first word and after the last
ALONE_SECONDS = 0.15  # detected speech that reaches this little beyond those features is the utterance's own
LOW_CONFIDENCE = 0.3
MIN_PRESENCE = 0.25  # of the most-seen person's frames; someone glimpsed is no candidate
EPSILON = 1e-4  # seconds: keeps a step that starts on a span's edge on its own side


def assemble(segment: Segment, stages: Stages) -> Features:
    recipe, media, words, scenes = stages.tools.recipe, stages.media, segment.words, segment.scenes
    start, end = _spoken(segment)
    start, end = (max(start, scenes[0].window.start), min(end, scenes[-1].window.end)) if scenes else (0, 0)

    person, face_flags = _speaker(scenes, start, end)
    face_times, boxes, face_rows = np.zeros(0), np.zeros((0, 4)), np.zeros((0, FEATURES), np.float16)
    if person is not None:
        face_times, boxes, face_rows = _rows_of(person, scenes, start, end)
    audio_times, audio_rows = np.zeros(0), np.zeros((0, 0), np.float16)
    if scenes:
        heard_spans = [_heard_span(scene.window, start, end, recipe) for scene in scenes]
        audio_times = np.concatenate([span.step_times for span in heard_spans])
        audio_rows = np.concatenate([scene.voice(span) for scene, span in zip(scenes, heard_spans, strict=True)])

    tensors = {}
    for name, rows, times, rate, interval in (
        ("audio", audio_rows, audio_times, recipe.audio_rate, 1 / STEP_RATE),
        ("face", face_rows, face_times, recipe.face_rate, 1 / recipe.face_rate),
    ):
        by_word = recipe.align == "word"
        spans = (
            np.array([(w.start, w.end) for w in words]) if by_word else ticks(start, end, rate)[:, None] + (0, 1 / rate)
        )
        spans = spans.reshape(-1, 2)
        tensors[name], tensors[f"{name}_mask"] = pool(rows, times + EPSILON, spans, reach=interval if by_word else 0)
        tensors[f"{name}_spans"] = spans
    tensors["audio_mask"] &= media.audio_track is not None

    seen = dict(zip(face_times.tolist(), boxes.round().astype(int).tolist(), strict=True))
    grid = [
        time
        for s in scenes
        for time in ticks(max(start, s.window.start), min(end, s.window.end), recipe.face_rate).tolist()
    ]
    frames = tuple(FaceFrame(round(time, 3), Box(*seen[time]) if time in seen else None) for time in grid)
    heard = confidence(words)
    raised = {
        "no_audio": media.audio_track is None,
        "no_speech": bool(scenes) and not (words and any(scene.window.voiced_seconds for scene in scenes)),
        "times_estimated": any(word.estimated for word in words),
        "low_alignment": heard is not None and heard < LOW_CONFIDENCE,
        "no_video": media.video_stream is None,
        "no_face": person is None,
        "partial_file": media.partial,
    }
    utterance = Utterance(
        video=str(media.path),
        index=segment.index,
        start=segment.start,
        end=segment.end,
        text=segment.text,
        language=segment.language,
        words=tuple(words),
        face_coverage=round(sum(frame.box is not None for frame in frames) / max(len(frames), 1), 3),
        face_box=Box(*np.median(boxes, axis=0).round().astype(int).tolist()) if len(boxes) else None,
        face_track=person,
        flags=(*segment.flags, *(flag for flag, holds in raised.items() if holds), *face_flags),
        face_frames=frames,
    )
    return Features(utterance, tensors)


def _spoken(segment: Segment) -> tuple[float, float]:
    """When its features start and end: around its words, or else around the speech that was detected in it."""
    stretches = [(word.start, word.end) for word in segment.words] or [
        (max(start, segment.start), min(end, segment.end))
        for scene in segment.scenes
        for start, end in scene.window.speech
        if start < segment.end and segment.start < end
    ]
    if not stretches:
        return segment.start, segment.end
    return stretches[0][0] - MARGIN_SECONDS, stretches[-1][1] + MARGIN_SECONDS


def _heard_span(window: Window, start: float, end: float, recipe: Recipe) -> Span:
    """What the audio model hears of a window: all of it only if no other speech is there, or the recipe says so."""
    alone = (
        window.speech and start - ALONE_SECONDS <= window.speech[0][0] and window.speech[-1][1] <= end + ALONE_SECONDS
    )
    return window.span if alone or recipe.audio_span == "window" else Span.covering(start, end).within(window)


def _during(times: np.ndarray, start: float, end: float) -> np.ndarray:
    return (times >= start - 1e-9) & (times < end - 1e-9)


def _speaker(scenes: Sequence[Scene], start: float, end: float) -> tuple[int | None, tuple[str, ...]]:
    """The person who is talking, if one is visible, and flags."""
    activity: dict[int, list[float]] = {}
    for scene in scenes:
        faces = scene.faces()
        rows = _during(faces.tracks.times, start, end)
        for person, value in zip(scene.people[faces.tracks.owners[rows]].tolist(), faces.activity[rows], strict=True):
            activity.setdefault(person, []).append(value)
    talking = {person: len(values) for person, values in activity.items() if not is_still(np.array(values))}
    most = max((len(values) for values in activity.values()), default=0)
    candidates = [person for person, frames in talking.items() if frames >= MIN_PRESENCE * most]
    if not candidates:
        return None, ("silent_faces",) if activity else ()
    if len(candidates) == 1:
        return candidates[0], ()

    watched = [scene for scene in scenes if len(scene.people)]
    people = np.concatenate([scene.people[scene.mouths.owners] for scene in watched])
    times, motion, sound = (
        np.concatenate([getattr(s.mouths, name) for s in watched]) for name in ("times", "motion", "sound")
    )
    match, evidence = scenes[0].stages.tools.lip_match(), {}
    for person in candidates:
        rows = (people == person) & _during(times, start, end)
        evidence[person] = synchrony(motion[rows], sound[rows], match)
    heights = {person: float(np.median(_rows_of(person, scenes, start, end)[1][:, 3])) for person in candidates}
    person, clear = best_match(evidence, heights)
    return person, () if clear else ("speaker_uncertain",)


def _rows_of(person: int, scenes: Sequence[Scene], start: float, end: float) -> tuple[np.ndarray, ...]:
    """One person's times, boxes and features, in order of time."""
    parts = []
    for scene in scenes:
        faces = scene.faces()
        rows = (scene.people[faces.tracks.owners] == person) & _during(faces.tracks.times, start, end)
        parts.append((faces.tracks.times[rows], faces.tracks.boxes[rows], faces.features[rows]))
    return tuple(np.concatenate(column) for column in zip(*parts, strict=True))
