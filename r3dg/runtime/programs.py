"""A network for the GPU as data: a list of PyTorch's operators in JSON, and its tensors.

`torch.export`'s own files take seconds to load and hold pickles. The models folder gets copied and shared, so nothing
in it is ever run as Python: a step can only name arithmetic.
"""

import json
import math
import operator
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

STEPS_FILE, TENSORS_FILE = "program.json", "tensors.safetensors"
# What an exported graph calls, beside ATen's operators, to work out and check its sizes.
SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.truediv, operator.mod, operator.neg),
        *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge, operator.and_, operator.or_),
        *(operator.getitem, operator.pow, math.ceil, math.floor, math.trunc),
        *(torch.sym_float, torch.sym_int, torch.sym_ite, torch.sym_max, torch.sym_min, torch.sym_not, torch.sym_sum),
    )
}
NAMED_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Value(NamedTuple):
    """In a step's arguments: an input, a stored tensor or an earlier step's result."""

    name: str


class Step(NamedTuple):
    result: str
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    spent: list[str]  # the values that no later step needs


class Program:
    def __init__(self, folder: Path, device: str) -> None:
        stored = json.loads((folder / STEPS_FILE).read_bytes())
        self.tensors = load_file(folder / TENSORS_FILE, device)
        self.inputs, self.outputs = stored["inputs"], _decoded(stored["outputs"])
        self.steps = [
            Step(result, _function(name), _decoded(args), {key: _decoded(v) for key, v in kwargs.items()}, spent)
            for result, name, args, kwargs, spent in stored["steps"]
        ]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values: dict[str, Any] = self.tensors | dict(zip(self.inputs, inputs, strict=True))

        def filled(argument: Any) -> Any:
            if isinstance(argument, Value):
                return values[argument.name]
            return [filled(item) for item in argument] if isinstance(argument, list) else argument

        for step in self.steps:
            kwargs = {key: filled(argument) for key, argument in step.kwargs.items()}
            values[step.result] = step.function(*filled(step.args), **kwargs)
            for name in step.spent:
                del values[name]
        return filled(self.outputs)


def save(exported: torch.export.ExportedProgram, folder: Path) -> None:
    nodes = list(exported.graph.nodes)
    last_user = {used: node for node in nodes for used in node.all_input_nodes}
    steps = []
    for node in nodes:
        if node.op == "call_function":
            name = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else node.target.__name__
            _function(name)  # refuses now what could not be loaded
            kwargs = {key: _encoded(argument) for key, argument in node.kwargs.items()}
            spent = [used.name for used in node.all_input_nodes if last_user[used] is node]
            steps.append([node.name, name, _encoded(node.args), kwargs, spent])
    specs = exported.graph_signature.input_specs
    inputs = [spec.arg.name for spec in specs if not spec.target]
    outputs = _encoded(exported.graph.output_node().args[0])
    (folder / STEPS_FILE).write_text(json.dumps({"inputs": inputs, "steps": steps, "outputs": outputs}))
    held = {**exported.state_dict, **exported.constants}
    tensors = {spec.arg.name: held[spec.target] for spec in specs if spec.target}
    # Copies, since safetensors refuses weights that share their memory.
    save_file({name: one.to("cpu", copy=True).contiguous() for name, one in tensors.items()}, folder / TENSORS_FILE)


def _function(name: str) -> Callable[..., Any]:
    if name in SIZE_FUNCTIONS:
        return SIZE_FUNCTIONS[name]
    library, _, qualified = name.partition(".")
    operation, _, overload = qualified.partition(".")
    found = getattr(getattr(torch.ops.aten, operation, None), overload, None) if library == "aten" else None
    if not isinstance(found, torch._ops.OpOverload) or any(one.name == "filename" for one in found._schema.arguments):
        raise ValueError(f"a network calls {name}, which is not known to be arithmetic")
    return found


def _encoded(argument: Any) -> Any:
    if isinstance(argument, torch.fx.Node):
        return {"value": argument.name}
    if isinstance(argument, torch.device):
        return {"device": str(argument)}
    if isinstance(argument, NAMED_CONSTANTS):
        return {"constant": str(argument).removeprefix("torch.")}
    return [_encoded(item) for item in argument] if isinstance(argument, list | tuple) else argument


def _decoded(argument: Any) -> Any:
    match argument:
        case {"value": name}:
            return Value(name)
        case {"device": name}:
            return torch.device(name)
        case {"constant": name} if isinstance(vars(torch).get(name), NAMED_CONSTANTS):
            return vars(torch)[name]
        case list():
            return [_decoded(item) for item in argument]
    return argument
