"""Copies recordings from memory or standard input to private temporary files, because decoding needs to seek."""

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

RunInput = str | os.PathLike[str] | bytes | BinaryIO | tuple[Any, int]  # the last is samples and their rate
RunInputs = RunInput | Iterable[RunInput]
STANDARD_INPUT = "-"
MAX_CHANNELS = 8
MIN_RATE_HZ, MAX_RATE_HZ = 1000, 1_000_000
NUMERIC_KINDS = "fiu"  # NumPy's codes for floats, signed integers and unsigned integers
INT32_MAX = 2**31 - 1
OPEN_FILES = Path("/proc/self/fd")


class Spooled(NamedTuple):
    """What an input is called, since the path of its temporary copy would mean nothing to the user."""

    name: str  # in rows
    description: str  # in errors


@contextmanager
def as_files(inputs: RunInputs) -> Iterator[dict[Path, Spooled | None]]:
    """Yields each input's path, with what the input is called if that path is only a temporary copy.

    The copies are removed when the context ends.
    """
    given_inputs: list[Any] = [inputs] if _is_single_input(inputs) else list(inputs)  # type: ignore[arg-type]
    is_batch = len(given_inputs) > 1
    files: dict[Path, Spooled | None] = {}
    with ExitStack() as stack:
        for number, given in enumerate(given_inputs, 1):
            if isinstance(given, str | os.PathLike) and not _is_standard_input(given):
                files[Path(given)] = None
                continue
            path = stack.enter_context(_private_file(for_workers=is_batch))
            with path.open("wb") as file:
                _write(given, file)
            if _is_standard_input(given):
                name, place = "stdin", "on standard input"
            else:
                name, place = "memory", "in memory"
            if is_batch:
                files[path] = Spooled(f"{name}-{number}", f"recording {number} {place}")
            else:
                files[path] = Spooled(name, f"the recording {place}")
        yield files


@contextmanager
def _private_file(*, for_workers: bool) -> Iterator[Path]:
    """Yields the path of a temporary file.

    On Linux it is a file without a name, which not even a killed process leaves behind. A file for worker processes
    has a name all the same, because they cannot open the other kind if a server has changed its user.
    """
    if OPEN_FILES.is_dir() and not for_workers:
        with TemporaryFile() as file:
            yield OPEN_FILES.resolve() / str(file.fileno())
    else:
        with TemporaryDirectory(prefix="r3dg-") as folder:
            yield Path(folder, "recording")


def _is_single_input(inputs: object) -> bool:
    """Whether `inputs` is one input, and not a collection of them. Many inputs are iterable themselves."""
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind in NUMERIC_KINDS:
        raise UsageError("Samples need their rate. Pass (samples, rate).")
    is_samples_and_rate = isinstance(inputs, tuple) and len(inputs) == 2 and isinstance(inputs[1], Real)
    is_path_or_bytes = isinstance(inputs, str | os.PathLike | bytes | bytearray | memoryview)
    return is_samples_and_rate or is_path_or_bytes or hasattr(inputs, "read")


def _is_standard_input(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and os.fspath(given) == STANDARD_INPUT


def _write(given: Any, file: BinaryIO) -> None:
    if _is_standard_input(given):
        shutil.copyfileobj(sys.stdin.buffer, file)
    elif isinstance(given, tuple):
        _write_wav(np.asarray(given[0]), given[1], file)
    elif isinstance(given, bytes | bytearray | memoryview):
        file.write(given)
    elif hasattr(given, "read") and not isinstance(given, io.TextIOBase):
        shutil.copyfileobj(given, file)
    else:
        raise UsageError(
            f"Cannot score a {type(given).__name__}. Pass a path, bytes, a binary file or (samples, rate)."
        )


def _write_wav(samples: np.ndarray, rate_hz: float, file: BinaryIO) -> None:
    """Writes samples as a 32-bit WAV file. Their shorter axis is taken for the channels."""
    channels = np.atleast_2d(samples)
    if len(channels) > channels.shape[1]:
        channels = channels.T
    has_fitting_shape = channels.ndim == 2 and channels.size > 0 and len(channels) <= MAX_CHANNELS
    if not has_fitting_shape or samples.dtype.kind not in NUMERIC_KINDS:
        raise UsageError(f"Samples of shape {samples.shape} and type {samples.dtype} are not sound.")
    if not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise UsageError(f"{rate_hz} is not a sample rate. Give it in Hz, such as 16000.")

    frames = np.nan_to_num(channels.T.astype(np.float64), posinf=0, neginf=0)
    if samples.dtype.kind == "u":
        frames -= frames.mean()
    frames *= INT32_MAX / max(_full_scale(samples.dtype), np.abs(frames).max())
    with wave.open(file, "wb") as writer:
        writer.setnchannels(len(channels))
        writer.setsampwidth(4)
        writer.setframerate(round(rate_hz))
        writer.writeframes(frames.astype("<i4").tobytes())


def _full_scale(dtype: np.dtype) -> float:
    """Returns the value that stands for full volume, unless a sample is larger.

    Integers of 8 or 16 bits use their type's whole range, and floats -1..1. Wider integers are scaled by their peak.
    """
    if dtype.kind != "f" and dtype.itemsize <= 2:
        return 2.0 ** (8 * dtype.itemsize - 1)
    return 1.0
