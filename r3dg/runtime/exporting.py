"""A blueprint's module to a file that runs without its classes: ONNX, or a program of PyTorch's operators."""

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
from r3dg.runtime.quantizing import by_blocks, by_ranges, by_rows

NO_LIMIT = 2**31


@contextmanager
def _quiet() -> Iterator[None]:
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        root.handlers, root.level = handlers, level  # importing the quantizer configures the root logger


class _Fillable(torch.nn.Module):
    """The module as a function of its inputs and of the weights that each checkpoint brings."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.inner, self.names = blueprint.build(), list(blueprint.own_weights)
        if unknown := set(self.names) - self.inner.state_dict().keys():
            raise ModelError(f"The weight {min(unknown)} does not fit its model. Use a file that `train` wrote.")
        self.eval().requires_grad_(False)

    def forward(self, inputs: list[Tensor], weights: list[Tensor]) -> Any:
        outputs = torch.func.functional_call(self.inner, dict(zip(self.names, weights, strict=True)), tuple(inputs))
        return outputs if isinstance(outputs, Tensor) else tuple(outputs)


def _shapes(blueprint: Blueprint, *, free_batch: bool) -> tuple[list[Any], list[None]]:
    batch = {0: torch.export.Dim.DYNAMIC} if free_batch else {}
    free = [dict.fromkeys(axes, torch.export.Dim.AUTO) | batch for axes in blueprint.free_axes]
    return free, [None] * len(blueprint.own_weights)


def to_program(blueprint: Blueprint, folder: Path, device: str, dtype: str) -> None:
    """It is traced where it will run, with a batch of two: PyTorch would take a batch of one for fixed."""
    with _quiet():
        module = _Fillable(blueprint).to(device, getattr(torch, dtype))
        inputs = [torch.from_numpy(np.concatenate([array, array])).to(device) for array in blueprint.example]
        weights = [torch.tensor(array).to(device, getattr(torch, dtype)) for array in blueprint.own_weights.values()]
        exported = torch.export.export(module, (inputs, weights), dynamic_shapes=_shapes(blueprint, free_batch=True))
        if list(exported.graph_module.children()):  # such as a block under no_grad, which this writes in line
            exported = exported.run_decompositions({})
    programs.save(exported, folder)


def to_onnx(blueprint: Blueprint, path: Path, *, quantize: bool) -> None:
    inputs, own = [torch.tensor(array) for array in blueprint.example], blueprint.own_weights
    with _quiet():
        program = torch.onnx.export(
            _Fillable(blueprint),
            (inputs, [torch.tensor(array).float() for array in own.values()]),
            dynamic_shapes=_shapes(blueprint, free_batch=False),
            input_names=[*(f"input{index}" for index in range(len(inputs))), *own],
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
            model = ir.from_proto(by_ranges(ir.to_proto(model), blueprint.typical()))
        elif quantize and blueprint.block:
            model = ir.from_proto(by_blocks(ir.to_proto(model), blueprint.block))
        elif quantize:
            by_rows(model)
        ir.save(model, path, external_data="weights")
    _leave_unfilled(path, own)


def _leave_unfilled(path: Path, weights: Mapping[str, np.ndarray]) -> None:
    """Turns these inputs into constants that are given at loading, since as constants they cost no time."""
    model = onnx.load(path, load_external_data=False)
    for entry in [entry for entry in model.graph.input if entry.name in weights]:
        model.graph.input.remove(entry)
    model.graph.initializer.extend(_unfilled(name, array.shape) for name, array in weights.items())
    path.write_bytes(model.SerializeToString())


def _unfilled(name: str, shape: tuple[int, ...]) -> onnx.TensorProto:
    """It points to a file that does not exist, so the model cannot load unless it is given this weight."""
    nowhere = onnx.StringStringEntryProto(key="location", value="in-the-checkpoint")
    return onnx.TensorProto(
        name=name, dims=shape, data_type=onnx.TensorProto.FLOAT, data_location="EXTERNAL", external_data=[nowhere]
    )
