"""Whisper's network, greedily decoded: CTranslate2 on the CPU, and transformers on CUDA."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from r3dg.errors import ModelError
from r3dg.runtime import hub
from r3dg.runtime.batching import Batcher
from r3dg.runtime.compute import Compute
from r3dg.runtime.conversions import converted
from r3dg.runtime.network import own_stream, upload

CUDA_BATCH = 128  # windows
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


class TorchBackend:
    """Takes full 30-second windows only. Calls from many threads run as batches."""

    def __init__(self, model: Any, vocabulary: Vocabulary, compute: Compute) -> None:
        import torch

        self.device, self.dtype, self.vocabulary = (
            torch.device(compute.device),
            getattr(torch, compute.dtype),
            vocabulary,
        )
        self.model = model.eval().to(self.device, self.dtype)
        self.suppressed = torch.tensor(vocabulary.suppressed, device=self.device)
        self.streams = own_stream(self.device), own_stream(self.device)
        self.encode = Batcher(self._encode, lambda _: 1, CUDA_BATCH)
        self.decoder = Batcher(self._decode, lambda _: 1, CUDA_BATCH)

    def languages(self, encoded: Any) -> dict[str, float]:
        return dict(zip(self.vocabulary.languages, encoded[1], strict=True))

    def decode(self, encoded: Any, prompt: list[int], limit: int) -> Decoded:
        return self.decoder((encoded[0], prompt, limit))

    def _encode(self, mels: Sequence[np.ndarray]) -> list[Any]:
        """Each window's states, and its languages' chances, which cost one more step."""
        import torch

        with torch.inference_mode(), torch.cuda.stream(self.streams[0]):
            states = self.model.model.encoder(
                torch.stack([upload(mel, self.device) for mel in mels]).to(self.dtype)
            ).last_hidden_state
            start = torch.full((len(mels), 1), self.vocabulary.start, device=self.device)
            logits = self.model(encoder_outputs=(states,), decoder_input_ids=start, use_cache=False).logits[:, 0]
            chances = logits.float()[:, list(self.vocabulary.languages.values())].softmax(dim=-1).cpu()
        return list(zip(states, chances.tolist(), strict=True))

    def _decode(self, calls: Sequence[tuple[Any, list[int], int]]) -> list[Decoded]:
        import torch

        states, prompts, limits = zip(*calls, strict=True)
        end = self.vocabulary.end
        with torch.inference_mode(), torch.cuda.stream(self.streams[1]):
            encoded, ids = (torch.stack(states),), torch.tensor(prompts, device=self.device)
            room = torch.tensor(limits, device=self.device)
            total, live, cache, written = torch.zeros(len(calls), device=self.device), room > 0, None, []
            for step in range(max(limits)):
                # By position, because transformers is renaming the cache argument.
                output = self.model(None, None, ids, None, encoded, cache, use_cache=True)
                if step == 0:
                    no_speech = output.logits[:, 0].float().softmax(dim=-1)[:, self.vocabulary.no_speech]
                best = (
                    output.logits[:, -1]
                    .float()
                    .index_fill(1, self.suppressed, -torch.inf)
                    .log_softmax(dim=-1)
                    .max(dim=-1)
                )
                total += best.values * live
                written.append(best.indices.masked_fill(~live, end))
                live &= (best.indices != end) & (step + 1 < room)
                if not live.any():
                    break
                ids, cache = written[-1][:, None], output[1]
            rows = [[token for token in row if token != end] for row in torch.stack(written, dim=1).tolist()]
            return [
                Decoded(row, score / (len(row) + 1), silent)
                for row, score, silent in zip(rows, total.tolist(), no_speech.tolist(), strict=True)
            ]
