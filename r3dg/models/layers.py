"""R3DG's steps, in the paper's order: encode, retrieve, rank and fuse. `r3dg.py` connects them.

Shapes:
    B  utterances in the batch
    T  time steps, with padding
    D  input features
    d  the model's width
    J  candidates
    k  candidates that are chosen

A candidate summarises a span of time steps, which the paper and `--retrieval` call a window. A span is two numbers:
its first step, and the step after its last.

Checkpoints store weights under the attribute names of these modules, so those names cannot change.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from r3dg.models.config import ModelConfig
from r3dg.models.kernels import Dropout, attention

HASH_SCALE = 10  # under --ranking random, it makes similar utterances choose different candidates


class TransformerBlock(nn.Module):
    """Self-attention and then a feed-forward network, each with a residual connection: (B, T, d) to (B, T, d)."""

    def __init__(
        self, config: ModelConfig, inner_width: int, *, dropout: float, attention_dropout: float, pre_norm: bool
    ) -> None:
        super().__init__()
        d = config.width
        self.heads = config.heads
        self.attention_dropout = attention_dropout
        self.pre_norm = pre_norm
        self.qkv = nn.Linear(d, 3 * d)
        self.out = nn.Linear(d, d)
        self.feed = nn.Sequential(nn.Linear(d, inner_width), nn.ReLU(), Dropout(dropout), nn.Linear(inner_width, d))
        self.first_norm = nn.LayerNorm(d)
        self.second_norm = nn.LayerNorm(d)
        self.drop = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` (B, T) is False at the padding, which no step attends to."""
        if self.pre_norm:
            x = x + self.drop(self._self_attention(self.first_norm(x), mask))
            return x + self.drop(self.feed(self.second_norm(x)))
        x = self.first_norm(x + self.drop(self._self_attention(x, mask)))
        return self.second_norm(x + self.drop(self.feed(x)))

    def _self_attention(self, x: Tensor, mask: Tensor | None) -> Tensor:
        packed = self.qkv(x).unflatten(-1, (3, self.heads, -1))  # (B, T, 3, heads, d / heads)
        query, key, value = packed.permute(2, 0, 3, 1, 4)  # each (B, heads, T, d / heads)
        if mask is not None:
            mask = mask[:, None, None].expand(-1, 1, x.shape[1], -1)  # (B, 1, T, T)
        dropout = self.attention_dropout if self.training else 0.0
        by_head = attention(query, key, value, mask, dropout)
        return self.out(torch.cat(by_head.unbind(dim=1), dim=-1))


