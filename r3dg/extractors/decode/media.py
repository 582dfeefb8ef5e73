"""Opens a recording, chooses its streams, checks its limits, and turns its timestamps into times."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from r3dg.errors import MediaError, first_line, unreadable
from r3dg.runtime import watchdog
from r3dg.runtime.progress import counted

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
SLACK_SECONDS = 0.5  # this much may be missing from the end without counting as a loss
MAX_OVERRUN_SECONDS = 60  # a timestamp further past the header's length is damaged


@dataclass(frozen=True)
class Media:
    """What `probe` found out about a recording, and which of its sound to use. Times are in seconds."""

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
    """Opens a file in one of `FORMATS`, or raises a MediaError that says what to do."""
    limits = {"format_whitelist": FORMATS, "protocol_whitelist": "file"}
    try:
        return av.open(f"file:{path}", container_options=limits, **ANY_TAGS)
    except (PermissionError, FileNotFoundError) as error:
        raise unreadable(path, error) from error
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = first_line(error).lower()
        raise MediaError(f"{path} is damaged or not a recording ({cause}). Copy or export it again.") from error


def _packets(container: InputContainer, *streams: Any) -> Iterator[av.Packet | None]:
    """Yields the packets up to the end. If damage stops the reader before that, the last item is None."""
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
    """Describes a recording. It reads every packet's time, but decodes nothing."""
    with open_container(path) as container:
        audios = list(container.streams.audio)
        videos = [stream for stream in container.streams.video if _is_moving_picture(stream)]
        if not (videos or audios):
            raise MediaError(f"{path} has neither sound nor picture. Copy or export it again.")
        audio_track = _choose_audio_track(path, audios, audio_track)
        video = _choose_video(path, videos)

        format_name = container.format.name
        origin = (container.start_time or 0) / av.time_base
        header_seconds = (container.duration or 0) / av.time_base
        # Some containers count their length from timestamp 0, others from their first frame.
        promised_seconds = 0 if format_name in UNDECLARED_LENGTH else header_seconds - max(origin, 0)
        _check_length(path, promised_seconds)
        scan = _scan_packets(container, [*audios, *videos], video, origin, header_seconds if promised_seconds else 0)
        _check_length(path, scan.duration)
        if scan.duration <= 0:
            raise MediaError(f"{path} ends before its first frame. Copy or export it again.")

        is_shorter_than_promised = promised_seconds - scan.duration > SLACK_SECONDS
        is_cut_short = scan.ends_in_damage and format_name not in RAW
        is_seekable = not scan.restarts and format_name not in UNSEEKABLE
        return Media(
            path=path,
            origin=origin,
            duration=scan.duration,
            partial=is_shorter_than_promised or is_cut_short,
            audio_track=audio_track,
            video_stream=video.index if video else None,
            audio_tracks=tuple(index for index, stream in enumerate(audios) if stream.codec_context),
            restarts=scan.restarts,
            key_times=scan.key_times if is_seekable else (),
            channel_counts=tuple(_channel_count(stream) for stream in audios),
        )


def _is_moving_picture(stream: Any) -> bool:
    """Returns False for cover art, and for a stream in an unknown codec."""
    return bool(stream.codec_context) and not stream.disposition & Disposition.attached_pic


def _channel_count(stream: Any) -> int:
    return stream.codec_context.layout.nb_channels if stream.codec_context else 0


def _preference(stream: Any) -> tuple[bool, bool]:
    """Ranks streams: first those that can be decoded, and among them the one that a player would choose."""
    return stream.codec_context is not None, bool(stream.disposition & Disposition.default)


def _choose_audio_track(path: Path, audios: list[Any], asked_for: int | None) -> int | None:
    if asked_for is not None:
        if not 0 <= asked_for < len(audios):
            raise MediaError(f"{path} has {counted(len(audios), 'audio track')}, counted from 0. Change --audio-track.")
        track = asked_for
    elif audios:
        track = max(range(len(audios)), key=lambda index: _preference(audios[index]))
    else:
        return None
    if not audios[track].codec_context:
        raise MediaError(f"{path} has sound in an unknown codec. Export it again with AAC or PCM.")
    return track


