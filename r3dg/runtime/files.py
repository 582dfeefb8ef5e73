"""Writing files whole or not at all, and naming things by what they hold."""

import hashlib
import json
import os
import secrets
import shutil
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from r3dg.runtime.folders import models_dir

SAMPLE_BYTES = 256  # that `sampled_checksum` reads at each place
SAMPLE_GAP_BYTES = 2**20  # between those places
PARTIAL_SUFFIX = ".r3dg-partial"
SETTLED_SECONDS = 2  # a file changed sooner than this could change again under the same timestamp


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, or a device such as /dev/stdout."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a scratch path that becomes `target`, a file or a new folder, only if the block ends well.

    What is `durable` reaches the disk before it takes the name, so that a power cut leaves the old or the new.
    """
    if is_stream(target):
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        if target.is_file():  # so that what replaces a private file is never open to others
            scratch.touch(mode=0o600)
        yield scratch
        if durable:
            _flush_to_disk(scratch)
        if target.is_file():
            copy_access(target, scratch)
        scratch.replace(target)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    """Waits until a file, or each file in a folder, is on the disk."""
    files = path.iterdir() if path.is_dir() else [path]
    for file in files:
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())


def copy_access(source: Path, target: Path) -> None:
    """Lets the same people read `target` as `source`, and never more."""
    mode = stat.S_IMODE(source.stat().st_mode)
    group = source.stat().st_gid
    if target.stat().st_gid != group:
        try:
            os.chown(target, -1, group)
        except OSError:  # it stays in another group, which gets no rights
            mode &= ~stat.S_IRWXG
    target.chmod(mode)


def digest(*parts: object) -> str:
    """Returns a key that changes whenever any part does. Parts are JSON values, or have a `repr` that shows all."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def content_digest(path: Path) -> str:
    """Returns the first half of a file's SHA-256, for which it reads the whole file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def stamp(path: Path) -> tuple[str, int, int, int]:
    """Returns a file's path, size and times. They change when it is rewritten or replaced, and cost no reading."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(path: Path) -> bool:
    """Whether a file was last changed long enough ago for its `stamp` to stand for its content."""
    return time.time() - path.stat().st_ctime >= SETTLED_SECONDS


def file_digest(path: Path) -> str:
    """Returns `content_digest`, and remembers it under the file's `stamp`, since weights are slow to read."""
    if not is_settled(path):
        return content_digest(path)
    note = models_dir() / "digests" / digest(stamp(path))
    if remembered := read_note(note):
        return remembered
    computed = content_digest(path)
    write_note(note, computed)
    return computed


def sampled_checksum(file: Path) -> int:
    """Returns a checksum of a file's size, its end and a little of each megabyte, which takes about a millisecond."""
    size = file.stat().st_size
    checksum = zlib.crc32(str(size).encode())
    positions = [*range(0, size, SAMPLE_GAP_BYTES), max(0, size - SAMPLE_BYTES)]
    bytes_per_read = SAMPLE_BYTES if size > SAMPLE_GAP_BYTES else size  # a small file is read whole
    with file.open("rb", buffering=0) as opened:
        for position in positions:
            opened.seek(position)
            checksum = zlib.crc32(opened.read(bytes_per_read), checksum)
    return checksum


def read_note(path: Path) -> str | None:
    """Returns the text that `write_note` stored at `path`, or None if there is none."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None


def write_note(path: Path, text: str) -> None:
    """Stores a small fact that only saves work or a question later, so that failing to write it is no error."""
    with suppress(OSError), replacing(path, durable=False) as scratch:
        scratch.write_text(json.dumps(text))
