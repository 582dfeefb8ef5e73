"""Whisper's backend for a GPU. It takes full 30-second windows, and calls from many threads run as batches."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from r3dg.extractors.speech.whisper_decoding import Decoded, decode_greedily
from r3dg.extractors.speech.whisper_network import KeysAndValues, WhisperNetwork, save_weights
from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.runtime import gpu, hub
from r3dg.runtime.batching import Batcher
from r3dg.runtime.compute import Compute
from r3dg.runtime.conversions import converted

LARGEST_BATCH = 128  # windows, for Whisper base
WINDOW_COLUMNS = 3000  # of a full window's spectrogram
BASE_SIZE = 512 * 6  # Whisper base's width times its decoder's layers. A window's memory grows with this product


class Encoded(NamedTuple):
    """What the encoder made of one window."""

    states: Tensor  # (1500, width)
    language_probabilities: list[float]  # in the order of `Vocabulary.languages`


class DecodeCall(NamedTuple):
    """One window that waits to be decoded."""

    states: Tensor
    prompt: list[int]
    limit: int


class TorchBackend:
    def __init__(self, reference: str, vocabulary: Vocabulary, compute: Compute) -> None:
        self.vocabulary = vocabulary
        self.device = torch.device(compute.device)
        self.dtype = getattr(torch, compute.dtype)
        folder = converted("whisper-weights", hub.identity(reference), partial(save_weights, reference))
        self.network = WhisperNetwork.load(folder, self.device, self.dtype)
        self.suppressed = torch.tensor(vocabulary.suppressed, device=self.device)
        self.encoder_stream = gpu.new_cuda_stream(self.device)
        self.decoder_stream = gpu.new_cuda_stream(self.device)

        config = self.network.config
        window_cost = max(1, config["d_model"] * config["decoder_layers"] / BASE_SIZE)
        self.encoder = Batcher(self._encode_batch, lambda _: window_cost, LARGEST_BATCH * compute.memory_share())
        self.decoder = Batcher(self._decode_batch, lambda _: window_cost, LARGEST_BATCH * compute.memory_share())

        silence = np.zeros((vocabulary.mel_bands, WINDOW_COLUMNS), np.float32)
        self.decode(self.encode(silence), [vocabulary.start], 1)  # a GPU that cannot run it fails now

    def encode(self, mel: np.ndarray) -> Encoded:
        return self.encoder(mel)

    def languages(self, encoded: Encoded) -> dict[str, float]:
        return dict(zip(self.vocabulary.languages, encoded.language_probabilities, strict=True))

    def decode(self, encoded: Encoded, prompt: list[int], limit: int) -> Decoded:
        return self.decoder(DecodeCall(encoded.states, prompt, limit))

    def _encode_batch(self, mels: Sequence[np.ndarray]) -> list[Encoded]:
        """Also identifies each window's language, which costs only one step of the decoder."""
        network = self.network
        language_tokens = list(self.vocabulary.languages.values())
        with gpu.running(self.encoder_stream):
            states = network.encode(gpu.upload(np.stack(mels), self.device).to(self.dtype))
            start_tokens = torch.full((len(mels), 1), self.vocabulary.start, device=self.device)
            outputs = network.decode(start_tokens, network.cross_attention_cache(states), [])
            logits = network.logits(outputs[:, 0])
            probabilities = logits[:, language_tokens].softmax(dim=-1).cpu()
        return [Encoded(*window) for window in zip(states, probabilities.tolist(), strict=True)]

    def _decode_batch(self, calls: Sequence[DecodeCall]) -> list[Decoded]:
        """Only prompts of one length can run together, and a prompt with the user's terms is longer."""
        results: dict[int, Decoded] = {}
        for length in {len(call.prompt) for call in calls}:
            indices = [index for index, call in enumerate(calls) if len(call.prompt) == length]
            decoded = self._decode_together([calls[index] for index in indices])
            results.update(zip(indices, decoded, strict=True))
        return [results[index] for index in range(len(calls))]

    def _decode_together(self, calls: Sequence[DecodeCall]) -> list[Decoded]:
        limits = [call.limit for call in calls]
        with gpu.running(self.decoder_stream):
            return decode_greedily(_TorchRun(self, calls), limits, self.vocabulary.end)


class _TorchRun:
    """A `DecoderRun` over a batch of windows whose prompts have one length."""

    def __init__(self, backend: TorchBackend, calls: Sequence[DecodeCall]) -> None:
        self.backend = backend
        self.network = backend.network
        self.prompts = [call.prompt for call in calls]
        self.cross_cache = self.network.cross_attention_cache(torch.stack([call.states for call in calls]))
        self.self_cache: list[KeysAndValues] = []
        self.outputs: Tensor  # the states (windows, steps, width) of the tokens that were fed last
        self.last_tokens: Tensor | None = None  # (windows,), not yet in the cache

    def feed_prompts(self) -> list[float]:
        vocabulary = self.backend.vocabulary
        self._feed(torch.tensor(self.prompts, device=self.backend.device))
        logits = self.network.logits(self.outputs[:, self.prompts[0].index(vocabulary.start)])
        return logits.softmax(dim=-1)[:, vocabulary.no_speech].tolist()

    def next_tokens(self) -> tuple[list[int], np.ndarray]:
        if self.last_tokens is not None:
            self._feed(self.last_tokens[:, None])
        logits = self.network.logits(self.outputs[:, -1]).index_fill(1, self.backend.suppressed, -torch.inf)
        best = logits.log_softmax(dim=-1).max(dim=-1)
        self.last_tokens = best.indices
        # One copy, so that the GPU is waited for once. Token ids are exact in float32.
        tokens, log_probabilities = torch.stack([best.indices.float(), best.values.float()]).cpu().numpy()
        return tokens.astype(int).tolist(), log_probabilities

    def _feed(self, tokens: Tensor) -> None:
        self.outputs = self.network.decode(tokens, self.cross_cache, self.self_cache)
