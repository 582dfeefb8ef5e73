"""R3DG: retrieve, rank and reconstruct at different granularities (Zhuang et al., Research 2025).

The text becomes one vector. Audio and face, the two streams, each go through a branch:

1. Encode the stream's features as a sequence of states.
2. Retrieve candidates: the states' maximum over spans of several lengths.
3. Rank the candidates by their similarity to the text's vector, and add up the best into one vector.
4. Reconstruct the whole sequence's maximum from that vector. The error is a loss in training.

The two streams' vectors are then fused with each other, and the result with the text's. A linear head gives logits.

Shapes are those of `layers.py`, and C is the number of classes, or 1 for a score. A length of 0 means that the
utterance lacks the modality.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from r3dg.models.config import MODALITIES, ModelConfig
from r3dg.models.layers import Encode, Fuse, Rank, retrieve, take_rows
from r3dg.records import NEUTRAL

FULL_TRUST_RATIO = 1.5  # from this many times --caution, a shift by the audio and the face counts in full


class Output(NamedTuple):
    """R3DG's results for a batch."""

    logits: Tensor  # (B, C)
    reconstruction: Tensor  # (B,): the loss, summed over audio and face
    audio_chosen: Tensor  # (B, k, 3): each chosen candidate's index, and its span's start and end; best first
    face_chosen: Tensor
    readings: Tensor  # (B, 3, C): logits of the text, audio and face alone; see `ModelConfig.read_alone`


class BranchOutput(NamedTuple):
    """One stream's results for a batch."""

    vector: Tensor  # (B, d): the weighted sum of the chosen candidates; zero where the stream is missing
    reconstruction: Tensor  # (B,): the loss
    chosen: Tensor  # (B, k, 3), as in `Output`
    mean_candidate: Tensor  # (B, d): unlike `vector`, it does not depend on the text


class Branch(nn.Module):
    """Encodes, retrieves, ranks and reconstructs one stream."""

    def __init__(self, config: ModelConfig, feature_count: int, k: int) -> None:
        super().__init__()
        self.config = config
        self.encode = Encode(config, feature_count)
        self.rank = Rank(config, k)
        self.reconstruct = nn.Linear(config.width, config.width)

    def forward(self, features: Tensor, lengths: Tensor, text_vector: Tensor | None) -> BranchOutput:
        """Takes features (B, T, D), their lengths (B,) and, if the model reads text, the text's vector (B, d)."""
        is_present = lengths > 0
        lengths = lengths.clamp(min=1)
        if self.training and not is_present.any():  # a batch of text alone
            zeros = features.new_zeros(len(features), self.config.width)
            return BranchOutput(zeros, zeros[:, 0], lengths.new_zeros(len(features), self.rank.k, 3), zeros)

        # 1. Encode.
        states, global_max = self.encode(features, lengths)

        # 2. Retrieve.
        candidates, spans = retrieve(states, lengths, self.config)
        mask = spans[..., :1] < lengths[:, None, None]  # (B, J, 1), False for a candidate in the padding
        mean_candidate = (candidates * mask).sum(dim=1) / mask.sum(dim=1)

        # 3. Rank.
        query = mean_candidate if text_vector is None else text_vector
        vector, indices = self.rank(candidates, spans, lengths, query)

        # 4. Reconstruct.
        reconstructed = self.reconstruct(vector)
        target = global_max.detach() if self.config.fixed_target else global_max
        loss = (reconstructed - target).square().mean(dim=-1)

        chosen = torch.cat([indices[..., None], take_rows(spans, indices)], dim=-1)
        return BranchOutput(vector * is_present[:, None], loss * is_present, chosen, mean_candidate)


