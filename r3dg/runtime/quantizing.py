"""Turns an ONNX model's products with constant matrices, or its convolutions, into 8-bit ones."""

from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper

SMALLEST_WIDTH = 64  # a narrower input gains nothing


def by_blocks(model: onnx.ModelProto, block: int) -> onnx.ModelProto:
    """With a scale for each run of `block` weights or activations, which large channels disturb least."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, bits=8, block_size=block, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    return quantizer.model.model


def by_ranges(model: onnx.ModelProto, typical: np.ndarray) -> onnx.ModelProto:
    """A convolutional network, with a fixed scale for each layer: that of its values for a typical first input."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    inputs = iter([{model.graph.input[0].name: typical}])
    with TemporaryDirectory() as folder:
        quantize_static(
            model,
            path := Path(folder, "model.onnx"),
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
            per_channel=True,
            activation_type=QuantType.QUInt8,
        )
        return onnx.load(path)


def by_rows(model: onnx.ModelProto) -> onnx.ModelProto:
    """With a scale for each step and for each output channel, which is twice as fast."""
    graph = model.graph
    constants, nodes, sized = {tensor.name: tensor for tensor in graph.initializer}, [], set()
    graph.initializer.extend(
        [
            numpy_helper.from_array(np.array([-1]), "last_axis"),
            numpy_helper.from_array(np.array(1e-6, np.float32), "tiny"),
        ]
    )
    for node in graph.node:
        weight = constants.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or len(weight.dims) != 2 or weight.dims[0] < SMALLEST_WIDTH:
            nodes.append(node)
            continue
        matrix, x, y = numpy_helper.to_array(weight), node.input[0], node.output[0]
        scales = np.abs(matrix).max(axis=0) / 127 + 1e-12
        graph.initializer.append(numpy_helper.from_array(np.round(matrix / scales).astype(np.int8), f"{y}.weights"))
        graph.initializer.append(numpy_helper.from_array(scales.astype(np.float32), f"{y}.scales"))
        if x not in sized:  # the kernel takes one scale for all steps, so they are brought to one size first
            sized.add(x)
            nodes += [
                helper.make_node("ReduceMax", [x, "last_axis"], [f"{x}.highest"]),
                helper.make_node("ReduceMin", [x, "last_axis"], [f"{x}.lowest"]),
                helper.make_node("Neg", [f"{x}.lowest"], [f"{x}.deepest"]),
                helper.make_node("Max", [f"{x}.highest", f"{x}.deepest", "tiny"], [f"{x}.size"]),
                helper.make_node("Div", [x, f"{x}.size"], [f"{x}.even"]),
            ]
        inputs = [f"{x}.even", f"{y}.weights", f"{y}.scales"]
        nodes.append(helper.make_node("DynamicQuantizeMatMul", inputs, [f"{y}.even_out"], domain="com.microsoft"))
        nodes.append(helper.make_node("Mul", [f"{y}.even_out", f"{x}.size"], [y]))
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    new = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    imports = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(new, opset_imports=imports, ir_version=model.ir_version)
