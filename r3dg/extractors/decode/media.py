"""Opening a recording: its streams, its clock and its limits."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from r3dg.errors import MediaError, first_line
from r3dg.runtime import watchdog

MAX_HOURS = 24
MAX_SIDE = 8192  # pixels
# Containers that hold their own media. Playlists and scripts would open other files or addresses.
FORMATS = (
    "mov,matroska,avi,flv,mpeg,mpegts,asf,ogg,mxf,nut,dv,rm,wtv,"
    "wav,w64,aiff,caf,au,voc,flac,wv,ape,tta,mp3,aac,ac3,eac3,dts,amr,dss,nistsphere"
)
UNDECLARED_LENGTH = {"mp3", "aac", "ac3", "eac3", "dts", "amr", "mpeg", "mpegts"}  # FFmpeg only guesses their length
UNSEEKABLE = {"mpeg", "mpegts"}  # they have no index, and packets do not always say when they are shown
RAW = {"wav", "w64", "au", "aiff", "voc", "nistsphere"}  # a last packet that is short means nothing
JUMP_SECONDS = 1  # a timestamp that falls back this far starts the clock again
# PyAV 19 dropped this argument, and takes any bytes in a tag without it.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
SLACK_SECONDS = 0.5


@dataclass(frozen=True)
class Media:
    path: Path
    origin: float  # the timestamp that a player shows as 0:00
    duration: float  # of what is really there
    partial: bool  # less is there than the header promises
    audio_track: int | None  # among the audio streams
    video_stream: int | None  # among all streams
    audio_tracks: tuple[int, ...]  # all that can be decoded
    restarts: bool  # its clock starts again midway, as when files are joined end to end
    key_times: tuple[float, ...]  # of the pictures that a reader can jump to
    channel_counts: tuple[int, ...] = ()  # of each audio stream
    channel: int | None = None  # the one to listen to; None mixes them

    @property
    def channels(self) -> int:
        return 0 if self.audio_track is None else self.channel_counts[self.audio_track]


def open_container(path: Path) -> InputContainer:
    limits = {"format_whitelist": FORMATS, "protocol_whitelist": "file"}
    try:
        return av.open(f"file:{path}", container_options=limits, **ANY_TAGS)
    except (PermissionError, FileNotFoundError) as error:
        raise MediaError(f"Cannot read {path}: {first_line(error)}. Check the file.") from error
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = first_line(error).lower()
        raise MediaError(f"{path} is damaged or not a recording ({cause}). Copy or export it again.") from error


def packets(container: InputContainer, *streams: Any) -> Iterator[av.Packet | None]:
    """Packets up to the end; or up to damage that stops the reader, and then None."""
    try:
        for packet in container.demux(*streams):
            watchdog.feed()
            if packet.size:
                yield packet
    except av.FFmpegError:
        yield None
    except IndexError:  # after the last packet, if a stream appeared midway
        return


def probe(path: Path, audio_track: int | None = None) -> Media:
    """Reads every packet's time, but decodes nothing."""
    with open_container(path) as container:
        videos = [
            s for s in container.streams.video if s.codec_context and not s.disposition & Disposition.attached_pic
        ]
        audios = list(container.streams.audio)
        if not (videos or audios):
            raise MediaError(f"{path} has neither sound nor picture. Copy or export it again.")
        if audio_track is not None and not 0 <= audio_track < len(audios):
            raise MediaError(f"{path} has {len(audios)} audio track(s), counted from 0. Change --audio-track.")
        if audio_track is None and audios:
            audio_track = max(range(len(audios)), key=lambda i: _preference(audios[i]))
        if audio_track is not None and not audios[audio_track].codec_context:
            raise MediaError(f"{path} has sound in an unknown codec. Export it again with AAC or PCM.")
        video = max(
            videos, key=lambda s: (*_preference(s), s.codec_context.width * s.codec_context.height), default=None
        )
        width, height = (video.codec_context.width, video.codec_context.height) if video else (0, 0)
        if max(width, height) > MAX_SIDE:
            raise MediaError(f"{path} is {width}×{height}; the limit is {MAX_SIDE} px a side. Scale it down.")

        origin = (container.start_time or 0) / av.time_base
        declared = (container.duration or 0) / av.time_base
        # Some containers count their length from timestamp 0, others from their first frame.
        promised = declared - max(origin, 0) if container.format.name not in UNDECLARED_LENGTH else 0
        _check_length(path, promised)
        extent = _extent(container, [*audios, *videos], video, origin, declared if promised else 0)
        _check_length(path, extent.duration)
        if extent.duration <= 0:
            raise MediaError(f"{path} ends before its first frame. Copy or export it again.")
        seekable = not extent.restarts and container.format.name not in UNSEEKABLE
        return Media(
            path,
            origin,
            extent.duration,
            partial=promised - extent.duration > SLACK_SECONDS
            or (extent.cut_short and container.format.name not in RAW),
            audio_track=audio_track,
            video_stream=video.index if video else None,
            audio_tracks=tuple(index for index, stream in enumerate(audios) if stream.codec_context),
            restarts=extent.restarts,
            key_times=extent.key_times if seekable else (),
            channel_counts=tuple(s.codec_context.layout.nb_channels if s.codec_context else 0 for s in audios),
        )


