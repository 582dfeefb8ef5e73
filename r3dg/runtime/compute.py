"""Device, precision and the thread budget, decided here for every network."""

import os
import re
from dataclasses import dataclass
from typing import Any, Literal

from r3dg.errors import UsageError
from r3dg.runtime import gpu, machine
from r3dg.runtime.settings import check_choice

Precision = Literal["auto", "float32"]
EXPORT_VERSION = 6  # raise it when any exported module, or the export itself, changes
# Network calls in flight at once, when they form batches.
CALLS_PER_WORKER = 8
MIN_CALLS = 32
MAX_CALLS = 128
FULL_BATCHES_BYTES = 15e9  # what all networks took at their largest batches, on an H100
MAX_BATCH_SHARE = 0.35  # of those largest batches


@dataclass(frozen=True)
class Compute:
    """Where networks run, and in which number format."""

    device: str
    dtype: Literal["int8", "float16", "float32"]
    workers: int = 1  # threads that this process may keep busy
    batched: bool = False  # networks run in PyTorch, and calls that wait together form batches

    @classmethod
    def planned(cls, device: str = "auto", precision: Precision = "auto", workers: int | None = None) -> "Compute":
        """Returns what `choose` will return if the GPU turns out to work, without touching the GPU."""
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise UsageError(f"Unknown device {device!r}: use auto, cpu, cuda or cuda:N.")
        check_choice("precision", precision, Precision)
        workers = workers or machine.workers()
        is_exact = precision == "float32"
        on_cpu = cls("cpu", "float32" if is_exact else "int8", workers)
        if device == "cpu":
            return on_cpu
        if emulation := os.environ.get("R3DG_BATCHED"):  # the CPU stands in for a GPU
            is_half = emulation == "half" and not is_exact
            return cls("cpu", "float16" if is_half else "float32", workers, batched=True)
        if reason := gpu.why_unavailable():
            if device != "auto":
                gpu.fall_back_or_raise(device, reason)
            return on_cpu
        index = int(device.partition(":")[2] or 0)
        return cls(f"cuda:{index}", "float32" if is_exact else "float16", workers, batched=True)

    @classmethod
    def choose(cls, device: str = "auto", precision: Precision = "auto", workers: int | None = None) -> "Compute":
        """Decides where this process runs its networks. It tries the GPU, and under "auto" falls back to the CPU."""
        compute = cls.planned(device, precision, workers)
        if compute.cuda and (problem := gpu.problem(compute.device)):
            gpu.fall_back_or_raise(device, problem)
            return cls.planned("cpu", precision, workers)
        return compute

    @property
    def cuda(self) -> bool:
        return self.device != "cpu"

    @property
    def key(self) -> object:
        """The part of a cache key that covers how this choice can change a result."""
        uses_dot_product = self.dtype == "int8" and has_dot_product()
        return self.cuda, self.dtype, uses_dot_product, EXPORT_VERSION

    @property
    def concurrent_calls(self) -> int:
        """How many network calls may be in flight at once."""
        if not self.batched:
            return self.workers
        return min(max(CALLS_PER_WORKER * self.workers, MIN_CALLS), MAX_CALLS)

    def memory_share(self) -> float:
        """Returns the factor on each network's largest batch that leaves half of the GPU's free memory unused."""
        if not self.cuda:
            return MAX_BATCH_SHARE
        import torch

        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        return min(MAX_BATCH_SHARE, free_bytes / 2 / FULL_BATCHES_BYTES)

    @property
    def threads(self) -> int:
        """How many threads one call gets on the CPU. Separate calls scale better, so these only help a short clip."""
        return min(max(1, self.workers // 4), 4)


def cpu_has(feature: str) -> bool:
    """Whether the processor has an instruction set, by NumPy's name for it, such as AVX2."""
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get(feature))


def has_dot_product() -> bool:
    """Whether the processor multiplies and sums bytes in one instruction."""
    avx_vnni = cpu_has("AVX2") and cpu_has("GFNI")  # NumPy has no name for it, but it comes with these two
    return avx_vnni or cpu_has("AVX512VNNI") or cpu_has("ASIMDDP")


def autocast(compute: Compute) -> Any:
    """Returns a context in which PyTorch multiplies in `training_dtype`."""
    import torch

    device_type = compute.device.partition(":")[0]
    return torch.autocast(device_type, torch.bfloat16, enabled=training_dtype(compute) == "bfloat16")


def training_dtype(compute: Compute) -> Literal["bfloat16", "float32"]:
    """Returns bfloat16 where the hardware makes it faster, unless float32 was asked for."""
    import torch

    if compute.cuda:
        is_faster = torch.cuda.is_bf16_supported(False)  # not counting emulation
    else:  # Intel's vector instructions for it reach only 60% of float32's speed
        cpu = torch.cpu.get_capabilities()
        is_faster = bool(cpu.get("amx_bf16") or (cpu.get("avx512_bf16") and "AMD" in cpu["cpu_name"]))
    return "bfloat16" if is_faster and compute.dtype != "float32" else "float32"
