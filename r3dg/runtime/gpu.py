"""Whether a GPU can be used and why not, and how a network runs on one."""

import ctypes
import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from r3dg.errors import UsageError, first_line
from r3dg.runtime import progress
from r3dg.runtime.shared_lock import SharedLock

in_use = SharedLock()  # an export changes PyTorch for all threads, so no network may run during one


def absence() -> str | None:
    """Why this machine offers no GPU, if it offers none. The answer does not cost PyTorch's import."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    return None


def problem(device: str) -> str | None:
    """What keeps this process from computing on `cuda:N`, if anything. It starts CUDA, which a fork cannot undo."""
    import torch

    if not torch.backends.cuda.is_built():
        remedy = "uv pip install --reinstall torch torchvision --torch-backend auto"
        return f"PyTorch {torch.__version__} was built without CUDA (to get it: {remedy})"
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the cause, at length
            torch.cuda.init()
            if int(device.partition(":")[2]) >= torch.cuda.device_count():
                return f"PyTorch finds only {torch.cuda.device_count()} GPU(s)"
            if too_old := _too_old(device):
                return too_old
            torch.ones(1, device=device).item()
    except Exception as error:  # an old driver, a GPU that is full or taken, or an earlier kernel's fault
        return first_line(error).partition(". ")[0]
    return None


def _too_old(device: str) -> str | None:
    import torch

    built = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"^\w+_(\d+)[a-z]?$", name)]
    major, minor = torch.cuda.get_device_capability(device)
    if not built or 10 * major + minor >= min(built):
        return None
    return f"{torch.cuda.get_device_name(device)} (capability {major}.{minor}) is older than this PyTorch supports"


def fall_back_or_raise(asked_for: str, cause: str) -> None:
    """Under `--device auto`, says why the CPU is used. A GPU that the user named is an error."""
    if asked_for != "auto":
        raise UsageError(f"--device {asked_for}: {cause}. Use --device cpu to go without.")
    progress.log.warning("Using the CPU, because the GPU cannot start: %s. --device cpu skips this check.", cause)


def own_stream(device: Any) -> Any:
    """A new CUDA stream that sees all weights copied so far; None on other devices."""
    import torch

    if device.type != "cuda":
        return None
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every length, which made all 3 times slower
    torch.backends.cudnn.allow_tf32 = False  # or a convolution in float32 would round as halves do
    torch.cuda.synchronize(device)
    return torch.cuda.Stream(device)


@contextmanager
def running(stream: Any) -> Iterator[None]:
    """The setting in which a network runs. Without a stream, the CPU stands in for the GPU."""
    import torch

    from r3dg.runtime.half import TensorCores

    with in_use.together(), torch.inference_mode(), torch.cuda.stream(stream) if stream else TensorCores():
        yield


def free_unused_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def upload(array: np.ndarray, device: Any) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
