"""Device, precision and the thread budget, decided here for every network."""

import ctypes
import os
import re
import sys
from dataclasses import dataclass
from typing import Any, Literal

from r3dg.errors import UsageError
from r3dg.runtime.settings import check_choice

Precision = Literal["auto", "float32"]


@dataclass(frozen=True)
class Compute:
    """Where networks run, and in which number format."""

    device: str
    dtype: Literal["int8", "float16", "float32"]
    share: int = 1  # processes that divide this machine's cores

    @classmethod
    def choose(cls, device: str = "auto", precision: Precision = "auto") -> "Compute":
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise UsageError(f"Unknown device {device!r}: use auto, cpu, cuda or cuda:N.")
        check_choice("precision", precision, Precision)
        gpus = 0 if device == "cpu" else gpu_count()
        if device in ("auto", "cpu") and not gpus:
            return cls("cpu", "int8" if precision == "auto" else "float32")
        index = int(device.partition(":")[2] or 0)
        if index >= gpus:
            found = f"only {gpus} CUDA GPU(s)" if gpus else "no CUDA GPU"
            raise UsageError(f"--device {device}: PyTorch finds {found}. Check the driver, or use --device cpu.")
        return cls(f"cuda:{index}", "float16" if precision == "auto" else "float32")

    @property
    def cuda(self) -> bool:
        return self.device != "cpu"

    @property
    def quantizes(self) -> bool:
        """Whether ONNX networks use 8 bits too. Unlike Whisper, they need a dot-product instruction to gain by it."""
        avx_vnni = cpu_has("AVX2") and cpu_has("GFNI")  # NumPy has no name for it, but it comes with these two
        return self.dtype == "int8" and (avx_vnni or cpu_has("AVX512VNNI") or cpu_has("ASIMDDP"))

    @property
    def key(self) -> tuple[bool, str, bool]:
        """What of this choice can change a result."""
        return self.cuda, self.dtype, self.quantizes

    @property
    def lanes(self) -> int:
        """Network calls in flight at once. On CUDA they wait together and form batches."""
        return 128 if self.cuda else min(max(2, cores() // self.share), 4)

    @property
    def threads(self) -> int:
        """Threads within one call on the CPU. Separate calls scale better, so lanes get the cores first."""
        return min(max(1, cores() // self.share // self.lanes), 8)

    @property
    def decoding_threads(self) -> int:
        return min(max(1, cores() // self.share // 2), 4)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def gpu_count() -> int:
    """GPUs that PyTorch can use. Without a driver the answer does not cost its import."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def cpu_has(feature: str) -> bool:
    """Whether the processor has an instruction set, by NumPy's name for it, such as AVX2."""
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get(feature))


def autocast(compute: Compute) -> Any:
    """A context in which PyTorch multiplies in `training_dtype`."""
    import torch

    return torch.autocast(compute.device.partition(":")[0], torch.bfloat16, training_dtype(compute) == "bfloat16")


def training_dtype(compute: Compute) -> Literal["bfloat16", "float32"]:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    import torch

    native = torch.cuda.is_bf16_supported(False) if compute.cuda else torch.cpu.get_capabilities().get("avx512_bf16")
    return "bfloat16" if native and compute.dtype != "float32" else "float32"
