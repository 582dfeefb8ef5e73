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
    needed = {_inode(path) for path in inputs if path.is_file()}
    for target in targets:
        if len(os.fsencode(target.name)) > MAX_NAME_BYTES:
            raise UsageError(f"The name {target.name} is longer than {MAX_NAME_BYTES} bytes. Shorten it.")
        if is_stream(target):
            continue
        if any(place.is_symlink() for place in (target.resolve(), *target.resolve().parents)):
            raise UsageError(f"Cannot write {target}: its links lead in a circle. Name another place.")
        if target.is_dir():
            raise UsageError(f"{target} is a folder. Name a file.")
        if target.exists() and _inode(target) in needed:
            raise UsageError(f"{target} is an input, and would be overwritten. Name another file.")
        if _is_in_a_dataset(target.resolve()):
            raise UsageError(f"{target} is part of a dataset, and would be overwritten. Name another file.")
        folder = next(parent for parent in target.resolve().parents if parent.exists())
        if not folder.is_dir():
            raise UsageError(f"Cannot write {target}: {folder} is not a folder. Name another place.")
        if not os.access(folder, os.W_OK | os.X_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise UsageError(f"Cannot write {target}: it is read-only. Name another place.")


def _inode(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino


def _is_in_a_dataset(path: Path) -> bool:
    return any(
        DATASET_FILE.fullmatch(path.relative_to(folder).as_posix()) and (folder / "manifest.parquet").exists()
        for folder in path.parents[:2]
        if (folder / "dataset.json").exists()
    )


@contextmanager
def writing(target: Path) -> Iterator[Path]:
    """A scratch path that becomes `target` if the block ends well."""
    if is_stream(target):
        yield target
        return
    real = target.resolve()
    receipt = state_dir() / "outputs" / digest(str(real))  # what we last wrote there
    with replacing(real) as scratch:
        yield scratch
        written = content_digest(scratch)
        if real.exists() and content_digest(real) not in (written, read_note(receipt)):
            copy_access(real, scratch)
            keep_aside(real, "held work that is not this program's")
    write_note(receipt, written)


def keep_aside(path: Path, reason: str) -> None:
    kept = next(name for name in _spare_names(path) if not os.path.lexists(name))
    path.rename(kept)
    progress.log.error("%s %s, so it is kept as %s.", path, reason, kept.name)


def _spare_names(path: Path) -> Iterator[Path]:
    return (path.with_name(fitted_name(path.stem, f".kept-{number}{path.suffix[:40]}")) for number in count(1))


def fitted_name(stem: str, ending: str) -> str:
    """The two joined, with as much of the stem as a file system allows."""
    while len(os.fsencode(stem + ending)) > MAX_NAME_BYTES:
        stem = stem[:-1]
    return stem + ending
