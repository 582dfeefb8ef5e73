"""From a segment to an utterance: its own voice, its speaker's face, both pooled, and its flags."""

from collections.abc import Sequence

import numpy as np

from r3dg.extractors.pooling import pool
from r3dg.extractors.timing import STEP_RATE, Span, Window, ticks
from r3dg.pipeline.features import Features
from r3dg.pipeline.stages import Stages
from r3dg.pipeline.talkers import Sightings, Talker, sightings
from r3dg.pipeline.utterances import Segment
from r3dg.records import Box, FaceFrame, Utterance

ALONE_SECONDS = 0.15  # detected speech that reaches this little beyond its features is the utterance's own
EPSILON = 1e-4  # seconds: keeps a step that starts on a span's edge on its own side


def assemble(segment: Segment, talker: Talker, video: str, feeds: Sequence[Stages]) -> Features:
    stages, person = feeds[segment.feed], talker.person
    recipe, media, (start, end) = stages.recipe, stages.media, segment.extent
    voice_times, voice = _voice(segment, start, end, stages)
    face = sightings(person, segment.within, start, end)

    tensors = {}
    for name, rows, times, rate, interval in (
        ("audio", voice, voice_times, recipe.audio_rate, 1 / STEP_RATE),
        ("face", face.features, face.times, recipe.face_rate, 1 / recipe.face_rate),
    ):
        if recipe.align == "word":
            spans, reach = np.reshape([(word.start, word.end) for word in segment.words], (-1, 2)), interval
        else:
            spans, reach = ticks(start, end, rate)[:, None] + (0, 1 / rate), 0
        tensors[name], tensors[f"{name}_mask"] = pool(rows, times + EPSILON, spans, reach=reach)
        tensors[f"{name}_spans"] = spans
    tensors["audio_mask"] &= media.audio_track is not None

    has_words = bool(segment.words) or recipe.whisper == "none"
    raised = {
        "no_audio": media.audio_track is None,
        "no_speech": bool(segment.within) and not (has_words and any(seen.window.speech for seen in segment.within)),
        "no_words": recipe.whisper == "none" and not segment.words,
        "times_estimated": any(word.estimated for word in segment.words),
        "partial_file": media.partial,
        "no_video": media.video_stream is None,
    }
    frames = _frames(segment, face, start, end, recipe.face_rate)
    utterance = Utterance(
        video=video,
        index=segment.index,
        start=segment.start,
        end=segment.end,
        text=segment.text,
        language=segment.language,
        words=tuple(segment.words),
        face_coverage=round(sum(frame.box is not None for frame in frames) / max(len(frames), 1), 3),
        face_box=Box(*np.median(face.boxes, axis=0).round().astype(int).tolist()) if len(face.boxes) else None,
        face_track=None if person is None else person * len(feeds) + segment.feed,  # each feed numbers its own
        flags=(*segment.flags, *(flag for flag, holds in raised.items() if holds), *talker.flags),
        speaker=segment.speaker if isinstance(segment.speaker, str) else None,
        face_frames=frames,
    )
    return Features(utterance, tensors, has_voice=segment.is_spoken)


def _voice(segment: Segment, start: float, end: float, stages: Stages) -> tuple[np.ndarray, np.ndarray]:
    """Each step's time and features. The model hears a whole window only if nobody says anything else in it."""
    times, rows = [], []
    for seen in segment.within:
        if stages.recipe.audio_span == "window" or _is_alone(seen.window, start, end):
            span, known = seen.window.span, seen.voice
        else:
            span, known = Span.covering(start, end).within(seen.window), None
        times.append(span.step_times)
        rows.append(stages.voice(span, seen.excerpt.samples_of(span), known))
    return (np.concatenate(times), np.concatenate(rows)) if rows else (np.zeros(0), np.zeros((0, 0), np.float16))


def _is_alone(window: Window, start: float, end: float) -> bool:
    if not window.speech:
        return False
    return start - ALONE_SECONDS <= window.speech[0][0] and window.speech[-1][1] <= end + ALONE_SECONDS


def _frames(segment: Segment, face: Sightings, start: float, end: float, rate: float) -> tuple[FaceFrame, ...]:
    """Every sampled picture, with the speaker's box where there is one."""
    boxes = dict(zip(face.times.tolist(), face.boxes.round().astype(int).tolist(), strict=True))
    return tuple(
        FaceFrame(round(time, 3), Box(*boxes[time]) if time in boxes else None)
        for seen in segment.within
        for time in ticks(max(start, seen.window.start), min(end, seen.window.end), rate).tolist()
    )
