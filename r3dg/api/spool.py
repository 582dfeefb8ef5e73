"""Recordings in memory or on standard input, as private files that last for one call. Decoding needs to seek."""

import io
import os
import shutil
import sys
import wave
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from r3dg.errors import UsageError

Source = str | os.PathLike[str] | bytes | BinaryIO | tuple[Any, int]  # the last is samples and their rate
Sources = Source | Iterable[Source]
MAX_CHANNELS = 8
OPEN_FILES = Path("/proc/self/fd")


class Spooled(NamedTuple):
    name: str  # in rows
    description: str  # in errors


@contextmanager
def as_files(inputs: Sources) -> Iterator[dict[Path, Spooled | None]]:
    """Each input's path, and what the input is called if that path is only a temporary copy."""
    sources: list[Any] = [inputs] if _is_one(inputs) else list(inputs)  # type: ignore[arg-type]
    files: dict[Path, Spooled | None] = {}
    with ExitStack() as stack:
        for number, source in enumerate(sources, 1):
            if isinstance(source, str | os.PathLike) and os.fspath(source) != "-":
                files[Path(source)] = None
                continue
            path = stack.enter_context(_private_file(for_workers=len(sources) > 1))
            with path.open("wb") as file:
                _write(source, file)
            is_piped = isinstance(source, str | os.PathLike)
            name, place = ("stdin", "on standard input") if is_piped else ("memory", "in memory")
            if len(sources) == 1:
                files[path] = Spooled(name, f"the recording {place}")
            else:
                files[path] = Spooled(f"{name}-{number}", f"recording {number} {place}")
        yield files


@contextmanager
def _private_file(*, for_workers: bool) -> Iterator[Path]:
    """On Linux it can be a file without a name, which not even a killed process leaves behind.

    Other processes cannot always open such a file: not if a server has changed its user.
    """
    if OPEN_FILES.is_dir() and not for_workers:
        with TemporaryFile() as file:
            yield OPEN_FILES.resolve() / str(file.fileno())
    else:
        with TemporaryDirectory(prefix="r3dg-") as folder:
            yield Path(folder, "recording")


def _is_one(inputs: object) -> bool:
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiu":
        raise UsageError("Samples need their rate. Pass (samples, rate).")
    is_sound = isinstance(inputs, tuple) and len(inputs) == 2 and isinstance(inputs[1], Real)
    return is_sound or hasattr(inputs, "read") or isinstance(inputs, str | os.PathLike | bytes | bytearray | memoryview)


def _write(source: Any, file: BinaryIO) -> None:
    if isinstance(source, str | os.PathLike):
        shutil.copyfileobj(sys.stdin.buffer, file)
    elif isinstance(source, tuple):
        _write_wav(np.asarray(source[0]), source[1], file)
    elif isinstance(source, bytes | bytearray | memoryview):
        file.write(source)
    elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        shutil.copyfileobj(source, file)
    else:
        raise UsageError(
            f"Cannot score a {type(source).__name__}. Pass a path, bytes, a binary file or (samples, rate)."
        )


def _write_wav(samples: np.ndarray, rate: float, file: BinaryIO) -> None:
    """Channels may be on either axis. Integers use their type's whole range, and floats -1..1."""
    channels = np.atleast_2d(samples)
    channels = channels.T if len(channels) > channels.shape[1] else channels
    if channels.ndim > 2 or not channels.size or len(channels) > MAX_CHANNELS or samples.dtype.kind not in "fiu":
        raise UsageError(f"Samples of shape {samples.shape} and type {samples.dtype} are not sound.")
    if not 1000 <= rate <= 1_000_000:
        raise UsageError(f"{rate} is not a sample rate. Give it in Hz, such as 16000.")
    values = np.nan_to_num(channels.T.astype(np.float64), posinf=0, neginf=0)
    if samples.dtype.kind == "u":
        values -= values.mean()
    full_scale = 2.0 ** (8 * samples.itemsize - 1) if samples.dtype.kind != "f" and samples.itemsize <= 2 else 1
    values *= (2**31 - 1) / max(full_scale, np.abs(values).max())
    with wave.open(file, "wb") as writer:
        writer.setparams((len(channels), 4, round(rate), len(values), "NONE", ""))
        writer.writeframes(values.astype("<i4").tobytes())
