"""Writing files whole or not at all, and naming things by what they hold."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".r3dg-partial"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A scratch path that becomes `target`, a file or a new folder, only if the block ends well."""
    if target.exists() and not (target.is_file() or target.is_dir()):
        yield target  # a pipe or a device such as /dev/stdout
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def digest(*parts: object) -> str:
    """A key that changes whenever any part does. Parts are JSON values, or have a telling `repr`."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def stamp(path: Path) -> tuple[str, int, int, int]:
    """What changes when a file is rewritten or replaced, read without opening it."""
    stat = path.stat()
    return str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
