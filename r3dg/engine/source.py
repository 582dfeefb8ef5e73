"""A recording as blocks of sound and pictures. The method decodes a recording only through this."""

import traceback
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import av
import numpy as np

from r3dg.errors import MediaError, first_line
from r3dg.extractors.decode.frames import FrameReaders, Picture
from r3dg.extractors.decode.media import Media, probe
from r3dg.extractors.decode.sound import read_channels, read_sound
from r3dg.extractors.timing import STEP_SAMPLES
from r3dg.runtime import progress
from r3dg.runtime.files import digest, stamp


@dataclass(frozen=True)
class Source:
    """One recording's pictures, with one of its audio tracks or one channel of that."""

    media: Media
    content: str  # a digest of the file, or empty if nothing needs one
    _stamp: tuple[object, ...]  # of the file when it was opened
    _leading_readers: FrameReaders
    _trailing_readers: FrameReaders
    _muted: tuple[tuple[int, int], ...] = ()  # runs of steps, each as its first and its past-last

    @cached_property
    def identity(self) -> object:
        """All that decides its sound and pictures, for a cache key."""
        return self.content, self.media.audio_track, self.media.channel, digest(self._muted)

    def with_track(self, track: int) -> "Source":
        return replace(self, media=replace(self.media, audio_track=track))

    def with_channel(self, channel: int) -> "Source":
        return replace(self, media=replace(self.media, channel=channel))

    def with_muted(self, runs_of_steps: Iterable[Sequence[int]]) -> "Source":
        return replace(self, _muted=tuple((first, past) for first, past in runs_of_steps))

    def sound(self) -> Generator[np.ndarray, None, None]:
        """Yields blocks of mono samples, from the start."""
        edges = np.ravel(self._muted) * STEP_SAMPLES
        first_sample = 0
        with closing(read_sound(self.media)) as blocks:
            for block in blocks:
                if self._muted:
                    edges_passed = np.searchsorted(edges, first_sample + np.arange(len(block)), "right")
                    yield block * (edges_passed % 2 == 0)  # starts and ends alternate
                else:
                    yield block
                first_sample += len(block)

    def unmixed_sound(self) -> Generator[np.ndarray, None, None]:
        """Yields blocks (samples, channels), from the start."""
        return read_channels(self.media)

    def pictures(
        self, times: np.ndarray, rate: float, *, trailing: bool = False
    ) -> AbstractContextManager[Iterator[Picture | None]]:
        """The pictures at these times. A `trailing` step, which runs behind the others, has decoders of its own."""
        readers = self._trailing_readers if trailing else self._leading_readers
        return readers.pictures(times, rate)

    def check_unchanged(self) -> None:
        """Raises if the file has changed, since results of new content must not be stored under the old one's key."""
        path = self.media.path
        if not path.exists() or _stamp_of(path) != self._stamp:
            raise MediaError(f"{path} changed while it was read. Run again when it is complete.")


@contextmanager
def open_source(path: Path, content: str, audio_track: int | None, threads: int) -> Iterator[Source]:
    """While it is open, an error of the decoder blames the file. No other error does."""
    try:
        stamp_at_start = _stamp_of(path)
        media = probe(path, audio_track)
        with closing(FrameReaders(media, threads)) as leading, closing(FrameReaders(media, threads)) as trailing:
            source = Source(media, content, stamp_at_start, leading, trailing)
            yield source
            source.check_unchanged()
    except av.FFmpegError as error:
        progress.log.debug("%s", traceback.format_exc())
        raise MediaError(f"{path} is damaged ({first_line(error)}). Copy or export it again.") from error


def _stamp_of(path: Path) -> tuple[object, ...]:
    """Without the time of the last change of status, which a new link or new permissions move too."""
    return stamp(path)[:3]
