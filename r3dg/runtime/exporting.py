"""Exports a blueprint's module to a file that runs without its classes: ONNX, or a program of PyTorch's operators."""

import gc
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from onnxscript import ir
from torch import Tensor

from r3dg.errors import ModelError
from r3dg.runtime import programs
from r3dg.runtime.network import Blueprint
from r3dg.runtime.quantizing import quantize_blockwise, quantize_per_step, quantize_statically

NO_LIMIT = 2**31


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences the exporters' warnings, and leaves logging as it was."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        root.handlers, root.level = handlers, level  # importing the quantizer configures the root logger


class _WeightsAsInputs(torch.nn.Module):
    """A blueprint's module that takes its `own_weights` as inputs, so that they are not part of the export."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.inner = blueprint.build()
        self.weight_names = list(blueprint.own_weights)
        if unknown := set(self.weight_names) - self.inner.state_dict().keys():
            raise ModelError(f"The weight {min(unknown)} does not fit its model. Use a file that `train` wrote.")
        self.eval().requires_grad_(False)

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> Any:
        weights_by_name = dict(zip(self.weight_names, weights, strict=True))
        outputs = torch.func.functional_call(self.inner, weights_by_name, tuple(inputs))
        return outputs if isinstance(outputs, Tensor) else tuple(outputs)


def _dynamic_shapes(blueprint: Blueprint, *, free_batch: bool) -> tuple[list[Any], list[None]]:
    """Tells the exporter which axes may vary: those that the blueprint names for each input, and none of a weight."""
    batch_axis = {0: torch.export.Dim.DYNAMIC} if free_batch else {}
    of_inputs = [dict.fromkeys(axes, torch.export.Dim.AUTO) | batch_axis for axes in blueprint.free_axes]
    of_weights = [None] * len(blueprint.own_weights)
    return of_inputs, of_weights


def to_program(blueprint: Blueprint, folder: Path, device: str, dtype: str) -> None:
    """Writes the module into `folder` as a `Program`.

    It is traced on the device where it will run, and with a batch of two: PyTorch would take a batch of one for fixed.
    """
    torch_dtype = getattr(torch, dtype)
    with _quiet():
        module = _WeightsAsInputs(blueprint).to(device, torch_dtype)
        inputs = [torch.from_numpy(np.concatenate([array, array])).to(device) for array in blueprint.example]
        weights = [torch.tensor(array).to(device, torch_dtype) for array in blueprint.own_weights.values()]
        shapes = _dynamic_shapes(blueprint, free_batch=True)
        exported = torch.export.export(module, (inputs, weights), dynamic_shapes=shapes)
        if list(exported.graph_module.children()):  # nested graphs, such as a block under no_grad, must be inlined
            exported = exported.run_decompositions({})
    programs.save(exported, folder)


def to_onnx(blueprint: Blueprint, path: Path, *, quantize: bool) -> None:
    """Writes the module to `path` as ONNX, with its weights in a file beside it. `quantize` makes them 8-bit."""
    inputs = [torch.tensor(array) for array in blueprint.example]
    input_names = [f"input{index}" for index in range(len(inputs))]
    own_weights = blueprint.own_weights
    with _quiet():
        program = torch.onnx.export(
            _WeightsAsInputs(blueprint),
            (inputs, [torch.tensor(array).float() for array in own_weights.values()]),
            dynamic_shapes=_dynamic_shapes(blueprint, free_batch=False),
            input_names=[*input_names, *own_weights],
            opset_version=23,
            verbose=False,
        )
        assert program is not None
        # Only a constant matrix can be quantized, so fold the transposes of large weights too.
        onnxscript.optimizer.optimize(program.model, input_size_limit=NO_LIMIT, output_size_limit=NO_LIMIT)
        model = program.model
        del program
        gc.collect()  # frees the weights that the graph does not use, such as Whisper's other half
        if quantize and blueprint.typical:
            model = ir.from_proto(quantize_statically(ir.to_proto(model), blueprint.typical()))
        elif quantize and blueprint.block:
            model = ir.from_proto(quantize_blockwise(ir.to_proto(model), blueprint.block))
        elif quantize:
            quantize_per_step(model)
        ir.save(model, path, external_data="weights")
    _replace_with_placeholders(path, own_weights)


def _replace_with_placeholders(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    """Turns the inputs for `weights` into constants that are supplied at loading, since constants cost no time."""
    model = onnx.load(path, load_external_data=False)
    for entry in [entry for entry in model.graph.input if entry.name in weights]:
        model.graph.input.remove(entry)
    model.graph.initializer.extend(_placeholder(name, array.shape) for name, array in weights.items())
    path.write_bytes(model.SerializeToString())


def _placeholder(name: str, shape: tuple[int, ...]) -> onnx.TensorProto:
    """Returns a constant that points to a missing file, so that the model cannot load unless it is given the weight."""
    nowhere = onnx.StringStringEntryProto(key="location", value="in-the-checkpoint")
    return onnx.TensorProto(
        name=name, dims=shape, data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL", external_data=[nowhere]
    )
