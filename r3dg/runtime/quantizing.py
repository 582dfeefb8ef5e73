"""Turns an ONNX model's products with constant matrices, or its convolutions, into 8-bit ones."""

from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from onnxscript import ir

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


def by_rows(model: ir.Model) -> None:
    """With a scale for each step and for each output channel, which is twice as fast.

    It works in place, one matrix at a time, so the largest Whisper is never copied.
    """
    graph = model.graph
    graph.opset_imports["com.microsoft"] = 1

    def constant(name: str, array: np.ndarray) -> ir.Value:
        graph.register_initializer(value := ir.Value(name=name, const_value=ir.tensor(array, name=name)))
        return value

    def before(node: ir.Node, operator: str, *inputs: ir.Value, domain: str = "") -> ir.Value:
        graph.insert_before(node, added := ir.node(operator, inputs, domain=domain))
        return added.outputs[0]

    last_axis, tiny = constant("last_axis", np.array([-1])), constant("tiny", np.array(1e-6, np.float32))
    evened: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}
    for node in [node for node in graph if node.op_type == "MatMul"]:
        (x, weight), (product,) = node.inputs, node.outputs
        if weight.const_value is None or len(weight.shape) != 2 or weight.shape[0] < SMALLEST_WIDTH:
            continue
        matrix = weight.const_value.numpy()
        scales = np.abs(matrix).max(axis=0) / 127 + 1e-12
        rounded = constant(f"{product.name}.weights", np.round(matrix / scales).astype(np.int8))
        if x not in evened:  # the kernel takes one scale for all steps, so they are brought to one size first
            highest, lowest = before(node, "ReduceMax", x, last_axis), before(node, "ReduceMin", x, last_axis)
            size = before(node, "Max", highest, before(node, "Neg", lowest), tiny)
            evened[x] = before(node, "Div", x, size), size
        even, size = evened[x]
        inputs = even, rounded, constant(f"{product.name}.scales", scales.astype(np.float32))
        restored = before(node, "Mul", before(node, "DynamicQuantizeMatMul", *inputs, domain="com.microsoft"), size)
        restored.type, restored.shape = product.type, product.shape
        product.replace_all_uses_with(restored, replace_graph_outputs=True)
        graph.remove(node, safe=True)
        if not weight.uses():
            graph.initializers.pop(weight.name, None)