class _Extent(NamedTuple):
    duration: float
    cut_short: bool
    restarts: bool
    key_times: tuple[float, ...]


def _extent(container: InputContainer, streams: list[Any], video: Any, origin: float, declared: float) -> _Extent:
    """What the packets' own times say. `declared` is the header's length, or 0 if it has none to trust."""
    may_restart = "mov" not in container.format.name.split(",")  # there, times that fall back are edits
    clocks = {stream.index: Clock(origin, restarts=may_restart) for stream in streams}
    duration, cut_short, key_times = 0.0, False, []
    for packet in packets(container):
        if packet is None:
            cut_short = True
        elif packet.stream_index in clocks and (stamps := [s for s in (packet.dts, packet.pts) if s is not None]):
            clock, unit = clocks[packet.stream_index], packet.time_base.numerator / packet.time_base.denominator
            decoded, shown, length = stamps[0] * unit, stamps[-1] * unit, (packet.duration or 0) * unit
            if packet.dts is not None:  # only these are in order
                clock.shown(decoded, length)
            start = shown + clock.offset
            if not declared or clock.restarted or start < declared + 60:  # else the timestamp is damaged
                duration = max(duration, start + length)
            if video and packet.stream_index == video.index and packet.is_keyframe:
                key_times.append(start)
            cut_short = packet.is_corrupt
    return _Extent(duration, cut_short, any(clock.restarted for clock in clocks.values()), tuple(sorted(key_times)))


def _preference(stream: Any) -> tuple[bool, bool]:
    return stream.codec_context is not None, bool(stream.disposition & Disposition.default)


def _check_length(path: Path, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise MediaError(f"{path} lasts {seconds / 3600:.0f} hours; the limit is {MAX_HOURS}. Split it.")


class Clock:
    """One stream's timestamps, in seconds, as a player shows them."""

    def __init__(self, origin: float, *, restarts: bool) -> None:
        self.origin, self.restarts = origin, restarts
        self.offset, self.latest = -origin, -math.inf
        self.before = self.offset, self.latest

    @property
    def restarted(self) -> bool:
        return self.offset != -self.origin

    def shown(self, timestamp: float, length: float = 0) -> float:
        """When something of this length is shown, given the stream's timestamps in order."""
        if self.restarts:
            offset, latest = self.before
            if abs(timestamp + offset - latest) <= JUMP_SECONDS < abs(timestamp + self.offset - self.latest):
                self.offset, self.latest = self.before  # the one timestamp in between was damaged
            self.before = self.offset, self.latest
            if timestamp + self.offset < self.latest - JUMP_SECONDS:
                self.offset = self.latest - timestamp
            self.latest = timestamp + self.offset + min(length, JUMP_SECONDS)
        return timestamp + self.offset


def decode(container: InputContainer, stream: Any, before: Callable[[av.Packet], None] | None = None) -> Iterator[Any]:
    """A stream's frames. A packet that cannot be decoded leaves a gap in their times."""

    def attempt(packet: av.Packet | None) -> list[Any]:
        try:
            return stream.codec_context.decode(packet)
        except av.FFmpegError:
            return []

    for packet in filter(None, packets(container, stream)):
        if before:
            before(packet)
        yield from attempt(packet)
    yield from attempt(None)
