"""The method's cached stages. Most work on one window, so an interrupted file resumes.

A stage's arguments before the `/` are part of its cache key, and those after it are not: see `StageRunner.run`.
OpenCV and PyAV are imported inside the functions, since a run that is all cached needs only the stages' versions.
"""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import astuple
from functools import partial

import numpy as np

from r3dg.engine.cache import Arrays, pack
from r3dg.engine.stage import Stage, StageTools
from r3dg.errors import MediaError
from r3dg.extractors.face.active_speaker import MOUTH_RATE
from r3dg.extractors.face.people import Tracks
from r3dg.extractors.speakers.embeddings import EMBEDDING_WIDTH
from r3dg.extractors.speakers.pieces import speaker_pieces
from r3dg.extractors.speech.channels import echoes_if_separate, envelopes, in_use
from r3dg.extractors.speech.levels import levelled, phrases
from r3dg.extractors.speech.text import Request
from r3dg.extractors.timing import SAMPLE_RATE, Span, Window, ticks
from r3dg.runtime.files import digest

MIN_SPEECH_SECONDS = 0.5  # a track or channel with less has none
PHRASE_SECONDS = 9  # the aligner needs no more context, and attention grows with the square of the length


def _detect_speech(tools: StageTools) -> Iterator[tuple[Window, np.ndarray]]:
    """Yields every window with its samples, whether it has speech or not."""
    yield from tools.network("speech_detector").windows(tools.source.sound())


def _find_any_speech(tools: StageTools) -> Arrays:
    """Whether this track or channel has any speech. It decodes only up to the first."""
    with suppress(MediaError), closing(tools.source.sound()) as sound:
        windows = tools.network("speech_detector").windows(sound)
        return pack(any(window.voiced_seconds >= MIN_SPEECH_SECONDS for window, _ in windows))
    return pack(False)


def _compare_channels(tools: StageTools) -> Arrays:
    """Each channel that is in use, with the runs of steps at which it has only an echo. Empty if two hear the same."""
    with closing(tools.source.unmixed_sound()) as blocks:
        energies = envelopes(blocks)
    if energies is None:
        return pack([])
    used = in_use(energies)
    echoes = echoes_if_separate(energies[:, used], with_bleed=False) if len(used) > 1 else None
    return pack(list(zip(used, echoes, strict=True)) if echoes else [])


def _compare_audio_tracks(tools: StageTools, tracks: tuple[int, ...], /) -> Arrays:
    """Each of these tracks, with the runs of steps at which it has only an echo. Empty if two hear the same.

    Channels that bleed into each other are mixed, but tracks cannot be, so their bleed counts as an echo too.
    """
    by_track = [envelopes(tools.source.with_track(track).sound()) for track in tracks]
    energies = [energy for energy in by_track if energy is not None]
    steps = max(map(len, energies))
    padded = [np.pad(energy, ((0, steps - len(energy)), (0, 0))) for energy in energies]
    echoes = echoes_if_separate(np.hstack(padded), with_bleed=True)
    return pack(list(zip(tracks, echoes, strict=True)) if echoes else [])


def _transcribe(tools: StageTools, window: Window, request: Request, /, *, samples: np.ndarray, whisper: str) -> Arrays:
    """The fields of a `Transcript`."""
    transcript = tools.network(whisper)(levelled(samples, window.voiced_steps), window.voiced_seconds, request)
    return pack(astuple(transcript))


def _ctc_logits(tools: StageTools, window: Window, /, *, samples: np.ndarray) -> Arrays:
    """`logits` (steps, alphabet), and the window's audio `features` if the same pass gives them."""
    parts = phrases(levelled(samples, window.voiced_steps), PHRASE_SECONDS)
    outputs = [_finite(tools.network("aligner")(part)) for part in parts]
    arrays = {"logits": np.concatenate([output["logits"] for output in outputs])}
    heard_window_as_it_is = parts[0] is samples  # neither levelled nor cut into phrases
    if heard_window_as_it_is and "features" in outputs[0]:
        arrays["features"] = outputs[0]["features"]
    return arrays


def _encode_audio(
    tools: StageTools, span: Span, degrade: int, /, *, samples: np.ndarray, from_aligner: np.ndarray | None
) -> Arrays:
    """The `features` (steps, width) of these samples alone. `from_aligner` are the same, if its pass has made them."""
    if degrade:
        from r3dg.extractors.degrade import degraded_sound

        samples = degraded_sound(samples, _random_for(tools, span, degrade))
    elif from_aligner is not None:
        return {"features": from_aligner}
    return _finite(tools.network("audio_encoder")(samples))


def _embed_speakers(tools: StageTools, window: Window, /, *, samples: np.ndarray) -> Arrays:
    """The window's speech in short pieces: their `spans` in seconds, and their `embeddings`."""
    spans = speaker_pieces(window, samples)
    sample_ranges = ((spans - window.start) * SAMPLE_RATE).round().astype(int)
    embeddings = [tools.network("speaker_encoder")(samples[first:past]) for first, past in sample_ranges]
    return _finite({"spans": spans, "embeddings": np.reshape(embeddings, (-1, EMBEDDING_WIDTH)).astype(np.float16)})