class Encode(nn.Module):
    """The sequence encoder: a convolution over time, sinusoidal positions and transformer blocks."""

    # Of each input feature, (D,). Under --standardize, training sets them from its data.
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: ModelConfig, feature_count: int) -> None:
        super().__init__()
        d = config.width
        self.config = config
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("deviation", torch.ones(feature_count))
        self.convolution = nn.Conv1d(feature_count, d, kernel_size=3, padding=1, bias=False)
        self.drop = Dropout(0.2)
        self.blocks = nn.ModuleList(
            TransformerBlock(config, 4 * d, dropout=0.3, attention_dropout=config.attention_dropout, pre_norm=True)
            for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(d)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Turns features (B, T, D) and lengths (B,) into states (B, T, d), and their maximum over time (B, d)."""
        d = self.config.width
        steps = torch.arange(features.shape[1], device=features.device)
        mask = steps < lengths[:, None]  # (B, T), False at the padding

        features = (features - self.mean).div_(self.deviation).mul_(mask[..., None])
        if self.config.centre:
            utterance_mean = features.sum(dim=1, keepdim=True) / lengths[:, None, None]
            features = (features - utterance_mean) * mask[..., None]
        x = self.convolution(features.transpose(1, 2)).transpose(1, 2)

        positions = _sinusoidal_positions(steps, d)
        if not self.config.mask_padding:  # the authors' code knows padding by a zero in the first channel
            positions = positions * (x[..., :1] != 0)
        # Standardised features are already as large as the positions; √d would drown those.
        scale = 1 if self.config.standardize else math.sqrt(d)
        x = self.drop(x * scale + positions)

        for block in self.blocks:
            x = block(x, mask)
        states = self.norm(x)
        global_max = states.masked_fill(~mask[..., None], -math.inf).amax(dim=1)
        return states, global_max


def _sinusoidal_positions(steps: Tensor, d: int) -> Tensor:
    """Returns an encoding (T, d) of the steps (T,), counted from 1: all the sines, and then all the cosines."""
    times = steps[:, None] + 1
    frequencies = 10000 ** -torch.linspace(0, 1, d // 2, device=steps.device)
    angles = times * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def retrieve(states: Tensor, lengths: Tensor, config: ModelConfig) -> tuple[Tensor, Tensor]:
    """Turns states (B, T, d) and lengths (B,) into candidates (B, J, d) and their spans (B, J, 2).

    Each granularity g cuts an utterance into g spans, and a candidate is the maximum over one span. So J is the sum of
    the granularities. Under --retrieval steps, each time step is a candidate, and J is T.
    """
    batch_size, step_count, _ = states.shape
    device = states.device
    if config.retrieval == "steps":
        starts = torch.arange(step_count, device=device).expand(batch_size, -1)
        return states, torch.stack([starts, starts + 1], dim=-1)

    candidates, spans = [], []
    for granularity in config.granularities:
        index = torch.arange(granularity, device=device)
        starts = index * lengths[:, None] // granularity  # (B, g), rounded down
        ends = ((index + 1) * lengths[:, None] + granularity - 1) // granularity  # (B, g), rounded up
        # Every span is read at the longest one's size; repeating its last step leaves the maximum alone.
        steps = starts[..., None] + torch.arange(step_count // granularity + 2, device=device)  # (B, g, longest)
        steps = torch.minimum(steps, ends[..., None] - 1)
        rows = steps + torch.arange(batch_size, device=device)[:, None, None] * step_count  # among all B × T states
        span_states = F.embedding(rows, states.flatten(0, 1))  # (B, g, longest, d)
        candidates.append(span_states.max(dim=2).values)
        spans.append(torch.stack([starts, ends], dim=-1))
    return torch.cat(candidates, dim=1), torch.cat(spans, dim=1)


class Rank(nn.Module):
    """Chooses the k candidates that are most similar to a query, and adds them up with a weight for each rank."""

    lots: Tensor  # (J,): under --ranking random, a fixed random number for each candidate

    def __init__(self, config: ModelConfig, k: int) -> None:
        super().__init__()
        self.config = config
        self.k = sum(config.granularities) if config.ranking == "all" else k
        self.weights = nn.Parameter(torch.zeros(self.k))
        if config.ranking == "random":
            self.register_buffer("lots", torch.rand(sum(config.granularities)))

    def forward(self, candidates: Tensor, spans: Tensor, lengths: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the weighted sum (B, d) of the chosen candidates, and their indices (B, k), best first.

        It takes candidates (B, J, d), their spans (B, J, 2), the utterances' lengths (B,) and the query (B, d).
        """
        unit_vectors = F.normalize(candidates.float(), dim=-1)
        chosen = self._choose(unit_vectors.detach(), spans, lengths, query.detach().float())

        rank_logits = self.weights.expand(unit_vectors.shape[0], -1)  # (B, k)
        if self.config.rank_weights == "random":
            # In scoring they are multiplied by zero, which gives their expectation: equal weights.
            rank_logits = torch.randn_like(rank_logits) * self.training
        if self.config.retrieval == "steps":  # a short utterance has fewer than k candidates
            is_padding = torch.arange(self.k, device=unit_vectors.device) >= lengths[:, None]
            rank_logits = rank_logits.masked_fill(is_padding, -math.inf)
        rank_weights = rank_logits.softmax(dim=-1)[..., None]
        return (rank_weights * take_rows(unit_vectors, chosen)).sum(dim=1), chosen

    def _choose(self, unit_vectors: Tensor, spans: Tensor, lengths: Tensor, query: Tensor) -> Tensor:
        """Returns the indices (B, k) of the best candidates. Ties go to the lowest index."""
        index = torch.arange(unit_vectors.shape[1], device=unit_vectors.device)
        if self.config.ranking == "all":
            return index.expand(unit_vectors.shape[0], -1)

        scores = (unit_vectors * F.normalize(query, dim=-1)[:, None]).sum(dim=-1)  # (B, J) cosine similarities
        if self.config.ranking == "random":
            scores = torch.rand_like(scores) if self.training else self._hashed_scores(unit_vectors)
        is_padding = spans[..., 0] >= lengths[:, None]
        scores = scores.masked_fill(is_padding, -math.inf)

        if self.config.diversity or self.config.retrieval == "steps":
            return self._choose_greedily(scores, unit_vectors, spans, index)
        # Without a penalty, one sort makes the same choice.
        if torch.onnx.is_in_onnx_export():  # ONNX cannot sort stably, but its top k are in that order
            return scores.topk(self.k).indices
        return scores.argsort(dim=1, descending=True, stable=True)[:, : self.k]

    def _hashed_scores(self, unit_vectors: Tensor) -> Tensor:
        """Returns scores (B, J) that look random and differ between utterances, but are the same in every run."""
        seeds = unit_vectors.abs().sum(dim=(1, 2))[:, None] * HASH_SCALE
        return (self.lots * seeds) % 1

    def _choose_greedily(self, scores: Tensor, unit_vectors: Tensor, spans: Tensor, index: Tensor) -> Tensor:
        """Chooses one candidate at a time, with a penalty on any that overlaps and resembles an earlier choice.

        `index` (J,) numbers the candidates.
        """
        penalty = torch.zeros_like(scores)
        chosen = []
        for _ in range(self.k):
            best = (scores - self.config.diversity * penalty).argmax(dim=1, keepdim=True)  # (B, 1)
            chosen.append(best)
            scores = scores.masked_fill(index == best, -math.inf)
            if self.config.diversity:
                similarity = (unit_vectors * take_rows(unit_vectors, best)).sum(dim=-1).clamp(min=0)
                overlap = _intersection_over_union(spans, take_rows(spans, best))
                penalty = torch.maximum(penalty, overlap * similarity)
        return torch.cat(chosen, dim=1)


def take_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Returns the rows (B, k, n) of `values` (B, J, n) at `indices` (B, k)."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))


def _intersection_over_union(spans: Tensor, other_spans: Tensor) -> Tensor:
    """Returns how much spans (..., 2) overlap, from 0 to 1."""
    earlier = torch.minimum(spans, other_spans)  # the earlier start, and the earlier end
    later = torch.maximum(spans, other_spans)
    intersection = (earlier[..., 1] - later[..., 0]).clamp(min=0)
    union = later[..., 1] - earlier[..., 0]
    return intersection / union


class Fuse(nn.Module):
    """Two vectors (B, d) attend to each other as two tokens and become one (B, d)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        blocks = [
            TransformerBlock(config, config.fusion_width, dropout=0.1, attention_dropout=0.1, pre_norm=False)
            for _ in range(2)
        ]
        self.blocks = nn.Sequential(*blocks)
        self.merge = nn.Sequential(nn.Linear(2 * config.width, config.width), Dropout(0.3), nn.ReLU())

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        tokens = torch.stack([first.float(), second.float()], dim=1)  # (B, 2, d)
        side_by_side = self.blocks(tokens).flatten(1)  # (B, 2d)
        return self.merge(side_by_side)
