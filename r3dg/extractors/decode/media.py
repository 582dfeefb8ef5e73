"""Opening a recording: its streams, its clock and its limits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from r3dg.errors import MediaError, first_line

MAX_HOURS = 24
MAX_SIDE = 8192  # pixels
# Containers that hold their own media. Playlists and scripts would open other files or addresses.
FORMATS = "mov,matroska,avi,flv,mpeg,mpegts,asf,ogg,mxf,nut,dv,wav,w64,aiff,caf,flac,mp3,aac,ac3,amr,nistsphere"
UNDECLARED_LENGTH = {"mp3", "aac", "ac3", "amr", "mpeg", "mpegts"}  # FFmpeg only guesses how long these are
RESTARTING_CLOCK = {"mpeg", "mpegts"}  # joined end to end, their timestamps start again
SLACK_SECONDS = 0.5


@dataclass(frozen=True)
class Media:
    path: Path
    origin: float  # the timestamp that a player shows as 0:00
    duration: float  # of what is really there
    partial: bool  # less is there than the header promises
    audio_track: int | None  # among the audio streams
    video_stream: int | None  # among all streams


def open_container(path: Path) -> InputContainer:
    limits = {"format_whitelist": FORMATS, "protocol_whitelist": "file"}
    try:
        return av.open(f"file:{path}", container_options=limits, metadata_errors="ignore")
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = first_line(error).lower()
        raise MediaError(f"{path} is damaged or not a recording ({cause}). Copy or export it again.") from error


def packets(container: InputContainer, *streams: Any) -> Iterator[av.Packet]:
    """Packets up to the end, or up to damage that stops the reader."""
    try:
        yield from (packet for packet in container.demux(*streams) if packet.size)
    except (av.FFmpegError, IndexError):  # IndexError: a stream that appears midway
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
        video = max(videos, key=lambda s: (*_preference(s), s.width * s.height), default=None)
        if video and max(video.width, video.height) > MAX_SIDE:
            raise MediaError(
                f"{path} is {video.width}×{video.height}; the limit is {MAX_SIDE} px a side. Scale it down."
            )

        origin = (container.start_time or 0) / av.time_base
        declared = (container.duration or 0) / av.time_base
        _check_length(path, declared)
        trusted = declared and container.format.name not in UNDECLARED_LENGTH
        clocks = {stream.index: Clock(origin, container) for stream in (*audios, *videos)}
        duration, cut_short = 0.0, False
        for packet in packets(container):
            if (
                packet.stream_index in clocks
                and (stamp := packet.dts if packet.pts is None else packet.pts) is not None
            ):
                unit = packet.time_base.numerator / packet.time_base.denominator
                end = clocks[packet.stream_index].shown((stamp + (packet.duration or 0)) * unit)
                if not trusted or end < declared + 60:  # else the timestamp is damaged
                    duration = max(duration, end)
                cut_short = packet.is_corrupt
        _check_length(path, duration)
        if duration <= 0:
            raise MediaError(f"{path} ends before its first frame. Copy or export it again.")
        # Some containers count their length from timestamp 0, others from their first frame.
        missing = declared - duration - max(origin, 0) if trusted else 0
        partial = missing > SLACK_SECONDS or (cut_short and container.format.name != "wav")
        return Media(path, origin, duration, partial, audio_track, video.index if video else None)


def _preference(stream: Any) -> tuple[bool, bool]:
    return stream.codec_context is not None, bool(stream.disposition & Disposition.default)


def _check_length(path: Path, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise MediaError(f"{path} lasts {seconds / 3600:.0f} hours; the limit is {MAX_HOURS}. Split it.")


class Clock:
    """One stream's timestamps, in seconds, as a player shows them."""

    def __init__(self, origin: float, container: InputContainer) -> None:
        self.offset, self.latest = -origin, 0.0
        self.restarts = container.format.name in RESTARTING_CLOCK

    def shown(self, timestamp: float) -> float:
        if self.restarts and timestamp + self.offset < self.latest - 1:
            self.offset = self.latest - timestamp
        self.latest = max(self.latest, timestamp + self.offset)
        return timestamp + self.offset


def decode(container: InputContainer, stream: Any, before: Callable[[av.Packet], None] | None = None) -> Iterator[Any]:
    """A stream's frames. A packet that cannot be decoded leaves a gap in their times."""

    def attempt(packet: av.Packet | None) -> list[Any]:
        try:
            return stream.codec_context.decode(packet)
        except av.FFmpegError:
            return []

    for packet in packets(container, stream):
        if before:
            before(packet)
        yield from attempt(packet)
    yield from attempt(None)