def _track_faces(tools: StageTools, span: Span, rate: float, /) -> Arrays:
    """The fields of `Tracks`, with the `activity` of the mouth and the `crops` for each of its rows."""
    from r3dg.extractors.face import mouth
    from r3dg.extractors.face.tracking import Tracker

    has_video = tools.source.media.video_stream is not None
    times = ticks(span.start, span.end, rate) if has_video else np.zeros(0)
    with tools.source.pictures(times, rate) as pictures:
        tracks, crops = Tracker(tools.network("face_detector")).run(times, pictures)
    return vars(tracks) | {"activity": mouth.activity(tracks, crops), "crops": crops}


def _encode_faces(
    tools: StageTools, span: Span, rate: float, degrade: int, /, *, tracks: Tracks, crops: np.ndarray | None
) -> Arrays:
    """The `features` of each row of the tracks. There are no `crops` if the tracks came from the cache."""
    if crops is None:
        crops = _crop_again(tools, span, rate, tracks)
    if degrade:
        from r3dg.extractors.degrade import degraded_crops

        crops = degraded_crops(crops, _random_for(tools, span, degrade))
    return _finite({"features": tools.network("face_encoder")(crops)})


def _crop_again(tools: StageTools, span: Span, rate: float, tracks: Tracks) -> np.ndarray:
    from r3dg.extractors.face.tracking import crops_at

    times = ticks(span.start, span.end, rate)
    crop_of_row: dict[int, np.ndarray] = {}
    with tools.source.pictures(times, rate) as pictures:
        for time, picture in zip(times, pictures, strict=True):
            rows = np.flatnonzero(tracks.times == time)
            if picture and len(rows):
                crop_of_row.update(zip(rows, crops_at(picture, tracks.boxes[rows]), strict=True))
    return np.stack([crop_of_row[row] for row in range(len(tracks.times))])


def _watch_mouths(
    tools: StageTools, span: Span, _face_rate: float, /, *, tracks: Tracks, samples: np.ndarray
) -> Arrays:
    """The fields of `Mouths`: how each tracked mouth moves, beside the sound. The tracks depend on the face rate."""
    from r3dg.extractors.face import mouth

    times = ticks(span.start, span.end, MOUTH_RATE)
    with tools.source.pictures(times, MOUTH_RATE, trailing=True) as pictures:
        return vars(mouth.watch(tracks, times, pictures, samples, span.start))


def _random_for(tools: StageTools, span: Span, seed: int) -> np.random.Generator:
    return np.random.default_rng(int(digest(tools.source.content, span.first_sample, seed), 16))


def _finite(arrays: Arrays) -> Arrays:
    return {name: np.nan_to_num(array) for name, array in arrays.items()}


# SPEECH's version covers decoding too, so every other stage comes after it.
SPEECH = Stage("speech", 2, _detect_speech, networks=("speech_detector",))
ANY_SPEECH = Stage("any_speech", 1, _find_any_speech, networks=("speech_detector",), after=(SPEECH,))
CHANNELS = Stage("channels", 4, _compare_channels, after=(SPEECH,))
AUDIO_TRACKS = Stage("audio_tracks", 4, _compare_audio_tracks, after=(SPEECH,))
TRANSCRIPTS = {
    whisper: Stage("transcript", 7, partial(_transcribe, whisper=whisper), networks=(whisper,), after=(SPEECH,))
    for whisper in ("whisper", "other_whisper")
}
LOGITS = Stage("logits", 2, _ctc_logits, networks=("aligner",), after=(SPEECH,), unstored=("features",))
AUDIO = Stage("audio", 2, _encode_audio, networks=("audio_encoder",), after=(SPEECH,))
EMBEDDINGS = Stage("embeddings", 1, _embed_speakers, networks=("speaker_encoder",), after=(SPEECH,))
TRACKS = Stage("tracks", 3, _track_faces, networks=("face_detector",), after=(SPEECH,), unstored=("crops",))
FACES = Stage("faces", 1, _encode_faces, networks=("face_encoder",), after=(TRACKS,))
MOUTHS = Stage("mouths", 2, _watch_mouths, after=(TRACKS,))

STAGES = (
    SPEECH,
    ANY_SPEECH,
    CHANNELS,
    AUDIO_TRACKS,
    *TRANSCRIPTS.values(),
    LOGITS,
    AUDIO,
    EMBEDDINGS,
    TRACKS,
    FACES,
    MOUTHS,
)

# A recording's finished rows are cached under all of these. The last two stand for the steps that are not cached
# by themselves: cutting and assembling utterances, and scoring them.
STAGE_VERSIONS = {stage.name: stage.version for stage in STAGES} | {"utterances": 10, "scores": 7}
