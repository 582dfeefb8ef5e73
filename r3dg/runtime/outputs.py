"""The one rule for files that the user names as outputs: nothing that the user wrote is ever lost.

An input is refused. Our own unedited output is replaced. Any other file is first kept under another name.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from r3dg.errors import UsageError
from r3dg.runtime import progress
from r3dg.runtime.files import content_digest, copy_access, digest, is_stream, read_note, replacing, write_note
from r3dg.runtime.folders import state_dir

MAX_NAME_BYTES = 255
DATASET_FILE = re.compile(r"dataset\.json|manifest\.parquet|labels\.json|\.lock|shards/.*")


def check_outputs(targets: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuses, before any work, what could not be written or must not be replaced."""
    input_inodes = {_inode(path) for path in inputs if path.is_file()}
    for target in targets:
        if len(os.fsencode(target.name)) > MAX_NAME_BYTES:
            raise UsageError(f"The name {target.name} is longer than {MAX_NAME_BYTES} bytes. Shorten it.")
        if is_stream(target):
            continue
        real = target.resolve()
        if any(place.is_symlink() for place in (real, *real.parents)):
            raise UsageError(f"Cannot write {target}: its links lead in a circle. Name another place.")
        if target.is_dir():
            raise UsageError(f"{target} is a folder. Name a file.")
        if target.exists() and _inode(target) in input_inodes:
            raise UsageError(f"{target} is an input, and would be overwritten. Name another file.")
        if _is_in_a_dataset(real):
            raise UsageError(f"{target} is part of a dataset, and would be overwritten. Name another file.")
        folder = next(parent for parent in real.parents if parent.exists())
        if not folder.is_dir():
            raise UsageError(f"Cannot write {target}: {folder} is not a folder. Name another place.")
        can_create = os.access(folder, os.W_OK | os.X_OK)
        is_protected = target.exists() and not os.access(target, os.W_OK)
        if is_protected or not can_create:
            raise UsageError(f"Cannot write {target}: it is read-only. Name another place.")


def _inode(path: Path) -> tuple[int, int]:
    """Returns what identifies a file under any of its names and links."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def _is_in_a_dataset(path: Path) -> bool:
    """Whether the path is one of a dataset's own files, which lie in its folder or one level below."""
    for folder in path.parents[:2]:
        is_dataset = (folder / "dataset.json").exists() and (folder / "manifest.parquet").exists()
        if is_dataset and DATASET_FILE.fullmatch(path.relative_to(folder).as_posix()):
            return True
    return False


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `target` if the block ends well. A file of the user's is first kept aside."""
    if is_stream(target):
        yield target
        return
    real = target.resolve()
    receipt = state_dir() / "outputs" / digest(str(real))  # holds the digest of what we last wrote there
    with replacing(real) as scratch:
        yield scratch
        written = content_digest(scratch)
        if real.exists() and content_digest(real) not in (written, read_note(receipt)):
            copy_access(real, scratch)
            keep_aside(real, "held work that is not this program's")
    write_note(receipt, written)


def keep_aside(path: Path, reason: str) -> None:
    """Renames a file to the first free name like `stem.kept-1.suffix`, and tells the user the reason."""
    for number in count(1):
        kept = path.with_name(fitted_name(path.stem, f".kept-{number}{path.suffix[:40]}"))
        if not os.path.lexists(kept):
            break
    path.rename(kept)
    progress.log.error("%s %s, so it is kept as %s.", path, reason, kept.name)


def fitted_name(stem: str, ending: str) -> str:
    """Returns `stem + ending`, with the stem cut short if a file system would not allow so long a name."""
    while len(os.fsencode(stem + ending)) > MAX_NAME_BYTES:
        stem = stem[:-1]
    return stem + ending