class R3DG(nn.Module):
    """The whole model, except for the pretrained text encoder. It builds only the modalities of its `config`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        d = config.width
        output_count = len(config.classes) or 1
        if "text" in config.modalities:
            self.text = nn.Linear(config.text_dim, d) if config.reads_words else Encode(config, config.text_dim)
            self.fuse_text = Fuse(config)
        if "audio" in config.modalities:
            self.audio = Branch(config, config.audio_dim, config.k_audio)
        if "face" in config.modalities:
            self.face = Branch(config, config.face_dim, config.k_face)
        if len(config.streams) == 2:
            self.fuse_streams = Fuse(config)
        self.head = nn.Linear(d, output_count)
        self.read = nn.ModuleDict({name: nn.Linear(d, output_count) for name in config.reading_heads})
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
        """Takes each modality's features (B, T, D) and lengths (B,), as `model_inputs` makes them.

        `text` is the text encoder's state (B, 1, D), or precomputed features (B, T, D).
        """
        config = self.config
        text_vector = self._text_vector(text, text_lengths)

        vectors: dict[str, Tensor] = {}
        chosen: dict[str, Tensor] = {}
        readings: dict[str, Tensor] = {}
        reconstruction = torch.zeros_like(text_lengths, dtype=torch.float32)
        for name, features, lengths in (("audio", audio, audio_lengths), ("face", face, face_lengths)):
            chosen[name] = torch.zeros_like(lengths)[:, None, None].expand(-1, 1, 3)  # stays if there is no branch
            if name in config.modalities:
                branch_output: BranchOutput = getattr(self, name)(features, lengths, text_vector)
                vectors[name] = branch_output.vector
                chosen[name] = branch_output.chosen
                reconstruction = reconstruction + branch_output.reconstruction
                if name in self.read:
                    readings[name] = self.read[name](branch_output.mean_candidate).float()

        if len(vectors) == 2:
            streams_vector = self.fuse_streams(vectors["audio"], vectors["face"])
            # Exactly zero without either stream, so training these branches leaves text-only scores as they were.
            streams_vector = streams_vector * (audio_lengths + face_lengths > 0)[:, None]
        else:
            streams_vector = next(iter(vectors.values()), None)
        logits = self._logits(text_vector, streams_vector)

        if len(config.modalities) == 1:
            readings[config.modalities[0]] = logits
        elif text_vector is not None and (config.readings or config.caution):
            readings["text"] = self._logits(text_vector, None)
            if config.caution and not self.training:
                without_face = logits
                if len(vectors) == 2:
                    audio_only = self.fuse_streams(vectors["audio"], torch.zeros_like(vectors["face"]))
                    without_face = self._logits(text_vector, audio_only * (audio_lengths > 0)[:, None])
                logits = self.with_caution(logits, readings["text"], without_face)

        all_readings = [readings.get(name, torch.zeros_like(logits)) for name in MODALITIES]
        return Output(logits, reconstruction, chosen["audio"], chosen["face"], torch.stack(all_readings, dim=1))

    def _text_vector(self, text: Tensor, lengths: Tensor) -> Tensor | None:
        """Returns the text's vector (B, d), or None if the model reads no text."""
        if "text" not in self.config.modalities:
            return None
        if self.config.reads_words:
            return self.text(text[:, 0])
        _, global_max = self.text(text, lengths.clamp(min=1))
        return global_max

    def _logits(self, text_vector: Tensor | None, streams_vector: Tensor | None) -> Tensor:
        """Returns logits (B, C) from the text's vector (B, d), that of audio and face (B, d), or both."""
        if text_vector is None:
            return self.head(streams_vector).float()
        if streams_vector is None:
            streams_vector = torch.zeros_like(text_vector)
        return self.head(self.fuse_text(text_vector, streams_vector)).float()

    def with_caution(self, fused: Tensor, text_only: Tensor, without_face: Tensor) -> Tensor:
        """Returns the text-only logits (B, C), except where audio and face shift them far. The paper has no such step.

        A small shift mostly reflects a person's manner. So does a smile beside calm speech, however broad. The audio
        must therefore shift the logits far without the face too, and in the same direction. Among classes, it is
        enough that both lead away from the text's class: the face may then choose another class than the audio would,
        as between anger and happiness, which sound alike. In a model without audio, the face counts alone.
        """
        fused_shift = self._shift(text_only, fused)
        audio_shift = self._shift(text_only, without_face)
        is_same_direction = (fused_shift * audio_shift).sum(dim=-1, keepdim=True) > 0
        size = torch.minimum(self._shift_size(fused_shift), self._shift_size(audio_shift))
        # Trust rises from 0, at a size of --caution, to 1, at FULL_TRUST_RATIO times that.
        trust = ((size / self.config.caution - 1) / (FULL_TRUST_RATIO - 1)).clamp(0, 1)
        trust = trust * is_same_direction
        return text_only + trust * (fused - text_only)

    def _shift(self, before: Tensor, after: Tensor) -> Tensor:
        """Returns the change (B, C) of the score, or of each class's probability, between two sets of logits."""
        if self.config.classes:
            return after.softmax(dim=-1) - before.softmax(dim=-1)
        return after - before

    def _shift_size(self, shift: Tensor) -> Tensor:
        """Returns a shift's size (B, 1): in points of the score, or in the probability that classes gain.

        What the neutral class gains comes from calm speech, and does not count.
        """
        if not self.config.classes:
            return shift.abs()
        expressive = [shift[:, index] for index, name in enumerate(self.config.classes) if name != NEUTRAL]
        return torch.stack(expressive, dim=-1).clamp(min=0).sum(dim=-1, keepdim=True)


def _initialise(name: str, layer: nn.Linear, *, precomputed_text: bool) -> None:
    """Initialises a linear layer as the authors' model with BERT does, or as their model for precomputed text does.

    The rule depends only on the kind of text, so leaving a branch out changes nothing else.
    """
    is_in_sequence_encoder = "encode." in name or name.startswith("text.")
    if name.endswith("qkv") or (precomputed_text and is_in_sequence_encoder):
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    elif not precomputed_text:
        nn.init.normal_(layer.weight, std=0.02)
        nn.init.zeros_(layer.bias)
    elif name.endswith(".out"):  # as in PyTorch's own attention; all other layers keep PyTorch's default
        nn.init.zeros_(layer.bias)
