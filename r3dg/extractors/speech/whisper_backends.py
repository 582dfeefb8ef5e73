"""Whisper's network, greedily decoded: what a backend does, and the CPU's, which takes one window at a time."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute


class Decoded(NamedTuple):
    tokens: list[int]
    log_probability: float  # per token
    no_speech: float


class Backend(Protocol):
    def encode(self, mel: np.ndarray) -> Any: ...
    def languages(self, encoded: Any) -> dict[str, float]: ...
    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded: ...


class OnnxBackend:
    """What it encodes is the keys and values that each layer of the decoder takes from the sound."""

    def __init__(self, reference: str, vocabulary: Vocabulary, compute: Compute) -> None:
        self.vocabulary, identity = vocabulary, hub.identity(reference)
        self.suppressed = np.array(vocabulary.suppressed)
        mel = np.zeros((1, vocabulary.mel_bands, 200), np.float32)
        listener = network.Blueprint("whisper-encoder", identity, partial(_listener, reference), [mel], [(2,)])
        self.listener = network.OnnxNetwork(listener, compute)
        memory = [*self._memory(100), *self._memory(5)]
        example, axes = [np.zeros((1, 1), int), *memory], [(), *[(2,)] * len(memory)]
        writer = network.Blueprint("whisper-decoder", identity, partial(_writer, reference), example, axes)
        self.writer = network.OnnxNetwork(writer, compute)

    def encode(self, mel: np.ndarray) -> list[np.ndarray]:
        return self.listener(mel[None])

    def languages(self, encoded: list[np.ndarray]) -> dict[str, float]:
        logits, _ = self._step(self.vocabulary.start, encoded, self._memory(0))
        chances = _softmax(logits[list(self.vocabulary.languages.values())])
        return dict(zip(self.vocabulary.languages, chances.tolist(), strict=True))

    def decode(self, encoded: list[np.ndarray], prompt: list[int], limit: int) -> Decoded:
        written, no_speech = self._memory(0), 0.0
        for token in prompt[:-1]:
            logits, written = self._step(token, encoded, written)
            if token == self.vocabulary.start:
                no_speech = float(_softmax(logits)[self.vocabulary.no_speech])
        token, tokens, total = prompt[-1], list[int](), 0.0
        while len(tokens) < limit:
            logits, written = self._step(token, encoded, written)
            logits[self.suppressed] = -np.inf
            token = int(logits.argmax())
            total += float(np.log(_softmax(logits)[token]))
            if token == self.vocabulary.end:
                break
            tokens.append(token)
        return Decoded(tokens, total / (len(tokens) + 1), no_speech)

    def _step(
        self, token: int, encoded: list[np.ndarray], written: list[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        logits, *written = self.writer(np.array([[token]]), *encoded, *written)
        return logits[0, 0], written

    def _memory(self, steps: int) -> list[np.ndarray]:
        heads, width = self.vocabulary.head_shape
        return [np.zeros((1, heads, steps, width), np.float32) for _ in range(2 * self.vocabulary.decoder_layers)]


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()


def _listener(reference: str) -> Any:
    from r3dg.extractors.speech.whisper_network import Listener

    return Listener(reference)


def _writer(reference: str) -> Any:
    from r3dg.extractors.speech.whisper_network import Writer

    return Writer(reference)
