"""A dataset folder for a user's own PyTorch model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from r3dg.datasets.splits import SPLITS
from r3dg.datasets.store import Dataset
from r3dg.models.config import STREAMS
from r3dg.pipeline.features import TENSORS
from r3dg.runtime.batching import pad
from r3dg.runtime.settings import check_choice


class UtteranceDataset(torch.utils.data.Dataset):
    """Each item is a manifest row, plus the tensors `audio` and `face` (steps, width) with `_mask` and `_spans`.

    With `context`, the same tensors of the preceding context are there too, as `context_audio` and so on.
    """

    def __init__(self, folder: str | Path, split: str | None = None, *, context: bool = False) -> None:
        if split is not None:
            check_choice("split", split, SPLITS)
        self.dataset, self.context = Dataset(folder), context
        self.rows = [row for row in self.dataset.rows if split in (None, row["mode"])]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self.rows[index]
        arrays = self.dataset.tensors(row)
        if self.context:
            before = self.dataset.tensors(row, "context_") if row["context_shard"] else None
            arrays |= {f"context_{name}": before[name] if before else arrays[name][:0] for name in TENSORS}
        return row | {
            name: torch.from_numpy(array.astype(np.float32) if name.endswith(STREAMS) else array)
            for name, array in arrays.items()
        }


def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Pads tensors with zeros, and so masks with False. Numeric labels become a tensor, and the rest lists."""
    batch: dict[str, Any] = {name: [item[name] for item in items] for name in items[0]}
    for name, values in batch.items():
        if isinstance(values[0], torch.Tensor):
            batch[name] = torch.from_numpy(pad([value.numpy()[None] for value in values]))
    if all(isinstance(label, float) for label in batch["label"]):
        batch["label"] = torch.tensor(batch["label"])
    return batch
