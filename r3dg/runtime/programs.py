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

STEPS_FILE = "program.json"
TENSORS_FILE = "tensors.safetensors"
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
    """Stands, in a step's arguments, for an input, a stored tensor or an earlier step's result."""

    name: str


class Step(NamedTuple):
    """One call of an operator."""

    result: str  # the name under which later steps find it
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    last_uses: list[str]  # the values that no later step needs


class Program:
    """A network that `save` wrote, loaded onto a device. Calling it runs its steps in order."""

    def __init__(self, folder: Path, device: str) -> None:
        stored = json.loads((folder / STEPS_FILE).read_bytes())
        self.tensors = load_file(folder / TENSORS_FILE, device)
        self.inputs = stored["inputs"]
        self.outputs = _decoded(stored["outputs"])
        self.steps = []
        for result, function_name, args, kwargs, last_uses in stored["steps"]:
            decoded_kwargs = {key: _decoded(argument) for key, argument in kwargs.items()}
            self.steps.append(Step(result, _function(function_name), _decoded(args), decoded_kwargs, last_uses))

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values: dict[str, Any] = self.tensors | dict(zip(self.inputs, inputs, strict=True))

        def resolved(argument: Any) -> Any:
            if isinstance(argument, Value):
                return values[argument.name]
            return [resolved(item) for item in argument] if isinstance(argument, list) else argument

        for step in self.steps:
            kwargs = {key: resolved(argument) for key, argument in step.kwargs.items()}
            values[step.result] = step.function(*resolved(step.args), **kwargs)
            for name in step.last_uses:
                del values[name]
        return resolved(self.outputs)


def save(exported: torch.export.ExportedProgram, folder: Path) -> None:
    """Writes an exported module into `folder`, for `Program` to load."""
    specs = exported.graph_signature.input_specs
    inputs = [spec.arg.name for spec in specs if not spec.target]  # the others are weights and constants
    steps = _encoded_steps(exported.graph)
    outputs = _encoded(exported.graph.output_node().args[0])
    (folder / STEPS_FILE).write_text(json.dumps({"inputs": inputs, "steps": steps, "outputs": outputs}))

    by_target = {**exported.state_dict, **exported.constants}
    tensors = {spec.arg.name: by_target[spec.target] for spec in specs if spec.target}
    # Copies, since safetensors refuses weights that share their memory.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    save_file(copies, folder / TENSORS_FILE)


def _encoded_steps(graph: torch.fx.Graph) -> list[list[Any]]:
    """Returns each call in the graph as JSON values, in the order of `Step`'s fields."""
    last_user = {used: node for node in graph.nodes for used in node.all_input_nodes}
    steps = []
    for node in graph.nodes:
        if node.op == "call_function":
            name = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else node.target.__name__
            _function(name)  # refuses now what could not be loaded
            kwargs = {key: _encoded(argument) for key, argument in node.kwargs.items()}
            last_uses = [used.name for used in node.all_input_nodes if last_user[used] is node]
            steps.append([node.name, name, _encoded(node.args), kwargs, last_uses])
    return steps


def _function(name: str) -> Callable[..., Any]:
    """Returns a size function, or an operator named like `aten.mul.Tensor`. It refuses any that could open a file."""
    if name in SIZE_FUNCTIONS:
        return SIZE_FUNCTIONS[name]
    library, _, qualified = name.partition(".")
    operation, _, overload = qualified.partition(".")
    if library == "aten":
        overloads = getattr(torch.ops.aten, operation, None)
        found = getattr(overloads, overload, None)
        if isinstance(found, torch._ops.OpOverload):
            takes_a_file = any(argument.name == "filename" for argument in found._schema.arguments)
            if not takes_a_file:
                return found
    raise ValueError(f"a network calls {name}, which is not known to be arithmetic")


def _encoded(argument: Any) -> Any:
    """Returns an operator's argument as a JSON value."""
    if isinstance(argument, torch.fx.Node):
        return {"value": argument.name}
    if isinstance(argument, torch.device):
        return {"device": str(argument)}
    if isinstance(argument, NAMED_CONSTANTS):
        return {"constant": str(argument).removeprefix("torch.")}
    return [_encoded(item) for item in argument] if isinstance(argument, list | tuple) else argument


def _decoded(argument: Any) -> Any:
    """Returns the argument that `_encoded` turned into this JSON value."""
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
