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
from r3dg.pipeline.features import TENSORS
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
        self.dataset, self.context = Dataset(folder), context
        self.rows = [row for row in self.dataset.kept_rows if split in (None, row["mode"])]
        self.text_features = _text_features([row["text"] for row in self.rows], text_model) if text_model else None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self.rows[index]
        arrays = self.dataset.tensors(row)
        if self.context:
            before = self.dataset.tensors(row, "context_") if row["context_shard"] else None
            arrays |= {f"context_{name}": before[name] if before else arrays[name][:0] for name in TENSORS}
        if self.text_features:
            states = self.text_features[index]
            arrays |= {"text_features": states, "text_mask": np.ones(len(states), bool)}
        return row | {
            name: torch.from_numpy(array.astype(np.float32) if array.dtype == np.float16 else array)
            for name, array in arrays.items()
        }


def _text_features(texts: Sequence[str], text_model: str) -> list[np.ndarray]:
    """Made once and held as float16, so that a DataLoader's workers need no encoder."""
    from r3dg.models.text import TextEncoder, token_states

    config = ModelConfig(text_model=hub.pin(text_model), tuning="frozen")
    states = token_states(TextEncoder(config), Tokens(config.text_model, config.text_length), texts, Compute.choose())
    return [rows.astype(np.float16) for _, rows in sorted(states, key=lambda pair: pair[0])]


def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Pads tensors with zeros, and so masks with False. Numeric labels become a tensor, and the rest lists."""
    batch: dict[str, Any] = {name: [item[name] for item in items] for name in items[0]}
    for name, values in batch.items():
        if isinstance(values[0], torch.Tensor):
            batch[name] = torch.from_numpy(pad([value.numpy()[None] for value in values]))
    if all(isinstance(label, float) for label in batch["label"]):
        batch["label"] = torch.tensor(batch["label"])
    return batch
