"""Whisper's network as plain functions of its weights. Importing transformers would take longer than most runs."""

import json
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from r3dg.runtime import hub

KeysAndValues = tuple[Tensor, Tensor]  # each (B, heads, T, width of a head)


class WhisperNetwork:
    """Weights go by their names in transformers. In shapes, B counts windows, T counts steps and D is the width."""

    def __init__(self, weights: dict[str, Tensor], config: dict[str, Any]) -> None:
        self.weights = weights
        self.config = config

    @classmethod
    def from_hub(cls, reference: str) -> "WhisperNetwork":
        model = hub.pretrained("WhisperForConditionalGeneration", reference)
        return cls(model.model.state_dict(), model.config.to_dict())

    @classmethod
    def load(cls, folder: Path, device: torch.device, dtype: torch.dtype) -> "WhisperNetwork":
        """Reads a folder that `save_weights` wrote."""
        weights = {name: value.to(device, dtype) for name, value in load_file(folder / "weights").items()}
        return cls(weights, json.loads((folder / "config.json").read_text()))

    def encode(self, mels: Tensor) -> Tensor:
        """Turns spectrograms (B, bands, 2T) into states (B, T, D). In a full window, T is 1500."""
        x = F.gelu(F.conv1d(mels, *self._weight_and_bias("encoder.conv1"), padding=1))
        x = F.gelu(F.conv1d(x, *self._weight_and_bias("encoder.conv2"), stride=2, padding=1)).transpose(1, 2)
        x = x + self._position_embeddings("encoder", 0, x)
        for layer in self._layer_names("encoder"):
            normed = self._layer_norm(f"{layer}.self_attn_layer_norm", x)
            keys_and_values = self._keys_and_values(f"{layer}.self_attn", normed)
            x = x + self._attention(f"{layer}.self_attn", normed, keys_and_values)
            x = x + self._feed_forward(layer, x)
        return self._layer_norm("encoder.layer_norm", x)

    def cross_attention_cache(self, states: Tensor) -> list[KeysAndValues]:
        """Returns the keys and values that each layer of the decoder makes of the encoder's states."""
        return [self._keys_and_values(f"{layer}.encoder_attn", states) for layer in self._layer_names("decoder")]

    def decode(self, tokens: Tensor, cross_cache: list[KeysAndValues], self_cache: list[KeysAndValues]) -> Tensor:
        """Turns a prompt (B, T), or later one more token (B, 1), into states (B, T, D).

        `self_cache` is empty for the prompt. Each call adds its tokens' keys and values to it, in place.
        """
        cached_steps = self_cache[0][0].shape[2] if self_cache else 0
        x = F.embedding(tokens, self.weights["decoder.embed_tokens.weight"])
        x = x + self._position_embeddings("decoder", cached_steps, x)
        for index, layer in enumerate(self._layer_names("decoder")):
            normed = self._layer_norm(f"{layer}.self_attn_layer_norm", x)
            keys, values = self._keys_and_values(f"{layer}.self_attn", normed)
            if cached_steps:
                cached_keys, cached_values = self_cache[index]
                self_cache[index] = torch.cat([cached_keys, keys], 2), torch.cat([cached_values, values], 2)
            else:
                self_cache.append((keys, values))
            x = x + self._attention(f"{layer}.self_attn", normed, self_cache[index], causal=not cached_steps)
            normed = self._layer_norm(f"{layer}.encoder_attn_layer_norm", x)
            x = x + self._attention(f"{layer}.encoder_attn", normed, cross_cache[index])
            x = x + self._feed_forward(layer, x)
        return self._layer_norm("decoder.layer_norm", x)

    def logits(self, states: Tensor) -> Tensor:
        """Turns the decoder's states into the logits of the next token, as float32."""
        return F.linear(states, self.weights["decoder.embed_tokens.weight"]).float()

    def _layer_names(self, half: str) -> list[str]:
        return [f"{half}.layers.{index}" for index in range(self.config[f"{half}_layers"])]

    def _position_embeddings(self, half: str, first_position: int, x: Tensor) -> Tensor:
        # They are looked up, since PyTorch 2.11 cannot export a slice that might reach past the end.
        positions = torch.arange(x.shape[1], device=x.device) + first_position
        return F.embedding(positions, self.weights[f"{half}.embed_positions.weight"])

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor | None]:
        return self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, *self._weight_and_bias(name))

    def _layer_norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self._weight_and_bias(name))

    def _project_to_heads(self, name: str, x: Tensor) -> Tensor:
        """Turns (B, T, D) into (B, heads, T, width of a head)."""
        half = name.partition(".")[0]
        heads = self.config[f"{half}_attention_heads"]
        return self._linear(name, x).unflatten(-1, (heads, -1)).transpose(1, 2)

    def _keys_and_values(self, name: str, x: Tensor) -> KeysAndValues:
        return self._project_to_heads(f"{name}.k_proj", x), self._project_to_heads(f"{name}.v_proj", x)

    def _attention(self, name: str, x: Tensor, keys_and_values: KeysAndValues, *, causal: bool = False) -> Tensor:
        queries = self._project_to_heads(f"{name}.q_proj", x)
        keys, values = keys_and_values
        attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=causal)
        return self._linear(f"{name}.out_proj", attended.transpose(1, 2).flatten(2))

    def _feed_forward(self, layer: str, x: Tensor) -> Tensor:
        normed = self._layer_norm(f"{layer}.final_layer_norm", x)
        hidden = F.gelu(self._linear(f"{layer}.fc1", normed))
        return self._linear(f"{layer}.fc2", hidden)


class ExportedEncoder(nn.Module):
    """Turns a spectrogram into the decoder's cross-attention cache. An exported model takes and gives flat lists."""

    def __init__(self, reference: str) -> None:
        super().__init__()
        self.network = WhisperNetwork.from_hub(reference)

    def forward(self, mels: Tensor) -> list[Tensor]:
        states = self.network.encode(mels)
        return _flattened(self.network.cross_attention_cache(states))


class ExportedDecoder(nn.Module):
    """Takes a token, the cross-attention cache and the self-attention cache. Returns logits and the grown cache."""

    def __init__(self, reference: str) -> None:
        super().__init__()
        self.network = WhisperNetwork.from_hub(reference)

    def forward(self, token: Tensor, *caches: Tensor) -> list[Tensor]:
        pairs = list(zip(caches[::2], caches[1::2], strict=True))
        layers = len(pairs) // 2
        cross_cache, self_cache = pairs[:layers], pairs[layers:]
        states = self.network.decode(token, cross_cache, self_cache)
        return [self.network.logits(states), *_flattened(self_cache)]


def _flattened(cache: list[KeysAndValues]) -> list[Tensor]:
    return [tensor for keys_and_values in cache for tensor in keys_and_values]


def save_weights(reference: str, folder: Path) -> None:
    network = WhisperNetwork.from_hub(reference)
    save_file({name: value.contiguous() for name, value in network.weights.items()}, folder / "weights")
    (folder / "config.json").write_text(json.dumps(network.config))
