"""Decodes a recording's sound as 16 kHz mono, in which sample n is heard at n / 16000 seconds."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import av
import numpy as np

from r3dg.errors import MediaError
from r3dg.extractors.decode.media import SLACK_SECONDS, Clock, Media, decode, open_container
from r3dg.extractors.timing import SAMPLE_RATE, Window

DRIFT_SECONDS = 0.04  # containers round timestamps; beyond this, sound is really missing or doubled
RUMBLE_SHARE = (2 * np.pi * 150 / SAMPLE_RATE) ** 2  # the energy of a 150 Hz tone's changes, as a share of its own
MIX_FRAMES = 64  # decoded frames that are mixed down together
SILENCE_BLOCK_SAMPLES = 10 * SAMPLE_RATE


def read_sound(media: Media) -> Generator[np.ndarray, None, None]:
    """Yields blocks of float32 samples, up to the recording's end. Missing sound becomes silence."""
    sample_count = 0
    for block in _decoded_blocks(media, keep_channels=False):
        sample_count += len(block)
        yield block
    missing = round(media.duration * SAMPLE_RATE) - sample_count
    if missing > SLACK_SECONDS * SAMPLE_RATE or not sample_count:
        yield from _silence(max(missing, 1))


def read_channels(media: Media) -> Generator[np.ndarray, None, None]:
    """Yields blocks (samples, channels) of the track's channels, unmixed."""
    for block in _decoded_blocks(media, keep_channels=True):
        if block.shape[1:] == (media.channels,):
            yield block
        else:  # the silence of a gap, or a part with another layout
            yield np.zeros((len(block), media.channels), np.float32)


def slices(blocks: Iterable[np.ndarray], windows: Iterable[Window]) -> Iterator[tuple[Window, np.ndarray]]:
    """Yields each of a recording's known windows with its samples. Silence follows the last block."""
    remaining_blocks = iter(blocks)
    leftover = np.zeros(0, np.float32)
    for window in windows:
        length = window.past_sample - window.first_sample
        parts = [leftover]
        while sum(map(len, parts)) < length:
            parts.append(next(remaining_blocks, np.zeros(length, np.float32)))
        samples, leftover = np.split(np.concatenate(parts), [length])
        yield window, samples


def _silence(samples: int) -> Iterator[np.ndarray]:
    for done in range(0, samples, SILENCE_BLOCK_SAMPLES):
        yield np.zeros(min(samples - done, SILENCE_BLOCK_SAMPLES), np.float32)


def _decoded_blocks(media: Media, *, keep_channels: bool) -> Iterator[np.ndarray]:
    """Yields the track's sound in step with its timestamps: gaps become silence, and doubled frames are dropped."""
    if media.audio_track is None:
        return
    with open_container(media.path) as container:
        stream = container.streams.audio[media.audio_track]
        clock = Clock(media.origin, restarts=media.restarts)
        mixer = None
        position = 0.0  # seconds of sound so far
        for frame in decode(container, stream):
            if not frame.sample_rate:
                continue
            length = frame.samples / frame.sample_rate
            gap = 0.0  # seconds between the sound so far and this frame
            if frame.pts is not None:
                gap = clock.shown(float(frame.pts * stream.time_base), length) - position
            if position + gap > media.duration + 1:  # a damaged timestamp
                gap = 0.0
            if gap < -max(DRIFT_SECONDS, length / 2):  # this time has its sound already
                continue

            if mixer is None or gap > DRIFT_SECONDS or not mixer.accepts(frame):
                if mixer:
                    yield mixer.drain(final=True)
                mixer = _Mixer(frame, media.channel, keep_channels=keep_channels)
                silent_samples = max(0, round(gap * SAMPLE_RATE))
                yield from _silence(silent_samples)
                position += silent_samples / SAMPLE_RATE
            try:
                mixer.add(frame)
            except (av.FFmpegError, ValueError) as error:
                raise MediaError(f"{media.path} has damaged sound. Copy or export it again.") from error
            position += length
            if len(mixer.frames) >= MIX_FRAMES:
                yield mixer.drain()
        if mixer is None:
            raise MediaError(f"{media.path} has no sound that can be decoded. Copy or export it again.")
        yield mixer.drain(final=True)


class _Mixer:
    """Resamples an unbroken run of frames of one format, and mixes their channels, picks one, or keeps them all."""

    def __init__(self, frame: av.AudioFrame, channel: int | None, *, keep_channels: bool) -> None:
        self.format = _format(frame)
        self.channel = channel
        self.keep_channels = keep_channels
        self.resampler = av.AudioResampler("flt", rate=SAMPLE_RATE)
        self.frames: list[Any] = []  # resampled, and not yet drained
        names = [layout_channel.name for layout_channel in frame.layout.channels]
        self.is_low_frequency = np.array([name == "LFE" for name in names])
        # In surround sound the dialogue is in the centre, and the rest is mostly music and effects.
        self.weights = np.array([4 if name == "FC" else 1 for name in names], np.float32)
        self.weights /= self.weights[~self.is_low_frequency].sum() or 1

    def accepts(self, frame: av.AudioFrame) -> bool:
        return _format(frame) == self.format

    def add(self, frame: av.AudioFrame) -> None:
        frame.pts = None
        self.frames += self.resampler.resample(frame)

    def drain(self, *, final: bool = False) -> np.ndarray:
        """Returns the sound that was added since the last call. `final` empties the resampler too."""
        if final:
            self.frames += self.resampler.resample(None)
        count = len(self.weights)
        parts = [np.frombuffer(frame.planes[0], np.float32, frame.samples * count) for frame in self.frames]
        interleaved = np.concatenate(parts) if parts else np.zeros(0, np.float32)
        self.frames = []
        channels = np.nan_to_num(interleaved).clip(-8, 8).reshape(-1, count)
        if self.keep_channels:
            return channels
        if self.channel is not None:
            return channels[:, self.channel % count]
        return self._mixed(channels)

    def _mixed(self, channels: np.ndarray) -> np.ndarray:
        products = channels.T @ channels
        energies = products.diagonal()
        # A channel wired the wrong way round would cancel the first one that is in use.
        first_in_use = int(np.argmax(energies >= energies.max() / 10))
        is_inverted = products[first_in_use] < -0.5 * np.sqrt(energies[first_in_use] * energies)
        weights = np.where(is_inverted, -self.weights, self.weights)
        # The low-frequency channel holds only rumble, unless a recorder has put a microphone there.
        if self.is_low_frequency.any():
            change_energies = np.square(np.diff(channels, axis=0)).sum(axis=0)
            is_rumble = change_energies < RUMBLE_SHARE * energies
            weights[self.is_low_frequency & is_rumble] = 0
        return channels @ weights


def _format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate
