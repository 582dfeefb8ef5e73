"""Runs a PyTorch module as a function of arrays: through ONNX Runtime on the CPU, and as itself on CUDA.

The module is exported once and kept, so a warm CPU run imports neither torch nor transformers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from r3dg.runtime import hub
from r3dg.runtime.batching import Batcher, pad
from r3dg.runtime.compute import Compute
from r3dg.runtime.conversions import converted

if TYPE_CHECKING:
    from torch import nn

EXPORT_VERSION = 1  # raise it when any exported module, or the export itself, changes
ROW_STEP = 128
SLOW_FUSIONS = ["SkipLayerNormFusion"]  # the fused kernel is not vectorised


@dataclass(frozen=True)
class Blueprint:
    """A module whose inputs and outputs all start with a batch axis, and which ignores zero padding."""

    name: str
    identity: object  # all that its weights and shape depend on
    build: Callable[[], "nn.Module"]  # it is pickled, and called in another process
    example: Sequence[np.ndarray]  # inputs; their batch size is the most that the CPU takes at once
    free_axes: Sequence[tuple[int, ...]]  # of each input
    budget: float  # most input values in a CUDA batch
    exact: bool = False  # keep float32 whatever the precision
    # 8-bit values that share a scale. One scale for a whole tensor is faster, but a few large channels then cost
    # wav2vec2's features a fifth of their cosine.
    block: int = 128
    lasting: bool = True  # False lets the cache prune its export


Network = Callable[..., list[np.ndarray]]


def load(blueprint: Blueprint, compute: Compute) -> Network:
    """Outputs may be longer than the inputs call for: on CUDA they keep their batch's padding."""
    return TorchNetwork(blueprint, compute) if compute.cuda else OnnxNetwork(blueprint, compute)


def onnx_session(path: Path, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # it keeps a plan for every input length that it has seen
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=SLOW_FUSIONS
    )


def _export(blueprint: Blueprint, block: int | None, folder: Path) -> None:
    from r3dg.runtime.onnx_export import export

    export(blueprint.build, blueprint.example, blueprint.free_axes, folder / "model.onnx", block=block)


class OnnxNetwork:
    def __init__(self, blueprint: Blueprint, compute: Compute) -> None:
        block = blueprint.block if compute.quantizes and not blueprint.exact else None
        parts, convert = (blueprint.identity, block, EXPORT_VERSION), partial(_export, blueprint, block)
        folder = converted(blueprint.name, parts, convert, lasting=blueprint.lasting)
        self.session = onnx_session(folder / "model.onnx", compute.threads)
        self.used = [int(entry.name.removeprefix("input")) for entry in self.session.get_inputs()]
        self.rows = len(blueprint.example[0])

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        parts = [
            self.session.run(None, {f"input{index}": arrays[index][row : row + self.rows] for index in self.used})
            for row in range(0, len(arrays[0]), self.rows)
        ]
        return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]


class TorchNetwork:
    def __init__(self, blueprint: Blueprint, compute: Compute) -> None:
        import torch

        self.device = torch.device(compute.device)
        self.dtype = torch.float32 if blueprint.exact else getattr(torch, compute.dtype)
        with hub.loading:
            self.module = blueprint.build().eval().to(self.device, self.dtype)
        self.by_rows = 0 in blueprint.free_axes[0]
        # Its own stream lets this network's copies and kernels overlap with the others'.
        self.stream = own_stream(self.device)
        self.batcher = Batcher(self.run, lambda arrays: sum(array.size for array in arrays), blueprint.budget)

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self.batcher(arrays)

    def run(self, calls: Sequence[Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        import torch

        edges = np.cumsum([len(arrays[0]) for arrays in calls])
        if self.by_rows:  # cuDNN plans anew for every batch size, so keep to a few
            calls = [*calls, [np.zeros((-edges[-1] % ROW_STEP, *array.shape[1:]), array.dtype) for array in calls[0]]]
        with torch.inference_mode(), torch.cuda.stream(self.stream):
            outputs = self.module(*(upload(pad(arrays), self.device) for arrays in zip(*calls, strict=True)))
            outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
            on_host = [output.cpu().numpy() for output in outputs]
        return [list(parts) for parts in zip(*(np.split(output, edges)[:-1] for output in on_host), strict=True)]


def own_stream(device: Any) -> Any:
    """A new CUDA stream that sees all weights copied so far; None on other devices."""
    import torch

    if device.type != "cuda":
        return None
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for every length, which made all 3 times slower
    torch.cuda.synchronize(device)
    return torch.cuda.Stream(device)


def upload(array: np.ndarray, device: Any) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
