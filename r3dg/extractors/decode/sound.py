"""A recording's sound as 16 kHz mono, in which sample n is heard at n / 16000 seconds."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import av
import numpy as np

from r3dg.errors import MediaError
from r3dg.extractors.decode.media import SLACK_SECONDS, Clock, Media, decode, open_container
from r3dg.extractors.timing import SAMPLE_RATE, Window

DRIFT_SECONDS = 0.04  # containers round timestamps; beyond this, sound is really missing or doubled
RUMBLE = (2 * np.pi * 150 / SAMPLE_RATE) ** 2  # the energy of a 150 Hz tone's changes, as a share of its own
MIX_FRAMES = 64  # decoded frames that are mixed down together


def read_sound(media: Media) -> Generator[np.ndarray, None, None]:
    """Blocks of float32 samples, to the recording's end. Missing sound becomes silence."""
    count = 0
    for block in _decoded(media, apart=False):
        count += len(block)
        yield block
    missing = round(media.duration * SAMPLE_RATE) - count
    if missing > SLACK_SECONDS * SAMPLE_RATE or not count:
        yield from _silence(max(missing, 1))


def read_channels(media: Media) -> Generator[np.ndarray, None, None]:
    """Blocks (samples, channels) of the track's channels, unmixed."""
    for block in _decoded(media, apart=True):
        fits = block.shape[1:] == (media.channels,)  # not a gap's silence, nor a part with another layout
        yield block if fits else np.zeros((len(block), media.channels), np.float32)


def _silence(samples: int) -> Iterator[np.ndarray]:
    for done in range(0, samples, 10 * SAMPLE_RATE):
        yield np.zeros(min(samples - done, 10 * SAMPLE_RATE), np.float32)


def _decoded(media: Media, *, apart: bool) -> Iterator[np.ndarray]:
    if media.audio_track is None:
        return
    with open_container(media.path) as container:
        stream = container.streams.audio[media.audio_track]
        clock, mixer, position = Clock(media.origin, restarts=media.restarts), None, 0.0
        for frame in decode(container, stream):
            if not frame.sample_rate:
                continue
            length = frame.samples / frame.sample_rate
            gap = 0.0 if frame.pts is None else clock.shown(float(frame.pts * stream.time_base), length) - position
            if position + gap > media.duration + 1:  # a damaged timestamp
                gap = 0.0
            if gap < -max(DRIFT_SECONDS, length / 2):
                continue
            if mixer is None or gap > DRIFT_SECONDS or not mixer.takes(frame):
                if mixer:
                    yield mixer.drain(final=True)
                mixer = _Mixer(frame, media.channel, apart=apart)
                silence = max(0, round(gap * SAMPLE_RATE))
                yield from _silence(silence)
                position += silence / SAMPLE_RATE
            try:
                mixer.add(frame)
            except (av.FFmpegError, ValueError) as error:
                raise MediaError(f"{media.path} has damaged sound. Copy or export it again.") from error
            position += length
            if len(mixer.pieces) >= MIX_FRAMES:
                yield mixer.drain()
        if mixer is None:
            raise MediaError(f"{media.path} has no sound that can be decoded. Copy or export it again.")
        yield mixer.drain(final=True)


class _Mixer:
    """Resamples an unbroken run of frames of one format, and mixes their channels, picks one, or leaves them apart."""

    def __init__(self, frame: av.AudioFrame, channel: int | None, *, apart: bool) -> None:
        self.format, self.channel, self.apart = _format(frame), channel, apart
        self.resampler = av.AudioResampler("flt", rate=SAMPLE_RATE)
        self.pieces: list[Any] = []
        names = [channel.name for channel in frame.layout.channels]
        # In surround sound the dialogue is in the centre, and the rest is mostly music and effects.
        self.weights = np.array([4 if name == "FC" else 1 for name in names], np.float32)
        self.effects = np.array([name == "LFE" for name in names])
        self.weights /= self.weights[~self.effects].sum() or 1

    def takes(self, frame: av.AudioFrame) -> bool:
        return _format(frame) == self.format

    def add(self, frame: av.AudioFrame) -> None:
        frame.pts = None
        self.pieces += self.resampler.resample(frame)

    def drain(self, *, final: bool = False) -> np.ndarray:
        if final:
            self.pieces += self.resampler.resample(None)
        pieces, self.pieces = self.pieces, []
        count = len(self.weights)
        values = [np.frombuffer(piece.planes[0], np.float32, piece.samples * count) for piece in pieces]
        channels = np.nan_to_num(np.concatenate([np.zeros(0, np.float32), *values])).clip(-8, 8).reshape(-1, count)
        if self.apart:
            return channels
        if self.channel is not None:
            return channels[:, self.channel % count]
        products = channels.T @ channels
        energies = products.diagonal()
        # A channel wired the wrong way round would cancel the first one that is in use.
        first = int(np.argmax(energies >= energies.max() / 10))
        opposed = products[first] < -0.5 * np.sqrt(energies[first] * energies)
        weights = np.where(opposed, -self.weights, self.weights)
        if self.effects.any():  # it holds only rumble, unless a recorder has put a microphone there
            weights[self.effects & (np.square(np.diff(channels, axis=0)).sum(axis=0) < RUMBLE * energies)] = 0
        return channels @ weights


def _format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def slices(blocks: Iterable[np.ndarray], windows: Iterable[Window]) -> Iterator[tuple[Window, np.ndarray]]:
    """Each of a recording's known windows with its samples."""
    source, held = iter(blocks), np.zeros(0, np.float32)
    for window in windows:
        length, pieces = window.past_sample - window.first_sample, [held]
        while sum(map(len, pieces)) < length:
            pieces.append(next(source, np.zeros(length, np.float32)))
        samples, held = np.split(np.concatenate(pieces), [length])
        yield window, samples
