"""The errors that this package raises. Each message is one line: the cause, then the remedy."""

import re


class R3DGError(Exception):
    """Base of every error that this package raises on purpose."""


class UsageError(R3DGError):
    """Options that are wrong, or that contradict each other or the machine."""


class MediaError(R3DGError):
    """A recording that cannot be read, or is past a limit."""


class DataError(R3DGError):
    """A table, transcript, dataset or feature file that cannot be used."""


class ModelError(R3DGError):
    """A model that cannot be fetched, loaded or trained."""


class InternalError(R3DGError):
    """A fault of this program or of the machine. Nothing is wrong with the input."""


class RecordingFault(Exception):
    """An error of ours that only one recording is known to meet. One odd file must not end a night's batch."""


class Died(Exception):
    """Another process ended before it answered a call. The message says how."""


def unreadable(path: object, error: BaseException) -> MediaError:
    """What to tell the user of a recording that the system does not let us read."""
    return MediaError(f"Cannot read {path}: {first_line(error)}. Check the file.")


def internal(error: BaseException) -> InternalError:
    """What to tell the user of an error that nobody raised on purpose."""
    cause = f"{type(error).__name__}: {first_line(error)}"
    if is_out_of_memory(error):
        return InternalError(f"Memory ran out ({cause}). Close other programs, lower --workers or use --device cpu.")
    if isinstance(error, ModuleNotFoundError) and error.name and not error.name.startswith("r3dg"):
        return InternalError(f"This needs the Python module {error.name}, which is not installed. Install it.")
    return InternalError(f"r3dg-pipeline itself failed ({cause}). Run it with --verbose, and report what it prints.")


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch, CUDA and ONNX Runtime each have their own class for it."""
    return isinstance(error, MemoryError) or bool(re.search("out of memory|bad.alloc|to allocate", str(error), re.I))


def first_line(error: BaseException) -> str:
    """A library's error as a cause that fits in one of our messages."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")
