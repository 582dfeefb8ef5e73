"""Which sound to listen to: one track's mix, or several channels or tracks that each hold their own speaker."""

from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from r3dg.engine.jobs import Job
from r3dg.errors import MediaError
from r3dg.extractors.decode.media import Media
from r3dg.extractors.decode.sound import read_channels, read_sound
from r3dg.extractors.speech.separation import are_independent, envelopes, in_use
from r3dg.pipeline.stages import Stages

LEAST_SPEECH_SECONDS = 0.5  # a track or channel with less has none
TOGETHER = 0.6  # tracks that talk at once for more of the time are a film's languages, or its commentary


def feeds_of(job: Job, stages: Stages) -> list[Stages]:
    """The stages for each feed. Afterwards `stages` itself has the main track."""
    # An untimed transcript runs through one sequence of words, so it cannot be shared out.
    may_divide = job.listening.speakers != 1 and not job.passages and not job.speaker
    if job.listening.audio_track is None and len(stages.media.audio_tracks) > 1:
        spoken = stages.remembered("spoken tracks", lambda: _spoken_tracks(stages))
        if spoken and stages.media.audio_track not in spoken:
            stages.notes.append(f"Audio track {stages.media.audio_track} has no speech, so track {spoken[0]} was used.")
            stages.media = replace(stages.media, audio_track=spoken[0])
        tracks = [stages.of(replace(stages.media, audio_track=track)) for track in spoken]
        if may_divide and len(tracks) > 1 and stages.remembered("tracks take turns", lambda: _take_turns(tracks)):
            return tracks
        for track in spoken:
            if track != stages.media.audio_track:
                stages.notes.append(f"Audio track {track} has speech too, which was left out: --audio-track {track}.")
    if may_divide and stages.media.channels > 1:
        channels = stages.remembered("own channels", lambda: _own_channels(stages))
        if len(channels) > 1:
            return [stages.of(replace(stages.media, channel=channel)) for channel in channels]
    return [stages]


def _has_speech(media: Media, stages: Stages) -> bool:
    with suppress(MediaError), closing(read_sound(media)) as sound:
        windows = stages.extractors.speech_detector().windows(sound)
        return any(window.voiced_seconds >= LEAST_SPEECH_SECONDS for window, _ in windows)
    return False


def _spoken_tracks(stages: Stages) -> list[int]:
    media = stages.media
    return [track for track in media.audio_tracks if _has_speech(replace(media, audio_track=track), stages)]


def _take_turns(tracks: list[Stages]) -> bool:
    energies = [energy for track in tracks if (energy := envelopes(read_sound(track.media))) is not None]
    steps = min(map(len, energies))
    if not are_independent(np.hstack([energy[:steps] for energy in energies])):
        return False
    voiced = np.array([np.concatenate([w.voiced_steps for w in track.all_windows()])[:steps] for track in tracks])
    together = voiced & (voiced.sum(axis=0) > 1)
    return bool(together.sum() <= TOGETHER * voiced.sum())


def _own_channels(stages: Stages) -> list[int]:
    """Those with speech, if no two of them hear the same."""
    with closing(read_channels(stages.media)) as blocks:
        energies = envelopes(blocks)
    if energies is None or len(used := in_use(energies)) < 2 or not are_independent(energies[:, used]):
        return []
    return [channel for channel in used if _has_speech(replace(stages.media, channel=channel), stages)]
