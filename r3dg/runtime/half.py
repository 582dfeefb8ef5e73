"""Half precision on the CPU, with a GPU's arithmetic. It is what `R3DG_BATCHED=half` computes with."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

PRODUCTS = {"addmm", "bmm", "conv1d", "conv2d", "convolution", "linear", "matmul", "mm", "scaled_dot_product_attention"}


class EmulatedTensorCores(TorchFunctionMode):
    """A mode in which products of float16 tensors are summed in float32 and rounded back, as on a GPU.

    Most processors' own float16 kernels are very slow.
    """

    def __torch_function__(
        self, function: Callable[..., Any], _types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_product = function.__name__.partition(".")[0] in PRODUCTS
        # Operands of mixed precision go to PyTorch as they are, which refuses them as it does on a GPU.
        if not is_product or _float_types((args, kwargs)) != {torch.float16}:
            return function(*args, **kwargs)
        wide_args, wide_kwargs = tree_map_only(torch.Tensor, _widened, (args, kwargs))
        return function(*wide_args, **wide_kwargs).half()


def _float_types(arguments: object) -> set[torch.dtype]:
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    return {tensor.dtype for tensor in tensors if tensor.is_floating_point()}


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
