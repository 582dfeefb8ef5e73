"""Whisper's backend for the CPU. It runs through ONNX Runtime, one window at a time."""

from functools import partial
from typing import Any

import numpy as np

from r3dg.extractors.speech.whisper_decoding import Decoded, decode_greedily
from r3dg.extractors.speech.whisper_vocabulary import Vocabulary
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute

KeyValueCache = list[np.ndarray]  # each decoder layer's keys and then its values: (1, heads, steps, head width)


class OnnxBackend:
    """An encoded window is the keys and values that the decoder's layers need for cross-attention."""

    def __init__(self, reference: str, vocabulary: Vocabulary, compute: Compute) -> None:
        self.vocabulary = vocabulary
        self.suppressed = np.array(vocabulary.suppressed)
        identity = hub.identity(reference)

        encoder = network.Blueprint(
            "whisper-encoder",
            identity,
            partial(_build_encoder, reference),
            example=[np.zeros((1, vocabulary.mel_bands, 200), np.float32)],
            free_axes=[(2,)],
        )
        self.encoder = network.OnnxNetwork(encoder, compute)

        example_token = np.zeros((1, 1), int)
        example_caches = self.zero_cache(100) + self.zero_cache(5)  # for cross-attention, then for self-attention
        decoder = network.Blueprint(
            "whisper-decoder",
            identity,
            partial(_build_decoder, reference),
            example=[example_token, *example_caches],
            free_axes=[(), *((2,) for _ in example_caches)],
        )
        self.decoder = network.OnnxNetwork(decoder, compute)

    def encode(self, mel: np.ndarray) -> KeyValueCache:
        return self.encoder(mel[None])

    def languages(self, encoded: KeyValueCache) -> dict[str, float]:
        logits, _ = self.step(self.vocabulary.start, encoded, self.zero_cache(0))
        probabilities = _softmax(logits[list(self.vocabulary.languages.values())])
        return dict(zip(self.vocabulary.languages, probabilities.tolist(), strict=True))

    def decode(self, encoded: KeyValueCache, prompt: list[int], limit: int) -> Decoded:
        (decoded,) = decode_greedily(_OnnxRun(self, encoded, prompt), [limit], self.vocabulary.end)
        return decoded

    def step(self, token: int, encoded: KeyValueCache, cache: KeyValueCache) -> tuple[np.ndarray, KeyValueCache]:
        """Feeds one token to the decoder. Returns the next token's logits, and the cache with this token added."""
        logits, *grown_cache = self.decoder(np.array([[token]]), *encoded, *cache)
        return logits[0, 0], grown_cache

    def zero_cache(self, steps: int) -> KeyValueCache:
        heads, head_width = self.vocabulary.head_shape
        shape = 1, heads, steps, head_width
        return [np.zeros(shape, np.float32) for _ in range(2 * self.vocabulary.decoder_layers)]


class _OnnxRun:
    """A `DecoderRun` over one window. The exported decoder takes one token at a time, even of the prompt."""

    def __init__(self, backend: OnnxBackend, encoded: KeyValueCache, prompt: list[int]) -> None:
        self.backend = backend
        self.encoded = encoded
        self.prompt = prompt
        self.cache = backend.zero_cache(0)
        self.last_token = prompt[-1]  # not yet in the cache

    def feed_prompts(self) -> list[float]:
        vocabulary = self.backend.vocabulary
        no_speech = 0.0
        for token in self.prompt[:-1]:
            logits = self._feed(token)
            if token == vocabulary.start:
                no_speech = float(_softmax(logits)[vocabulary.no_speech])
        return [no_speech]

    def next_tokens(self) -> tuple[list[int], list[float]]:
        logits = self._feed(self.last_token)
        logits[self.backend.suppressed] = -np.inf
        self.last_token = int(logits.argmax())
        log_probability = float(np.log(_softmax(logits)[self.last_token]))
        return [self.last_token], [log_probability]

    def _feed(self, token: int) -> np.ndarray:
        logits, self.cache = self.backend.step(token, self.encoded, self.cache)
        return logits


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()


def _build_encoder(reference: str) -> Any:
    from r3dg.extractors.speech.whisper_network import ExportedEncoder

    return ExportedEncoder(reference)


def _build_decoder(reference: str) -> Any:
    from r3dg.extractors.speech.whisper_network import ExportedDecoder

    return ExportedDecoder(reference)
