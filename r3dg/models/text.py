"""A pretrained text encoder from the Hugging Face hub, and the part of it that training changes."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from r3dg.models.config import ModelConfig
from r3dg.models.samples import Sample
from r3dg.models.tokens import Tokens
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute, autocast

BATCH_SIZE = 32


class TextEncoder(nn.Module):
    """Turns token ids, attention mask and segment ids, each (B, L), into one state (B, 1, D) for each text."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.tuning = config.tuning
        self.pooling = config.text_pooling
        self.encoder = hub.pretrained("AutoModel", config.text_model)
        self.encoder.pooler = None
        self.width: int = self.encoder.config.hidden_size
        self.has_segments = getattr(self.encoder.config, "type_vocab_size", 0) > 1
        if self.tuning == "adapter":
            from peft import LoraConfig, get_peft_model

            lora = LoraConfig(r=config.adapter_rank, lora_alpha=2 * config.adapter_rank, target_modules="all-linear")
            self.encoder = get_peft_model(self.encoder, lora)
        elif self.tuning == "frozen":
            self.encoder.requires_grad_(False)

    def states(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        """Returns the last layer's state of every token (B, L, D)."""
        extra = {"token_type_ids": segments} if self.has_segments else {}
        return self.encoder(input_ids=ids, attention_mask=mask, **extra).last_hidden_state

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        states = self.states(ids, mask, segments).float()
        if self.pooling == "first":
            return states[:, :1]
        total = (states * mask[..., None]).sum(dim=1, keepdim=True)
        token_count = mask.sum(dim=1)[:, None, None]
        return total / token_count

    def trained_weights(self) -> dict[str, Tensor]:
        """Returns the weights that training changes, which a checkpoint must store because the hub lacks them."""
        if self.tuning == "adapter":
            from peft import get_peft_model_state_dict

            return get_peft_model_state_dict(self.encoder, save_embedding_layers=False)
        return self.encoder.state_dict() if self.tuning == "full" else {}

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Loads what `trained_weights` returned."""
        if weights.keys() != self.trained_weights().keys():
            raise RuntimeError("its text weights do not fit its text model")
        if self.tuning == "adapter":
            from peft import set_peft_model_state_dict

            set_peft_model_state_dict(self.encoder, weights)
        elif self.tuning == "full":
            self.encoder.load_state_dict(weights)


def token_states(
    encoder: TextEncoder, tokens: Tokens, texts: Sequence[str], compute: Compute
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each text's index and its tokens' states (tokens, D), shortest first, so that batches pad little."""
    encoder.eval().to(compute.device)
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    for first in range(0, len(order), BATCH_SIZE):
        batch = order[first : first + BATCH_SIZE]
        ids, mask, segments = tokens([Sample(texts[index]) for index in batch])
        inputs = [torch.from_numpy(array).to(compute.device) for array in (ids, mask, segments)]
        with torch.no_grad(), autocast(compute):
            states = encoder.states(*inputs)
        for index, rows, length in zip(batch, states.float().cpu().numpy(), mask.sum(axis=1), strict=True):
            yield index, rows[:length]
