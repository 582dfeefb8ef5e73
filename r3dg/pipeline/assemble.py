"""From a segment to an utterance: the features of its own sound and of its speaker's face, pooled, and its flags."""

from collections.abc import Sequence

import numpy as np

from r3dg.engine.stage import StageRunner
from r3dg.extractors.decode.media import Media
from r3dg.extractors.pooling import pool
from r3dg.extractors.timing import STEP_RATE, Span, Window, ticks
from r3dg.pipeline.active_speaker import ActiveSpeaker, FaceRows, face_rows
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.features import Features
from r3dg.pipeline.recipe import Recipe
from r3dg.pipeline.segment import Segment
from r3dg.pipeline.stages import AUDIO
from r3dg.records import Box, FaceFrame, Utterance

OWN_SPEECH_SECONDS = 0.15  # detected speech that reaches this little beyond its features is the utterance's own
EPSILON_SECONDS = 1e-4  # keeps a step that starts on a span's edge on its own side


def assemble(
    segment: Segment, active_speaker: ActiveSpeaker, video: str, channels: Sequence[Channel], recipe: Recipe
) -> Features:
    channel, person = channels[segment.channel_index], active_speaker.person
    audio_times, audio_features = _audio_features(segment, channel.runner, recipe)
    face = face_rows(person, segment)

    audio_rate, face_rate = recipe.audio_rate, recipe.face_rate
    tensors = {
        **_pooled("audio", audio_features, audio_times, segment, recipe.align, rate=STEP_RATE, pooled_rate=audio_rate),
        **_pooled("face", face.features, face.times, segment, recipe.align, rate=face_rate, pooled_rate=face_rate),
    }
    if channel.media.audio_track is None:
        tensors["audio_mask"][:] = False

    frames = _face_frames(segment, face, recipe.face_rate)
    frames_with_face = sum(frame.box is not None for frame in frames)
    utterance = Utterance(
        video=video,
        index=segment.index,
        start=segment.start,
        end=segment.end,
        text=segment.text,
        language=segment.language,
        words=tuple(segment.words),
        face_coverage=round(frames_with_face / max(len(frames), 1), 3),
        face_box=_box(np.median(face.boxes, axis=0)) if len(face.boxes) else None,
        # Each channel numbers its own people, so the numbers are interleaved.
        face_track=None if person is None else person * len(channels) + segment.channel_index,
        flags=(*segment.flags, *_flags(segment, channel.media, recipe), *active_speaker.flags),
        speaker=segment.speaker if isinstance(segment.speaker, str) else None,
        face_frames=frames,
    )
    return Features(utterance, tensors, has_voice=segment.is_spoken)


def _audio_features(segment: Segment, runner: StageRunner, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Each step's time and features. wav2vec2 hears a whole window only if nothing else is said in it."""
    if not segment.windows:
        return np.zeros(0), np.zeros((0, 0), np.float16)
    start, end = segment.extent
    times, features = [], []
    for analysed in segment.windows:
        if recipe.audio_span == "window" or _holds_all_speech(start, end, analysed.window):
            span, from_aligner = analysed.window.span, analysed.audio_features
        else:
            span, from_aligner = Span.covering(start, end).within(analysed.window), None
        samples = analysed.excerpt.samples_of(span)
        times.append(span.step_times)
        features.append(runner.run(AUDIO, span, recipe.degrade, samples=samples, from_aligner=from_aligner)["features"])
    return np.concatenate(times), np.concatenate(features)


def _holds_all_speech(start: float, end: float, window: Window) -> bool:
    if not window.speech:
        return False
    speech_start, speech_end = window.speech[0][0], window.speech[-1][1]
    return start - OWN_SPEECH_SECONDS <= speech_start and speech_end <= end + OWN_SPEECH_SECONDS


def _pooled(
    stream: str,
    features: np.ndarray,
    times: np.ndarray,
    segment: Segment,
    align: str,
    *,
    rate: float,
    pooled_rate: float,
) -> dict[str, np.ndarray]:
    """A stream's three tensors: its features averaged over each word, or else over steps at `pooled_rate`."""
    if align == "word":
        spans = np.reshape([(word.start, word.end) for word in segment.words], (-1, 2))
        reach_seconds = 1 / rate  # a word may be too short to hold any step
    else:
        starts = ticks(*segment.extent, pooled_rate)
        spans = np.stack([starts, starts + 1 / pooled_rate], axis=1)
        reach_seconds = 0
    means, mask = pool(features, times + EPSILON_SECONDS, spans, reach=reach_seconds)
    return {stream: means, f"{stream}_mask": mask, f"{stream}_spans": spans}


def _flags(segment: Segment, media: Media, recipe: Recipe) -> list[str]:
    lacks_whisper = recipe.whisper == "none"
    is_speech_detected = any(analysed.window.speech for analysed in segment.windows)
    has_speech = is_speech_detected and (bool(segment.words) or lacks_whisper)
    conditions = {
        "no_audio": media.audio_track is None,
        "no_speech": bool(segment.windows) and not has_speech,
        "no_words": lacks_whisper and not segment.words,
        "times_estimated": any(word.estimated for word in segment.words),
        "partial_file": media.partial,
        "no_video": media.video_stream is None,
    }
    return [flag for flag, holds in conditions.items() if holds]


def _face_frames(segment: Segment, face: FaceRows, rate: float) -> tuple[FaceFrame, ...]:
    """Every sampled picture of the segment, with the speaker's box where there is one."""
    box_at = {time: _box(box) for time, box in zip(face.times.tolist(), face.boxes, strict=True)}
    start, end = segment.extent
    frames = []
    for analysed in segment.windows:
        times = ticks(max(start, analysed.window.start), min(end, analysed.window.end), rate)
        frames += [FaceFrame(round(time, 3), box_at.get(time)) for time in times.tolist()]
    return tuple(frames)


def _box(values: np.ndarray) -> Box:
    return Box(*values.round().astype(int).tolist())
