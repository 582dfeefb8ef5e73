"""A hub text encoder, and the part of it that training changes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.models.tokens import Tokens
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute, autocast

BATCH = 32


class TextEncoder(nn.Module):
    """Token ids, attention mask and segment ids (B, L) to one state (B, 1, D)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.tuning, self.pooling = config.tuning, config.text_pooling
        self.encoder = hub.pretrained("AutoModel", config.text_model)
        self.encoder.pooler = None
        self.width: int = self.encoder.config.hidden_size
        self.has_segments = getattr(self.encoder.config, "type_vocab_size", 0) > 1
        if self.tuning == "adapter":
            from peft import LoraConfig, get_peft_model

            rank = config.adapter_rank
            self.encoder = get_peft_model(
                self.encoder, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            )
        elif self.tuning == "frozen":
            self.encoder.requires_grad_(False)

    def states(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        extra = {"token_type_ids": segments} if self.has_segments else {}
        return self.encoder(input_ids=ids, attention_mask=mask, **extra).last_hidden_state

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        states = self.states(ids, mask, segments).float()
        if self.pooling == "first":
            return states[:, :1]
        return (states * mask[..., None]).sum(dim=1, keepdim=True) / mask.sum(dim=1)[:, None, None]

    def learned(self) -> dict[str, Tensor]:
        """The weights that the hub does not have."""
        if self.tuning == "adapter":
            from peft import get_peft_model_state_dict

            return get_peft_model_state_dict(self.encoder, save_embedding_layers=False)
        return self.encoder.state_dict() if self.tuning == "full" else {}

    def restore(self, weights: dict[str, Tensor]) -> None:
        if weights.keys() != self.learned().keys():
            raise RuntimeError("its text weights do not fit its text model")
        if self.tuning == "adapter":
            from peft import set_peft_model_state_dict

            set_peft_model_state_dict(self.encoder, weights)
        elif self.tuning == "full":
            self.encoder.load_state_dict(weights)


def token_states(
    encoder: TextEncoder, tokens: Tokens, texts: Sequence[str], compute: Compute
) -> Iterator[tuple[int, np.ndarray]]:
    """Each text's index and states (tokens, D), in batches of similar lengths."""
    encoder.eval().to(compute.device)
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    for first in range(0, len(order), BATCH):
        batch = order[first : first + BATCH]
        ids, mask, segments = tokens([Sample(texts[index]) for index in batch])
        with torch.no_grad(), autocast(compute):
            states = encoder.states(*(torch.from_numpy(array).to(compute.device) for array in (ids, mask, segments)))
        for index, rows, length in zip(batch, states.float().cpu().numpy(), mask.sum(axis=1), strict=True):
            yield index, rows[:length]
