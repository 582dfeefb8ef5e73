"""Device, precision and the thread budget, decided here for every network."""

import ctypes
import os
import re
import sys
from dataclasses import dataclass
from typing import Any, Literal

from r3dg.errors import UsageError
from r3dg.runtime import machine, progress
from r3dg.runtime.settings import check_choice

Precision = Literal["auto", "float32"]
EXPORT_VERSION = 3  # raise it when any exported module, or the export itself, changes
LANES_PER_WORKER, FEWEST_LANES, MOST_LANES = 8, 32, 128
FULL_BATCHES_BYTES, MOST_SHARE = 15e9, 0.35  # what all networks took at their largest batches, on an H100


@dataclass(frozen=True)
class Compute:
    """Where networks run, and in which number format."""

    device: str
    dtype: Literal["int8", "float16", "float32"]
    workers: int = 1  # threads that this process may keep busy
    batched: bool = False  # networks run in PyTorch, and calls that wait together form batches

    @classmethod
    def choose(cls, device: str = "auto", precision: Precision = "auto", workers: int | None = None) -> "Compute":
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise UsageError(f"Unknown device {device!r}: use auto, cpu, cuda or cuda:N.")
        check_choice("precision", precision, Precision)
        workers = workers or machine.workers()
        on_cpu = cls("cpu", "int8" if precision == "auto" else "float32", workers)
        if os.environ.get("R3DG_BATCHED"):  # the GPU's path, to test it where there is none
            on_cpu = cls("cpu", "float32", workers, batched=True)
        gpus = 0 if device == "cpu" else gpu_count()
        if device in ("auto", "cpu") and not gpus:
            return on_cpu
        index = int(device.partition(":")[2] or 0)
        if index >= gpus:
            found = f"only {gpus} CUDA GPU(s)" if gpus else "no CUDA GPU"
            raise UsageError(f"--device {device}: PyTorch finds {found}. Check the driver, or use --device cpu.")
        if problem := _too_old(index):
            if device != "auto":
                raise UsageError(f"--device {device}: {problem}. Install a PyTorch for it, or use --device cpu.")
            progress.log.warning("%s, so the CPU is used.", problem)
            return on_cpu
        return cls(f"cuda:{index}", "float16" if precision == "auto" else "float32", workers, batched=True)

    @property
    def cuda(self) -> bool:
        return self.device != "cpu"

    @property
    def key(self) -> object:
        """What of this choice can change a result."""
        return self.cuda, self.dtype, self.dtype == "int8" and has_dot_product(), EXPORT_VERSION

    @property
    def lanes(self) -> int:
        """Network calls in flight at once."""
        return min(max(LANES_PER_WORKER * self.workers, FEWEST_LANES), MOST_LANES) if self.batched else self.workers

    def memory_share(self) -> float:
        """The share of their largest sizes that batches may have, so that half of the GPU's free memory stays free."""
        if not self.cuda:
            return MOST_SHARE
        import torch

        return min(MOST_SHARE, torch.cuda.mem_get_info(self.device)[0] / 2 / FULL_BATCHES_BYTES)

    @property
    def threads(self) -> int:
        """Threads within one call on the CPU. Separate calls scale better, so these only help a short clip."""
        return min(max(1, self.workers // 4), 4)


def gpu_count() -> int:
    """GPUs that PyTorch can use. Without a driver the answer does not cost its import."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _too_old(index: int) -> str | None:
    """Why this build of PyTorch has no kernels for a GPU, if it has none."""
    import torch

    built = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"^\w+_(\d+)[a-z]?$", name)]
    major, minor = torch.cuda.get_device_capability(index)
    if torch.version.hip or not built or 10 * major + minor >= min(built):
        return None
    return f"{torch.cuda.get_device_name(index)} (capability {major}.{minor}) is older than this PyTorch supports"


def cpu_has(feature: str) -> bool:
    """Whether the processor has an instruction set, by NumPy's name for it, such as AVX2."""
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get(feature))


def has_dot_product() -> bool:
    """Whether the processor multiplies and sums bytes in one instruction."""
    avx_vnni = cpu_has("AVX2") and cpu_has("GFNI")  # NumPy has no name for it, but it comes with these two
    return avx_vnni or cpu_has("AVX512VNNI") or cpu_has("ASIMDDP")


def autocast(compute: Compute) -> Any:
    """A context in which PyTorch multiplies in `training_dtype`."""
    import torch

    return torch.autocast(compute.device.partition(":")[0], torch.bfloat16, training_dtype(compute) == "bfloat16")


def training_dtype(compute: Compute) -> Literal["bfloat16", "float32"]:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    import torch

    native = torch.cuda.is_bf16_supported(False) if compute.cuda else torch.cpu.get_capabilities().get("avx512_bf16")
    return "bfloat16" if native and compute.dtype != "float32" else "float32"
