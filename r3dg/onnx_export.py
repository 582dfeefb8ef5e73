"""A PyTorch module to an ONNX file, with 8-bit matrices if asked."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnxscript.optimizer
import torch

from r3dg.network import Blueprint

# Each run of this many weights, and of activations, has its own scale. One scale for a whole tensor is
# faster, but a few large channels then cost wav2vec2's features a fifth of their cosine.
BLOCK = 128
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


def export(blueprint: Blueprint, path: Path, *, int8: bool) -> None:
    module = blueprint.build().eval().requires_grad_(False)
    with _quiet():
        program = torch.onnx.export(
            module,
            tuple(torch.from_numpy(array) for array in blueprint.example),
            dynamic_shapes=tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in blueprint.free_axes),
            input_names=[f"input{index}" for index in range(len(blueprint.example))],
            opset_version=23,
            verbose=False,
        )
        assert program is not None
        # Only a constant matrix can be quantized, so fold the transposes of large weights too.
        onnxscript.optimizer.optimize(program.model, input_size_limit=NO_LIMIT, output_size_limit=NO_LIMIT)
        model = program.model_proto
        del program, module
        if int8:
            model = _quantized(model)
        onnx.save(model, path, save_as_external_data=True, location="weights")


def _quantized(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, bits=8, block_size=BLOCK, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    return quantizer.model.model
