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

SAMPLE_BYTES, SAMPLE_GAP_BYTES = 256, 2**20
PARTIAL_SUFFIX = ".r3dg-partial"
SETTLED_SECONDS = 2  # a file changed sooner than this could change again under the same timestamp


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, or a device such as /dev/stdout."""
    return path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """A scratch path that becomes `target`, a file or a new folder, only if the block ends well.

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
            for written in scratch.iterdir() if scratch.is_dir() else [scratch]:
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
        if target.is_file():
            copy_access(target, scratch)
        scratch.replace(target)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def copy_access(source: Path, target: Path) -> None:
    """Lets the same people read `target` as `source`, and never more."""
    mode, group = stat.S_IMODE(source.stat().st_mode), source.stat().st_gid
    if target.stat().st_gid != group:
        try:
            os.chown(target, -1, group)
        except OSError:  # it stays in another group, which gets no rights
            mode &= ~stat.S_IRWXG
    target.chmod(mode)


def digest(*parts: object) -> str:
    """A key that changes whenever any part does. Parts are JSON values, or have a telling `repr`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def stamp(path: Path) -> tuple[str, int, int, int]:
    """What changes when a file is rewritten or replaced, read without opening it."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(path: Path) -> bool:
    """Whether its `stamp` may stand for its content."""
    return time.time() - path.stat().st_ctime >= SETTLED_SECONDS


def file_digest(path: Path) -> str:
    """Weights are large, so their digest is remembered by their size and times."""
    if not is_settled(path):
        return content_digest(path)
    note = models_dir() / "digests" / digest(stamp(path))
    if not (known := read_note(note)):
        write_note(note, known := content_digest(path))
    return known


def sampled_checksum(file: Path) -> int:
    """A checksum of its size, its end and a little of each megabyte, which takes about a millisecond."""
    size = file.stat().st_size
    checksum = zlib.crc32(str(size).encode())
    with file.open("rb", buffering=0) as opened:
        for position in (*range(0, size, SAMPLE_GAP_BYTES), max(0, size - SAMPLE_BYTES)):
            opened.seek(position)
            checksum = zlib.crc32(opened.read(SAMPLE_BYTES if size > SAMPLE_GAP_BYTES else size), checksum)
    return checksum


def read_note(path: Path) -> str | None:
    """What `write_note` left there, if anything."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None


def write_note(path: Path, text: str) -> None:
    """For a small fact that only saves work or a question, so that failing to write it is no error."""
    with suppress(OSError), replacing(path, durable=False) as scratch:
        scratch.write_text(json.dumps(text))
