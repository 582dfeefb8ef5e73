"""A dataset folder for a user's own PyTorch model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from r3dg.datasets.splits import SPLITS
from r3dg.datasets.store import Dataset
from r3dg.models.config import ModelConfig
from r3dg.models.tokens import Tokens
from r3dg.runtime import hub
from r3dg.runtime.batching import pad
from r3dg.runtime.compute import Compute
from r3dg.runtime.settings import check_choice


class UtteranceDataset(torch.utils.data.Dataset):
    """Each item is a manifest row, plus the tensors `audio` and `face` (steps, width) with `_mask` and `_spans`.

    With `context`, the same tensors of the preceding context are there too, as `context_audio` and so on.
    With `text_model`, a hub name or folder, `text_features` (tokens, width) are its last states, with `text_mask`.
    """

    def __init__(
        self, folder: str | Path, split: str | None = None, *, context: bool = False, text_model: str | None = None
    ) -> None:
        if split is not None:
            check_choice("split", split, SPLITS)
        self.dataset = Dataset(folder)
        self.context = context
        self.rows = [row for row in self.dataset.rows if not row["rejected"]]
        if split is not None:
            self.rows = [row for row in self.rows if row["mode"] == split]
        self.text_features = _text_features([row["text"] for row in self.rows], text_model) if text_model else None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self.rows[index]
        arrays = self.dataset.tensors(row)
        if self.context:
            if row["context_shard"]:
                context = self.dataset.read_slot(row["context_shard"], row["context_slot"])
            else:
                context = {name: array[:0] for name, array in arrays.items()}  # no steps, but the same width
            arrays |= {f"context_{name}": array for name, array in context.items()}
        if self.text_features:
            states = self.text_features[index]
            arrays |= {"text_features": states, "text_mask": np.ones(len(states), bool)}
        return row | {name: _to_tensor(array) for name, array in arrays.items()}


def _to_tensor(array: np.ndarray) -> torch.Tensor:
    """Returns the array as a tensor, with float16 widened to float32."""
    return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float16 else array)


def _text_features(texts: Sequence[str], text_model: str) -> list[np.ndarray]:
    """Returns each text's token states, as float16. They are made once, so a DataLoader's workers need no encoder."""
    from r3dg.models.text import TextEncoder, token_states

    config = ModelConfig(text_model=hub.pin(text_model), tuning="frozen")
    encoder = TextEncoder(config)
    tokens = Tokens(config.text_model, config.text_length)
    states_by_index = dict(token_states(encoder, tokens, texts, Compute.choose()))
    return [states_by_index[index].astype(np.float16) for index in range(len(texts))]


def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Joins items of an `UtteranceDataset` into a batch.

    Tensors are padded with zeros, and so masks with False. Numeric labels become a tensor, and all else a list.
    """
    batch: dict[str, Any] = {name: [item[name] for item in items] for name in items[0]}
    for name, values in batch.items():
        if isinstance(values[0], torch.Tensor):
            batch[name] = torch.from_numpy(pad([value.numpy()[None] for value in values]))
    if all(isinstance(label, float) for label in batch["label"]):
        batch["label"] = torch.tensor(batch["label"])
    return batch
