"""The pictures that a player shows at given times: upright, and converted only when they are used."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from threading import Lock
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from r3dg.extractors.decode.media import MAX_SIDE, UNSEEKABLE, Clock, Media, decode, open_container

LEAD_SECONDS = 1  # a seek lands this far before the picture, which may be built on earlier ones
SPARE_READERS = 4  # with this many idle, one goes back instead of another being opened
ROUNDING_SECONDS = 0.002  # timestamps may be off by this much
LAST_FRAME_SECONDS = 0.5  # how long the final picture counts as shown
WITHOUT_PACKET_TIMES = {"avi", "asf", *UNSEEKABLE}  # formats whose packets do not say when they are shown


class _TimedFrame(NamedTuple):
    time: float  # seconds
    frame: av.VideoFrame


class _Orientation(NamedTuple):
    """How to turn a stored frame upright: first transpose it, and then flip it."""

    transposed: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @classmethod
    def from_display_matrix(cls, matrix: bytes) -> "_Orientation":
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].astype(float)  # x' = ax + cy, y' = bx + dy
        if abs(b) > abs(a):
            return cls(transposed=True, flips_x=c < 0, flips_y=b < 0)
        return cls(transposed=False, flips_x=a < 0, flips_y=d < 0)

    def upright(self, image: np.ndarray) -> np.ndarray:
        if self.transposed:
            image = image.swapaxes(0, 1)
        if self.flips_x:
            image = image[:, ::-1]
        if self.flips_y:
            image = image[::-1]
        return np.ascontiguousarray(image)


class Picture:
    """A decoded frame. `width` and `height` are in displayed pixels."""

    def __init__(self, frame: av.VideoFrame, reader: "FrameReader") -> None:
        self.frame = frame
        self.reader = reader
        self.width = round(frame.width * reader.pixel_aspect)
        self.height = frame.height
        if reader.orientation.transposed:
            self.width, self.height = self.height, self.width

    def image(self, long_side: int, pixel_format: str) -> tuple[np.ndarray, float]:
        """Returns the upright image, no larger than `long_side`, and its pixels per displayed pixel."""
        orientation = self.reader.orientation
        scale = min(1.0, long_side / max(self.width, self.height))
        width = max(2, round(self.width * scale))
        height = max(2, round(self.height * scale))
        if orientation.transposed:  # the frame is scaled as it is stored
            width, height = height, width
        converter = self.reader.converters.setdefault((long_side, pixel_format), VideoReformatter())
        image = converter.reformat(self.frame, width, height, pixel_format, threads=1).to_ndarray()
        return orientation.upright(image), scale


class FrameReader:
    """Reads a video forwards. It opens the file when first asked for pictures, and again if asked to go back."""

    def __init__(self, media: Media, threads: int) -> None:
        self.media = media
        self.threads = threads
        self.container: Any = None
        self.converters: dict[tuple[int, str], VideoReformatter] = {}  # by long side and pixel format
        self.orientation = _Orientation()
        self.pixel_aspect = 1.0
        self.current: _TimedFrame | None = None  # on screen at the last time that was asked for
        self.upcoming: _TimedFrame | None = None  # the frame after it
        self.rate = 1.0  # Hz, at which pictures are asked for

    @property
    def position(self) -> float:
        """The time up to which it has read."""
        return self.current.time if self.current else 0.0

    def close(self) -> None:
        if self.container:
            self.container.close()

    def pictures(self, times: np.ndarray, rate: float) -> Iterator[Picture | None]:
        """Yields the picture at each of `times`, which are ticks at `rate`, or None where the video has none."""
        if not len(times):
            return
        self.rate = rate
        must_go_back = self.current and times[0] + ROUNDING_SECONDS < self.current.time
        if not self.container or must_go_back:
            self.close()
            self._open()
        self._seek_towards(times[0])
        for time in times:
            while self.upcoming and self.upcoming.time <= time + ROUNDING_SECONDS:
                self.current, self.upcoming = self.upcoming, next(self.frames, None)
            yield self._picture_at(time)

    def _picture_at(self, time: float) -> Picture | None:
        if self.current and (self.upcoming or time < self.current.time + LAST_FRAME_SECONDS):
            return Picture(self.current.frame, self)
        if self.upcoming and self.upcoming.time - time < 0.5 / self.rate:  # the video is about to begin
            return Picture(self.upcoming.frame, self)
        return None

    def _open(self) -> None:
        self.container = open_container(self.media.path)
        self.stream = self.container.streams[self.media.video_stream]
        self.stream.codec_context.thread_count = self.threads
        self.stream.codec_context.thread_type = "AUTO"
        self.stream.codec_context.options = {"max_pixels": str(MAX_SIDE**2)}
        self.timestamp_seconds = float(self.stream.time_base)
        self.frame_seconds = 1 / float(self.stream.average_rate or 25)
        self.clock = Clock(self.media.origin, restarts=self.media.restarts)
        self.can_skip_packets = not self.media.restarts and self.container.format.name not in WITHOUT_PACKET_TIMES
        self._start_decoding()

        self.pixel_aspect = min(4.0, max(0.25, float(self.stream.sample_aspect_ratio or 1)))
        matrix = self.upcoming.frame.side_data.get("DISPLAYMATRIX") if self.upcoming else None
        if matrix:
            self.orientation = _Orientation.from_display_matrix(bytes(matrix))

    def _start_decoding(self) -> None:
        self.frames = self._timed_frames()
        self.current, self.upcoming = None, next(self.frames, None)

    def _timed_frames(self) -> Iterator[_TimedFrame]:
        before_packet = self._skip_if_unused if self.can_skip_packets else None
        time = -self.frame_seconds
        for frame in decode(self.container, self.stream, before_packet):
            timestamp = frame.dts if self.container.format.name == "avi" else frame.pts
            if timestamp is None:
                time += self.frame_seconds
            else:
                time = self.clock.shown(timestamp * self.timestamp_seconds, self.frame_seconds)
            if time <= self.media.duration + 1:  # else the timestamp is damaged
                yield _TimedFrame(time, frame)

    def _skip_if_unused(self, packet: av.Packet) -> None:
        """Lets the decoder drop a frame that falls between ticks, unless later frames are built on it."""
        is_needed = True
        if packet.pts is not None:
            start = packet.pts * self.timestamp_seconds - self.media.origin - ROUNDING_SECONDS
            seconds_to_next_tick = -start % (1 / self.rate)
            seconds_on_screen = max((packet.duration or 0) * self.timestamp_seconds, self.frame_seconds)
            is_needed = seconds_to_next_tick < seconds_on_screen
        self.stream.codec_context.skip_frame = "DEFAULT" if is_needed else "NONREF"

    def _seek_towards(self, time: float) -> None:
        """Skips to the last key frame before `time`, if that lies ahead."""
        earlier_keys = bisect_right(self.media.key_times, time - LEAD_SECONDS)
        if not earlier_keys or not self.upcoming:
            return
        key_time = self.media.key_times[earlier_keys - 1]
        if key_time <= self.upcoming.time:
            return
        with suppress(av.FFmpegError):
            self.container.seek(round((key_time + self.media.origin) / self.timestamp_seconds), stream=self.stream)
            self._start_decoding()
        if not self.upcoming or self.upcoming.time > time:  # the index is damaged, so read from the start
            self.close()
            self.media = replace(self.media, key_times=())
            self._open()


class FrameReaders:
    """Lends a recording's readers to threads, so that its windows are decoded side by side."""

    def __init__(self, media: Media, threads: int) -> None:
        self.media = media
        self.threads = threads
        self.idle: list[FrameReader] = []
        self.closed = False
        self.lock = Lock()
        # Without key frames to seek to, each reader would decode the whole video, so threads take turns with one.
        self.turn = nullcontext() if len(media.key_times) > 1 else Lock()

    @contextmanager
    def pictures(self, times: np.ndarray, rate: float) -> Iterator[Iterator[Picture | None]]:
        """Gives `FrameReader.pictures` of a reader that is borrowed until the block ends."""
        start = times[0] + ROUNDING_SECONDS if len(times) else 0
        with self.turn:
            reader = self._borrow(start)
            try:
                yield reader.pictures(times, rate)
            finally:
                self._give_back(reader)

    def close(self) -> None:
        """Closes the idle readers. One that is still lent is closed when it comes back."""
        with self.lock:
            self.closed = True
            while self.idle:
                self.idle.pop().close()

    def _borrow(self, start: float) -> FrameReader:
        """Prefers the idle reader that has come closest to `start` without passing it."""
        with self.lock:
            self.idle.sort(key=lambda reader: (reader.position <= start, reader.position))
            if self.idle and (self.idle[-1].position <= start or len(self.idle) >= SPARE_READERS):
                return self.idle.pop()
            return FrameReader(self.media, self.threads)

    def _give_back(self, reader: FrameReader) -> None:
        with self.lock:
            self.idle.append(reader)
        if self.closed:
            self.close()
