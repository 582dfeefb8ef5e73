"""R3DG's steps, in the paper's order: encode, retrieve, rank and fuse.

Shapes: B utterances, T time steps, D input features, d the model's width, J candidates, k chosen.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from r3dg.models.config import ModelConfig
from r3dg.models.kernels import Dropout, attention

LOT_SPREAD = 10


class Block(nn.Module):
    """A transformer block over (B, T, d), with its norms before or after each half."""

    def __init__(self, config: ModelConfig, inner: int, dropout: float, attention_dropout: float, *, pre: bool) -> None:
        super().__init__()
        d = config.width
        self.heads, self.attention_dropout, self.pre = config.heads, attention_dropout, pre
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.feed = nn.Sequential(nn.Linear(d, inner), nn.ReLU(), Dropout(dropout), nn.Linear(inner, d))
        self.first_norm, self.second_norm = nn.LayerNorm(d), nn.LayerNorm(d)
        self.drop = Dropout(dropout)

    def attend(self, x: Tensor, keys: Tensor | None) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = None if keys is None else keys[:, None, None].expand(-1, 1, x.shape[1], -1)
        mixed = attention(q, k, v, mask, self.attention_dropout * self.training)
        return self.out(torch.cat(mixed.unbind(dim=1), dim=-1))

    def forward(self, x: Tensor, keys: Tensor | None = None) -> Tensor:
        if self.pre:
            x = x + self.drop(self.attend(self.first_norm(x), keys))
            return x + self.drop(self.feed(self.second_norm(x)))
        x = self.first_norm(x + self.drop(self.attend(x, keys)))
        return self.second_norm(x + self.drop(self.feed(x)))


class Encode(nn.Module):
    """Features (B, T, D) and lengths (B,) to states (B, T, d), and their maximum over time (B, d)."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: ModelConfig, features: int) -> None:
        super().__init__()
        d = config.width
        self.config = config
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        self.convolution = nn.Conv1d(features, d, kernel_size=3, padding=1, bias=False)
        self.drop = Dropout(0.2)
        self.blocks = nn.ModuleList(
            Block(config, 4 * d, 0.3, config.attention_dropout, pre=True) for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(d)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        d = self.config.width
        steps = torch.arange(features.shape[1], device=features.device)
        real = steps < lengths[:, None]
        features = (features - self.mean).div_(self.deviation).mul_(real[..., None])
        if self.config.centre:
            features = (features - features.sum(dim=1, keepdim=True) / lengths[:, None, None]) * real[..., None]
        x = self.convolution(features.transpose(1, 2)).transpose(1, 2)

        angles = (steps[:, None] + 1) * 10000 ** -torch.linspace(0, 1, d // 2, device=x.device)
        position = torch.cat([angles.sin(), angles.cos()], dim=1)
        if not self.config.mask_padding:
            position = position * (x[..., :1] != 0)
        # Standardised features are already as large as the positions; √d would drown those.
        x = self.drop(x * (1 if self.config.standardize else math.sqrt(d)) + position)
        for block in self.blocks:
            x = block(x, real)
        x = self.norm(x)
        return x, x.masked_fill(~real[..., None], -math.inf).amax(dim=1)


def retrieve(states: Tensor, lengths: Tensor, config: ModelConfig) -> tuple[Tensor, Tensor]:
    """Candidates (B, J, d), each the maximum over a window, and the windows' first and past-last steps (B, J, 2)."""
    batch, steps, _ = states.shape
    device = states.device
    if config.retrieval == "steps":
        first = torch.arange(steps, device=device).expand(batch, -1)
        return states, torch.stack([first, first + 1], dim=-1)
    candidates, windows = [], []
    for count in config.granularities:
        index = torch.arange(count, device=device)
        first = index * lengths[:, None] // count
        past = ((index + 1) * lengths[:, None] + count - 1) // count
        # Every window is read at the longest one's size; repeating its last step leaves the maximum alone.
        rows = torch.minimum(first[..., None] + torch.arange(steps // count + 2, device=device), past[..., None] - 1)
        rows = rows + torch.arange(batch, device=device)[:, None, None] * steps
        candidates.append(F.embedding(rows, states.flatten(0, 1)).max(dim=2).values)
        windows.append(torch.stack([first, past], dim=-1))
    return torch.cat(candidates, dim=1), torch.cat(windows, dim=1)


class Rank(nn.Module):
    """Blends the k candidates most like the query (B, d) into one vector (B, d); also gives their indices (B, k)."""

    lots: Tensor

    def __init__(self, config: ModelConfig, k: int) -> None:
        super().__init__()
        self.config = config
        self.k = sum(config.granularities) if config.ranking == "all" else k
        self.weights = nn.Parameter(torch.zeros(self.k))
        if config.ranking == "random":
            self.register_buffer("lots", torch.rand(sum(config.granularities)))

    def forward(self, candidates: Tensor, windows: Tensor, lengths: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        units = F.normalize(candidates.float(), dim=-1)
        chosen = self.choose(units.detach(), windows, lengths, query.detach().float())
        logits = self.weights.expand(units.shape[0], -1)
        if self.config.rank_weights == "random":
            logits = torch.randn_like(logits) * self.training  # when scoring, their expectation: equal weights
        if self.config.retrieval == "steps":
            logits = logits.masked_fill(torch.arange(self.k, device=units.device) >= lengths[:, None], -math.inf)
        return (logits.softmax(dim=-1)[..., None] * _rows(units, chosen)).sum(dim=1), chosen

    def choose(self, units: Tensor, windows: Tensor, lengths: Tensor, query: Tensor) -> Tensor:
        """Greedily, so that ties go to the lowest index and each choice can hold back its look-alikes."""
        index = torch.arange(units.shape[1], device=units.device)
        if self.config.ranking == "all":
            return index.expand(units.shape[0], -1)
        merit = (units * F.normalize(query, dim=-1)[:, None]).sum(dim=-1)
        if self.config.ranking == "random":
            # In scoring, the utterance's own features draw the lots: another choice for each, and always the same.
            seeds = units.abs().sum(dim=(1, 2))[:, None] * LOT_SPREAD
            merit = torch.rand_like(merit) if self.training else (self.lots * seeds) % 1
        merit = merit.masked_fill(windows[..., 0] >= lengths[:, None], -math.inf)
        if not self.config.diversity and self.config.retrieval == "windows":  # the same in one step
            if torch.onnx.is_in_onnx_export():  # it cannot sort stably, but its top k are in that order
                return merit.topk(self.k).indices
            return merit.argsort(dim=1, descending=True, stable=True)[:, : self.k]
        penalty, chosen = torch.zeros_like(merit), []
        for _ in range(self.k):
            best = (merit - self.config.diversity * penalty).argmax(dim=1, keepdim=True)
            chosen.append(best)
            merit = merit.masked_fill(index == best, -math.inf)
            if self.config.diversity:
                likeness = (units * _rows(units, best)).sum(dim=-1).clamp(min=0)
                penalty = torch.maximum(penalty, _overlap(windows, _rows(windows, best)) * likeness)
        return torch.cat(chosen, dim=1)


def _rows(values: Tensor, index: Tensor) -> Tensor:
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[-1]))


def _overlap(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of windows (..., 2)."""
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    return (low[..., 1] - high[..., 0]).clamp(min=0) / (high[..., 1] - low[..., 0])


class Fuse(nn.Module):
    """Two vectors (B, d) attend to each other as two tokens and become one (B, d)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(config, config.fusion_width, 0.1, 0.1, pre=False) for _ in range(2)))
        self.merge = nn.Sequential(nn.Linear(2 * config.width, config.width), Dropout(0.3), nn.ReLU())

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self.merge(self.blocks(torch.stack([first.float(), second.float()], dim=1)).flatten(1))
