"""Which sound to analyse: one track's mix, or several channels or tracks that each hold their own speaker."""

from typing import NamedTuple

import numpy as np

from r3dg.engine.cache import unpack
from r3dg.engine.jobs import Job
from r3dg.engine.stage import StageRunner
from r3dg.pipeline.channel import Channel
from r3dg.pipeline.stages import ANY_SPEECH, AUDIO_TRACKS, CHANNELS

MAX_SIMULTANEOUS_SHARE = 0.6  # tracks that talk at once for more of the time are a film's languages, or its commentary


class ChosenSound(NamedTuple):
    main_track: int | None  # the audio track that results name
    channels: list[Channel]


def choose_channels(job: Job, runner: StageRunner) -> ChosenSound:
    # An untimed transcript runs through one sequence of words, so it cannot be shared out among channels.
    may_separate = job.options.speakers != 1 and not job.passages and not job.speaker
    main = Channel(runner)
    if job.options.audio_track is None and len(main.media.audio_tracks) > 1:
        tracks = _spoken_tracks(runner)
        if main.media.audio_track in tracks:
            main = tracks[main.media.audio_track]
        elif tracks:
            first = min(tracks)
            runner.log.note(f"Audio track {main.media.audio_track} has no speech, so track {first} was used.")
            main = tracks[first]
        if may_separate and len(tracks) > 1 and (separate := _separate_tracks(tuple(tracks), runner)):
            return ChosenSound(main.media.audio_track, separate)
        for track in tracks:
            if track != main.media.audio_track:
                runner.log.note(f"Audio track {track} has speech too, which was left out: --audio-track {track}.")
    channels = _separate_channels(main.runner) if may_separate else []
    return ChosenSound(main.media.audio_track, channels if len(channels) > 1 else [main])


def _has_speech(channel: Channel) -> bool:
    return unpack(channel.runner.run(ANY_SPEECH))


def _spoken_tracks(runner: StageRunner) -> dict[int, Channel]:
    """The audio tracks that have speech, by number."""
    source = runner.source
    tracks = {number: Channel(runner.on(source.with_track(number))) for number in source.media.audio_tracks}
    return {number: track for number, track in tracks.items() if _has_speech(track)}


def _separate_tracks(numbers: tuple[int, ...], runner: StageRunner) -> list[Channel]:
    """These audio tracks without their echoes, if they hear different people who take turns. Otherwise none."""
    found = unpack(runner.run(AUDIO_TRACKS, numbers))
    tracks = [Channel(runner.on(runner.source.with_track(number).with_muted(echoes))) for number, echoes in found]
    spoken = [track for track in tracks if _has_speech(track)]
    return spoken if len(spoken) > 1 and _take_turns(spoken) else []


def _take_turns(tracks: list[Channel]) -> bool:
    by_track = [np.concatenate([window.voiced_steps for window in track.windows()]) for track in tracks]
    steps = min(map(len, by_track))
    is_voiced = np.array([voiced_steps[:steps] for voiced_steps in by_track])  # (tracks, steps)
    is_simultaneous = is_voiced & (is_voiced.sum(axis=0) > 1)
    return bool(is_simultaneous.sum() <= MAX_SIMULTANEOUS_SHARE * is_voiced.sum())


def _separate_channels(runner: StageRunner) -> list[Channel]:
    """The track's channels that have speech, without their echoes, if no two of them hear the same. Otherwise none."""
    source = runner.source
    if source.media.channels < 2:
        return []
    found = unpack(runner.run(CHANNELS))
    channels = [Channel(runner.on(source.with_channel(number).with_muted(echoes))) for number, echoes in found]
    return [channel for channel in channels if _has_speech(channel)]
