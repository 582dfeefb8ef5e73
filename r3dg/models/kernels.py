"""Dropout and attention, in forms that train faster on a CPU than PyTorch's own."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout that decides four values with each 64-bit random number, where PyTorch draws one for every value."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and 0 < self.p < 1):
            return super().forward(x)
        random_int64 = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        random_int16 = random_int64.view(torch.int16)[: x.numel()].view(x.shape)
        threshold = int((self.p - 0.5) * 2**16)  # a share p of all int16 values lies below it
        is_kept = random_int16 >= threshold
        return x * is_kept.to(x.dtype).mul_(1 / (1 - self.p))


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Computes scaled dot-product attention, on the CPU never in bfloat16.

    With heads this narrow, the CPU's bfloat16 kernel takes several times as long as its float32 one.
    """
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value, mask, dropout)
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(query.float(), key.float(), value.float(), mask, dropout)
