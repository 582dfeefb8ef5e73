"""Whether a GPU can be used and why not, and how a network runs on one."""

import ctypes
import gc
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from r3dg.errors import UsageError, first_line
from r3dg.runtime import progress
from r3dg.runtime.shared_lock import SharedLock

in_use = SharedLock()  # an export changes PyTorch for all threads, so no network may run during one


def why_unavailable() -> str | None:
    """Returns why this machine offers no GPU, or None if it may have one. It does not import PyTorch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU"
    if not find_spec("torch"):
        return "PyTorch is not installed"
    return None


def problem(device: str) -> str | None:
    """Returns why this process cannot use `cuda:N`, or None if it can. It starts CUDA, which a fork cannot undo."""
    import torch

    if not torch.backends.cuda.is_built():
        remedy = "uv pip install --reinstall torch torchvision --torch-backend auto"
        return f"PyTorch {torch.__version__} was built without CUDA (to get it: {remedy})"
    try:
        with warnings.catch_warnings(action="ignore"):  # they repeat the cause, at length
            torch.cuda.init()
            index = int(device.partition(":")[2])
            if index >= torch.cuda.device_count():
                return f"PyTorch finds only {progress.counted(torch.cuda.device_count(), 'GPU')}"
            if too_old := _too_old(device):
                return too_old
            torch.ones(1, device=device).item()
    except Exception as error:  # an old driver, a GPU that is full or taken, or an earlier kernel's fault
        return first_line(error).partition(". ")[0]
    return None


def _too_old(device: str) -> str | None:
    """Returns a message if the GPU is older than every architecture that PyTorch was built for."""
    import torch

    # An architecture's name, such as sm_75 or sm_90a, holds ten times its compute capability.
    matches = [re.fullmatch(r"\w+_(\d+)[a-z]?", name) for name in torch.cuda.get_arch_list()]
    supported = [int(match[1]) for match in matches if match]
    major, minor = torch.cuda.get_device_capability(device)
    if not supported or 10 * major + minor >= min(supported):
        return None
    return f"{torch.cuda.get_device_name(device)} (capability {major}.{minor}) is older than this PyTorch supports"


def fall_back_or_raise(asked_for: str, cause: str) -> None:
    """Under `--device auto`, says why the CPU is used. A GPU that the user named is an error."""
    if asked_for != "auto":
        raise UsageError(f"--device {asked_for}: {cause}. Use --device cpu to go without.")
    progress.log.warning("Using the CPU, because the GPU cannot start: %s. --device cpu skips this check.", cause)


def new_cuda_stream(device: Any) -> Any:
    """Returns a new CUDA stream that sees all weights copied so far, or None if the device is not a GPU."""
    import torch

    if device.type != "cuda":
        return None
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every length, which made all 3 times slower
    torch.backends.cudnn.allow_tf32 = False  # or a convolution in float32 would round as float16 does
    torch.cuda.synchronize(device)
    return torch.cuda.Stream(device)


@contextmanager
def running(stream: Any) -> Iterator[None]:
    """A context for running a network on a CUDA stream. Without a stream, the CPU stands in for the GPU."""
    import torch

    from r3dg.runtime.half import EmulatedTensorCores

    with in_use.together(), torch.inference_mode():
        device_context = torch.cuda.stream(stream) if stream else EmulatedTensorCores()
        with device_context:
            yield


def free_unused_memory() -> None:
    """Gives back the GPU memory that PyTorch holds but no longer uses."""
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def upload(array: np.ndarray, device: Any) -> Any:
    """Returns the array as a tensor on the device, without waiting for the copy."""
    import torch

    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
