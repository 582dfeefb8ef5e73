"""A wav2vec2 model in two halves, rearranged so that padding and batch mates cannot change its output."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface


class Front(nn.Module):
    """Pieces of sound (B, S) to convolution features (B, S // 320, C).

    wav2vec2-base normalises its first convolution over the whole input. That convolution is linear, so its
    statistics follow from the mean (B, K) and covariance (B, K, K) of the input's K-sample frames. Given those,
    the sound can pass in small pieces that stay in the processor's cache. Convolutions are written as matrix
    products, which have fast 8-bit kernels.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.layers = model.base_model.feature_extractor.conv_layers
        self.matrices = nn.ParameterList(layer.conv.weight.permute(2, 1, 0).flatten(0, 1) for layer in self.layers)

    def forward(self, pieces: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
        x = pieces[..., None].to(self.matrices[0].dtype)
        for layer, matrix in zip(self.layers, self.matrices, strict=True):
            (kernel,), (stride,) = layer.conv.kernel_size, layer.conv.stride
            rows = torch.arange(0, x.shape[1] - kernel + 1, stride, device=x.device)[:, None]
            rows = (rows + torch.arange(kernel, device=x.device)).flatten()
            frames = x.index_select(1, rows).reshape(x.shape[0], -1, len(matrix))
            norm = getattr(layer, "layer_norm", None)
            if isinstance(norm, nn.GroupNorm):
                pairs = (matrix.float()[:, None] * matrix.float()).flatten(0, 1)
                variance = (covariance.flatten(1)[..., None] * pairs).sum(dim=1, keepdim=True)
                scaled = matrix * (norm.weight * torch.rsqrt(variance.clamp(min=0) + norm.eps))
                x = (frames - mean[:, None].to(x.dtype)) @ scaled.to(x.dtype) + norm.bias
            else:
                x = frames @ matrix if layer.conv.bias is None else frames @ matrix + layer.conv.bias
                x = x if norm is None else norm(x)
            x = layer.activation(x)
        return x


class Encoder(nn.Module):
    """Convolution features (B, T, C) and lengths (B,) to the layers' mean (B, T, D), then letters' log chances.

    Their mean tells emotions as well as all of them side by side, in a fraction of the space.
    """

    def __init__(self, model: Any, layers: Sequence[int], *, letters: bool, padded: bool) -> None:
        super().__init__()
        self.padded = padded
        if not padded:
            # When exporting, transformers would build a mask that hides nothing, and rule out the fast kernel.
            AttentionInterface.register("unmasked", _unmasked_attention)
            model.set_attn_implementation("unmasked")
        self.projection, self.encoder = model.base_model.feature_projection, model.base_model.encoder
        self.head = model.lm_head if letters else None
        self.layers = layers or (1,)
        if not letters:
            del self.encoder.layers[max(layers) :]
        nn.utils.parametrize.remove_parametrizations(self.encoder.pos_conv_embed.conv, "weight")

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        outputs: list[Tensor] = []
        real = torch.arange(features.shape[1], device=features.device) < lengths[:, None]
        with ExitStack() as hooks:
            for layer in self.layers:
                hook = self.encoder.layers[layer - 1].register_forward_hook(
                    lambda _module, _inputs, output: outputs.append(_first(output))
                )
                hooks.enter_context(hook)
            last = self.encoder(_first(self.projection(features)), attention_mask=real if self.padded else None)[0]
        letters = [self.head(last).float().log_softmax(dim=-1)] if self.head else []
        return torch.stack(outputs).mean(dim=0), *letters


def _unmasked_attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any
) -> tuple[Tensor, None]:
    return nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2), None


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
