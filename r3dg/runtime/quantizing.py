"""Turns an ONNX model's products with constant matrices, or its convolutions, into 8-bit ones."""

from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from onnxscript import ir

SMALLEST_WIDTH = 64  # a narrower input gains nothing


def quantize_blockwise(model: onnx.ModelProto, block: int) -> onnx.ModelProto:
    """Quantizes with a scale for each run of `block` weights or activations, which large channels disturb least."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(model, bits=8, block_size=block, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    return quantizer.model.model


def quantize_statically(model: onnx.ModelProto, typical: np.ndarray) -> onnx.ModelProto:
    """Quantizes a convolutional network, with a fixed scale for each layer that is measured on a typical input."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    inputs = iter([{model.graph.input[0].name: typical}])
    calibration_reader = SimpleNamespace(get_next=lambda: next(inputs, None))
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        quantize_static(
            model,
            path,
            calibration_reader,
            QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
            per_channel=True,
            activation_type=QuantType.QUInt8,
        )
        return onnx.load(path)


def quantize_per_step(model: ir.Model) -> None:
    """Quantizes with a scale for each time step and each output channel, which runs twice as fast as blocks.

    It works in place, one matrix at a time, so the largest Whisper is never copied.
    """
    graph = model.graph
    graph.opset_imports["com.microsoft"] = 1

    def constant(name: str, array: np.ndarray) -> ir.Value:
        value = ir.Value(name=name, const_value=ir.tensor(array, name=name))
        graph.register_initializer(value)
        return value

    def insert_before(node: ir.Node, operator: str, *inputs: ir.Value, domain: str = "") -> ir.Value:
        added = ir.node(operator, inputs, domain=domain)
        graph.insert_before(node, added)
        return added.outputs[0]

    last_axis = constant("last_axis", np.array([-1]))
    tiny = constant("tiny", np.array(1e-6, np.float32))

    def normalise_steps(node: ir.Node, x: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Returns `x` with each step divided by its largest magnitude, and those magnitudes."""
        highest = insert_before(node, "ReduceMax", x, last_axis)
        lowest = insert_before(node, "ReduceMin", x, last_axis)
        magnitudes = insert_before(node, "Max", highest, insert_before(node, "Neg", lowest), tiny)
        return insert_before(node, "Div", x, magnitudes), magnitudes

    normalised: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}  # by input, which several products may share
    for node in [node for node in graph if node.op_type == "MatMul"]:
        x, weight = node.inputs
        (product,) = node.outputs
        if weight.const_value is None or len(weight.shape) != 2 or weight.shape[0] < SMALLEST_WIDTH:
            continue
        matrix = weight.const_value.numpy()
        scales = np.abs(matrix).max(axis=0) / 127 + 1e-12
        int8_weight = constant(f"{product.name}.weights", np.round(matrix / scales).astype(np.int8))
        weight_scales = constant(f"{product.name}.scales", scales.astype(np.float32))

        # The kernel takes one scale for all steps, so they are brought to one size first, and scaled back after.
        if x not in normalised:
            normalised[x] = normalise_steps(node, x)
        unit_x, magnitudes = normalised[x]
        unit_product = insert_before(
            node, "DynamicQuantizeMatMul", unit_x, int8_weight, weight_scales, domain="com.microsoft"
        )
        new_product = insert_before(node, "Mul", unit_product, magnitudes)

        new_product.type, new_product.shape = product.type, product.shape
        product.replace_all_uses_with(new_product, replace_graph_outputs=True)
        graph.remove(node, safe=True)
        if not weight.uses():
            graph.initializers.pop(weight.name, None)
