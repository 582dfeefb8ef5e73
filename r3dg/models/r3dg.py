"""R3DG: retrieve, rank and reconstruct at different granularities (Zhuang et al., Research 2025).

Shapes are those of `layers`. A length of 0 means that the utterance lacks the modality.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from r3dg.models.config import ModelConfig
from r3dg.models.layers import Encode, Fuse, Rank, retrieve


class Output(NamedTuple):
    logits: Tensor  # (B, classes), or (B, 1) for a score
    reconstruction: Tensor  # (B,), the loss summed over audio and face
    audio_chosen: Tensor  # (B, k, 3): candidate, first step, past-last step; best first
    face_chosen: Tensor


class Branch(nn.Module):
    """Audio or face features (B, T, D) to one vector (B, d), zero where the modality is missing."""

    def __init__(self, config: ModelConfig, features: int, k: int) -> None:
        super().__init__()
        self.config = config
        self.encode = Encode(config, features)
        self.rank = Rank(config, k)
        self.reconstruct = nn.Linear(config.width, config.width)

    def forward(self, features: Tensor, lengths: Tensor, query: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        present, lengths = lengths > 0, lengths.clamp(min=1)
        if self.training and not present.any():  # a batch of text alone
            nothing = features.new_zeros(len(features), self.config.width)
            return nothing, nothing[:, 0], lengths.new_zeros(len(features), self.rank.k, 3)
        states, whole = self.encode(features, lengths)
        candidates, windows = retrieve(states, lengths, self.config)
        if query is None:
            query = (candidates * (windows[..., :1] < lengths[:, None, None])).sum(dim=1)
        blend, chosen = self.rank(candidates, windows, lengths, query)
        error = (
            (self.reconstruct(blend) - (whole.detach() if self.config.fixed_target else whole)).square().mean(dim=-1)
        )
        selection = torch.cat([chosen[..., None], windows.gather(1, chosen[..., None].expand(-1, -1, 2))], dim=-1)
        return blend * present[:, None], error * present, selection


def _initialise(name: str, layer: nn.Linear, *, precomputed_text: bool) -> None:
    """As the authors' two models do. It depends on the text's kind, so leaving a branch out changes nothing else."""
    if name.endswith("qkv") or (precomputed_text and ("encode." in name or name.startswith("text."))):
        nn.init.xavier_uniform_(layer.weight)
    elif not precomputed_text:
        nn.init.normal_(layer.weight, std=0.02)
    elif not name.endswith(".out"):
        return
    nn.init.zeros_(layer.bias)


class R3DG(nn.Module):
    """Text is (B, 1, D), the text encoder's state, or (B, T, D), precomputed features."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        d = config.width
        if "text" in config.modalities:
            self.text = nn.Linear(config.text_dim, d) if config.reads_words else Encode(config, config.text_dim)
            self.fuse_text = Fuse(config)
        if "audio" in config.modalities:
            self.audio = Branch(config, config.audio_dim, config.k_audio)
        if "face" in config.modalities:
            self.face = Branch(config, config.face_dim, config.k_face)
        if len(config.streams) == 2:
            self.fuse_streams = Fuse(config)
        self.head = nn.Linear(d, len(config.classes) or 1)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                _initialise(name, layer, precomputed_text=config.text_model == "features")

    def forward(
        self,
        text: Tensor,
        text_lengths: Tensor,
        audio: Tensor,
        audio_lengths: Tensor,
        face: Tensor,
        face_lengths: Tensor,
    ) -> Output:
        query = None
        if "text" in self.config.modalities:
            query = self.text(text[:, 0]) if self.config.reads_words else self.text(text, text_lengths.clamp(min=1))[1]

        blends, selections = [], []
        reconstruction = torch.zeros_like(text_lengths, dtype=torch.float32)
        for name, features, lengths in (("audio", audio, audio_lengths), ("face", face, face_lengths)):
            selection = torch.zeros_like(lengths)[:, None, None].expand(-1, 1, 3)
            if name in self.config.modalities:
                blend, error, selection = getattr(self, name)(features, lengths, query)
                blends.append(blend)
                reconstruction = reconstruction + error
            selections.append(selection)

        if len(blends) == 2:
            # Exactly zero without either, so training these branches leaves text-only scores as they were.
            blends = [self.fuse_streams(*blends) * (audio_lengths + face_lengths > 0)[:, None]]
        if query is not None:
            blends = [self.fuse_text(query, blends[0] if blends else torch.zeros_like(query))]
        return Output(self.head(blends[0]).float(), reconstruction, *selections)
