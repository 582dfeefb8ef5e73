"""Whisper's backend for a GPU. It takes full 30-second windows, and calls from many threads run as batches."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from r3dg.extractors.speech.whisper_backends import Decoded
from r3dg.extractors.speech.whisper_network import WhisperNetwork, save_weights
from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.runtime import gpu, hub
from r3dg.runtime.batching import Batcher
from r3dg.runtime.compute import Compute
from r3dg.runtime.conversions import converted

LARGEST_BATCH = 128  # windows, for Whisper base
WINDOW_COLUMNS = 3000
BASE_SIZE = 512 * 6  # its width times its decoder's layers, which a window's memory grows with


class Call(NamedTuple):
    states: Tensor
    prompt: list[int]
    limit: int


class TorchBackend:
    def __init__(self, reference: str, vocabulary: Vocabulary, compute: Compute) -> None:
        self.device, self.dtype = torch.device(compute.device), getattr(torch, compute.dtype)
        folder = converted("whisper-weights", hub.identity(reference), partial(save_weights, reference))
        self.network, self.vocabulary = WhisperNetwork.load(folder, self.device, self.dtype), vocabulary
        self.suppressed = torch.tensor(vocabulary.suppressed, device=self.device)
        self.streams = gpu.own_stream(self.device), gpu.own_stream(self.device)
        size = max(1, self.network.config["d_model"] * self.network.config["decoder_layers"] / BASE_SIZE)
        self.encode = Batcher(self._encode, lambda _: size, LARGEST_BATCH * compute.memory_share())
        self.decoder = Batcher(self._decode, lambda _: size, LARGEST_BATCH * compute.memory_share())
        silence = np.zeros((vocabulary.mel_bands, WINDOW_COLUMNS), np.float32)
        self.decode(self.encode(silence), [vocabulary.start], 1)  # a GPU that cannot run it fails now

    def languages(self, encoded: Any) -> dict[str, float]:
        return dict(zip(self.vocabulary.languages, encoded[1], strict=True))

    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded:
        return self.decoder(Call(encoded[0], prompt, limit))

    def _encode(self, mels: Sequence[np.ndarray]) -> list[Any]:
        """Each window's states, and its languages' chances, which cost one more step."""
        network = self.network
        with gpu.running(self.streams[0]):
            states = network.encode(gpu.upload(np.stack(mels), self.device).to(self.dtype))
            start = torch.full((len(mels), 1), self.vocabulary.start, device=self.device)
            logits = network.logits(network.decode(start, network.listened(states), [])[:, 0])
            chances = logits[:, list(self.vocabulary.languages.values())].softmax(dim=-1).cpu()
        return list(zip(states, chances.tolist(), strict=True))

    def _decode(self, calls: Sequence[Call]) -> list[Decoded]:
        """A prompt with a vocabulary is longer, and only prompts of one length go together."""
        lengths = {len(call.prompt) for call in calls}
        answers = {n: iter(self._greedily([call for call in calls if len(call.prompt) == n])) for n in lengths}
        return [next(answers[len(call.prompt)]) for call in calls]

    def _greedily(self, calls: Sequence[Call]) -> list[Decoded]:
        states, prompts, limits = zip(*calls, strict=True)
        network, end = self.network, self.vocabulary.end
        with gpu.running(self.streams[1]):
            sound, memory, written = network.listened(torch.stack(states)), list[Any](), []
            room = torch.tensor(limits, device=self.device)
            total, live = torch.zeros(len(calls), device=self.device), room > 0
            outputs = network.decode(torch.tensor(prompts, device=self.device), sound, memory)
            opening = network.logits(outputs[:, prompts[0].index(self.vocabulary.start)])
            no_speech = opening.softmax(dim=-1)[:, self.vocabulary.no_speech]
            for step in range(max(limits)):
                logits = network.logits(outputs[:, -1]).index_fill(1, self.suppressed, -torch.inf)
                best = logits.log_softmax(dim=-1).max(dim=-1)
                total += best.values * live
                written.append(best.indices.masked_fill(~live, end))
                live &= (best.indices != end) & (step + 1 < room)
                if not live.any():
                    break
                outputs = network.decode(written[-1][:, None], sound, memory)
            rows = [[token for token in row if token != end] for row in torch.stack(written, dim=1).tolist()]
            return [
                Decoded(row, score / (len(row) + 1), silent)
                for row, score, silent in zip(rows, total.tolist(), no_speech.tolist(), strict=True)
            ]