def _choose_video(path: Path, videos: list[Any]) -> Any:
    """Returns the preferred stream, or the largest among equals, or None."""
    if not videos:
        return None

    def rank(stream: Any) -> tuple[tuple[bool, bool], int]:
        return _preference(stream), stream.codec_context.width * stream.codec_context.height

    video = max(videos, key=rank)
    width, height = video.codec_context.width, video.codec_context.height
    if max(width, height) > MAX_SIDE:
        raise MediaError(f"{path} is {width}×{height}; the limit is {MAX_SIDE} px a side. Scale it down.")
    return video


class _Scan(NamedTuple):
    """What the packets' own times say about a recording."""

    duration: float
    ends_in_damage: bool
    restarts: bool
    key_times: tuple[float, ...]


def _scan_packets(
    container: InputContainer, streams: list[Any], video: Any, origin: float, header_seconds: float
) -> _Scan:
    """`header_seconds` is the length that the header states, or 0 if it has none to trust."""
    may_restart = "mov" not in container.format.name.split(",")  # there, times that fall back are edits
    clocks = {stream.index: Clock(origin, restarts=may_restart) for stream in streams}
    duration = 0.0
    ends_in_damage = False
    key_times = []
    for packet in _packets(container):
        if packet is None:
            ends_in_damage = True
            continue
        clock = clocks.get(packet.stream_index)
        timestamp = packet.dts if packet.pts is None else packet.pts
        if clock is None or timestamp is None:
            continue
        tick_seconds = packet.time_base.numerator / packet.time_base.denominator
        length = (packet.duration or 0) * tick_seconds
        if packet.dts is not None:  # only decoding times are in order, so only they can show a restart
            clock.shown(packet.dts * tick_seconds, length)
        start = timestamp * tick_seconds + clock.offset
        is_plausible = not header_seconds or clock.restarted or start < header_seconds + MAX_OVERRUN_SECONDS
        if is_plausible:
            duration = max(duration, start + length)
        if video and packet.stream_index == video.index and packet.is_keyframe:
            key_times.append(start)
        ends_in_damage = packet.is_corrupt
    restarts = any(clock.restarted for clock in clocks.values())
    return _Scan(duration, ends_in_damage, restarts, tuple(sorted(key_times)))


def _check_length(path: Path, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise MediaError(f"{path} lasts {seconds / 3600:.0f} hours; the limit is {MAX_HOURS}. Split it.")


class Clock:
    """Turns one stream's timestamps, in seconds, into the times that a player shows.

    With `restarts`, a timestamp that falls back carries on from where the stream had got to, as in joined files.
    """

    def __init__(self, origin: float, *, restarts: bool) -> None:
        self.origin = origin
        self.restarts = restarts
        self.offset = -origin  # added to a timestamp
        self.expected = -math.inf  # the time at which the next packet should be shown
        # Both as they were before the last timestamp, in case that turns out to be damaged.
        self.previous_offset = self.offset
        self.previous_expected = self.expected

    @property
    def restarted(self) -> bool:
        return self.offset != -self.origin

    def shown(self, timestamp: float, length: float = 0) -> float:
        """Returns when a packet or frame of this length is shown. It must be given the timestamps in order."""
        if not self.restarts:
            return timestamp + self.offset

        follows_the_last = abs(timestamp + self.offset - self.expected) <= JUMP_SECONDS
        follows_the_one_before = abs(timestamp + self.previous_offset - self.previous_expected) <= JUMP_SECONDS
        if follows_the_one_before and not follows_the_last:  # the last timestamp was damaged
            self.offset, self.expected = self.previous_offset, self.previous_expected
        self.previous_offset, self.previous_expected = self.offset, self.expected

        if timestamp + self.offset < self.expected - JUMP_SECONDS:
            self.offset = self.expected - timestamp
        self.expected = timestamp + self.offset + min(length, JUMP_SECONDS)
        return timestamp + self.offset


def decode(
    container: InputContainer, stream: Any, before_packet: Callable[[av.Packet], None] | None = None
) -> Iterator[Any]:
    """Yields a stream's frames. A packet that cannot be decoded leaves a gap in their times."""

    def frames_of(packet: av.Packet | None) -> list[Any]:
        try:
            return stream.codec_context.decode(packet)
        except av.FFmpegError:
            return []

    for packet in _packets(container, stream):
        if packet is None:
            break
        if before_packet:
            before_packet(packet)
        yield from frames_of(packet)
    yield from frames_of(None)  # those that the decoder still holds
