"""Runs a PyTorch module as a function of arrays: through ONNX Runtime on the CPU, and in batches on CUDA.

The module is exported once and kept, so a warm run imports neither transformers nor peft, and on the CPU not torch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from r3dg.runtime import gpu
from r3dg.runtime.batching import Batcher, pad
from r3dg.runtime.compute import EXPORT_VERSION, Compute, has_dot_product
from r3dg.runtime.conversions import converted

if TYPE_CHECKING:
    from torch import nn

BATCH_SIZE_STEP = 128  # on CUDA, batches of a network with a free batch axis are padded to a multiple of this
SLOW_FUSIONS = ["SkipLayerNormFusion"]  # the fused kernel is not vectorised


@dataclass(frozen=True)
class Blueprint:
    """Describes a PyTorch module well enough to export it, and to find that export again without building it.

    All of the module's inputs and outputs must start with a batch axis, and it must ignore zero padding.
    """

    name: str
    identity: object  # all that its weights and shape depend on
    build: Callable[[], "nn.Module"]  # it must pickle, since the CPU's export is made in another process
    example: Sequence[np.ndarray]  # inputs; their batch size is the most that the CPU takes at once
    free_axes: Sequence[tuple[int, ...]]  # for each input, the axes whose size may vary
    budget: float = 0  # input values in the largest batch on CUDA
    exact: bool = False  # keep float32 whatever the precision
    exact_on_gpu: bool = False  # keep float32 on a GPU, but take 8 bits on the CPU
    block: int | None = None  # 8-bit values that share a scale, if one for each step is too coarse
    typical: Callable[[], np.ndarray] | None = None  # of a convolutional network: inputs that set its 8-bit ranges
    lasting: bool = True  # False lets the cache prune its export
    # Parameters that are not exported but filled in at loading, so that checkpoints of one shape share an export.
    own_weights: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def key(self) -> object:
        """What decides whether an earlier export can be used."""
        own_shapes = {name: array.shape for name, array in self.own_weights.items()}
        return self.identity, own_shapes, EXPORT_VERSION


Network = Callable[..., list[np.ndarray]]


def load(blueprint: Blueprint, compute: Compute) -> Network:
    """Returns the module as a function of arrays, after exporting it if necessary.

    Its outputs may be longer than the inputs call for: a batch leaves its padding on them.
    """
    return TorchNetwork(blueprint, compute) if compute.batched else OnnxNetwork(blueprint, compute)


def onnx_session(path: Path, threads: int, initializers: Mapping[str, Any] | None = None) -> Any:
    """Opens an ONNX file on the CPU. `initializers` supplies the weights that the file leaves out."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3  # errors only
    options.enable_mem_pattern = False  # it keeps a plan for every input length that it has seen
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not has_dot_product():  # its sums of signed and unsigned bytes would overflow
        options.add_session_config_entry("session.x64quantprecision", "1")
    if initializers:
        options.add_external_initializers(list(initializers), list(initializers.values()))
    return onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=SLOW_FUSIONS
    )


def _export_onnx(blueprint: Blueprint, quantize: bool, folder: Path) -> None:
    from r3dg.runtime.exporting import to_onnx

    to_onnx(blueprint, folder / "model.onnx", quantize=quantize)


def _export_program(blueprint: Blueprint, device: str, dtype: str, folder: Path) -> None:
    from r3dg.runtime.exporting import to_program

    with gpu.in_use.alone():
        to_program(blueprint, folder, device, dtype)
    gpu.free_unused_memory()  # the exported module's, or batches would be sized as if the GPU were fuller


class OnnxNetwork:
    """A network that runs in ONNX Runtime on the CPU, in its caller's thread."""

    def __init__(self, blueprint: Blueprint, compute: Compute) -> None:
        from onnxruntime import OrtValue

        # Without a dot-product instruction, blockwise 8-bit weights are slower than float32.
        is_int8_faster = has_dot_product() or not blueprint.block
        quantize = compute.dtype == "int8" and is_int8_faster and not blueprint.exact
        convert = partial(_export_onnx, blueprint, quantize)
        folder = converted(blueprint.name, (blueprint.key, quantize), convert, lasting=blueprint.lasting)
        self.weights = {  # the session only borrows them
            name: OrtValue.ortvalue_from_numpy(array.astype(np.float32))
            for name, array in blueprint.own_weights.items()
        }
        self.session = onnx_session(folder / "model.onnx", compute.threads, self.weights)
        self.input_positions = {  # of the inputs that the graph still uses
            entry.name: int(entry.name.removeprefix("input")) for entry in self.session.get_inputs()
        }
        self.batch_size = len(blueprint.example[0])

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        batch_outputs = []
        for start in range(0, len(arrays[0]), self.batch_size):
            rows = slice(start, start + self.batch_size)
            inputs = {name: arrays[position][rows] for name, position in self.input_positions.items()}
            batch_outputs.append(self.session.run(None, inputs))
        if len(batch_outputs) == 1:
            return batch_outputs[0]
        return [np.concatenate(parts) for parts in zip(*batch_outputs, strict=True)]


class TorchNetwork:
    """A network that runs in PyTorch, where concurrent calls are joined into batches.

    It is exported in this process, since a GPU in exclusive mode admits no other.
    """

    def __init__(self, blueprint: Blueprint, compute: Compute) -> None:
        import torch

        from r3dg.runtime.programs import Program

        self.device = torch.device(compute.device)
        dtype = "float32" if blueprint.exact or blueprint.exact_on_gpu else compute.dtype
        convert = partial(_export_program, blueprint, compute.device, dtype)
        key = "program", blueprint.key, compute.device, dtype, torch.__version__
        folder = converted(blueprint.name, key, convert, lasting=blueprint.lasting, in_process=True)
        self.program = Program(folder, compute.device)
        self.weights = [
            torch.tensor(array).to(self.device, getattr(torch, dtype)) for array in blueprint.own_weights.values()
        ]
        self.has_free_batch_axis = 0 in blueprint.free_axes[0]
        # Its own stream lets this network's copies and kernels overlap with the others'.
        self.stream = gpu.new_cuda_stream(self.device)
        budget = blueprint.budget * compute.memory_share()
        self.batcher = Batcher(self.run, lambda arrays: sum(array.size for array in arrays), budget)
        self(*blueprint.example)  # a GPU that lacks one of its kernels fails now, and not on every file

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return self.batcher(arrays)

    def run(self, calls: Sequence[Sequence[np.ndarray]]) -> list[list[np.ndarray]]:
        """Runs several calls' inputs as one padded batch, and returns each call's outputs."""
        call_ends = np.cumsum([len(arrays[0]) for arrays in calls])  # in rows of the batch
        if self.has_free_batch_axis and self.stream:  # cuDNN plans anew for every batch size, so keep to a few
            filler_rows = -call_ends[-1] % BATCH_SIZE_STEP
            filler = [np.zeros((filler_rows, *array.shape[1:]), array.dtype) for array in calls[0]]
            calls = [*calls, filler]
        with gpu.running(self.stream):
            inputs = [gpu.upload(pad(arrays), self.device) for arrays in zip(*calls, strict=True)]
            outputs = [output.cpu().numpy() for output in self.program([*inputs, *self.weights])]
        split_outputs = [np.split(output, call_ends)[:-1] for output in outputs]  # the last part is filler, or empty
        return [list(outputs_of_call) for outputs_of_call in zip(*split_outputs, strict=True)]
