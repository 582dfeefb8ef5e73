"""Which sound to analyse: one track's mix, or several channels or tracks that each hold their own speaker."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np

from r3dg.engine.cache import unpack
from r3dg.engine.jobs import Job
from r3dg.engine.source import Source
from r3dg.engine.stage import StageRunner
from r3dg.errors import MediaError
from r3dg.extractors.speech.channels import are_independent, envelopes, in_use
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.stages import CHANNELS

MIN_SPEECH_SECONDS = 0.5  # a track or channel with less has none
MAX_SIMULTANEOUS_SHARE = 0.6  # tracks that talk at once for more of the time are a film's languages, or its commentary


class ChosenSound(NamedTuple):
    main_track: int | None  # the audio track that results name
    channels: list[Channel]


def choose_channels(job: Job, runner: StageRunner) -> ChosenSound:
    # An untimed transcript runs through one sequence of words, so it cannot be shared out among channels.
    may_separate = job.options.speakers != 1 and not job.passages and not job.speaker
    main = Channel(runner)
    if job.options.audio_track is None and len(main.media.audio_tracks) > 1:
        spoken = _cached(runner, "spoken tracks", lambda: _spoken_tracks(runner))
        tracks = {track: Channel(runner.on(runner.source.with_track(track))) for track in spoken}
        if main.media.audio_track in tracks:
            main = tracks[main.media.audio_track]
        elif spoken:
            runner.log.note(f"Audio track {main.media.audio_track} has no speech, so track {spoken[0]} was used.")
            main = tracks[spoken[0]]
        channels = list(tracks.values())
        if may_separate and len(channels) > 1 and _cached(runner, "tracks take turns", lambda: _take_turns(channels)):
            return ChosenSound(main.media.audio_track, channels)
        for track in spoken:
            if track != main.media.audio_track:
                runner.log.note(f"Audio track {track} has speech too, which was left out: --audio-track {track}.")
    channels = _separate_channels(main.runner) if may_separate else []
    return ChosenSound(main.media.audio_track, channels if len(channels) > 1 else [main])


def _cached[T](runner: StageRunner, question: str, answer: Callable[[], T]) -> T:
    """Caches a small fact about the recording's tracks or channels, under the name `question`."""
    return unpack(runner.run(CHANNELS, question, answer=answer))


def _has_speech(runner: StageRunner, source: Source) -> bool:
    """Whether this track or channel has any speech. It decodes only up to the first."""
    with suppress(MediaError), closing(source.sound()) as sound:
        windows = runner.tools(CHANNELS).network("speech_detector").windows(sound)
        return any(window.voiced_seconds >= MIN_SPEECH_SECONDS for window, _ in windows)
    return False


def _spoken_tracks(runner: StageRunner) -> list[int]:
    source = runner.source
    return [track for track in source.media.audio_tracks if _has_speech(runner, source.with_track(track))]


def _take_turns(tracks: list[Channel]) -> bool:
    """Whether the tracks hear different people, who mostly talk one at a time."""
    by_track = [envelopes(track.runner.source.sound()) for track in tracks]
    energies = [energy for energy in by_track if energy is not None]
    steps = min(map(len, energies))
    if not are_independent(np.hstack([energy[:steps] for energy in energies])):
        return False
    is_voiced = np.array([_voiced_steps(track)[:steps] for track in tracks])  # (tracks, steps)
    is_simultaneous = is_voiced & (is_voiced.sum(axis=0) > 1)
    return bool(is_simultaneous.sum() <= MAX_SIMULTANEOUS_SHARE * is_voiced.sum())


def _voiced_steps(channel: Channel) -> np.ndarray:
    return np.concatenate([window.voiced_steps for window in channel.windows()])


def _separate_channels(runner: StageRunner) -> list[Channel]:
    """The track's channels that have speech, if no two of them hear the same. Otherwise none."""
    source = runner.source

    def find() -> list[int]:
        with closing(source.unmixed_sound()) as blocks:
            energies = envelopes(blocks)
        if energies is None:
            return []
        used = in_use(energies)
        if len(used) < 2 or not are_independent(energies[:, used]):
            return []
        return [number for number in used if _has_speech(runner, source.with_channel(number))]

    if source.media.channels < 2:
        return []
    return [Channel(runner.on(source.with_channel(number))) for number in _cached(runner, "own channels", find)]
