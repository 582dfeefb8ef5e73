"""R3DG: retrieve, rank and reconstruct at different granularities (Zhuang et al., Research 2025).

Shapes are those of `layers`. A length of 0 means that the utterance lacks the modality.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from r3dg.models.config import MODALITIES, ModelConfig
from r3dg.models.layers import Encode, Fuse, Rank, retrieve
from r3dg.records import NEUTRAL

FULL_TRUST = 1.5  # from this many times --caution, a move by the voice and the face counts in full


class Output(NamedTuple):
    logits: Tensor  # (B, classes), or (B, 1) for a score
    reconstruction: Tensor  # (B,), the loss summed over audio and face
    audio_chosen: Tensor  # (B, k, 3): candidate, first step, past-last step; best first
    face_chosen: Tensor
    readings: Tensor  # (B, 3, outputs): logits of the text, audio and face alone; see `ModelConfig.read_alone`


class Condensed(NamedTuple):
    """What a branch makes of its stream."""

    blend: Tensor  # (B, d), zero where the stream is missing
    reconstruction: Tensor  # (B,)
    chosen: Tensor  # (B, k, 3)
    summary: Tensor  # (B, d): the mean of all candidates, which the words have no say in


class Branch(nn.Module):
    """Audio or face features (B, T, D) to one vector (B, d)."""

    def __init__(self, config: ModelConfig, features: int, k: int) -> None:
        super().__init__()
        self.config = config
        self.encode = Encode(config, features)
        self.rank = Rank(config, k)
        self.reconstruct = nn.Linear(config.width, config.width)

    def forward(self, features: Tensor, lengths: Tensor, query: Tensor | None) -> Condensed:
        present, lengths = lengths > 0, lengths.clamp(min=1)
        if self.training and not present.any():  # a batch of text alone
            nothing = features.new_zeros(len(features), self.config.width)
            return Condensed(nothing, nothing[:, 0], lengths.new_zeros(len(features), self.rank.k, 3), nothing)
        states, whole = self.encode(features, lengths)
        candidates, windows = retrieve(states, lengths, self.config)
        real = windows[..., :1] < lengths[:, None, None]
        summary = (candidates * real).sum(dim=1) / real.sum(dim=1)
        blend, chosen = self.rank(candidates, windows, lengths, summary if query is None else query)
        error = (
            (self.reconstruct(blend) - (whole.detach() if self.config.fixed_target else whole)).square().mean(dim=-1)
        )
        selection = torch.cat([chosen[..., None], windows.gather(1, chosen[..., None].expand(-1, -1, 2))], dim=-1)
        return Condensed(blend * present[:, None], error * present, selection, summary)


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
        self.read = nn.ModuleDict({name: nn.Linear(d, len(config.classes) or 1) for name in config.reading_heads})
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
        readings: dict[str, Tensor] = {}
        reconstruction = torch.zeros_like(text_lengths, dtype=torch.float32)
        for name, features, lengths in (("audio", audio, audio_lengths), ("face", face, face_lengths)):
            selection = torch.zeros_like(lengths)[:, None, None].expand(-1, 1, 3)
            if name in self.config.modalities:
                blend, error, selection, summary = getattr(self, name)(features, lengths, query)
                blends.append(blend)
                reconstruction = reconstruction + error
                if name in self.read:
                    readings[name] = self.read[name](summary).float()
            selections.append(selection)

        streams = blends[0] if blends else None
        if len(blends) == 2:
            # Exactly zero without either, so training these branches leaves text-only scores as they were.
            streams = self.fuse_streams(*blends) * (audio_lengths + face_lengths > 0)[:, None]
        logits = self.verdict(query, streams)
        if len(self.config.modalities) == 1:
            readings[self.config.modalities[0]] = logits
        elif query is not None and (self.config.readings or self.config.caution):
            readings["text"] = self.verdict(query, None)
            if self.config.caution and not self.training:
                without_face = logits
                if len(blends) == 2:
                    voice = self.fuse_streams(blends[0], torch.zeros_like(blends[1])) * (audio_lengths > 0)[:, None]
                    without_face = self.verdict(query, voice)
                logits = self.with_caution(logits, readings["text"], without_face)
        every_part = [readings.get(name, torch.zeros_like(logits)) for name in MODALITIES]
        return Output(logits, reconstruction, selections[0], selections[1], torch.stack(every_part, dim=1))

    def verdict(self, text: Tensor | None, streams: Tensor | None) -> Tensor:
        """Logits, from the text's vector (B, d), that of voice and face, or both."""
        if text is None:
            return self.head(streams).float()
        return self.head(self.fuse_text(text, torch.zeros_like(text) if streams is None else streams)).float()

    def with_caution(self, fused: Tensor, words: Tensor, without_face: Tensor) -> Tensor:
        """The words' logits, except where voice and face move them far. Small moves are mostly a person's manner.

        So is a smile beside a calm voice, however broad. The voice must therefore move them far alone, the same way.
        """
        fused_move, voice_move = self.move(words, fused), self.move(words, without_face)
        is_same_way = (fused_move * voice_move).sum(dim=-1, keepdim=True) > 0
        distance = torch.minimum(self.distance(fused_move), self.distance(voice_move))
        trust = ((distance / self.config.caution - 1) / (FULL_TRUST - 1)).clamp(0, 1) * is_same_way
        return words + trust * (fused - words)

    def move(self, before: Tensor, after: Tensor) -> Tensor:
        """The change of the score, or of each class's probability."""
        return after.softmax(dim=-1) - before.softmax(dim=-1) if self.config.classes else after - before

    def distance(self, move: Tensor) -> Tensor:
        """In points, or in the probability that classes gain. What neutral gains comes from a calm voice."""
        if not self.config.classes:
            return move.abs()
        expressive = [index for index, name in enumerate(self.config.classes) if name != NEUTRAL]
        return torch.stack([move[:, index] for index in expressive], dim=-1).clamp(min=0).sum(dim=-1, keepdim=True)
