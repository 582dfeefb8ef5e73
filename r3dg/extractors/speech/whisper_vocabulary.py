"""What decoding needs to know of a Whisper model: its special tokens, its languages and its sizes."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders

from r3dg.errors import ModelError, first_line
from r3dg.runtime import hub
from r3dg.runtime.conversions import converted

VERSION = 2  # of the converted file
MULTILINGUAL_TOKENS = 51865  # the fewest that a multilingual model has; the English ones have one fewer
DISTILLED_LAYERS = 2  # a distilled model's decoder has at most this many


@dataclass(frozen=True)
class Vocabulary:
    """The token ids that steer decoding, and the sizes that it needs."""

    start: int
    end: int
    no_speech: int
    no_timestamps: int  # it and every id above `end` are never written
    languages: dict[str, int]  # empty for a model whose prompt names none
    tasks: dict[str, int]  # "transcribe" and "translate"
    suppressed: list[int]  # tokens that decoding may never choose
    mel_bands: int
    english_only: bool
    translates: bool
    decoder_layers: int
    head_shape: list[int]  # the number of attention heads, and the width of one
    pieces: list[str]  # the text of each id below `end`. The whole tokenizer would take 0.1 s to load

    def text(self, tokens: list[int]) -> str:
        return decoders.ByteLevel().decode([self.pieces[token] for token in tokens])

    @property
    def earlier_text(self) -> int:
        """The token <|startofprev|>, which opens a prompt of what was said before."""
        return self.no_speech - 1

    @classmethod
    def load(cls, reference: str) -> tuple["Vocabulary", Path]:
        """Returns the model's vocabulary, and the path of its tokenizer's file."""
        folder = converted("whisper-facts", (hub.identity(reference), VERSION), partial(_save_vocabulary, reference))
        fields = json.loads((folder / "vocabulary.json").read_text())
        return cls(**fields), folder / "tokenizer.json"


def _save_vocabulary(reference: str, folder: Path) -> None:
    """Takes the ids from the tokenizer, since a fine-tuned model's generation config is often incomplete or absent."""
    config = hub.config(reference)
    if config.model_type != "whisper":
        raise ModelError(f"{reference} is not a Whisper model in transformers' format. Change --whisper.")
    hub.save_tokenizer(reference, folder / "tokenizer.json")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    generation = _generation_settings(reference)

    def special(name: str) -> int:
        token = tokenizer.token_to_id(f"<|{name}|>")
        if token is None:
            raise ModelError(f"The tokenizer of {reference} has no <|{name}|>. Put Whisper's own in its folder.")
        return token

    start = special("startoftranscript")
    end = special("endoftext")
    no_timestamps = special("notimestamps")
    languages = {}
    if config.vocab_size >= MULTILINGUAL_TOKENS:
        for token in range(start + 1, special("translate")):
            code = str(tokenizer.id_to_token(token)).strip("<|>")
            languages[code] = token
    suppressed = set(generation.get("suppress_tokens") or ())
    suppressed.update(range(end + 1, config.vocab_size))  # special tokens and timestamps
    suppressed.discard(end)
    english_only = not languages or _is_english_distillation(reference, config, generation.get("language"))
    vocabulary = Vocabulary(
        start=start,
        end=end,
        no_speech=no_timestamps - 1,
        no_timestamps=no_timestamps,
        languages=languages,
        tasks={task: special(task) for task in ("transcribe", "translate")},
        suppressed=sorted(suppressed),
        mel_bands=config.num_mel_bins,
        english_only=english_only,
        # Turbo and the distilled models, whose decoders were cut down, were trained to transcribe only.
        translates=not english_only and config.decoder_layers >= config.encoder_layers,
        decoder_layers=config.decoder_layers,
        head_shape=[config.decoder_attention_heads, config.d_model // config.decoder_attention_heads],
        pieces=[tokenizer.id_to_token(token) or "" for token in range(end)],
    )
    (folder / "vocabulary.json").write_text(json.dumps(vars(vocabulary)))


def _generation_settings(reference: str) -> dict[str, Any]:
    """Reads the generation config. Models from before there was one keep these settings in their main config."""
    model = hub.fetch(reference, ["config.json"])
    file = model / "generation_config.json"
    try:
        return json.loads((file if file.exists() else model / "config.json").read_bytes())
    except ValueError as error:
        raise ModelError(f"{file} is not JSON ({first_line(error)}). Mend it, or delete it.") from error


def _is_english_distillation(reference: str, config: Any, stated_language: str | None) -> bool:
    """Distil-Whisper keeps its teacher's language tokens, but writes English whatever it hears."""
    is_distilled = config.decoder_layers <= DISTILLED_LAYERS < config.encoder_layers
    if not is_distilled:
        return False
    if stated_language:
        return stated_language.strip("<|>").lower() in ("en", "english")
    return reference.startswith("distil-whisper/") or hub.is_local(reference)  # others distil for other languages
