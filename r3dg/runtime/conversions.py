"""Models in the form that runs: converted once, checked at every use, and kept within a budget."""

import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Timer
from uuid import uuid4

from r3dg.errors import Died, InternalError, ModelError
from r3dg.runtime import progress, watchdog
from r3dg.runtime.child import Child
from r3dg.runtime.files import PARTIAL_SUFFIX, content_digest, digest, replacing, sampled_checksum
from r3dg.runtime.folders import cache_cap_bytes, models_dir

SEAL = "seal.json"  # in a converted model's folder: the checksums of its files
LASTING = "lasting"  # an empty file, which marks what the bundled models need and so is never pruned
OF_A_CHECKPOINT = re.compile(r"(text|r3dg)-[0-9a-f]{32}")
CHECKPOINTS_SHARE = 0.25  # of the cache's cap
IDLE_SECONDS = 10
LARGE_BYTES = 256e6  # of a converted model


class Converter:
    """Converts in a process of its own, which ends when idle and so gives torch's memory back."""

    def __init__(self) -> None:
        self.child: Child | None = None
        self.idle: Timer | None = None
        self.in_this_process = _ExportThread()  # for what no other process can convert

    def __call__(self, convert: Callable[[Path], None], folder: Path) -> None:
        if self.idle:
            self.idle.cancel()
            self.idle.join()
        if not self.child or self.child.is_closed:
            self.child = Child(_ExportThread, {"PYTHONWARNINGS": "ignore"})
        try:
            self.child.call("fill", convert, folder)
        except Died as death:
            raise InternalError(f"The process that converts models died ({death}). Is memory short?") from death
        finally:
            self.idle = Timer(IDLE_SECONDS, self.child.close)
            self.idle.daemon = True
            self.idle.start()
        if _size(folder) > LARGE_BYTES:  # the exporter never lets go of a model, so the next would lie beside it
            self.child.close()


class _ExportThread:
    """Runs every conversion on one thread. PyTorch 2.11 crashes in an export if an earlier one's thread has ended."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1)

    def fill(self, convert: Callable[[Path], None], folder: Path) -> None:
        self.thread.submit(convert, folder).result()


_converters: dict[int, Converter] = {}  # by process, since a fork cannot use its parent's


def converted(
    name: str, parts: object, convert: Callable[[Path], None], *, lasting: bool = True, in_process: bool = False
) -> Path:
    """The folder that `convert` fills, once for each value of `parts`. Unless it runs `in_process`, it must pickle."""
    folder = models_dir() / f"{name}-{digest(SEAL, parts)}"
    if not _is_whole(folder):
        if not (find_spec("torch") and find_spec("transformers")):
            raise ModelError(
                f"{name} is not converted for this machine and these options, which takes torch and transformers. "
                "Run `doctor --fetch` with the same options in a full installation, "
                f"and copy its converted models to {models_dir()}."
            )
        with watchdog.during("wait"), _lock_for_converting(name):
            if not _is_whole(folder):
                converter = _converters.setdefault(os.getpid(), Converter())
                fill = converter.in_this_process.fill if in_process else converter
                _convert(name, folder, partial(fill, convert))
    with suppress(OSError):  # the folder may be read-only
        if lasting and not (folder / LASTING).exists():
            (folder / LASTING).touch()
        os.utime(folder)
    return folder


@contextmanager
def _lock_for_converting(name: str) -> Iterator[None]:
    """Admits one at a time: exporting is not thread-safe, and takes a few times the model's size in memory."""
    from filelock import FileLock

    with ExitStack() as stack:
        try:
            models_dir().mkdir(parents=True, exist_ok=True)
            trial = models_dir() / f".{uuid4().hex}"  # the lock's file may be writable though its folder is not
            trial.touch()
            trial.unlink()
            stack.enter_context(FileLock(models_dir() / "convert.lock"))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise ModelError(
                f"The model {name} must be converted for this machine and these options, but {models_dir()} or "
                "its convert.lock is read-only. Set R3DG_MODELS_DIR to a copy that you can write to."
            ) from error
        yield


def _convert(name: str, folder: Path, convert: Callable[[Path], None]) -> None:
    if folder.exists():
        progress.log.warning("The converted %s was damaged, and is made again.", name)
    else:
        progress.log.info("Preparing %s, which is done once.", name)
    for leftover in (folder, *models_dir().glob(f".*{PARTIAL_SUFFIX}")):
        shutil.rmtree(leftover, ignore_errors=True)
    _prune_checkpoints()
    with replacing(folder) as scratch:
        scratch.mkdir()
        convert(scratch)
        seal = {file.name: [sampled_checksum(file), content_digest(file)] for file in scratch.iterdir()}
        (scratch / SEAL).write_text(json.dumps(seal))
        for name in seal:  # safetensors writes for its user alone, and other users may share the folder
            shutil.copymode(scratch / SEAL, scratch / name)


def _prune_checkpoints() -> None:
    """Keeps the conversions of the user's checkpoints within their share of the cache. The longest unused go."""
    free_bytes = CHECKPOINTS_SHARE * cache_cap_bytes()
    for rank, (_, size, folder) in enumerate(sorted(of_checkpoints(), reverse=True)):
        free_bytes -= size
        if free_bytes < 0 and rank > 0:  # the latest may be the other half of the checkpoint that is being converted
            shutil.rmtree(folder, ignore_errors=True)


def _is_whole(folder: Path, *, in_full: bool = False) -> bool:
    """Whether its files match their checksums: of a few samples of each, which is quick, or else `in_full`."""
    try:
        return all(
            content_digest(folder / name) == full if in_full else sampled_checksum(folder / name) == sampled
            for name, (sampled, full) in json.loads((folder / SEAL).read_bytes()).items()
        )
    except (OSError, ValueError):
        return False


def remove_damaged() -> list[str]:
    """Reads every converted model in full, and returns the names of those that it had to remove."""
    damaged = [seal.parent for seal in models_dir().glob(f"[!.]*/{SEAL}") if not _is_whole(seal.parent, in_full=True)]
    for folder in damaged:
        shutil.rmtree(folder)
    return [folder.name.rpartition("-")[0] for folder in damaged]


def of_checkpoints() -> Iterator[tuple[float, int, Path]]:
    """What was converted for the user's own checkpoints: when it was last used, its bytes and its folder."""
    for folder in models_dir().glob("*"):
        if OF_A_CHECKPOINT.fullmatch(folder.name) and not (folder.is_symlink() or (folder / LASTING).exists()):
            with suppress(OSError):
                yield folder.stat().st_mtime, _size(folder), folder


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())
