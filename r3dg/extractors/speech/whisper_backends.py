"""Whisper's network, greedily decoded: what a backend does, and the CPU's, which takes one window at a time."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from tokenizers import Tokenizer, decoders

from r3dg.errors import ModelError
from r3dg.runtime import hub, network
from r3dg.runtime.compute import Compute
from r3dg.runtime.conversions import converted

STEERING = "generation_config.json"


@dataclass(frozen=True)
class Vocabulary:
    """The token ids that steer decoding, and the sizes that it needs."""

    start: int
    end: int
    no_speech: int
    no_timestamps: int  # it and every id above `end` are never written
    languages: dict[str, int]  # empty for an English-only model
    tasks: dict[str, int]
    suppressed: list[int]
    mel_bands: int
    translates: bool
    decoder_layers: int
    head_shape: list[int]  # their number, and the width of one
    pieces: list[str]  # of each id below `end`. The whole tokenizer would take 0.1 s to load

    def text(self, tokens: list[int]) -> str:
        return decoders.ByteLevel().decode([self.pieces[token] for token in tokens])

    @property
    def earlier_text(self) -> int:
        """Opens a prompt of what was said before."""
        return self.no_speech - 1

    @classmethod
    def load(cls, reference: str) -> tuple["Vocabulary", Path]:
        """Also returns the tokenizer's file."""
        folder = converted("whisper-facts", hub.identity(reference), partial(_save_vocabulary, reference))
        return cls(**json.loads((folder / "vocabulary.json").read_text())), folder / "tokenizer.json"


def _save_vocabulary(reference: str, folder: Path) -> None:
    config, steering = hub.config(reference), hub.fetch(reference, [STEERING]) / STEERING
    if config.model_type != "whisper" or not steering.exists():
        raise ModelError(f"{reference} is not a Whisper model in transformers' format. Change --whisper.")
    hub.save_tokenizer(reference, folder / "tokenizer.json")
    ids, tokenizer = json.loads(steering.read_text()), Tokenizer.from_file(str(folder / "tokenizer.json"))
    vocabulary = Vocabulary(
        start=ids["decoder_start_token_id"],
        end=ids["eos_token_id"],
        no_speech=ids["no_timestamps_token_id"] - 1,
        no_timestamps=ids["no_timestamps_token_id"],
        languages={name.strip("<|>"): token for name, token in ids.get("lang_to_id", {}).items()},
        tasks=ids.get("task_to_id", {}),
        suppressed=sorted({*ids["suppress_tokens"], *range(ids["eos_token_id"] + 1, config.vocab_size)}),
        mel_bands=config.num_mel_bins,
        # Turbo and the distilled models, whose decoders were cut down, were trained to transcribe only.
        translates="lang_to_id" in ids and config.decoder_layers >= config.encoder_layers,
        decoder_layers=config.decoder_layers,
        head_shape=[config.decoder_attention_heads, config.d_model // config.decoder_attention_heads],
        pieces=[tokenizer.id_to_token(token) or "" for token in range(ids["eos_token_id"])],
    )
    (folder / "vocabulary.json").write_text(json.dumps(vars(vocabulary)))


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
