"""A PyTorch module to an ONNX file, with 8-bit matrices if asked."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer
import torch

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


def export(
    build: Callable[[], torch.nn.Module],
    example: Sequence[np.ndarray],
    free_axes: Sequence[tuple[int, ...]],
    path: Path,
    *,
    block: int | None,
) -> None:
    """With `block`, matrices become 8-bit, with a scale for each run of that many weights or activations."""
    module = build().eval().requires_grad_(False)
    with _quiet():
        program = torch.onnx.export(
            module,
            tuple(torch.from_numpy(array) for array in example),
            dynamic_shapes=tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free_axes),
            input_names=[f"input{index}" for index in range(len(example))],
            opset_version=23,
            verbose=False,
        )
        assert program is not None
        # Only a constant matrix can be quantized, so fold the transposes of large weights too.
        onnxscript.optimizer.optimize(program.model, input_size_limit=NO_LIMIT, output_size_limit=NO_LIMIT)
        model = program.model_proto
        del program, module
        if block:
            model = _quantized(model, block)
        with chdir(path.parent):  # onnx refuses a location that exists in the working folder
            onnx.save(model, path, save_as_external_data=True, location="weights")


def _quantized(model: onnx.ModelProto, block: int) -> onnx.ModelProto:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, bits=8, block_size=block, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    return quantizer.model.model
