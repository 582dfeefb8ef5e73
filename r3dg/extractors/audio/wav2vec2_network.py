"""A wav2vec2 model in two halves, rearranged so that padding and batch mates cannot change its output."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface


class Front(nn.Module):
    """Turns chunks of sound (B, S) into convolution features (B, S // 320, C).

    wav2vec2-base normalises its first convolution over the whole input. That convolution is linear, so its
    statistics follow from the mean (B, K) and covariance (B, K, K) of the input's K-sample frames. Given those,
    the sound can pass in small chunks that stay in the processor's cache. Convolutions are written as matrix
    products, which have fast 8-bit kernels.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.layers = model.base_model.feature_extractor.conv_layers
        self.matrices = nn.ParameterList(layer.conv.weight.permute(2, 1, 0).flatten(0, 1) for layer in self.layers)

    def forward(self, chunks: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
        x = chunks[..., None].to(self.matrices[0].dtype)
        for layer, matrix in zip(self.layers, self.matrices, strict=True):
            frames = _unfolded(x, layer.conv)
            norm = getattr(layer, "layer_norm", None)
            if isinstance(norm, nn.GroupNorm):
                x = _convolve_and_normalise(frames, matrix, norm, mean, covariance)
            else:
                x = frames @ matrix
                if layer.conv.bias is not None:
                    x = x + layer.conv.bias
                if norm is not None:
                    x = norm(x)
            x = layer.activation(x)
        return x


def _unfolded(x: Tensor, convolution: nn.Conv1d) -> Tensor:
    """Turns (B, T, C) into (B, positions, kernel × C): the frame that the convolution sees at each position."""
    (kernel,) = convolution.kernel_size
    (stride,) = convolution.stride
    frame_starts = torch.arange(0, x.shape[1] - kernel + 1, stride, device=x.device)[:, None]
    indices = (frame_starts + torch.arange(kernel, device=x.device)).flatten()
    return x.index_select(1, indices).reshape(x.shape[0], -1, kernel * convolution.in_channels)


def _convolve_and_normalise(
    frames: Tensor, matrix: Tensor, norm: nn.GroupNorm, mean: Tensor, covariance: Tensor
) -> Tensor:
    """Applies the first convolution and its norm, given the mean and covariance of the whole sound's frames."""
    weight_products = (matrix.float()[:, None] * matrix.float()).flatten(0, 1)
    variance = (covariance.flatten(1)[..., None] * weight_products).sum(dim=1, keepdim=True)
    scaled_matrix = matrix * (norm.weight * torch.rsqrt(variance.clamp(min=0) + norm.eps))
    centred = frames - mean[:, None].to(frames.dtype)
    return centred @ scaled_matrix.to(frames.dtype) + norm.bias


class Encoder(nn.Module):
    """Turns convolution features (B, T, C) and their lengths (B,) into the mean output of `layers` (B, T, D).

    With `logits`, a second output holds the CTC head's log probabilities (B, T, tokens).
    The layers' mean tells emotions as well as all of them side by side, in a fraction of the space.
    """

    def __init__(self, model: Any, layers: Sequence[int], *, logits: bool, padded: bool) -> None:
        super().__init__()
        self.padded = padded
        if not padded:
            # When exporting, transformers would build a mask that hides nothing, and rule out the fast kernel.
            AttentionInterface.register("unmasked", _unmasked_attention)
            model.set_attn_implementation("unmasked")
        self.projection = model.base_model.feature_projection
        self.encoder = model.base_model.encoder
        self.head = model.lm_head if logits else None
        self.layers = layers or (1,)  # the first output is always there, even if nobody reads it
        if not logits:
            del self.encoder.layers[max(layers) :]
        nn.utils.parametrize.remove_parametrizations(self.encoder.pos_conv_embed.conv, "weight")

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        layer_outputs: list[Tensor] = []

        def keep_output(_module: nn.Module, _inputs: Any, output: Any) -> None:
            layer_outputs.append(_first(output))

        is_real_step = torch.arange(features.shape[1], device=features.device) < lengths[:, None]
        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(self.encoder.layers[layer - 1].register_forward_hook(keep_output))
            projected = _first(self.projection(features))
            last_states = self.encoder(projected, attention_mask=is_real_step if self.padded else None)[0]
        logits = self.head(last_states).float().log_softmax(dim=-1) if self.head else None
        mean_output = torch.stack(layer_outputs).mean(dim=0)
        return (mean_output,) if logits is None else (mean_output, logits)


def _unmasked_attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any
) -> tuple[Tensor, None]:
    return nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2), None


def _first(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Returns a module's main output, which transformers gives alone or first in a tuple."""
    return output[0] if isinstance(output, tuple) else output
