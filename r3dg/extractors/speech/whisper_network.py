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
    def __init__(self, weights: dict[str, Tensor], config: dict[str, Any]) -> None:
        self.weights, self.config = weights, config

    @classmethod
    def from_hub(cls, reference: str) -> "WhisperNetwork":
        model = hub.pretrained("WhisperForConditionalGeneration", reference)
        return cls(model.model.state_dict(), model.config.to_dict())

    @classmethod
    def load(cls, folder: Path, device: torch.device, dtype: torch.dtype) -> "WhisperNetwork":
        weights = {name: value.to(device, dtype) for name, value in load_file(folder / "weights").items()}
        return cls(weights, json.loads((folder / "config.json").read_text()))

    def encode(self, mels: Tensor) -> Tensor:
        """(B, bands, 2T) to states (B, T, D). A full window has 1500."""
        x = F.gelu(F.conv1d(mels, *self._pair("encoder.conv1"), padding=1))
        x = F.gelu(F.conv1d(x, *self._pair("encoder.conv2"), stride=2, padding=1)).transpose(1, 2)
        x = x + self._positions("encoder", 0, x)
        for layer in self._layers("encoder"):
            normed = self._norm(f"{layer}.self_attn_layer_norm", x)
            x = x + self._attend(f"{layer}.self_attn", normed, self._remembered(f"{layer}.self_attn", normed))
            x = x + self._feed(layer, x)
        return self._norm("encoder.layer_norm", x)

    def listened(self, states: Tensor) -> list[KeysAndValues]:
        """What each layer of the decoder takes from the encoder's states."""
        return [self._remembered(f"{layer}.encoder_attn", states) for layer in self._layers("decoder")]

    def decode(self, ids: Tensor, sound: list[KeysAndValues], written: list[KeysAndValues]) -> Tensor:
        """A prompt (B, T), or else one more token, to states (B, T, D). `written` starts empty, and grows here."""
        before = written[0][0].shape[2] if written else 0
        x = F.embedding(ids, self.weights["decoder.embed_tokens.weight"])
        x = x + self._positions("decoder", before, x)
        for index, layer in enumerate(self._layers("decoder")):
            normed = self._norm(f"{layer}.self_attn_layer_norm", x)
            keys, values = self._remembered(f"{layer}.self_attn", normed)
            if before:
                written[index] = torch.cat([written[index][0], keys], 2), torch.cat([written[index][1], values], 2)
            else:
                written.append((keys, values))
            x = x + self._attend(f"{layer}.self_attn", normed, written[index], causal=not before)
            x = x + self._attend(
                f"{layer}.encoder_attn", self._norm(f"{layer}.encoder_attn_layer_norm", x), sound[index]
            )
            x = x + self._feed(layer, x)
        return self._norm("decoder.layer_norm", x)

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.weights["decoder.embed_tokens.weight"]).float()

    def _layers(self, half: str) -> list[str]:
        return [f"{half}.layers.{index}" for index in range(self.config[f"{half}_layers"])]

    def _positions(self, half: str, first: int, x: Tensor) -> Tensor:
        """Looked up, since PyTorch 2.11 cannot export a slice that might reach past the end."""
        places = torch.arange(x.shape[1], device=x.device) + first
        return F.embedding(places, self.weights[f"{half}.embed_positions.weight"])

    def _pair(self, name: str) -> tuple[Tensor, Tensor | None]:
        return self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self._pair(name))

    def _heads(self, name: str, x: Tensor) -> Tensor:
        count = self.config[f"{name.partition('.')[0]}_attention_heads"]
        return F.linear(x, *self._pair(name)).unflatten(-1, (count, -1)).transpose(1, 2)

    def _remembered(self, name: str, x: Tensor) -> KeysAndValues:
        return self._heads(f"{name}.k_proj", x), self._heads(f"{name}.v_proj", x)

    def _attend(self, name: str, x: Tensor, memory: KeysAndValues, *, causal: bool = False) -> Tensor:
        mixed = F.scaled_dot_product_attention(self._heads(f"{name}.q_proj", x), *memory, is_causal=causal)
        return F.linear(mixed.transpose(1, 2).flatten(2), *self._pair(f"{name}.out_proj"))

    def _feed(self, layer: str, x: Tensor) -> Tensor:
        inner = F.gelu(F.linear(self._norm(f"{layer}.final_layer_norm", x), *self._pair(f"{layer}.fc1")))
        return F.linear(inner, *self._pair(f"{layer}.fc2"))


class Listener(nn.Module):
    """For export: a mel to each decoder layer's keys and values, in one row."""

    def __init__(self, reference: str) -> None:
        super().__init__()
        self.network = WhisperNetwork.from_hub(reference)

    def forward(self, mels: Tensor) -> list[Tensor]:
        return [tensor for pair in self.network.listened(self.network.encode(mels)) for tensor in pair]


class Writer(nn.Module):
    """For export: a token, the listener's output and the earlier tokens' keys and values, to logits and those grown."""

    def __init__(self, reference: str) -> None:
        super().__init__()
        self.network = WhisperNetwork.from_hub(reference)

    def forward(self, token: Tensor, *memory: Tensor) -> list[Tensor]:
        pairs = list(zip(memory[::2], memory[1::2], strict=True))
        sound, written = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
        logits = self.network.logits(self.network.decode(token, sound, written))
        return [logits, *(tensor for pair in written for tensor in pair)]


def save_weights(reference: str, folder: Path) -> None:
    network = WhisperNetwork.from_hub(reference)
    save_file({name: value.contiguous() for name, value in network.weights.items()}, folder / "weights")
    (folder / "config.json").write_text(json.dumps(network.config))
