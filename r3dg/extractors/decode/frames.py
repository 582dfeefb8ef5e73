"""The pictures that a player shows at given times: upright, and converted only when they are used."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from threading import Lock
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from r3dg.extractors.decode.media import MAX_SIDE, UNSEEKABLE, Clock, Media, decode, open_container

LEAD_SECONDS = 1  # a jump lands this far before the picture, which may be built on earlier ones
SPARE_READERS = 4  # with this many idle, one goes back instead of another being opened
ROUNDING_SECONDS = 0.002
LAST_FRAME_SECONDS = 0.5  # how long the final picture counts as shown


class Picture:
    """A decoded frame. `width` and `height` are in displayed pixels."""

    def __init__(self, frame: av.VideoFrame, reader: "FrameReader") -> None:
        self.frame, self.reader = frame, reader
        sides = round(frame.width * reader.pixel_aspect), frame.height
        self.width, self.height = sides[::-1] if reader.transposed else sides

    def image(self, long_side: int, pixel_format: str) -> tuple[np.ndarray, float]:
        """The upright image, no larger than `long_side`, and its pixels per displayed pixel."""
        reader = self.reader
        scale = min(1.0, long_side / max(self.width, self.height))
        size = [max(2, round(side * scale)) for side in (self.width, self.height)]
        width, height = size[::-1] if reader.transposed else size
        converter = reader.converters.setdefault((long_side, pixel_format), VideoReformatter())
        image = converter.reformat(self.frame, width, height, pixel_format, threads=1).to_ndarray()
        image = image.swapaxes(0, 1) if reader.transposed else image
        return np.ascontiguousarray(image[:: reader.step_y, :: reader.step_x]), scale


class FrameReader:
    """Opens the file when first asked, and again if asked to go back."""

    def __init__(self, media: Media, threads: int) -> None:
        self.media, self.threads = media, threads
        self.container: Any = None
        self.converters: dict[tuple[int, str], VideoReformatter] = {}
        self.transposed, self.step_x, self.step_y, self.pixel_aspect = False, 1, 1, 1.0
        self.shown: tuple[float, av.VideoFrame] | None = None
        self.coming: tuple[float, av.VideoFrame] | None = None
        self.rate = 1.0

    def close(self) -> None:
        if self.container:
            self.container.close()

    def pictures(self, times: np.ndarray, rate: float) -> Iterator[Picture | None]:
        """The picture at each of `times`, which are ticks at `rate`; None before the first and after the last."""
        if not len(times):
            return
        self.rate = rate
        if not self.container or (self.shown and times[0] + ROUNDING_SECONDS < self.shown[0]):
            self.close()
            self._open()
        self._jump_towards(times[0])
        for time in times:
            while self.coming and self.coming[0] <= time + ROUNDING_SECONDS:
                self.shown, self.coming = self.coming, next(self.frames, None)
            if self.shown and (self.coming or time < self.shown[0] + LAST_FRAME_SECONDS):
                yield Picture(self.shown[1], self)
            elif self.coming and self.coming[0] - time < 0.5 / rate:
                yield Picture(self.coming[1], self)
            else:
                yield None

    def _open(self) -> None:
        self.container = open_container(self.media.path)
        self.stream = self.container.streams[self.media.video_stream]
        self.stream.codec_context.thread_count = self.threads
        self.stream.codec_context.thread_type = "AUTO"
        self.stream.codec_context.options = {"max_pixels": str(MAX_SIDE**2)}
        self.unit, self.interval = float(self.stream.time_base), 1 / float(self.stream.average_rate or 25)
        self.clock = Clock(self.media.origin, restarts=self.media.restarts)
        # Where packets do not say when they are shown, none can be skipped.
        self.timed = not self.media.restarts and self.container.format.name not in ("avi", "asf", *UNSEEKABLE)
        self._restart()
        self.pixel_aspect = min(4.0, max(0.25, float(self.stream.sample_aspect_ratio or 1)))
        if self.coming and (matrix := self.coming[1].side_data.get("DISPLAYMATRIX")):
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].astype(float)  # x' = ax + cy, y' = bx + dy
            self.transposed = abs(b) > abs(a)
            self.step_x, self.step_y = (-1 if term < 0 else 1 for term in ((c, b) if self.transposed else (a, d)))

    def _restart(self) -> None:
        self.frames = self._timed_frames()
        self.shown, self.coming = None, next(self.frames, None)

    def _timed_frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        time = -self.interval
        for frame in decode(self.container, self.stream, self._skip_if_unused if self.timed else None):
            stamp = frame.dts if self.container.format.name == "avi" else frame.pts
            time = time + self.interval if stamp is None else self.clock.shown(stamp * self.unit, self.interval)
            if time <= self.media.duration + 1:  # else the timestamp is damaged
                yield time, frame

    def _skip_if_unused(self, packet: av.Packet) -> None:
        """The decoder may drop a frame that falls between ticks, unless later frames are built on it."""
        wanted = True
        if packet.pts is not None:
            start = packet.pts * self.unit - self.media.origin - ROUNDING_SECONDS
            wanted = -start % (1 / self.rate) < max((packet.duration or 0) * self.unit, self.interval)
        self.stream.codec_context.skip_frame = "DEFAULT" if wanted else "NONREF"

    def _jump_towards(self, time: float) -> None:
        """Skips to the last key frame before `time`, if that lies ahead."""
        earlier = bisect_right(self.media.key_times, time - LEAD_SECONDS)
        if not (earlier and self.coming) or self.media.key_times[earlier - 1] <= self.coming[0]:
            return
        with suppress(av.FFmpegError):
            self.container.seek(
                round((self.media.key_times[earlier - 1] + self.media.origin) / self.unit), stream=self.stream
            )
            self._restart()
        if not self.coming or self.coming[0] > time:  # its index is damaged
            self.close()
            self.media = replace(self.media, key_times=())
            self._open()

    @property
    def position(self) -> float:
        return self.shown[0] if self.shown else 0.0


class FrameReaders:
    """Lends a recording's readers to threads, so that its windows are decoded side by side."""

    def __init__(self, media: Media, threads: int) -> None:
        self.media, self.threads = media, threads
        self.idle: list[FrameReader] = []
        self.lock, self.closed = Lock(), False
        self.turn = nullcontext() if len(media.key_times) > 1 else Lock()  # each reader would decode all of it

    @contextmanager
    def pictures(self, times: np.ndarray, rate: float) -> Iterator[Iterator[Picture | None]]:
        start = times[0] + ROUNDING_SECONDS if len(times) else 0
        with self.turn:
            with self.lock:
                self.idle.sort(key=lambda reader: (reader.position <= start, reader.position))
                usable = self.idle and (self.idle[-1].position <= start or len(self.idle) >= SPARE_READERS)
                reader = self.idle.pop() if usable else FrameReader(self.media, self.threads)
            try:
                yield reader.pictures(times, rate)
            finally:
                with self.lock:
                    self.idle.append(reader)
                if self.closed:
                    self.close()

    def close(self) -> None:
        """A reader that is still lent is closed when it comes back."""
        with self.lock:
            self.closed = True
            while self.idle:
                self.idle.pop().close()
