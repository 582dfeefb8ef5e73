"""Whisper's network, greedily decoded: what a backend does, and the CPU's, which is CTranslate2."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from r3dg.errors import ModelError
from r3dg.runtime import hub
from r3dg.runtime.compute import Compute
from r3dg.runtime.conversions import converted

STEERING = "generation_config.json"


@dataclass(frozen=True)
class Vocabulary:
    """The token ids that steer decoding."""

    start: int
    end: int
    no_speech: int
    no_timestamps: int  # it and every id above `end` are never written
    languages: dict[str, int]  # empty for an English-only model
    tasks: dict[str, int]
    suppressed: list[int]
    mel_bands: int
    translates: bool = True

    @property
    def earlier_text(self) -> int:
        """Opens a prompt of what was said before."""
        return self.no_speech - 1

    @classmethod
    def load(cls, reference: str) -> tuple["Vocabulary", Path]:
        """Also returns the tokenizer's file."""
        folder = converted("whisper-vocabulary", hub.identity(reference), partial(_save_vocabulary, reference))
        return cls(**json.loads((folder / "vocabulary.json").read_text())), folder / "tokenizer.json"


def _save_vocabulary(reference: str, folder: Path) -> None:
    config, steering = hub.config(reference), hub.fetch(reference, [STEERING]) / STEERING
    if config.model_type != "whisper" or not steering.exists():
        raise ModelError(f"{reference} is not a Whisper model in transformers' format. Change --whisper.")
    ids = json.loads(steering.read_text())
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
    )
    (folder / "vocabulary.json").write_text(json.dumps(vars(vocabulary)))
    hub.save_tokenizer(reference, folder / "tokenizer.json")


def _convert(reference: str, dtype: str, folder: Path) -> None:
    import ctranslate2

    model = hub.pretrained("WhisperForConditionalGeneration", reference)
    converter = ctranslate2.converters.TransformersConverter(str(hub.fetch(reference)))
    converter.load_model = lambda *_, **__: model
    converter.convert(str(folder), quantization=dtype, force=True)


class Decoded(NamedTuple):
    tokens: list[int]
    log_probability: float  # per token
    no_speech: float


class Backend(Protocol):
    def encode(self, mel: np.ndarray) -> Any: ...
    def languages(self, encoded: Any) -> dict[str, float]: ...
    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded: ...


class CTranslate2Backend:
    def __init__(self, reference: str, vocabulary: Vocabulary, compute: Compute) -> None:
        import ctranslate2

        parts = hub.identity(reference), compute.dtype
        folder = converted("whisper", parts, partial(_convert, reference, compute.dtype))
        self.view, self.vocabulary = ctranslate2.StorageView.from_array, vocabulary
        replicas = compute.lanes // compute.threads  # which share the weights
        self.model = ctranslate2.models.Whisper(str(folder), inter_threads=replicas, intra_threads=compute.threads)

    def encode(self, mel: np.ndarray) -> Any:
        return self.model.encode(self.view(mel[None]))

    def languages(self, encoded: Any) -> dict[str, float]:
        return {name.strip("<|>"): chance for name, chance in self.model.detect_language(encoded)[0]}

    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded:
        (result,) = self.model.generate(
            encoded,
            [prompt],
            beam_size=1,
            max_length=limit + max(limit, len(prompt)),  # it writes at most half of this, and counts the prompt
            suppress_tokens=self.vocabulary.suppressed,
            suppress_blank=False,
            return_scores=True,
            return_no_speech_prob=True,
        )
        tokens = result.sequences_ids[0]
        return Decoded(tokens, result.scores[0] * len(tokens) / (len(tokens) + 1), result.no_speech_prob)
