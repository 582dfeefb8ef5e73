"""Stages' results on disk, by key. Entries are checked when read, and the least recently used go first."""

import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from r3dg.errors import first_line
from r3dg.runtime import conversions, progress
from r3dg.runtime.files import PARTIAL_SUFFIX, content_digest, digest, is_settled, replacing, stamp
from r3dg.runtime.folders import cache_cap_bytes, cache_dir

Arrays = dict[str, np.ndarray]
OWN_FILE = re.compile(rf"[0-9a-f]{{32}}\.safetensors|\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)}")
PRUNES_PER_FILL = 50  # so the cache passes its cap by about 2%
ABANDONED_SECONDS = 3600


def pack(value: Any) -> Arrays:
    """A JSON value as an entry of the cache."""
    return {"json": np.frombuffer(json.dumps(value).encode(), np.uint8)}


def unpack(arrays: Arrays) -> Any:
    return json.loads(arrays["json"].tobytes())


def _checksum(arrays: Arrays) -> int:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(array.tobytes(), zlib.crc32(f"{name}{array.shape}{array.dtype}".encode(), total))
    return total


@lru_cache(maxsize=2**14)
def _remembered_digest(path: Path, _stamp: object) -> str:
    """Without the cache, a process still reads a file only once."""
    return content_digest(path)


@dataclass(frozen=True)
class Usage:
    entries: int
    bytes: int


class Cache:
    """With `enabled` off, nothing is read or written."""

    def __init__(self, folder: str | Path | None = None, *, enabled: bool = True) -> None:
        self.folder = Path(folder or cache_dir()) / "r3dg-results"
        self.enabled, self.warned, self.cap = enabled, False, cache_cap_bytes()

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.safetensors"

    def get(self, key: str) -> Arrays | None:
        if not self.enabled:
            return None
        try:
            arrays = load(self._path(key).read_bytes())
            if arrays.pop("checksum").tolist() != [_checksum(arrays)]:
                return None
        except (OSError, SafetensorError, KeyError):
            return None
        with suppress(OSError):
            os.utime(self._path(key))
        return arrays

    def put(self, key: str, arrays: Arrays) -> None:
        if not self.enabled:
            return
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        content = save(arrays | {"checksum": np.array([_checksum(arrays)])})
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path(key).parent.mkdir(mode=0o700, exist_ok=True)
            with replacing(self._path(key), durable=False) as scratch:
                scratch.touch(mode=0o600)
                scratch.write_bytes(content)
        except OSError as error:
            if not self.warned:
                progress.log.warning(
                    "Cannot cache in %s: %s. The work goes on without.", self.folder, first_line(error)
                )
            self.warned = True
        # Keys are random, so this prunes in step with the bytes written, with no ledger for processes to share.
        random_fraction = int(key[-8:], 16) / 2**32
        if random_fraction * self.cap < len(content) * PRUNES_PER_FILL:
            self.prune()

    def content(self, path: Path) -> str:
        """The file's digest, remembered by its size and times."""
        if not is_settled(path):
            return content_digest(path)
        file_stamp = stamp(path)
        key = digest("content", file_stamp)
        entry = self.get(key)
        if entry is None:
            entry = pack(_remembered_digest(path, file_stamp))
            self.put(key, entry)
        return unpack(entry)

    def _files(self) -> Iterator[tuple[float, int, Path]]:
        """Yields each entry's time of last use, bytes and path. Anything else in the folder is left alone."""
        for path in self.folder.glob("[0-9a-f][0-9a-f]/*"):
            if OWN_FILE.fullmatch(path.name) and not path.parent.is_symlink():
                with suppress(FileNotFoundError):
                    stat = path.lstat()
                    yield stat.st_mtime, stat.st_size, path

    def usage(self) -> Usage:
        sizes = [size for _, size, _ in chain(self._files(), conversions.of_checkpoints())]
        return Usage(len(sizes), sum(sizes))

    def prune(self, cap: float | None = None) -> Usage:
        """Shrinks the cache to `cap` bytes, by default its own, and returns what was removed.

        The converted forms of the user's checkpoints count as entries.
        """
        free_bytes = self.cap if cap is None else cap
        count, freed = 0, 0
        for last_used, size, path in sorted(chain(self._files(), conversions.of_checkpoints()), reverse=True):
            if path.suffix == PARTIAL_SUFFIX:
                remove = time.time() - last_used > ABANDONED_SECONDS
            else:
                free_bytes -= size
                remove = free_bytes < 0
            if remove:
                with suppress(OSError):
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()
                    count, freed = count + 1, freed + size
        return Usage(count, freed)
